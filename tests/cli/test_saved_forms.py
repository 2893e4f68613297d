"""A file as people save it gives what the clean file gives, or a message that settles it."""

import re
from datetime import datetime

import pytest

from lumenboost.cli._tables import table
from tests.support import houses
from tests.support.houses import FORMS, NAMES, cells, text, with_cell, with_row

TRAIN = "train saved --target price --id ref --output other.json -n 8 --holdout 0 -q"
PREDICT = "predict model.json saved"


@pytest.fixture(scope="module")
def expected(clean):
    return clean.run("predict model.json houses.csv").table()["prediction"].to_list()


def predictions_after(shell, command):
    result = shell.run(command)
    if command.startswith("train"):
        result = shell.run("predict other.json houses.csv")
    assert "warning" not in result.err
    return result.table()["prediction"].to_list()


def test_the_model_uses_every_column_so_that_any_misreading_shows(clean):
    features = clean.run("inspect model.json --json").json()["features"]
    assert [feature["name"] for feature in features] == NAMES[1:-1]
    assert all(feature["importance"] > 0 for feature in features)
    assert [feature["kind"] for feature in features] == [
        *("category", "number", "number", "datetime", "datetime", "boolean", "number")
    ]


@pytest.mark.parametrize("command", [TRAIN, PREDICT], ids=["train", "predict"])
@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_result(shell, expected, form, command):
    shell.write("saved", FORMS[form]())
    assert predictions_after(shell, command) == expected


def serial(value):
    moment = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
    return str((moment - datetime(1899, 12, 30)).total_seconds() / 86400)


@pytest.mark.parametrize(
    "content",
    [
        text(
            [[*reversed(row), "extra"] for row in cells()[:1]]
            + [[*r[::-1], 1] for r in cells()[1:]]
        ),
        text([row[:-1] for row in cells()]),
        text(cells(["garden"], lambda value: "Yes" if value else "no")),
        text(cells(["sold", "listed"], serial)),
        text(cells(["sold"], "{:%Y%m%d}".format)),
    ],
    ids=["reordered", "no target", "yes and no", "spreadsheet dates", "compact dates"],
)
def test_the_model_tells_how_to_read_a_column(shell, expected, content):
    shell.write("saved", content)
    assert predictions_after(shell, PREDICT) == expected


@pytest.mark.parametrize(
    "form",
    ["title rows", "line break in a cell", "utf-16 text export", "thousands points", "parquet"],
)
@pytest.mark.parametrize("command", [TRAIN, PREDICT], ids=["train", "predict"])
def test_small_batches_change_nothing(shell, expected, monkeypatch, form, command):
    monkeypatch.setattr(table, "BATCH_BYTES", 300)
    monkeypatch.setattr(table, "BATCH_CELLS", 40)
    monkeypatch.setattr("lumenboost.cli._tables.layout.HEAD_ROWS", 10)
    shell.write("saved", FORMS[form]())
    assert predictions_after(shell, command) == expected


def totals(label):
    sums = houses.frame().sum().row(0, named=True)
    return [
        label,
        *(sums[name] if name in ("area", "floor", "share", "price") else "" for name in NAMES[1:]),
    ]


# The content; what the message must mention; the flags that then give the clean result.
SETTLED = {
    "totals": (with_row(61, totals("Total")), ["line 62", "totals"], "--skip-lines 62"),
    "totals with no label": (with_row(61, totals("")), ["line 62", "sum of"], "--skip-lines 62"),
    "units": (
        with_row(1, ["", "", "m²", "", "", "", "", "%", "EUR"]),
        ["line 2", "units", "'m²'"],
        "--skip-lines 2",
    ),
    "stray word": (
        with_cell(10, "area", "unknown"),
        ["line 11", "'area'", "'unknown' is not a number"],
        "--na-value 'unknown'",
    ),
    "a word for every gap": (
        text(cells(blank="not measured")).replace("H000,not measured", "H000,"),
        ["line 2", "'area'", "is not a number"],
        "--na-value 'not measured'",
    ),
    "infinity": (with_cell(10, "area", "inf"), ["line 11", "infinite"], "--na-value 'inf'"),
    "unquoted separator": (
        with_row(7, [*cells()[7], "more"]),
        ["line 8", "'more'", "quotes"],
        "--skip-lines 8",
    ),
    "totals in a workbook": (
        houses.workbook({"Sales": [NAMES, *houses.houses(), totals("Grand Total")]}, top=2),
        ["row 64", "totals"],
        "--skip-lines 64",
    ),
}


@pytest.mark.parametrize("command", [TRAIN, PREDICT], ids=["train", "predict"])
@pytest.mark.parametrize("case", SETTLED)
def test_doubt_names_the_cause_the_place_and_the_flag(shell, expected, case, command):
    content, mentions, flags = SETTLED[case]
    shell.write("saved", content)
    assert shell.fails(command, 3, *mentions, flags).out == ""
    assert predictions_after(shell, f"{command} {flags}") == expected


UNUSUAL = {
    "separator": (text(separator=":"), "--separator :"),
    "encoding": (text().encode("mac_roman"), "--encoding mac_roman"),
    "wide encoding": (text().encode("utf-16-le"), "--encoding utf-16-le"),
    "stand-in": (text(cells(blank="-999")), "--na-value -999"),
    "header": (text([NAMES[::-1], *cells()]), "--header 2"),
    "sheet": (
        houses.workbook({"Old": [NAMES, *houses.houses(seed=1)], "New": cells()}),
        "--sheet new",
    ),
    "decimal": (FORMS["decimal comma"](), "--decimal comma"),
    "dates": (FORMS["day first"](), "--dates day-first"),
    "lines": (with_row(7, ["draft", *cells()[8][1:]]), "--skip-lines 8"),
}


@pytest.mark.parametrize("command", [TRAIN, PREDICT], ids=["train", "predict"])
@pytest.mark.parametrize("case", UNUSUAL)
def test_flags_read_unusual_files(shell, expected, case, command):
    content, flags = UNUSUAL[case]
    shell.write("saved", content)
    assert predictions_after(shell, f"{command} {flags}") == expected


@pytest.mark.parametrize("case", UNUSUAL)
def test_stored_flags_read_the_training_file_and_misread_no_other(shell, expected, case):
    content, flags = UNUSUAL[case]
    shell.write("saved", content)
    shell.run(f"{TRAIN} {flags}")
    assert predictions_after(shell, "predict other.json saved") == expected
    scores = shell.run("evaluate model.json houses.csv --json").json()
    assert shell.run("evaluate other.json saved --json").json() == scores
    assert (
        shell.run("explain other.json saved").out == shell.run("explain model.json houses.csv").out
    )
    for form in ("semicolons", "utf-16 text export", "title rows", "month first", "workbook"):
        shell.write("later", FORMS[form]())
        assert predictions_after(shell, "predict other.json later") == expected, form


def values(shell, arguments):
    rows = shell.run(f"explain other.json {arguments} --top 0 --json").json()
    return [{reason["feature"]: reason["value"] for reason in row["reasons"]} for row in rows]


def train_on(shell, content, flags):
    shell.write("saved", content)
    return shell.run(f"train saved -o other.json -n 2 --holdout 0 {flags}")


def test_stored_spellings_add_to_the_flags_and_yield_to_them(shell):
    flags = "-t y --na-value -9 --not-na NA --case-sensitive"
    train_on(shell, "x,c,y\n1,NA,1.5\n-9,a,2\n3,A,3\n", flags)
    shell.write("later", "x,c\n-9,NA\nlost,A\n")
    assert values(shell, "later --na-value lost") == [{"x": None, "c": "NA"}, {"x": None, "c": "A"}]
    first = values(shell, "later --na-value lost --na-value NA --not-na -9")[0]
    assert first == {"x": "-9", "c": None}
    assert shell.run("inspect other.json --json").json()["reading"] == {
        "na_value": ["-9"],
        "not_na": ["NA"],
        "case_sensitive": True,
    }


def test_a_stored_decimal_mark_settles_only_a_doubt_in_a_file_saved_alike(shell):
    train_on(shell, "x;z;y\n1,250;1;1\n2,500;2;5\n3,125;3;9\n", "-t y --decimal comma")
    for content, flags, value in [
        ("x;z\n1.250;1\n", "", "1250"),
        ("x;z\n1.250;1\n", "--decimal point", "1.25"),
        ("x;z\n1.250;0.5\n", "", "1.25"),
        ("x,z\n1.250,1\n", "", "1.25"),
    ]:
        shell.write("later", content)
        assert values(shell, f"later {flags}")[0]["x"] == value


def test_a_model_remembers_that_its_file_had_no_header(shell):
    train_on(shell, "1,10,1.5\n2,20,2\n3,30,4\n", "-t column_3 --header 0")
    assert len(values(shell, "saved")) == 3
    shell.write("later", "column_2,column_1\n10,1\n")
    assert values(shell, "later") == [{"column_1": "1", "column_2": "10"}]
    shell.write("later", "1,10\n")
    assert "matched from the left" in shell.run("predict other.json later").err


@pytest.mark.parametrize("year", ["{:02}", "19{:02}"])
def test_a_later_file_gets_the_century_of_training(shell, year):
    rows = [[f"3/14/{year.format(born)}", 125.5 - born] for born in range(20, 100)]
    train_on(
        shell, text([["born", "age"], *rows]), "-t age" + " --latest-year 2005" * (year[0] == "{")
    )
    shell.write("later", "born\n3/14/24\n")
    assert values(shell, "later") == [{"born": "1924-03-14"}]
    assert values(shell, "later --latest-year 2030") == [{"born": "2024-03-14"}]


def test_codes_keep_their_zeros_as_features_and_as_classes(shell):
    content = "zip,y\n" + "02134,01\n90210,02\n" * 10
    train_on(shell, content, "-t y")
    shell.write("later", "zip\n02134\n2134\n90210\n")
    assert [row["zip"] for row in values(shell, "later")] == ["02134", "02134", "90210"]
    result = shell.run("predict other.json later --json")
    assert [row["prediction"] for row in result.json()] == ["01", "01", "02"]
    assert "lost its leading zeros" in result.err
    result = train_on(shell, content, "-t y --numeric zip,y --json -q")
    assert (result.json()["features"][0]["kind"], result.json()["classes"]) == ("number", [1, 2])
    assert result.err == ""


def messy():
    grid = cells()
    for row, name, cell in [
        *((10, "area", "unknown"), (20, "area", "unknown"), (30, "area", "inf")),
        *((40, "floor", "roof"), (50, "sold", "soon")),
    ]:
        grid[row][NAMES.index(name)] = cell
    grid[25].append("more")
    return text([grid[0], ["", "", "m²", "", "", "", "", "%", "EUR"], *grid[1:], totals("Total")])


@pytest.mark.parametrize("command", [TRAIN, PREDICT, "evaluate model.json saved"])
@pytest.mark.parametrize("batch_bytes", [1500, 1 << 20])
def test_one_run_reports_every_fault_and_its_fixes_suffice(
    shell, monkeypatch, command, batch_bytes
):
    monkeypatch.setattr(table, "BATCH_BYTES", batch_bytes)
    monkeypatch.setattr("lumenboost.cli._tables.layout.HEAD_ROWS", 10)
    shell.write("saved", messy())
    result = shell.fails(
        command,
        3,
        "7 faults",
        "line 2 looks like a row of units",
        "line 12, column 'area': 'unknown' is not a number (also line 22)",
        "line 27: 'more' is in no named column",
        "line 32, column 'area': 'inf' is infinite",
        "line 42, column 'floor': 'roof' is not a number",
        "line 52, column 'sold': 'soon' is not a date",
        "line 63 looks like a row of totals",
    )
    assert result.out == ""
    fixes = re.findall(r"--na-value '\w+'|--skip-lines \d+(?:,\d+)+", result.err)
    shell.run(f"{command} {' '.join(fixes)}")


def test_doubts_and_bad_weights_are_reported_with_the_other_faults(shell):
    shell.write("saved", "x;d;w;y\n1,250;01/02/2024;1;1\n2;02/03/2024;-1;2\n3;03/04/2024;;3\n")
    command = "train saved -t y --weight w -o other.json"
    shell.fails(command, 3, "3 faults", "--decimal", "--dates", "--skip-lines 3,4")


def test_a_column_of_many_faults_is_cut_short(shell):
    cells = [f"word {row}" if row % 10 == 0 else row for row in range(1, 501)]
    shell.write("saved", text([["x", "y"], *zip(cells, range(500), strict=True)]))
    shell.fails("train saved -t y -o other.json", 3, "40 more faulty cells in column 'x'")
