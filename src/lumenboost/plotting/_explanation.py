"""SHAP values for some rows of the user's data, with the feature values that they explain."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.features import DenseFeatures, Features, SparseFeatures
from lumenboost._data.schema import Schema
from lumenboost._model.feature_map import feature_map
from lumenboost._types import Doubles, Floats, Longs
from lumenboost.core._booster import rows_of
from lumenboost.plotting._models import checked_predictor


class Explanation(NamedTuple):
    contributions: Doubles  # [n_rows, n_features]
    bias: Doubles  # [n_rows]
    schema: Schema
    features: Features
    unit: str  # of the margin

    def name(self, feature: int) -> str:
        return feature_map(self.schema).name(feature)

    def values(self, feature: int) -> Floats:
        features = self.features
        if isinstance(features, DenseFeatures):
            return features.columns(feature, feature + 1)[0]
        assert isinstance(features, SparseFeatures)
        starts, columns, values = features.rows(0, features.n_rows)
        entries = np.flatnonzero(columns == feature)
        column = np.full(features.n_rows, np.nan, np.float32)
        column[np.searchsorted(starts, entries, side="right") - 1] = values[entries]
        return column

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
    predictor = checked_predictor(model, "model")
    n_outputs, unit = predictor.model.n_outputs, predictor.objective.margin_name
    if not 0 <= output < n_outputs:
        raise IndexError(f"output is {output}, but the model has {n_outputs} outputs.")
    if n_outputs > 1:
        is_class = predictor.objective.is_multiclass
        unit = f"margin of class {output}" if is_class else f"{unit} for output {output}"
    rows = rows_of(model, predictor, data)
    if rows.features.n_rows == 0:
        raise ValueError("data has no rows to explain.")
    chosen = rows.take(choose_rows(rows.features.n_rows))
    values = predictor.contributions(chosen)[:, output].astype(np.float64)
    return Explanation(values[:, :-1], values[:, -1], predictor.schema, chosen.features, unit)
