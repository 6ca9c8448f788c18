"""The mean loss."""

from torch import Tensor

from riskzoo_functionals.batch import Batch
from riskzoo_functionals.rank_weighted import RankWeighted
from riskzoo_functionals.risk import COHERENT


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

    def evaluate(self, batch: Batch) -> Tensor:
        return mean_loss(batch)


def mean_loss(batch: Batch) -> Tensor:
    """Return the mean, which many risks become at one end of their parameter's range."""
    if batch.weights is None:
        return batch.losses.mean(-1)
    return batch.mean(batch.losses).squeeze(-1)
