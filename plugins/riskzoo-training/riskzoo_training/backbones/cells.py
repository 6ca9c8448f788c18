"""Reading a table's column as images or as texts."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from riskzoo_tables import columns
from riskzoo_tables.images import Member, Source

_NEED = "It is an input of the model: add it under that name."

_log = logging.getLogger(__name__)


def cells_of(frame: pd.DataFrame, column: str, reads: str, root: str) -> list[Source] | list[str]:
    """Return a column as a backbone ``reads`` it: as ``image`` or as ``text``."""
    return images_of(frame, column, root) if reads == "image" else _texts_of(frame, column)


def images_of(frame: pd.DataFrame, column: str, root: str) -> list[Source]:
    """Return each row's image. Paths start at ``root``, which starts beside the table's file."""
    (name,) = columns.find_columns(frame, [column], _NEED)
    table = Path(frame.attrs.get("source", "")).expanduser()
    folder = Path(frame.attrs.get("image_folder", table.parent / Path(root).expanduser()))
    found = [_image(cell, folder) for cell in frame[name].tolist()]
    need = f"Paths start at {folder.resolve()}. Correct or remove the row, or set --image-root."
    absent = np.array([image is None for image in found], bool)
    columns.refuse(frame, name, absent, f"that names no file. {need}")
    return [image for image in found if image is not None]


def _image(cell: object, folder: Path) -> Source | None:
    # Hugging Face's Parquet files hold a record of bytes and a path.
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return Member("in this row", cell)
    if not isinstance(cell, str | os.PathLike):
        return None
    path = folder / os.path.expanduser(os.fspath(cell).strip())
    return path if os.path.isfile(path) else None


def _texts_of(frame: pd.DataFrame, column: str) -> list[str]:
    """Return each row's text. An empty cell is the empty text, and is named in a warning."""
    (name,) = columns.find_columns(frame, [column], _NEED)
    texts = ["" if pd.isna(cell) is True else str(cell).strip() for cell in frame[name].tolist()]
    if empty := [position for position, text in enumerate(texts) if not text]:
        where = columns.place(frame, empty[0])
        _log.warning("%r is empty in %d of %d rows (%s).", name, len(empty), len(texts), where)
    return texts
