"""The linear model."""

from torch import Tensor, nn


class Linear(nn.Linear):
    """One linear layer: least squares for a number, logistic regression for classes.

    Classes get one logit each, two classes included. Images are flattened.
    """

    is_linear = True

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__(in_features, out_features, bias)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1))
