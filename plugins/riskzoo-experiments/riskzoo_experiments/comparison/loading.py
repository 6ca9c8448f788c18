"""The models of a comparison, each with the data in the encoding that it asks for."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from riskzoo_core import Data, RiskzooError, Split, is_matrix, model_preprocessing, registry
from riskzoo_training import BackboneEncoder, default_model, find_copies

Model = nn.Module | str
Loaded = list[tuple[Model, Data | str]]
"""Each model with its data, or with the reason why it is left out."""


def load_for(models: Sequence[Model], load: Callable[[Model | None], Data]) -> Loaded:
    """Load the data once for each encoding."""
    encoded: dict[object, Data] = {}
    found: Loaded = []
    for model in models:
        encoding = model_preprocessing(model) if isinstance(model, str) else None
        if encoding not in encoded:
            with _quietly() if encoded else nullcontext():
                encoded[encoding] = load(model)
        found.append((model, encoded[encoding]))
    return found


def load_for_defaults(load: Callable[[Model | None], Data], with_trees: bool) -> Loaded:
    """Choose the usual model for the data and, for a table, trees too."""
    plain, trees = load(None), registry.provided_by("riskzoo-models", "boosted")
    usual, rows = default_model(plain), next(iter(plain.splits.values()))
    # Trees do poorly on a backbone's many dense features, and take long.
    table = is_matrix(rows.inputs) and not isinstance(plain.encoder, BackboneEncoder)
    if usual != trees and not (with_trees and table):
        return [(usual, plain)]
    with _quietly():
        native = load(trees)
    if usual == trees:
        return [(trees, native)]
    return [(usual, plain), (trees, native)]


def load_features(load: Callable[[Model | None], Data], features: Callable[[], Data]) -> Loaded:
    """Choose a linear model on a backbone's features, or else the usual network on the images."""
    linear = registry.provided_by("riskzoo-models", "linear")
    try:
        return [(linear, features())]
    except RiskzooError as error:
        return [*load_for_defaults(load, False), (linear, str(error))]


def with_copies_together(loaded: Loaded) -> Loaded:
    """Make a cluster of each row's copies, or else cross-validation would reward memorising.

    All models must have the same folds, so one encoding decides.
    """
    encoded = [data for _, data in loaded if isinstance(data, Data)]
    rows = min(encoded, key=_width).splits["train"]
    if rows.clusters is not None or (copies := find_copies(rows.inputs, rows.targets)) is None:
        return loaded

    def together(data: Data) -> Data:
        train = replace(data.splits["train"], clusters=copies)
        return replace(data, splits={**data.splits, "train": train})

    return [(model, together(data) if isinstance(data, Data) else data) for model, data in loaded]


def train_and_validation(data: Data) -> Data:
    """Append the validation rows to the training rows, for a last layer that learns from both."""
    first, second = data.splits["train"], data.splits["validation"]

    def joined(name: str) -> Any:
        parts = getattr(first, name), getattr(second, name)
        if any(part is None for part in parts):
            return None
        return torch.cat(parts) if isinstance(parts[0], torch.Tensor) else np.concatenate(parts)

    groups = {
        name: np.concatenate([first.groups[name], second.groups[name]]) for name in first.groups
    }
    names = ("inputs", "targets", "clusters", "weights", "exposure")
    rows = Split(groups=groups, **{name: joined(name) for name in names})
    return replace(data, splits={"train": rows})


def _width(data: Data) -> int:
    return next(iter(data.splits.values())).inputs[torch.arange(1)].numel()


@contextmanager
def _quietly() -> Iterator[None]:
    """The first reading has said all there is to say about the table."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
