import bz2
import io
import json
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from riskzoo_core import RiskzooError, assess, registry
from riskzoo_tables import TableEncoder, as_frame, read_table
from riskzoo_tables.columns import labels, numbers
from riskzoo_tables.files import reader

FRAME = pd.DataFrame({"site": ["Genève", "Köln", "Åre"], "loss": [0.5, 1200.25, -3]})
TEXT = FRAME.to_csv(index=False)


def as_zstd(path):
    with pa.output_stream(path) as file:
        file.write(TEXT.encode())


WRITERS = {
    "cp1252.csv": lambda path: path.write_bytes(TEXT.encode("cp1252")),
    "u16.txt": lambda path: FRAME.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "unmarked-u16.csv": lambda path: path.write_bytes(TEXT.encode("utf-16-le")),
    "records.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "columns.json": lambda path: FRAME.to_json(path),
    "t.zip": lambda path: FRAME.to_csv(path, index=False),
    "t.csv.bz2": lambda path: path.write_bytes(bz2.compress(TEXT.encode())),
    "t.csv.xz": lambda path: path.write_bytes(lzma.compress(TEXT.encode())),
    "t.csv.zst": as_zstd,
    "t.feather": FRAME.to_feather,
    "t.dta": lambda path: FRAME.to_stata(path, write_index=False, version=118),
    "folder": lambda path: FRAME.assign(part=[1, 1, 2]).to_parquet(path, partition_cols=["part"]),
    "r.txt": lambda path: path.write_bytes(
        '"site" "loss"\n"1" "Genève" 0.5\n"2" "Köln" 1200.25\n"3" "Åre" -3\n'.encode()
    ),
    "aligned.txt": lambda path: path.write_bytes(FRAME.to_string(index=False).encode()),
    "aligned with index.txt": lambda path: path.write_bytes(FRAME.to_string().encode()),
    "units.csv": lambda path: path.write_bytes(TEXT.replace("loss\n", "loss\n,EUR\n").encode()),
}


def assert_clean(frame):
    assert labels(frame, "site").tolist() == FRAME["site"].tolist()
    assert numbers(frame, "loss").tolist() == FRAME["loss"].tolist()


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="t.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return as_frame(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_table(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_clean(as_frame(tmp_path / name))
    assert read_table(tmp_path / name)["loss"].sum() == 1197.75


def test_spaces_part_columns_but_not_the_words_of_one(read):
    assert read('"g" "y"\n"a b" 1\n"c" 2\n').to_numpy().tolist() == [["a b", "1"], ["c", "2"]]
    assert read("predicted label\nclass 1\nclass 2\n").shape == (2, 1)


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert_clean(as_frame("-"))


def test_an_encoding_is_named_and_can_be_given(tmp_path, caplog):
    path = tmp_path / "t.csv"
    path.write_bytes(("site,loss\n" + "a,1\n" * 90_000 + "Köln,2\n").encode("cp1252"))
    assert labels(as_frame(path), "site")[-1] == "Köln"
    assert "Windows-1252" in caplog.text
    path.write_bytes("site,loss\nИжж,1\n".encode("cp1251"))
    assert labels(as_frame(path, "cp1251"), "site").tolist() == ["Ижж"]
    for encoding in ("utf-8", "klingon"):
        with pytest.raises(RiskzooError, match="--encoding"):
            as_frame(path, encoding)


@pytest.mark.parametrize("text", ["℃", "±1", "a\0b", "\x1b[31mred", "+AGE-", "精剂"])
def test_utf8_is_never_taken_for_another_encoding(read, text):
    assert read(f"site,loss\n{text},0.25\n")["site"].tolist() == [text]


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame(FRAME.to_dict("list")),
        pl.LazyFrame(FRAME.to_dict("list")),
        pa.table(FRAME),
        FRAME.to_dict("list"),
        FRAME.to_dict("records"),
    ],
    ids=lambda table: type(table).__name__,
)
def test_tables_in_memory_are_read_everywhere(table):
    assert_clean(as_frame(table))
    data = registry.get("table", path=table, target="loss", test_fraction=0).load(0)
    assert data.splits["train"].targets.tolist() == FRAME["loss"].tolist()


@pytest.mark.parametrize("build", [pl.DataFrame, list])
def test_assess_takes_other_frames_and_records(build):
    losses = build([{"old": 1.0, "new": 3.0}, {"old": 2.0, "new": 6.0}])
    records = assess(losses, "mean", build([{"g": "a"}, {"g": "b"}]), None).records()
    assert {1, 2, 3, 6, 1.5, 4.5} <= {record["value"] for record in records}


def test_what_is_no_table_is_refused():
    for thing in (3, [1, 2], {"a": [1], "b": [1, 2]}):
        with pytest.raises(RiskzooError, match="A table is"):
            as_frame(thing)


def test_versions_and_long_json_integers_stay_apart(read, tmp_path):
    pd.DataFrame({"g": ["3.1", "3.10"]}).to_parquet(tmp_path / "t.parquet")
    for frame in (read("g,loss\n3.1,1\n3.10,2\n"), as_frame(tmp_path / "t.parquet")):
        assert labels(frame, "g").tolist() == ["3.1", "3.10"]
    ids = [2**63, 2**63 + 1, 2**70]
    frame = read("".join(json.dumps({"id": k}) + "\n" for k in ids), "t.jsonl")
    assert labels(frame, "id").tolist() == list(map(str, ids))


def test_a_named_range_index_and_durations_are_columns_of_numbers(tmp_path):
    frame = pd.DataFrame({"wait": pd.to_timedelta([60, 90, None], "s"), "y": [0.5, 1, 2]})
    frame.rename_axis("claim").to_parquet(tmp_path / "t.parquet")
    frame = as_frame(tmp_path / "t.parquet")
    inputs = TableEncoder.fit(frame, "y").inputs(frame)
    assert inputs.tolist() == [[60, 0, 0], [90, 1, 0], [75, 2, 1]]


def test_a_long_cell_is_read(read):
    frame = read(f'note,loss\n"{"x" * 200_000}\nend",1\nshort,2\n')
    assert (numbers(frame, "loss").tolist(), frame.index.tolist()) == ([1, 2], [2, 4])


def test_no_row_is_dropped_without_a_word(read, caplog):
    assert len(read("rating,loss\nGood,1\nPoor,5\nGood,2\nPoor,4\nAverage,3\n")) == 5
    assert numbers(read("1,2,3\n4,5,6\n7,9,8\n"), "column_1").tolist() == [1, 4, 7]
    for text, said in [
        ("name,loss\na,1\nb,2\nTotal,3\n", "line 4: this total"),
        ("Losses\n\nname,loss\na,1\nb,2\n", "'Losses' is left out"),
        ("0,1,2\n4,5,6\n7,9,8\n", "0 to 2 name the columns"),
    ]:
        assert len(read(text)) == 2
        assert said in caplog.text


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_a_formula_without_a_saved_value_is_named_where_it_is_used(tmp_path, engine):
    FRAME.assign(age=["=1+1", "=2+2", "=3+3"]).to_excel(tmp_path / "t.xlsx", engine=engine)
    frame = as_frame(tmp_path / "t.xlsx")
    assert_clean(frame)
    with pytest.raises(RiskzooError, match=r"row 2: 'age'.*formula.*never saved"):
        TableEncoder.fit(frame, "loss")


def test_saved_formulas_give_their_values(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as book:
        FRAME.assign(age=9).to_excel(book, sheet_name="S", index=False)
        for row in range(3):
            book.sheets["S"].write_formula(row + 1, 2, f"={row}*2", value=row * 2)
    assert numbers(as_frame(tmp_path / "t.xlsx"), "age").tolist() == [0, 2, 4]


def test_merged_cells_hold_for_each_of_their_rows(tmp_path):
    FRAME.assign(region=list("AAB")).set_index(["region", "site"]).to_excel(tmp_path / "t.xlsx")
    assert labels(as_frame(tmp_path / "t.xlsx"), "region").tolist() == list("AAB")


def test_a_workbook_with_a_far_cell_is_refused_before_it_is_filled_in(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "loss", 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(RiskzooError, match="over 20,000,000 cells"):
        as_frame(tmp_path / "t.xlsx")


def test_a_large_archive_is_measured_and_then_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_PIECE", 7)
    monkeypatch.setattr(reader, "_KEPT_BYTES", 10)
    for name in ("t.zip", "t.csv.xz", "t.csv.zst"):
        WRITERS[name](tmp_path / name)
        assert_clean(as_frame(tmp_path / name))
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("other.csv", TEXT)
    with pytest.raises(RiskzooError, match="holds 2 files"):
        as_frame(tmp_path / "t.zip")


@pytest.mark.parametrize(
    "notation",
    [
        "%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d-%m-%Y", "%d.%m.%y", "%d-%b-%y",
        "%d%b%Y", "%B %d, %Y", "%A, %d %B %Y", "%m/%d/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S UTC",
    ],
)  # fmt: skip
def test_dates_are_read_in_any_usual_notation(notation):
    hours = np.array([10.5, 18, 0]) * ("%M" in notation)
    days = np.array([19033, 19050, 19300]) + hours / 24
    frame = pd.DataFrame({"day": pd.to_datetime(days, unit="D").round("s").strftime(notation)})
    frame["y"] = [0.5, 1, 2]
    np.testing.assert_allclose(TableEncoder.fit(frame, "y").inputs(frame)[:, 0], days, rtol=1e-12)


@pytest.mark.parametrize(
    "last",
    [
        {},
        {"id": 2**53 + 1},
        {"id": 2**64 + 1},
        {"id": "007"},
        {"loss": 2**53 + 1},
        {"day": "2024-01-31T10:00:00"},
        {"note": "new"},
    ],
    ids=str,
)
@pytest.mark.parametrize("count", [2, 600])
def test_json_lines_keep_a_last_cell_that_is_unlike_the_first(read, last, count):
    first = {"id": 1, "day": "2024-01-31", "loss": 0.5}
    frame = read("\n".join(map(json.dumps, [*[first] * count, first | last])), "t.jsonl")
    assert (list(frame), frame.index[-1]) == (list(first | last), count + 1)
    assert [labels(frame, name)[-1] for name in frame] == list(map(str, (first | last).values()))


def test_json_lines_are_numbered_past_blank_lines_and_old_line_ends(read):
    assert read('{"a":1}\n\n{"a":2}\n', "t.jsonl").index.tolist() == [1, 3]
    assert numbers(read('{"a":1}\r{"a":"2"}\r', "t.jsonl"), "a").tolist() == [1, 2]


def test_units_may_be_dashes_and_a_target_may_not_be_infinite(cli, tmp_path):
    (tmp_path / "t.csv").write_text("site,y,prediction\n-,EUR,-\na,1.5,1\nb,inf,2.5\nc,3,2\n")
    assert "line 4: 'y' holds 'inf'" in cli("evaluate", tmp_path / "t.csv").stderr
