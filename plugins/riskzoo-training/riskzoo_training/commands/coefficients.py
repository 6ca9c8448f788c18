"""``riskzoo coefficients``."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from riskzoo_core import options


def coefficients(
    run: Annotated[Path, Argument(help="The folder of a linear run.")],
    as_json: options.Json = False,
    config: options.Config = None,
) -> None:
    """Show a linear run's coefficients, in the units of your columns."""
    from riskzoo_core import printable, to_json
    from riskzoo_training.coefficients import describe
    from riskzoo_training.runs import load_run

    found = load_run(run)
    if as_json:
        print(to_json(found.coefficients().to_dict("records")))
    else:
        print(printable("\n".join(describe(found.predictor, found.encoder, None))))
