"""SHAP values for some rows of the user's data, with the feature values that they explain."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.dense import ArrayFeatures
from lumenboost._data.features import DenseFeatures, Features, SparseFeatures
from lumenboost._data.schema import Schema
from lumenboost._model.feature_map import feature_map
from lumenboost._model.model import Model
from lumenboost._types import Doubles, Floats, Longs
from lumenboost.core import DMatrix
from lumenboost.plotting._models import auto_model_of, booster_of

_LOG_ODDS_OBJECTIVES = ("binary:logistic", "binary:logitraw", "reg:logistic")
_LOG_OBJECTIVES = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:aft", "survival:cox")


class Explanation(NamedTuple):
    contributions: Doubles  # [n_rows, n_features]
    bias: Doubles  # [n_rows]
    schema: Schema
    features: Features
    rows: Longs  # of `features`
    unit: str  # of the margin

    def name(self, feature: int) -> str:
        return feature_map(self.schema).name(feature)

    def values(self, feature: int) -> Floats:
        features = self.features
        if isinstance(features, DenseFeatures):
            return features.columns(feature, feature + 1)[0][self.rows]
        assert isinstance(features, SparseFeatures)
        starts, columns, values = features.rows(0, features.n_rows)
        entries = np.flatnonzero(columns == feature)
        column = np.full(features.n_rows, np.nan, np.float32)
        column[np.searchsorted(starts, entries, side="right") - 1] = values[entries]
        return column[self.rows]

    def largest(self, most: int) -> list[int]:
        """Return the features that matter most, and at all, from the least of them upward."""
        if most < 1:
            raise ValueError(f"max_num_features must be at least 1, not {most}.")
        sizes = np.abs(self.contributions).mean(axis=0)
        return [
            index for index in np.argsort(sizes, kind="stable")[-most:].tolist() if sizes[index]
        ]


def explain(model: Any, data: Any, output: int, choose_rows: Callable[[int], Longs]) -> Explanation:
    """Explain what `model.predict` would give: for an estimator, up to its best round."""
    booster = booster_of(model, "model")
    fitted, is_estimator = booster._model, booster is not model
    if not 0 <= output < fitted.n_outputs:
        raise IndexError(f"output is {output}, but the model has {fitted.n_outputs} outputs.")
    unit = _unit(fitted, output)
    if auto_model_of(model) is not None:
        return _explain_auto(model, data, output, choose_rows, unit)
    if isinstance(data, DMatrix):
        matrix = data
    else:
        matrix = model._matrix(model._features(data)) if is_estimator else DMatrix(data)
    rows = choose_rows(_some(matrix.num_row()))
    if matrix._dataset.binned is None:  # a QuantileDMatrix cannot be sliced
        matrix, rows = matrix.slice(rows, allow_groups=True), np.arange(len(rows))
    # An array has no names, and is matched by position.
    by_name = isinstance(data, DMatrix) or matrix.feature_names is not None
    values = booster.predict(
        matrix,
        pred_contribs=True,
        strict_shape=True,
        validate_features=by_name,
        iteration_range=model._rounds() if is_estimator else (0, 0),
    )[rows, output].astype(np.float64)
    features = matrix._dataset.features_for(fitted.schema, by_name)
    contributions = values[:, : features.n_columns]
    return Explanation(contributions, values[:, -1], fitted.schema, features, rows, unit)


def _explain_auto(
    model: Any, data: Any, output: int, choose_rows: Callable[[int], Longs], unit: str
) -> Explanation:
    auto, n_threads = auto_model_of(model), model._n_threads
    assert auto is not None
    features = auto.read(data, n_threads)
    rows = choose_rows(_some(features.n_rows))
    chosen = ArrayFeatures(features.strided_rows(0, features.n_rows)[rows])
    values = auto.shap_values(chosen, n_threads)[:, output].astype(np.float64)
    return Explanation(values[:, :-1], values[:, -1], auto.schema, features, rows, unit)


def _some(n_rows: int) -> int:
    if n_rows == 0:
        raise ValueError("data has no rows to explain.")
    return n_rows


def _unit(model: Model, output: int) -> str:
    if model.num_class > 1:
        return f"margin of class {output}"
    if model.objective in _LOG_ODDS_OBJECTIVES:
        unit = "log-odds"
    elif model.objective in _LOG_OBJECTIVES:
        unit = "log of the prediction"
    else:
        is_transformed = model.objective in ("binary:hinge", "reg:expectileerror")
        unit = "margin" if is_transformed else "prediction"
    return unit if model.n_outputs == 1 else f"{unit} for output {output}"
