"""Matrices of features in which most cells are 0, and a layer that skips those cells."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from riskzoo_core import RiskzooError, Rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_MATRIX_BYTES = 4 * 2**30
MOST_DENSE_LEVELS = 100


@dataclass(frozen=True, eq=False)
class SparseRows:
    """The columns of ``dense``, followed by those of ``sparse``. A batch is an ordinary tensor.

    Attributes:
        packed: Give batches in the short form that :class:`SparseLinear` reads: the dense columns,
            then the positions of each row's other cells that are not 0, then their values.

    >>> from scipy.sparse import csr_array
    >>> rows = SparseRows(torch.tensor([[7.0], [8.0]]), csr_array([[0, 0, 1], [1, 0, 0]]))
    >>> rows[torch.tensor([0])], replace(rows, packed=True)[torch.tensor([0])]
    (tensor([[7., 0., 0., 1.]]), tensor([[7., 2., 1.]]))
    """

    dense: Tensor
    sparse: csr_array
    packed: bool = False

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.dense.shape[1] + self.sparse.shape[1]

    def is_floating_point(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.dense)

    def subset(self, rows: Tensor) -> SparseRows:
        """Return some of the rows, still sparse."""
        return replace(self, dense=self.dense[rows], sparse=self.sparse[rows.numpy()])

    def __getitem__(self, rows: Tensor) -> Tensor:
        dense, sparse = self.dense[rows], self.sparse[rows.numpy()]
        counts = np.diff(sparse.indptr)
        most, columns = int(counts.max(initial=0)), sparse.shape[1]
        owners = np.arange(len(dense)).repeat(counts)
        exact = columns * torch.finfo(dense.dtype).eps <= 1
        if self.packed and exact and 2 * most < columns:
            cells = np.zeros((len(dense), 2 * most))
            places = np.arange(sparse.nnz) - sparse.indptr[owners]
            cells[owners, places], cells[owners, most + places] = sparse.indices, sparse.data
            return torch.cat([dense, torch.from_numpy(cells).to(dense)], 1)
        batch = functional.pad(dense, (0, columns))
        batch[:, dense.shape[1] :][owners, sparse.indices] = torch.tensor(sparse.data).to(dense)
        return batch


class SparseLinear(nn.Linear):
    """A linear layer that also takes the packed batches of :class:`SparseRows`.

    Args:
        sparse_features: How many of the last inputs are sparse.
    """

    def __init__(
        self, in_features: int, out_features: int, sparse_features: int = 0, **options: Any
    ) -> None:
        with warnings.catch_warnings():
            # A rate may be fitted without any feature.
            warnings.filterwarnings("ignore", "Initializing zero-element")
            super().__init__(in_features, out_features, **options)
        self.sparse_features = sparse_features

    def forward(self, input: Tensor) -> Tensor:
        if not self.sparse_features or input.shape[-1] == self.in_features:
            return super().forward(input)
        width = self.in_features - self.sparse_features
        places, values = input[:, width:].tensor_split(2, 1)
        chosen = functional.embedding(places.long() + width, self.weight.T)
        outputs = functional.linear(input[:, :width], self.weight[:, :width], self.bias)
        return outputs + (chosen * values[..., None]).sum(1)


def from_scipy(matrix: csr_array) -> tuple[Rows, NDArray[np.intp]]:
    """Return the rows of a SciPy matrix, and the order in which they hold its columns.

    Columns that are mostly filled, and are no indicators, come first and are dense.
    """
    height, width = matrix.shape
    if width <= MOST_DENSE_LEVELS:
        return torch.from_numpy(matrix.toarray()), np.arange(width)
    filled = np.bincount(matrix.indices, minlength=width) > height / 2
    filled &= np.bincount(matrix.indices[matrix.data != 1], minlength=width) > 0
    dense, order = torch.from_numpy(matrix[:, filled].toarray()), np.argsort(~filled, kind="stable")
    sparse = matrix[:, ~filled]
    sparse.sum_duplicates()
    return dense if filled.all() else SparseRows(dense, sparse), order


def dense_columns(inputs: Rows) -> Tensor:
    """Return a matrix of features without any sparse columns."""
    dense = inputs.dense if isinstance(inputs, SparseRows) else inputs
    assert isinstance(dense, Tensor)
    return dense


def as_dense(inputs: Rows, user: str) -> Rows:
    """Write any sparse rows out in full, for a ``user`` that needs a tensor."""
    if not isinstance(inputs, SparseRows):
        return inputs
    height, width = inputs.shape
    if height * width * inputs.dense.element_size() > MAX_MATRIX_BYTES:
        raise RiskzooError(
            f"{user} needs all {height:,} rows of {width:,} inputs written out, which would take "
            "more than 4 GiB. Use fewer rows, or drop the categories that have the most levels."
        )
    return replace(inputs, packed=False)[torch.arange(height)]
