"""Finding a column of a table, and reading it as numbers or as labels."""

from riskzoo_tables.columns.as_labels import MISSING, coded_labels, label_of, labels, positions
from riskzoo_tables.columns.as_numbers import (
    checked,
    finite,
    numbers,
    parse_column,
    stored_numbers,
    with_numbers,
)
from riskzoo_tables.columns.cells import UNSAVED, factorized, place, refuse, source_of
from riskzoo_tables.columns.names import ID_NAME, find_column, find_columns, has_column, name_key

__all__ = [
    "ID_NAME",
    "MISSING",
    "UNSAVED",
    "checked",
    "coded_labels",
    "factorized",
    "find_column",
    "find_columns",
    "finite",
    "has_column",
    "label_of",
    "labels",
    "name_key",
    "numbers",
    "parse_column",
    "place",
    "positions",
    "refuse",
    "source_of",
    "stored_numbers",
    "with_numbers",
]
