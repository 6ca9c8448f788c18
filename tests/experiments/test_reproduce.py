import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from riskzoo_core import registry
from riskzoo_experiments import reproduce
from riskzoo_experiments.paper import reproduction
from riskzoo_experiments.paper.published import printed_tables
from riskzoo_experiments.paper.results import is_miss
from riskzoo_experiments.paper.study import studies

COLUMNS = "table dataset noise split objective objective_params metric published status tolerance"


def test_every_printed_table_belongs_to_one_study():
    tables = printed_tables()
    assert sorted(n for study in studies() for n in study.tables) == sorted(tables)
    statuses = Counter(cell.status for cells in tables.values() for cell in cells)
    assert statuses == {
        "reproducible": 617,
        "seed_sensitive": 139,
        "erratum": 481,
        "needs_data": 133,
    }
    for study in studies():
        for number in study.tables:
            assert {cell.objective for cell in tables[number]} == set(study.trained)
            assert {cell.noise for cell in tables[number]} == set(study.datasets)
        assert all(registry.get(spec).spec == spec for spec in study.risks.values())


def test_a_table_as_records(cli):
    records = json.loads(cli("reproduce", "--table", 14, "--seed", 7, "--json").stdout)
    assert len(records) == 49
    assert all(list(record) == [*COLUMNS.split(), "value"] for record in records)
    assert not any(map(is_miss, records))
    cells = {(record["objective"], record["metric"]): record for record in records}
    assert cells["human", "cvar"]["objective_params"] == "a=0.1;b=0.9"
    # The paper's inverted CVaR was taken of overwritten losses. Ours is the true one.
    assert cells["expected", "inverted_cvar"]["status"] == "erratum"
    assert 0 < cells["expected", "inverted_cvar"]["value"] < cells["expected", "expected"]["value"]


def test_a_value_outside_its_tolerance_is_a_miss():
    cell = {"published": 1.0, "tolerance": 0.1}
    assert [is_miss(cell | {"value": value}) for value in (1.05, 0.8, None)] == [False, True, True]


def ignoring_risks(found):
    """Put the mean-loss model in every row but the exact solver's."""
    first = next(iter(found.study.trained))
    results = {
        key: run if key.row == "newton" else found.results[key._replace(row=first)]
        for key, run in found.results.items()
    }
    return replace(found, results=results)


def test_the_exit_status_says_whether_the_paper_was_reproduced(cli, monkeypatch):
    good = reproduce([13], jobs=1)
    (found,), (table,) = good.studied, good.sections
    missed = table._replace(records=[record | {"value": 9.0} for record in table.records])
    swapped = {
        key._replace(row={"cvar": "entropic", "entropic": "cvar"}.get(key.row, key.row)): run
        for key, run in found.results.items()
    }
    assert not any(replace(good, studied=[replace(found, results=swapped)]).claims().values())
    for result, status in [
        (good, 0),
        (replace(good, sections=[missed]), 1),
        (replace(good, studied=[ignoring_risks(found)]), 1),
    ]:
        monkeypatch.setattr(reproduction, "reproduce", lambda *_, result=result, **__: result)
        assert cli("reproduce", "--table", 13).exit_code == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--table", 2], "tables 1 and 3 to 16"),
        (["--table", 1], "imagenet:root=DIR"),
        (["--table", 3, "--epochs", 1], "Only the image tables"),
        (["--table", 3, "--seed", -1], "seed must be"),
    ],
)
def test_mistakes_get_one_message(cli, arguments, message):
    result = cli("reproduce", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.fixture(scope="module")
def paper():
    return reproduce(optimizers=True, jobs=1)


def value(paper, table, objective, metric, noise=None):
    wanted = {"table": table, "objective": objective, "metric": metric, "noise": noise}
    return next(r["value"] for r in paper.records() if wanted.items() <= r.items())


@pytest.mark.slow
def test_all_reproducible_cells_are_within_tolerance(paper):
    assert paper.failures() == []
    assert paper.misses() == []
    assert paper.summary() == "617 of 617 reproducible cells are within tolerance."
    assert max(map(len, str(paper).splitlines())) <= 80


@pytest.mark.slow
def test_the_page_holds_every_figure_and_table(paper, tmp_path):
    paper.write_report(tmp_path / "paper.html")
    page = (tmp_path / "paper.html").read_text("utf-8")
    figures = re.findall(r"<figcaption>Figure (\d+)(?: and (\d+))?", page)
    assert {int(n) for pair in figures for n in pair if n} == set(range(2, 19))
    assert all(f"Table {number}. " in page for number in range(3, 15))


@pytest.mark.slow
def test_the_first_erratum_is_not_imitated(paper):
    """The worst 30% and the best 70% make up the mean."""
    for objective in studies()[0].risks:
        mean, worst, best = (
            value(paper, 5, objective, metric, 0.3)
            for metric in ("expected", "cvar", "inverted_cvar")
        )
        assert mean == pytest.approx(0.3 * worst + 0.7 * best)


@pytest.mark.slow
def test_the_claims_hold_in_our_results(paper):
    assert list(paper.claims().values()) == [True] * 15


@pytest.mark.slow
def test_the_claims_fail_for_models_that_ignored_their_risks(paper):
    claims = replace(paper, studied=list(map(ignoring_risks, paper.studied))).claims()
    # Equal models tie, which is all that these two ask for.
    assert [text.partition(": ")[2][:22] for text, holds in claims.items() if holds] == 2 * [
        "Each model is the best"
    ]


@pytest.mark.slow
def test_the_cifar_tables_at_reduced_size(tmp_path):
    from PIL import Image

    for split in ("train", "test"):
        for shade in (0, 255):
            (tmp_path / split / str(shade)).mkdir(parents=True)
            for k in range(8):
                Image.new("RGB", (32, 32), (shade, k, 0)).save(
                    tmp_path / f"{split}/{shade}/{k}.png"
                )
    data = f"image_folder:root={tmp_path},size=32"
    records = reproduce([15, 16], data=data, model="convnet:width=2", epochs=2).records()
    assert len(records) == 112
    assert all(record["value"] is not None and record["noise"] == 0.8 for record in records)
