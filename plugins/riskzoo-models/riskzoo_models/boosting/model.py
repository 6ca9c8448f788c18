"""The boosted model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import RiskzooError
from riskzoo_functionals import number
from riskzoo_models.boosting.trees import Array, Stage, import_lightgbm


class Boosted(nn.Module):
    """Gradient-boosted trees, with a small second stage trained on the risk of held-out losses.

    It takes categories and missing values as they are, and always runs on the CPU.

    Args:
        leaves: The most leaves of a tree in the first stage.
        rate: The first stage's learning rate. By default it grows with the rows, from 0.05 to 0.3.
        rounds: The most rounds of a stage. Held-out rows usually stop it sooner.
        categorical: The positions of the features that hold category codes.
        has_base: Whether an existing model's outputs follow the features, to start from.
    """

    traits = frozenset({"raw_features", "takes_base", "cross_fits", "linear_in_parameters"})
    preprocessing = "native"

    def __init__(
        self,
        input_shape: tuple[int, ...],
        out_features: int,
        leaves: int = 31,
        rate: float | None = None,
        rounds: int = 2000,
        categorical: Sequence[int] = (),
        has_base: bool = False,
    ) -> None:
        super().__init__()
        if len(input_shape) != 1:
            raise RiskzooError(f"boosted needs a table, not inputs of shape {tuple(input_shape)}.")
        number("boosted: leaves", leaves, least=2, most=4096)
        number("boosted: rounds", rounds, least=1, most=100_000)
        number("boosted: rate", 1 if rate is None else rate, above=0, most=1)
        import_lightgbm()
        self.leaves, self.rate, self.rounds = leaves, rate, rounds
        self.categorical, self.has_base = tuple(categorical), has_base
        self.first = self.correction = Stage(np.zeros(out_features))
        self.strength = nn.Parameter(torch.zeros((), dtype=torch.float64))
        """How much of the second stage is added: 1 once it is fitted, or less to soften it."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and torch.is_grad_enabled():
            raise RiskzooError(
                "Trees take no gradient steps, so they need the optimizer boost and no option of "
                "steps, such as lr, l2 or epochs. Tune them as in boosted:leaves=15,rate=0.05."
            )
        features = inputs.detach().cpu().double().numpy()
        first = self.base_of(features) + self.first.outputs(features)
        correction = self.correction.outputs(np.column_stack([features, first]))
        return self._sum(first, correction)

    def base_of(self, features: Array) -> Array:
        """Return the existing model's outputs, or zeros if there is none."""
        width = len(self.first.start)
        return features[:, -width:] if self.has_base else np.zeros((len(features), width))

    @torch.no_grad()
    def held_out(self) -> Tensor:
        """Return the outputs for each training row from trees that did not see it, or NaN."""
        fitted = self.correction.held_out
        return self._sum(self.first.held_out, fitted if fitted.size else np.zeros(1))

    def _sum(self, first: Array, correction: Array) -> Tensor:
        return torch.from_numpy(first) + self.strength * torch.from_numpy(correction)

    def to(self, *_: Any, **__: Any) -> Boosted:
        """Stay on the CPU and in float64, where LightGBM reads the features."""
        return self

    def get_extra_state(self) -> Tensor:
        first, correction = self.first.packed, self.correction.packed
        packed = bytearray(len(first).to_bytes(8, "little") + first + correction)
        return torch.frombuffer(packed, dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        packed = state.numpy().tobytes()
        end = 8 + int.from_bytes(packed[:8], "little")
        self.first, self.correction = Stage.unpack(packed[8:end]), Stage.unpack(packed[end:])
