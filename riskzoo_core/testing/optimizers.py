"""The promises of an optimizer."""

import io
import json
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from riskzoo_core import registry
from riskzoo_core.arguments import takes
from riskzoo_core.components import OptimizerPlan
from riskzoo_core.errors import RiskzooError
from riskzoo_core.protocols import OptimizerChooser, RiskOptimizer, Solver
from riskzoo_core.specs import parse_spec
from riskzoo_core.testing.fixtures import Promise, require, require_close, small_data
from riskzoo_core.testing.models import build_for
from riskzoo_core.training.problem import Problem
from riskzoo_core.traits import has_plain_step, traits_of

_BATCH = 128


def promises(spec: str) -> list[Promise]:
    factory = registry.load(parse_spec(spec)[0], "optimizers")
    if isinstance(factory, Solver | OptimizerChooser):
        return [lowers_the_loss]
    plain = [steps_along_its_objective] if has_plain_step(factory) else []
    return [lowers_the_loss, *plain, resumes_from_its_state]


class _SquaredError(nn.MSELoss):
    traits, degree = frozenset({"convex", "smooth", "nonnegative"}), 2

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return super().forward(outputs.flatten(), targets)


class _Trial:
    """The optimizer on a small problem, under the first loss and risk that it accepts."""

    def __init__(self, spec: str) -> None:
        factory = registry.load(parse_spec(spec)[0], "optimizers")
        classifies = "classification" in traits_of(factory)
        rows, width = small_data(classifies).splits["train"], 2 if classifies else 1
        loss = "cross_entropy" if classifies else _SquaredError(reduction="none")
        groups = torch.from_numpy(rows.groups["side"] == "right").long()
        own = getattr(factory, "example_model", None)
        torch.default_generator.manual_seed(0)
        self.model = build_for(own, (3,), width) if own else nn.Linear(3, width)
        for each, name in product((loss, *registry.names("losses")), registry.names("functionals")):
            with suppress(RiskzooError):
                arguments = registry.new_risk(name), self.model, rows.inputs, rows.targets, each
                self.problem = Problem(*arguments, _BATCH, groups=groups)
                self.plan = OptimizerPlan(spec, self.problem)
                break
        else:
            raise AssertionError("it accepts none of the registered risks on a small problem")
        parameters = [] if isinstance(self.plan.factory, Solver) else [*self.model.parameters()]
        self.adam: Any = parameters and torch.optim.Adam(parameters, lr=0.05)
        self.optimizer = self.plan.build(optimizer=self.adam)

    def losses(self, rows: Tensor) -> Tensor:
        outputs = self.model(self.problem.inputs[rows])
        return self.problem.criterion(outputs, self.problem.targets[rows])

    def run(self, steps: range, own_backward: bool = False) -> Tensor:
        for step in steps:
            draw = getattr(self.optimizer, "draw", None)
            rows = draw(_BATCH) if draw else torch.arange(step % 2, 2 * _BATCH, 2)
            self.optimizer.zero_grad()
            if own_backward:
                self.optimizer.objective(self.losses(rows), rows).backward()
                self.adam.step()
            elif takes(self.optimizer.step, "closure"):
                self.optimizer.step(self.losses(rows), rows, closure=partial(self.losses, rows))
            else:
                self.optimizer.step(self.losses(rows), rows)
        return nn.utils.parameters_to_vector(self.model.parameters()).detach()


def lowers_the_loss(spec: str) -> None:
    trial = _Trial(spec)
    rows = torch.arange(len(trial.problem))
    before = trial.losses(rows).mean()
    if isinstance(trial.optimizer, Solver):
        json.dumps(trial.optimizer.solve(trial.problem), allow_nan=False)
    else:
        require(isinstance(trial.optimizer, RiskOptimizer), "it lacks a method of RiskOptimizer")
        trial.run(range(60))
    after = trial.losses(rows).mean()
    require(after < before / 2, f"the mean loss went from {before:.3g} to {after:.3g}")


def steps_along_its_objective(spec: str) -> None:
    stepped, owned = _Trial(spec).run(range(5)), _Trial(spec).run(range(5), own_backward=True)
    require_close(owned, stepped, "step differs from objective, backward and the torch step", 1e-6)


def resumes_from_its_state(spec: str) -> None:
    first, second, file = _Trial(spec), _Trial(spec), io.BytesIO()
    first.run(range(8))
    torch.save([first.model.state_dict(), first.optimizer.state_dict()], file)
    file.seek(0)
    weights, state = torch.load(file, weights_only=True)
    second.model.load_state_dict(weights)
    second.optimizer.load_state_dict(state)
    complaint = "after state_dict and load_state_dict it takes other steps"
    require_close(second.run(range(8, 16)), first.run(range(8, 16)), complaint, 0)
