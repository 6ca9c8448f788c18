import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from riskzoo_assessment import Outcomes
from riskzoo_core import RiskzooError, assess


def people(rng, n):
    return pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "y": rng.normal(size=n),
            "age": rng.integers(18, 90, n),
            "region": rng.choice([*"NSEW"], n),
            "job": rng.choice([f"job {k}" for k in range(12)], n),
            "insured": rng.random(n) < 0.5,
        }
    )


def rows_of(frame, row):
    return frame.eval(row["rule"]).to_numpy(bool, na_value=False)


def overlap(frame, row, truth):
    found, truth = rows_of(frame, row), np.asarray(truth)
    return (found & truth).sum() / (found | truth).sum()


@pytest.mark.parametrize("risk", [None, "mean", "entropic:t=0.05", "value_at_risk:alpha=0.1"])
def test_a_planted_segment_comes_first(risk):
    rng = np.random.default_rng(1)
    frame = people(rng, 15_000)
    truth = (frame.region == "N") & frame.age.between(40, 68) & (frame.x > 0.03)
    losses = rng.exponential(size=15_000) * np.where(truth, 3, 1)
    first, *others = assess(losses, risk, features=frame).segments()
    assert overlap(frame, first, truth) > 0.8
    assert not others


def test_a_record_holds_the_shares_and_an_interval_for_the_true_risk():
    rng = np.random.default_rng(2)
    frame = people(rng, 6000)
    losses = rng.exponential(size=6000) * np.where(frame.region == "E", 3, 1)
    (row,) = assess(losses, features=frame).segments()
    inside = (frame.region == "E").to_numpy()
    assert (row["rule"], row["description"]) == ("region in ['E']", "region is E")
    assert (row["n"], row["share_of_rows"]) == (inside.sum(), pytest.approx(inside.mean()))
    assert row["share_of_risk"] == pytest.approx(inside[losses.argsort()[-600:]].mean())
    assert row["overall"] == pytest.approx(np.sort(losses)[-600:].mean())
    assert row["low"] < 3 * (1 + np.log(10)) < row["high"]
    assert 0.4 < row["confirmed_on"] / row["n"] < 0.6


def test_separate_segments_come_worst_first():
    rng = np.random.default_rng(3)
    frame = people(rng, 10_000)
    small, large = (frame.job == "job 3") & (frame.x < 0), frame.x > 0.5
    losses = rng.exponential(size=10_000) * np.select([small, large], [5, 3], 1)
    first, second = assess(losses, "mean", features=frame).segments()
    assert min(overlap(frame, first, small), overlap(frame, second, large)) > 0.8


def test_shuffled_heavy_tailed_losses_seldom_give_a_segment():
    rng = np.random.default_rng(4)
    frame = people(rng, 1500)
    found = [assess(rng.pareto(1.2, 1500), features=frame).segments() for _ in range(60)]
    assert sum(map(bool, found)) <= 3


def test_the_luck_of_a_few_clusters_is_no_segment():
    rng, naive, clustered = np.random.default_rng(5), 0, 0
    person = np.arange(60).repeat(30)
    for _ in range(15):
        frame = people(rng, 60).iloc[person]
        losses = rng.lognormal(size=60)[person] * rng.uniform(0.8, 1.2, len(person))
        naive += bool(assess(losses, "mean", features=frame).segments())
        clustered += bool(assess(losses, "mean", clusters=person, features=frame).segments())
    assert (naive, clustered) == (15, 0)


def test_a_segment_is_found_among_clusters():
    rng = np.random.default_rng(6)
    person = np.arange(1000).repeat(4)
    frame = people(rng, 1000).iloc[person].assign(person=person)
    losses = rng.exponential(size=1000)[person] * np.where(frame.insured, 3, 1)
    (row,) = assess(losses, "mean", clusters=person, features=frame).segments()
    assert overlap(frame, row, frame.insured) == 1


def test_weights_decide_and_their_scale_does_not():
    rng = np.random.default_rng(7)
    frame, heavy = people(rng, 6000), rng.random(6000) < 0.3
    scale = np.where(frame.region == np.where(heavy, "N", "S"), 3, 1)
    losses, weights = rng.exponential(scale), np.where(heavy, 50.0, rng.integers(2, size=6000))
    plain, once, scaled = (
        assess(losses, "mean", weights=w, features=frame).segments()[0]
        for w in (None, weights, 1e6 * weights)
    )
    assert (plain["description"], once["description"]) == ("region is S", "region is N")
    assert once == pytest.approx(scaled)
    assert once["share_of_rows"] == pytest.approx(np.average(frame.region == "N", weights=weights))


def test_low_scores_are_the_worst():
    rng = np.random.default_rng(8)
    frame = people(rng, 3000)
    scores = 1.0 * (rng.random(3000) < np.where(frame.region == "W", 0.5, 0.8))
    (row,) = assess(scores, features=frame, higher_is_better=True).segments()
    assert row["description"] == "region is W"
    assert row["low"] < 0.5 < row["high"] < row["overall"]


def test_a_better_model_can_be_worse_somewhere():
    rng = np.random.default_rng(9)
    frame, old = people(rng, 6000), rng.exponential(size=6000)
    new = old * np.where(frame.age >= 80, 1.3, 0.8) * rng.uniform(0.8, 1.2, 6000)
    result = assess({"old": old, "new": new}, features=frame)
    (row,) = [row for row in result.segments() if "versus" in row]
    assert (row["model"], row["versus"], row["rule"]) == ("new", "old", "age >= 80")
    assert row["overall"] < 0 < row["low"]


def test_a_smaller_gain_is_not_called_worse():
    rng = np.random.default_rng(10)
    frame, old = people(rng, 3000), rng.exponential(size=3000)
    new = old * np.where(frame.age >= 60, 0.95, 0.6)
    found = assess({"old": old, "new": new}, "mean", features=frame).segments()
    assert [row.get("versus") for row in found] == [None]


@pytest.mark.parametrize("metric", ["accuracy", "recall", "auc", "brier"])
def test_metrics_have_segments(metric):
    rng = np.random.default_rng(11)
    frame, truth = people(rng, 6000), rng.integers(2, size=6000)
    logit = rng.normal(size=6000) + (2 * truth - 1) * np.where(frame.region == "S", 0.2, 1.5)
    shares = 1 / (1 + np.exp(np.outer(logit, [1, -1])))
    chosen, losses = shares.argmax(1), -np.log(shares[np.arange(6000), truth])
    rows = Outcomes(
        losses, chosen == truth, truth, chosen, probabilities=shares, classes=("0", "1")
    )
    frame["outcome"], frame["score"] = np.where(truth, "yes", "no"), shares[:, 1]
    first = assess(rows, metric, features=frame).segments()[0]
    assert first["description"] == "region is S"


def test_bias_is_bad_on_both_sides():
    rng = np.random.default_rng(12)
    frame = people(rng, 8000)
    actual = 1.0 * rng.poisson(frame.region.map({"N": 1, "S": 3, "E": 2, "W": 2}))
    rows = Outcomes((actual - 2) ** 2, None, actual, np.full(8000, 2.0))
    found = assess(rows, "bias", features=frame).segments()
    assert [row["description"] for row in found] == ["region is N", "region is S"]
    assert [row["value"] for row in found] == pytest.approx([2, 2 / 3], rel=0.1)


def test_the_outcome_in_any_form_is_no_condition(caplog):
    rng = np.random.default_rng(13)
    size, price = rng.lognormal(size=3000), rng.lognormal(sigma=0.5, size=3000)
    price = np.sort(price * size)
    size = price * rng.lognormal(sigma=0.5, size=3000)
    guess = price * rng.lognormal(sigma=0.2, size=3000)
    losses = (guess - price) ** 2
    leaks = {
        "price": price,
        "log": np.log(price),
        "dear": 1 * (price > 2),
        "part": price * rng.choice([0, 0.3, 0.9], 3000),
        "ours": guess,
        "theirs": guess * rng.uniform(0.9, 1.1, 3000),
        "miss": price - guess,
        "customer_id": np.arange(3000) * 7,
        "line": np.arange(3000),
    }
    rows = Outcomes(losses, None, price, guess)
    assert assess(rows, features=pd.DataFrame(leaks)).segments() == []
    assert "looks like another model's prediction: 'theirs'" in caplog.text
    assert assess(rows, features=pd.DataFrame(leaks | {"size": size.round()})).segments()


def found_again(column, name="c"):
    """Plant a segment on the first quarter of the rows, and return its record."""
    rng, frame = np.random.default_rng(14), pd.DataFrame({name: column})
    truth = np.arange(len(frame)) < len(frame) // 4
    losses = rng.uniform(size=len(frame)) + 0.8 * truth
    row = assess(losses, "mean", features=frame).segments()[0]
    assert row["n"] == rows_of(frame, row).sum()
    assert overlap(frame, row, truth) > 0.9
    return row


@pytest.mark.parametrize(
    "text",
    [
        "a b",
        "class",
        'it\'s "x"',
        "a`b",
        "C:\\",
        "<b>=1+1</b>",
        "@x & y # z",
        "µm 😀",
        "two\nlines",
        "index",
        "{0}",
        7,
    ],
)
def test_any_name_or_level_can_be_evaluated(text):
    assert str(text) in found_again(np.repeat([str(text), "p", "q", "r"], 150), text)["description"]
    assert found_again(np.repeat([1.5, 2.5, 3.5, 4.5], 150), text)["n"] == 150


DAYS = pd.Series(pd.date_range("2023-01-01", periods=360).repeat(2))
AMOUNTS = pd.Series(np.arange(1, 9).repeat(90) * 500)


@pytest.mark.parametrize(
    ("column", "description"),
    [
        (DAYS, "c is before 2023-04-01"),
        (DAYS.dt.date, "c is before 2023-04-01"),
        (DAYS.dt.strftime("%Y-%m-%d"), "c is before 2023-04-01"),
        (DAYS.dt.strftime("%d/%m/%Y"), "c is before 2023-04-01"),
        (DAYS.dt.tz_localize("America/Lima"), "c is before 2023-04-01"),
        (DAYS.dt.to_period("M"), "c is before 2023-04-01"),
        (DAYS.mask(DAYS.index < 180), "c is blank"),
        (AMOUNTS.mask(AMOUNTS <= 1000), "c is blank"),
        (AMOUNTS.mask(AMOUNTS > 3000).astype("Int64"), "c is under 1500"),
        (AMOUNTS.map("${:,.2f}".format), "c is under 1500"),
        (AMOUNTS.map(Decimal), "c is under 1500"),
        (AMOUNTS.map(lambda x: dt.timedelta(seconds=x)), "c is under 1500"),
        (AMOUNTS.astype("category"), "c is 1000 or 500"),
        (pd.cut(AMOUNTS, [0, 1000, 2000, 4000]), "c is (0, 1000]"),
        (np.repeat([0.7, 0.1, 0.2, 0.3], 150).astype("float32"), "c is 0.7"),
        (np.repeat([None, "a", "b", "c"], 150), "c is blank"),
        (np.repeat(["Male", "male ", *"abcdef"], [100, 50, *[75] * 6]), "c is Male"),
        (pd.array(np.repeat([True, None, False, False], 150), "boolean"), "c is true"),
        (np.repeat(["007", "010", "020", "030"], 150), "c is 007"),
        (np.repeat([*"abc", None, "z"], [40, 40, 40, 30, 450]), "c is not z"),
    ],
)
def test_rules_suit_every_kind_of_column(column, description):
    assert found_again(column)["description"] == description


def test_columns_and_losses_that_offer_nothing_give_no_segments():
    rng = np.random.default_rng(15)
    useless = pd.DataFrame({"blank": np.nan, "same": 1, "lists": [[1]] * 300})
    useless["text"] = [f"note {k}" for k in range(300)]
    assert assess(rng.random(300), features=useless).segments() == []
    for losses in (np.ones(300), np.append(np.nan, rng.random(299)), rng.random(5)):
        assert assess(losses, features=people(rng, len(losses))).segments() == []


def test_segments_say_what_they_need():
    with pytest.raises(RiskzooError, match="features="):
        assess(np.arange(100.0)).segments()
    result = assess(np.arange(100.0), groups=[0, 1] * 50, features={"x": range(100)})
    with pytest.raises(RiskzooError, match="worst_group"):
        result.segments("worst_group")


def test_another_score_of_the_same_answers_is_no_condition(caplog):
    rng = np.random.default_rng(0)
    right = rng.random(2000) < 0.6
    features = pd.DataFrame({"acc_norm": (right ^ (rng.random(2000) < 0.15)) * 1.0})
    features["length"] = rng.integers(9, size=2000)
    assert assess(right * 1.0, higher_is_better=True, features=features).segments() == []
    assert "another score: 'acc_norm'" in caplog.text


def test_bands_of_the_target_and_whole_errors_are_no_conditions():
    rng = np.random.default_rng(0)
    price, guess = rng.lognormal(10, 0.5, (2, 2000)).round()
    features = pd.DataFrame({"band": pd.qcut(price, 4).astype(str), "miss": price - guess})
    assert assess(targets=price, predictions=guess + 0.5, features=features).segments() == []


def test_bands_of_a_prediction_are_no_conditions(caplog):
    rng = np.random.default_rng(0)
    chance = rng.beta(1, 6, 4000)
    forms = {
        "decile": 10 - pd.qcut(chance, 10, labels=False),
        "points": (300 + 500 * chance).round().astype(int),
        "grade": pd.cut(chance, [0, 0.1, 0.3, 1], labels=[*"ABC"]).astype(str),
        "flagged": chance > 0.3,
    }
    given = {"targets": rng.random(4000) < chance, "probabilities": chance}
    assert assess(risks="mean", features=pd.DataFrame(forms), **given).segments() == []
    assert "bands of a prediction: 'decile', 'points', 'grade', 'flagged'" in caplog.text


def test_a_feature_that_parts_the_predictions_is_still_a_condition():
    rng = np.random.default_rng(0)
    smoker = rng.random(2000) < 0.2
    guess = rng.normal(10 + 20 * smoker, 1)
    given = {"targets": rng.normal(guess, 2 + 20 * smoker), "predictions": guess}
    (row,) = assess(features=pd.DataFrame({"smoker": 1 * smoker}), **given).segments()
    assert row["description"] == "smoker is 1"
