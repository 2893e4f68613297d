"""What every format gives: named columns, in batches of rows that know where they came from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from lumenboost._errors import did_you_mean
from lumenboost.cli._console import listed
from lumenboost.cli._failures import CommandError, DataError
from lumenboost.cli._read_options import ReadOptions, TrainingFile
from lumenboost.cli._tables.faults import Faults
from lumenboost.cli._tables.text import name_key

# Enough to hide the cost of a batch in Python, while a batch stays within some tens of megabytes.
BATCH_BYTES = 4 << 20
BATCH_CELLS = 1_000_000
# In a table of several files, the lines of each are numbered from the next multiple of this.
FILE_STEP = 1 << 40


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
