"""``riskzoo predict``."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from riskzoo_core.cli import options
from riskzoo_core.errors import RiskzooError
from riskzoo_core.files import atomic, require_replaceable, write_text
from riskzoo_core.terminal import printable, tell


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
    from riskzoo_core.records import to_csv, to_json
    from riskzoo_core.runs import load_run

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
