"""Finds the table in a grid of text: its header, and the rows around it that are not data."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from lumenboost.cli._console import listed, note, warning
from lumenboost.cli._failures import DataError
from lumenboost.cli._tables.cells import MissingValues, are_numbers, name_key, tidy, usable_name
from lumenboost.cli._tables.table import (
    FILE_STEP,
    MOST_PER_COLUMN,
    Batch,
    Table,
    concatenate,
    marking_the_last,
)

HEAD_ROWS = 100
_TAIL_ROWS = 10
_TOTALS_LABEL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum)( [(:].*|:)?"
    r"|summe|gesamt(summe|ergebnis)?|totale|totaal|total général|suma|итого|合計|合计",
    re.IGNORECASE,
)


def _without_blank_rows(batch: Batch, blanks_out: list[int]) -> Batch:
    """Leave out blank rows, and add the first few of their lines to `blanks_out`."""
    if not all(column.has_nulls() for column in batch.cells.iter_columns()):
        return batch
    is_filled = _filled_counts(batch.cells) > 0
    blanks_out.extend(batch.lines.filter(~is_filled).head(max(0, HEAD_ROWS - len(blanks_out))))
    return batch.filter(is_filled)


def _filled_counts(cells: pl.DataFrame) -> pl.Series:
    return cells.select(pl.sum_horizontal(pl.all().is_not_null())).to_series()


def find_table(sheet: Table) -> Table:
    """Name the columns of a `sheet` of grids."""
    skipped = sheet.options.skipped()
    blanks: list[int] = []
    grids = (_without_blank_rows(batch.without_lines(skipped), blanks) for batch in sheet.batches)
    first = _first_rows(grids, sheet)
    line = _header_line(first, sheet)
    header = _header_cells(first, line, sheet)
    body = first.filter(first.lines > line)
    names = _name_columns(header, body.cells, sheet)
    sheet = replace(sheet, columns=list(names.values()), header_line=line or None)
    if line and header[0] is None and "0" in names:
        sheet = replace(sheet, row_numbers=names["0"])
    named = (_with_names(batch, names, sheet) for batch in chain([body], grids))
    return replace(sheet, batches=_data_rows(marking_the_last(named, sheet.name), sheet, blanks))


def _first_rows(grids: Iterator[Batch], sheet: Table) -> Batch:
    """Return the first grids as one that reaches well past the header."""
    taken: list[Batch] = []
    for batch in filter(len, grids):
        taken.append(batch)
        if (
            batch.lines[-1]
            > (sheet.options.header or sheet.request.trained_on.flags.header or 0) + HEAD_ROWS
        ):
            break
    if not taken:
        raise DataError(f"{sheet.name} is empty.")
    return concatenate(taken)


def count_names(row: Iterable[str | None], expected: Iterable[str]) -> int:
    return len({name_key(cell) for cell in row if cell} & set(map(name_key, expected)))


def _header_line(first: Batch, sheet: Table) -> int:
    """Return the line that has the names, or 0. Training's holds unless another has more names."""
    if sheet.options.header is not None:
        return sheet.options.header
    expected, trained_on = sheet.request.expected, sheet.request.trained_on
    row, earlier = _header_row(first.cells.head(HEAD_ROWS), expected), trained_on.flags.header
    n_names = count_names(first.cells.row(row), expected)
    if earlier == 0 and not n_names:
        note(f"{sheet.name} is taken to have no header, as in training. --header changes that.")
        if first.cells.width != trained_on.n_columns:
            warning(
                f"{sheet.name} has {first.cells.width} columns and the training file had "
                f"{trained_on.n_columns}. They are matched from the left."
            )
        return 0
    same = _row_at(first, earlier) if earlier else None
    is_as_before = same is not None and count_names(first.cells.row(same), expected) >= n_names > 0
    if same is not None and is_as_before:
        row = same
    line = first.lines[row]
    if not is_as_before and are_numbers(pl.Series(first.cells.row(row)).drop_nulls()).all():
        raise DataError(
            f"{sheet.place(line)}: numbers where the column names should be. Give --header 0 if "
            f"the file has no names, or --header {line} if these are the names."
        )
    if row:
        note(f"{sheet.place(line)} is taken for the header; what is above it is left out.")
    return line


def _header_row(head: pl.DataFrame, expected: Iterable[str]) -> int:
    """Choose, of the rows that are wide enough, the first with the most `expected` names."""
    filled = _filled_counts(head).to_list()
    width = sorted(filled)[len(filled) * 3 // 4]

    def merit(row: int) -> tuple[int, bool]:
        return count_names(head.row(row), expected), 2 * filled[row] > width

    return max((row for row in range(len(filled)) if 2 * filled[row] >= width), key=merit)


def _row_at(batch: Batch, line: int) -> int | None:
    return next(iter((batch.lines == line).arg_true()), None)


def _header_cells(first: Batch, line: int, sheet: Table) -> Sequence[str | None]:
    if line == 0:
        return [None] * first.cells.width
    row = _row_at(first, line)
    if row is None:
        raise DataError(f"{sheet.place(line)}: --header points at an empty line.")
    return first.cells.row(row)


def _name_columns(header: Sequence[str | None], body: pl.DataFrame, sheet: Table) -> dict[str, str]:
    """Return the names by position, leaving out columns that have neither name nor data."""
    last_named = max((index for index, cell in enumerate(header) if cell), default=len(header))
    names: dict[str, str] = {}
    taken = set()
    for index, (cell, column) in enumerate(zip(header, body.iter_columns(), strict=True)):
        # In a text file, cells beyond the last name are not a column but a row cut wrongly.
        is_overflow = index > last_named and not sheet.is_workbook
        if cell is None and (is_overflow or not column.count()):
            continue
        name = usable_name(tidy(cell or "")) or f"column_{index + 1}"
        if name in taken:
            note(f"{sheet.name}: {name!r} heads two columns; the later is {name}_{index + 1}.")
            name = f"{name}_{index + 1}"
        names[column.name] = name
        taken.add(name)
    return names


def _with_names(batch: Batch, names: dict[str, str], sheet: Table) -> Batch:
    spare = batch.cells.drop(names, strict=False)
    if any(column.count() for column in spare.iter_columns()):
        batch = _without_overflows(batch, spare.select(pl.coalesce(pl.all())).to_series(), sheet)
    absent = pl.repeat(None, pl.len(), dtype=pl.String)
    present = set(batch.cells.columns)
    columns = [(pl.col(key) if key in present else absent).alias(names[key]) for key in names]
    return replace(batch, cells=batch.cells.select(columns))


def _without_overflows(batch: Batch, beyond: pl.Series, sheet: Table) -> Batch:
    lines, cells = batch.lines.filter(beyond.is_not_null()), beyond.drop_nulls()
    for row, cell in enumerate(cells.head(MOST_PER_COLUMN)):
        line = lines[row : row + 1]
        fix = "If a cell holds the separator, put it in quotes; or leave the row out with "
        sheet.add_fault(
            line, None, f": {cell!r} is in no named column", f"{fix}{sheet.how_to_skip(line)}."
        )
    sheet.faults.add_unlisted(None, len(lines[MOST_PER_COLUMN:]))
    sheet.faults.suggest_skipping(lines)
    return batch.filter(beyond.is_null())


def _data_rows(batches: Iterable[Batch], sheet: Table, blanks: list[int]) -> Iterator[Batch]:
    for index, batch in enumerate(batches):
        batch = _without_repeated_headers(batch, sheet)
        if index == 0 and sheet.header_line:
            batch = _without_units(batch, sheet)
        if batch.is_last:
            batch = _without_footnotes(batch, sheet)
            batch = _without_totals(batch, sheet)
        if not len(batch):
            raise DataError(f"{sheet.name} has no rows of data.")
        if batch.is_last:
            # Predictions that are pasted beside the table would slip by a row from here on.
            gaps = [line for line in blanks if (sheet.header_line or 0) < line < batch.lines[-1]]
            for line in gaps[:1]:
                note(f"{sheet.place(line)} is blank. Blank rows are left out.")
        yield batch


def _without_repeated_headers(batch: Batch, sheet: Table) -> Batch:
    """Files that were joined end to end repeat their header."""
    named = [name for name in sheet.columns if name != sheet.row_numbers][-4:]
    if len(named) < 2:
        return batch
    repeats = pl.DataFrame([batch.cells[name].eq_missing(name) for name in named])
    is_header = repeats.select(pl.all_horizontal(pl.all())).to_series()
    for line in batch.lines.filter(is_header).head(3):
        note(f"{sheet.place(line)} repeats the header, and is left out.")
    return batch.filter(~is_header)


def _without_units(batch: Batch, sheet: Table) -> Batch:
    """Refuse a first row that has words, and nothing else, where the rows below have numbers."""
    missing = MissingValues(sheet.options)
    top = pl.Series(batch.cells.row(0), dtype=pl.String)
    has_plain_number = top.cast(pl.Float64, strict=False).is_finite().any()
    if has_plain_number or len(batch) < 3 or sheet.options.keeps(batch.lines[0]):
        return batch
    words = []
    for index, (cell, is_number) in enumerate(zip(top, are_numbers(top), strict=True)):
        if cell is None or cell in missing:
            continue
        if is_number:
            return batch
        below = missing.blank_text(batch.cells.to_series(index).slice(1, HEAD_ROWS)).drop_nulls()
        if len(below) and are_numbers(below).all():
            words.append(cell)
    if not words:
        return batch
    line = batch.lines[0]
    sheet.add_fault(
        batch.lines[:1],
        None,
        f" looks like a row of units: it has {listed(words)} above numbers",
        f"Give {sheet.how_to_skip(batch.lines[:1])} to leave it out, --header {line} if it holds "
        f"the column names, or --keep-lines {line} if it is data.",
    )
    return batch.filter(batch.lines != line)


def _without_footnotes(batch: Batch, sheet: Table) -> Batch:
    """Leave out single cells of text that a blank line, or their form, parts from the table."""
    tail, lines = batch.cells.tail(_TAIL_ROWS), batch.lines.tail(_TAIL_ROWS)
    filled = _filled_counts(tail)
    start = None
    for row in reversed(range(1, len(tail))):
        text = tail[row, 0]
        if filled[row] > 1 or text is None or tail.width < 2 or sheet.options.keeps(lines[row]):
            break
        is_apart = lines[row] > lines[row - 1] + 1 and not are_numbers(pl.Series([text])).all()
        if is_apart or text.startswith(("```", "# ", "* ", "Source:", "Note:")):
            start = row
    if start is None:
        return batch
    note(
        f"{sheet.place(lines[start])}: {tail[start, 0]!r} is taken for a footnote, and left out "
        f"with what follows. --keep-lines {lines[start]} keeps it."
    )
    return batch.filter(batch.lines < lines[start])


def _without_totals(batch: Batch, sheet: Table) -> Batch:
    """Refuse a last row that starts with a word like "Total", unless that is a usual value."""
    refused = []
    for row in range(max(1, len(batch) - 3), len(batch)):
        cells = zip(batch.cells.columns, batch.cells.row(row), strict=True)
        column, text = next(cell for cell in cells if cell[1] is not None)
        # Among a few rows, "Average" is more likely a grade.
        is_average = text.casefold() in ("average", "mean") and len(batch) > 2 * _TAIL_ROWS
        is_label = is_average or _TOTALS_LABEL.fullmatch(text)
        line = batch.lines[row]
        if is_label and (batch.cells[column] == text).sum() == 1 and not sheet.options.keeps(line):
            _refuse_totals(sheet, line, f"it starts with {text!r}")
            refused.append(line)
    return batch.filter(~batch.lines.is_in(refused))


def _refuse_totals(table: Table, line: int, evidence: str) -> None:
    lines = pl.Series([line])
    fix = f"Give {table.how_to_skip(lines)} to leave it out, or --keep-lines {line} if it is data."
    table.add_fault(lines, None, f" looks like a row of totals: {evidence}", fix)


class RunningTotals:
    """Finds a row of totals that has no label, by its numbers being the sums of those above."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._largest: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def add(self, batch: Batch, frame: pl.DataFrame) -> None:
        """Take converted rows. Each file among several may end in totals of its own."""
        start = 0
        for length in (batch.lines // FILE_STEP).rle().struct.field("len"):
            is_last = batch.is_last or start + length < len(batch)
            rows = slice(start, start := start + length)
            self._add(replace(batch, lines=batch.lines[rows], is_last=is_last), frame[rows])
            if is_last:
                for tally in (self._sums, self._largest, self._counts):
                    tally.clear()

    def _add(self, batch: Batch, frame: pl.DataFrame) -> None:
        numbers = frame.select(pl.selectors.numeric().cast(pl.Float64))
        above = numbers.head(-1) if batch.is_last else numbers
        for column in above.iter_columns():
            name, values = column.name, column.drop_nulls().to_numpy()
            self._sums[name] += values.sum()
            self._largest[name] = np.abs(values).max(initial=self._largest[name])
            self._counts[name] += int(np.count_nonzero(values))
        if not batch.is_last or not numbers.width:
            return
        last = {name: value for name, value in numbers.row(-1, named=True).items() if value}
        sums = [name for name, value in last.items() if self._is_sum(name, value)]
        if sums and 2 * len(sums) >= len(last) and not self._table.options.keeps(batch.lines[-1]):
            evidence = f"it holds the sum of {listed(sums)}"
            _refuse_totals(self._table, batch.lines[-1], evidence)

    def _is_sum(self, name: str, value: float) -> bool:
        # A few numbers, or numbers of both signs, can add up to the next by chance.
        is_telling = self._counts[name] >= 8 and abs(value) > 2 * self._largest[name]
        return is_telling and math.isclose(value, self._sums[name], rel_tol=1e-4)
