"""Adds this plugin's commands to ``riskzoo``."""

from collections.abc import Callable

from riskzoo_core import hookimpl


@hookimpl
def riskzoo_commands() -> list[Callable[..., None]]:
    from riskzoo_experiments.commands import compare, reproduce

    return [compare, reproduce]
