"""Two linear problems whose optimum an independent solver can find, and a plain training loop."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import softplus

from riskzoo_core import registry
from riskzoo_core.training.problem import Problem

MU = 1e-3


@dataclass
class Linear:
    """Minimise risk(losses) + MU / 2 * |w|^2. The last feature is the intercept."""

    x: torch.Tensor
    y: torch.Tensor
    groups: torch.Tensor
    logistic: bool

    def losses(self, w, rows=slice(None)):
        scores, y = self.x[rows] @ w, self.y[rows]
        return softplus(-y * scores) if self.logistic else (scores - y).square()

    def objective(self, risk, w):
        keywords = {"groups": self.groups} if risk == "worst_group" else {}
        return registry.as_risk(risk)(self.losses(w), **keywords) + MU / 2 * w.dot(w)

    def suboptimality(self, risk, w, optimum):
        """The share of the way from a blank model to the optimum that is left."""
        start, reached, best = (self.objective(risk, each) for each in (0 * w, w, optimum))
        return float((reached - best) / (start - best))


def _linear(x, y, groups, logistic):
    x = np.column_stack([x, np.ones(len(x))])
    return Linear(torch.tensor(x), torch.tensor(y), torch.tensor(groups).long(), logistic)


def regression(seed, n=2000, d=5):
    """A 5% minority follows another rule."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, d))
    minority = x[:, 0] > 1.645
    return _linear(x, x.sum(1) + x[:, 0] * minority + rng.normal(0, 0.1, n), minority, False)


def classification(seed, n=2000, d=5, distance=2.5):
    """Two Gaussian classes, one of them a fifth of the rows."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(n) < 0.2, 1.0, -1.0)
    x = rng.standard_normal((n, d)) + (distance * y / np.sqrt(d))[:, None]
    return _linear(x, y, y > 0, True)


def fit(problem, method, passes=50, batch_size=64, seed=0, **options):
    """Train from zero with Adam at 0.05, decayed along a cosine."""
    w = torch.zeros(problem.x.shape[1], dtype=torch.float64, requires_grad=True)
    n = len(problem.y)
    steps = -(-n // batch_size)
    adam = torch.optim.Adam([w], lr=0.05, weight_decay=MU, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, passes * steps)
    optimizer = registry.get(method, optimizer=adam, **options)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(passes):
        for rows in torch.randperm(n, generator=generator).tensor_split(steps):
            if hasattr(optimizer, "draw"):
                rows = optimizer.draw(batch_size)
            optimizer.zero_grad()
            optimizer.step(problem.losses(w, rows), rows)
            schedule.step()
    return w.detach()


def as_problem(problem, risk, model=None, batch_size=64, **fields):
    """The same objective for a solver. Two logits halve the penalty on their difference."""
    model = model or torch.nn.Linear(problem.x.shape[1], 1 + problem.logistic, bias=False).double()
    return Problem(
        registry.as_risk(risk),
        model,
        problem.x,
        (problem.y > 0).long() if problem.logistic else problem.y,
        "cross_entropy" if problem.logistic else "squared",
        batch_size,
        **{"l2": MU * (1 + problem.logistic), "groups": problem.groups, **fields},
    )


def solve(problem, solver, risk):
    """Return a solver's weights and its report."""
    posed = as_problem(problem, risk)
    report = registry.get(solver).solve(posed)
    weight = posed.model.weight.detach()
    return (weight[1] - weight[0] if problem.logistic else weight[0]), report
