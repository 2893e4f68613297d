"""Class labels: from what users have to the codes that the engine takes, and their weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lumenboost._data.tables.adapters import is_sparse
from lumenboost._data.tables.fields import (
    as_array,
    classes_from_json,
    classes_to_json,
    encode_labels,
    read_floats,
)
from lumenboost._errors import XGBoostError
from lumenboost._runtime.communicator import current_communicator
from lumenboost._types import Doubles, Floats

if TYPE_CHECKING:
    from lumenboost._model.model import Model

# The distinct labels (or rows of a multi-label y), and the weight of each.
Tally: TypeAlias = tuple[np.ndarray, Doubles]


def as_stored(classes: np.ndarray) -> np.ndarray:
    """Return the labels as a model file would give them back. Refuse any that it cannot hold."""
    return classes_from_json(classes_to_json(classes))


def are_codes(classes: np.ndarray) -> bool:
    """Tell whether the labels are the numbers 0, 1, 2..., the only ones that XGBoost takes."""
    return classes.dtype.kind in "iuf" and np.array_equal(classes, np.arange(len(classes)))


def declared_classes(classes: Any, known: np.ndarray | None) -> np.ndarray | None:
    """Return the classes of a call of `partial_fit`, given those of the model so far."""
    if classes is None:
        return known
    classes = list(classes) if isinstance(classes, Set) else classes
    if np.ndim(classes) != 1 or len(set(classes)) < 2:
        raise XGBoostError(f"classes must list two labels or more, not {classes!r}.")
    found = encode_labels(as_array(classes, "classes"))[1]
    if known is not None and found.tolist() != known.tolist():
        raise XGBoostError(
            f"classes is {found.tolist()[:20]}, but the model's are {known.tolist()[:20]}. "
            "Call fit to start afresh."
        )
    return _choose_classes(found, None) if known is None else known


def encode_training_labels(
    y: Any, earlier: Model | None, declared: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (codes, classes). The codes have two dimensions if y is multi-label."""
    labels = _as_labels(y)
    if labels.ndim == 2:
        if declared is not None and declared.tolist() != [0, 1]:
            raise XGBoostError(
                "A y of several columns is multi-label, but the classes are "
                f"{declared.tolist()[:20]} and not 0 and 1."
            )
        return labels, _indicator_classes(labels)
    if declared is not None:
        return encode_labels(labels, declared)
    codes, found = encode_labels(labels)
    classes = _choose_classes(found, earlier)
    if classes.tolist() != found.tolist():
        codes, _ = encode_labels(labels, classes)
    return codes, classes


def encode_evaluation_labels(y: Any, classes: np.ndarray) -> np.ndarray:
    """Encode an evaluation set's labels as the training labels were."""
    labels = _as_labels(y)
    if labels.ndim == 2:
        _indicator_classes(labels)
        return labels
    return encode_labels(labels, classes)[0]


def is_multi_label(y: Any) -> bool:
    return _as_labels(y).ndim == 2


def _as_labels(y: Any) -> np.ndarray:
    labels = as_array(y.toarray() if is_sparse(y) else y, "y")
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def _indicator_classes(labels: np.ndarray) -> np.ndarray:
    """Check a multi-label matrix, and return its two values."""
    wrong = np.argwhere((labels != 0) & (labels != 1))
    if len(wrong):
        row, column = wrong[0]
        raise XGBoostError(
            f"A y of several columns is multi-label and may hold only 0 and 1, but row {row}, "
            f"column {column} has {labels[row, column]}. For several multi-class targets, "
            "use scikit-learn's MultiOutputClassifier."
        )
    return np.array([False, True]) if labels.dtype == bool else np.arange(2)


def _choose_classes(found: np.ndarray, earlier: Model | None) -> np.ndarray:
    """Return the classes of a model fitted to the labels `found`, perhaps after an earlier one."""
    if found.dtype.kind == "f" and (fractions := found[found % 1 != 0]).size:
        raise XGBoostError(
            f"Unknown label type: y is continuous, with values such as {fractions[0]}, but a "
            "classifier needs class labels. To predict numbers, use XGBRegressor."
        )
    if earlier is not None:
        known = earlier.class_labels()
        # A model trained without labels leaves them open, if their number is right.
        if earlier.classes is not None or len(found) != len(known):
            return known
    if len(found) == 1 and found.tolist()[0] in (0, 1):
        # A small fold can lack one of two classes, and it is plain which.
        return np.array([False, True]) if found.dtype == bool else np.arange(2)
    if len(found) < 2:
        held = f"one class, {found.tolist()[0]!r}" if len(found) else "no labels"
        raise XGBoostError(f"A classifier needs at least two classes, but y has {held}.")
    return np.arange(len(found)) if are_codes(found) else found


def tally(y: Any, weights: Any) -> Tally:
    """Sum up the labels of one part of a table."""
    labels = _as_labels(y)
    codes: np.ndarray
    if labels.ndim == 2:
        found, codes = np.unique(labels, axis=0, return_inverse=True)
    else:
        codes, found = encode_labels(labels)
    weights = None if weights is None else _checked_weights(weights, len(labels))
    return found, np.bincount(codes.ravel(), weights, len(found)).astype(np.float64)


def join_tallies(tallies: Sequence[Tally]) -> Tally:
    """The result stands for the whole table's labels and weights, though labels may repeat."""
    labels, totals = zip(*([own for own in tallies if len(own[0])] or tallies), strict=True)
    if len({(own.dtype.kind in "OUS", own.shape[1:]) for own in labels}) > 1:
        raise XGBoostError("The parts of y differ in their type, or in their number of columns.")
    return np.concatenate(labels), np.concatenate(totals)


def _checked_weights(given: Any, n_rows: int) -> Floats:
    weights = read_floats(as_array(given, "sample_weight"), "weight", n_rows)
    if len(weights) != n_rows:
        raise XGBoostError(f"sample_weight has {len(weights)} values, but y has {n_rows}.")
    return weights


def row_weights(class_weight: Any, classes: np.ndarray, codes: np.ndarray, given: Any) -> Doubles:
    """Multiply the `given` weights, if any, by the weight of each row's class."""
    if codes.ndim == 2:
        raise XGBoostError("class_weight needs one label per row, but y is multi-label.")
    weights = None if given is None else _checked_weights(given, len(codes))
    of_all_rows: tuple[np.ndarray, Any] = codes, weights
    if (workers := current_communicator()).size > 1:
        totals = np.bincount(codes, weights, len(classes)).astype(np.float64)
        workers.allreduce(totals, "sum")
        of_all_rows = np.arange(len(classes)), totals
    by_row = class_weights(class_weight, classes, *of_all_rows)[codes]
    return by_row if weights is None else by_row * weights


def class_weights(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: Floats | Doubles | None
) -> Doubles:
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        share = totals.sum() / (np.count_nonzero(totals) or 1)
        return np.divide(share, totals, out=np.ones(len(classes)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise XGBoostError(
            f'class_weight must be "balanced" or a dict of weights by label, not {class_weight!r}.'
        )
    labels = classes.tolist()
    strangers = class_weight.keys() - labels
    # A label may be absent from one fold. It is a mistake only if some class is left unweighted.
    if strangers and labels - class_weight.keys():
        raise XGBoostError(f"class_weight names {strangers.pop()!r}, but the classes are {labels}.")
    for label, weight in class_weight.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise XGBoostError(
                f"class_weight for {label!r} must be a finite number of 0 or more, not {weight!r}."
            )
    return np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
