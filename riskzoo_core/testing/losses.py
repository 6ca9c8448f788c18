"""The promises of a per-example loss."""

from collections.abc import Callable

import torch
from torch import Tensor

from riskzoo_core import registry
from riskzoo_core.testing.fixtures import require_close
from riskzoo_core.traits import traits_of


def promises(spec: str) -> list[Callable[[str], None]]:
    return [gives_each_row_its_own_loss]


def _rows(spec: str) -> tuple[Tensor, Tensor]:
    if "classification" in traits_of(registry.as_loss(spec)):
        return torch.randn(16, 3, dtype=torch.float64), torch.randint(3, (16,))
    return torch.randn(16, 1, dtype=torch.float64), torch.rand(16, dtype=torch.float64) + 0.1


def gives_each_row_its_own_loss(spec: str) -> None:
    loss, (outputs, targets) = registry.as_loss(spec), _rows(spec)
    alone = torch.cat(list(map(loss, outputs.split(1), targets.split(1))))
    require_close(loss(outputs, targets), alone, "a row's loss depends on the other rows")
