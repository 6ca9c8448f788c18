"""Choosing the checks for a component."""

from dataclasses import dataclass

import torch

from riskzoo_core import registry
from riskzoo_core.specs import parse_spec
from riskzoo_core.testing import datasets, losses, metrics, models, optimizers, risks
from riskzoo_core.testing.fixtures import Promise

_KINDS = {
    "functionals": risks,
    "losses": losses,
    "metrics": metrics,
    "optimizers": optimizers,
    "datasets": datasets,
    "models": models,
}


@dataclass(frozen=True)
class Check:
    """One promise of one component. Calling it raises ``AssertionError`` if that is broken."""

    spec: str
    promise: Promise

    def __call__(self) -> None:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            self.promise(self.spec)

    def __str__(self) -> str:
        return f"{self.spec} {self.promise.__name__.replace('_', ' ')}"


def checks_for(spec: str, kind: str | None = None) -> list[Check]:
    """Return the checks that apply to a registered component."""
    entry = registry.catalog().find(parse_spec(spec)[0], kind)
    registry.load(entry.full_name, entry.kind)
    return [Check(spec, promise) for promise in _KINDS[entry.kind].promises(spec)]
