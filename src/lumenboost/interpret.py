"""Explaining predictions."""

from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from lumenboost._data.tables.features import DenseFeatures
from lumenboost._errors import XGBoostError
from lumenboost._inference.predictor import Predictor, Rows
from lumenboost._inference.reasons import rank_reasons, values_of
from lumenboost.core import DMatrix
from lumenboost.core._booster import booster_of, predictor_of, rows_of, shaped

if TYPE_CHECKING:
    from lumenboost._inference.shap import Background

__all__ = ["Reasons", "reasons", "shap_values", "xgboost_frame"]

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

    `values.sum(axis=-1) + bias` is the margin. Without a background these are path-dependent
    TreeSHAP values: an unknown feature is averaged out in the proportions in which the training
    data went through its splits. With one they are interventional: unknown features take their
    values from each row of the background in turn, and the bias is the background's mean margin.

    Parameters
    ----------
    model : Booster or fitted estimator
        AutoBoost is explained by the columns of X, in the dtype of its predictions.
    X : DMatrix, array, sparse matrix or dataframe
    X_background : DMatrix, array, sparse matrix or dataframe, optional
        The rows to compare with, read as X is. All of them are used, and a DMatrix's weights count.
        A `base_margin` is no feature: each row of X keeps its own in the bias, in place of any
        that the background has.
    output_margin : bool
        As in XGBoost, both values explain the margin. Shares of a probability would not add up.
    iteration_range : (start, end)
        Explain only these rounds, `end` excluded. The default is the rounds that the model's own
        `predict` uses: for an estimator that stopped early, those up to the best.
    missing : float
        The value in X and the background that stands for missing; by default the estimator's own,
        or NaN. A DMatrix was given one when it was made, so it cannot take another.
    validate_features : bool
        Match X's columns to the model's by name. If false, go by position.

    Returns
    -------
    values : float32 array of shape (n_rows, n_features), or (n_rows, n_outputs, n_features)
    bias : float32 array of shape (n_rows,), or (n_rows, n_outputs)
    """
    predictor = _predictor_of(model, iteration_range)
    values = predictor.shap_values(
        *_read(model, predictor, X, X_background, missing, validate_features)
    )
    return shaped(values)[..., :-1], shaped(values)[..., -1]


class Reasons(NamedTuple):
    """What `reasons` returns. `base + effects.sum(axis=1) + other_effects` is each row's margin."""

    explained: np.ndarray
    """For each row, the class that is explained, or else the output counted from 0."""
    base: np.ndarray
    """For each row, the margin before any feature is known."""
    features: np.ndarray
    """(n_rows, top) names, or positions if the model has none. None past a row's last reason."""
    effects: np.ndarray
    """(n_rows, top) SHAP values, the strongest first. 0 past a row's last reason."""
    other_effects: np.ndarray
    """For each row, the sum of the SHAP values of all other features."""


def reasons(
    model: object,
    X: Any,
    *,
    top: int = 3,
    of: Any = None,
    direction: Literal["up", "down"] | None = None,
    X_background: Any = None,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> Reasons:
    """Return the features with the largest SHAP values in each row, as `lumenboost explain` does.

    Parameters
    ----------
    model, X, X_background, iteration_range, missing, validate_features
        As for `shap_values`.
    top : int
        The most reasons for a row; 0 gives them all.
    of : class label or int, optional
        The class to explain; by default, each row's predicted one. For a model without classes,
        the output counted from 0.
    direction : "up" or "down", optional
        Give only the features that raised, or only those that lowered, the margin of what is
        explained. `of="default", direction="up"` gives a lender's reasons for a refusal.
    """
    if not isinstance(top, Integral) or top < 0:
        raise ValueError(f"top must be a whole number, 0 or more, not {top!r}.")
    if direction not in (None, "up", "down"):
        raise ValueError(f'direction must be "up", "down" or None, not {direction!r}.')
    predictor = _predictor_of(model, iteration_range)
    stored, schema = predictor.model, predictor.schema
    has_classes = predictor.objective.task == "classification" or hasattr(model, "classes_")
    has_classes &= stored.num_target <= 1
    choices = stored.class_labels() if has_classes else np.arange(stored.n_outputs)
    if of is not None and of not in choices.tolist():
        kind = "classes" if has_classes else "outputs"
        raise ValueError(f"of={of!r} is not one of the model's {kind}: {choices.tolist()}.")

    rows, background = _read(model, predictor, X, X_background, missing, validate_features)
    if has_classes and of is None:
        outputs = predictor.class_codes(predictor.probabilities(predictor.margins(rows)))
    else:
        outputs = np.full(rows.features.n_rows, 0 if of is None else choices.tolist().index(of))
    values = values_of(predictor.shap_values(rows, background), outputs, has_classes)
    ranking = rank_reasons(values, top, direction)
    names = np.array(schema.names or range(schema.n_features), object)[ranking.columns]
    names[~ranking.is_reason] = None
    return Reasons(choices[outputs], ranking.base, names, ranking.effects, ranking.other_effects)


def xgboost_frame(model: object, X: Any) -> Any:
    """Return X as the pandas frame that `model.to_xgboost()` reads, for shap and other tools.

    XGBoost takes no text, dates or unseen categories. Here the columns come in the model's order,
    text becomes the model's own categories, times become the numbers that its trees compare, and
    whatever the model counts as missing becomes NaN. AutoBoost's derived columns follow the
    others. A pandas frame keeps its index. In names, `[`, `]` and `<`, which XGBoost refuses, give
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


def _read(
    model: object,
    predictor: Predictor,
    X: Any,
    X_background: Any,
    missing: float | None,
    by_name: bool,
) -> tuple[Rows, "Background | None"]:
    tables = [X] if X_background is None else [X, X_background]
    if missing is not None and all(isinstance(table, DMatrix) for table in tables):
        raise ValueError("`missing` cannot be given with a DMatrix: pass it to DMatrix() instead.")
    rows = rows_of(model, predictor, X, missing, by_name)
    if X_background is None:
        return rows, None
    try:
        return rows, predictor.background(rows_of(model, predictor, X_background, missing, by_name))
    except (XGBoostError, TypeError) as error:
        raise type(error)(f"X_background: {error}") from error
