"""Loading a dataset, and recognising its rows again."""

import hashlib
from collections.abc import Sequence
from copy import copy
from typing import Any, cast

import torch
from torch import Tensor, nn

from riskzoo_core import (
    Data,
    Loss,
    RiskzooError,
    ShiftDataset,
    Split,
    model_preprocessing,
    registry,
)
from riskzoo_functionals import MAX_GROUPS, as_outputs, intersect, unsuitable_rows
from riskzoo_tables import SparseRows
from riskzoo_training.holding_out import with_validation

_FILES_A_PASS = 64


def resolve_dataset(data: ShiftDataset | str, model: nn.Module | str | None) -> Any:
    """Build a dataset. If it takes a preprocessing and has none, a copy gets the model's."""
    preprocess = model_preprocessing(model) if isinstance(model, str) else None
    dataset = registry.resolve(data, "datasets")
    # A word asks for an encoding of tables, which means nothing to images.
    if isinstance(preprocess, str) and hasattr(dataset, "read_inputs"):
        return dataset
    if preprocess and getattr(dataset, "preprocess", True) is None:
        dataset = copy(dataset)
        dataset.preprocess = preprocess
    return dataset


def load_data(
    data: ShiftDataset | str,
    model: nn.Module | str | None,
    shifts: Sequence[str],
    validation: float | None,
    seed: int,
    device: str = "auto",
) -> Data:
    """Load and check the splits. Validation rows are cut after the shifts, so they are shifted."""
    dataset = resolve_dataset(data, model)
    if hasattr(dataset, "feature_device"):
        dataset = copy(dataset)
        dataset.feature_device = device
    for shift in shifts:
        dataset = registry.resolve(shift, "datasets", {"dataset": dataset})
    if not isinstance(dataset, ShiftDataset):
        raise RiskzooError(
            f"data must be a dataset, its spec or a Data, not {type(data).__name__}."
        )
    loaded = dataset.load(seed).checked()
    for rows in loaded.splits.values():
        # The assessment would refuse too many groups, but only after all the training.
        if rows.groups and len(rows) > MAX_GROUPS:
            intersect(rows.groups, MAX_GROUPS)
    if validation and "validation" in loaded.splits:
        raise RiskzooError("The data has its own validation rows, so leave out --validation.")
    format_1 = getattr(dataset, "format_1", False)
    return with_validation(loaded, validation, seed, format_1) if validation else loaded


def require_suitable(name: str, rows: Split, loss: Loss | str) -> None:
    """Refuse a split's first bad weight, or a target, exposure or base that the loss rejects."""
    faults = list(unsuitable_rows(loss, rows.targets, rows.exposure))
    if rows.weights is not None:
        if (wrong := (~rows.weights.isfinite() | (rows.weights < 0)).cpu().numpy()).any():
            faults.append(("weight", wrong, "a weight must be a number of 0 or more."))
        elif not rows.weights.any():
            raise RiskzooError(f"Every weight of the {name} split is 0, so no row would count.")
    columns = {"target": rows.targets, "exposure": rows.exposure, "weight": rows.weights}
    if rows.base is not None and rows.targets.is_floating_point():
        columns["--base"] = base = rows.base.double().reshape(-1)
        # A prediction of 0 is always taken, as the least that the loss allows.
        if (wrong := (~as_outputs(loss, base).isfinite() & (base != 0)).cpu().numpy()).any():
            faults.append(
                ("--base", wrong, f"the {registry.spec_of(loss)} loss does not allow it.")
            )
    for role, wrong, reason in faults:
        if role == "target" and rows.source is not None:
            rows.source.refuse_target(wrong, reason)
        row = int(wrong.argmax())
        label = row if rows.ids is None else rows.ids[row]
        value = float(cast(Tensor, columns[role])[row])
        raise RiskzooError(f"Row {label} of the {name} split has the {role} {value:g}: {reason}")


def fingerprint(data: Data) -> str:
    """Hash every row of every split, so that work is never resumed on other data."""
    digest = hashlib.sha256(repr(data.classes).encode())
    for name, rows in data.splits.items():
        labels = [rows.ids, rows.clusters, rows.times, *rows.groups.values()]
        digest.update(repr([name, len(rows), list(rows.groups)]).encode())
        for column in labels:
            digest.update(b"" if column is None else repr(column.tolist()).encode())
        # One column may serve as the weights or as the exposure.
        digest.update(b"" if rows.exposure is None else b"exposure")
        for column in vars(rows).values():
            if isinstance(column, Tensor):
                digest.update(as_bytes(column))
        if isinstance(inputs := rows.inputs, SparseRows):
            cells = inputs.sparse
            for values in (inputs.dense, cells.data, cells.indices, cells.indptr):
                digest.update(as_bytes(torch.as_tensor(values)))
        elif not isinstance(inputs, Tensor):
            for part in torch.arange(len(rows)).split(_FILES_A_PASS):
                digest.update(as_bytes(rows.inputs[part]))
    return digest.hexdigest()[:16]


def as_bytes(values: Tensor) -> memoryview:
    return values.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
