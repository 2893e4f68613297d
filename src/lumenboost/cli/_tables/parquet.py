"""Parquet, whose columns already have names and types."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from lumenboost.cli._failures import DataError
from lumenboost.cli._tables import table
from lumenboost.cli._tables.table import Batch, Request, Table, line_numbers, marking_the_last
from lumenboost.cli._tables.text import usable_name

_PANDAS_INDEX = "__index_level_0__"


def read_parquet(name: str, path: Path, request: Request) -> Table:
    rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    try:
        columns = list(map(usable_name, rows.collect_schema().names()))
    except pl.exceptions.PolarsError as error:
        raise _damaged(name, error) from error
    skipped = request.options.skipped()
    kept = (batch.without_lines(skipped) for batch in _slices(name, rows, columns))
    row_numbers = _PANDAS_INDEX if _PANDAS_INDEX in columns else None
    return Table(name, columns, marking_the_last(kept, name), request, row_numbers=row_numbers)


def _slices(name: str, rows: pl.LazyFrame, columns: list[str]) -> Iterator[Batch]:
    size = max(1, table.BATCH_CELLS // max(1, len(columns)))
    start = 0
    try:
        while (cells := rows.slice(start, size).collect()).height:
            cells.columns = columns
            yield Batch(cells, line_numbers(start + 1, cells.height))
            start += size
    except pl.exceptions.PolarsError as error:
        raise _damaged(name, error) from error


def _damaged(name: str, error: Exception) -> DataError:
    return DataError(f"{name} is a damaged Parquet file ({str(error).splitlines()[0]}).")
