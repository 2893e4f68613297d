"""What is checked about feature values: infinities, category codes, and loss to float32."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lumenboost._data.tables.categories import MAX_CATEGORIES
from lumenboost._data.tables.columns import Exact, Numbers, present_values
from lumenboost._data.tables.features import (
    ArrayFeatures,
    DenseFeatures,
    Features,
    compress,
    reaches,
    row_of_entry,
    to_float32,
)
from lumenboost._data.tables.from_cuda import DeviceFeatures
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.times import Times, encode_times
from lumenboost._errors import XGBoostError, warn

# Below this, float32 holds every integer.
_EXACT_LIMIT = 2.0**24
_MOST_NAMED = 5
_CHECKED_CELLS = 1 << 20


def inspect_numbers(
    column: Numbers, schema: Schema, index: int, missing: float, n_threads: int
) -> Numbers | None:
    """Refuse infinities. Return a copy of the column if float32 may round its integers."""
    if not reaches(column.values, _limit_for(column.values), n_threads):
        return None
    rounded = to_float32(column.values, missing, column.absent)
    if (infinite := np.isinf(rounded)).any():
        row = int(infinite.argmax())
        raise _infinity_error(column.values[row], schema, index, row)
    if _limit_for(column.values) == math.inf or not reaches(rounded, _EXACT_LIMIT, n_threads):
        return None
    return Numbers(column.values.copy(), np.isnan(rounded))


def inspect_features(features: Features, schema: Schema) -> Iterator[tuple[int, Numbers]]:
    """Apply `inspect_numbers` to bare numbers, usually in a single quick pass."""
    if isinstance(features, DeviceFeatures):
        for index in features.columns_reaching(_limit_for(features.array)):
            column = Numbers(features.array[:, index].get())
            if (large := inspect_numbers(column, schema, index, features.missing, 1)) is not None:
                yield index, large
        return
    if not isinstance(features, ArrayFeatures):
        starts, columns, values = compress(features)
        if reaches(values, math.inf, 1):
            entry = int(np.isinf(values).argmax())
            raise _infinity_error(
                values[entry], schema, columns[entry], row_of_entry(starts, entry)
            )
        return
    array, limit = features.array, _limit_for(features.array)
    if not reaches(array, limit, features.n_threads):
        return
    lows, highs = (f.reduce(array, axis=0).astype(np.float64) for f in (np.fmin, np.fmax))
    for index in np.flatnonzero(np.fmax(-lows, highs) >= limit).tolist():
        absent = None if features.absent is None else features.absent[:, index]
        large = inspect_numbers(
            Numbers(array[:, index], absent), schema, index, features.missing, 1
        )
        if large is not None:
            yield index, large


def large_sparse_columns(matrix: Any, features: Features) -> Iterator[tuple[int, Numbers]]:
    """Yield the stored values of those columns of a SciPy matrix that float32 may round."""
    _, columns, values = compress(features)
    if _limit_for(matrix) == math.inf or not reaches(values, _EXACT_LIMIT, 1):
        return
    by_column = matrix.tocsc(copy=True)
    by_column.sum_duplicates()
    for index in np.unique(columns[np.abs(values) >= _EXACT_LIMIT]).tolist():
        yield index, Numbers(by_column.data[by_column.indptr[index] : by_column.indptr[index + 1]])


def _limit_for(values: np.ndarray) -> float:
    narrow_float = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    return math.inf if narrow_float else _EXACT_LIMIT


def _infinity_error(value: float, schema: Schema, index: int, row: int) -> XGBoostError:
    return XGBoostError(
        f"The data holds {value} in {schema.describe(index)}, row {row}: a feature may not be "
        "inf or too large for float32. Use NaN for a missing value, or pass missing=inf."
    )


def _describe_merging(column: Exact, schema: Schema, index: int) -> str | None:
    """Say how many distinct values float32 leaves of a column, if that is worth a warning."""
    distinct = np.sort(present_values(column))
    distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])[: len(distinct)]]
    if isinstance(column, Times):
        rounded = encode_times(distinct, schema.clocks[index])
    else:
        rounded = to_float32(distinct, math.nan)
    n_merged = int(np.count_nonzero(rounded[1:] == rounded[:-1]))
    # Measurements are expected to lose their last digits; counts, keys and times are not.
    if distinct.dtype.kind == "f" and not _are_integers(distinct):
        n_merged = n_merged if 2 * n_merged > len(distinct) else 0
    if n_merged == 0:
        return None
    return f"{schema.describe(index)} keeps {len(distinct) - n_merged:,} of {len(distinct):,}"


def _are_integers(values: np.ndarray) -> bool:
    return bool((np.abs(values) < 2.0**64).all() and (values == np.rint(values)).all())


def warn_of_merging(columns: Iterable[tuple[int, Exact]], schema: Schema) -> None:
    """Warn, in one message, of the columns in which float32 merges values that matter."""
    notes = {index: _describe_merging(column, schema, index) for index, column in columns}
    found = [note for _, note in sorted(notes.items()) if note]
    if found:
        more = f"; {len(found) - _MOST_NAMED} more columns" if len(found) > _MOST_NAMED else ""
        warn(
            "Features are compared in float32, whose precision merges neighbouring values: "
            f"{'; '.join(found[:_MOST_NAMED])}{more}. If their differences matter, subtract an "
            "offset, split the column into a coarse and a fine part, or make it categorical."
        )


def check_category_codes(features: Features, schema: Schema, first_row: int = 0) -> None:
    """Refuse a categorical feature that holds anything but codes."""
    categorical = np.flatnonzero(schema.is_categorical).tolist()
    if isinstance(features, DenseFeatures):
        step = max(1, _CHECKED_CELLS // max(1, features.n_columns))
        for start in range(0, features.n_rows if categorical else 0, step):
            if isinstance(features, DeviceFeatures):
                values = features.block(slice(start, start + step))[:, categorical]
            else:
                values = features.strided_rows(start, start + step)[:, categorical]
            if (cell := first_bad_code(values)) is not None:
                row, place = divmod(cell, len(categorical))
                value, index = values[row, place], categorical[place]
                raise _code_error(value, schema, index, first_row + start + row)
    elif categorical:
        starts, columns, values = compress(features)
        entry = first_bad_code(np.where(schema.is_categorical[columns], values, 0))
        if entry is not None:
            row = first_row + row_of_entry(starts, entry)
            raise _code_error(values[entry], schema, columns[entry], row)


def first_bad_code(values: np.ndarray, count: int = MAX_CATEGORIES) -> int | None:
    bad = (values < 0) | (values >= count) | (values > np.floor(values))
    return int(bad.argmax()) if bad.any() else None


def _code_error(value: float, schema: Schema, index: int, row: int) -> XGBoostError:
    return XGBoostError(
        f"The categorical {schema.describe(index)} holds {value} in row {row}. Category codes "
        f"are integers from 0 to {MAX_CATEGORIES - 1:,}, with NaN for missing."
    )
