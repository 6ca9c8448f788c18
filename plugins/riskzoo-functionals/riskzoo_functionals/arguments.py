"""Checking the numbers that a component is built with."""

import math
from numbers import Real

from riskzoo_core import RiskzooError


def number(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    least: float = -math.inf,
    most: float = math.inf,
    below: float = math.inf,
) -> float:
    """Return an argument as a float, if it is a finite number in its range."""
    found = float(value) if isinstance(value, Real) else math.nan
    if math.isfinite(found) and above < found <= most and least <= found < below:
        return found
    bounds = {"above": above, "at least": least, "at most": most, "below": below}
    limits = " and ".join(f"{word} {x:g}" for word, x in bounds.items() if math.isfinite(x))
    wanted = f"a number {limits}" if limits else "a finite number"
    raise RiskzooError(f"{name} must be {wanted}, not {value!r}.")
