"""``riskzoo evaluate``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from riskzoo_core.cli import options
from riskzoo_core.cli.output import print_records


def evaluate(
    sources: Annotated[list[Path], Argument(help="Run folders.")],
    risk: Annotated[list[str] | None, Option(metavar="SPEC", help="A risk; repeatable.")] = None,
    as_json: options.Json = False,
    config: options.Config = None,
) -> None:
    """Judge saved runs under any risks."""
    from riskzoo_core.assessment.assess import assess
    from riskzoo_core.run_folder import read_outcomes

    records = []
    for source in sources:
        for split, rows in read_outcomes(source).items():
            risks = risk or ["mean", "cvar:alpha=0.1"]
            records += assess(rows, risks, model=source.name, split=split).records()
    print_records(records, as_json)
