import numpy as np
import pytest

from riskzoo_assessment.display.numerals import write_record
from riskzoo_assessment.display.output import print_records
from riskzoo_core import assess

LOSSES = np.random.default_rng(0).exponential(size=400)


@pytest.fixture
def printed(capsys, monkeypatch):
    def show(records, width=80):
        monkeypatch.setenv("COLUMNS", str(width))
        print_records(records, as_json=False)
        return capsys.readouterr().out

    return show


@pytest.mark.parametrize("width", [50, 80])
@pytest.mark.parametrize("scale", [1e-9, 1, 12345, 1e12])
def test_every_number_is_whole_and_every_line_fits(printed, width, scale):
    groups = ["a rather long name of a group " * 4, "short"] * 200
    records = assess(scale * LOSSES, ["mean", "cressie_read"], groups).records()
    text = printed(records, width)
    assert max(map(len, text.splitlines())) <= width
    for row in records:
        assert all(part in text for part in write_record(row))
        assert float(write_record(row)[0]) == pytest.approx(row["value"], rel=0.006)


def test_the_table_names_the_tail_the_worst_group_the_gap_and_the_reason(printed):
    lines = printed(
        assess([1] * 3 + [5] * 2, "cvar:alpha=0.1", list("aaabb")).records()
    ).splitlines()
    assert [" ".join(line.split()) for line in lines if line] == [
        "5 rows",
        "worst 10% (cvar:alpha=0.1) 5.00 too few rows",
        "by group (rows) value",
        "worst 10% (cvar:alpha=0.1)",
        "b (2) 5.00* too few rows",
        "a (3) 1.00 too few rows",
        "gap, worst to best 4.00",
        "* worst group",
    ]


def test_markup_and_escape_sequences_stay_text(printed):
    groups = ["[bold red]x[/] :smile:", "\x1b[2Jy\nz"] * 200
    text = printed(assess({"[/oops]": LOSSES, "b": 2 * LOSSES}, "mean", groups).records())
    assert "\x1b" not in text
    for shown in ("[bold red]x[/] :smile:", r"\x1b[2Jy\nz", "[/oops]", "worse"):
        assert shown in text


def test_thousands_of_groups_print_briefly(printed):
    text = printed(assess(np.arange(3000), "mean", np.arange(3000)).records())
    assert "2999 (1)" in text
    assert "and 2,988 more groups" in text
    assert len(text.splitlines()) < 25
