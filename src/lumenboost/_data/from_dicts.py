"""Read a list of dicts, a dict that is one row, or a dict of columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lumenboost._data.columns import Column, Frame, column_from_objects, unique_names
from lumenboost._errors import XGBoostError


def read_records(rows: Sequence[Any]) -> Frame:
    """Columns come in the order that their keys first appear. An absent key is a missing value."""
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"Row {number} of data is a {type(row).__name__}, but row 0 is a dict.")
    keys = list(dict.fromkeys(key for row in rows for key in row))

    def read(index: int) -> Column:
        key = keys[index]
        return column_from_objects([row.get(key) for row in rows])

    return Frame(len(rows), len(keys), unique_names(keys), read, open_ended=True)


def read_dict(data: Mapping[Any, Any], read_column: Callable[[Any], Column]) -> Frame:
    lengths = {key: _length_of(value, key) for key, value in data.items()}
    first, n_rows = next(iter(lengths.items()), (None, None))
    for key, length in lengths.items():
        if length != n_rows:
            raise XGBoostError(
                f"In data, {first!r} holds {_describe(n_rows)} and {key!r} holds "
                f"{_describe(length)}. A dict must be one row, or columns of one length."
            )
    if n_rows is None:
        return read_records([data])
    columns = list(data.values())
    return Frame(n_rows, len(columns), unique_names(list(data)), lambda i: read_column(columns[i]))


def _length_of(value: Any, key: Any) -> int | None:
    """Return the length of a column, or None for a single value."""
    n_dimensions = len(getattr(value, "shape", "1"))
    if isinstance(value, str | bytes) or not hasattr(value, "__len__") or not n_dimensions:
        return None
    if n_dimensions > 1 or isinstance(value, Mapping | set | frozenset):
        raise XGBoostError(
            f"In data, {key!r} holds a {type(value).__name__} that is neither a value nor a column."
        )
    return len(value)


def _describe(length: int | None) -> str:
    return "a single value" if length is None else f"a column of length {length:,}"
