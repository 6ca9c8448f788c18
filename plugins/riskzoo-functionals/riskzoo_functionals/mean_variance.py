"""The mean plus a multiple of the variance."""

from collections.abc import Callable

from torch import Tensor

from riskzoo_functionals.batch import Batch
from riskzoo_functionals.closed_form import differentiate
from riskzoo_functionals.mean import mean_loss
from riskzoo_functionals.risk import Risk, traits_where


class MeanVariance(Risk):
    """The mean plus `c` times the variance of the losses.

    The variance is the population's: it divides by n. An example's weight is negative where its
    loss lies more than ``1 / (2c)`` below the mean, so this risk is not monotone.

    Args:
        c: The price of variance, in units of 1 / loss. It may be negative.

    >>> MeanVariance(c=1)(range(1, 11)).item()
    13.75
    """

    name = "mean_variance"
    parameter_names = ("c",)

    def __init__(self, c: float = 1.0) -> None:
        super().__init__()
        self.c = self.checked("c", c)

    def evaluate(self, batch: Batch) -> Tensor:
        return differentiate(self._formula, batch) if self.c else mean_loss(batch)

    def _formula(self, batch: Batch) -> tuple[Tensor, Callable[[], Tensor]]:
        # An infinite mean is kept out of the deviations, where it would give inf - inf.
        mean = batch.mean(batch.losses).nan_to_num(0, 0, 0)
        deviations = batch.filled(batch.losses - mean, 0)
        value = mean.add(batch.mean(deviations * deviations), alpha=self.c)
        return value, lambda: batch.shares_(deviations.mul_(2 * self.c).add_(1))

    @property
    def traits(self) -> frozenset[str]:
        return traits_where(
            monotone=self.c == 0,
            convex=self.c >= 0,
            positively_homogeneous=self.c == 0,
            risk_seeking=self.c < 0,
        )

    @property
    def description(self) -> str:
        return f"mean {'-' if self.c < 0 else '+'} {abs(self.c):g} x variance"
