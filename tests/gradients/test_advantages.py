import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from components import built_in
from torch import nn

from riskzoo_core import RiskzooError, advantages, registry, traits_of

# Three arms with two rewards each. A sample with exactly these counts has no sampling error.
REWARDS = torch.tensor([0.8, 0.7, -2.0, 4.0, 0.1, 0.8], dtype=torch.float64)
COUNTS = torch.tensor([31, 31, 7, 21, 5, 12])
ARMS = torch.tensor([0, 0, 1, 1, 2, 2])
GROUPS = torch.tensor([0, 1, 0, 1, 0, 1])


def mean_of(values, weights):
    return (values * weights).sum() / weights.sum()


def own_mean_deviation(losses, weights):
    mean = mean_of(losses, weights)
    return mean + mean_of((losses - mean).abs(), weights) / 2


class OwnThreshold(nn.Module):
    def __init__(self):
        super().__init__()
        self.level = nn.Parameter(torch.tensor(-0.5))

    def forward(self, losses, weights):
        return self.level + mean_of((losses - self.level).relu(), weights) / 0.2


BUILT_IN = [
    name for name in built_in("functionals") if "quantile" not in traits_of(registry.get(name))
]
OTHERS = [
    "cvar:alpha=0.3",
    "evar:alpha=0.5",
    "entropic:t=-2",
    "trimmed:alpha=0.45",
    "cressie_read:alpha=0.6,k=3",
]


@pytest.mark.parametrize(
    "risk",
    [*BUILT_IN, *OTHERS, own_mean_deviation, OwnThreshold()],
    ids=lambda risk: getattr(risk, "__name__", None),
)
def test_the_exact_gradient_of_a_bandit(risk):
    function, shares = registry.as_risk(risk), COUNTS.double() / COUNTS.sum()
    chances = torch.zeros(3, dtype=torch.float64).index_add(0, ARMS, shares)
    groups = {"groups": GROUPS} if "needs_groups" in traits_of(function) else {}

    def true_risk(logits):
        weights = logits.softmax(0)[ARMS] * shares / chances[ARMS]
        return function(-REWARDS, weights=weights, **groups).item()

    logits, steps = chances.log().requires_grad_(), 1e-6 * torch.eye(3, dtype=torch.float64)
    exact = [(true_risk(logits + step) - true_risk(logits - step)) / 2e-6 for step in steps]

    episodes = torch.arange(6).repeat_interleave(COUNTS)
    found = advantages(risk, REWARDS[episodes], **{k: v[episodes] for k, v in groups.items()})
    (-(found * logits.log_softmax(0)[ARMS[episodes]]).mean()).backward()
    assert logits.grad.tolist() == pytest.approx(exact, abs=1e-6)


def test_the_mean_gives_the_usual_advantages_and_cvar_the_shortfall():
    rewards = torch.randn(50, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(advantages("mean", rewards), rewards - rewards.mean())
    shortfall = (rewards - rewards.sort().values[12]).clamp(max=0) / 0.25
    torch.testing.assert_close(advantages("cvar:alpha=0.25", rewards), shortfall - shortfall.mean())


def test_a_tail_of_exactly_one_episode_still_learns():
    # The threshold is 2, midway between the tail and the rest: (0 - 2) / 0.25, less the mean.
    assert advantages("cvar:alpha=0.25", [4, 0, 6, 9]).tolist() == pytest.approx([2, -6, 2, 2])


@pytest.mark.parametrize(
    "risk",
    ["cvar:alpha=0.4", "evar:alpha=0.7", own_mean_deviation],
    ids=lambda risk: getattr(risk, "__name__", None),
)
def test_dim_and_mask_equal_one_call_for_each_group(risk):
    generator = torch.Generator().manual_seed(1)
    rewards = torch.randn(9, 4, dtype=torch.float64, generator=generator)
    mask = torch.rand(9, 4, generator=generator) < 0.8
    mask[:, 3] = False
    expected = torch.zeros_like(rewards)
    for n in range(3):
        expected[mask[:, n], n] = advantages(risk, rewards[mask[:, n], n])
    with torch.inference_mode():
        found = advantages(risk, rewards.where(mask, torch.nan), dim=0, mask=mask)
    torch.testing.assert_close(found, expected)


def test_the_example_learns_the_safe_policy_that_the_mean_misses():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "safe_policy.py")
    assert example["chance_of_safe_action"]("cvar:alpha=0.1") > 0.95
    assert example["chance_of_safe_action"]("mean") < 0.05


def quantile_in_disguise(losses, weights):
    quantile = registry.get("value_at_risk:alpha=0.001")(losses, weights=weights)
    return 0.9 * mean_of(losses, weights) + 0.1 * quantile


def with_detached_variance(losses, weights):
    mean = mean_of(losses, weights)
    return mean + mean_of((losses - mean) ** 2, weights).detach()


@pytest.mark.parametrize(
    "risk",
    [
        "value_at_risk",
        quantile_in_disguise,
        with_detached_variance,
        torch.mean,
        lambda losses, **_: losses.mean(),
    ],
)
def test_a_risk_without_a_valid_derivative_is_refused(risk):
    with pytest.raises(RiskzooError, match="no policy gradient"):
        advantages(risk, torch.arange(100.0))


def test_bad_input_is_refused_and_equal_rewards_are_not():
    assert not advantages("cvar:alpha=0.3", np.ones((2, 8), dtype=int), dim=1).any()
    for rewards, keywords, message in [
        (torch.rand(40, 8, dtype=torch.float64).clamp(min=0.3), {"dim": 1}, "Among 8 episodes"),
        ([1.0, float("nan")], {}, "NaN"),
        ([1.0, 2.0], {"dim": 1}, "dim"),
        ([1.0, 2.0], {"mask": [1, 0, 1]}, "mask"),
        (["a"], {}, "numbers"),
        ([], {}, "several"),
    ]:
        with pytest.raises(RiskzooError, match=message):
            advantages("cvar:alpha=0.1", rewards, **keywords)


@pytest.mark.gpu
def test_a_gpu_gives_the_same_advantages(gpu):
    rewards = torch.randn(4, 32)
    for risk in ("cvar:alpha=0.25", "evar", own_mean_deviation):
        found = advantages(risk, rewards.to(gpu), dim=1)
        torch.testing.assert_close(found, advantages(risk, rewards, dim=1).to(gpu))
