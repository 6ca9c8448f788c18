import csv
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from riskzoo_assessment.goals import goal_score
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_core import RiskzooError, assess
from riskzoo_functionals import intersect

RNG = np.random.default_rng(0)
OLD = RNG.exponential(size=600)
NEW = 0.9 * OLD + RNG.uniform(-0.05, 0.05, 600)
SITE = np.array(["a", "b", "c"] * 200)


def find(result, **keys):
    wanted = {"group": None, "versus": None} | keys
    (row,) = (r for r in result.records() if all(r.get(k) == v for k, v in wanted.items()))
    return row


@pytest.mark.parametrize(
    "convert", [list, np.array, pd.Series, lambda x: torch.tensor(x).bfloat16()[:, None]]
)
def test_any_array_of_losses_is_accepted(convert):
    assert assess(convert(range(1, 11)), "cvar:alpha=0.25").records()[0]["value"] == pytest.approx(
        9.2
    )


@pytest.mark.gpu
def test_losses_and_groups_may_be_on_a_gpu(gpu):
    losses = torch.tensor(OLD, device=gpu, requires_grad=True)
    found = assess(losses, groups=torch.arange(600, device=gpu) % 2)
    assert found.records() == assess(OLD, groups=np.arange(600) % 2).records()


@pytest.mark.parametrize(
    ("losses", "options", "message"),
    [
        ([], {}, "empty"),
        (["a"], {}, "array of numbers"),
        (np.ones((4, 2)), {}, "one loss a row"),
        (OLD, {"groups": SITE[:5]}, "one value for each"),
        (OLD, {"confidence": 95}, "between 0 and 1"),
        (OLD, {"risks": ["accuracy"]}, "holds classes"),
        (OLD, {"risks": ["worst_group"]}, "needs groups"),
        (OLD, {"risks": [lambda x: x]}, "one number"),
        ({"old": OLD}, {"baseline": "olde"}, "Did you mean 'old'"),
        (np.ones(10_001), {"groups": np.arange(10_001)}, "limit is 10,000"),
    ],
)
def test_bad_input_is_named(losses, options, message):
    with pytest.raises(RiskzooError, match=message):
        assess(losses, **options)


def test_pairing_finds_a_difference_that_separate_intervals_hide():
    result = assess({"old": OLD, "new": NEW}, "mean")
    change = find(result, model="new", versus="old")
    assert find(result, model="new")["high"] > find(result, model="old")["low"]
    assert change["high"] < 0
    expected = stats.ttest_rel(NEW, OLD).confidence_interval()
    assert (change["low"], change["high"]) == pytest.approx(expected, rel=0.02)


def test_swapping_the_baseline_mirrors_the_difference():
    there = find(assess({"old": OLD, "new": NEW}, "cvar"), versus="old")
    back = find(assess({"old": OLD, "new": NEW}, "cvar", baseline="new"), versus="new")
    assert (back["low"], back["high"]) == pytest.approx((-there["high"], -there["low"]))


def test_rows_are_matched_by_id():
    order = RNG.permutation(600)
    ids = {"old": np.arange(600), "new": order.astype(str)}
    shuffled = assess({"old": OLD, "new": NEW[order]}, groups=SITE, ids=ids)
    assert shuffled.records() == assess({"old": OLD, "new": NEW}, groups=SITE).records()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (Outcomes(NEW[:3], ids=np.arange(3)), "they have 3 and 4"),
        (Outcomes(NEW[:4], ids=np.array([0, 1, 2, 7])), "is in only one"),
        (Outcomes(NEW[:4]), "only one of them has ids"),
        (Outcomes(NEW[:4], targets=OLD[1:5], ids=np.arange(4)), "targets differ in 4 of 4"),
        (Outcomes(NEW[:4], groups={"site": SITE[1:5]}, ids=np.arange(4)), "groups differ"),
    ],
)
def test_different_rows_are_never_paired(second, message):
    first = Outcomes(OLD[:4], targets=OLD[:4], groups={"site": SITE[:4]}, ids=np.arange(4))
    with pytest.raises(RiskzooError, match=message):
        assess({"a": first, "b": second})


def test_repeated_ids_and_shuffled_series_are_refused():
    with pytest.raises(RiskzooError, match="occurs twice"):
        assess({"a": OLD[:3], "b": NEW[:3]}, ids={"a": [1, 1, 2], "b": [2, 1, 1]})
    with pytest.raises(RiskzooError, match="different order"):
        assess({"a": pd.Series(OLD), "b": pd.Series(NEW).sort_values()})


def test_a_rare_group_is_reported_without_an_interval():
    result = assess(OLD[:100], "mean", ["common"] * 99 + ["rare"])
    assert find(result, group="common")["low"] is not None
    rare = find(result, group="rare")
    assert (rare["value"], rare["low"], rare["n"]) == (OLD[99], None, 1)


def test_an_intersection_equals_its_rows_alone():
    groups = pd.DataFrame({"site": SITE, "late": np.arange(600) >= 300})
    row = find(assess(OLD, "cvar", groups), group="site=b, late=True")
    assert row | {"group": None} == assess(OLD[301::3], "cvar").records()[0]


def test_many_labels_are_numbered_as_few_are():
    labels = RNG.choice(["b", "a", "é", "B", ""], 6000)
    for column in (labels, labels.astype(object)):
        codes, names = intersect({"x": column})
        assert names == sorted(set(labels))
        assert np.array_equal(np.array(names)[codes], labels)
    assert intersect({"x": np.array(["a", None, 3] * 2000, object)})[1] == ["(missing)", "3", "a"]


def test_the_worst_group_and_the_gap():
    correct = np.arange(600) // 3 < np.tile([190, 100, 160], 200)
    outcomes = Outcomes(OLD + 2 * (SITE == "c"), correct, groups={"site": SITE})
    result = assess(outcomes, ["worst_group", "accuracy", "worst_group_accuracy"])
    for metric, group in [("worst_group", "c"), ("worst_group_accuracy", "b")]:
        assert find(result, metric=metric, group=group) | {
            "group": None,
            "n": 600,
        } == pytest.approx(find(result, metric=metric))
    gap = result.gaps()[1]
    assert (gap["group"], gap["versus"], gap["value"]) == ("b", "a", pytest.approx(0.45))
    assert 0.3 < gap["low"] < 0.45 < gap["high"] < 0.6
    assert goal_score("worst_group_accuracy", outcomes) == -0.5


def test_a_gap_among_equal_groups_is_put_down_to_chance():
    gaps = [
        assess(RNG.normal(size=1000), "mean", np.arange(1000) % 20).gaps()[0] for _ in range(20)
    ]
    assert sum(gap["low"] > 0 for gap in gaps) <= 2


def test_the_rows_and_groups_that_carry_the_risk():
    result = assess(np.arange(100), groups=["low"] * 95 + ["high"] * 5, ids=np.arange(100) + 1000)
    rows = result.worst_rows(count=20)
    assert rows["id"].tolist() == list(range(1099, 1089, -1))
    assert rows["weight"].tolist() == pytest.approx([0.1] * 10)
    assert result.group_shares().loc["high"].tolist() == pytest.approx([5, 0.05, 0.5])
    assert "50% have group = high, against 5.0% of all rows" in " ".join(result.conclusions())


def test_conclusions_claim_only_what_the_interval_shows():
    def headline(other):
        return assess({"old": OLD[: len(other)], "new": other}).conclusions()[0]

    assert headline(NEW).startswith("new is better than old on the mean loss of the worst 10%")
    assert headline(OLD / 0.9).startswith("new is worse than old")
    assert "do not clearly differ" in headline(OLD[::-1])
    assert "cannot be ranked" in headline(NEW[:50])


def test_two_unnamed_risks_stay_apart_and_a_repeat_is_dropped():
    rows = assess(OLD, ["mean", "mean", lambda x: x.min(), lambda x: x.max()], None, None).records()
    assert [row["value"] for row in rows] == pytest.approx([OLD.mean(), OLD.min(), OLD.max()])
    assert len({row["metric"] for row in rows}) == 3


def test_results_pickle_and_export_with_text_kept_as_text():
    result = assess({"=1+1": OLD, "<b>": NEW}, groups=np.where(SITE == "a", "@SUM(A1)", "<i>$x$"))
    assert pickle.loads(pickle.dumps(result)).records() == result.records()
    rows = list(csv.DictReader(io.StringIO(result.to_csv())))
    assert {row["model"] for row in rows} == {"'=1+1", "<b>"}
    assert {row["group"] for row in rows} == {"", "'@SUM(A1)", "<i>$x$"}
    assert [float(row["value"]) for row in rows] == result.to_frame()["value"].tolist()
    page = result._repr_html_()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert "<i>" not in page


def test_the_tail_is_that_of_the_new_model_even_where_the_baseline_is_better():
    rng, site = np.random.default_rng(0), np.repeat(["north", "south"], 500)
    targets = rng.gamma(2, 50, 1000)
    models = {"old": np.full(1000, 100.0), "new": np.where(site == "north", 300.0, 100.0)}
    result = assess(None, ["mean", "bias"], site, targets=targets, predictions=models)
    text = " ".join(result.conclusions())
    assert "In the worst 10% of new" in text
    assert "The worst group for new" in text
