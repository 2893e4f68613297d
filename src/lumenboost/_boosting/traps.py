"""Warnings for data that is read differently from the training data, with no error to show it."""

import math

from lumenboost._data.dataset import Dataset
from lumenboost._data.features import DenseFeatures, Features, SparseFeatures
from lumenboost._errors import warn
from lumenboost._model.model import Model

_ROWS_EXAMINED = 256


def record_training(model: Model, dataset: Dataset, has_custom_objective: bool) -> None:
    """Keep with the model what later calls are to be compared with."""
    if has_custom_objective:
        model.extras["custom_objective"] = True
    model.extras["missing"] = float(dataset.missing)
    model.extras["sparse"] = bool(dataset.was_sparse)
    model.extras["base_margin"] = dataset.targets.base_margin is not None


def warn_of_sparsity(model: Model, features: Features, is_sparse: bool, missing: float) -> None:
    """Warn if the values of one table would be the missing values of the other."""
    marker = _missing_marker(model)
    if marker is not None and marker != missing and _holds(features, marker):
        warn(
            f"The model was trained with missing={marker:g}, but in this data that is an ordinary "
            f"value. Pass missing={marker:g} here too."
        )
    trained_sparse = model.extras.get("sparse", is_sparse)  # unknown for XGBoost's files
    if is_sparse == trained_sparse:
        return
    if trained_sparse and missing != 0 and _holds(features, 0):
        warn(
            "The model was trained on sparse data, where an absent entry is missing, but this data "
            "is dense, where a zero is a value. Pass a sparse matrix, or missing=0."
        )
    elif is_sparse and model.extras.get("missing") != 0 and _lacks_entries(features):
        warn(
            "The model was trained on dense data, where a zero is a value, but this data is "
            "sparse, where an absent entry is missing. If absent means zero, pass it dense."
        )


def warn_of_absent_base_margin(model: Model) -> None:
    """Call this when margins are about to start from the intercept."""
    if model.extras.get("base_margin"):
        warn(
            "The model was trained with base_margin, but this data has none, so its predictions "
            "start from base_score instead. Pass base_margin here too (zeros for no offset)."
        )


def may_catch_a_bare_array(model: Model) -> bool:
    """Tell whether dense data with no base_margin could set off a warning."""
    extras = model.extras
    return bool(extras.get("sparse") or extras.get("base_margin")) or (
        _missing_marker(model) is not None
    )


def _missing_marker(model: Model) -> float | None:
    """Return the value other than NaN that meant "missing" in training, if there was one."""
    marker = model.extras.get("missing")
    return marker if isinstance(marker, float) and not math.isnan(marker) else None


def _holds(features: Features, value: float) -> bool:
    n_rows = min(features.n_rows, _ROWS_EXAMINED)
    return isinstance(features, DenseFeatures) and value in features.rows(0, n_rows)


def _lacks_entries(features: Features) -> bool:
    if not isinstance(features, SparseFeatures):
        return True
    n_rows = min(features.n_rows, _ROWS_EXAMINED)
    return len(features.rows(0, n_rows).values) < n_rows * features.n_columns
