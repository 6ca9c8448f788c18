"""Guarding the subpopulations that the features alone can define."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import Problem, RiskzooError, UnsuitableError, is_matrix, registry
from riskzoo_functionals import number
from riskzoo_optimizers.neighbours import lengths, neighbour_graph
from riskzoo_optimizers.requirements import count, cvar_options, tail_share
from riskzoo_optimizers.stochastic import Stochastic, tiny, uniform
from riskzoo_tables import as_dense

_RATE = 0.3
_UPDATES_AN_EPOCH = 32
_PAIRS_FOR_MEDIAN = 100_000
_MOST_NEIGHBOURS = 100


class MarginalDRO(Stochastic):
    """Minimise the worst mean loss over reweightings that vary smoothly with the features.

    Rows that look alike must weigh alike, so label noise is not chased (Duchi, Hashimoto and
    Namkoong, 2020). This is not CVaR. The objective is the largest ``mean(v * losses)`` over
    ``v >= 0`` with ``mean(v) = 1``, ``sqrt(mean(v ** 2)) <= 1 / alpha`` and, for neighbouring rows,
    ``|v_i - v_j| <= kappa / alpha * distance / median distance``. Primal-dual steps find ``v`` on
    a table of each row's latest loss, so ``step`` needs the batch's row numbers.

    Args:
        optimizer: Any torch optimizer.
        features: A matrix with a row for each training row, in comparable units.
        alpha: The share of the smallest subpopulation to guard, above 0 and at most 1.
        kappa: How fast the weights may vary; 0 gives the mean. Tune it on validation rows.
        neighbours: How many neighbours hold each row's weight, up to 100.
        seed: For the search for neighbours.

    Attributes:
        edges: The pairs of neighbours, as two rows of row numbers.
        limits: How far the weights may differ along each edge.
    """

    traits = Stochastic.traits | {"needs_equal_weights"}

    def __init__(
        self,
        optimizer: Optimizer,
        features: Any,
        alpha: float = 0.1,
        kappa: float = 1.0,
        neighbours: int = 10,
        seed: int = 0,
    ) -> None:
        super().__init__(optimizer)
        self.alpha, self.kappa = tail_share(alpha), number("kappa", kappa, least=0)
        number("neighbours", count("neighbours", neighbours), most=_MOST_NEIGHBOURS)
        points, generator = _as_points(features), torch.Generator().manual_seed(seed)
        self.rows = n = len(points)
        edges = neighbour_graph(points, neighbours, generator)
        apart = lengths(points, torch.randint(n, (2, _PAIRS_FOR_MEDIAN), generator=generator))
        median = float(apart[apart > 0].median()) if apart.any() else 1.0
        self.edges = self.place(edges)
        self.limits = self.place(lengths(points, edges)) * (self.kappa / self.alpha / median)
        self._crowding = self.place(edges.flatten().bincount(minlength=n)[edges].sum(0).float())
        self.state = {"v": self.place(torch.ones(n)), "flows": torch.zeros_like(self.limits)}
        self.counters["waiting"] = n

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        options = cvar_options(problem)
        if not is_matrix(problem.inputs):
            raise UnsuitableError("It needs a matrix of features, to tell which rows are alike.")
        return options | {"features": as_dense(problem.inputs, "marginal_dro")}

    @classmethod
    def notes_for(cls, problem: Problem) -> list[str]:
        return [
            f"marginal_dro took only alpha from {registry.spec_of(problem.risk)}, and minimised "
            "its own objective, which guards subpopulations defined by the features. For CVaR "
            "itself, use --optimizer auto."
        ]

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        state, rows = self.state, self.rows_of(losses, indices, self.rows)
        if self.alpha == 1 or self.kappa == 0:
            return uniform(losses)
        if "losses" not in state:
            state["losses"] = losses.mean().repeat(self.rows)
        state["losses"][rows] = losses.where(losses.isfinite(), state["losses"][rows])
        self.counters["waiting"] += len(losses)
        # An update reads the whole graph, so large data gets no more of them an epoch.
        if self.counters["waiting"] * _UPDATES_AN_EPOCH >= self.rows:
            self.counters["waiting"] = 0
            self._update()
        return state["bound"], state["v"][rows] / len(losses)

    def _update(self) -> None:
        """Take one step of Chambolle and Pock's method; flows enforce the limits on the edges."""
        state = self.state
        (starts, ends), limits = self.place(self.edges), self.place(self.limits)
        losses, before, flows = state["losses"], state["v"], state["flows"]
        # Unlike index_add, this sums in a fixed order on CUDA, so that a run can be repeated.
        moved = losses.index_put((starts,), -flows, accumulate=True)
        moved.index_put_((ends,), flows, accumulate=True)
        state["bound"] = _worst_in_ball(moved, self.alpha) + limits.dot(flows.abs()) / self.rows

        rate = _RATE / (before * losses.abs()).mean().clamp_min(tiny(losses))
        state["v"] = _project(before + rate * moved, self.alpha)
        ahead = 2 * state["v"] - before
        steps = (self.place(self._crowding) * rate).reciprocal_()
        flows = flows.addcmul(steps, ahead.index_select(0, starts) - ahead.index_select(0, ends))
        slack = steps.mul_(limits)
        state["flows"] = flows.sub_(flows.clamp(-slack, slack))


def _as_points(features: Any) -> Tensor:
    points = torch.as_tensor(features).detach().cpu()
    if points.ndim != 2 or not points.numel() or not points.isfinite().all():
        raise RiskzooError("features must be a matrix of finite numbers, with a row an example.")
    return (points - points.median(0).values if points.is_floating_point() else points).float()


def _thresholds(values: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Return where to cut so that the excess has mean 1, and so that rms / mean is 1 / alpha.

    Either is a formula of the values above the cut, so all the possible counts are tried at once.
    """
    ordered = values.sort(descending=True).values
    top, n = ordered[0], len(values)
    gaps = top - ordered
    sizes = torch.arange(1, n + 1, device=values.device, dtype=values.dtype)
    means = gaps.cumsum(0) / sizes
    variances = (gaps.square().cumsum(0) / sizes - means.square()).clamp_min_(0)
    room = sizes / (n * alpha**2) - 1
    depths = means + (variances / room).sqrt().where(room > 0, math.inf)
    following = torch.cat([gaps[1:], torch.full_like(gaps[:1], torch.finfo(gaps.dtype).max)])
    first = (depths <= following).byte().argmax(0, keepdim=True)
    return top - (means + n / sizes).min(), top - depths[first].squeeze(0)


def _project(values: Tensor, alpha: float) -> Tensor:
    """Return the nearest ``v >= 0`` with a mean of 1 and a root mean square up to 1 / alpha."""
    excess = (values - torch.minimum(*_thresholds(values, alpha))).relu_()
    return excess / excess.mean()


def _worst_in_ball(values: Tensor, alpha: float) -> Tensor:
    """Return the largest ``mean(v * values)`` over those ``v``."""
    _, eta = _thresholds(values, alpha)
    return eta + (values - eta).relu_().square_().mean().sqrt() / alpha
