"""Explaining predictions."""

from typing import Any

import numpy as np

from lumenboost._data.tables.features import DenseFeatures
from lumenboost._inference.predictor import Predictor
from lumenboost.core import DMatrix
from lumenboost.core._booster import booster_of, predictor_of, rows_of, shaped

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
    predictor = _predictor_of(model, iteration_range)
    if isinstance(X, DMatrix) and missing is not None:
        raise ValueError("`missing` cannot be given with a DMatrix: pass it to DMatrix() instead.")
    values = predictor.contributions(rows_of(model, predictor, X, missing, validate_features))
    return shaped(values)[..., :-1], shaped(values)[..., -1]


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

    predictor = _predictor_of(model)
    schema, features = predictor.model.schema, predictor.derive(rows_of(model, predictor, X))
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


def _predictor_of(model: object, iteration_range: Any = None) -> Predictor:
    if booster_of(model) is None:
        raise TypeError(
            "`model` must be a lumenboost Booster, or have a get_booster() that returns one; "
            f"got {type(model).__module__}.{type(model).__name__}."
        )
    return predictor_of(model, iteration_range)
