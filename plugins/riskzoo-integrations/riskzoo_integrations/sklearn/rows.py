"""Reading the estimators' arguments: each row's class, weight, exposure and group, and defaults."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from riskzoo_assessment import as_measure
from riskzoo_core import RiskFunctional, RiskzooError, registry, traits_of


def read_classes(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return the classes, and the number of each row's."""
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise RiskzooError(f"y needs two classes or more, and has only one class: {classes[0]}.")
    return classes, codes


def read_weights(sample_weight: Any, count: int) -> Tensor | None:
    """Check sample weights. Equal ones are as good as none."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight"
    )
    if weights.shape != (count,):
        raise RiskzooError(f"sample_weight must have the shape {(count,)}, not {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise RiskzooError("Sample weights must not be negative, and not all zero.")
    return None if weights.min() == weights.max() else torch.from_numpy(weights)


def read_exposure(exposure: Any, count: int) -> Tensor | None:
    """Check what multiplies each row's predicted mean."""
    if exposure is None:
        return None
    values = check_array(
        exposure, ensure_2d=False, dtype=np.float64, copy=True, input_name="exposure"
    )
    if values.shape != (count,) or values.min() < 0:
        raise RiskzooError(f"exposure must hold a number of 0 or more for each of {count} rows.")
    return torch.from_numpy(values)


def read_groups(row_groups: Any, count: int, risk: RiskFunctional | str) -> dict[str, Any]:
    """Return the columns of labels, if the risk needs groups."""
    # A spec may name a metric. A risk object is asked directly, which saves copying it.
    if not (
        as_measure(risk).needs_groups
        if isinstance(risk, str)
        else "needs_groups" in traits_of(risk)
    ):
        return {}
    if row_groups is None:
        raise RiskzooError(f"{registry.spec_of(risk)} needs row_groups, a label for each row.")
    labels = np.asarray(row_groups)
    if labels.shape[:1] != (count,):
        raise RiskzooError(f"row_groups must have {count} rows, and its shape is {labels.shape}.")
    return {str(i): column for i, column in enumerate(labels.reshape(count, -1).T)}


def or_own(distribution: str, default: str, given: Any) -> Any:
    """Keep a parameter's default working where another plugin has a component of that name."""
    return registry.provided_by(distribution, default) if given == default else given
