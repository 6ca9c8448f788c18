"""``riskzoo predict``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from riskzoo_core import options, tell
from riskzoo_tables import options as table_options
from riskzoo_training.commands.output import check_destination, write_rows


def predict(
    run: Annotated[Path, Argument(help="A run folder.")],
    file: Annotated[Path, Argument(help="A table, - for standard input, or a folder of images.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv or .parquet file [default: stdout].")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Copy this column across, as well as the id.")
    ] = None,
    encoding: table_options.Encoding = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
    config: options.Config = None,
) -> None:
    """Predict for new rows with a saved run, one output row for each."""
    check_destination(out, (run / "losses.parquet", file), overwrite)
    from riskzoo_training.prediction import threshold_note
    from riskzoo_training.runs import load_run

    found = load_run(run, device=device)
    frame = found.predict(file, keep or (), encoding)
    write_rows(frame, out, as_json)
    if note := threshold_note(found.predictor):
        tell(note)
    if out is not None:
        tell(f"Wrote {len(frame):,} predictions to {out}")
