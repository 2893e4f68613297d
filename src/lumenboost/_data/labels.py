"""Class labels: from whatever the user calls the classes to 0, 1, 2, ... and back."""

import json
from typing import Any

import numpy as np

from lumenboost._data.columns import (
    Levels,
    UnsupportedColumn,
    column_from_objects,
    object_array,
    present_values,
)
from lumenboost._data.fields import as_array, first_missing
from lumenboost._errors import XGBoostError
from lumenboost._types import Ints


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
        if not is_flat or dtype.kind not in "biufmMOSU" or dtype.itemsize > 16:
            raise ValueError
        if dtype.kind == "S":
            values = [value.encode("latin-1") for value in values]
        return object_array(values) if dtype.kind == "O" else np.array(values, dtype=dtype)
    except (AttributeError, LookupError, OverflowError, SyntaxError, TypeError, ValueError):
        raise XGBoostError("The class labels stored in the model are damaged.") from None
