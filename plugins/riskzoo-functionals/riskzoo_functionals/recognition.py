"""Recognising anyone's CVaR or mean by its spectrum."""

import numpy as np
import torch

from riskzoo_core import SpectralRisk

_NEAR_THE_TOP = 2.0**-30
_LEVELS = np.linspace(0, 1, 102)


def cvar_level(risk: object) -> float | None:
    """Return ``alpha`` if the risk is the mean of the worst ``alpha`` share of the losses.

    >>> from riskzoo_core import registry
    >>> cvar_level(registry.get("cvar:alpha=0.05")), cvar_level(registry.get("trimmed"))
    (0.05, None)
    """
    if not isinstance(risk, SpectralRisk):
        return None
    # The worst `share` of the losses weighs share / alpha. A second, wider look adds digits.
    share = _NEAR_THE_TOP
    for _ in range(2):
        weight = 1 - float(risk.cumulative_spectrum(torch.tensor([1 - share], dtype=torch.float64)))
        if not share / 2 < weight < 1:
            return None
        share = min(share / weight, 1.0) / 2
    alpha = float(f"{2 * share:.10g}")
    steps = torch.linspace(0, 1, 101, dtype=torch.float64)
    levels = torch.cat([steps * (1 - alpha), 1 - alpha + alpha * steps]).clamp(0, 1)
    expected = ((levels - (1 - alpha)) / alpha).clamp(0, 1)
    matches = torch.allclose(risk.cumulative_spectrum(levels).double(), expected, 0, 1e-7)
    return alpha if matches else None


def is_mean(risk: object) -> bool:
    """Whether the risk weighs all losses equally."""
    spectrum = getattr(risk, "cumulative_spectrum", None)
    if not callable(spectrum):
        return False
    heights = spectrum(torch.from_numpy(_LEVELS.copy())).numpy(force=True)
    return bool(np.abs(heights - _LEVELS).max() < 1e-7)
