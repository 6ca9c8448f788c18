"""Adds this plugin's commands and its HTML report to ``riskzoo``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from riskzoo_core.hookspecs import hookimpl

if TYPE_CHECKING:
    from riskzoo_core.assessment.result import Assessment


@hookimpl
def riskzoo_commands() -> list[Callable[..., None]]:
    from riskzoo_experiments.commands import compare, reproduce

    return [compare, reproduce]


@hookimpl(trylast=True)
def riskzoo_write_report(assessments: Sequence[Assessment], path: Path) -> bool:
    from riskzoo_experiments.report import write_report

    write_report(assessments, path)
    return True
