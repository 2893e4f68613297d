"""A small table of houses, and the ways in which people save it."""

import csv
import gzip
import io
import random
import re
import unicodedata
from datetime import date, datetime, timedelta

import polars as pl

CITIES = {"Zürich": 900, "São Paulo": 200, "New York, NY": 700, "Oslo": 500}
NAMES = ["ref", "home city", "area", "floor", "sold", "listed", "garden", "share", "price"]


def houses(count=60, seed=0):
    """Return rows of typed values. Every column but `ref` moves the price."""
    rng = random.Random(seed)
    rows = []
    for index in range(count):
        city, area = rng.choice(list(CITIES)), round(rng.uniform(20, 2000), 2)
        floor, days, share = rng.randint(-2, 7), rng.randint(0, 600), rng.randint(1, 999) / 1000
        sold = date(2023, 1, 1) + timedelta(days)
        listed = datetime(2022, 1, 1) + timedelta(minutes=rng.randint(0, 500_000))
        garden = rng.random() < 0.5
        price = CITIES[city] + area / 3 + 60 * floor + days + 400 * (garden + share)
        price += 50 * listed.month
        rows.append(
            [
                *(f"H{index:03}", city if index % 11 else None, area if index % 9 else None),
                *(floor, sold, listed, garden, share, round(100 * price)),
            ]
        )
    return rows


def plain(value):
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else value.isoformat() if isinstance(value, date) else str(value)


def cells(columns=(), write=plain, blank=""):
    """Return the table as text, with the values in `columns` spelt by `write`."""

    def spell(name, value):
        return blank if value is None else (write if name in columns else plain)(value)

    return [NAMES] + [list(map(spell, NAMES, row)) for row in houses()]


def text(grid=None, separator=",", **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator="\n", **dialect).writerows(
        grid or cells()
    )
    return buffer.getvalue()


def frame():
    return pl.DataFrame(houses(), schema=NAMES, orient="row")


def price_band(*names):
    """Return an expression that names equal bands of the price, cheapest first."""
    band = (pl.col("price").rank("ordinal") - 1) * len(names) // pl.len()
    return band.replace_strict(dict(enumerate(names))).alias("price")


def parquet(table):
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()


def workbook(sheets, top=0, left=0):
    import xlsxwriter

    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(top + index, left, row)
    return buffer.getvalue()


def with_header(names):
    return text([names, *cells()[1:]])


def with_row(position, row):
    grid = cells()
    return text([*grid[:position], row, *grid[position:]])


def with_cell(row, column, value):
    grid = cells()
    grid[row][NAMES.index(column)] = value
    return text(grid)


def numbers(write, separator=","):
    return text(cells(["area", "share", "price"], write), separator)


def dates(day, time=" %H:%M"):
    def write(value):
        return value.strftime(day + time if isinstance(value, datetime) else day)

    return text(cells(["sold", "listed"], write))


def grouped(value, thousands, decimal):
    return f"{value:,}".translate({ord(","): thousands, ord("."): decimal})


def quoted_with_spaces():
    return "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in cells())


def alternating_case():
    grid = cells()
    for index, row in enumerate(grid[1:]):
        row[1] = (str.upper, str.lower, " {} ".format)[index % 3](row[1])
    return text(grid)


_TYPED = [NAMES, *houses()]
_TITLE = [["Sales, 2023 and 2024"], ["Exported by", "the office"], []]

# Each gives text (saved as UTF-8) or bytes, and must be read just as the clean CSV is.
FORMS = {
    "semicolons": lambda: text(separator=";"),
    "tabs": lambda: text(separator="\t"),
    "bars": lambda: text(separator="|"),
    "sep line": lambda: "sep=;\n" + text(separator=";"),
    "all quoted": lambda: text(quoting=csv.QUOTE_ALL),
    "space after separator": quoted_with_spaces,
    "trailing separator": lambda: text().replace("\n", ",\n"),
    "utf-8 mark": lambda: text(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "utf-16 text export": lambda: text(separator="\t").replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": lambda: text().encode("cp1252"),
    "decomposed accents": lambda: unicodedata.normalize("NFD", text()),
    "no-break spaces": lambda: text().replace(" ", "\xa0"),
    "crlf": lambda: text().replace("\n", "\r\n"),
    "cr": lambda: text().replace("\n", "\r"),
    "mixed line ends": lambda: text().replace("\n", "\r\n", 20).rstrip(),
    "title rows": lambda: text(_TITLE + cells()),
    "padded title rows": lambda: text([[*row, *[""] * (9 - len(row))] for row in _TITLE + cells()]),
    "group names above": lambda: text([["House", "", "", "", "Sale", "", "", "", ""], *cells()]),
    "blank rows": lambda: with_row(5, []) + "  \n,,,,,,,,\n\n",
    "footnote": lambda: text() + "\n(60 rows affected)\n",
    "code fence": lambda: f"```csv\n{text()}```\n",
    "repeated header": lambda: with_row(30, NAMES),
    "row numbers": lambda: text(
        [[index - 1 if index else "", *row] for index, row in enumerate(cells())]
    ),
    "padded header": lambda: with_header([f" {name} " for name in NAMES]),
    "upper-case header": lambda: with_header([name.upper().replace(" ", "_") for name in NAMES]),
    "cased and padded values": alternating_case,
    "line break in a cell": lambda: text().replace("New York, NY", "New York,\nNY"),
    "excel booleans": lambda: text(cells(["garden"], lambda value: str(value).upper())),
    **{
        f"missing as {blank}": lambda blank=blank: text(cells(blank=blank))
        for blank in ("NA", "#N/A", "null", "NaN", "-", "None", "?")
    },
    "decimal comma": lambda: numbers(lambda value: grouped(value, "", ","), ";"),
    "quoted decimal comma": lambda: numbers(lambda value: grouped(value, "", ",")),
    "thousands commas": lambda: numbers(lambda value: grouped(value, ",", ".")),
    "thousands points": lambda: numbers(lambda value: grouped(value, ".", ","), ";"),
    "thousands spaces": lambda: numbers(lambda value: grouped(value, "\u202f", ","), ";"),
    "thousands apostrophes": lambda: numbers(lambda value: grouped(value, "'", "."), ";"),
    "exponents": lambda: numbers("{:.9E}".format),
    "whole numbers with a point": lambda: text(cells(["floor", "price"], "{:.1f}".format)),
    "typographic minus": lambda: text(cells(["floor"], lambda value: str(value).replace("-", "−"))),
    "brackets": lambda: text(cells(["floor"], lambda value: re.sub("-(.)", r"(\1)", str(value)))),
    "trailing minus": lambda: text(cells(["floor"], lambda v: re.sub("-(.)", r"\1-", str(v)))),
    "currency": lambda: text(cells(["price"], "${:,.2f}".format)),
    "units": lambda: text(cells(["area"], "{} m²".format)),
    "percentages": lambda: text(cells(["share"], "{:.1%}".format)),
    "day first": lambda: dates("%d/%m/%Y"),
    "month first": lambda: dates("%m/%d/%y", " %I:%M %p"),
    "dates with points": lambda: dates("%d.%m.%Y"),
    "year first": lambda: dates("%Y/%m/%d", " %H:%M:%S.000"),
    "short month names": lambda: dates("%d-%b-%y"),
    "long month names": lambda: dates("%A, %B %d, %Y"),
    "time zones": lambda: text(
        cells(["listed"], lambda value: f"{value + timedelta(hours=5.5):%Y-%m-%dT%H:%M}+05:30")
    ),
    "gzip": lambda: gzip.compress(text().encode()),
    "parquet": lambda: parquet(frame()),
    "parquet of text": lambda: parquet(pl.read_csv(text().encode(), infer_schema_length=0)),
    "parquet of categories": lambda: parquet(frame().cast({"home city": pl.Categorical})),
    "gzipped parquet": lambda: gzip.compress(parquet(frame())),
    "workbook": lambda: workbook({"Sales": _TYPED}),
    "workbook of text": lambda: workbook({"Sales": cells()}),
    "gzipped workbook": lambda: gzip.compress(workbook({"Sales": _TYPED})),
    "workbook with notes and a title": lambda: workbook(
        {"Notes": [["About", "this"], ["Made", "today"]], "Sales": _TITLE + _TYPED}, top=1, left=2
    ),
}
