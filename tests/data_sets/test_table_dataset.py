import numpy as np
import pandas as pd
import pytest
import torch

from riskzoo_core import RiskzooError, assess, registry, train
from riskzoo_datasets.table import Table
from riskzoo_training import with_validation


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"r{k}" for k in range(60)],
            "person": np.arange(60) // 3,
            "year": np.tile([2020, 2021, 2022], 20),
            "sex": rng.choice(["f", "m"], 60),
            "x": np.where(np.arange(60) % 7, rng.normal(size=60), np.nan),
            "y": np.arange(60.0),
        }
    )


def test_a_random_split_is_seeded_and_keeps_rows_aligned(people):
    table = Table(people, "y", groups="Sex", drop=["id", "sex"])
    data = table.load(0)
    train, test = data.splits.values()
    assert (len(train), len(test)) == (48, 12)
    assert sorted([*train.ids, *test.ids]) == list(range(60))
    assert test.targets.tolist() == test.ids.tolist()
    assert test.groups["sex"].tolist() == people["sex"][test.ids].tolist()
    assert data.encoder.columns == ("person", "year", "x")
    assert table.load(0).splits["test"].ids.tolist() == test.ids.tolist()
    assert table.load(1).splits["test"].ids.tolist() != test.ids.tolist()


def test_a_cluster_stays_on_one_side(people):
    data = Table(people, "y", cluster="person", id_column="id").load(0)
    train, test = data.splits.values()
    assert not set(train.clusters) & set(test.clusters)
    assert test.ids.tolist() == [f"r{int(y)}" for y in test.targets]
    assert data.encoder.columns == ("year", "x", "sex")


def test_test_rows_never_inform_preprocessing(people):
    options = {"split_by": "year", "test_values": ["2022.0"], "id_column": "id"}
    data = Table(people, "y", **options).load(0)
    assert data.splits["test"].targets.tolist() == list(range(2, 60, 3))
    people.loc[people["year"] == 2022, ["x", "sex"]] = 1e9, "other"
    changed = Table(people, "y", **options).load(0)
    assert changed.encoder == data.encoder
    assert torch.equal(changed.splits["train"].inputs, data.splits["train"].inputs)


def test_with_a_test_table_every_row_trains(people, tmp_path):
    people.to_csv(tmp_path / "train.csv")
    people[:5].iloc[:, ::-1].to_parquet(tmp_path / "test.parquet")
    spec = f"table:path={tmp_path / 'train.csv'},test={tmp_path / 'test.parquet'},target=y,drop=id"
    data = registry.get(spec).load(0)
    assert len(data.splits["train"]) == 60
    torch.testing.assert_close(data.splits["test"].inputs, data.splits["train"].inputs[:5])
    assert data.encoder.columns == ("person", "year", "x", "sex")


def test_no_test_fraction_means_no_test_split(people):
    assert list(Table(people, "y", drop="id", test_fraction=0).load(0).splits) == ["train"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": ["sx"]}, "Did you mean 'sex'"),
        ({"drop": ["y"]}, "cannot be dropped"),
        ({"drop": ["id", "person", "year", "sex", "x"]}, "no column to predict"),
        ({"test_from": 2021}, "together"),
        ({"split_by": "sex"}, "give --test-value"),
        ({"split_by": "year", "test_from": 2023}, "leaves no test rows"),
        ({"split_by": "year", "test_from": 2021, "test_values": [2022]}, "only one"),
        ({"split_by": "year", "test_values": [2022], "validation_values": [2022]}, "test too"),
        ({"split_by": "year", "test_values": [1999]}, "Unknown value of 'year'"),
        ({"split_by": "sex", "test_values": ["f", "m"]}, "none would train"),
        ({"id_column": "person"}, "row 1: 'person' holds '0', but an earlier row"),
        ({"cluster": "x"}, "row 0: 'x' is empty"),
        ({"test_fraction": 1}, r"must be in \[0, 1\)"),
        ({"task": "ranking"}, "classification or regression"),
    ],
)
def test_a_wrong_option_is_named(people, options, message):
    with pytest.raises(RiskzooError, match=message):
        Table(people, "y", **options).load(0)


def test_adult_and_rand_load(data_dir):
    train, test = data_dir / "adult-train.csv.gz", data_dir / "adult-test.csv.gz"
    adult = Table(train, "income", groups=["sex"], test=test).load(0)
    assert adult.classes == ("<=50K", ">50K")
    assert [tuple(s.inputs.shape) for s in adult.splits.values()] == [(32561, 108), (16281, 108)]
    path = data_dir / "rand-health.csv.gz"
    rand = Table(path, "meddol", cluster="zper", test_fraction=0).load(0)
    np.testing.assert_allclose(rand.splits["train"].targets, pd.read_csv(path)["meddol"])


@pytest.mark.parametrize("name", ["id", "ID", "claim_id", "claimId", "index"])
def test_a_running_id_is_not_a_feature(name):
    rows = pd.DataFrame({name: np.arange(40), "paid": np.arange(40), "shop_id": np.arange(40) % 3})
    encoder = Table(rows.assign(y=np.arange(40) / 3), "y").load(0).encoder
    assert (encoder.columns, encoder.id_column) == (("paid", "shop_id"), name)


@pytest.mark.parametrize("seed", range(3))
def test_class_numbers_need_a_task_and_counts_and_ratings_do_not(seed, caplog):
    rng = np.random.default_rng(seed)

    def classes(values, **options):
        return Table({"x": rng.normal(size=400), "y": values}, "y", **options).load(0).classes

    digits = rng.integers(10, size=400)
    with pytest.raises(RiskzooError, match="10 whole numbers from 0 to 9, like classes"):
        classes(digits)
    assert len(classes(digits, task="classification")) == 10
    assert classes(digits, task="regression") is None
    assert not caplog.text
    assert classes(rng.poisson(2, 400)) is classes(rng.integers(1, 6, 400)) is None
    assert caplog.text.count("read as amounts") == 2


def test_case_never_makes_a_second_group_or_level():
    rows = pd.DataFrame({"sex": ["Male", "male", "Male", "F"], "y": [0.5, 1, 2, 3]})
    data = Table(rows, "y", groups="sex", test=rows.assign(sex="MALE")[:1]).load(0)
    assert data.encoder.feature_names == ("sex=F", "sex=Male")
    assert data.splits["test"].groups["sex"].tolist() == ["Male"]


def test_fractions_that_are_labels_stay_as_written(tmp_path):
    (tmp_path / "t.csv").write_text("Version,x,y\n3.1,0.5,1.5\n3.10,0.25,2.5\n3.2,1.5,4.5\n")
    options = {"groups": "version", "categorical": "version", "test_fraction": 0}
    data = Table(tmp_path / "t.csv", "y", **options).load(0)
    assert data.splits["train"].groups["Version"].tolist() == ["3.1", "3.10", "3.2"]
    assert data.encoder.feature_names == ("x", "Version=3.1", "Version=3.10", "Version=3.2")


CLAIMS = "x,w,years,claims\n1,5,0.5,0\n2,2,1,1\n3,1,0.5,1\n4,0,0,0\n"


def _claims(tmp_path, text=CLAIMS):
    (path := tmp_path / "claims.csv").write_text(text)
    return Table(path, "claims", test_fraction=0, weight="w", exposure="Years").load(0)


def test_weights_and_exposures_are_not_features(tmp_path):
    data = _claims(tmp_path)
    rows = data.splits["train"].take(np.array([2, 0]))
    assert (data.encoder.columns, data.classes) == (("x",), None)
    assert (rows.weights.tolist(), rows.exposure.tolist()) == ([1, 5], [0.5, 0.5])
    assert rows.source.features().to_dict("list") == {"x": [3, 1]}
    assert type(data.encoder).from_json(data.encoder.to_json()) == data.encoder
    with pytest.raises(RiskzooError, match=r"claims.csv, line 2: 'claims' holds '0', but so"):
        rows.source.refuse_target(np.array([False, True]), "so")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,-2,1,1", "line 3: 'w' holds '-2', but no weight can be negative"),
        ("2,,1,1", "line 3: 'w' is empty"),
        ("2,2,-1,1", "line 3: 'years' holds '-1', but no exposure can be negative"),
        ("2,2,0,1", "line 3: 'years' holds '0.*target is not 0"),
    ],
)
def test_a_wrong_weight_or_exposure_is_named(tmp_path, row, message):
    with pytest.raises(RiskzooError, match=message):
        _claims(tmp_path, CLAIMS.replace("2,2,1,1", row))


@pytest.mark.parametrize("column", ["year", "day", "month"])
@pytest.mark.parametrize("start", [2022, None])
def test_a_split_by_time_validates_forward_too(people, column, start):
    people = people.assign(day=[f"15/06/{y}" for y in people["year"]])
    people = people.assign(month=[f"{y}-06" for y in people["year"]])
    data = with_validation(Table(people, "y", split_by=column, test_from=start).load(0), 0.2, 0)
    years = {name: set(people["year"][rows.ids]) for name, rows in data.splits.items()}
    assert years == {"train": {2020}, "validation": {2021}, "test": {2022}}


@pytest.mark.parametrize("way", ["validation_from", "validation_values", "validation_file"])
def test_given_validation_rows_never_inform_preprocessing(people, way):
    middle = people["year"] == 2021
    people.loc[middle, "x"] = 1e9
    options = {way: people[middle] if way == "validation_file" else 2021}
    source = people[~middle] if way == "validation_file" else people
    data = Table(source, "y", split_by="year", test_from=2022, **options).load(0)
    assert list(data.splits) == ["train", "validation", "test"]
    assert data.splits["validation"].targets.tolist() == list(range(1, 60, 3))
    assert max(number.high for number in data.encoder.numbers) < 100


def test_the_test_rows_cannot_be_the_validation_rows(people, tmp_path):
    people.to_csv(path := tmp_path / "people.csv", index=False)
    for source, test, validation in [
        (path, None, path),
        (people, None, people),
        (people[:40], people[40:], people[40:].copy()),
    ]:
        with pytest.raises(RiskzooError, match="holds the test rows"):
            Table(source, "y", test=test, validation_file=validation).load(0)


def test_the_edges_of_bands_come_from_the_training_rows(people):
    data = Table(people, "y", groups="y:quantiles=2", split_by="person", test_from=10).load(0)
    assert data.encoder.groups == ("y:15",)
    assert set(data.splits["test"].groups["y"]) == {"15 or more"}


def _noise(count, seed=0):
    values = np.random.default_rng(seed).normal(size=(count, 4)).round(4)
    return pd.DataFrame(values, columns=list("abcy"))


def _test_ids(table):
    return table.load(0).splits["test"].ids.tolist()


@pytest.mark.parametrize("name", ["claim_id", "Unnamed: 0", "ticket"])
@pytest.mark.parametrize("repeats", [8, 200])
def test_the_random_split_keeps_copies_together(name, repeats, caplog):
    rows = pd.concat([_noise(200), _noise(200)[:repeats]], ignore_index=True)
    rows[name] = np.arange(len(rows))
    splits = Table(rows, "y", drop=["ticket"] * (name == "ticket")).load(0).splits
    assert not set(splits["train"].ids % 200) & set(splits["test"].ids % 200)
    assert len(set(splits["test"].ids % 200)) == 40
    assert (splits["test"].clusters is not None) == (repeats == 200)
    assert f"{repeats} of the {len(rows)} rows repeat an earlier row" in caplog.text


def test_the_split_depends_on_neither_the_encoding_nor_the_dropped_columns():
    rows = pd.concat([_noise(200).assign(kind=list("abcd") * 50, tags=[[1]] * 200)] * 2)
    native = Table(rows, "y", drop="tags")
    native.preprocess = "native"
    assert _test_ids(native) == _test_ids(Table(rows, "y", features="a"))


@pytest.mark.parametrize(("width", "flipped"), [(2, 0), (8, 0.1)])
def test_rows_that_recur_naturally_are_split_one_by_one(width, flipped, caplog):
    rng = np.random.default_rng(0)
    shops = pd.DataFrame(rng.integers(4, size=(300, width))[rng.integers(300, size=2000)])
    shops["y"] = (shops[0] > 1) ^ (rng.random(2000) < flipped)
    assert _test_ids(Table(shops, "y")) == _test_ids(Table(_noise(2000), "y"))
    Table(shops[:1500], "y", validation_file=shops[1500:1700], test=shops[1700:]).load(0)
    assert not caplog.text


def test_a_run_of_format_1_gets_its_old_split_even_under_a_shift():
    shifted = registry.get("outliers", dataset=Table(pd.concat([_noise(100)] * 2), "y"))
    shifted.format_1 = True
    assert _test_ids(shifted) == _test_ids(Table(_noise(200), "y"))


@pytest.mark.parametrize("cluster", [None, "pair"])
@pytest.mark.parametrize("seed", range(3))
def test_the_random_split_keeps_every_class_in_training(seed, cluster):
    rows = _noise(200).assign(pair=np.arange(200) // 2)
    rows["y"] = [f"c{k}" for k in range(40)] + ["common"] * 160
    data = Table(rows, "y", cluster=cluster).load(seed)
    assert len(data.classes) == 41
    assert data.splits["test"].ids.min() >= 40
    assert len(with_validation(data, 0.3, seed).splits["train"].targets.unique()) == 41


def test_files_that_partly_overlap_are_named(tmp_path, caplog):
    rows = _noise(300)
    rows[:200].to_csv(first := tmp_path / "first.csv")
    rows[190:260].reset_index(drop=True).iloc[:, ::-1].to_csv(second := tmp_path / "second.csv")
    Table(first, "y", test=second).load(0)
    assert f"10 of the 70 test rows are also train rows ({second}, line 2)" in caplog.text
    Table(first, "y", validation_file=rows[195:], test_fraction=0).load(0)
    assert "5 of the 105 validation rows are also train rows" in caplog.text
    with pytest.raises(RiskzooError, match="10 of the 50 test rows are also validation rows"):
        Table(first, "y", validation_file=second, test=rows[250:]).load(0)
    with pytest.raises(RiskzooError, match="holds the test rows"):
        Table(first, "y", validation_file=rows[100:]).load(0)


def test_a_target_that_a_shift_spoils_is_blamed_on_the_shift():
    counts = _noise(200).assign(y=np.arange(200) % 30)
    options = {"loss": "poisson", "l2": 0}
    with pytest.raises(RiskzooError, match=r"^The shift outliers moved 'y'.*upward=true"):
        train(Table(counts, "y"), shifts=["outliers"], **options)
    run = train(Table(counts, "y"), shifts=["outliers:upward=true"], **options)
    assert run.outcomes["train"].targets.max() > 30
    counts.loc[7, "y"] = -1
    with pytest.raises(RiskzooError, match="row 7: 'y' holds '-1'"):
        train(Table(counts, "y", test_fraction=0), shifts=["outliers"], **options)


@pytest.mark.parametrize("dtype", [object, "string", "category", float])
def test_a_missing_group_has_the_name_that_it_has_in_a_table(dtype):
    groups = pd.Series([1.5, None, 1.5, np.nan], dtype=dtype)
    records = assess(np.arange(4.0), "mean", groups, None).records()
    assert {(r["group"], r["value"]) for r in records} >= {("1.5", 1), ("(missing)", 2)}
