"""The risks under test, and ways to call them."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

import pytest
import torch

from riskzoo_core import registry

USUAL = [
    "mean",
    "cvar:alpha=0.25",
    "inverted_cvar:alpha=0.7",
    "trimmed:alpha=0.2",
    "entropic:t=1",
    "mean_variance:c=0.5",
    "human_aligned:a=0.4,b=0.3",
    "value_at_risk:alpha=0.3",
    "evar:alpha=0.4",
    "smooth_cvar:alpha=0.3,temperature=0.5",
    "spectral:spectrum=[1,2,4]",
    "extremile:r=2.5",
    "exponential_spectral:gamma=2",
    "cressie_read:alpha=0.4,k=2",
    "mean_semideviation:c=1",
    "doro:alpha=0.4,epsilon=0.15",
]
EXTREME = [
    "cvar:alpha=1",
    "cvar:alpha=1e-20",
    "inverted_cvar:alpha=1e-20",
    "trimmed:alpha=0",
    "trimmed:alpha=0.47",
    "trimmed:alpha=0.5",
    "entropic:t=-2",
    "entropic:t=1e-08",
    "entropic:t=100",
    "mean_variance:c=-0.25",
    "human_aligned:a=0.1,b=-1",
    "human_aligned:a=0.9,b=2",
    "value_at_risk:alpha=1",
    "evar:alpha=0.999",
    "smooth_cvar:alpha=0.25,temperature=1e-05",
    "smooth_cvar:alpha=0.9,temperature=50",
    "spectral:spectrum=[3,0,1,0]",
    "exponential_spectral:gamma=1000",
    "cressie_read:rho=0.01,k=1.1",
    "cressie_read:alpha=0.45,k=8",
    "mean_semideviation:c=3",
    "doro:alpha=0.01,epsilon=0.5",
]
GROUPED = ["worst_group", "group_balanced"]
EVERY = USUAL + GROUPED

on_both_paths = pytest.mark.parametrize("path", ["host", "device"])


@contextmanager
def taking(path):
    """Run the code that an accelerator would, on the CPU, if ``path`` is "device"."""
    with mock.patch("riskzoo_functionals.batch.is_on_host", return_value=path == "host"):
        yield


def build(spec, n, device="cpu"):
    """Return a risk that can be called on rows of n losses, with groups if it needs them."""
    risk = registry.get(spec)
    if "needs_groups" in risk.traits:
        return partial(risk, groups=torch.arange(n, device=device) % 3)
    return risk


def value_and_gradient(risk, losses, **keywords):
    leaf = torch.as_tensor(losses).clone().requires_grad_()
    value = risk(leaf, **keywords)
    value.backward(torch.ones_like(value))
    return value.detach(), leaf.grad


def draw_losses(rng, shape):
    """Draw smooth, tied or heavy-tailed losses that float32 holds exactly."""
    kinds = [
        lambda: rng.normal(size=shape),
        lambda: rng.integers(-1, 3, shape) * rng.choice([-1.0, 1.0], shape),
        lambda: rng.pareto(1.5, shape),
    ]
    return kinds[rng.integers(3)]().astype("float32").astype("float64")
