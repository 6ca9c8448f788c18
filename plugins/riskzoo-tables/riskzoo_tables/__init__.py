"""Reading tables, and encoding their rows as inputs."""

from typing import TYPE_CHECKING

from riskzoo_core import lazy_names

if TYPE_CHECKING:
    from riskzoo_tables import columns, images, options
    from riskzoo_tables.encoder import TableEncoder, Task
    from riskzoo_tables.features import Number
    from riskzoo_tables.files.reader import as_frame, read_table
    from riskzoo_tables.files.sheet import empty_rows
    from riskzoo_tables.groups import group_columns, read_groups, with_edges
    from riskzoo_tables.ordered import OrderedColumn
    from riskzoo_tables.sizes import read_weights
    from riskzoo_tables.source import SourceRows
    from riskzoo_tables.sparse import SparseLinear, SparseRows, as_dense, dense_columns, from_scipy
    from riskzoo_tables.writing import to_csv, to_frame, write_text
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = [
    "Number",
    "OrderedColumn",
    "SourceRows",
    "SparseLinear",
    "SparseRows",
    "TableEncoder",
    "Task",
    "as_dense",
    "as_frame",
    "columns",
    "dense_columns",
    "empty_rows",
    "from_scipy",
    "group_columns",
    "images",
    "options",
    "read_groups",
    "read_table",
    "read_weights",
    "to_csv",
    "to_frame",
    "with_edges",
    "write_text",
]
