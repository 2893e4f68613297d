"""Reads the column that `--time` names, which puts the rows in order."""

import polars as pl

from lumenboost.cli._tables.cells import MissingValues
from lumenboost.cli._tables.columns import ColumnType, TableReader
from lumenboost.cli._tables.inference import find_text, infer_kind
from lumenboost.cli._tables.paged import PagedFrame
from lumenboost.cli._tables.table import Batch, Table

_UNORDERED = ("category", "boolean")
_MONTH = r"^[0-9]{4}-(0[1-9]|1[0-2])$"


def read_times(
    name: str, table: Table, batch: Batch, reader: TableReader, frame: pl.DataFrame | PagedFrame
) -> pl.Series:
    """Return dates or numbers, whatever other role the column has. `frame` is `reader`'s."""
    if name in frame.columns and (times := frame[name]).dtype not in (pl.Enum, pl.Boolean):
        return times
    cells = batch.cells[name]
    if cells.dtype in (pl.Categorical, pl.Enum):
        cells = cells.cast(pl.String)
    kind = infer_kind(cells, table)
    if kind in _UNORDERED:
        text = MissingValues(table.options).blank_text(cells.cast(pl.String))
        if text.str.contains(_MONTH).all():  # which as a feature is a category
            return (text + "-01").str.to_date("%F").alias(name)
        row = find_text(text)
        problem = f": {cells[row]!r} is not a date or a number, so --time cannot put it in order"
        fix = "Write times as 2024-01-31, or as numbers."
        table.add_fault(batch.lines[row : row + 1], name, problem, fix)
    if kind is None or kind in _UNORDERED:
        return pl.repeat(None, len(cells), dtype=pl.Float64, eager=True).alias(name)
    return reader.read_column(batch, name, ColumnType(kind))
