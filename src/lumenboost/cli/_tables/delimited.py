"""CSV and its relatives, as a grid of text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import TextIO

import polars as pl

from lumenboost.cli._console import warning
from lumenboost.cli._failures import DataError
from lumenboost.cli._tables import table
from lumenboost.cli._tables.layout import count_names, find_table, grid
from lumenboost.cli._tables.table import Batch, Request, Table, line_numbers

# In order of preference: a comma is the likeliest to stand inside cells.
_SEPARATORS = "\t;|,"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n?', re.IGNORECASE)
_SAMPLE_LINES = 200
_LONGEST_CELL = 1 << 24


def read_delimited(name: str, stream: TextIO, request: Request) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines = stream.readlines(table.BATCH_BYTES)
    declared = _SEPARATOR_LINE.fullmatch(lines[0]) if lines else None
    if declared:
        lines[0] = "\n"
    stated = request.options.delimiter or (declared and declared[1])
    separator = stated or _choose_separator(lines, request)
    grids = _Splitter(name, stream, separator).grids(lines)
    return find_table(Table(name, [], grids, request, separator))


def _choose_separator(lines: list[str], request: Request) -> str:
    """Return the separator that cuts the most lines into the same number of cells."""
    sample = [line for line in lines[:_SAMPLE_LINES] if line.strip()]

    def regularity(separator: str) -> int:
        widths = Counter(len(row) for row in _reader(sample, separator) if len(row) > 1)
        return max(widths.values(), default=0)

    def merit(separator: str) -> tuple[int, int]:
        names = (count_names(row, request.expected) for row in _reader(sample, separator))
        return max(names, default=0), regularity(separator)

    best = max(_SEPARATORS, key=regularity)
    earlier = request.trained_on.separator
    if earlier not in (None, best):
        best = max(f"{earlier}{best}", key=merit)
    return best if regularity(best) else ","


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


class _Splitter:
    """Cuts lines into cells: by Polars where each line is one regular row, else by `csv`.

    Polars is several times faster. `csv` takes rows of any length, quotes in odd places and line
    breaks inside cells, and keeps count of the lines.
    """

    def __init__(self, name: str, stream: TextIO, separator: str) -> None:
        self._name, self._stream, self._separator = name, stream, separator
        self._next_line = 1
        self._has_warned = False

    def grids(self, lines: list[str]) -> Iterator[Batch]:
        while lines:
            series = pl.Series(lines)
            regular = self._are_regular(series)
            yield self._split_regular(series) if regular else self._split_any(lines)
            lines = self._stream.readlines(table.BATCH_BYTES)

    def _are_regular(self, lines: pl.Series) -> bool:
        if self._separator not in _SEPARATORS:
            return False
        if lines.str.contains('"', literal=True).any():
            separator = f"[{self._separator}]"
            cell = f'(?:"(?:[^"]|"")*"|[^"{self._separator}]*)'
            if not lines.str.contains(f"^{cell}(?:{separator}{cell})*\n?$").all():
                return False
            lines = lines.str.replace_all('"[^"]*"', "")
        counts = lines.str.count_matches(self._separator, literal=True)
        return counts[0] > 0 and counts.n_unique() == 1

    def _split_regular(self, lines: pl.Series) -> Batch:
        cells = pl.read_csv(
            ("\n" + lines.str.join("")).cast(pl.Binary).item(),
            skip_lines=1,  # Polars would take data that starts like a gzip or zlib file for one.
            has_header=False,
            separator=self._separator,
            infer_schema=False,
        )
        numbers = line_numbers(self._next_line, len(lines))
        self._next_line += len(lines)
        edge, space = f'[{self._separator}"]', rf"[\s&&[^\n{self._separator}]]"
        padding = f'(?:^|{edge}){space}|{space}(?:{edge}|\n|$)|""'
        return grid(cells.get_columns(), numbers, is_padded=lines.str.contains(padding).any())

    def _split_any(self, lines: list[str]) -> Batch:
        rows, numbers = [], []
        end = self._next_line + len(lines)
        # A quoted cell may run on past `lines`, into the stream.
        reader = _reader(self._counting(chain(lines, self._stream)), self._separator)
        while self._next_line < end:
            numbers.append(self._next_line)
            try:
                rows.append(next(reader))
            except (csv.Error, EOFError):
                place = f"{self._name}, line {numbers[-1]}"
                raise DataError(f"{place}: a cell opens a quote that is never closed.") from None
        self._warn_of_short_rows(rows, numbers)
        columns = [pl.Series(column, dtype=pl.String) for column in zip_longest(*rows)]
        return grid(columns or [pl.Series([""] * len(rows))], pl.Series(numbers))

    def _counting(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            self._next_line += 1
            yield line
        raise EOFError  # Only an open quote makes the reader ask for more than there is.

    def _warn_of_short_rows(self, rows: list[list[str]], numbers: list[int]) -> None:
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if self._has_warned or not widths:
            return
        usual = widths.most_common(1)[0][0]
        in_table = numbers[0] > 1
        for row, line in zip(rows, numbers, strict=True):
            if in_table and 1 < len(row) < usual:
                self._has_warned = True
                warning(
                    f"{self._name}, line {line}: {len(row)} cells where most rows have {usual}. "
                    f"The last are taken as missing; --skip-lines {line} leaves the row out."
                )
                return
            in_table = in_table or len(row) == usual
