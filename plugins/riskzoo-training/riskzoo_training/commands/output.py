"""Writing a command's table of rows, to a file or to standard output."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from riskzoo_core import RiskzooError, atomic, printable, require_replaceable, to_json
from riskzoo_tables import options as table_options
from riskzoo_tables import to_csv, write_text

if TYPE_CHECKING:
    from pandas import DataFrame


def check_destination(out: Path | None, sources: Iterable[Path], overwrite: bool) -> None:
    """The output may neither replace a file that is read nor join a folder of Parquet files."""
    if out is None:
        return
    if out.suffix not in (".csv", ".parquet"):
        raise RiskzooError(f"--out must end in .csv or .parquet, not {out.name!r}.")
    for source in sources:
        places = (out, *out.resolve().parents) if table_options.is_table(source) else ()
        if source.exists() and any(path.exists() and path.samefile(source) for path in places):
            raise RiskzooError(f"Writing {out} would change {source}. Choose another --out.")
    require_replaceable(out, "--out", overwrite)


def write_rows(frame: DataFrame, out: Path | None, as_json: bool) -> None:
    """Write to ``out``, or else print CSV or JSON."""
    from pandas.api.types import infer_dtype

    if out is None and as_json:
        records = frame.astype(object).where(frame.notna(), None).to_dict("records")
        # Kept cells may be dates or infinite, which JSON holds only as text.
        print(to_json(json.loads(json.dumps(records, default=str), parse_constant=str)))
    elif out is None:
        text = to_csv(frame)
        sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    elif out.suffix == ".csv":
        write_text(out, to_csv(frame))
    else:
        # A column of Parquet has one type, and one of a workbook may have several.
        mixed = [name for name in frame if infer_dtype(frame[name]) in ("mixed", "mixed-integer")]
        with atomic(out) as draft:
            frame.astype(dict.fromkeys(mixed, "string")).to_parquet(draft, index=False)
