"""LIBSVM text: `label [qid:N] index:value ...`. Indices are kept as written, as in XGBoost."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

import polars as pl

from lumenboost.cli._failures import DataError
from lumenboost.cli._read_options import ReadOptions
from lumenboost.cli._tables import table
from lumenboost.cli._tables.table import Batch, Table, marking_the_last

LABEL, QUERY = "label", "qid"

_ROW = re.compile(r"\s*[-+.\deE]+(\s+qid:\d+)?(\s+\d+:[^\s:,;]+)+\s*")


def is_libsvm(text: str) -> bool:
    """Tell whether the first line that is more than a label or a comment is a LIBSVM row."""
    rows = (line.partition("#")[0] for line in text.splitlines()[:100])
    first = next((row for row in rows if not re.fullmatch(r"[-+.\d\s]*", row)), "")
    return _ROW.fullmatch(first) is not None


def read_libsvm(name: str, stream: TextIO, options: ReadOptions) -> Table:

    batches = marking_the_last(_batches(name, stream, options), name)
    first = next(batches)
    return Table(name, first.cells.columns, chain([first], batches), options, is_sparse=True)


def _batches(name: str, stream: TextIO, options: ReadOptions) -> Iterator[Batch]:
    skipped, start = options.skipped(), 1
    while lines := stream.readlines(table.BATCH_BYTES):
        rows = {
            number: line
            for number, line in enumerate(lines, start)
            if line.partition("#")[0].strip() and not any(number in gap for gap in skipped)
        }
        start += len(lines)
        try:
            yield _parse(rows)
        except (ValueError, OverflowError):
            raise _first_fault(name, rows) from None


def _parse(rows: dict[int, str]) -> Batch:
    from scipy.sparse import csr_array
    from sklearn.datasets import load_svmlight_file

    text = io.BytesIO("".join(rows.values()).encode())
    features, labels, queries = load_svmlight_file(text, zero_based=True, query_id=True)
    if len(queries) not in (0, len(labels)):
        raise ValueError("only some rows have a qid")
    cells = pl.DataFrame({LABEL: labels} | ({QUERY: queries} if len(queries) else {}))
    return Batch(cells, pl.Series(list(rows), dtype=pl.Int64), csr_array(features, dtype="float32"))


def _first_fault(name: str, rows: dict[int, str]) -> DataError:
    """The library does not say where it failed, so try each row beside the first."""
    first = dict([next(iter(rows.items()))])
    for number, line in rows.items():
        try:
            _parse(first | {number: line})
        except (ValueError, OverflowError) as error:
            return DataError(
                f"{name}, line {number} is not a LIBSVM row ({str(error).rstrip('.')}). "
                f"--skip-lines {number} leaves it out."
            )
    return DataError(f"{name} is not a LIBSVM file.")
