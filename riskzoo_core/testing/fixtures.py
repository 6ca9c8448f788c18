"""What the checks share: small data, and assertions that ``python -O`` does not remove."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from riskzoo_core.data import Data, Split

Promise = Callable[[str], None]


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def require_close(
    actual: Tensor, expected: Tensor, complaint: str, tolerance: float = 1e-7
) -> None:
    require(actual.shape == expected.shape, f"{complaint} (in shape)")
    same = torch.allclose(actual.double(), expected.double(), tolerance, tolerance)
    gap = (actual.detach() - expected.detach()).abs().max()
    require(same, f"{complaint} (off by {gap:.3g})")


def small_data(classification: bool) -> Data:
    """Return a linear problem with two groups, the same at every call."""
    generator = torch.Generator().manual_seed(0)

    def rows(count: int) -> Split:
        inputs = torch.randn(count, 3, generator=generator)
        targets = inputs.sum(1) + 0.1 * torch.randn(count, generator=generator)
        groups = {"side": np.where(inputs[:, 0].numpy() > 0.5, "right", "left")}
        return Split(inputs, (targets > 0).long() if classification else targets, groups)

    return Data({"train": rows(256), "test": rows(64)}, ("no", "yes") if classification else None)
