"""The one reader of users' files."""

import bz2
import csv
import gzip
import logging
import lzma
import sys
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pandas as pd
import pyarrow as pa

from riskzoo_core import RiskzooError
from riskzoo_tables import columns
from riskzoo_tables.files import formats
from riskzoo_tables.files.delimited import read_delimited

MAX_TEXT_BYTES = 2 * 2**30
MAX_COMPRESSION = 500

_PIECE, _KEPT_BYTES = 2**24, 2**28
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_UNREADABLE = {".xls", ".xlsb", ".ods", ".npz", ".pkl", ".pickle", ".pt"}
_DAMAGE = (BadZipFile, EOFError, LookupError, SyntaxError, ValueError, RuntimeError, csv.Error)

_log = logging.getLogger(__name__)


def read_table(path: str | Path, encoding: str | None = None) -> pd.DataFrame:
    """Read a file as :func:`as_frame` does, and convert its columns of plain numbers."""
    return columns.with_numbers(as_frame(path, encoding, text=()))


def as_frame(
    source: Any,
    encoding: str | None = None,
    keep_empty: bool = False,
    text: Collection[str] | None = None,
) -> pd.DataFrame:
    """Return any data frame, dict of columns, list of dicts or file as a pandas DataFrame.

    A file's cells stay as they were written, and the index holds their lines. Read them through
    :mod:`riskzoo_tables.columns`. ``book.xlsx#Costs`` names a sheet, and ``-`` is standard input.

    Args:
        keep_empty: Keep the rows of empty cells that lie between rows of data.
        text: The only columns that must stay as written. Reading is then faster, as other
            columns of fractions may be converted at once.
    """
    if not isinstance(source, str | Path):
        return formats.from_memory(source)
    name = "standard input" if str(source) == "-" else str(source)
    try:
        frame = _read(Path(source).expanduser(), name, encoding, keep_empty, text)
    except RiskzooError:
        raise
    except UnicodeError as error:
        raise RiskzooError(f"Cannot decode {name}: {error}. Name its --encoding.") from error
    except OSError as error:
        raise RiskzooError(f"Cannot read {name}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise RiskzooError(f"{name} does not fit in memory. Use fewer rows.") from error
    except (*_DAMAGE, lzma.LZMAError, zlib.error, pa.ArrowException) as error:
        raise RiskzooError(
            f"Cannot read {name}, which is damaged or not what its suffix says: {error}"
        ) from error
    if frame.empty:
        raise RiskzooError(f"{name} has no rows of data.")
    if "unit" not in frame.attrs:
        frame.index, frame.attrs = pd.RangeIndex(1, len(frame) + 1), {}
    frame.attrs["source"] = name
    return frame


def _read(
    path: Path, name: str, encoding: str | None, keep_empty: bool, text: Collection[str] | None
) -> pd.DataFrame:
    book, _, sheet = (path.name, "", "") if path.exists() else path.name.partition("#")
    suffix = Path(book).suffix.lower()
    if suffix in _UNREADABLE:
        raise RiskzooError(f"{name} is in a format that cannot be read. Save it as CSV or xlsx.")
    if suffix in (".xlsx", ".xlsm"):
        from riskzoo_tables.files.workbook import read_workbook

        return read_workbook(path.with_name(book), sheet, keep_empty)
    if suffix in formats.READERS or path.is_dir():
        return formats.READERS.get(suffix, formats.read_arrow)(path)
    content = _as_utf8(_content(path, name), name, encoding)
    if {".json", ".jsonl", ".ndjson"} & {suffix, Path(path.stem.lower()).suffix} or (
        content.startswith((b'{"', b"[{"))
    ):
        return formats.read_json(content, name)
    return read_delimited(content, name, keep_empty, text)


def _only_member(path: Path) -> Any:
    archive = ZipFile(path)
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if len(names) != 1:
        raise RiskzooError(f"{path} holds {len(names)} files. Unpack it, and name one.")
    return archive.open(names[0])


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
    ".zip": _only_member,
}


def _content(path: Path, name: str) -> bytes:
    unpack, piped = _UNPACKERS.get(path.suffix.lower()), str(path) == "-"
    stored, limit = 0 if piped else path.stat().st_size, MAX_TEXT_BYTES
    if unpack:
        limit = min(limit, max(_KEPT_BYTES, MAX_COMPRESSION * stored))
    elif 0 < stored <= limit:
        return path.read_bytes()
    size, pieces = 0 if unpack else stored, []
    with unpack(path) if unpack else sys.stdin.buffer if piped else path.open("rb") as file:
        while size <= limit and (piece := file.read(_PIECE)):
            size += len(piece)
            pieces.append(piece)
            # A large archive is measured before it is kept, so that a refusal needs no memory.
            if unpack and size > _KEPT_BYTES:
                pieces.clear()
    if size > limit:
        raise RiskzooError(f"{name} holds over {limit >> 20:,} MiB of text. Save it as Parquet.")
    return unpack(path).read(size) if unpack and size and not pieces else b"".join(pieces)


def _as_utf8(content: bytes, name: str, encoding: str | None) -> bytes:
    if encoding is None:
        # UTF-16 text can pass for ASCII, but for its zero bytes.
        if content.isascii() and b"\0" not in content[:2]:
            return content
        from chardet import detect

        found = detect(content, max_bytes=len(content), include_encodings=_ENCODINGS)
        encoding = found["encoding"] or "utf-8"
        if not encoding.lower().startswith("utf-8"):
            _log.warning("%s is read as %s. For another, pass --encoding.", name, encoding)
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise RiskzooError(f"Unknown --encoding {encoding!r}. Give one like cp1251.") from None
