"""What ``compare`` says of a winner that is doubtful or has side effects."""

import numpy as np
import pytest
from experiments.comparing import TAIL, halves, table
from sklearn.datasets import load_breast_cancer

from riskzoo_experiments import compare


@pytest.mark.parametrize("seed", [0, 1])
def test_a_nearly_perfect_model_beats_the_constant_on_few_test_rows(seed):
    frame = load_breast_cancer(as_frame=True).data.rename(columns={"mean radius": "y"})
    result = compare(table(frame), None, ["mean"], "linear", l2=0, seed=seed)
    assert result.verdict.startswith("Use the ordinary linear model.")


def test_a_winner_that_only_ties_the_constant_is_not_endorsed():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 3))
    result = compare(halves(x, rng.lognormal(0.05 * x[:, 0], 1.2)), TAIL, [TAIL], "linear")
    assert result.winner.name == TAIL
    assert result.verdict.startswith("The winner is not clearly better than giving every row")
    assert result.on_test(TAIL, TAIL, "mean")["value"] < 0
    predicted, actual = result.winner.totals()
    assert predicted > 2 * actual
    assert f"({predicted / actual:.2f} times)" in result.verdict


def test_bent_probabilities_are_named():
    rng = np.random.default_rng(0)
    y = (rng.random(2000) < 0.2).astype(int)
    data = halves(
        rng.normal(size=(2000, 1)) + y[:, None], y, ("a", "b"), groups={"y": y.astype(str)}
    )
    result = compare(data, "worst_group", ["worst_group"], "linear")
    assert "do not read them as chances" in result.verdict
    assert "do not read them as chances" in result.winner.run.notes[-1]


def test_a_constant_over_the_limit_is_no_rival_and_a_moved_total_comes_first():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 3))
    result = compare(halves(x, rng.lognormal(0.05 * x[:, 0], 1.2)), None, [TAIL], "linear")
    headline = str(result).split("\n\n")[3].replace("\n", " ")
    assert headline.startswith('Use the linear model trained for "worst 10%, ')
    assert "times the actual total. If you need totals" in headline
    assert "that constant is over the limit" in result.verdict


def test_a_goal_that_harms_the_worst_group_says_what_protects_it():
    rng, group = np.random.default_rng(0), np.arange(4000) // 2 % 2
    # The worst 1% are all jumps of 30 in one group, so the tail's model predicts 15 too much.
    y = np.where(group, rng.normal(0, 3.5, 4000), 30.0 * (rng.random(4000) < 0.05)) + 5
    data = halves(rng.normal(size=(4000, 1)), y, groups={"g": group.astype(str)})
    result = compare(data, "cvar:alpha=0.01", ["cvar:alpha=0.01"], "linear", l2=1e-3)
    assert "use --goal worst_group." in result.verdict
    assert "times the actual total" in result.verdict
    assert "A collapsed model" in " ".join(str(result).split())
