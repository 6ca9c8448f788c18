"""Problems for the solvers, and their objective and optimum by independent means."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

from riskzoo_core import registry
from riskzoo_core.training.problem import Problem


def rows(outputs, n=120, d=3, seed=0):
    """Heavy-tailed regression for one output, and else classes that overlap a little."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, d))
    if outputs == 1:
        return x, x.sum(1) + 2 + random.standard_t(3, n)
    y = np.arange(n) % outputs
    return x + 2.2 * np.eye(d)[y], y


def problem_of(x, y, risk="mean", l2=0.0, weights=None, bias=True, **fields):
    x, y = torch.as_tensor(x), torch.as_tensor(y)
    loss, outputs = ("squared", 1) if y.is_floating_point() else ("cross_entropy", int(y.max()) + 1)
    model = nn.Linear(x.shape[1], outputs, bias, dtype=x.dtype, device=x.device)
    weights = None if weights is None else torch.as_tensor(weights)
    return Problem(registry.as_risk(risk), model, x, y, loss, 64, l2=l2, weights=weights, **fields)


@torch.no_grad()
def outputs_of(problem):
    return problem.model(problem.inputs).cpu().double()


@torch.no_grad()
def objective_of(problem):
    """Evaluate the model by the definition in Problem, with none of the solvers' code."""
    losses = problem.criterion(outputs_of(problem), problem.targets.cpu())
    keywords = {} if problem.weights is None else {"weights": problem.weights}
    penalty = problem.l2 / 2 * problem.model.weight.double().square().sum().item()
    return problem.risk(losses, **keywords).item() / problem.unit + penalty


def cvxpy_optimum(problem, tails):
    """Minimise a mixture of CVaRs, given as {alpha: share}, in Rockafellar and Uryasev's form."""
    cp = pytest.importorskip("cvxpy")
    x, y, outputs = problem.inputs.numpy(), problem.targets.numpy(), problem.model.out_features
    masses = np.ones(len(y)) if problem.weights is None else problem.weights.numpy()
    weight = cp.Variable((x.shape[1], outputs))
    scores = x @ weight
    if problem.model.bias is not None:
        scores += np.ones((len(y), 1)) @ cp.Variable((1, outputs))
    if outputs == 1:
        losses = cp.square(scores[:, 0] - y)
    else:
        losses = cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(scores, np.eye(outputs)[y]), 1)
    total = problem.l2 / 2 * cp.sum_squares(weight)
    for alpha, share in tails.items():
        level = cp.Variable()
        total += share * (level + masses / masses.sum() @ cp.pos(losses - level) / alpha)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return cp.Problem(cp.Minimize(total)).solve(solver="CLARABEL")


class TwoTails:
    """A third party's spectral risk: half the mean and half the worst quarter."""

    traits = frozenset({"convex"})

    def cumulative_spectrum(self, levels):
        return levels / 2 + (levels - 0.75).clamp(min=0) * 2

    def __call__(self, losses):
        levels = torch.linspace(0, 1, len(losses) + 1, dtype=losses.dtype)
        return losses.sort().values @ self.cumulative_spectrum(levels).diff()
