"""LIBSVM text: `label[:weight] [qid:N] index:value ...`. Indices are kept as written."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

import polars as pl

from lumenboost._data.text_files import ParsedFile, parse_libsvm
from lumenboost._errors import XGBoostError
from lumenboost.cli._failures import DataError, blame
from lumenboost.cli._read_options import ReadOptions
from lumenboost.cli._tables import table
from lumenboost.cli._tables.table import Batch, Request, Table, marking_the_last

LABEL, WEIGHT, QUERY = "label", "weight", "qid"

_ROW = re.compile(r"\s*[-+.\deE]+(:[.\deE]+)?(\s+qid:\d+)?(\s+\d+:[^\s:,;]+)+\s*")


def is_libsvm(text: str) -> bool:
    """Tell whether the first line that is more than a label or a comment is a LIBSVM row."""
    rows = (line.partition("#")[0] for line in text.splitlines()[:100])
    first = next((row for row in rows if not re.fullmatch(r"[-+.\d\s]*", row)), "")
    return _ROW.fullmatch(first) is not None


def read_libsvm(name: str, stream: TextIO, request: Request) -> Table:
    batches = marking_the_last(_batches(name, stream, request.options), name)
    first = next(batches)
    return Table(name, first.cells.columns, chain([first], batches), request, is_sparse=True)


def _batches(name: str, stream: TextIO, options: ReadOptions) -> Iterator[Batch]:
    skipped, start = options.skipped(), 1
    while lines := stream.readlines(table.BATCH_BYTES):
        numbers = []
        for index, line in enumerate(lines):
            if any(start + index in gap for gap in skipped):
                lines[index] = "\n"
            elif line.partition("#")[0].strip():
                numbers.append(start + index)
        features, fields = _parse(name, "".join(lines).encode(), start)
        yield Batch(pl.DataFrame(fields), pl.Series(numbers, dtype=pl.Int64), features)
        start += len(lines)


def _parse(name: str, text: bytes, first_line: int) -> ParsedFile:
    with blame(DataError, name):
        try:
            return parse_libsvm(text)
        except XGBoostError:
            # Fail again behind blank lines, so that the message counts from the top of the file.
            return parse_libsvm(b"\n" * (first_line - 1) + text)
