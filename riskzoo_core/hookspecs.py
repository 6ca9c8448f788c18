"""Hooks for what an entry point per component cannot express.

A distribution names its hook module in the entry-point group ``riskzoo.hooks``. Every command
imports that module, so it must import nothing heavy at its top.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from pathlib import Path

    from riskzoo_core.assessment.result import Assessment
    from riskzoo_core.training.loop import Callback

hookspec = pluggy.HookspecMarker("riskzoo")
hookimpl = pluggy.HookimplMarker("riskzoo")


@hookspec
def riskzoo_components() -> Iterable[tuple[str, str, str]]:  # type: ignore[empty-body]
    """Give generated components as ``(kind, name, "module:attribute")``."""


@hookspec
def riskzoo_commands() -> Iterable[Callable[..., None]]:  # type: ignore[empty-body]
    """Give Typer command functions, each named after its function."""


@hookspec
def riskzoo_callbacks() -> Iterable[Callback]:  # type: ignore[empty-body]
    """Give fresh callbacks for one training run."""


@hookspec(firstresult=True)
def riskzoo_write_report(assessments: Sequence[Assessment], path: Path) -> bool | None:
    """Write a report of one assessment per split and return True, or None to pass."""
