"""Adds ``evaluate`` and the HTML report to ``riskzoo``."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from riskzoo_core import hookimpl


@hookimpl
def riskzoo_commands() -> list[Callable[..., None]]:
    from riskzoo_assessment.command import evaluate

    return [evaluate]


@hookimpl(trylast=True)
def riskzoo_write_report(assessments: Sequence[Any], path: Path) -> bool:
    from riskzoo_assessment.report.sections import write_report

    write_report(assessments, path)
    return True
