"""Adds ``export`` to ``riskzoo``. Nothing heavy is imported until it runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from riskzoo_core import hookimpl, options, tell


def export(
    run: Annotated[Path, Argument(help="The folder of a boosted run.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Write a boosted run as LightGBM model files, which predict without riskzoo."""
    from riskzoo_models.boosting.export.folder import export_lightgbm

    export_lightgbm(run, out, overwrite)
    tell(f"Wrote {out}. To use it: python {out / 'predict.py'} new.csv")


@hookimpl
def riskzoo_commands() -> list[Callable[..., None]]:
    return [export]
