"""A sheet of an Excel or OpenDocument workbook, as a grid of text."""

from typing import Any

import polars as pl

from lumenboost._errors import did_you_mean
from lumenboost.cli._console import listed, note
from lumenboost.cli._failures import DataError, UsageError
from lumenboost.cli._tables.layout import HEAD_ROWS, count_names, find_table, grid
from lumenboost.cli._tables.table import Request, Table, line_numbers
from lumenboost.cli._tables.text import name_key


def read_workbook(name: str, content: bytes, request: Request) -> Table:
    try:
        import fastexcel
    except ImportError:
        raise DataError(f"{name}: reading a workbook needs `pip install fastexcel`.") from None
    try:
        workbook = fastexcel.read_excel(content)
        if request.options.sheet is None:
            sheet = _choose_sheet(name, workbook, request)
        else:
            sheet = _named_sheet(name, workbook.sheet_names, request.options.sheet)
        text, numbers = _load(workbook, sheet, "string"), _load(workbook, sheet, "float")
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise DataError(f"{name} is damaged, or is not a workbook ({reason}).") from error
    if len(workbook.sheet_names) > 1:
        name = f"{name}, sheet {sheet!r}"
    if text.is_empty():
        raise DataError(f"{name} is empty.")
    columns = [_in_full(*pair) for pair in zip(text, numbers, strict=True)]
    grids = iter([grid(columns, line_numbers(1, text.height))])
    return find_table(Table(name, [], grids, request, is_workbook=True))


def _load(workbook: Any, sheet: str, dtype: str, n_rows: int | None = None) -> pl.DataFrame:
    loaded = workbook.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=n_rows, dtypes=dtype)
    return loaded.to_polars()


def _in_full(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Undo the library's rounding of numbers to nine decimals, and its dating of bare times."""
    was_rounded = text.cast(pl.Float64, strict=False) != numbers
    full = pl.when(was_rounded).then(numbers.cast(pl.String)).otherwise(text)
    return pl.select(full.str.strip_prefix("1899-12-31 ")).to_series()


def _find_sheet(sheets: list[str], wanted: str) -> str | None:
    for sheet in sheets:
        if name_key(sheet) == name_key(wanted):
            return sheet
    if wanted.isdecimal() and 1 <= int(wanted) <= len(sheets):
        return sheets[int(wanted) - 1]
    return None


def _named_sheet(name: str, sheets: list[str], wanted: str) -> str:
    if (sheet := _find_sheet(sheets, wanted)) is not None:
        return sheet
    advice = did_you_mean(wanted, sheets) or f" Its sheets are {listed(sheets, 12)}."
    raise UsageError(f"{name} has no sheet {wanted!r}.{advice}")


def _choose_sheet(name: str, workbook: Any, request: Request) -> str:
    """Choose the first sheet with the most expected column names, else the first with rows."""
    sheets = workbook.sheet_names
    if len(sheets) == 1:
        return sheets[0]
    merits = {}
    for sheet in sheets:
        head = _load(workbook, sheet, "string", HEAD_ROWS)
        names = max((count_names(row, request.expected) for row in head.iter_rows()), default=0)
        merits[sheet] = (names, head.width > 1 and head.height > 1)
    best = [sheet for sheet in sheets if merits[sheet] == max(merits.values())]
    earlier = request.trained_on.flags.sheet
    if len(best) > 1 and earlier and (sheet := _find_sheet(sheets, earlier) or "") in best:
        note(f"{name}: reading sheet {sheet!r}, as in training. --sheet picks another.")
        return sheet
    if len(best) > 1:
        note(f"{name}: reading sheet {best[0]!r}, not {listed(best[1:])}. --sheet picks another.")
    return best[0]
