"""Opens a file as a table, or several: those of a folder, or those that a pattern matches.

The format is told by the content, since names often mislead.
"""

import codecs
import glob
import gzip
import hashlib
import io
import math
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import charset_normalizer
import polars as pl

from lumenboost._errors import did_you_mean
from lumenboost.cli._console import listed, note, warning
from lumenboost.cli._failures import DataError, UsageError, blame
from lumenboost.cli._read_options import ReadOptions, TrainingFile
from lumenboost.cli._tables.formats import read_delimited, read_parquet, read_workbook
from lumenboost.cli._tables.libsvm import is_libsvm, read_libsvm
from lumenboost.cli._tables.table import FILE_STEP, Batch, Faults, NoRows, Request, Table

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEAD_BYTES = 4 << 20
# A table has too little prose to tell one legacy code page from another; those need --encoding.
# The first that fits is taken. UTF-16 fits only with a byte-order mark.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


_SUFFIXES = (".parquet", ".parq", ".pq", ".csv", ".tsv")


@contextmanager
def open_table(
    path: Path,
    options: ReadOptions,
    expected: Iterable[str] = (),
    trained_on: TrainingFile | None = None,
) -> Iterator[Table]:
    """Open a file, a folder, a pattern, or "-". On leaving, raise the faults that were found."""
    trained_on, faults = trained_on or TrainingFile(), Faults(options.skip_lines)
    request = Request(trained_on.meanings_added_to(options), [*expected], trained_on, faults)
    open_one = partial(_open_file, request=request)
    files = None if str(path) == "-" else _files_at(path)
    if files is not None and (options.skip_lines or options.keep_lines):
        raise UsageError("--skip-lines and --keep-lines point into one file, and not into several.")
    opening = open_one(path) if files is None else _open_together(str(path), files, open_one)
    with faults.reported(), opening as table:
        _warn_of_idle_flags(table)
        yield table


@contextmanager
def _open_file(path: Path, request: Request) -> Iterator[Table]:
    name = "standard input" if str(path) == "-" else str(path)
    with ExitStack() as resources:
        try:
            with blame(DataError, name):
                path = _rereadable(path, resources)
                digest = _digest(path, request)
                if digest is not None and digest == request.trained_on.digest:
                    request = _with_lines_of_training(name, request)
                table = _open(name, path, request, resources)
            yield replace(table, digest=digest)
        except UnicodeError as error:
            raise DataError(
                f"{name} is not all in one known encoding ({error}). "
                "Name the right one, as in --encoding cp1252."
            ) from error
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{name} is a damaged gzip file ({error}).") from error


def _digest(path: Path, request: Request) -> str | None:
    """Line numbers hold for one file only, so a model that stores some must know that file."""
    if not (request.options.skip_lines or request.options.keep_lines or request.trained_on.digest):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _with_lines_of_training(name: str, request: Request) -> Request:
    options, earlier = request.options, request.trained_on.flags
    is_overruled = (options.skip_lines, options.keep_lines) != (None, None)
    if is_overruled or options.sheet not in (None, earlier.sheet):
        return request
    if earlier.skip_lines:
        note(f"{name} is the training file, so --skip-lines {earlier.skip_lines} holds again.")
    lines = replace(options, skip_lines=earlier.skip_lines, keep_lines=earlier.keep_lines)
    return replace(request, options=lines)


def _rereadable(path: Path, resources: ExitStack) -> Path:
    if str(path) == "-":
        return _spool(sys.stdin.buffer, resources)
    if not path.exists():
        neighbours = [file.name for file in path.parent.glob("*")]
        raise DataError(f"There is no file {path}.{did_you_mean(path.name, neighbours)}")
    return path if path.is_file() else _spool(resources.enter_context(path.open("rb")), resources)


def _spool(source: IO[bytes] | gzip.GzipFile, resources: ExitStack) -> Path:
    path = Path(resources.enter_context(tempfile.TemporaryDirectory())) / "table"
    with path.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return path


def _open(name: str, path: Path, request: Request, resources: ExitStack) -> Table:
    options = request.options
    file = resources.enter_context(path.open("rb"))
    is_gzipped = file.peek(2).startswith(_GZIP)
    content = resources.enter_context(gzip.GzipFile(fileobj=file)) if is_gzipped else file
    head = content.read(_HEAD_BYTES)
    while not head[-2:].isascii() and (more := content.read(2)):  # not to end within a character
        head += more
    content.seek(0)
    if head.startswith(_PARQUET) and b"\0" in head:
        return read_parquet(name, _spool(content, resources) if is_gzipped else path, request)
    if head.startswith(_WORKBOOKS):
        return read_workbook(name, content.read(), request)
    encoding = options.encoding or _encoding_of(name, head, request.trained_on.flags.encoding)
    text = resources.enter_context(io.TextIOWrapper(content, encoding))
    if text.read(1) != "\ufeff":
        text.seek(0)
    if options.separator is None and is_libsvm(head[: 1 << 20].decode(encoding, "replace")):
        return read_libsvm(name, text, request)
    return read_delimited(name, text, request)


def _warn_of_idle_flags(table: Table) -> None:
    is_delimited = table.separator is not None
    applies = {
        "separator": is_delimited,
        "encoding": is_delimited or table.is_sparse,
        "sheet": table.is_workbook,
        "header": is_delimited or table.is_workbook,
        "keep_lines": is_delimited or table.is_workbook,
    }
    for name, has_effect in applies.items():
        if not has_effect and getattr(table.options, name) is not None:
            warning(f"--{name.replace('_', '-')} has no effect on a file like {table.name}.")


def _encoding_of(name: str, head: bytes, earlier: str | None) -> str:
    # No threshold: by the standards of prose, any table is noise.
    fits = charset_normalizer.from_bytes(
        head, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    encoding = min((fit.encoding for fit in fits), key=_ENCODINGS.index, default=None)
    if encoding != "utf_16" and head.count(0) > len(head) // 10:
        encoding = None  # binary, or UTF-16 with no mark
    if earlier and _may_be_in(earlier, head, encoding):
        note(f"{name} is read as {earlier}, as in training. --encoding changes that.")
        return earlier
    if encoding is None:
        raise DataError(
            f"{name} is not CSV, TSV, Parquet, xlsx or LIBSVM, plain or gzipped. "
            "If it is text, give its --encoding."
        )
    if encoding == "cp1252":
        note(f"{name} is read as Windows-1252. If its letters come out wrong, give --encoding.")
    return encoding.replace("ascii", "utf-8")  # Only the head was seen.


def _may_be_in(earlier: str, head: bytes, detected: str | None) -> bool:
    """UTF-8 and a byte-order mark speak for themselves, and code pages do not."""
    if b"\0" in "a".encode(earlier):
        return b"\0" in head and detected != "utf_16"
    return detected in (None, "ascii", "cp1252") and "utf-8" not in codecs.lookup(earlier).name


def _files_at(path: Path) -> list[Path] | None:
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
    pieces = re.split("([0-9]+)", file.as_posix())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


@contextmanager
def _open_together(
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
