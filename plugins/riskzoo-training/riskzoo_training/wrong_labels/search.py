"""From a dataset to its labels, the most doubtful first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import (
    Data,
    RiskzooError,
    ShiftDataset,
    is_matrix,
    model_factory,
    parse_spec,
    registry,
)
from riskzoo_gradients import progress_bar
from riskzoo_training.backbones.encoder import BackboneEncoder, with_backbone
from riskzoo_training.cross_fitting import held_out_outputs
from riskzoo_training.loading import load_data
from riskzoo_training.settings import Settings
from riskzoo_training.wrong_labels.noise import Floats, Labels, Noise, cross_entropies, fit_noise
from riskzoo_training.wrong_labels.result import WrongLabels

_PENALTY_POWERS = range(-5, 3)
_LEAST_GAIN = 0.005
_LEAST_SHARE_TO_FIT_AGAIN = 0.01


def find_wrong_labels(
    data: ShiftDataset | str,
    model: str | None = None,
    *,
    shifts: Sequence[str] = (),
    **options: Any,
) -> WrongLabels:
    """Rank the training rows by the chance that their class is wrong, and estimate how many are.

    Each row is judged by a model that has not seen it. The models are then fitted once more without
    the suspects. No rows are drawn for testing, but a split that the data names is left out.

    Args:
        model: A spec. By default ``linear`` and ``boosted`` together for a table, and
            ``linear`` on a backbone's features for images and text.
        options: As in :func:`~riskzoo_core.train`.

    >>> found = find_wrong_labels("noisy_labels_shift:noise=0.2", "linear")
    >>> list(found.rows.columns)
    ['row', 'label', 'suggested', 'chance_wrong', 'loss']
    """
    settings, dataset = Settings.of(options), registry.resolve(data, "datasets")
    if hasattr(dataset, "test_fraction") and getattr(dataset, "split_by", None) is None:
        dataset = copy(dataset)
        dataset.test_fraction = 0.0
    dataset = with_backbone(dataset) if model is None else dataset

    def load(model: str) -> Data:
        loaded = load_data(dataset, model, shifts, None, settings.seed, settings.device)
        if loaded.classes is None or "train" not in loaded.splits:
            raise RiskzooError(
                "Finding wrong labels needs training rows with classes. If the target's numbers "
                "are classes, pass --task classification."
            )
        return loaded

    models = list(_models(model, load))
    return WrongLabels.of(models[0][1], *_judged(models, settings))


def _judged(models: Sequence[tuple[str, Data]], settings: Settings) -> tuple[Floats, Noise]:
    """Return the models' mean logits, from all the rows or the trusted ones, and their noise."""
    with progress_bar("Judging the labels") as advance:
        judges, first, second = [], [], []
        for done, (spec, data) in enumerate(models):
            advance(done, 2 * len(models))
            judges.append(_tuned(data, spec, settings))
            first.append(judges[-1].logits)
        labels, logits = judges[0].labels, np.mean(first, 0)
        noise = fit_noise(logits, labels)
        trusted = noise.true_classes(logits, labels)[np.arange(len(labels)), labels] > 0.5
        if not 0 < trusted.mean() < 1 - _LEAST_SHARE_TO_FIT_AGAIN:
            return logits, noise
        for done, judge in enumerate(judges, len(models)):
            advance(done, 2 * len(models))
            second.append(judge.trained_on(trusted).logits)
        again = fit_noise(cleaner := np.mean(second, 0), labels)
        return (cleaner, again) if again.cost < noise.cost else (logits, noise)


@dataclass(frozen=True, eq=False)
class _Judge:
    """A model that gives every row logits, from the ``trusted`` rows of the other folds."""

    data: Data
    model: str
    settings: Settings
    trusted: Tensor | None = None

    @property
    def labels(self) -> Labels:
        return self.data.splits["train"].targets.cpu().numpy()

    @cached_property
    def logits(self) -> Floats:
        return held_out_outputs(self.data, self.model, self.settings, self.trusted).numpy()

    def trained_on(self, trusted: NDArray[np.bool_]) -> _Judge:
        # Much of the penalty was there to resist the wrong labels.
        settings = replace(self.settings, l2=self.settings.l2 and self.settings.l2 / 3)
        return replace(self, settings=settings, trusted=torch.from_numpy(trusted))


def _models(given: str | None, load: Callable[[str], Data]) -> Iterator[tuple[str, Data]]:
    linear, trees = (registry.provided_by("riskzoo-models", name) for name in ("linear", "boosted"))
    yield given or linear, (data := load(given or linear))
    table = is_matrix(data.splits["train"].inputs) and not isinstance(data.encoder, BackboneEncoder)
    if given is None and table:
        yield trees, load(trees)


def _tuned(data: Data, model: str, settings: Settings) -> _Judge:
    """Move a linear model's penalty by powers of ten, for as long as its held-out loss falls."""
    linear = getattr(model_factory(parse_spec(model)[0]), "is_linear", False)
    if settings.l2 is not None or not linear:
        return _Judge(data, model, settings)
    judges = {
        power: _Judge(data, model, replace(settings, l2=10.0**power)) for power in _PENALTY_POWERS
    }

    def loss(power: int) -> float:
        return float(cross_entropies(judges[power].logits, judges[power].labels).mean())

    power = -1
    for way in (1, -1):
        while power + way in judges and loss(power + way) < (1 - _LEAST_GAIN) * loss(power):
            power += way
    return judges[power]
