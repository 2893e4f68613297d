"""From columns to a schema, and from columns and a schema to the numbers that trees compare."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lumenboost._data.tables.categories import (
    FEWEST_VALUES,
    MAX_CATEGORIES,
    categories_of,
    encode_levels,
    report_unseen,
    warn_of_values_as_text,
)
from lumenboost._data.tables.columns import (
    Column,
    Frame,
    Levels,
    Numbers,
    UnsupportedColumn,
    column_from_objects,
    empty_column,
    is_empty,
    object_array,
    take_rows,
)
from lumenboost._data.tables.features import ColumnFeatures, to_float32
from lumenboost._data.tables.schema import Clock, Schema
from lumenboost._data.tables.times import (
    Times,
    can_read,
    choose_clock,
    encode_times,
    parse_time,
    periods_from,
    read_periods,
    times_from_text,
    zone_of,
    zones_clash,
)
from lumenboost._errors import XGBoostError, did_you_mean, warn

_TYPE_OF_DTYPE_KIND = {"f": "float", "i": "int", "u": "int", "b": "i"}


def read_columns(frame: Frame, positions: Sequence[int]) -> list[Column]:
    columns = []
    for position in positions:
        try:
            is_absent = position == frame.n_columns
            columns.append(empty_column(frame.n_rows) if is_absent else frame.read(position))
        except UnsupportedColumn as error:
            name = repr(frame.names[position]) if frame.names else position
            raise XGBoostError(
                f"Column {name} holds values of type {error}, which cannot be a feature. Features "
                "are numbers, booleans, text, categories, dates, times and durations."
            ) from None
    return columns


def infer_schema(names: tuple[str, ...] | None, columns: Sequence[Column]) -> Schema:
    schema = Schema(
        len(columns),
        names,
        types=tuple(map(_type_of, columns)),
        categories=tuple(categories_of(c) if isinstance(c, Levels) else None for c in columns),
        clocks={i: choose_clock(c) for i, c in enumerate(columns) if isinstance(c, Times)},
        blank=frozenset(i for i, c in enumerate(columns) if len(c[0]) and is_empty(c)),
    )
    for index, (column, values) in enumerate(zip(columns, schema.categories, strict=True)):
        if values is not None and len(values) > MAX_CATEGORIES:
            raise XGBoostError(
                f"The {schema.describe(index)} has {len(values):,} categories; "
                f"the most allowed is {MAX_CATEGORIES:,}."
            )
        if isinstance(column, Levels) and column.mixed:
            warn(
                f"The {schema.describe(index)} mixes numbers with other values, so all of them are "
                "read as categories. Convert it to numbers, or to a categorical type."
            )
        elif isinstance(column, Levels) and not column.declared:
            warn_of_values_as_text(column.levels, schema.describe(index))
    return schema


def _type_of(column: Column) -> str:
    if isinstance(column, Numbers):
        return _TYPE_OF_DTYPE_KIND[column.values.dtype.kind]
    return "c" if isinstance(column, Levels) else "float"


def match_columns(
    names: tuple[str, ...] | None, n_columns: int, schema: Schema, by_name: bool
) -> Sequence[int]:
    """Return where each of the schema's features is in a table: a `range` if nothing moves."""
    if by_name and names is not None and schema.names is not None and names != schema.names:
        positions = {name: position for position, name in enumerate(names)}
        try:
            return [positions[name] for name in schema.names]
        except KeyError:
            raise _absent_columns_error(names, schema.names) from None
    check_width(n_columns, schema)
    return range(n_columns)


def match_open_ended(names: tuple[str, ...], schema: Schema) -> Sequence[int]:
    """Like `match_columns`, but place the features that the table lacks just past its end."""
    if schema.names is None or names == schema.names:
        return match_columns(names, len(names), schema, by_name=True)
    positions = {name: position for position, name in enumerate(names)}
    if absent := [name for name in schema.names if name not in positions]:
        unknown = sorted(positions.keys() - schema.names)
        if unknown and len(absent) == schema.n_features:
            raise _absent_columns_error(names, schema.names)
        for name in unknown:
            if hint := did_you_mean(name, absent):
                schema.warn_once(f"The key {name!r} is not a feature, and is ignored.{hint}")
    return [positions.get(name, len(names)) for name in schema.names]


def match_frame(
    frame: Frame, names: tuple[str, ...] | None, schema: Schema, by_name: bool
) -> Sequence[int]:
    """The keys of a row have no order to go by, so they are always matched by name."""
    if frame.open_ended and names is not None:
        return match_open_ended(names, schema)
    return match_columns(names, frame.n_columns, schema, by_name)


def check_width(n_columns: int, schema: Schema) -> None:
    if n_columns != schema.n_features:
        amount = "few" if n_columns < schema.n_features else "many"
        raise XGBoostError(
            f"The data has too {amount} columns: {n_columns}, where the training data had "
            f"{schema.n_features} features."
        )


def _absent_columns_error(names: tuple[str, ...], expected: tuple[str, ...]) -> XGBoostError:
    present = set(names)
    absent = [name for name in expected if name not in present]
    more = f" and {len(absent) - 10} more" if len(absent) > 10 else ""
    return XGBoostError(
        f"The data's feature names lack {'a column' if len(absent) == 1 else 'columns'} that the "
        f"training data had: {', '.join(map(repr, absent[:10]))}{more}."
        + did_you_mean(absent[0], sorted(present.difference(expected)))
    )


def encode_columns(
    columns: Sequence[Column], n_rows: int, schema: Schema, missing: float, n_threads: int
) -> ColumnFeatures:
    """Encode one column for each feature of the schema. Plain numbers are not copied."""
    unseen: dict[int, list] = {}
    encoded = schema.encoded
    arrays = []
    for index, column in enumerate(columns):
        if type(column) is Numbers and index not in encoded:
            arrays.append(_encode_numbers(column, missing))
        else:
            arrays.append(_encode(column, schema, index, missing, unseen))
    if unseen:
        report_unseen(schema, unseen)
    return ColumnFeatures(arrays, n_rows, n_threads)


def encode_column_views(
    numbers: Sequence[np.ndarray],
    sources: Mapping[int, Column],
    n_rows: int,
    schema: Schema,
    n_threads: int,
) -> ColumnFeatures:
    """Encode some columns afresh from their `sources`, and keep the `numbers` of the others."""
    unseen: dict[int, list] = {}
    arrays = list(numbers)
    for index, column in sources.items():
        arrays[index] = _encode(column, schema, index, math.nan, unseen)
    report_unseen(schema, unseen)
    return ColumnFeatures(arrays, n_rows, n_threads)


def _encode_numbers(column: Numbers, missing: float) -> np.ndarray:
    if column.absent is None and missing != missing:
        return column.values
    return to_float32(column.values, missing, column.absent)


def _encode(
    column: Column, schema: Schema, index: int, missing: float, unseen: dict[int, list]
) -> np.ndarray:
    if index in schema.unread:
        return empty_column(len(column[0])).values
    clock = schema.clocks.get(index)
    if schema.categories[index] is not None:
        if (zone := _zone_of_categories(schema, index)) is not None:
            _compare_zones(column, zone, schema, index)
        return encode_levels(as_levels(column, missing), schema, index, unseen)
    if isinstance(column, Levels) and (column.declared or index in schema.dates):
        if schema.is_categorical[index]:
            # The model was trained on bare codes, so the user's own order is all there is.
            return to_float32(column.codes, -1.0)
        column = _levels_as_values(column, clock)
    if isinstance(column, Times) and clock is not None and can_read(clock.kind, column):
        _compare_zones(column, clock.zone, schema, index)
        return encode_times(column.values, clock)
    if isinstance(column, Numbers) and clock is None:
        return _encode_numbers(column, missing)
    if is_empty(column) or index in schema.blank:
        if isinstance(column, Levels):
            unseen[index] = column.levels[np.unique(column.codes[column.codes >= 0])].tolist()
        return np.full(len(column[0]), np.nan, dtype=np.float32)
    expected = "category codes" if schema.is_categorical[index] else "numbers"
    raise XGBoostError(
        f"The {schema.describe(index)} holds {_describe_values(column)}, but in the training data "
        f"it held {f'{clock.kind} values' if clock else expected}."
    )


def _compare_zones(column: Column, trained: str, schema: Schema, index: int) -> None:
    if isinstance(column, Levels):
        zone = _zone_among(column.levels) if column.declared else None
    else:
        zone = column.zone if isinstance(column, Times) else None
    if zone is not None and zones_clash(trained, zone) and not is_empty(column):
        schema.warn_once(
            f"The {schema.describe(index)} has {_describe_zone(zone)}, but in the training data "
            f"it had {_describe_zone(trained)}. A time without a zone counts as UTC: if it is "
            "local time, give it its zone."
        )


def _zone_of_categories(schema: Schema, index: int) -> str | None:
    if ("zone", index) not in schema.cache:
        schema.cache["zone", index] = _zone_among(schema.categories[index])
    return schema.cache["zone", index]


def _zone_among(levels: Any) -> str | None:
    """Return the zone of categories that are timestamps, or None if they are something else."""
    return zone_of(levels[0]) if len(levels) else None


def _describe_zone(zone: str) -> str:
    return f"the time zone {zone}" if zone else "no time zone"


def _describe_values(column: Column) -> str:
    if isinstance(column, Levels):
        row = int(np.argmax(column.codes >= 0))
        return f"text or categories ({column.levels[column.codes[row]]!r} in row {row})"
    return f"{column.kind} values" if isinstance(column, Times) else "numbers"


def as_levels(column: Column, missing: float = math.nan) -> Levels:
    """Take each distinct value of any column for a category."""
    if isinstance(column, Numbers):
        return _numbers_as_levels(column, missing)
    return _times_as_levels(column) if isinstance(column, Times) else column


def with_dates_read(column: Column) -> Column:
    """Return text as the times that it spells, if all of its many values are ISO dates."""
    if not isinstance(column, Levels) or column.declared or len(column.levels) < FEWEST_VALUES:
        return column
    times = parse_time(column.levels[0]) and _read_times(list(column.levels), Clock("datetime"))
    return take_rows(times, column.codes) if times else column


def as_times(column: Column, clock: Clock) -> Times:
    """Return the times of a column that has been encoded under this clock, and so is fit for it."""
    if isinstance(column, Levels):
        column = _levels_as_values(column, clock)
    if isinstance(column, Times):
        return column
    return Times(np.full(len(column[0]), "NaT", "M8[s]"), clock.kind)


def _numbers_as_levels(column: Numbers, missing: float) -> Levels:
    levels, codes = np.unique(column.values, return_inverse=True)
    codes[np.isnan(to_float32(column.values, missing, column.absent))] = -1
    return Levels(codes, levels)


def _times_as_levels(column: Times) -> Levels:
    # A category that is a time of day has passed through Python's type, which ends at microseconds.
    values = column.values.astype("m8[us]") if column.kind == "time" else column.values
    levels, codes = np.unique(values, return_inverse=True)
    if column.period:  # only their text tells a month from its first day
        return Levels(codes, object_array(periods_from(levels, column.period)))
    return Levels(codes, object_array(list(levels)))


def _levels_as_values(column: Levels, clock: Clock | None) -> Column:
    """Undo a categorical type that was put on numbers or times."""
    try:
        values = column_from_objects([*column.levels.tolist(), None])
    except UnsupportedColumn:
        return column
    if isinstance(values, Levels) and clock is not None:  # a matrix keeps categories as text
        values = _read_times(column.levels.tolist(), clock) or values
    return column if isinstance(values, Levels) else take_rows(values, column.codes)


def _read_times(texts: list[Any], clock: Clock) -> Times | None:
    """Return the times that the texts spell and then a missing one, or None."""
    times = times_from_text(texts, clock.kind)
    if times is not None:
        return times._replace(values=np.append(times.values, np.array("NaT", times.values.dtype)))
    if clock.period:
        with contextlib.suppress(ValueError):
            return read_periods([*texts, None], clock.period)
    return None
