"""Choosing the direct method that suits a loss and the size of the data."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from riskzoo_core import Loss, registry, traits_of
from riskzoo_functionals import choose_loss, log_exposure, unsuitable_rows
from riskzoo_integrations.sklearn.direct.least_squares import least_squares
from riskzoo_integrations.sklearn.direct.multinomial import multinomial
from riskzoo_integrations.sklearn.direct.newton import newton
from riskzoo_integrations.sklearn.direct.problem import MeanProblem, Solution
from riskzoo_optimizers import one_torch_thread

_FEW_COLUMNS, _MOST_COLUMNS_FOR_STEPS, _MOST_COLUMNS = 100, 250, 1000
_MOST_CLASSES = 50
# With fewer rows, the whole Hessian is quick too and gives more digits.
_LEAST_ROWS_FOR_CLASSES = 2000


@np.errstate(all="ignore")
@one_torch_thread()
def solve_directly(
    features: Any,
    targets: NDArray[Any],
    outputs: int,
    loss: Loss,
    l2: float,
    has_intercept: bool,
    weights: Tensor | None,
    exposure: Tensor | None,
) -> Solution | None:
    """Fit numbers, or as many classes as ``outputs``, if the loss and the data allow it."""
    (height, width), traits = features.shape, traits_of(loss)
    faults = unsuitable_rows(loss, torch.from_numpy(targets), exposure)
    if not {"convex", "smooth"} <= traits or any(faults):
        return None
    if sparse.issparse(features) and width <= _FEW_COLUMNS:
        features = features.toarray()
    masses = np.full(height, 1 / height) if weights is None else (weights / weights.sum()).numpy()
    features, dense = features.astype(np.float64, copy=False), not sparse.issparse(features)
    problem = MeanProblem(features, targets, masses, loss, l2, has_intercept)
    if outputs == 1 and _is_usual(loss, classification=False):
        return None if dense and width > min(height, _MOST_COLUMNS) else least_squares(problem)
    if not dense or width > min(height, _MOST_COLUMNS_FOR_STEPS):
        return None
    if outputs > 2:
        suits = height >= _LEAST_ROWS_FOR_CLASSES and outputs <= _MOST_CLASSES and l2 > 0
        usual = _is_usual(loss, classification=True)
        return multinomial(problem, outputs) if suits and usual else None
    # The start is the best constant. Unlike a plain float, NumPy's may be divided by zero.
    mean = np.float64(masses @ targets)
    if of_margin := getattr(loss, "of_margin", None):
        problem, odds = replace(problem, loss=of_margin, signs=1.0 - 2 * targets), mean / (1 - mean)
        return newton(problem, np.log(odds) if has_intercept else 0.0)
    if "log_link" not in traits:
        return None
    if exposure is not None:
        problem = replace(problem, offsets=log_exposure(exposure).numpy())
        mean /= masses @ exposure.numpy()
    return newton(problem, np.log(mean) if has_intercept else 0.0)


def _is_usual(loss: Loss, classification: bool) -> bool:
    """Whether the loss is the squared error, or for classes the cross-entropy."""
    return type(loss) is type(registry.as_loss(choose_loss(None, classification)))
