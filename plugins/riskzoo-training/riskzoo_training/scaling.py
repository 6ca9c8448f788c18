"""Standardising features and targets, so that training does not depend on their units."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import RiskzooError, Rows, Split, is_matrix

_CELLS_A_CHUNK = 1 << 20


@dataclass(frozen=True)
class Scaling:
    """Centres and scales fitted on training rows. The defaults change nothing."""

    feature_centers: list[float] = field(default_factory=list)
    feature_scales: list[float] = field(default_factory=list)
    target_center: float = 0.0
    target_scale: float = 1.0

    @classmethod
    def fit(cls, train: Split, regression: bool) -> Scaling:
        centers: list[float] = []
        scales: list[float] = []
        if isinstance(train.inputs, Tensor) and is_matrix(train.inputs):
            centers, scales = _moments(train.inputs, "features", spare_indicators=True)
        if not regression:
            return cls(centers, scales)
        (center,), (scale,) = _moments(train.targets[:, None], "targets", spare_indicators=False)
        return cls(centers, scales, center, scale)

    def for_given_units(self, l2: float, centered: bool) -> Scaling:
        """Suit a penalty on the weights of the given features, with or without an intercept."""
        centers = np.array([*self.feature_centers, self.target_center])
        scales = np.array([*self.feature_scales, self.target_scale])
        if not centered:
            centers, scales = 0 * centers, np.hypot(scales, centers)
        # Blowing up a tiny feature would blow up its penalty too.
        features = np.sqrt(scales[:-1] ** 2 + l2).tolist()
        return Scaling(centers[:-1].tolist(), features, float(centers[-1]), float(scales[-1]))

    def penalties(self, l2: float) -> Tensor:
        """Turn one penalty on weights in the given units into one for each scaled feature."""
        return l2 * (self.target_scale / torch.tensor(self.feature_scales or 1.0).double()) ** 2

    def coefficients(self, layer: nn.Linear) -> tuple[Tensor, Tensor]:
        """Return the weights and intercepts of a linear model in the given units."""
        scales = torch.tensor(self.feature_scales or 1.0, dtype=torch.float64)
        centers = torch.tensor(self.feature_centers or 0.0, dtype=torch.float64)
        weights = layer.weight.detach() * self.target_scale / scales
        intercepts = torch.zeros(len(weights)) if layer.bias is None else layer.bias.detach()
        return weights, self.restore(intercepts) - (weights * centers).sum(1)

    def features(self, inputs: Rows, dtype: torch.dtype) -> Rows:
        """Standardise in float64, as a timestamp loses its digits in float32, then convert."""
        if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
            return inputs
        if not self.feature_centers:
            return inputs.to(dtype)
        if inputs.shape[1:] != (len(self.feature_centers),):
            raise RiskzooError(
                f"The model takes rows of {len(self.feature_centers)} features, and the input has "
                f"shape {tuple(inputs.shape)}."
            )
        centers = torch.tensor(self.feature_centers, dtype=torch.float64)
        scales = torch.tensor(self.feature_scales, dtype=torch.float64)
        scaled = torch.empty(inputs.shape, dtype=dtype)
        for source, destination in zip(_chunks(inputs), _chunks(scaled), strict=True):
            destination.copy_((source.cpu() - centers).div_(scales))
        return scaled

    def targets(self, targets: Tensor, dtype: torch.dtype) -> Tensor:
        return ((targets.double() - self.target_center) / self.target_scale).to(dtype)

    def restore(self, outputs: Tensor) -> Tensor:
        """Return a model's outputs in the units of the user's target."""
        return outputs.double() * self.target_scale + self.target_center


def _chunks(matrix: Tensor) -> tuple[Tensor, ...]:
    return torch.split(matrix, max(1, _CELLS_A_CHUNK // max(1, matrix.shape[1])))


def _moments(matrix: Tensor, what: str, spare_indicators: bool) -> tuple[list[float], list[float]]:
    chunks = _chunks(matrix.cpu())
    center = torch.stack([chunk.double().sum(0) for chunk in chunks]).sum(0) / len(matrix)
    squares = torch.stack([(chunk - center).square_().sum(0) for chunk in chunks]).sum(0)
    if not squares.isfinite().all():
        raise RiskzooError(f"The training {what} hold NaN or infinite values.")
    plain = matrix.amin(0) == matrix.amax(0)
    if spare_indicators:
        # Scaling a 0/1 column would blow a rare category up to hundreds.
        plain |= ((matrix == 0) | (matrix == 1)).all(0)
    scale = torch.where(plain.cpu(), 1.0, (squares / len(matrix)).sqrt())
    return center.tolist(), scale.tolist()
