"""What every format gives: named columns, in batches of rows that know where they came from.

Faults are collected while reading goes on, so that one run can report them all.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from lumenboost._errors import did_you_mean
from lumenboost.cli._console import counted, listed
from lumenboost.cli._failures import CommandError, DataError
from lumenboost.cli._read_options import ReadOptions, TrainingFile
from lumenboost.cli._tables.cells import name_key

MOST_PER_COLUMN = 10
_LINES_SHOWN, _MOST_SKIPPED = 5, 100


# Enough to hide the cost of a batch in Python, while a batch stays within some tens of megabytes.
BATCH_BYTES = 4 << 20
BATCH_CELLS = 1_000_000
# In a table of several files, the lines of each are numbered from the next multiple of this.
FILE_STEP = 1 << 40


@dataclass
class _Fault:
    places: list[str] = field(default_factory=list)
    count: int = 0
    first_line: int = 0


class Faults:
    """Whoever adds a fault leaves out its row or blanks its cell, so that it causes no others."""

    def __init__(self, skipped: str | None = None) -> None:
        self._faults: dict[tuple[str | None, str, str], _Fault] = {}
        self._listed: Counter[str | None] = Counter()
        self._unlisted: Counter[str | None] = Counter()
        self._already_skipped = [skipped] if skipped else []
        self._to_skip: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._faults)

    def has(self, column: str) -> bool:
        return column in self._listed

    def add(
        self,
        place: Callable[[int], str],
        lines: pl.Series,
        column: str | None,
        problem: str,
        fix: str,
    ) -> None:
        """Record one problem that some lines have. `problem` follows the place as it stands."""
        key = (column, problem, fix)
        if key not in self._faults:
            if self._listed[column] == MOST_PER_COLUMN:
                self.add_unlisted(column, len(lines))
                return
            self._listed[column] += 1
            self._faults[key] = _Fault(first_line=lines[0])
        fault = self._faults[key]
        fault.places += map(place, lines.head(_LINES_SHOWN - len(fault.places)))
        fault.count += len(lines)

    def add_unlisted(self, column: str | None, count: int) -> None:
        self._unlisted[column] += count

    def suggest_skipping(self, lines: pl.Series) -> None:
        if len(self._to_skip) <= _MOST_SKIPPED:
            self._to_skip.update(lines.head(_MOST_SKIPPED + 1))

    def raise_any(self) -> None:
        if self:
            raise _Report(self._describe([]))

    @contextmanager
    def reported(self) -> Iterator[None]:
        """Raise the faults at the end, together with any that stopped the reading."""
        try:
            yield
        except DataError as error:
            if not self or isinstance(error, _Report):
                raise
            raise _Report(self._describe([str(error)])) from error
        self.raise_any()

    def _describe(self, last: list[str]) -> str:
        in_order = sorted(self._faults.items(), key=lambda item: item[1].first_line)
        items = [_sentence(*key, fault) for key, fault in in_order] + last
        if len(items) == 1:
            return items[0]
        lines = [f"{counted(len(items), 'fault')}:", *(f"- {item}" for item in items)]
        for column, count in (+self._unlisted).items():
            what = "row" if column is None else "cell"
            where = "" if column is None else f" in column {column!r}"
            lines.append(f"Not listed: {counted(count, f'more faulty {what}')}{where}.")
        skipped = self._already_skipped + [str(line) for line in sorted(self._to_skip)]
        if self._to_skip and 1 < len(skipped) <= _MOST_SKIPPED:
            lines.append(f"To leave out all those rows, give --skip-lines {','.join(skipped)}.")
        return "\n".join(lines)


class _Report(DataError):
    """Lists the faults already."""


def _sentence(column: str | None, problem: str, fix: str, fault: _Fault) -> str:
    first, *others = fault.places
    text = first + ("" if column is None else f", column {column!r}") + problem
    if others:
        file = first.rpartition(", ")[0]
        shown = ", ".join(place.removeprefix(f"{file}, ") for place in others)
        more = fault.count - len(fault.places)
        text += f" (also {shown}{f' and {more:,} more' if more else ''})"
    return f"{text}. {fix}"


class NoRows(DataError):
    """A table is empty, which one file among several may be."""


@dataclass(frozen=True)
class Batch:
    cells: pl.DataFrame
    lines: pl.Series
    """Each row's number, as an editor or a spreadsheet shows it."""
    sparse: Any = None
    """The features of a LIBSVM file, as a SciPy CSR array; `cells` then has only the rest."""
    is_last: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    def filter(self, keep: pl.Series) -> "Batch":
        if keep.all():
            return self
        sparse = None if self.sparse is None else self.sparse[keep.to_numpy()]
        return Batch(self.cells.filter(keep), self.lines.filter(keep), sparse, self.is_last)

    def without_lines(self, ranges: Iterable[range]) -> "Batch":
        batch = self
        for lines in ranges:
            batch = batch.filter(~batch.lines.is_between(lines.start, lines.stop, closed="left"))
        return batch


@dataclass(frozen=True)
class Request:
    """What a reader is told, and where it records what is wrong."""

    options: ReadOptions
    expected: Sequence[str] = ()
    """Column names, which help to find the separator, the sheet and the header."""
    trained_on: TrainingFile = field(default_factory=TrainingFile)
    faults: Faults = field(default_factory=Faults)


@dataclass(frozen=True)
class Table:
    name: str
    """How messages call the file."""
    columns: Sequence[str]
    batches: Iterator[Batch]
    """Can be walked once. No batch is empty."""
    request: Request
    separator: str | None = None
    header_line: int | None = None
    is_workbook: bool = False
    is_sparse: bool = False
    row_numbers: str | None = None
    """The unnamed first column, in which pandas and R write row numbers."""
    files: Sequence[str] = ()
    """The name of each, if there are several."""
    digest: str | None = None

    @property
    def options(self) -> ReadOptions:
        return self.request.options

    @property
    def faults(self) -> Faults:
        return self.request.faults

    def add_fault(self, lines: pl.Series, column: str | None, problem: str, fix: str) -> None:
        self.faults.add(self.place, lines, column, problem, fix)

    def how_to_skip(self, lines: pl.Series) -> str:
        """Return the flag that leaves out `lines`, and add them to the flag for all faults."""
        self.faults.suggest_skipping(lines)
        return f"--skip-lines {','.join(map(str, lines.head(10)))}"

    def as_training_file(self) -> TrainingFile:
        return TrainingFile(self.options, self.separator, len(self.columns), self.digest)

    def place(self, line: int) -> str:
        is_text = self.separator is not None or self.is_sparse
        file, line = divmod(line, FILE_STEP)
        name = self.files[file] if self.files else self.name
        return f"{name}, {'line' if is_text else 'row'} {line}"

    def read_all(self) -> Batch:
        return concatenate(list(self.batches))

    def find(self, wanted: str) -> str | None:
        """Return the column that `wanted` names, whatever its case, padding and underscores."""
        if wanted in self.columns:
            return wanted
        matches = [column for column in self.columns if name_key(column) == name_key(wanted)]
        if len(matches) > 1:
            raise DataError(f"{self.name}: {wanted!r} could mean any of {listed(matches)}.")
        return matches[0] if matches else None

    def require(self, wanted: str, purpose: str, kind: type[CommandError] = DataError) -> str:
        found = self.find(wanted)
        if found is None:
            advice = did_you_mean(wanted, self.columns) or self.describe_columns()
            raise kind(f"{self.name} has no column {wanted!r} ({purpose}).{advice}")
        return found

    def describe_columns(self) -> str:
        """Return sentences to append to an error about a column that is not there."""
        text = f" Its columns are {listed(self.columns, 12)}."
        if self.header_line is None:
            return text
        return f"{text} If line {self.header_line} is not its header, give --header LINE."


def concatenate(batches: Sequence[Batch]) -> Batch:
    sparse = None
    if batches[0].sparse is not None:
        import scipy.sparse

        width = max(batch.sparse.shape[1] for batch in batches)
        for batch in batches:
            batch.sparse.resize(len(batch), width)
        sparse = scipy.sparse.vstack([batch.sparse for batch in batches], format="csr")
    cells = pl.concat([batch.cells for batch in batches], how="diagonal_relaxed")
    lines = pl.concat([batch.lines for batch in batches])
    return Batch(cells, lines, sparse, batches[-1].is_last)


def marking_the_last(batches: Iterable[Batch], name: str) -> Iterator[Batch]:
    """Drop empty batches, and join the last two so that the table's end can be seen whole."""
    held: list[Batch] = []
    for batch in filter(len, batches):
        if len(held) == 2:
            yield held.pop(0)
        held.append(batch)
    if not held:
        raise NoRows(f"{name} has no rows of data.")
    yield replace(concatenate(held), is_last=True)


def line_numbers(first: int, count: int) -> pl.Series:
    return pl.int_range(first, first + count, eager=True)
