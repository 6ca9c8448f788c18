"""A model together with the scaling around it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_assessment import Outcomes
from riskzoo_core import Loss, Problem, RiskzooError, Rows, Split, is_matrix, registry, traits_of
from riskzoo_functionals import as_outputs, as_predictions
from riskzoo_gradients import fetch, launch, progress_bar
from riskzoo_tables import SparseRows, as_dense
from riskzoo_training.scaling import Scaling, with_exposure

_FEATURE_ROWS_A_PASS = 8192
_OTHER_ROWS_A_PASS = 64
_CELLS_A_PASS = 2**22
_LEAST_PROBABILITY = 1e-6
_Given = TypeVar("_Given", Tensor, Tensor | None)


@dataclass(frozen=True)
class Predictor:
    """Maps inputs in the user's units to outputs, and outputs to predictions and losses.

    Outputs are logits, or numbers in the target's units. Under a loss with a link they are on its
    scale, and stand for one unit of exposure.

    Attributes:
        model: Takes standardised features and, for regression, gives a standardised target.
        offsets: Added to the logits to choose a class, but not for probabilities or losses.
        intercepts: Added to the logits for every purpose.
    """

    model: nn.Module
    scaling: Scaling
    loss: Loss | str
    classes: tuple[str, ...] | None
    transform: Callable[[Tensor], Tensor] | None = None
    offsets: Sequence[float] = ()
    intercepts: Sequence[float] = ()

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters(), torch.empty(0)).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.model.parameters(), torch.empty(0)).dtype

    @property
    def is_linear(self) -> bool:
        """Whether the model is one linear layer."""
        nothing = torch.empty(0, 0)
        return Problem(torch.mean, self.model, nothing, nothing, self.loss, 1).is_linear

    @torch.no_grad()
    def outputs(self, inputs: Rows, base: Tensor | None = None) -> Tensor:
        """Return a float64 matrix on the CPU. Several processes share the rows, each row once."""
        inputs = self.model_inputs(inputs, base)
        size = _FEATURE_ROWS_A_PASS if is_matrix(inputs) else _OTHER_ROWS_A_PASS
        if isinstance(inputs, SparseRows) and not inputs.packed:
            size = min(size, math.ceil(_CELLS_A_PASS / inputs.shape[1]))
        if "cross_fits" in traits_of(self.model):
            # Such a model recognises its training rows, whose outputs it has kept.
            size = max(len(inputs), 1)
        self.model.eval()
        mine = launch.own_share(torch.arange(len(inputs)))
        parts = []
        with progress_bar("Predicting") as advance:
            for done in range(0, len(mine), size):
                advance(done, len(mine))
                parts.append(self._forward(inputs, mine[done : done + size]))
        gathered = launch.from_everyone([torch.cat(parts).cpu()] if parts else [])
        nothing = torch.empty(0, self._width)
        outputs = self.scaling.restore(torch.cat([nothing, *(p for own in gathered for p in own)]))
        return outputs + outputs.new_tensor(self.intercepts) if self.intercepts else outputs

    def outputs_for(self, rows: Split) -> Tensor:
        """Return the outputs for a split."""
        return self.outputs(rows.inputs, for_one_unit(rows.base, rows.exposure))

    def predictions(self, outputs: Tensor, exposure: Tensor | None = None) -> Tensor:
        """Return a regression's predictions in the target's units, one a row."""
        predictions = as_predictions(self.loss, outputs[:, 0])
        return predictions if exposure is None else predictions * exposure.cpu()

    def from_predictions(self, predictions: Tensor, rows: Split | None = None) -> Tensor:
        """Return the outputs that give these numbers or probabilities, with the rows' exposure."""
        if self.classes is not None:
            return predictions.double().clamp(min=_LEAST_PROBABILITY).log()
        rates = for_one_unit(predictions.double().reshape(-1), rows.exposure if rows else None)
        if "log_link" in traits_of(registry.as_loss(self.loss)):
            # A prediction of 0 has no logarithm, and could never be corrected.
            least = _LEAST_PROBABILITY * math.exp(self.scaling.target_center)
            rates = rates.where(rates != 0, least)
        return as_outputs(self.loss, rates)[:, None]

    def model_inputs(self, inputs: Rows, base: Tensor | None = None) -> Rows:
        """Standardise the inputs, and append any existing model's predictions as outputs."""
        inputs = self.scaling.features(inputs, self.dtype)
        if base is None and getattr(self.model, "has_base", False):
            raise RiskzooError(
                "This model corrects an existing one, so it needs those predictions."
            )
        if base is None and isinstance(inputs, SparseRows):
            skipped = getattr(self.model, "sparse_features", None)
            return replace(inputs, packed=skipped == inputs.sparse.shape[1])
        if base is None:
            return inputs
        if "takes_base" not in traits_of(self.model):
            raise RiskzooError("This model cannot start from --base. Use --model boosted.")
        base = self.scaling.targets(self.from_predictions(base), self.dtype)
        if not base.isfinite().all():
            raise RiskzooError(
                f"--base holds a prediction that the {registry.spec_of(self.loss)} loss does not "
                f"allow, in row {int(base.isfinite().all(1).byte().argmin()) + 1:,} of these."
            )
        return torch.column_stack([cast(Tensor, as_dense(inputs, "--base")), base])

    def choose(self, outputs: Tensor) -> Tensor:
        """Return the number of each row's predicted class."""
        return (outputs + outputs.new_tensor(self.offsets) if self.offsets else outputs).argmax(1)

    def outcomes(self, split: Split, outputs: Tensor | None = None) -> Outcomes:
        """Score each row of a split, from its ``outputs`` if they are already known."""
        outputs = self.outputs_for(split) if outputs is None else outputs
        targets, correct, probabilities = split.targets.cpu(), None, None
        if self.classes is None:
            targets = targets.double()
            truth, predictions = targets.numpy(), self.predictions(outputs, split.exposure).numpy()
        else:
            labels, chosen = np.array(self.classes, dtype=object), self.choose(outputs)
            truth, predictions = labels[targets.numpy()], labels[chosen.numpy()]
            correct, probabilities = (chosen == targets).numpy(), outputs.T.softmax(0).T.numpy()
        losses = (
            registry.as_loss(self.loss)(with_exposure(outputs, split), targets).detach().numpy()
        )
        if losses.shape not in (targets.shape, (len(targets), 1)):
            raise RiskzooError(
                f"The loss must give one value for each of {len(targets)} rows, not the shape "
                f"{losses.shape}. Outputs have a row for each target, so flatten a single column."
            )
        losses = losses.reshape(-1)
        weights = None if split.weights is None else split.weights.cpu().double().numpy()
        labelled = split.groups, split.ids, split.clusters
        return Outcomes(
            losses, correct, truth, predictions, *labelled, weights, probabilities, self.classes
        )

    def check(self, split: Split) -> None:
        """Try the model and the loss on two rows, to name a wrong shape before training starts."""
        modes = {module: module.training for module in self.model.modules()}
        try:
            self.outcomes(split.take(np.arange(min(2, len(split)))))
        except (RuntimeError, TypeError, IndexError) as error:
            raise RiskzooError(f"The model or its loss cannot take this data: {error}") from error
        for module, training in modes.items():
            module.training = training

    @property
    def _width(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def _forward(self, inputs: Rows, rows: Tensor) -> Tensor:
        outputs: Tensor = self.model(fetch(inputs, rows, self.device, self.transform))
        if len(outputs) != len(rows) or outputs.numel() != len(rows) * self._width:
            raise RiskzooError(
                f"The model must give {self._width} outputs a row, one for each class or one for "
                f"a number, and it gave shape {tuple(outputs.shape)} for {len(rows)} rows."
            )
        return outputs.reshape(len(rows), self._width)


def for_one_unit(predictions: _Given, exposure: Tensor | None) -> _Given:
    """Return any predictions for one unit of exposure."""
    if predictions is None or exposure is None:
        return predictions
    return (predictions / exposure).where(exposure > 0, 0)
