"""The mean plus a multiple of the upper semideviation."""

from collections.abc import Callable

import torch
from torch import Tensor

from riskzoo_functionals.batch import Batch
from riskzoo_functionals.closed_form import differentiate
from riskzoo_functionals.mean import mean_loss
from riskzoo_functionals.risk import Risk, traits_where


class MeanSemideviation(Risk):
    """The mean plus `c` times the spread of the losses above the mean.

    The spread is ``sqrt(mean(max(losses - mean, 0) ** 2))`` (Ogryczak and Ruszczynski, 1999).
    Unlike the variance it has the units of the loss and does not punish a very good example.

    Args:
        c: The price of spread, at least 0. Up to 1 no example has a negative weight.

    >>> MeanSemideviation(c=1)([0, 0, 0, 4]).item()
    2.5
    """

    name = "mean_semideviation"
    parameter_names = ("c",)

    def __init__(self, c: float = 1.0) -> None:
        super().__init__()
        self.c = self.checked("c", c, least=0)

    def evaluate(self, batch: Batch) -> Tensor:
        return differentiate(self._formula, batch) if self.c else mean_loss(batch)

    def _formula(self, batch: Batch) -> tuple[Tensor, Callable[[], Tensor]]:
        mean = batch.mean(batch.losses)
        excess = batch.filled(batch.losses - mean.nan_to_num(0, 0, 0), 0).relu_()
        square = batch.mean(excess * excess)
        # The root has an infinite slope at 0, where all losses are equal.
        spread = square.clamp(min=torch.finfo(square.dtype).tiny).sqrt()

        def gradient() -> Tensor:
            centred = excess.sub_(batch.mean(excess))
            return batch.shares_(torch.addcdiv(spread.sign(), centred, spread, value=self.c))

        return mean.addcmul(spread, square.sign(), value=self.c), gradient

    @property
    def traits(self) -> frozenset[str]:
        return traits_where(monotone=self.c <= 1, convex=True, positively_homogeneous=True)

    @property
    def description(self) -> str:
        return f"mean + {self.c:g} x upper deviation"
