import pytest
import torch
from torch.nn import functional

from riskzoo_core import Data, Split, registry
from riskzoo_core.errors import MissingParameterError
from riskzoo_core.protocols import traits_of
from riskzoo_core.testing import checks_for


@pytest.mark.parametrize("entry", registry.entries(), ids=lambda entry: entry.name)
def test_installed_components_keep_their_promises(entry):
    if "reads_files" in traits_of(entry.loaded):
        pytest.skip("it reads files")
    try:
        checks = checks_for(entry.full_name, entry.kind)
    except MissingParameterError as error:
        pytest.skip(str(error))
    assert checks
    for check in checks:
        check()


class ChangesItsInput:
    def __call__(self, losses):
        return losses.mul_(2).mean()


class Detaches:
    def __call__(self, losses):
        return losses.detach().mean()


class DetachesAPart:
    def __call__(self, losses):
        return losses.mean() + losses.detach().max()


class FavoursTheFirstRows:
    def __call__(self, losses):
        return losses.mean() + losses[0]


class ClaimsConvexity:
    traits = frozenset({"convex"})

    def __call__(self, losses):
        return losses.median()


class ClaimsMonotonicity:
    traits = frozenset({"monotone"})

    def __call__(self, losses):
        return losses.mean() + losses.var(correction=0)


class DrawsAfresh:
    def load(self, seed):
        return Data({"train": Split(torch.randn(9, 2), torch.randn(9))})


class AlwaysTheSame:
    def load(self, seed):
        return Data({"train": Split(torch.eye(3), torch.ones(3))})


class Forgets(registry.load("first_order")):
    def load_state_dict(self, state):
        pass


class DoublesItsPlainStep(registry.load("first_order")):
    traits = frozenset({"plain_step"})

    def step(self, losses, indices=None):
        value = super().step(losses, indices)
        self.optimizer.step()
        return value


def loss_of_errors(formula, *traits, **members):
    members["__call__"] = lambda self, outputs, targets: formula(outputs[:, 0] - targets)
    return type("Planted", (), {"traits": frozenset(traits), **members})


def loss_of_classes(formula, *traits, **members):
    members["__call__"] = lambda self, outputs, targets: formula(outputs, targets, reduction="none")
    return type("Planted", (), {"traits": frozenset({"classification", *traits}), **members})


def smoothed(*arguments, **keywords):
    return functional.cross_entropy(*arguments, **keywords, label_smoothing=0.01)


def slopes(outputs, targets):
    return 2 * (outputs - targets[:, None])


PLANTED_LOSSES = [
    (loss_of_errors(lambda e: e.square() / len(e)), "gives each row its own loss"),
    (loss_of_errors(lambda e: e * e.detach()), "has the right gradient"),
    (loss_of_errors(lambda e: e.square().log1p(), "convex"), "is convex"),
    (loss_of_errors(lambda e: e.abs() + e.square(), "convex", "smooth"), "is smooth"),
    (loss_of_errors(lambda e: e.exp() - e - 1.1, "nonnegative"), "is nonnegative"),
    (loss_of_errors(lambda e: e.cosh().log(), degree=2), "scales by its degree"),
    (
        loss_of_errors(torch.square, derivatives=lambda _, x, y: (slopes(x, y), torch.ones(()))),
        "declares the right derivatives",
    ),
    (
        loss_of_errors(torch.square, tangent_plane=lambda _, x, y, d: (slopes(x + d, y), 0 * y)),
        "lies above its tangent planes",
    ),
    (loss_of_classes(functional.nll_loss, "shift_invariant"), "is shift invariant"),
    (
        loss_of_classes(smoothed, of_margin=lambda _, x, y: functional.softplus(x[:, 0])),
        "matches its margin form",
    ),
    (loss_of_classes(smoothed, "no_minimum"), "has no minimum"),
]


@pytest.mark.parametrize(
    ("kind", "component", "promise"),
    [
        ("risk", ChangesItsInput, "leaves its input unchanged"),
        ("risk", Detaches, "has the right gradient"),
        ("risk", DetachesAPart, "has the right gradient"),
        ("risk", FavoursTheFirstRows, "ignores row order"),
        ("risk", ClaimsConvexity, "is convex"),
        ("risk", ClaimsMonotonicity, "is monotone"),
        ("dataset", DrawsAfresh, "repeats with its seed"),
        ("dataset", AlwaysTheSame, "varies with its seed"),
        ("optimizer", Forgets, "resumes from its state"),
        ("optimizer", DoublesItsPlainStep, "steps along its objective"),
        *(("loss", *planted) for planted in PLANTED_LOSSES),
    ],
)
def test_check_finds_a_planted_fault_and_no_other(cli, fresh_registry, kind, component, promise):
    fresh_registry.register(kind, "planted", component)
    result = cli("check", "planted")
    assert result.exit_code == 1
    (line,) = result.stdout.splitlines()
    assert line.startswith(f"FAILED   planted {promise}: ")


class Projects(registry.load("first_order")):
    def step(self, losses, indices=None):
        value = super().step(losses, indices)
        for parameter in self.optimizer.param_groups[0]["params"]:
            parameter.detach().clamp_(min=0)
        return value


class LooksAhead(registry.load("first_order")):
    def __init__(self, optimizer, risk, model, groups, warn):
        super().__init__(optimizer, risk, groups, warn)
        assert isinstance(model, torch.nn.Module)

    def step(self, losses, indices=None, *, closure):
        return super().step((losses + closure()) / 2, indices)


@pytest.mark.parametrize(
    ("kind", "component"),
    [
        ("optimizer", Projects),
        ("optimizer", LooksAhead),
        ("loss", loss_of_errors(lambda e: functional.huber_loss(e, 0 * e, "none", 0.01), "smooth")),
        ("loss", loss_of_errors(lambda e: e.exp() - e, "convex", "smooth", "nonnegative")),
    ],
)
def test_check_accepts_an_honest_component(cli, fresh_registry, kind, component):
    fresh_registry.register(kind, "honest", component)
    assert cli("check", "honest").stdout.startswith("ok")
