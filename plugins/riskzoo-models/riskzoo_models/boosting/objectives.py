"""What the trees descend: each row's derivatives, weighed by how much the row counts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import Problem, example_weights, registry, takes, traits_of
from riskzoo_functionals import loss_derivatives
from riskzoo_models.boosting.trees import Array, directions
from riskzoo_training import fit_risk_parameters

_SAMPLE, _MANY_ROWS = 2000, 100_000
_LEAST_CURVATURE = 0.5
# For squared errors this is Cauchy's loss, about 95% as efficient as the mean on Gaussian noise.
_OUTLIER_MEDIANS = 16
_WRONG_LABEL_NATS = 2.0
_NEW_GROUP_WEIGHT = 0.3


@dataclass(frozen=True)
class Targets:
    """The targets of some rows, and the outputs that the trees add to."""

    problem: Problem
    offsets: Array
    targets: Tensor
    groups: Tensor | None
    weights: Tensor | None
    log_exposure: Tensor | None

    @classmethod
    def of(cls, problem: Problem, offsets: Array) -> Targets:
        columns = problem.groups, problem.weights, problem.log_exposure
        return cls(problem, offsets, problem.targets, *columns)

    def take(self, rows: NDArray[np.int64]) -> Targets:
        columns: dict[str, Any] = {
            name: column[rows]
            for name in ("offsets", "targets", "groups", "weights", "log_exposure")
            if (column := getattr(self, name)) is not None
        }
        return replace(self, **columns)

    def outputs(self, scores: Array) -> Tensor:
        """Add the trees' scores, which have a column for each tree of a round."""
        change = scores.reshape(len(self.targets), -1)
        if self.offsets.shape[1] == 2:
            change = change @ directions(2)
        return torch.from_numpy(self.offsets + change)

    def losses(self, scores: Array) -> Tensor:
        return self.loss(self.outputs(scores))

    def loss(self, outputs: Tensor) -> Tensor:
        return self.problem.loss_function(self.exposed(outputs), self.targets).detach().reshape(-1)

    def exposed(self, outputs: Tensor) -> Tensor:
        """Turn outputs for one unit of exposure into those for each row's own."""
        return outputs if self.log_exposure is None else outputs + self.log_exposure[:, None]

    def mean(self, values: Tensor) -> float:
        weights = self.weights
        return float(values.mean() if weights is None else (values * weights).sum() / weights.sum())


class Mean:
    """The mean loss. A subclass weighs the rows otherwise."""

    floor = 0.0
    """The share of the average curvature that every row keeps, whatever its weight."""
    negligible_gain = 0.0
    """The share of the score by which it must fall, within the patience, for boosting to go on."""

    def __init__(self, rows: Targets) -> None:
        self.rows, self._least_scale = rows, 0.0

    def score(self, losses: Tensor, best: Tensor) -> float:
        """Rate the rows' losses, for comparison with the best so far."""
        return self.rows.mean(losses)

    def improves(self, scores: Array, before: Array) -> bool:
        """Whether the first scores are better by more than rounding."""
        new, old = self.rows.losses(scores), self.rows.losses(before)
        if not new.isfinite().all():
            return False
        level = self.score(old, old)
        return self.score(new, old) < level - 1e-6 * abs(level)

    def weigh(self, losses: Callable[[], Tensor]) -> Tensor | None:
        """Return how much each row counts. The losses are computed only if asked for."""
        return self.rows.weights

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """Return gradients and curvatures, scaled so that the average curvature is about 1."""
        rows, loss = self.rows, self.rows.problem.loss_function
        outputs = rows.outputs(scores)
        found = loss_derivatives(loss, rows.exposed(outputs), rows.targets)
        # This runs once a tree, and NumPy has less overhead than torch.
        first = found.first.numpy()
        if outputs.shape[1] == 2:
            change = found.times_hessian(torch.from_numpy(directions(2)).expand_as(outputs))
            first, second = ((x[:, 1:] - x[:, :1]) / 2 for x in (first, change.numpy()))
        else:
            second = found.second.numpy()
        losses = None
        if not 0 < second.min() == second.max():
            # This is the curvature of the parabola that falls from a row's loss to zero. It bounds
            # the step where the loss is flat, and stands in where it has no curvature at all.
            shifted = _nonnegative(losses := rows.loss(outputs))
            least = first**2 / (2 * shifted.numpy().clip(min=_positive_median(shifted)))[:, None]
            second = np.maximum(second, least)
        weights = self.weigh(lambda: rows.loss(outputs) if losses is None else losses)
        if weights is not None:
            shares = weights.numpy()[:, None]
            first, second = first * shares, second * np.abs(shares)
        scale = float(second.mean()) or 1.0
        if rows.problem.classifies:
            # Where classes separate, curvature vanishes. If the scale followed it down, so would
            # the penalties, and the logits would grow at full speed for ever.
            self._least_scale = self._least_scale or _LEAST_CURVATURE * scale
            scale = max(scale, self._least_scale)
        first, second = first / scale, second / scale + (self.floor + 1e-12)
        return (first[:, 0], second[:, 0]) if first.shape[1] == 1 else (first, second)


class Robust(Mean):
    """The mean of ``log(1 + loss / c)``, which extreme targets and wrong labels hardly pull."""

    def score(self, losses: Tensor, best: Tensor) -> float:
        return self.rows.mean((_nonnegative(losses) / self._scale(best)).log1p())

    def weigh(self, losses: Callable[[], Tensor]) -> Tensor:
        weights = 1 / (1 + _nonnegative(now := losses()) / self._scale(now))
        return weights if self.rows.weights is None else weights * self.rows.weights

    def _scale(self, losses: Tensor) -> float:
        if self.rows.problem.classifies:
            return _WRONG_LABEL_NATS
        return _OUTLIER_MEDIANS * _positive_median(_nonnegative(losses))


class UnderRisk(Mean):
    """The problem's risk, through its example weights."""

    floor = 0.1

    def __init__(self, rows: Targets) -> None:
        super().__init__(rows)
        self.risk = registry.new_risk(rows.problem.risk)
        self.keywords = {"groups": rows.groups} if "needs_groups" in traits_of(self.risk) else {}
        if rows.weights is not None and takes(self.risk, "weights"):
            self.keywords["weights"] = rows.weights
        self._weights: Tensor | None = None
        if len(rows.targets) > _MANY_ROWS:
            # With fewer rows, noise soon ends a string of gains that are too small to matter.
            self.negligible_gain = 3e-4

    def score(self, losses: Tensor, best: Tensor) -> float:
        return self._weighed(losses)[0].item()

    def weigh(self, losses: Callable[[], Tensor]) -> Tensor:
        weights = self._weighed(losses())[1]
        # A group's weight comes and goes as a whole, and the trees should serve all that vie.
        if "groups" in self.keywords and self._weights is not None:
            weights = self._weights.lerp(weights, _NEW_GROUP_WEIGHT)
        self._weights = weights
        return weights

    def _weighed(self, losses: Tensor) -> tuple[Tensor, Tensor]:
        losses = losses * self.rows.problem.unit
        fit_risk_parameters(self.risk, losses, **self.keywords)
        return example_weights(self.risk, losses, **self.keywords)


def _nonnegative(losses: Tensor) -> Tensor:
    """Shift losses that may be negative, as a likelihood's are."""
    return losses if (least := float(losses.min())) >= 0 else losses - least


def _positive_median(shifted: Tensor) -> float:
    """Return the median of a sample of the losses that are above zero."""
    sample = np.sort(shifted.numpy()[:: max(len(shifted) // _SAMPLE, 1)])
    return float(positive[len(positive) // 2]) if len(positive := sample[sample > 0]) else 1.0
