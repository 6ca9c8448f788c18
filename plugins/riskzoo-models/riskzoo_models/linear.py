"""The linear model."""

from torch import Tensor

from riskzoo_tables import SparseLinear


class Linear(SparseLinear):
    """One linear layer: least squares for a number, logistic regression for classes.

    Classes get one logit each, two classes included. Images are flattened.
    """

    is_linear = True

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, sparse_features: int = 0
    ) -> None:
        super().__init__(in_features, out_features, sparse_features, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1))
