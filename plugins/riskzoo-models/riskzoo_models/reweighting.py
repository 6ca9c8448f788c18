"""Protecting groups that have no labels, by giving more weight to a first model's mistakes.

A first model with a strong penalty learns the easiest rule, such as a background that goes with
the class. The rows that it gets wrong are mostly those where that rule fails.
"""

from dataclasses import replace
from typing import Any

import scipy
import torch
from torch import Tensor

from riskzoo_core import Data, OptimizerPlan, Problem, Split, UnsuitableError, registry, takes
from riskzoo_functionals import number
from riskzoo_training import Settings, fingerprint, held_out_outputs

_MOST_GAMMA = 50.0
_FIRST_STAGES_TO_KEEP = 16
_FIRST_STAGES: dict[tuple[object, ...], Tensor] = {}
"""The latest held-out outputs, which the methods and penalties of a comparison share."""


class _Reweighting:
    """Fits a linear classifier twice. A subclass says how much each row counts the second time."""

    traits = frozenset({"infers_groups", "classification"})
    default_l2 = 1.0

    def __init__(self, first_l2: float) -> None:
        self.first_l2 = number("first_l2", first_l2, above=0)

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        if not (problem.classifies and problem.is_linear):
            raise UnsuitableError("It needs classes, and a linear model on a matrix of features.")
        if not (takes(problem.risk, "weights") and hasattr(_plan(problem).factory, "solve")):
            raise UnsuitableError("It needs a convex risk that takes weights, such as the mean.")
        return {}

    def solve(self, problem: Problem) -> dict[str, Any]:
        targets = problem.targets.cpu()
        given = torch.ones(len(targets)) if problem.weights is None else problem.weights.cpu()
        given = _balanced(given.double(), targets)
        outputs = self._first_stage(problem, given)
        right = outputs.softmax(1).gather(1, targets[:, None])[:, 0]
        wrong = outputs.argmax(1) != targets
        weights, chosen = self._weights(given, targets, right, wrong)
        second = replace(problem, weights=weights / weights.mean())
        report: dict[str, Any] = _plan(second).build().solve(second)
        return report | chosen | {"first_mistakes": int(wrong.sum())}

    def _weights(
        self, given: Tensor, targets: Tensor, right: Tensor, wrong: Tensor
    ) -> tuple[Tensor, dict[str, float]]:
        """Return the weights, and any parameter that was chosen for them.

        Args:
            given: The rows' own weights, scaled to the same total in each class.
            right, wrong: The first model's probability of each row's class, and its mistakes.
        """
        raise NotImplementedError

    def _first_stage(self, problem: Problem, weights: Tensor) -> Tensor:
        """Held-out outputs show the rule that was learnt, however many rows a fit memorises."""
        inputs: Any = problem.inputs
        rows = Split(inputs, problem.targets.cpu(), clusters=problem.clusters, weights=weights)
        data = Data({"train": rows}, tuple(map(str, range(len(problem.model.weight)))))  # type: ignore[arg-type]
        if (key := (fingerprint(data), self.first_l2, problem.seed)) not in _FIRST_STAGES:
            if len(_FIRST_STAGES) == _FIRST_STAGES_TO_KEEP:
                del _FIRST_STAGES[next(iter(_FIRST_STAGES))]
            settings = Settings(l2=self.first_l2, seed=problem.seed, device="cpu")
            linear = registry.provided_by("riskzoo-models", "linear")
            _FIRST_STAGES[key] = held_out_outputs(data, linear, settings)
        return _FIRST_STAGES[key]


class JTT(_Reweighting):
    """Just train twice: fit again with more weight on the rows that a first model got wrong.

    It needs no group labels (Liu et al., 2021). Here the mistakes are those of cross-validation,
    the classes count equally, and the model is linear, as the last layer of a backbone is.

    Args:
        upweight: How many rows a mistake counts for. By default, the mistakes of each class
            together count as much as its other rows.
        first_l2: The penalty of the first model.
    """

    def __init__(self, upweight: float | None = None, first_l2: float = 1.0) -> None:
        super().__init__(first_l2)
        self.upweight = None if upweight is None else number("upweight", upweight, least=1)

    def _weights(
        self, given: Tensor, targets: Tensor, right: Tensor, wrong: Tensor
    ) -> tuple[Tensor, dict[str, float]]:
        if self.upweight is not None:
            return _balanced(given.where(~wrong, given * self.upweight), targets), {}
        return _balanced(_balanced(given, 2 * targets + wrong), targets), {}


class AFR(_Reweighting):
    """Automatic feature reweighting: fit again, with more weight where a first model was unsure.

    A row counts ``exp(-gamma * p)``, where p is the first model's probability of its class. It
    needs no group labels (Qiu et al., 2023). Here p comes from cross-validation, the classes count
    equally, and the penalty draws the weights of the linear model towards zero.

    Args:
        gamma: By default, the value at which the first model's mistakes have half of the weight.
        first_l2: The penalty of the first model.
    """

    def __init__(self, gamma: float | None = None, first_l2: float = 1.0) -> None:
        super().__init__(first_l2)
        self.gamma = None if gamma is None else number("gamma", gamma, least=0, most=_MOST_GAMMA)

    def _weights(
        self, given: Tensor, targets: Tensor, right: Tensor, wrong: Tensor
    ) -> tuple[Tensor, dict[str, float]]:
        def weights(gamma: float) -> Tensor:
            return _balanced(given * (-gamma * right).exp(), targets)

        def excess(gamma: float) -> float:
            return float(weights(gamma)[wrong].sum() / weights(gamma).sum()) - 0.5

        gamma = self.gamma
        if gamma is None:
            crosses = excess(0) < 0 < excess(_MOST_GAMMA)
            gamma = float(scipy.optimize.brentq(excess, 0, _MOST_GAMMA)) if crosses else 0.0
        return weights(gamma), {"gamma": gamma}


def _balanced(weights: Tensor, codes: Tensor) -> Tensor:
    """Scale the weights of the rows that share a code to a total of 1."""
    return weights / codes.bincount(weights)[codes]


def _plan(problem: Problem) -> OptimizerPlan:
    return OptimizerPlan(registry.provided_by("riskzoo-optimizers", "auto"), problem)
