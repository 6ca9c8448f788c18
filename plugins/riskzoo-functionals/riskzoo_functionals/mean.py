"""The mean loss."""

from torch import Tensor

from riskzoo_functionals.rank_weighted import RankWeighted
from riskzoo_functionals.risk import COHERENT
from riskzoo_functionals.sample import Sample


class Mean(RankWeighted):
    """The average loss, as in ordinary training.

    >>> Mean()(range(1, 11)).item()
    5.5
    """

    name = "mean"
    description = "average"
    traits = COHERENT

    def cumulative_spectrum(self, levels: Tensor, /) -> Tensor:
        return levels.clone()

    def evaluate(self, sample: Sample) -> Tensor:
        return mean_loss(sample)


def mean_loss(sample: Sample) -> Tensor:
    """Return the mean, which many risks become at one end of their parameter's range."""
    if sample.weights is None:
        return sample.losses.mean(-1)
    return sample.mean(sample.losses).squeeze(-1)
