import numpy as np
import pandas as pd
import pytest
import torch

from riskzoo_assessment import as_measure, figures, verdict_of
from riskzoo_core import RiskzooError, assess, registry

RNG = np.random.default_rng(0)
N = 800
A, GROUPS = RNG.exponential(size=N), RNG.choice(["f", "m"], N)
MODELS = {"a": A, "b": A * RNG.lognormal(0, 0.2, N)}
WEIGHTS, COUNTS = RNG.lognormal(0, 0.5, N), RNG.integers(1, 4, N)
RISKS = ["mean", "cvar", "value_at_risk", "entropic:t=0.2", "worst_group", "group_balanced"]


def numbers(result, keys=("value", "low", "high")):
    return np.array([[row[key] for key in keys] for row in result.records()], float)


class Top:
    """The mean of the worst half, which takes no weights."""

    def __call__(self, losses):
        return registry.get("cvar:alpha=0.5")(losses)

    def cumulative_spectrum(self, levels):
        return (2 * levels - 1).clamp(min=0)


@pytest.mark.parametrize("scale", [1, 1000, 1e300])
def test_survey_weights(scale):
    result = assess([1, 2, 9], ["mean", "cvar:alpha=0.25"], weights=scale * np.array([5.0, 2, 1]))
    np.testing.assert_allclose(numbers(result, ("value", "n")), [[2.25, 3], [5.5, 3]])


@pytest.mark.parametrize("clusters", [None, np.arange(N) // 4])
def test_intervals_ignore_the_scale_and_rows_of_no_weight(clusters):
    plain = assess(MODELS, RISKS, GROUPS, weights=WEIGHTS, clusters=clusters)
    assert not plain.withheld()
    more = {name: np.append(losses, np.nan) for name, losses in MODELS.items()}
    clusters = None if clusters is None else np.append(clusters, -1)
    other = assess(more, RISKS, [*GROUPS, "f"], weights=[*1e-9 * WEIGHTS, 0], clusters=clusters)
    np.testing.assert_allclose(numbers(other), numbers(plain), rtol=1e-6)


def test_nearly_equal_weights_give_the_unweighted_intervals():
    weighted = assess(MODELS, RISKS, GROUPS, weights=1 + 1e-9 * RNG.random(N))
    plain = numbers(assess(MODELS, RISKS, GROUPS))
    quantile = np.array([row["metric"] == "value_at_risk" for row in weighted.records()])
    np.testing.assert_allclose(numbers(weighted)[~quantile], plain[~quantile], atol=0.01)


def test_whole_weights_give_the_values_of_repeated_rows_but_not_their_certainty():
    risks = [*RISKS, Top(), lambda losses: losses.square().mean()]
    weighted = numbers(assess(A, risks, GROUPS, weights=COUNTS / 7))
    repeated = numbers(assess(A.repeat(COUNTS), risks, GROUPS.repeat(COUNTS)))
    np.testing.assert_allclose(weighted[:, 0], repeated[:, 0])
    assert np.ptp(weighted[0]) > 1.3 * np.ptp(repeated[0])


def test_the_weighted_mean_has_the_linearised_error():
    x = RNG.normal(size=N)
    mean = np.average(x, weights=WEIGHTS)
    error = np.linalg.norm(WEIGHTS * (x - mean)) / WEIGHTS.sum()
    assert np.ptp(numbers(assess(x, "mean", weights=WEIGHTS))) == pytest.approx(3.92 * error, 0.03)


def test_a_spectrum_takes_any_weights():
    own, built_in = numbers(assess(A, [Top(), "cvar:alpha=0.5"], weights=WEIGHTS))[:, 0]
    assert own == pytest.approx(built_in)


def test_shares_of_a_tail_are_weighted():
    result = assess([1, 2, 9], "cvar:alpha=0.25", ["a", "a", "b"], weights=[5, 2, 1])
    shares = result.group_shares().loc["b"]
    assert shares.tolist() == pytest.approx([1, 1 / 8, 0.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": np.where(np.arange(N) == 3, -1, 1)}, "weight of row 3 is -1"),
        ({"weights": np.full(N, np.nan)}, "finite"),
        ({"weights": np.zeros(N)}, "Every weight is 0"),
        ({"weights": WEIGHTS[1:]}, "one value for each"),
        ({"weights": WEIGHTS, "max_loss": 99}, "have weights"),
        ({"weights": WEIGHTS, "risks": torch.mean}, "takes no weights"),
        ({"higher_is_better": True, "max_loss": 99}, "these are scores"),
        ({"groups": GROUPS, "min_group_size": N}, "No group has the minimum size"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(RiskzooError, match=message):
        assess(A, **options)


def test_the_worst_returns_are_the_lowest():
    result = assess(range(1, 101), "cvar:alpha=0.05", higher_is_better=True)
    assert result.records()[0]["value"] == pytest.approx(3)
    assert result.worst_rows(count=2)["score"].tolist() == [1, 2]


def test_scores_mirror_losses_in_numbers_words_and_plots():
    rewards = {"a": 10 - A, "b": 10 - 0.8 * MODELS["b"] * np.where(GROUPS == "m", 1.2, 0.6)}
    scores = assess(rewards, groups=GROUPS, higher_is_better=True)
    losses = assess({name: -each for name, each in rewards.items()}, groups=GROUPS)
    np.testing.assert_allclose(numbers(scores), -numbers(losses, ("value", "high", "low")))
    verdicts = [list(map(verdict_of, map(dict, each.records()))) for each in (scores, losses)]
    assert verdicts[0] == verdicts[1]
    words = " ".join(scores.conclusions())
    assert words.startswith("b is better than a on the mean score of the worst 10%")
    assert ", is m, with " in words
    assert "loss" not in words
    drawn = figures(scores)
    assert drawn["tail"].axes[0].get_ylabel() == "rows with at most this score"
    assert (np.diff(drawn["cvar"].axes[0].lines[0].get_ydata()) < 0).all()


@pytest.mark.parametrize("confidence", [None, 0.95])
@pytest.mark.parametrize(
    ("risk", "flag"), [("worst_group", True), ("worst_group:separate=true", False)]
)
def test_groups_may_overlap(risk, flag, confidence):
    groups = {"a": [1, 1, 0, 1], "b": [0, 0, 1, 1]}
    result = assess([1, 2, 3, 10], risk, groups, confidence, separate_groups=flag)
    found = {row["group"]: row["value"] for row in result.records()}
    assert found == pytest.approx({None: 6.5, "a=0": 3, "a=1": 13 / 3, "b=0": 1.5, "b=1": 6.5})
    assert as_measure(risk).of(result.of()) == 6.5
    both = assess([1, 2, 3, 10], ["worst_group", "worst_group:separate=true"], groups, confidence)
    assert numbers(both)[:2, 0].tolist() == [10, 6.5]


def test_a_row_in_two_groups_is_one_draw():
    once = numbers(assess(A, "group_balanced", GROUPS))[0]
    twice = numbers(assess(A, "group_balanced:separate=true", {"x": GROUPS, "y": GROUPS}))[0]
    np.testing.assert_allclose(twice, once, atol=0.005)


def test_a_small_group_is_named_and_cannot_be_the_worst():
    groups = pd.Series(np.where(A.max() == A, "x", GROUPS), name="sex")
    result = assess(A, ["mean", "worst_group"], groups, min_group_size=2)
    mean, worst, *by_group = result.records()
    assert mean["value"] == pytest.approx(A.mean())
    assert worst["value"] == pytest.approx(max(A[groups == label].mean() for label in "fm"))
    assert {row["group"] for row in by_group} == {"f", "m"}
    assert "by sex (rows)" in repr(result)
    assert result.notes()[0].endswith("rows: x.")


@pytest.mark.parametrize(
    "labels",
    [[None, "1"], [np.nan, "1"], pd.Series([None, "1"]), pd.Series([None, 1], dtype="Int64")],
)
def test_a_blank_group_is_named_as_in_a_file(labels):
    found = assess([1.0, 2.0], "mean", labels).records()
    assert {row["group"]: row["value"] for row in found} == {None: 1.5, "(missing)": 1, "1": 2}


def test_large_groups_are_shuffled_in_blocks_and_still_told_apart():
    rng, groups = np.random.default_rng(0), np.arange(60_000) % 3
    losses = rng.exponential(size=60_000)
    for factor, differ in [(1, False), (1.06, True)]:
        result = assess(losses * np.where(groups == 0, factor, 1), "mean", groups)
        assert result.groups_differ(result.metrics[0], None) == differ
