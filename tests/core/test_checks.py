import pytest
import torch

from riskzoo_core import Data, Split, registry
from riskzoo_core.errors import MissingParameterError
from riskzoo_core.protocols import traits_of
from riskzoo_core.testing import checks_for


@pytest.mark.parametrize("entry", registry.entries(), ids=lambda entry: entry.name)
def test_installed_components_keep_their_promises(entry):
    if "reads_files" in traits_of(entry.load()):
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
    ],
)
def test_check_finds_a_planted_fault_and_no_other(cli, fresh_registry, kind, component, promise):
    fresh_registry.register(kind, "planted", component)
    result = cli("check", "planted")
    assert result.exit_code == 1
    (line,) = result.stdout.splitlines()
    assert line.startswith(f"FAILED   planted {promise}: ")
