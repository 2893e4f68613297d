"""Opens each format as a `Table`: CSV and workbooks as grids of text, Parquet with its types."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from lumenboost._data.disk.text_files import Rows, read_delimited_rows, split_cells, stripped
from lumenboost._errors import did_you_mean
from lumenboost.cli._console import listed, note, warning
from lumenboost.cli._failures import DataError, UsageError, blame
from lumenboost.cli._tables import table
from lumenboost.cli._tables.cells import name_key, usable_name
from lumenboost.cli._tables.layout import HEAD_ROWS, count_names, find_table
from lumenboost.cli._tables.table import Batch, Request, Table, line_numbers, marking_the_last

# In order of preference: a comma is the likeliest to stand inside cells.
_SEPARATORS = "\t;|,"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n?', re.IGNORECASE)
_SAMPLE_LINES = 200


_PANDAS_INDEX = "__index_level_0__"


def read_delimited(name: str, stream: TextIO, request: Request) -> Table:
    lines = stream.readlines(table.BATCH_BYTES)
    declared = _SEPARATOR_LINE.fullmatch(lines[0]) if lines else None
    if declared:
        lines[0] = "\n"
    stated = request.options.delimiter or (declared and declared[1])
    separator = stated or _choose_separator(lines, request)
    grids = _grids(name, read_delimited_rows(stream, separator, table.BATCH_BYTES, lines))
    return find_table(Table(name, [], grids, request, separator))


def _choose_separator(lines: list[str], request: Request) -> str:
    """Return the separator that cuts the most lines into the same number of cells."""
    sample = [line for line in lines[:_SAMPLE_LINES] if line.strip()]

    def regularity(separator: str) -> int:
        widths = Counter(len(row) for row in split_cells(sample, separator) if len(row) > 1)
        return max(widths.values(), default=0)

    def merit(separator: str) -> tuple[int, int]:
        names = (count_names(row, request.expected) for row in split_cells(sample, separator))
        return max(names, default=0), regularity(separator)

    best = max(_SEPARATORS, key=regularity)
    earlier = request.trained_on.separator
    if earlier not in (None, best):
        best = max(f"{earlier}{best}", key=merit)
    return best if regularity(best) else ","


def _grids(name: str, chunks: Iterator[Rows]) -> Iterator[Batch]:
    has_warned = False
    with blame(DataError, name):
        for rows in chunks:
            has_warned = has_warned or _warn_of_short_row(name, rows)
            yield Batch(rows.cells, rows.lines)


def _warn_of_short_row(name: str, rows: Rows) -> bool:
    """Rows above the first of the usual width may be titles, and single cells footnotes."""
    widths = rows.widths.filter(rows.widths > 1)
    if widths.n_unique() < 2:
        return False
    usual = Counter(widths).most_common(1)[0][0]
    in_table = rows.lines[0] > 1
    for width, line in zip(rows.widths, rows.lines, strict=True):
        if in_table and 1 < width < usual:
            warning(
                f"{name}, line {line}: {width} cells where most rows have {usual}. "
                f"The last are taken as missing; --skip-lines {line} leaves the row out."
            )
            return True
        in_table = in_table or width == usual
    return False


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
    columns = {str(i): _in_full(*pair) for i, pair in enumerate(zip(text, numbers, strict=True))}
    grids = iter([Batch(stripped(pl.DataFrame(columns)), line_numbers(1, text.height))])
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


def read_parquet(name: str, path: Path, request: Request) -> Table:
    rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    try:
        columns = list(map(usable_name, rows.collect_schema().names()))
    except pl.exceptions.PolarsError as error:
        raise _damaged(name, error) from error
    skipped = request.options.skipped()
    kept = (batch.without_lines(skipped) for batch in _slices(name, rows, columns))
    row_numbers = _PANDAS_INDEX if _PANDAS_INDEX in columns else None
    return Table(name, columns, marking_the_last(kept, name), request, row_numbers=row_numbers)


def _slices(name: str, rows: pl.LazyFrame, columns: list[str]) -> Iterator[Batch]:
    size = max(1, table.BATCH_CELLS // max(1, len(columns)))
    start = 0
    try:
        while (cells := rows.slice(start, size).collect()).height:
            cells.columns = columns
            yield Batch(cells, line_numbers(start + 1, cells.height))
            start += size
    except pl.exceptions.PolarsError as error:
        raise _damaged(name, error) from error


def _damaged(name: str, error: Exception) -> DataError:
    return DataError(f"{name} is a damaged Parquet file ({str(error).splitlines()[0]}).")
