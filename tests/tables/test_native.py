import json

import numpy as np
import pandas as pd
import pytest
import torch

from riskzoo_core import RiskzooError, registry
from riskzoo_tables import TableEncoder

ROWS = pd.DataFrame(
    {
        "job": ["b", "a", None, "b"],
        "age": [30, None, 50, 60],
        "old": [0.25, 0.5, 0.75, 1],
        "year": [2020, 2021, 2021, 2022],
        "y": ["no", "yes", "no", "yes"],
    }
)


def test_a_native_encoder_gives_one_input_for_each_column_and_survives_json():
    encoder = TableEncoder.fit(ROWS, "y", ["job", "age", "old"], native=True, base="old")
    encoder = TableEncoder.from_json(json.loads(json.dumps(encoder.to_json())))
    assert (encoder.feature_names, encoder.categorical_inputs) == (("age", "job"), (1,))
    new = ROWS.assign(job=["b", "a", None, "unseen"])
    np.testing.assert_equal(
        encoder.inputs(new).numpy(), [[30, 1], [np.nan, 0], [50, np.nan], [60, np.nan]]
    )
    assert encoder.base_predictions(new)[0].tolist() == [0.75, 0.25]
    with pytest.raises(RiskzooError, match="--base 'old'"):
        encoder.base_predictions(new.drop(columns="old"))


def test_a_native_category_may_have_any_number_of_levels():
    rows = pd.DataFrame({"shop": [f"s{k // 3}" for k in range(9000)], "y": np.arange(9000) / 7})
    assert TableEncoder.fit(rows, "y", native=True).inputs(rows).unique().numel() == 3000


def test_the_base_of_several_classes_is_a_column_for_each():
    shares = {"p_c": [0.5, 0, 1], "p_a": [0.25, 1, 0], "p_b": [0.25, 0, 0]}
    rows = pd.DataFrame({"x": [1, 2, 4], "y": list("abc"), **shares})
    encoder = TableEncoder.fit(rows, "y", base="p")
    assert encoder.columns == ("x",)
    assert encoder.base_predictions(rows)[0].tolist() == [0.25, 0.25, 0.5]


def test_both_encodings_split_alike():
    table = registry.get("table", path=pd.concat([ROWS] * 5), target="y", base="old")
    plain = table.load(3).splits["test"]
    table.preprocess = "native"
    native = table.load(3).splits["test"]
    assert plain.ids.tolist() == native.ids.tolist()
    assert torch.equal(plain.base, native.base)
    assert torch.equal(native.take(np.array([1])).base, native.base[1:2])


@pytest.mark.parametrize(("value", "times"), [(2022, [2020, 2021, 2021]), (2020, None)])
def test_rows_have_times_when_the_test_rows_come_last(value, times):
    table = registry.get("table", path=ROWS, target="y", split_by="year", test_values=[value])
    np.testing.assert_equal(table.load(0).splits["train"].times, times)
