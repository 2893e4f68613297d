"""Explaining predictions."""

from typing import Any

import numpy as np

from lumenboost.core import Booster, DMatrix

__all__ = ["shap_values"]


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
    if not isinstance(X, DMatrix):
        X = _matrix_for(model, X, missing)
    elif missing is not None:
        raise ValueError("`missing` cannot be given with a DMatrix: pass it to DMatrix() instead.")
    if hasattr(model, "_rounds"):
        iteration_range = model._rounds(iteration_range)
    contributions = booster.predict(
        X,
        pred_contribs=True,
        validate_features=validate_features,
        iteration_range=(0, 0) if iteration_range is None else iteration_range,
    )
    return contributions[..., :-1], contributions[..., -1]


def _booster_of(model: object) -> Booster:
    get_booster = getattr(model, "get_booster", None)
    booster = get_booster() if callable(get_booster) else model
    if not isinstance(booster, Booster):
        raise TypeError(
            "`model` must be a lumenboost Booster, or have a get_booster() that returns one; "
            f"got {type(booster).__module__}.{type(booster).__name__}."
        )
    return booster


def _matrix_for(model: object, X: Any, missing: float | None) -> DMatrix:
    if hasattr(model, "_features"):  # a ranker sets its column of query ids aside
        X = model._features(X)
    return DMatrix(
        X,
        missing=getattr(model, "missing", None) if missing is None else missing,
        nthread=getattr(model, "n_jobs", None),
    )
