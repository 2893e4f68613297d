"""A file as people save it gives what the clean file gives, or a message that settles it."""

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


@pytest.mark.parametrize("command", [TRAIN, PREDICT], ids=["train", "predict"])
@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (text(separator=":"), "--separator :"),
        (text().encode("mac_roman"), "--encoding mac_roman"),
        (text(cells(blank="-999")), "--na-value -999"),
        (text([NAMES[::-1], *cells()]), "--header 2"),
        (houses.workbook({"Old": [NAMES, *houses.houses(seed=1)], "New": cells()}), "--sheet new"),
    ],
    ids=["separator", "encoding", "stand-in", "header", "sheet"],
)
def test_flags_read_unusual_files(shell, expected, content, flags, command):
    shell.write("saved", content)
    assert predictions_after(shell, f"{command} {flags}") == expected
