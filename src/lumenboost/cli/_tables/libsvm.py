"""LIBSVM text: `label[:weight] [qid:N] index:value ...`. Indices are kept as written."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

import polars as pl

from lumenboost._data.disk.text_files import numbered_lines, parse_libsvm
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
    for chunk in numbered_lines(stream, table.BATCH_BYTES):
        for gap in options.skipped():
            chunk = chunk.filter(~pl.col("line").is_between(gap.start, gap.stop, closed="left"))
        with blame(DataError, name):
            features, fields, lines = parse_libsvm([chunk])
        yield Batch(pl.DataFrame(fields), lines.cast(pl.Int64), features)
