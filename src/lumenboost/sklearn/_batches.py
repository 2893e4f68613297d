"""`partial_fit`: readying the model so far for one more batch of rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lumenboost._boosting.saved_params import OF_THE_MODEL
from lumenboost._data.tables.categories import categories_of, encode_levels
from lumenboost._data.tables.columns import Levels, object_array
from lumenboost._data.tables.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._params import BY_ANY_NAME, Params
from lumenboost.core import Booster, DMatrix

# A batch that lacks a class drives its probability, and so its hessian, towards 0. When the class
# comes back, a Newton step would overshoot without end. This is the first step of a fair coin.
_LONGEST_STEP = 2.0


def resumed(booster: Booster, params: Mapping[str, Any]) -> Booster:
    """Return a copy with the rounds that the estimator predicts with, to train on by `params`."""
    n_rounds = len(booster._learner.predictor(stops_at_best=True).rounds)
    is_whole = n_rounds == booster.num_boosted_rounds()
    twin = Booster(model_file=booster) if is_whole else booster[:n_rounds]
    # The estimator has the last word on its parameters, even on those it has put back to None.
    own = {BY_ANY_NAME[name].name for name in params if name in BY_ANY_NAME}
    twin._learner.replace_params(twin._params.without(own - {*OF_THE_MODEL, "max_delta_step"}))
    return twin


def require_same_objective(booster: Booster, settings: Mapping[str, Any]) -> None:
    trained_for = booster._params.objective
    asked = Params.parse({"objective": settings.get("objective", trained_for)}).objective
    if asked != trained_for:
        raise XGBoostError(
            f"partial_fit cannot change the objective from {trained_for!r} to {asked!r}. "
            "Call fit to start afresh."
        )


def allow_for_absent_classes(settings: dict[str, Any], is_first: bool) -> None:
    """Keep the classes that a batch lacks within reach of later batches."""
    settings.setdefault("max_delta_step", _LONGEST_STEP)
    if is_first:
        settings.setdefault("boost_from_average", False)


def lacks_a_class(codes: np.ndarray, n_classes: int) -> bool:
    """For multi-label codes, tell whether some label has only one of its two values."""
    columns = codes.T if codes.ndim == 2 else [codes]
    return any(len(np.unique(column)) < n_classes for column in columns)


def introduce(booster: Booster, batch: DMatrix) -> None:
    """Match a bare array's columns by position, and add a table's new categories to the model."""
    schema = booster._model.schema
    if batch.feature_names is None and batch.num_col() == schema.n_features:
        batch.feature_names = booster.feature_names
    theirs = batch._dataset.schema
    keys = theirs.names if schema.names and theirs.names else range(theirs.n_features)
    offered = dict(zip(keys, theirs.categories, strict=True))
    categories = list(schema.categories)
    for index, key in enumerate(schema.names or range(schema.n_features)):
        if (values := offered.get(key)) is not None and index not in schema.blank:
            categories[index] = _extended(schema, index, values)
    if any(new is not old for new, old in zip(categories, schema.categories, strict=True)):
        booster._learner.edit(schema=replace(schema, categories=tuple(categories)))


def _extended(schema: Schema, index: int, values: np.ndarray) -> np.ndarray | None:
    """Return a feature's categories, followed by the new ones among `values`: codes stand."""
    known, unseen = schema.categories[index], dict[int, list]()
    if known is not None:
        encode_levels(Levels(np.arange(len(values), dtype=np.int32), values), schema, index, unseen)
    if known is None or not unseen:
        return known
    levels = object_array([*known.tolist(), *unseen[index]])
    united = categories_of(Levels(np.empty(0, np.int32), levels, declared=True))
    # XGBoost insists on the integer width that it finds in the file.
    return united.astype(known.dtype) if known.dtype == values.dtype else united
