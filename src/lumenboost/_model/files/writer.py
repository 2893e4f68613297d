"""A model as the nested objects of XGBoost's file format, ready for either encoding."""

import base64
import json
from dataclasses import replace
from typing import Any

import numpy as np

from lumenboost._data.tables.fields import classes_to_json
from lumenboost._data.tables.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._model.files import ubjson
from lumenboost._model.files.categories import write_categories
from lumenboost._model.files.derived import write_derived
from lumenboost._model.files.trees import write_terms, write_trees
from lumenboost._model.forest import Forest
from lumenboost._model.layout import (
    AUTO_VERSION,
    EXTRAS_ATTRIBUTE,
    EXTRAS_VERSION,
    LAST_WITH_UNSORTED_QUANTILES,
    LINEAR_LEAVES_BOOSTER,
    LINEAR_LEAVES_KEY,
    OBJECTIVE_STATE,
    XGBOOST_VERSION,
    float_text,
    list_text,
)
from lumenboost._model.model import LinearModel, Model, Summary


def write_model(model: Model) -> dict[str, Any]:
    booster, schema = model.booster, model.schema
    # XGBoost before 3.1 takes 0.5 for a list, in silence. Every release reads a lone number, and
    # a linear model uses only its first.
    scores = model.base_score if isinstance(booster, Forest) else model.base_score[:1]
    needs_list = len({*map(float_text, scores)}) > 1
    learner = {
        "attributes": _attributes(model),
        "feature_names": list(schema.names or ()),
        "feature_types": list(schema.types or ()),
        "gradient_booster": (
            _forest(booster, schema, needs_list)
            if isinstance(booster, Forest)
            else _linear(booster)
        ),
        "learner_model_param": {
            **write_sizes(model),
            "base_score": list_text(scores) if needs_list else float_text(scores[0]),
        },
        "objective": write_objective(model),
    }
    version = LAST_WITH_UNSORTED_QUANTILES if model.unsorted_quantiles else XGBOOST_VERSION
    return {"learner": learner, "version": list(version)}


def write_sizes(model: Model) -> dict[str, str]:
    """Return `learner_model_param`, but for `base_score`."""
    return {
        "boost_from_average": str(int(model.boost_from_average)),
        "num_class": str(model.num_class),
        "num_feature": str(model.n_features),
        "num_target": str(model.num_target),
    }


def _attributes(model: Model) -> dict[str, str]:
    if EXTRAS_ATTRIBUTE in model.attributes:
        raise XGBoostError(f"The attribute name {EXTRAS_ATTRIBUTE!r} is reserved; choose another.")
    extras = {"model": _extras(model), "schema": model.schema.extras()}
    if not any(extras.values()):
        return dict(model.attributes)
    versioned = {**extras, "version": EXTRAS_VERSION}
    text = json.dumps(versioned, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return {**model.attributes, EXTRAS_ATTRIBUTE: text}


def _extras(model: Model) -> dict[str, Any]:
    entries = model.training._asdict() | {
        "params": model.params,
        "command_line": model.command_line,
        "classes": None if model.classes is None else classes_to_json(model.classes),
        "auto": None if model.summary is None else _autoboost(model, model.summary),
    }
    return {**model.later_extras, **{k: value for k, value in entries.items() if value is not None}}


def _autoboost(model: Model, summary: Summary) -> dict[str, Any]:
    stored = summary._asdict() | {
        "version": AUTO_VERSION,
        "losses": list(summary.losses.items()),
        "derived": list(map(write_derived, model.derived)),
        "intercept": model.intercept and model.intercept._asdict(),
        "intervals": None,
    }
    if model.calibration is not None:
        spread, ratios, floor = model.calibration
        encoded = base64.b64encode(ubjson.encode(write_model(replace(spread, params={}))))
        stored["intervals"] = {"spread": encoded.decode(), "ratios": _short(ratios), "floor": floor}
    return stored


def _short(values: np.ndarray) -> list[float]:
    """Return the shortest numbers that give back the same float32."""
    return values.astype(np.float32).astype(str).astype(np.float64).tolist()


def write_objective(model: Model) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": model.objective, **model.objective_params}
    # XGBoost requires these of unbiased ranking, even before anything has been learned.
    if model.objective_state or model.objective_fields.get("lambdarank_unbiased") == "1":
        for key in OBJECTIVE_STATE:
            fields[key] = np.asarray(model.objective_state.get(key, ()), np.float32)
    return fields


def _forest(forest: Forest, schema: Schema, needs_3_1: bool) -> dict[str, Any]:
    trees = write_trees(forest.trees, schema.n_features)
    if needs_3_1 and trees:
        # Earlier releases refuse this count, and quote it. Later ones read up to the space.
        trees[0]["tree_param"]["num_deleted"] += " (this model needs XGBoost 3.1 or later)"
    fields = {
        "cats": write_categories(schema.categories),
        "gbtree_model_param": {
            "num_parallel_tree": str(forest.num_parallel_tree),
            "num_trees": str(len(forest.trees)),
        },
        "iteration_indptr": forest.round_starts,
        "tree_info": forest.tree_outputs,
        "trees": trees,
    }
    if forest.has_linear_leaves:
        for own, tree in zip(trees, forest.trees, strict=True):
            own |= write_terms(tree)
        weights = {} if forest.tree_weights is None else {"weight_drop": forest.tree_weights}
        return {LINEAR_LEAVES_KEY: fields | weights, "name": LINEAR_LEAVES_BOOSTER}
    gbtree = {"model": fields, "name": "gbtree"}
    if forest.tree_weights is None:
        return gbtree
    if forest.has_vector_leaves:
        # Earlier releases would predict wrongly. They check this name, and later ones do not.
        gbtree["name"] = "gbtree (this model needs XGBoost 3.3 or later)"
    # The layout of XGBoost 3.2, which 3.4 reads too. Given 3.4's, 3.2 ignores the weights.
    return {"gbtree": gbtree, "name": "dart", "weight_drop": forest.tree_weights}


def _linear(linear: LinearModel) -> dict[str, Any]:
    weights = np.concatenate([linear.weights.ravel(), linear.bias])
    return {"model": {"boosted_rounds": linear.n_rounds, "weights": weights}, "name": "gblinear"}
