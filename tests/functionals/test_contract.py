"""What every risk promises about its inputs, its edge cases and its attributes."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from components import built_in
from functionals.zoo import (
    EVERY,
    EXTREME,
    GROUPED,
    USUAL,
    build,
    draw_losses,
    on_both_paths,
    taking,
    value_and_gradient,
)
from torch.testing import assert_close

from riskzoo_core import registry
from riskzoo_core.errors import RiskzooError
from riskzoo_core.protocols import RiskFunctional, SpectralRisk

every_risk = pytest.mark.parametrize("spec", EVERY)
LOSSES = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0, 9.0, 2.0, 6.0])
CVAR = registry.get("cvar:alpha=0.25")


def test_every_built_in_risk_is_under_test_and_has_defaults():
    assert set(built_in("functionals")) == {spec.partition(":")[0] for spec in EVERY}
    for name in built_in("functionals"):
        assert build(name, 8)(LOSSES).isfinite()


@on_both_paths
@every_risk
def test_integer_weights_equal_repeated_rows(spec, path):
    counts = torch.tensor([2, 0, 1, 3, 1, 1, 4, 2])
    groups = torch.arange(8).repeat_interleave(counts) % 3
    keywords = {"groups": groups} if spec in GROUPED else {}
    with taking(path):
        repeated = registry.get(spec)(LOSSES.repeat_interleave(counts), **keywords)
        for scale in [1, 1e-37, 1e37]:
            assert_close(build(spec, 8)(LOSSES, weights=counts * scale), repeated)


@pytest.mark.parametrize("spec", USUAL)
def test_dim_reduces_like_a_loop(spec):
    risk = registry.get(spec)
    losses = torch.tensor(np.random.default_rng(0).normal(size=(3, 2, 4)).round(1)).float()
    for mask in [None, torch.tensor([True, False, True, True])]:
        kept = losses if mask is None else losses[..., mask]
        assert_close(risk(losses, mask=mask), risk(kept.flatten()))
        by_middle = torch.stack([risk(kept[:, j]) for j in range(2)])
        assert_close(risk(losses, mask=mask, dim=(0, -1)), by_middle)
    leaf = losses.clone().requires_grad_()
    looped = torch.stack([risk(leaf[:, j, k]) for j in range(2) for k in range(4)]).view(2, 4)
    looped.sum().backward()
    assert_close(value_and_gradient(risk, losses, dim=0), (looped, leaf.grad))
    assert_close(risk(losses, dim=-3), looped)
    assert_close(risk(torch.tensor([2.0]), dim=0), risk(torch.tensor([2.0])))


@every_risk
def test_the_input_is_never_changed(spec):
    for dtype in [torch.float32, torch.float64]:
        losses, weights = LOSSES.to(dtype, copy=True), LOSSES.to(dtype, copy=True)
        for leaf in [losses, losses.detach().requires_grad_()]:
            build(spec, 8)(leaf)
            build(spec, 8)(leaf, weights=weights)
        assert losses.tolist() == weights.tolist() == LOSSES.tolist()


@on_both_paths
@every_risk
@pytest.mark.parametrize("weights", [None, torch.ones(8)])
def test_nan_and_infinity_stay_in_their_row(spec, weights, path):
    losses, risk = LOSSES.repeat(5, 1), build(spec, 8)
    losses[0, 3], losses[1, 0], losses[2, :6], losses[3] = math.nan, -math.nan, math.inf, math.inf
    with taking(path):
        clean, slopes = value_and_gradient(risk, LOSSES)
        value, gradient = value_and_gradient(risk, losses, dim=-1, weights=weights)
        alone = risk(losses, dim=-1, weights=weights)
        single = torch.stack([value_and_gradient(risk, row, weights=weights)[0] for row in losses])
    expected = torch.tensor([math.nan, math.nan, math.inf, math.inf, clean])
    assert_close([value, alone, single], [expected] * 3, equal_nan=True)
    assert_close(gradient[4], slopes)


@on_both_paths
@pytest.mark.parametrize("spec", [s for s in USUAL if not s.startswith(("entropic", "mean_"))])
def test_minus_infinity_counts_where_it_cannot_be_avoided(spec, path):
    with taking(path):
        losses = [-math.inf] * 7 + [1]
        assert value_and_gradient(registry.get(spec), losses)[0] == -math.inf
        assert registry.get(spec)(losses) == -math.inf


@on_both_paths
@every_risk
def test_a_fully_masked_row_is_nan_with_zero_gradient(spec, path):
    losses, mask = LOSSES.repeat(2, 1), torch.tensor([[False], [True]])
    losses[0, 0] = math.nan
    with taking(path):
        value, gradient = value_and_gradient(build(spec, 8), losses, mask=mask, dim=1)
    assert value[0].isnan()
    assert not gradient[0].any()
    assert_close((value[1], gradient[1]), value_and_gradient(build(spec, 8), LOSSES))


@on_both_paths
@pytest.mark.parametrize("spec", USUAL + EXTREME)
def test_equal_losses_get_equal_weights(spec, path):
    with taking(path):
        for loss, n in [(0.0, 7), (math.log(2), 7), (math.log(10), 100)]:
            gradient = value_and_gradient(registry.get(spec), torch.full((n,), loss))[1]
            assert_close(gradient, torch.full((n,), 1 / n))


@pytest.mark.parametrize(
    "losses",
    [
        [1, 2, 3, 6],
        (1.0, 2.0, 3.0, 6.0),
        [[1, 2], [3, 6]],
        np.array([4.5])[::-1],
        np.array([6, 3, 2, 1], ">f4")[::-1],
        np.broadcast_to(np.array([1.0, 2, 3, 6]), (2, 4)),
        pd.Series([1, 2, 3, 6], dtype="Int64"),
        pd.DataFrame({"a": [1, 2], "b": [3.0, 6.0]}),
        torch.tensor([1, 2, 3, 6], dtype=torch.uint8),
        [torch.tensor(x) for x in (1.0, 2.0, 3.0, 6.0)],
    ],
)
def test_array_likes_are_accepted(losses):
    assert registry.get("cvar:alpha=0.5")(losses).item() == 4.5


def test_booleans_are_accepted():
    for losses in ([True, False, False, False], torch.tensor([True, False, False, False])):
        assert registry.get("cvar:alpha=0.5")(losses, mask=[1, 1, 1, 1]).item() == 0.5


@pytest.mark.parametrize(
    "groups",
    [["b", "a", "b"], pd.Series(["x", None, "x"]), pd.Categorical([2, 1, 2]), [True, False, True]],
)
def test_groups_may_be_labels(groups):
    assert registry.get("worst_group")([1, 2, 7], groups=groups).item() == 4


@pytest.mark.parametrize(
    ("losses", "keywords", "message"),
    [
        ([], {}, "empty"),
        (torch.zeros(3, 0), {"dim": 1}, "empty"),
        (torch.ones(3, requires_grad=True).mean(), {}, "reduction='none'"),
        (torch.ones(3).mean(), {}, "reduction='none'"),
        (["1", "2"], {}, "losses must be an array of numbers"),
        ([[1], [2, 3]], {}, "losses must be an array of numbers"),
        (None, {}, "losses must be an array of numbers"),
        (np.ma.array([1, 2], mask=[0, 1]), {}, "masked array"),
        (torch.ones(2, dtype=torch.complex64), {}, "real numbers"),
        (LOSSES, {"dim": 1}, "dim must be from -1 to 0"),
        (LOSSES, {"dim": (0, -1)}, "each once"),
        (LOSSES, {"mask": [True, False]}, r"mask has shape \(2,\)"),
        (LOSSES, {"weights": torch.ones(8, 1)}, r"weights has shape \(8, 1\)"),
        (LOSSES, {"weights": LOSSES - 2}, "at least 0, not -1"),
        (LOSSES, {"weights": LOSSES * math.nan}, "not nan"),
        (LOSSES, {"weights": LOSSES * math.inf}, "not inf"),
    ],
)
def test_bad_input_is_refused(losses, keywords, message):
    with pytest.raises(RiskzooError, match=message):
        CVAR(losses, **keywords)


def test_bad_weights_give_nan_where_checking_would_wait_for_the_device():
    with taking("device"):
        assert CVAR(LOSSES, weights=LOSSES - 2).isnan()


def test_worst_group_asks_for_groups():
    with pytest.raises(RiskzooError, match="groups="):
        registry.get("worst_group")(LOSSES)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("cvar:alpha=0", "alpha must be a number above 0 and at most 1, not 0"),
        ("inverted_cvar:alpha=1.5", "at most 1, not 1.5"),
        ("trimmed:alpha=0.6", "at least 0 and at most 0.5, not 0.6"),
        ("entropic:t=inf", "t must be a finite number, not inf"),
        ("human_aligned:a=2", "a must be"),
        ("smooth_cvar:temperature=0", "temperature must be a number above 0"),
        ("extremile:r=0.5", "at least 1"),
        ("exponential_spectral:gamma=-1", "at least 0"),
        ("mean_semideviation:c=-1", "at least 0"),
        ("cressie_read:k=1", "k must be a number above 1"),
        ("cressie_read:rho=-1", "rho must be"),
        ("cressie_read:alpha=0.1,rho=1", "not both"),
        ("spectral:spectrum=[1,-1]", "at least 0"),
        ("spectral:spectrum=[0,0]", "not all 0"),
        ("spectral:spectrum=[]", "not all 0"),
        ("spectral:spectrum=wide", "list of numbers"),
    ],
)
def test_bad_parameters_are_refused(spec, message):
    with pytest.raises(RiskzooError, match=message):
        registry.get(spec)


@pytest.mark.parametrize("spec", USUAL[1:])
def test_nan_parameters_are_refused(spec):
    name, _, parameters = spec.partition(":")
    for key in (item.partition("=")[0] for item in parameters.split(",") if "=" in item):
        with pytest.raises(RiskzooError, match=f"{key} must .*nan"):
            registry.get(name, **{key: math.nan})


@pytest.mark.parametrize("spec", EVERY + EXTREME)
def test_risks_pickle_and_print_as_their_spec(spec):
    risk = registry.get(spec)
    assert isinstance(risk, torch.nn.Module | RiskFunctional)
    assert repr(risk) == str(risk) == risk.spec == spec
    assert risk.description
    keywords = {"groups": torch.arange(8) % 3} if spec in GROUPED else {}
    expected = risk(LOSSES, **keywords)
    for twin in (pickle.loads(pickle.dumps(risk)), copy.deepcopy(risk).half()):
        assert twin(LOSSES, **keywords) == expected


def test_a_spectrum_from_a_lambda_pickles_but_its_spec_does_not_rebuild_another():
    risk = registry.get("spectral", spectrum=lambda u: u)
    assert pickle.loads(pickle.dumps(risk))(LOSSES) == risk(LOSSES)
    with pytest.raises(RiskzooError, match="spectrum must be"):
        registry.get(risk.spec)


def test_parameters_cannot_be_changed():
    with pytest.raises(RiskzooError, match="r is fixed"):
        registry.get("extremile:r=2").r = 1.0


def test_cressie_read_resolves_its_radius():
    assert registry.get("cressie_read:alpha=0.1").rho == pytest.approx((1 / 0.1 - 1) / 2)
    assert registry.get("cressie_read:rho=16.5,k=3").alpha == pytest.approx(0.1)


@pytest.mark.parametrize("spec", EVERY + EXTREME)
def test_only_rank_weighted_risks_have_a_spectrum(spec):
    risk = registry.get(spec)
    others = ("entropic", "mean_", "evar", "smooth_cvar", "cressie_read", *GROUPED)
    assert isinstance(risk, SpectralRisk) != spec.startswith(others)
    if isinstance(risk, SpectralRisk):
        heights = risk.cumulative_spectrum(torch.arange(9, dtype=torch.float64) / 8)
        assert heights[[0, -1]].tolist() == pytest.approx([0, 1], abs=1e-15)
        assert_close(heights.diff() @ LOSSES.double().sort().values, risk(LOSSES.double()))


@pytest.mark.parametrize("spec", EVERY + EXTREME)
def test_a_trait_is_declared_exactly_when_it_holds(spec):
    rng, traits = np.random.default_rng(0), registry.get(spec).traits
    x = torch.tensor(np.array([draw_losses(rng, 40) for _ in range(60)])).clamp(max=50)
    # Swapping two losses shows any place where the weights fall as the losses rise.
    x = x.sort().values
    y = torch.stack([row[np.arange(40) ^ rng.choice([1, 3, 7])] for row in x])
    y[::2] = x[::2].flip(-1)

    def risk(losses):
        return build(spec, 40)(losses, dim=-1)

    value, gradient = value_and_gradient(build(spec, 40), x, dim=-1)
    holds = {
        "monotone": (gradient >= -1e-12).all(),
        "convex": (risk((x + y) / 2) <= (value + risk(y)) / 2 + 1e-9).all(),
        "translation_equivariant": torch.allclose(risk(x + 3), value + 3),
        "positively_homogeneous": torch.allclose(risk(3 * x), 3 * value, rtol=0, atol=1e-9),
    }
    assert {trait for trait, found in holds.items() if found} == traits & set(holds)
    assert not {"convex", "risk_seeking"} <= traits
