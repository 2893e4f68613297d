"""Several files as one table: those of a folder, or those that a pattern matches."""

import glob
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from lumenboost.cli._console import listed, note
from lumenboost.cli._failures import DataError
from lumenboost.cli._tables.table import FILE_STEP, Batch, NoRows, Table

_SUFFIXES = (".parquet", ".parq", ".pq", ".csv", ".tsv")


def files_at(path: Path) -> list[Path] | None:
    """Return the files that a folder or pattern stands for, or None if `path` is neither."""
    if path.is_dir():
        found = [file for file in path.rglob("*") if _is_visible(file, path) and file.is_file()]
        files = [
            file for file in found if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        ]
        if not files:
            raise DataError(f"The folder {path} has no Parquet, CSV or TSV files.")
        if others := sorted({file.name for file in found} - {file.name for file in files}):
            note(f"{path}: not read, since not named as Parquet, CSV or TSV: {listed(others)}.")
        if keys := {
            part for file in files for part in file.relative_to(path).parent.parts if "=" in part
        }:
            note(f"{path}: the names of folders, such as {min(keys)}, do not become columns.")
    elif not path.exists() and re.search(r"[*?\[]", str(path)):
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 - may be absolute
        files = [file for file in matches if file.is_file()]
        if not files:
            raise DataError(f"No file matches {path}.")
    else:
        return None
    return sorted(files, key=_natural_order)


def _is_visible(file: Path, folder: Path) -> bool:
    """Writers of partitioned tables leave markers such as _SUCCESS and .crc files."""
    return not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)


def _natural_order(file: Path) -> list[int | str]:
    """Put part.2 before part.10."""
    pieces = re.split("([0-9]+)", str(file))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


@contextmanager
def open_together(
    name: str, files: Sequence[Path], open_one: Callable[[Path], AbstractContextManager[Table]]
) -> Iterator[Table]:
    """Read the files one after another, each under the column names of the first."""

    def batches() -> Generator[Batch, None, None]:
        for number, file in enumerate(files):
            with open_one(file) as table:
                columns = _matching_columns(table, first)
                try:
                    for batch in table.batches:
                        cells = batch.cells.select(columns)
                        yield replace(batch, cells=cells, lines=batch.lines + number * FILE_STEP)
                except NoRows:
                    continue

    with open_one(files[0]) as first:
        if first.is_sparse or first.is_workbook:
            raise DataError(f"{first.name}: only Parquet, CSV and TSV files can be read together.")
    with closing(batches()) as opened:
        yield replace(
            first, name=name, batches=_at_least_one(opened, name), files=[*map(str, files)]
        )


def _at_least_one(batches: Iterator[Batch], name: str) -> Iterator[Batch]:
    if (first := next(batches, None)) is None:
        raise NoRows(f"{name} has no rows of data.")
    yield first
    del first
    yield from batches


def _matching_columns(table: Table, first: Table) -> list[pl.Expr]:
    if (
        table.is_sparse
        or table.is_workbook
        or (table.separator is None) != (first.separator is None)
    ):
        raise DataError(f"{table.name} and {first.name} are not of the same format.")
    sources = [table.require(name, f"which {first.name} has") for name in first.columns]
    if spare := [name for name in table.columns if name not in sources]:
        raise DataError(f"{table.name} has columns that {first.name} lacks: {listed(spare)}.")
    return [pl.col(source).alias(name) for source, name in zip(sources, first.columns, strict=True)]
