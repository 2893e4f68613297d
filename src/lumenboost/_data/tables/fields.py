"""Turn the labels, weights, margins and groups that users pass into checked `Targets`.

Class labels go from whatever the user calls the classes to 0, 1, 2, ... and back.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lumenboost._data.tables.adapters import frame_reader, is_sparse, numbers_from_objects
from lumenboost._data.tables.columns import (
    Column,
    Levels,
    Numbers,
    UnsupportedColumn,
    column_from_objects,
    is_null,
    object_array,
    present_values,
    with_nones,
)
from lumenboost._data.tables.encoding import read_columns
from lumenboost._data.tables.features import starts_from_counts, to_float32
from lumenboost._data.tables.from_cuda import is_on_device, to_host
from lumenboost._data.tables.schema import check_size
from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._types import Flags, Floats, Ints, Longs

# The name of each argument that holds floats, and where Targets keeps it.
FLOAT_FIELDS = {
    "label": "labels",
    "weight": "weights",
    "base_margin": "base_margin",
    "label_lower_bound": "lower_bounds",
    "label_upper_bound": "upper_bounds",
    "feature_weights": "feature_weights",
}
FIELDS = (*FLOAT_FIELDS, "group", "qid")


def with_fields(targets: Targets, fields: Mapping[str, Any], n_features: int) -> Targets:
    """Replace some fields. None keeps a field, and an empty array clears it."""
    given = {name: value for name, value in fields.items() if value is not None}
    if "group" in given and "qid" in given:
        raise XGBoostError("Give either group or qid, not both.")
    n_rows = targets.n_rows
    changes: dict[str, Any] = {}
    for name, value in given.items():
        array = as_array(value, name)
        if name in FLOAT_FIELDS:
            size = n_features if name == "feature_weights" else n_rows
            is_cleared = array.size == 0 and size > 0
            changes[FLOAT_FIELDS[name]] = None if is_cleared else read_floats(array, name, size)
        elif array.size == 0:
            changes.update(group_starts=None, group_rows=None)
        elif name == "group":
            changes.update(group_starts=_starts_from_sizes(array, n_rows), group_rows=None)
        else:
            changes["group_starts"], changes["group_rows"] = _groups_from_ids(array, n_rows)
    return replace(targets, **changes) if changes else targets


def read_base_margin(value: Any, n_rows: int) -> Floats:
    """Return a checked [n_outputs, n_rows] margin."""
    return read_floats(as_array(value, "base_margin"), "base_margin", n_rows)


def read_floats(array: np.ndarray, name: str, size: int) -> Floats:
    """Check one of FLOAT_FIELDS. `size` counts the rows, or for feature_weights the columns."""
    if name in ("label", "base_margin"):
        array = _as_rows(array, name, size)
    else:
        array = _as_vector(array, name)
        # Fewer weights than rows may belong to groups that are yet to be set.
        if len(array) != size and not (name == "weight" and len(array) < size):
            raise _length_error(name, f"{len(array)} values", size)
    array = _as_numbers(array, name)
    values = to_float32(array.T, math.nan)
    if name in ("weight", "feature_weights"):
        _require((values >= 0) & (values < math.inf), array, name, "finite and not negative")
    elif name in ("label", "base_margin"):
        _require(np.isfinite(values).T, array, name, "finite (no NaN or inf) and fit in float32")
    else:
        _require(~np.isnan(values), array, name, "numbers or inf, never NaN")
    return values


def as_array(value: Any, name: str) -> np.ndarray:
    """Return any column or table as a NumPy array, with NaN or None where a value is missing."""
    if isinstance(value, np.ndarray):
        if not np.ma.is_masked(value):
            return np.asarray(value)
        return with_nones(value, np.ma.getmaskarray(value))
    if (read_frame := frame_reader(value.__class__)) is not None:
        frame = read_frame(value)
        if frame.block is not None:
            return frame.block
        columns = [values_of(column) for column in read_columns(frame, range(frame.n_columns))]
        return np.stack(columns, axis=1) if columns else np.empty((frame.n_rows, 0))
    if is_on_device(value):
        return to_host(value)
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    if is_sparse(value) or not (is_sequence or hasattr(value, "__array__")):
        raise TypeError(f"{name} must be an array, list or series, not {type(value).__name__}.")
    try:
        array = np.asarray(value)
    except ValueError:
        raise XGBoostError(f"The rows of {name} do not all have the same length.") from None
    # Among text, NumPy spells out numbers and NaN.
    is_mixed = array.dtype.kind == "U" and not all(isinstance(item, str) for item in value)
    return np.asarray(value, dtype=object) if is_mixed else array


def first_missing(values: np.ndarray) -> int | None:
    """Return the position of the first missing value in a vector of any dtype."""
    if values.dtype.kind in "fmM":
        absent = np.isnan(values)
    elif values.dtype.kind == "O" and any(map(is_null, set(values.tolist()))):
        absent = np.array([is_null(value) for value in values])
    else:
        return None
    return int(absent.argmax()) if absent.any() else None


def values_of(column: Column) -> np.ndarray:
    if isinstance(column, Levels):
        absent = column.codes < 0
        values = absent if absent.all() else np.asarray(column.levels)[column.codes]
    elif isinstance(column, Numbers) and column.absent is not None:
        values, absent = column.values, column.absent
    else:
        return column.values
    return with_nones(values, absent) if absent.any() else values


def _as_numbers(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind in "OUST":
        return numbers_from_objects(array, name)
    if array.dtype.kind not in "fiub":
        raise XGBoostError(f"{name} must hold real numbers, but has dtype {array.dtype}.")
    return array


def _as_vector(array: np.ndarray, name: str) -> np.ndarray:
    if array.ndim == 1 or (array.ndim == 2 and 1 in array.shape):
        return array.reshape(-1)
    raise XGBoostError(f"{name} must be one-dimensional, but has shape {array.shape}.")


def _as_rows(array: np.ndarray, name: str, n_rows: int) -> np.ndarray:
    if array.ndim == 2 and len(array) == n_rows:
        return array
    if array.shape in ((array.size,), (1, array.size), (array.size, 1)):
        # A flat array may hold several outputs for each row, row by row.
        width = array.size // n_rows if n_rows else 1
        if width and width * n_rows == array.size:
            return array.reshape(n_rows, width)
        raise _length_error(name, f"{array.size} values", n_rows)
    error = _length_error(name, f"shape {array.shape}", n_rows)
    is_transposed = array.ndim == 2 and array.shape[1] == n_rows
    raise XGBoostError(f"{error} Transpose it.") if is_transposed else error


def _length_error(name: str, found: str, size: int) -> XGBoostError:
    unit = "columns" if name == "feature_weights" else "rows"
    return XGBoostError(f"{name} has {found}, but the data has {size} {unit}.")


def _require(valid: Flags, array: np.ndarray, name: str, rule: str) -> None:
    if not valid.all():
        place = np.unravel_index(np.argmin(valid), valid.shape)
        unit = {"feature_weights": "column", "group": "group"}.get(name, "row")
        raise XGBoostError(
            f"{name} holds {array[place]} for {unit} {place[0]}; its values must be {rule}."
        )


def _starts_from_sizes(array: np.ndarray, n_rows: int) -> Longs:
    sizes = _as_numbers(_as_vector(array, "group"), "group")
    _require((sizes >= 0) & (sizes == np.floor(sizes)), sizes, "group", "counts of rows")
    if (total := sizes.sum(dtype=np.float64)) != n_rows:
        raise XGBoostError(
            f"The sizes in group add up to {total:.0f}, but there are {n_rows} rows."
        )
    return starts_from_counts(sizes.astype(np.int64))


def _groups_from_ids(array: np.ndarray, n_rows: int) -> tuple[Longs, Longs | None]:
    """Group the rows by query, in ascending order of id, leaving the rows where they are."""
    ids = _as_vector(array, "qid")
    if len(ids) != n_rows:
        raise _length_error("qid", f"{len(ids)} values", n_rows)
    if (row := first_missing(ids)) is not None:
        raise XGBoostError(f"qid is missing for row {row}.")
    order = None
    try:
        if (ids[1:] < ids[:-1]).any():
            order = np.argsort(ids, kind="stable").astype(np.int64)
            ids = ids[order]
    except TypeError:
        raise XGBoostError("qid mixes values that cannot be compared with each other.") from None
    changes = np.flatnonzero(ids[1:] != ids[:-1]) + 1
    return np.concatenate([[0], changes, [n_rows]], dtype=np.int64), order


def read_rows(value: Any, n_rows: int) -> Longs:
    """Return checked row numbers, from a list of them or from a boolean mask."""
    rows = _as_vector(as_array(value, "rindex"), "rindex")
    if rows.dtype == np.bool_:
        if len(rows) != n_rows:
            raise _length_error("The mask rindex", f"{len(rows)} values", n_rows)
        return np.flatnonzero(rows).astype(np.int64)
    check_size(len(rows), subject="rindex")
    rows = _as_numbers(rows, "rindex")
    valid = (rows >= 0) & (rows < n_rows) & (rows == np.floor(rows))
    if not valid.all():
        raise XGBoostError(
            f"rindex holds {rows[valid.argmin()]}, which is not the number of one of the "
            f"{n_rows} rows."
        )
    return rows.astype(np.int64)


def encode_labels(y: Any, classes: np.ndarray | None = None) -> tuple[Ints, np.ndarray]:
    """Return each row's class number, and the sorted classes, so that `classes[codes]` is `y`.

    Given `classes` (for an evaluation set), a label that is not among them is an error.
    """
    values = as_array(y, "y")
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise XGBoostError(
            f"Class labels y must be one-dimensional, but have shape {values.shape}."
        )
    codes, found = _factorize(values)
    if classes is None:
        return codes, found
    known = {label: code for code, label in enumerate(classes.tolist())}
    recoded = np.array([known.get(label, -1) for label in found.tolist()], dtype=np.int32)[codes]
    if (recoded < 0).any():
        row = int(recoded.argmin())
        raise XGBoostError(
            f"The label {found.tolist()[codes[row]]!r} in row {row} is not one of the classes "
            f"seen in training: {classes.tolist()[:20]}."
        )
    return recoded, classes


def _factorize(values: np.ndarray) -> tuple[Ints, np.ndarray]:
    try:
        if (row := first_missing(values)) is not None:
            raise XGBoostError(f"The class label y is missing (NaN or null) in row {row}.")
        if values.dtype == object:
            column = column_from_objects(values.tolist())
            if isinstance(column, Levels):
                order = np.argsort(column.levels)
                return np.argsort(order).astype(np.int32)[column.codes], column.levels[order]
            values = present_values(column)
    except (TypeError, UnsupportedColumn):
        raise XGBoostError(
            "Unknown label type: class labels must be all text, all numbers or all booleans."
        ) from None
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise XGBoostError(f"The class label y is infinite in row {np.isinf(values).argmax()}.")
    classes = np.unique(values)
    return np.searchsorted(classes, values).astype(np.int32), classes


def classes_to_json(classes: np.ndarray) -> dict[str, Any]:
    """Describe the classes so that they come back with the same values and dtype."""
    kind = classes.dtype.kind
    values = (classes.astype(str) if kind in "mM" else classes).tolist()
    if kind == "S":
        values = [value.decode("latin-1") for value in values]
    elif kind == "m":
        values = classes.astype(np.int64).tolist()
    try:
        json.dumps(values)
    except TypeError:
        raise XGBoostError(
            f"Class labels such as {values[0]!r} cannot be stored in a model. Use text, numbers "
            "or booleans."
        ) from None
    dtype = {"U": "str", "S": "bytes", "T": "object"}.get(kind, classes.dtype.name)
    return {"dtype": dtype, "values": values}


def classes_from_json(stored: Any) -> np.ndarray:
    """Undo `classes_to_json`, trusting nothing."""
    try:
        dtype, values = np.dtype(stored["dtype"]), stored["values"]
        is_flat = isinstance(values, list) and all(isinstance(v, str | int | float) for v in values)
        if not is_flat or dtype.kind not in "biufmMOSU" or not 0 <= dtype.itemsize <= 16:
            raise ValueError
        if dtype.kind in "iu":  # NumPy 1 would wrap an integer that does not fit
            limits = np.iinfo(dtype)
            if not all(limits.min <= int(value) <= limits.max for value in values):
                raise ValueError
        if dtype.kind == "S":
            values = [value.encode("latin-1") for value in values]
        return object_array(values) if dtype.kind == "O" else np.array(values, dtype=dtype)
    except (AttributeError, LookupError, OverflowError, SyntaxError, TypeError, ValueError):
        raise XGBoostError("The class labels stored in the model are damaged.") from None
