"""Standardising features and targets, so that training does not depend on their units."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import Loss, RiskzooError, Rows, Split, is_matrix, registry, traits_of
from riskzoo_functionals import as_outputs, log_exposure, loss_derivatives
from riskzoo_tables import SparseRows, as_dense, dense_columns
from riskzoo_training.outliers import (
    OUTLIER_SIGMAS,
    chunks,
    constant_columns,
    indicator_columns,
    moments,
)
from riskzoo_training.weights import weighted_mean


@dataclass(frozen=True)
class Scaling:
    """Centres and scales fitted on training rows. The defaults change nothing.

    Attributes:
        feature_scales: 0 for a column that never varied, which becomes 0 whatever it holds.
        target_center, target_scale: Those of the model's outputs, so on the scale of any link.
        feature_limit: Standardised features are cut off at this size.
    """

    feature_centers: list[float] = field(default_factory=list)
    feature_scales: list[float] = field(default_factory=list)
    target_center: float = 0.0
    target_scale: float = 1.0
    feature_limit: float | None = None

    @classmethod
    def of_features(
        cls, inputs: Rows, limited: bool = False, robust: bool = True, weights: Tensor | None = None
    ) -> Scaling:
        """Standardise a matrix of features. If ``limited``, cut outliers off."""
        if isinstance(inputs, SparseRows):
            # Centring would fill the sparse columns.
            return cls.of_features(inputs.dense, limited, robust, weights)._padded(inputs)
        if not (isinstance(inputs, Tensor) and is_matrix(inputs)):
            return cls()
        centers, scales, any_outliers = moments(inputs, robust, weights)
        # Scaling a 0/1 column would blow a rare category up to hundreds.
        scales[indicator_columns(inputs)] = 1
        if robust:
            scales[constant_columns(inputs)] = 0
        else:
            scales[(inputs.amin(0) == inputs.amax(0)).cpu()] = 1
        limit = OUTLIER_SIGMAS if limited and any_outliers else None
        return cls(centers.tolist(), scales.tolist(), feature_limit=limit)

    @classmethod
    def without_constants(cls, inputs: Rows) -> Scaling:
        """Leave every feature as it is, unless it never varies."""
        constant = constant_columns(dense_columns(inputs))
        scales = (~constant).double().tolist()
        return cls([0.0] * len(scales), scales)._padded(inputs) if constant.any() else cls()

    def _padded(self, inputs: Rows) -> Scaling:
        """Go on to leave any sparse columns as they are."""
        count = inputs.sparse.shape[1] if isinstance(inputs, SparseRows) else 0
        centers, scales = self.feature_centers + [0.0] * count, self.feature_scales + [1.0] * count
        return replace(self, feature_centers=centers, feature_scales=scales)

    def with_target(self, targets: Tensor, robust: bool, weights: Tensor | None = None) -> Scaling:
        """Also standardise a numeric target. If ``robust``, outliers do not count."""
        center, scale, _ = moments(targets[:, None], robust, weights)
        constant = constant_columns(targets[:, None]) and scale < 1
        return replace(
            self, target_center=center.item(), target_scale=1.0 if constant else scale.item() or 1.0
        )

    def with_link(self, loss: Loss, rows: Split) -> Scaling:
        """Also centre the outputs of a loss that has a link, on about the best constant."""
        targets = rows.targets.double().cpu()
        if "log_link" not in traits_of(loss):
            center = weighted_mean(as_outputs(loss, targets), rows.weights)
        else:
            exposure = 1.0 if rows.exposure is None else weighted_mean(rows.exposure, rows.weights)
            if not (mean := weighted_mean(targets, rows.weights)):
                raise RiskzooError("Every training target is 0, so there is no rate to fit.")
            center = math.log(mean / exposure)
        return replace(self, target_center=center)

    def for_given_units(self, l2: float, centered: bool) -> Scaling:
        """Suit a penalty on the weights of the given features, with or without an intercept."""
        centers = np.array([*self.feature_centers, self.target_center])
        scales = np.array([*self.feature_scales, self.target_scale])
        if not centered:
            centers, scales = 0 * centers, np.hypot(scales, centers)
        # Blowing up a tiny feature would blow up its penalty too.
        features = (np.sqrt(scales**2 + l2) * (scales > 0))[:-1].tolist()
        return Scaling(centers[:-1].tolist(), features, float(centers[-1]), float(scales[-1]))

    def penalties(self, l2: float) -> Tensor:
        """Turn one penalty on weights in the given units into one for each scaled feature."""
        return l2 * (self.target_scale / self._divisors) ** 2

    def coefficients(self, layer: nn.Linear) -> tuple[Tensor, Tensor]:
        """Return the weights and intercepts of a linear model in the given units."""
        weights = layer.weight.detach().cpu().double() * self.target_scale / self._divisors
        intercepts = torch.zeros(len(weights)) if layer.bias is None else layer.bias.detach().cpu()
        return weights, self.restore(intercepts) - (weights * self._centers).sum(1)

    def features(self, inputs: Rows, dtype: torch.dtype) -> Rows:
        """Standardise in float64, as a timestamp loses its digits in float32, then convert."""
        if isinstance(inputs, SparseRows):
            return self._sparse_features(inputs, dtype)
        if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
            return inputs
        if not self.feature_centers:
            return inputs.to(dtype)
        if inputs.shape[1:] != (len(self.feature_centers),):
            raise RiskzooError(
                f"The model takes rows of {len(self.feature_centers)} features, and the input has "
                f"shape {tuple(inputs.shape)}."
            )
        scaled, limit = torch.empty(inputs.shape, dtype=dtype), self.feature_limit
        centers, divisors = self._centers, self._divisors
        for source, destination in zip(chunks(inputs), chunks(scaled), strict=True):
            destination.copy_((source.cpu() - centers).div_(divisors))
        return scaled.clamp_(-limit, limit) if limit else scaled

    def _sparse_features(self, inputs: SparseRows, dtype: torch.dtype) -> Rows:
        centers, scales, split = self.feature_centers, self.feature_scales, inputs.dense.shape[1]
        if any(centers[split:]) or len(centers) not in (0, inputs.shape[1]):
            return self.features(as_dense(inputs, "This model"), dtype)
        first = replace(self, feature_centers=centers[:split], feature_scales=scales[:split])
        sparse = (
            inputs.sparse.multiply(1 / self._divisors[split:].numpy()) if scales else inputs.sparse
        )
        return SparseRows(dense_columns(first.features(inputs.dense, dtype)), sparse.tocsr())

    def targets(self, targets: Tensor, dtype: torch.dtype) -> Tensor:
        return ((targets.double() - self.target_center) / self.target_scale).to(dtype)

    def restore(self, outputs: Tensor) -> Tensor:
        """Return a model's outputs in the units of the user's target, or of the loss's link."""
        return outputs.double() * self.target_scale + self.target_center

    def loss(self, given: Loss | str, rows: Split) -> tuple[Loss | str, float]:
        """Return the loss on standardised values, and the factor that gives it the user's units."""
        function = registry.as_loss(given)
        if hasattr(function, "degree") or (self.target_center, self.target_scale) == (0, 1):
            return given, self.target_scale ** getattr(function, "degree", 0)
        targets = rows.targets.double()
        if hasattr(function, "link"):
            constant = with_exposure(torch.full_like(targets, self.target_center)[:, None], rows)
            unit = weighted_mean(function(constant, targets), rows.weights) or 1.0
        else:
            errors = (targets + self.target_scale)[:, None]
            unit = float(function(errors, targets).abs().median()) or 1.0
        return _StandardisedLoss(function, self, unit), unit

    @property
    def _centers(self) -> Tensor:
        return torch.tensor(self.feature_centers or 0.0, dtype=torch.float64)

    @property
    def _divisors(self) -> Tensor:
        scales = torch.tensor(self.feature_scales or 1.0, dtype=torch.float64)
        return scales.where(scales > 0, math.inf)


class _StandardisedLoss:
    """A loss that has no ``degree``, and so must see outputs and targets in their own units."""

    def __init__(self, loss: Loss, scaling: Scaling, unit: float) -> None:
        self.loss, self.scaling, self.unit = loss, scaling, unit
        self.traits, self.spec = traits_of(loss), registry.spec_of(loss)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        losses = self.loss(*self._restored(outputs, targets))
        return (losses / self.unit).to(torch.promote_types(outputs.dtype, torch.float32))

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        found = loss_derivatives(self.loss, *self._restored(outputs, targets))
        scale, factor = self.scaling.target_scale, self.scaling.target_scale / self.unit

        def times_hessian(change: Tensor) -> Tensor:
            return (found.times_hessian(change) * (factor * scale)).to(outputs.dtype)

        return (found.first * factor).to(outputs.dtype), times_hessian

    def _restored(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        center, scale = self.scaling.target_center, self.scaling.target_scale
        wide = outputs.dtype if outputs.is_mps else torch.float64
        # Under a link only the outputs are standardised.
        targets = targets.to(wide)
        linked = hasattr(self.loss, "link")
        return outputs.to(wide) * scale + center, targets if linked else targets * scale + center


def with_exposure(outputs: Tensor, rows: Split) -> Tensor:
    """Turn outputs for one unit of exposure into those for each row's own."""
    if rows.exposure is None:
        return outputs
    return outputs + log_exposure(rows.exposure).to(outputs.device)[:, None]


def grows_slowly(loss: Loss, targets: Tensor) -> bool:
    """Whether errors as large as the targets' range cost clearly less than their square would."""
    if hasattr(loss, "degree"):
        return bool(loss.degree < 2)
    least, most = (end.double() for end in targets.aminmax())
    near, far = loss(torch.stack([most, 2 * most - least])[:, None], least.repeat(2))
    return bool(far < 3 * near)


def predicts_target(loss: Loss, targets: Tensor) -> bool:
    """Whether a model's output is in the target's units, unlike the logarithm of a rate."""
    if hasattr(loss, "degree") or hasattr(loss, "link"):
        return hasattr(loss, "degree")
    sample = targets[:: math.ceil(len(targets) / 256)].double()
    step = 0.01 * (sample - sample.median()).abs().mean()
    below, at, above = (loss((sample + side * step)[:, None], sample) for side in (-1, 0, 1))
    return bool(at.isfinite().all() and not ((below < at) | (above < at)).any())
