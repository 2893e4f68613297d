"""Writes rows as they come, as CSV or JSON. A file appears whole or not at all."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

from lumenboost._runtime.files import atomic_writer
from lumenboost.cli._console import note
from lumenboost.cli._failures import OutputError, UsageError, blame

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def check_destination(path: Path | None, flag: str, *inputs: Path | None) -> None:
    """Fail now, and not after the work is done, if `path` cannot or should not be written."""
    if path is None or str(path) == "-":
        return
    if path.resolve() in (other.resolve() for other in inputs if other is not None):
        raise UsageError(f"{flag} would overwrite {path}, which this command also uses.")
    if path.is_dir():
        raise OutputError(f"{flag} needs the name of a file, but {path} is a folder.")
    if not path.parent.is_dir():
        raise OutputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise OutputError(f"Cannot write {path}: permission denied.")


def write_rows(
    frames: Iterable[pl.DataFrame], path: Path | None, as_json: bool, formula_guard: bool
) -> None:
    suffix = "" if path is None else path.suffix.lower()
    if suffix in (".parquet", ".xlsx", ".xls", ".gz"):
        raise UsageError(f"--output writes plain CSV, TSV or JSON, not {suffix}.")
    if as_json or suffix == ".json":
        chunks = _json_chunks(frames)
    else:
        chunks = _csv_chunks(
            _guarded(frames) if formula_guard else frames, "\t" if suffix == ".tsv" else ","
        )
    with blame(OutputError, path or "standard output"), _destination(path) as file:
        for chunk in chunks:
            file.write(chunk.encode())
            file.flush()


@contextmanager
def _destination(path: Path | None) -> Iterator[BinaryIO]:
    if path is None or str(path) == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
    else:
        with atomic_writer(path) as file:
            yield file


def _json_chunks(frames: Iterable[pl.DataFrame]) -> Iterator[str]:
    """Yield one array, with a row on each line."""
    opening = "["
    for frame in frames:
        _refuse_types(frame, "JSON", pl.Binary)
        yield opening + "\n" + frame.write_ndjson().rstrip("\n").replace("\n", ",\n")
        opening = ","
    yield "\n]\n"


def _csv_chunks(frames: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    for index, frame in enumerate(frames):
        _refuse_types(frame, "CSV or TSV", pl.Binary, pl.List, pl.Array, pl.Struct)
        seconds = [
            each.dt.total_microseconds() / 1e6 for each in frame if each.dtype == pl.Duration
        ]
        yield frame.with_columns(seconds).write_csv(include_header=index == 0, separator=separator)


def _refuse_types(frame: pl.DataFrame, form: str, *types: type[pl.DataType]) -> None:
    """A column that is copied from Parquet may be of any type."""
    for name, dtype in frame.schema.items():
        if dtype in types:
            raise OutputError(f"Column {name!r} is of type {dtype}, which {form} cannot hold.")


def _guarded(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Keep text from being run as formulas, and say so once for each column that changes."""
    noted = set()

    def guard(cells: pl.Series, where: str) -> pl.Series:
        safe = _as_text(cells)
        if safe is not cells and where not in noted:
            noted.add(where)
            before = cells.filter(safe != cells.cast(pl.String))[0]
            note(
                f"In {where}, text such as {before!r} is written after an apostrophe, so that no "
                "spreadsheet runs it. --no-formula-guard writes it unchanged."
            )
        return safe

    for frame in frames:
        safe = pl.DataFrame([guard(each, f"column {each.name!r}") for each in frame.iter_columns()])
        safe.columns = guard(pl.Series(frame.columns), "the header").to_list()
        yield safe


def _as_text(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    text = cells.cast(pl.String)
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    if not is_formula.any():
        return cells
    return text.zip_with(~is_formula.fill_null(False), "'" + text).alias(cells.name)
