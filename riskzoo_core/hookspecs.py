"""Hooks for what an entry point per component cannot express.

A distribution names its hook module in the entry-point group ``riskzoo.hooks``. Every command
imports that module, so it must import nothing heavy at its top.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("riskzoo")
hookimpl = pluggy.HookimplMarker("riskzoo")


@hookspec
def riskzoo_components() -> Iterable[tuple[str, str, str]]:  # type: ignore[empty-body]
    """Give generated components as ``(kind, name, "module:attribute")``."""


@hookspec
def riskzoo_commands() -> Iterable[Callable[..., None]]:  # type: ignore[empty-body]
    """Give Typer command functions, each named after its function."""


@hookspec
def riskzoo_callbacks() -> Iterable[Callable[[Any], None]]:  # type: ignore[empty-body]
    """Give fresh functions for one training run, which receive its loop after each epoch."""


@hookspec(firstresult=True)
def riskzoo_write_report(assessments: Sequence[Any], path: Path) -> bool | None:
    """Write a report of one assessment per split and return True, or None to pass."""
