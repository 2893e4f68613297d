"""Explaining predictions."""

import math
from typing import Any

import numpy as np

from lumenboost._data.adapters import adapt
from lumenboost._data.features import DenseFeatures
from lumenboost.core import Booster, DMatrix

__all__ = ["shap_values", "xgboost_frame"]

_ALLOWED_IN_NAMES = str.maketrans("[]<", "()\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")


def shap_values(
    model: object,
    X: Any,
    *,
    X_background: Any = None,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's exact share of each row's margin, and the bias that they start from.

    These are path-dependent TreeSHAP values: an unknown feature is averaged out in the proportions
    in which the training data went through its splits. `values.sum(axis=-1) + bias` is the margin.

    Parameters
    ----------
    model : Booster or fitted estimator
        AutoBoost is explained by the columns of X, in the dtype of its predictions.
    X : DMatrix, array, sparse matrix or dataframe
    X_background : None
        Averaging over a background table is not supported: any other value is an error.
    output_margin : bool
        As in XGBoost, both values explain the margin. Shares of a probability would not add up.
    iteration_range : (start, end)
        Explain only these rounds, `end` excluded. The default is the rounds that the model's own
        `predict` uses: for an estimator that stopped early, those up to the best.
    missing : float
        The value in X that stands for missing; by default the estimator's own, or NaN. A DMatrix
        was given one when it was made, so it cannot take another.
    validate_features : bool
        Match X's columns to the model's by name. If false, go by position.

    Returns
    -------
    values : float32 array of shape (n_rows, n_features), or (n_rows, n_outputs, n_features)
    bias : float32 array of shape (n_rows,), or (n_rows, n_outputs)
    """
    if X_background is not None:
        raise NotImplementedError(
            "X_background is not supported. Leave it out to get path-dependent SHAP values."
        )
    booster = _booster_of(model)
    if isinstance(X, DMatrix) and missing is not None:
        raise ValueError("`missing` cannot be given with a DMatrix: pass it to DMatrix() instead.")
    if hasattr(model, "_auto_model"):
        if iteration_range is not None and any(iteration_range):
            raise ValueError("iteration_range does not apply to AutoBoost, which averages folds.")
        return _auto_shap_values(model, X, _marker(model, missing), validate_features)
    if not isinstance(X, DMatrix):
        n_threads = getattr(model, "n_jobs", None)
        X = DMatrix(_features_of(model, X), missing=_marker(model, missing), nthread=n_threads)
    if hasattr(model, "_rounds"):
        iteration_range = model._rounds(iteration_range)
    contributions = booster.predict(
        X,
        pred_contribs=True,
        validate_features=validate_features,
        iteration_range=(0, 0) if iteration_range is None else iteration_range,
    )
    return contributions[..., :-1], contributions[..., -1]


def _auto_shap_values(
    model: Any, X: Any, missing: float, by_name: bool
) -> tuple[np.ndarray, np.ndarray]:
    auto, n_threads = model._auto_model, model._n_threads
    values = auto.shap_values(auto.read(X, n_threads, missing, by_name), n_threads)
    values = values[:, 0] if values.shape[1] == 1 else values
    return values[..., :-1], values[..., -1]


def xgboost_frame(model: object, X: Any) -> Any:
    """Return X as the pandas frame that `model.to_xgboost()` reads, for shap and other tools.

    XGBoost takes no text, dates or unseen categories. Here the columns come in the model's order,
    text becomes the model's own categories, times become the numbers that its trees compare, and
    whatever the model counts as missing becomes NaN. AutoBoost's statistics follow the other
    columns. A pandas frame keeps its index. In names, `[`, `]` and `<`, which XGBoost refuses, give
    way to signs that look like them.

    Parameters
    ----------
    model : Booster or fitted estimator
    X : dataframe or dense array
    """
    import pandas as pd

    schema = _booster_of(model)._model.schema
    if (auto := getattr(model, "_auto_model", None)) is not None:
        rows = auto.widen(auto.read(X, 1))
    else:
        features = adapt(_features_of(model, X), _marker(model, None), schema)[0]
        if not isinstance(features, DenseFeatures):
            raise TypeError("X is sparse, and XGBoost reads it as it is: it needs no frame.")
        rows = features.strided_rows(0, features.n_rows)
    frame = pd.DataFrame(rows, X.index if isinstance(X, pd.DataFrame) else None, copy=True)
    listed = {i: values for i, values in enumerate(schema.categories) if values is not None}
    # XGBoost refuses an empty list of categories, and takes bare codes only if all columns are so.
    if all(map(len, listed.values())):
        for index, values in listed.items():
            codes = frame[index].where(frame[index].between(0, len(values) - 1), -1)
            frame[index] = pd.Categorical.from_codes(codes.astype(np.int32), values)
    if schema.names is not None:
        frame.columns = [name.translate(_ALLOWED_IN_NAMES) for name in schema.names]
    return frame


def _booster_of(model: object) -> Booster:
    get_booster = getattr(model, "get_booster", None)
    booster = get_booster() if callable(get_booster) else model
    if not isinstance(booster, Booster):
        raise TypeError(
            "`model` must be a lumenboost Booster, or have a get_booster() that returns one; "
            f"got {type(booster).__module__}.{type(booster).__name__}."
        )
    return booster


def _features_of(model: object, X: Any) -> Any:
    # A ranker sets its column of query ids aside.
    return model._features(X) if hasattr(model, "_features") else X


def _marker(model: object, missing: float | None) -> float:
    """Return the value that means missing: the one given, or else the estimator's."""
    marker = getattr(model, "missing", None) if missing is None else missing
    return math.nan if marker is None else marker
