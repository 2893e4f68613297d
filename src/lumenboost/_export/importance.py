"""How much a model uses each feature, and where it splits one."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from lumenboost._errors import XGBoostError, did_you_mean, warn
from lumenboost._export.outline import MapPath, feature_map
from lumenboost._inference.predictor import Predictor
from lumenboost._model.derived import credit_to_origins
from lumenboost._model.model import LinearModel, Model
from lumenboost._model.tree import NO_CHILD, join_nodes
from lumenboost._types import Doubles, Longs, Records

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


def feature_scores(
    model: Model, importance_type: str = "weight", fmap: MapPath = ""
) -> dict[str, Any]:
    """Score by name each feature that has a split, or give a linear model's coefficients."""
    features = feature_map(model.schema, fmap)
    used, scores = _scores(model, importance_type)
    if scores.ndim == 2 and model.n_outputs == 1:
        scores = scores[:, 0]
    return dict(zip(map(features.name, used.tolist()), scores.tolist(), strict=True))


def importances(predictor: Predictor, importance_type: str) -> Doubles:
    """Score each column that it reads, over all rounds, with the splits on those derived from it.

    An unused column scores 0. A linear model gives [n_features, n_outputs].
    """
    model, intercept = predictor.model, predictor.intercept
    if predictor.derived and importance_type in ("gain", "cover"):
        totals = importances(predictor, f"total_{importance_type}")
        return totals / importances(predictor, "weight").clip(1)
    used, scores = _scores(model, importance_type)
    by_feature = np.zeros((model.n_features, *scores.shape[1:]))
    by_feature[used] = scores * (
        intercept.unit**2 if intercept and "gain" in importance_type else 1
    )
    return credit_to_origins(by_feature, predictor.origins) if predictor.derived else by_feature


def _scores(model: Model, importance_type: str) -> tuple[Longs, Doubles]:
    if isinstance(model.booster, LinearModel):
        if importance_type != "weight":
            raise XGBoostError(
                f"importance_type must be 'weight' for a gblinear model, not {importance_type!r}."
            )
        return np.arange(model.n_features), model.booster.weights.astype(np.float64)
    if importance_type not in IMPORTANCE_TYPES:
        raise XGBoostError(
            f"importance_type must be one of {', '.join(IMPORTANCE_TYPES)},"
            f" not {importance_type!r}.{did_you_mean(str(importance_type), IMPORTANCE_TYPES)}"
        )
    splits = _splits(model)
    used, slots, counts = np.unique(splits["feature"], return_inverse=True, return_counts=True)
    if importance_type == "weight":
        return used, counts.astype(np.float64)
    totals = np.bincount(slots, splits[importance_type.removeprefix("total_")], len(used))
    return used, totals if importance_type.startswith("total_") else totals / counts


def _splits(model: Model) -> Records:
    nodes = join_nodes([] if isinstance(model.booster, LinearModel) else model.booster.trees)
    return nodes[(nodes["left"] != NO_CHILD) & ~nodes["pruned"]]


def split_value_histogram(
    model: Model, feature: str, fmap: MapPath = "", bins: int | None = None, as_pandas: bool = True
) -> Any:
    """Return each occupied bin's upper edge and its number of thresholds.

    A split of missing against present values has no finite threshold, and is left out.
    """
    features, splits = feature_map(model.schema, fmap), _splits(model)
    index = _index_of(feature, list(map(features.name, range(model.n_features))))
    splits = splits[splits["feature"] == index]
    if splits["category_count"].any():
        raise XGBoostError(f"{feature!r} is categorical, so its splits have no values to count.")
    thresholds = splits["threshold"][np.isfinite(splits["threshold"])].astype(np.float64)
    if len(thresholds) and features.type(index) == "int":  # as the dumps show them
        thresholds = np.ceil(thresholds)
    n_distinct = len(np.unique(thresholds))
    n_bins = max(n_distinct if bins is None else min(n_distinct, bins), 1)
    counts, edges = np.histogram(thresholds, _edges(thresholds, n_bins))
    table = np.column_stack([edges[1:], counts])[counts > 0]
    if not as_pandas:
        return table
    if find_spec("pandas") is None:
        warn("pandas is not installed, so the histogram is a NumPy array.")
        return table
    import pandas as pd

    return pd.DataFrame(table, columns=["SplitValue", "Count"])


def _edges(thresholds: Doubles, n_bins: int) -> Doubles:
    """As NumPy's own, which refuses a lone value so large that adding a half leaves it the same."""
    low, high = (thresholds.min(), thresholds.max()) if len(thresholds) else (0.0, 1.0)
    padding = 0.5 * (low == high)
    return np.linspace(low - padding, high + padding, n_bins + 1)


def _index_of(feature: str, names: list[str]) -> int:
    if feature not in names:
        warn(f"The model has no feature named {feature!r}.{did_you_mean(str(feature), names)}")
        return -1
    return names.index(feature)
