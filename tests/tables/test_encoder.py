import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from riskzoo_core.errors import RiskzooError
from riskzoo_tables.encoder import TableEncoder

ROWS = pd.DataFrame({"job": ["b", "a", "b", "b"], "age": [30, None, 50, 90], "y": list("nyny")})
STORED = {
    "format": 1,
    "target": "y",
    "classes": ["n", "y"],
    "numbers": [{"name": "age", "fill": 50.0, "flag_missing": True, "kind": "number"}],
    "categories": [{"name": "job", "levels": ["a", "b"], "shares": [0.25, 0.75]}],
}


def fit(values, **options):
    frame = pd.DataFrame({"x": values, "y": np.arange(len(values)) + 0.5})
    encoder = TableEncoder.fit(frame, "y", task="regression", **options)
    return encoder, encoder.inputs(frame)


def fit_target(values, task=None):
    return TableEncoder.fit(pd.DataFrame({"x": 1, "y": values}), "y", task=task)


@pytest.mark.parametrize("seed", range(3))
def test_inputs_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    values, words = rng.normal(size=(40, 3)), rng.choice(list("abc"), (40, 2))
    values[:, :2][rng.random((40, 2)) < 0.3] = np.nan
    frame = pd.concat([pd.DataFrame(words, columns=["s", "t"]), pd.DataFrame(values)], axis=1)
    frame["y"] = rng.normal(size=40)
    expected = [
        SimpleImputer(strategy="median", add_indicator=True).fit(values[:30]).transform(values),
        OneHotEncoder(sparse_output=False).fit_transform(words),
    ]
    inputs = TableEncoder.fit(frame[:30], "y").inputs(frame)
    np.testing.assert_allclose(inputs, np.hstack(expected), rtol=1e-14)


def test_format_1_gives_the_same_inputs_and_the_current_format_keeps_everything():
    encoder = TableEncoder.fit(ROWS, "Y")
    assert TableEncoder.from_json(json.loads(json.dumps(encoder.to_json()))) == encoder
    assert torch.equal(TableEncoder.from_json(STORED).inputs(ROWS), encoder.inputs(ROWS))
    with pytest.raises(RiskzooError, match="format 2"):
        TableEncoder.from_json(STORED | {"format": 3})
    with pytest.raises(RiskzooError, match="damaged"):
        TableEncoder.from_json({"format": 1})


def test_new_rows_may_differ_in_order_case_and_categories(caplog):
    new = pd.DataFrame({"extra": 0, "Age ": ["NA", "20"], "JOB": ["A", "pilot"]})
    inputs = TableEncoder.from_json(STORED).inputs(new)
    assert inputs.tolist() == [[50, 1, 1, 0], [20, 0, 0.25, 0.75]]
    assert "never saw in 1 of 2 rows (the table, row 1: 'pilot')" in caplog.text


def test_encoding_leaves_the_frame_alone():
    frame = pd.DataFrame({"x": [0.3, np.nan, 0.1], "y": [0.1, 0.2, 0.3]})
    before = frame.copy()
    encoder = TableEncoder.fit(frame, "y")
    encoder.inputs(frame).zero_()
    encoder.targets(frame).zero_()
    pd.testing.assert_frame_equal(frame, before)


def test_single_precision_is_used_only_where_it_is_exact():
    assert fit([1, 2.5])[1].dtype == torch.float32
    assert fit([1_700_000_001, 1_700_000_002])[1].diff(dim=0).item() == 1


@pytest.mark.parametrize("dirty", ["12a", "unknown", "#DIV/0!", "2024-01-31"])
def test_one_dirty_cell_never_makes_categories(dirty):
    with pytest.raises(RiskzooError, match=f"row 2: 'x' holds '{dirty}'.*--categorical"):
        fit(["1", "1", dirty, "1"])
    with pytest.raises(RiskzooError, match=f"row 2: 'y' holds '{dirty}'"):
        fit_target(["1", "2", dirty, "3"])


def test_codes_are_categories():
    assert fit(["01234", "02139", "94110"])[0].feature_names == ("x=01234", "x=02139", "x=94110")
    assert fit([3, 1, 3], categorical=["X"])[0].feature_names == ("x=1", "x=3")
    assert fit(pd.Categorical([3, 1, 3]))[0].feature_names == ("x=1", "x=3")
    assert fit(["10", "05", "12"])[1].flatten().tolist() == [10, 5, 12]


@pytest.mark.parametrize(
    "dates",
    [
        ["1970-01-02", "1970-01-31"],
        ["02/01/1970", "31/01/1970"],
        ["1/2/1970", "1/31/1970"],
        ["2 Jan 1970", "31 Jan 1970"],
        pd.to_datetime(["1970-01-02", "1970-01-31"]),
    ],
)
def test_dates_become_days(dates):
    assert fit(dates)[1].flatten().tolist() == [1, 30]


def test_ambiguous_dates_and_infinite_numbers_are_refused():
    with pytest.raises(RiskzooError, match=r"'01/02/2024'.*either way round"):
        fit(["01/02/2024", "03/04/2024"])
    with pytest.raises(RiskzooError, match="row 1: 'x' holds 'inf'"):
        fit([1, np.inf])


@pytest.mark.parametrize(
    ("values", "task", "classes"),
    [
        (["yes", "no", "maybe"], None, ("maybe", "no", "yes")),
        (["no", "yes", "yes", "Yes"], None, ("no", "yes")),
        (["a", "A", "b"], None, ("A", "a", "b")),
        ([True, False], None, ("false", "true")),
        ([1.0, -1.0, 1.0], None, ("-1", "1")),
        ([1, 2, 10], None, None),
        ([1, 2, 10], "classification", ("1", "2", "10")),
        ([0, 1], "regression", None),
    ],
)
def test_the_target_decides_the_task(values, task, classes):
    assert fit_target(values, task).classes == classes


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", "b", None], "row 2: 'y' is empty"),
        (["a", "b", "?"], r"row 2: 'y' holds '\?'"),
        (["a", "b", "NA"], "may mean missing"),
        (["a", "a"], "at least two classes"),
        ([0, 1, None], "row 2: 'y' is empty"),
        ([1, 2, 3, None], "row 3: 'y' is empty"),
    ],
)
def test_a_doubtful_target_is_refused(values, message):
    with pytest.raises(RiskzooError, match=message):
        fit_target(values).targets(pd.DataFrame({"y": values}))


def test_an_unknown_class_is_refused():
    with pytest.raises(RiskzooError, match=r"holds 'y\.', but the training rows have only"):
        TableEncoder.from_json(STORED).targets(pd.DataFrame({"y": ["n", "y."]}))


def test_columns_past_a_limit_are_refused():
    names = [f"user {k}" for k in range(2001)]
    with pytest.raises(RiskzooError, match="like an identifier"):
        fit(names[:100])
    with pytest.raises(RiskzooError, match="too many to be classes"):
        fit_target(names)
    many = pd.Categorical.from_codes(np.arange(600_000) % 2000, names[:2000])
    frame = pd.DataFrame({"x": many, "y": np.arange(600_000) / 2})
    with pytest.raises(RiskzooError, match=r"more than 4 GiB.*--drop 'x'"):
        TableEncoder.fit(frame, "y", dense=True).inputs(frame)


def test_a_missing_input_is_not_called_a_wrong_name():
    encoder = TableEncoder.fit(pd.DataFrame({"a": [1, 2], "b": [4, 3], "y": [0.5, 2]}), "y")
    with pytest.raises(RiskzooError, match=r"has no column 'b'\. It is an input of the model"):
        encoder.inputs(pd.DataFrame({"a": [1]}))


@pytest.mark.parametrize(
    ("values", "task", "message"),
    [
        (np.arange(50) / 4, "classification", "50 different amounts, but classification"),
        (["f", "m"] * 25, "regression", "holds 'f', but regression and losses such as"),
    ],
)
def test_a_target_of_the_wrong_kind_points_to_the_loss(values, task, message):
    with pytest.raises(RiskzooError, match=message):
        TableEncoder.fit(pd.DataFrame({"x": np.arange(50), "y": values}), "y", task=task)
