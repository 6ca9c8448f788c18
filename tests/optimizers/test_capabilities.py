"""Third parties' risks and optimizers meet the built-in ones through what they declare."""

import sys

import pytest
import torch
from components import built_in
from optimizers.problems import as_problem, regression
from torch import nn

from riskzoo_core import OptimizerPlan, UnsuitableError, has_plain_step, registry

NETWORK = nn.Sequential(nn.Linear(6, 1))
BUILT_IN = [name for name in built_in("optimizers", "riskzoo-optimizers") if name != "auto"]


def problem(risk="mean", model=NETWORK):
    return as_problem(regression(0), risk, model, 64)


def chosen(*arguments):
    return OptimizerPlan("auto", problem(*arguments)).spec


class Shortfall:
    """CVaR 0.05 under another name and convention."""

    traits = frozenset({"convex"})
    confidence = 0.95

    def cumulative_spectrum(self, levels):
        return (levels - self.confidence).clamp(min=0) / (1 - self.confidence)

    def __call__(self, losses):
        levels = torch.linspace(0, 1, len(losses) + 1, dtype=losses.dtype)
        return losses.sort().values @ self.cumulative_spectrum(levels).diff()


class SoftMaximum:
    traits = frozenset({"convex", "exponential_tilt"})
    t = 0.5

    def __call__(self, losses):
        return (self.t * losses).exp().mean().log() / self.t


class Impostor:
    spec, alpha = "cvar:alpha=0.1", 0.1

    def __call__(self, losses):
        return losses.max()


class LearnedThreshold(nn.Module, Shortfall):
    def __init__(self):
        super().__init__()
        self.eta = nn.Parameter(torch.zeros(()))

    def forward(self, losses):
        return self.eta + (losses - self.eta).relu().mean() / 0.05


@pytest.mark.parametrize("name", ["trunc_cvar", "soft_cvar", "ada_cvar"])
def test_a_cvar_is_known_by_its_spectrum_and_not_by_its_name(name):
    assert OptimizerPlan(name, problem(Shortfall())).context["alpha"] == 0.05
    with pytest.raises(UnsuitableError, match="It needs the risk cvar"):
        OptimizerPlan(name, problem(Impostor()))


def test_auto_gives_third_parties_risks_their_specialists():
    assert chosen(Shortfall()) == "ada_cvar"
    plan = OptimizerPlan("auto", problem(SoftMaximum()))
    assert (plan.spec, plan.context["t"]) == ("tilted", 0.5)


@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - {"first_order"}))
def test_a_risks_own_parameters_are_never_left_untrained(name):
    with pytest.raises(UnsuitableError, match="risk's own parameters"):
        OptimizerPlan(name, problem(LearnedThreshold(), None))


def test_auto_gives_a_risk_with_parameters_to_first_order():
    assert chosen(LearnedThreshold(), None) == "first_order"


def solver(rating=None, options=dict):
    members = {"solve": lambda self, problem: {}, "options_for": lambda problem: options()}
    return type("Mine", (), members | ({"rating_for": lambda problem: rating()} if rating else {}))


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        (solver(lambda: 11), "mine"),
        (solver(lambda: 9), "first_order"),
        (solver(), "first_order"),
        (solver(lambda: "high"), "first_order"),
        (solver(lambda: float("nan")), "first_order"),
        (solver(lambda: 1 / 0), "first_order"),
        (solver(lambda: 99, sys.exit), "first_order"),
        ("no_such_module:Mine", "first_order"),
    ],
)
def test_auto_takes_the_highest_rating_that_works(fresh_registry, factory, expected):
    fresh_registry.register("optimizer", "mine", factory)
    assert chosen() == expected


def test_auto_survives_a_second_provider_of_its_choice(fresh_registry):
    fresh_registry.register("optimizer", "first_order", solver())
    assert chosen() == "riskzoo-optimizers/first_order"


def test_a_model_without_parameters_goes_to_the_solver_that_takes_it(fresh_registry):
    for name in BUILT_IN:
        with pytest.raises(UnsuitableError):
            OptimizerPlan(name, problem("cvar", nn.Identity()))
    with pytest.raises(UnsuitableError, match=r"No optimizer.*parameters to train"):
        chosen("cvar", nn.Identity())
    fresh_registry.register("optimizer", "mine", solver(lambda: 1))
    assert chosen("cvar", nn.Identity()) == "mine"


def test_a_subclass_with_its_own_step_does_not_inherit_the_plain_one():
    factories = [registry.load(name, "optimizers") for name in BUILT_IN]
    assert all(has_plain_step(each) for each in factories if hasattr(each, "step"))
    assert not has_plain_step(type("Mine", (registry.load("first_order"),), {"step": None}))
