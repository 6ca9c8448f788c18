import numpy as np
import pandas as pd
import pytest

from riskzoo_core.errors import RiskzooError
from riskzoo_tables.columns import find_column, labels, numbers


def column(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def test_a_name_may_differ_in_case_and_spaces():
    frame = pd.DataFrame(columns=["Annual Income", "age", "AGE"])
    assert find_column(frame, " annual_income") == "Annual Income"
    assert find_column(frame, "AGE") == "AGE"
    with pytest.raises(RiskzooError, match="could be the column 'age' or 'AGE'"):
        find_column(frame, "Age")
    with pytest.raises(RiskzooError, match="Did you mean 'Annual Income'"):
        find_column(frame, "Anual Income")


@pytest.mark.parametrize(
    "frame",
    [
        column([1, 20, None]),
        column([1, 20, None], "Int64"),
        column([1, 20, None], "float32"),
        column([1, 20, None], "category"),
        column([1, "20.00", "?"], object),
        column([" 1", "20.0", ""], "string"),
    ],
)
def test_labels_and_numbers_do_not_depend_on_the_storage(frame):
    assert labels(frame, "x").tolist() == ["1", "20", "(missing)"]
    np.testing.assert_array_equal(numbers(frame, "x", allow_missing=True), [1, 20, np.nan])
    for read in (numbers, labels):
        with pytest.raises(RiskzooError, match="row 2: 'x'"):
            read(frame, "x", allow_missing=False)


def test_labels_keep_what_tells_values_apart():
    texts = ["007", "7", "NA", "None", "12e3", "3.1", "3.10"]
    assert labels(column(texts), "x").tolist() == texts
    assert labels(column([0.1], "float32"), "x").tolist() == ["0.1"]
    assert set(labels(column(["Ko\u0308ln", "K\u00f6ln"]), "x")) == {"K\u00f6ln"}


@pytest.mark.parametrize("values", [[True, False], ["TRUE", "false"]])
def test_booleans_read_alike_from_any_program(values):
    assert labels(column(values), "x").tolist() == ["true", "false"]
    assert numbers(column(values), "x").tolist() == [1, 0]


def test_cells_that_cannot_be_labels_are_refused():
    with pytest.raises(RiskzooError, match="at most 500 characters"):
        labels(column(["a", "b" * 501]), "x")
    with pytest.raises(RiskzooError, match="lists or records"):
        labels(column([[1], [2]]), "x")
