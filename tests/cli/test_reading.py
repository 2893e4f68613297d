"""The values that the readers give, and the places that their messages name."""

import csv
import gzip
import io
import random
import re
from datetime import date, datetime, time

import polars as pl
import pytest

from lumenboost.cli._failures import DataError
from lumenboost.cli._read_options import ReadOptions
from lumenboost.cli._tables import files, table
from lumenboost.cli._tables.columns import ColumnType, TableReader
from lumenboost.cli._tables.inference import infer_feature_kind
from tests.support import houses


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "file"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with files.open_table(path, ReadOptions(**options)) as opened:
            batch = opened.read_all()
            kinds = {name: infer_feature_kind(batch.cells[name], opened) for name in opened.columns}
            types = {name: ColumnType(kind) for name, kind in kinds.items() if kind}
            return TableReader(opened, types, training=True).read(batch).to_dict(as_series=False)

    return read


def column(values, separator=","):
    return houses.text([["x", "n"], *([value, 1] for value in values)], separator)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1.234", "0.125"], [1.234, 0.125]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["($1,200.50)", "$(3)", "-$4", "$-5"], [-1200.5, -3, -4, -5]),
        (["12,3 %", "1 %"], [0.123, 0.01]),
        (["１２．５", "+.5", "5."], [12.5, 0.5, 5]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["5 kg", "7.5 KG", "6 kg"], [5, 7.5, 6]),
    ],
)
def test_numbers(read, cells, values):
    assert read(column(cells, ";"))["x"] == values


@pytest.mark.parametrize(
    "cells", [["2WD", "4WD"], ["A1", "B2"], ["1.2.10", "1.3.11"], ["1st", "2nd"]]
)
def test_names_with_digits_stay_names(read, cells):
    assert read(column(cells))["x"] == cells


@pytest.mark.parametrize(("cell", "separator"), [("1,250", ";"), ("1.250", ";"), ("1,250", "\t")])
def test_an_unproven_decimal_mark_is_asked_for(read, cell, separator):
    content = column(["7", cell], separator)
    with pytest.raises(DataError, match=r"line 3, column 'x'.*--decimal point.*--decimal comma"):
        read(content)
    both = {read(content, decimal=mark)["x"][1] for mark in ("point", "comma")}
    assert both == {1.25, 1250}


def test_another_column_can_prove_the_decimal_mark(read):
    assert read("x;y\n1.250;0,5\n2.000;3\n") == {"x": [1250, 2000], "y": [0.5, 3]}


@pytest.mark.parametrize(
    ("stray", "message"),
    [("2,5", "not a number"), ("3 kg", "has a unit"), ("5%", "has a unit"), ("1e39", "too large")],
)
def test_one_odd_number_is_refused(read, stray, message):
    with pytest.raises(DataError, match=f"line 4, column 'x'.*{message}"):
        read(column(["1.5", "2.25", stray, "4.5", "6.5", "7.5"]))


def test_mixed_units_are_refused(read):
    with pytest.raises(DataError, match=r"line 3, column 'x': '300 g' is not in kg"):
        read(column(["1 kg", "300 g", "2 kg"]))


@pytest.mark.parametrize(
    ("one", "several"),
    [("month", "Months"), ("inch", "inches"), ("foot", "feet"), ("lb.", "lbs"), ("city", "cities")],
)
def test_a_unit_may_be_singular_or_plural(read, capsys, one, several):
    assert read(column([f"1 {one}", f"2 {several}", f"36 {several}"]))["x"] == [1, 2, 36]
    assert f"without {several!r} or {one!r}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("odd", "usual"), [("year", "months"), ("m", "ms"), ("mil", "miles"), ("ton", "tonnes")]
)
def test_another_unit_is_not_taken_for_the_singular(read, odd, usual):
    with pytest.raises(DataError, match=f"line 2, column 'x': '1 {odd}' is not in {usual}"):
        read(column([f"1 {odd}", f"2 {usual}", f"36 {usual}"]))


@pytest.mark.parametrize(
    "cells",
    [["02134", "90210"], ["007", "12", "150"], ["1E5", "237"], ["+442079460000", "+12025550143"]],
)
def test_evident_codes_are_categories_with_a_note(read, capsys, cells):
    assert read(column(cells))["x"] == cells
    assert "--numeric 'x'" in capsys.readouterr().err


def test_one_leading_zero_is_found_in_a_long_column(read):
    cells = [str(number) for number in range(10_000, 40_000)]
    cells[12_345] = "02134"
    assert read(column(cells))["x"] == cells


@pytest.mark.parametrize(
    "cells",
    [["2025550143", "2025550188"], ["4111111111111111111", "378282246310005"], ["1E5", "7"]],
)
def test_possible_codes_are_numbers_with_a_note(read, capsys, cells):
    assert read(column(cells))["x"] == pytest.approx(list(map(float, cells)))
    assert "--categorical 'x'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "cells", [["0", "10"], ["007.5", "012"], ["1e5", "237"], ["1E+05", "25000"], ["+5", "+7"]]
)
def test_quantities_get_no_note(read, capsys, cells):
    assert read(column(cells))["x"] == list(map(float, cells))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "offsets",
    [[-64], range(-96, -17), [-2, 8], [-6, 10, 24]],
    ids=["one", "births", "due", "bonds"],
)
def test_two_digit_years_are_kept_near_today_and_together(read, capsys, offsets):
    years = [date.today().year + offset for offset in offsets]
    days = read(column([f"3/14/{year % 100:02}" for year in years]))["x"]
    assert days == [datetime(year, 3, 14) for year in years]
    assert re.search(r"column 'x', two-digit years.*--latest-year", capsys.readouterr().err)


def test_a_flag_sets_the_century(read):
    days = read(column(["3/14/62", "14 Mar 63", "3/14/2001"]), latest_year=1962)["x"]
    assert [day.year for day in days] == [1962, 1863, 2001]


def test_a_stray_that_inference_does_not_sample_is_still_found(read):
    cells = [*range(30_000)]
    cells[12_345] = "oops"
    with pytest.raises(DataError, match=r"line 12347, column 'x': 'oops'.*--categorical 'x'"):
        read(column(cells))


def test_a_real_mixture_becomes_categories_with_a_warning(read, capsys):
    cells = ["113803", "PC 17599", "373450", "A/5 21171", "330877", "STON/O2"]
    assert read(column(cells))["x"] == cells
    assert "--categorical 'x'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("2024-02-29T23:59:59.5Z", datetime(2024, 2, 29, 23, 59, 59, 500_000)),
        ("2024-03-01 00:30-0100", datetime(2024, 3, 1, 1, 30)),
        ("01.02.2024", datetime(2024, 2, 1)),
        ("Sept 3rd, 1999 12:05 AM", datetime(1999, 9, 3, 0, 5)),
        ("3 May 70 12:05pm", datetime(1970, 5, 3, 12, 5)),
        ("9:30 PM", time(21, 30)),
    ],
)
def test_dates_and_times(read, cell, value):
    assert read(column([cell, ""]))["x"] == [value, None]


def test_day_or_month_first_is_asked_for_unless_some_date_tells(read):
    content = column(["03/03/2024", "01/02/2024"])
    with pytest.raises(DataError, match=r"line 3, column 'x'.*01 February or 02 January.*--dates"):
        read(content)
    assert read(content, dates="month-first")["x"][1] == datetime(2024, 1, 2)
    assert read("x,y\n01/02/2024,13/02/2024\n")["x"] == [datetime(2024, 2, 1)]


@pytest.mark.parametrize("stray", ["12/25/2024", "31/02/2024"])
def test_a_date_that_does_not_fit_is_refused(read, stray):
    with pytest.raises(DataError, match=f"line 7, column 'x': '{stray}' is not a date"):
        read(column([*(f"{day}/01/2024" for day in range(20, 25)), stray]))


def test_flags_keep_what_only_looks_wrong(read):
    content = "country,n\nNA,1\nna,2\nFR,3\nTotal,4\n"
    kept = read(content, not_na=["NA"], keep_lines="5", case_sensitive=True)
    assert kept["country"] == ["NA", "na", "FR", "Total"]


def test_total_as_a_usual_value_is_data(read):
    assert read("sex,n\nMale,1\nTotal,2\nMale,3\nTotal,5\n")["n"] == [1, 2, 3, 5]


def test_chance_does_not_make_a_row_of_totals(read):
    assert len(read(column([1, -1] * 10 + [1, 1]))["x"]) == 22
    assert read(column(["Good", "Poor", "Average"]))["x"][-1] == "Average"


def test_rows_that_are_left_out_are_remarked_on(read, capsys):
    assert read("Title\n\na,b,c\n1,2,3\n,,\n4,5,6\n\nSource: us\n")["a"] == [1, 4]
    remarks = capsys.readouterr().err
    for remark in ("line 3 is taken for the header", "line 5 is blank", "line 8: 'Source: us'"):
        assert remark in remarks


def test_a_flag_that_cannot_apply_is_remarked_on(read, capsys):
    read("a,b\n1,2\n", sheet="Sales")
    assert "--sheet has no effect" in capsys.readouterr().err


def test_a_file_with_no_header_is_asked_about(read):
    with pytest.raises(DataError, match=r"line 1.*--header 0"):
        read("1,2\n3,4\n")
    assert read("1,2\n3,4\n", header=0) == {"column_1": [1, 3], "column_2": [2, 4]}
    assert read("2019,2020\n3,4\n", header=1) == {"2019": [3], "2020": [4]}


def test_odd_headers(read):
    assert list(read("a,a,,^b.*$,*\n1,2,3,4,5\n")) == ["a", "a_2", "column_3", "^b.*$_", "*_"]


def test_a_short_row_is_padded_with_a_warning(read, capsys):
    assert read("a,b,c\n1,2,3\n4,5\n6,7,8\n")["c"] == [3, None, 8]
    assert "line 3: 2 cells" in capsys.readouterr().err


def test_a_workbook_keeps_every_digit_and_bare_times(read):
    rows = [["x", "at"], [1.23456789012e-12, time(3, 4)], [0.1234567890123, time(15, 0)]]
    assert read(houses.workbook({"Data": rows})) == {
        "x": [1.23456789012e-12, 0.1234567890123],
        "at": [time(3, 4), time(15, 0)],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n", "no rows"),
        (b'a,b\n1,2\n3,"x\n4,5\n', "line 3.*never closed"),
        (gzip.compress(houses.text().encode())[:-30], "damaged gzip"),
        (houses.parquet(houses.frame())[:-30], "damaged Parquet"),
        (houses.workbook({"Data": houses.cells()})[:-30], "not a workbook"),
        (random.Random(0).randbytes(2000), "is not CSV"),
        (houses.parquet(pl.DataFrame({"x": [[1], [2]]})), "--drop 'x'"),
    ],
    ids=["empty", "header", "quote", "gzip", "parquet", "workbook", "binary", "lists"],
)
def test_unusable_files(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["café", "€", "m²±½", "“ÄÖÜ”"])
@pytest.mark.parametrize("head_bytes", [20, 22, 1 << 20])
def test_the_usual_encodings_need_no_flag(read, monkeypatch, encoding, word, head_bytes):
    monkeypatch.setattr(files, "_HEAD_BYTES", head_bytes)
    cells = [word * 9, "plain", word * 9]
    assert read(column(cells).encode(encoding))["x"] == cells


def test_utf_16_without_a_mark_is_asked_about(read):
    with pytest.raises(DataError, match="give its --encoding"):
        read(column(["café", "tea"]).encode("utf-16-le"))


def test_an_encoding_that_shows_late_is_asked_for(read, monkeypatch):
    monkeypatch.setattr(files, "_HEAD_BYTES", 20_000)
    content = column(["plain text"] * 4000 + ["café"]).encode("cp1252")
    with pytest.raises(DataError, match="--encoding cp1252"):
        read(content)
    assert read(content, encoding="cp1252")["x"][-1] == "café"


@pytest.mark.parametrize("seed", range(12))
def test_cells_and_lines_are_those_of_the_csv_module(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(table, "BATCH_BYTES", rng.choice([30, 200, 10_000]))
    pieces = ["x", "é", "1", ",", '"', ";", " y"] + ["\n"] * (seed % 2)
    rows = [
        [f"k{''.join(rng.choices(pieces, k=rng.randrange(3)))}z" for _ in "abc"] for _ in range(150)
    ]
    content = houses.text([["a", "b", "c"], *rows], quoting=rng.choice([0, csv.QUOTE_ALL]))
    (tmp_path / "file").write_text(content, encoding="utf-8")
    reader = csv.reader(io.StringIO(content))
    starts = [reader.line_num + 1 for _ in reader][:-1]
    with files.open_table(tmp_path / "file", ReadOptions(separator=",")) as opened:
        batch = opened.read_all()
    assert list(map(list, batch.cells.rows())) == rows
    assert batch.lines.to_list() == starts
