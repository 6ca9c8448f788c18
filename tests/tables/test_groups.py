import numpy as np
import pandas as pd
import pytest

from riskzoo_core import RiskzooError
from riskzoo_tables import group_columns, read_groups, with_edges

ROWS = pd.DataFrame(
    {
        "age": [29.5, 30, 50, None],
        "seen": ["31/12/2023", "01/01/2024", "30/04/2024", ""],
        "a:b": list("wxyz"),
    }
)


@pytest.mark.parametrize(
    ("group", "labels"),
    [
        ("Age:30,50", ["under 30", "30 to under 50", "50 or more"]),
        ("seen:2024", ["before 2024-01-01", "2024-01-01 or later", "2024-01-01 or later"]),
        ("seen:year", ["2023", "2024", "2024"]),
        ("seen:quarter", ["2023Q4", "2024Q1", "2024Q2"]),
        ("seen:month", ["2023-12", "2024-01", "2024-04"]),
        (
            "seen:2024-01-01 12:00",
            [*["before 2024-01-01 12:00:00"] * 2, "2024-01-01 12:00:00 or later"],
        ),
    ],
)
def test_bands_hold_their_lower_edge(group, labels):
    (found,) = read_groups(ROWS, [group]).values()
    assert found.tolist() == [*labels, "(missing)"]


def test_a_name_may_hold_a_colon():
    assert read_groups(ROWS, ["a:b"])["a:b"].tolist() == list("wxyz")
    assert group_columns(ROWS, ["a:b", "age:30", "other:1"]) == ["a:b", "age", "other"]


@pytest.mark.parametrize("scale", [1e-7, 1, 1e9])
def test_quantiles_give_bands_of_about_equal_size(scale):
    frame = pd.DataFrame({"x": scale * (50 + np.random.default_rng(0).lognormal(size=4000))})
    counts = np.unique(read_groups(frame, ["x:quantiles=4"])["x"], return_counts=True)[1]
    assert counts == pytest.approx([1000] * 4, rel=0.05)


def test_quantiles_of_dates_and_of_mostly_zeros():
    frame = pd.DataFrame({"x": [0] * 8 + [5, 9], "day": pd.date_range("2024-01-01", periods=10)})
    assert with_edges(frame, ["x:quantiles=3", "day:quantiles=2"]) == ("x:5", "day:2024-01-06")


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["age:50,30"], "must rise"),
        (["age:old"], "needs a number, not 'old'"),
        (["age:"], "needs a number"),
        (["age:month"], "needs dates"),
        (["age:quantiles=1"], "from 2 to"),
        (["a:b:3"], "row 0: 'a:b' holds 'w'"),
        (["age", "age:30"], "two ways"),
        (["agee:30"], "Unknown column"),
    ],
)
def test_wrong_bands_are_explained(groups, message):
    with pytest.raises(RiskzooError, match=message):
        read_groups(ROWS, groups)
