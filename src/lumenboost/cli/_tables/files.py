"""Opens a file as a table. The format is told by the content, since names often mislead."""

import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import chardet

from lumenboost._errors import did_you_mean
from lumenboost.cli._console import note, warning
from lumenboost.cli._failures import DataError, UsageError, blame
from lumenboost.cli._read_options import ReadOptions
from lumenboost.cli._tables.delimited import read_delimited
from lumenboost.cli._tables.folders import files_at, open_together
from lumenboost.cli._tables.libsvm import is_libsvm, read_libsvm
from lumenboost.cli._tables.parquet import read_parquet
from lumenboost.cli._tables.table import Table
from lumenboost.cli._tables.workbook import read_workbook

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEAD_BYTES = 4 << 20
# A table has too little prose to tell one legacy code page from another; those need --encoding.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")


@contextmanager
def open_table(path: Path, options: ReadOptions, expected: Iterable[str] = ()) -> Iterator[Table]:
    """Open a file, a folder, a pattern, or "-". `expected` names help to find the header."""
    open_one = partial(_open_file, options=options, expected=[*expected])
    files = None if str(path) == "-" else files_at(path)
    if files is not None and (options.skip_lines or options.keep_lines):
        raise UsageError("--skip-lines and --keep-lines point into one file, and not into several.")
    with open_one(path) if files is None else open_together(str(path), files, open_one) as table:
        _warn_of_idle_flags(table)
        yield table


@contextmanager
def _open_file(path: Path, options: ReadOptions, expected: list[str]) -> Iterator[Table]:
    name = "standard input" if str(path) == "-" else str(path)
    with ExitStack() as resources:
        try:
            with blame(DataError, name):
                table = _open(name, _rereadable(path, resources), options, expected, resources)
            yield table
        except UnicodeError as error:
            raise DataError(
                f"{name} is not all in one known encoding ({error}). "
                "Name the right one, as in --encoding cp1252."
            ) from error
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{name} is a damaged gzip file ({error}).") from error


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


def _open(
    name: str, path: Path, options: ReadOptions, expected: list[str], resources: ExitStack
) -> Table:
    file = resources.enter_context(path.open("rb"))
    is_gzipped = file.peek(2).startswith(_GZIP)
    content = resources.enter_context(gzip.GzipFile(fileobj=file)) if is_gzipped else file
    head = content.read(_HEAD_BYTES)
    content.seek(0)
    if head.startswith(_PARQUET) and b"\0" in head:
        return read_parquet(name, _spool(content, resources) if is_gzipped else path, options)
    if head.startswith(_WORKBOOKS):
        return read_workbook(name, content.read(), options, expected)
    encoding = options.encoding or _encoding_of(name, head)
    text = resources.enter_context(io.TextIOWrapper(content, encoding))
    if text.read(1) != "\ufeff":
        text.seek(0)
    if options.separator is None and is_libsvm(head[: 1 << 20].decode(encoding, "replace")):
        return read_libsvm(name, text, options)
    return read_delimited(name, text, options, expected)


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


def _encoding_of(name: str, head: bytes) -> str:
    encoding = chardet.detect(
        head, max_bytes=_HEAD_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    if encoding is None:
        raise DataError(
            f"{name} is not CSV, TSV, Parquet, xlsx or LIBSVM, plain or gzipped. "
            "If it is text, give its --encoding."
        )
    if encoding == "cp1252":
        note(f"{name} is read as Windows-1252. If its letters come out wrong, give --encoding.")
    return encoding.replace("ascii", "utf-8")  # Only the head was seen.
