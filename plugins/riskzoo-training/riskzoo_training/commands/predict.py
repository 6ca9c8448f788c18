"""``riskzoo predict``."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from riskzoo_core import (
    RiskzooError,
    atomic,
    options,
    printable,
    require_replaceable,
    tell,
    write_text,
)


def predict(
    run: Annotated[Path, Argument(help="A run folder.")],
    file: Annotated[Path, Argument(help="A table, or a folder of images.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv or .parquet file [default: stdout].")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Copy this column, such as an id, across.")
    ] = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
    config: options.Config = None,
) -> None:
    """Predict for new rows with a saved run, one output row for each."""
    if out is not None and out.suffix not in (".csv", ".parquet"):
        raise RiskzooError(f"--out must end in .csv or .parquet, not {out.name!r}.")
    if out is not None:
        require_replaceable(out, "--out", overwrite)
    from riskzoo_core import to_json
    from riskzoo_tables import to_csv
    from riskzoo_training.runs import load_run

    frame = load_run(run, device=device).predict(file, keep or ())
    if out is None and as_json:
        print(to_json(frame.astype(object).where(frame.notna(), None).to_dict("records")))
    elif out is None:
        text = to_csv(frame)
        sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    else:
        if out.suffix == ".csv":
            write_text(out, to_csv(frame))
        else:
            with atomic(out) as draft:
                frame.to_parquet(draft, index=False)
        tell(f"Wrote {len(frame):,} predictions to {out}")
