import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riskzoo_core.errors import RiskzooError
from riskzoo_tables.columns import labels, numbers
from riskzoo_tables.files import layout, reader, workbook
from riskzoo_tables.files.reader import as_frame, read_table

CLEAN = "name,loss\na,0.5\nb,1200.25\nc,-3\n"
FRAME = pd.DataFrame({"name": ["a", "b", "c"], "loss": [0.5, 1200.25, -3]})


@pytest.fixture(params=[None, ()], ids=["as text", "converted"])
def read(tmp_path, request):
    def write_and_read(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return as_frame(tmp_path / name, text=request.param)

    return write_and_read


def assert_clean(frame):
    assert labels(frame, "name").tolist() == ["a", "b", "c"]
    assert numbers(frame, "loss").tolist() == [0.5, 1200.25, -3]
    assert frame.shape == (3, 2)


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "name;loss\na;0,5\nb;1200,25\nc;-3\n",
    "points between thousands": "name;loss\na;0,5\nb;1.200,25\nc;-3\n",
    "commas between thousands": 'name,loss\na,0.5\nb,"1,200.25"\nc,-3\n',
    "quoted decimal commas": 'name,loss\na,"0,5"\nb,"1200,25"\nc,-3\n',
    "currency": 'name,loss\na,$0.50\nb,"$1,200.25",\nc,($3.00)\n',
    "per cent": "name,loss\na,50%\nb,120025 %\nc,-300%\n",
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "case and spaces": CLEAN.replace("name,loss", " Name , LOSS "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces before quotes": 'loss, name\n0.5, "a"\n1200.25, "b"\n-3, "c"\n',
    "title": "Losses\n\n" + CLEAN,
    "padded title": "Losses,\n,\n" + CLEAN,
    "title with a comma": "Losses, March\n\n" + CLEAN,
    "comment": "# made by a script, today\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\nname,loss\n\na,0.5\n,\nb,1200.25\n \nc,-3\n\n\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "total": CLEAN + "Total,1197.75\n",
    "rounded total and mean": CLEAN + "\nSum:,1198\nMean,399.25\n",
    "total and note": CLEAN + "TOTAL,1197.75\nSource: our books\n",
    "note": CLEAN + "\nSource: our books,\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_give_the_clean_result(read, form):
    assert_clean(read(SAVED[form]))


def test_every_format_gives_the_same_table(tmp_path, read):
    FRAME.to_parquet(tmp_path / "t.parquet")
    FRAME.set_axis([7, 3, 9]).to_parquet(tmp_path / "indexed.parquet")
    FRAME.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    FRAME.to_json(tmp_path / "t.jsonl.gz", orient="records", lines=True)
    FRAME.to_csv(tmp_path / "t.TSV.gz", sep="\t", index=False)
    np.save(tmp_path / "t.npy", FRAME.to_records(index=False).astype("U1,>f8"))
    for path in tmp_path.iterdir():
        assert_clean(read_table(path).set_axis(["name", "loss"], axis=1))
    mixed = '{"name":"a","loss":0.5}\n\n{"loss":"1200.25","name":"b"}\n{"name":"c","loss":-3}'
    assert_clean(read(mixed, "mixed.jsonl"))


@settings(max_examples=40)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5),
    st.sampled_from([(",", "."), ("\t", "."), (";", ",")]),
    st.sampled_from(["a b", 'say "a"', "a,b;c", "two\nlines", "é"]),
)
def test_any_float_and_text_survive_a_round_trip(tmp_path_factory, values, dialect, text):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    table = pd.DataFrame({"text": text, "x": [0.5, *values]})
    table.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False)
    frame = read_table(path)
    assert numbers(frame, "x").tolist() == table["x"].tolist()
    assert set(labels(frame, "text")) == {text}


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("0.5\n1.5\n2.5\n", "column_1"),
        ("a,0.5\nb,1.5\nc,2.5\n", "column_2"),
        ("loss\n0,5\n1,5\n2,5\n", "loss"),
        ("# loss\n5e-01\n1.5e+00\n2.5e+00\n", "loss"),
        ("Losses, March\n\nloss\n0.5\n1.5\n2.5\n\n", "loss"),
        (",0\n0,0.5\n1,1.5\n2,2.5\n", "0"),
        ("2023,2024\n7,0.5\n7,1.5\n8,2.5\n", "2024"),
    ],
)
def test_the_first_value_is_never_taken_for_a_header_nor_the_reverse(read, text, column):
    assert numbers(read(text), column).tolist() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nname,loss\na,1\n\nb,oops\nc,3\n", "line 6: 'loss' holds 'oops'"),
        ('name,loss\n"a\nz",1\nb,1..5\nc,3\n', r"line 4: 'loss' holds '1\.\.5'"),
        ("name,loss\na,1\nb,\nc,3\n", "line 3: 'loss' is empty"),
        ("name,loss\na,1\nb,2\nvan Dam,\n", "line 4: 'loss' is empty"),
        ("name,kind,loss\n\na,x,NA\nb,x,1\nc,x,2\n", "line 3: 'loss' holds 'NA'"),
        ("loss\n1.5\n\n2.5\n", "line 3: 'loss' is empty"),
        ('loss\n1.5\n2.5\n""\n', "line 4: 'loss' is empty"),
        ("name,loss\na,5%\nb,6%\nc,7\n", "line 4: 'loss' holds '7'"),
        ("name,loss\na,$5\nb,$6\nc,€7\n", "line 4: 'loss' holds '€7'"),
        ('name,loss\na,0.5\nb,0.25\nc,"3,5"\n', "line 4: 'loss' holds '3,5'"),
        ('name,loss\na,12\nb,"1,234"\n', "line 3: 'loss' holds '1,234'.*decimals or thousands"),
        ("name;loss\na;12\nb;1.234\n", r"line 3: 'loss' holds '1\.234'.*decimals or thousands"),
        ("0\n0.5\n1.5\n", "line 1: '0' could be a value"),
        (CLEAN + "Total,7\n", "line 5: the row says 'Total' but does not add up"),
        ("loss\n1\n2\n3\n4\n5\n15\n", "line 7: the row equals the sum"),
        (CLEAN + "d,1,5\n", "line 5: the row has 3 cell"),
        (CLEAN + "d", "line 5: the row has 1 cell"),
        ('loss,name\n1,"a\n2,b\n3,c\n', "quotation mark"),
        ("loss,loss\n1,2\n", "two columns named 'loss'"),
        ("name,loss\n", "no rows"),
        ("", "no rows"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_what_cannot_be_read_safely_is_named(read, text, message):
    with pytest.raises(RiskzooError, match=message):
        numbers(read(text), "loss")


def test_another_column_settles_which_mark_is_the_decimal_one(read):
    assert numbers(read("a;b\n0,5;1.234\n0,25;7\n"), "b").tolist() == [1234, 7]
    assert numbers(read("a;b\n0.5;1.234\n0.25;7\n"), "b").tolist() == [1.234, 7]


def test_a_dirty_cell_far_down_is_found(read):
    frame = read("x,loss\n" + "1,0.5\n" * 5000 + "2,0.5o\n" + "1,0.5\n" * 50)
    with pytest.raises(RiskzooError, match=r"line 5002: 'loss' holds '0\.5o'"):
        numbers(frame, "loss")


def test_a_total_without_a_label_is_known_by_its_figures(read):
    frame = read("name,a,b\n" + "".join(f"n{k},{k},0.5\n" for k in range(1, 7)) + ",21,3\n")
    assert numbers(frame, "a").tolist() == [1, 2, 3, 4, 5, 6]


def test_a_category_called_total_or_average_is_data(read):
    assert len(read("kind,loss\ntotal,1\npartial,2\ntotal,3\n")) == 3
    assert len(read("rating,loss\ngood,1\nbad,2\nbad,4\naverage,9\n")) == 4


def test_codes_and_long_identifiers_keep_their_digits(read):
    frame = read("code,id\n7,9007199254740993\n007,\n8,9007199254740992\n")
    assert labels(frame, "code").tolist() == ["7", "007", "8"]
    assert labels(frame, "id").tolist() == ["9007199254740993", "(missing)", "9007199254740992"]


def test_a_workbook_with_two_tables_asks_which(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for title in ("One", "Two"):
        sheet = book.create_sheet(title)
        for row in [["name", "loss"], *FRAME.to_numpy().tolist()]:
            sheet.append(row)
        book.save(tmp_path / f"{title}.xlsx")
    assert_clean(read_table(tmp_path / "One.xlsx"))
    with pytest.raises(RiskzooError, match=r"'One', 'Two'.*Two\.xlsx#One"):
        read_table(tmp_path / "Two.xlsx")
    assert_clean(read_table(tmp_path / "Two.xlsx#Two"))


@pytest.mark.parametrize("suffix", ["csv.gz", "xlsx", "parquet", "npy", "jsonl", "pkl"])
def test_a_damaged_or_absent_file_is_named(tmp_path, read, suffix):
    with pytest.raises(RiskzooError, match=f"bad.{suffix}"):
        read(gzip.compress(CLEAN.encode())[:-9], f"bad.{suffix}")
    with pytest.raises(RiskzooError, match=f"absent.{suffix}"):
        read_table(tmp_path / f"absent.{suffix}")


def test_npy_gives_numbered_columns_and_never_unpickles(tmp_path):
    np.save(tmp_path / "matrix.npy", np.eye(2))
    assert numbers(read_table(tmp_path / "matrix.npy"), "column_2").tolist() == [0, 1]
    np.save(tmp_path / "objects.npy", np.array([{}, 1], object))
    with pytest.raises(RiskzooError, match="Python objects"):
        read_table(tmp_path / "objects.npy")


def test_files_past_a_limit_are_refused(tmp_path, read, monkeypatch):
    with pytest.raises(RiskzooError, match="100,001 columns"):
        read("a," * 100_000 + "b\n")
    with pytest.raises(RiskzooError, match="mostly empty"):
        read("a," * 2000 + "b" + "\n" * 10_000 + "1")
    with pytest.raises(RiskzooError, match="do not share their keys"):
        read("".join(f'{{"id{k}": 0.5}}\n' for k in range(1000)), "keys.jsonl")
    monkeypatch.setattr(layout, "MAX_LINE_LENGTH", 100)
    with pytest.raises(RiskzooError, match="line of 100 characters"):
        read("a" * 200)
    monkeypatch.setattr(reader, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(RiskzooError, match="Save it as Parquet"):
        read(gzip.compress(b"1\n" * 5000), "large.csv.gz")
    monkeypatch.setattr(workbook, "MAX_CELLS", 5)
    FRAME.to_excel(tmp_path / "large.xlsx", index=False)
    with pytest.raises(RiskzooError, match="over 5 cells"):
        read_table(tmp_path / "large.xlsx")


@pytest.mark.parametrize("last", ["007", "0x1F", "9007199254740993", "9" * 30, "n.b.", "8"])
def test_whole_numbers_are_converted_only_if_no_cell_loses_by_it(read, last):
    frame = read("code,kind\n" + "".join(f"{k},a\n" for k in [*range(100), last]))
    assert labels(frame, "code").tolist() == [*map(str, range(100)), last]
