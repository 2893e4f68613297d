"""The `scikit_learn` attribute, which XGBoost's estimators put in their model files.

It says which kind of estimator wrote the file. Up to XGBoost 1.7 it also holds the estimator's own
attributes, and is the only place that has `missing`.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._params import BY_ANY_NAME, Params
from lumenboost.core import Booster
from lumenboost.sklearn._classes import as_stored

History: TypeAlias = dict[str, dict[str, list[float]]]

# These say how to compute, not what: they reach a fitted model and never come from a file.
RUNTIME_PARAMS = ("nthread", "device", "verbosity")

_ATTRIBUTE, _KIND = "scikit_learn", "_estimator_type"
_OWN_PARAMS = {"n_estimators": int, "importance_type": str}
# The model itself says what these were.
_OF_THE_MODEL = ("objective", "booster", "base_score", "num_class")


class Metadata(NamedTuple):
    kind: str | None
    params: dict[str, Any]  # under the constructor's names
    history: History


def write_metadata(booster: Booster, kind: str | None, rounds_per_batch: int | None) -> None:
    stored: dict[str, Any] = {_KIND: kind}
    if (marker := booster._model.training.marker) is not None:
        stored["missing"] = marker  # or XGBoost 1.7 would take it for a value
    if rounds_per_batch is not None:  # or each load and `partial_fit` would double the model
        stored["n_estimators"] = int(rounds_per_batch)
    booster.set_attr(**{_ATTRIBUTE: json.dumps(stored)})


def take_metadata(booster: Booster) -> Metadata:
    """Remove the attribute. What it says of the model goes into the model."""
    try:
        stored = json.loads(booster.attr(_ATTRIBUTE) or "{}")
        metadata = Metadata(stored.get(_KIND), _params(stored), _history(stored))
        training, classes = booster._model.training, booster._model.classes
        missing = None if stored.get("missing") is None else float(stored["missing"])
        if training.missing is None:
            training = training._replace(missing=missing)
        if classes is None and "_le" in stored:  # without this encoder, labels were 0, 1, 2...
            classes = as_stored(np.array(stored["_le"]["classes_"]))
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise XGBoostError(f"The model's {_ATTRIBUTE} attribute is damaged.") from None
    booster._learner.edit(training=training, classes=classes)
    booster.set_attr(**{_ATTRIBUTE: None})
    return metadata


def _params(stored: Mapping[str, Any]) -> dict[str, Any]:
    given = {**stored, **(stored.get("kwargs") or {})}
    return {name: value for name, value in given.items() if _is_of_use(name, value)}


def _is_of_use(name: str, value: Any) -> bool:
    """Tell whether another fit could take this parameter. A retired one is no fault of the file."""
    if name in _OWN_PARAMS:
        return isinstance(value, _OWN_PARAMS[name])
    if value is None or name not in BY_ANY_NAME:
        return False
    try:
        Params.parse({name: value})
    except (TypeError, ValueError):
        return False
    return BY_ANY_NAME[name].name not in RUNTIME_PARAMS + _OF_THE_MODEL


def _history(stored: Mapping[str, Any]) -> History:
    return {
        name: {metric: [float(score) for score in scores] for metric, scores in by_metric.items()}
        for name, by_metric in stored.get("evals_result_", {}).items()
    }
