"""Faults that users of similar tools have met, each with its right value."""

import math

import pytest
import torch
from functionals.zoo import on_both_paths, taking, value_and_gradient

from riskzoo_core import registry

TEN, HUNDRED = list(range(1, 11)), list(range(1, 101))
INF = math.inf


@on_both_paths
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("spec", "losses", "expected"),
    [
        ("mean", TEN, 5.5),
        ("cvar:alpha=0.25", TEN, (10 + 9 + 8 / 2) / 2.5),
        ("inverted_cvar:alpha=0.25", TEN, (1 + 2 + 3 / 2) / 2.5),
        ("trimmed:alpha=0.13", TEN, 5.5),
        ("mean_variance:c=1", TEN, 5.5 + 99 / 12),
        ("human_aligned:b=1", TEN, 5.5),
        ("entropic:t=1", TEN, math.log(math.e * math.expm1(10) / math.expm1(1) / 10)),
        # Ties at the quantile, a fractional tail, and a tail smaller than one example.
        ("cvar:alpha=0.1", [0] * 95 + [1] * 5, 0.5),
        ("cvar:alpha=0.3", [0, 0, 0, 1], 5 / 6),
        ("cvar:alpha=0.1", [3, 1, 7, 2, 5], 7),
        # The rounding of alpha * n, and which end alpha means.
        ("cvar:alpha=0.1", HUNDRED, 95.5),
        (f"cvar:alpha={1 - 0.9}", TEN, 10),
        ("cvar:alpha=0.05", HUNDRED, 98),
        (f"value_at_risk:alpha={1 - 0.9}", TEN, 9),
        ("value_at_risk:alpha=0.93", HUNDRED, 7),
        ("value_at_risk:alpha=0.7", TEN, 3),
        # Overflow and cancellation.
        ("entropic:t=100", [1, 9], 9 - math.log(2) / 100),
        ("entropic:t=-100", [1, 9], 1 + math.log(2) / 100),
        ("entropic:t=1e-8", [1, 9], 5),
        ("entropic:t=1e-300", [1, 9], 5),
        ("entropic:t=1e300", [1, 9], 9),
        ("mean_variance:c=1", [1e6 - 2, 1e6 + 2], 1e6 + 4),
        ("smooth_cvar:alpha=0.25,temperature=1e-300", TEN, 9.2),
        ("cressie_read:alpha=0.25,k=1e9", TEN, 9.2),
        ("cressie_read:rho=1e-6", TEN, 5.5 + math.sqrt(2e-6 * 99 / 12)),
        ("evar:alpha=0.1", [1e30 * x for x in TEN], 1e31),
        # Where each family is the mean.
        *[
            (spec, [1, 2, 9], 4)
            for spec in [
                "entropic:t=0",
                "mean_variance:c=0",
                "mean_semideviation:c=0",
                "evar:alpha=1",
                "smooth_cvar:alpha=1",
                "cressie_read:rho=0",
                "extremile:r=1",
                "exponential_spectral:gamma=0",
                "spectral:spectrum=5",
            ]
        ],
        # An infinite loss counts only where its weight is not zero.
        ("inverted_cvar:alpha=0.07", HUNDRED[:7] + [INF] * 93, 4),
        ("cvar:alpha=0.07", [-INF] * 93 + HUNDRED[:7], 4),
        ("trimmed:alpha=0.25", [-INF, 1, 2, INF], 1.5),
        ("trimmed:alpha=0.5", [-INF, 1, INF], 1),
        ("value_at_risk:alpha=0.5", [-INF, 1, 2, INF], 1),
        ("spectral:spectrum=[1,1,1,0,0,0,0,0,0,0]", [1, 2, 3] + [INF] * 7, 2),
        ("entropic:t=-1", [2, INF], 2 + math.log(2)),
        ("entropic:t=1", [2, -INF], 2 - math.log(2)),
        ("evar:alpha=0.5", [-INF, -INF, 1, 1], 1),
        ("cressie_read:alpha=0.5", [-INF, 0, 1, 2], 1 + math.sqrt(1 / 3)),
        ("smooth_cvar:alpha=0.5,temperature=1e-9", [-INF, 0, 1, 2], 1.5),
    ],
)
def test_known_value(spec, losses, expected, weighted, path):
    risk, tensor = registry.get(spec), torch.tensor(losses, dtype=torch.float32)
    keywords = {"weights": torch.full_like(tensor, 0.1, dtype=torch.float64)} if weighted else {}
    with taking(path):
        value, gradient = value_and_gradient(risk, tensor, **keywords)
        assert risk(tensor, **keywords).item() == pytest.approx(expected, rel=1e-6)
    assert value.item() == pytest.approx(expected, rel=1e-6)
    assert gradient.sum().item() == pytest.approx(1, rel=1e-5)
    if "monotone" in risk.traits:
        assert (gradient >= 0).all()


@on_both_paths
def test_padding_is_not_data(path):
    losses = torch.tensor([*TEN, 1e9, math.nan, -INF])
    with taking(path):
        value, gradient = value_and_gradient(
            registry.get("cvar:alpha=0.25"), losses, mask=torch.arange(13) < 10
        )
    assert value.item() == pytest.approx(9.2)
    assert gradient.tolist() == pytest.approx([0] * 7 + [0.2, 0.4, 0.4, 0, 0, 0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_returned_in_float32(dtype):
    value = registry.get("cvar:alpha=0.25")(torch.tensor(TEN, dtype=dtype))
    assert value.dtype == torch.float32
    assert value.item() == pytest.approx(9.2)


@pytest.mark.parametrize("n", [1 << 16, 1_100_000])
def test_a_long_input_keeps_its_digits_and_its_infinities(n):
    risk = registry.get("cvar:alpha=0.75")
    losses = torch.full((n,), 0.1)
    assert value_and_gradient(risk, losses)[0].item() == pytest.approx(0.1, rel=1e-6)
    losses[0] = -INF
    assert value_and_gradient(risk, losses)[0].item() == pytest.approx(0.1, rel=1e-6)
    losses[1] = INF
    assert value_and_gradient(risk, losses)[0] == INF


def test_a_function_gives_the_spectrum_that_it_describes():
    losses = torch.randn(997, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for function, spec in [
        (lambda u: u > 0.9, "cvar:alpha=0.1"),
        (lambda u: u**1.5, "extremile:r=2.5"),
        (lambda u: torch.exp(2 * u), "exponential_spectral:gamma=2"),
        (lambda u: 7, "mean"),
    ]:
        risk = registry.get("spectral", spectrum=function)
        assert risk(losses).item() == pytest.approx(registry.get(spec)(losses).item(), abs=1e-9)
        assert "convex" in risk.traits
