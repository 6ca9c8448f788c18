"""``riskzoo predict``."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from riskzoo_core import RiskzooError, atomic, options, printable, require_replaceable, tell
from riskzoo_tables import options as table_options
from riskzoo_tables import write_text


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
    if out is not None and out.suffix not in (".csv", ".parquet"):
        raise RiskzooError(f"--out must end in .csv or .parquet, not {out.name!r}.")
    if out is not None:
        _require_apart(out, run, file)
        require_replaceable(out, "--out", overwrite)
    from pandas.api.types import infer_dtype

    from riskzoo_core import to_json
    from riskzoo_tables import to_csv
    from riskzoo_training.runs import load_run

    frame = load_run(run, device=device).predict(file, keep or (), encoding)
    if out is None and as_json:
        records = frame.astype(object).where(frame.notna(), None).to_dict("records")
        # Kept cells may be dates or infinite, which JSON holds only as text.
        print(to_json(json.loads(json.dumps(records, default=str), parse_constant=str)))
    elif out is None:
        text = to_csv(frame)
        sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    else:
        if out.suffix == ".csv":
            write_text(out, to_csv(frame))
        else:
            # A column of Parquet has one type, and one of a workbook may have several.
            mixed = [
                name for name in frame if infer_dtype(frame[name]) in ("mixed", "mixed-integer")
            ]
            with atomic(out) as draft:
                frame.astype(dict.fromkeys(mixed, "string")).to_parquet(draft, index=False)
        tell(f"Wrote {len(frame):,} predictions to {out}")


def _require_apart(out: Path, run: Path, file: Path) -> None:
    """The output may neither replace a file that is read nor join a folder of Parquet files."""
    for source in (run / "losses.parquet", file):
        places = (out, *out.resolve().parents) if table_options.is_table(source) else ()
        if source.exists() and any(path.exists() and path.samefile(source) for path in places):
            raise RiskzooError(f"Writing {out} would change {source}. Choose another --out.")
