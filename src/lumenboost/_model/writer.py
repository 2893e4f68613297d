"""A model as the nested objects of XGBoost's file format, ready for either encoding."""

import json
from typing import Any

import numpy as np

from lumenboost._data.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._model.categories import write_categories
from lumenboost._model.forest import Forest
from lumenboost._model.layout import (
    EXTRAS_ATTRIBUTE,
    EXTRAS_VERSION,
    PARAMETER_GROUP,
    XGBOOST_VERSION,
)
from lumenboost._model.linear import LinearModel
from lumenboost._model.model import Model
from lumenboost._model.tree_writer import write_trees


def write_model(model: Model) -> dict[str, Any]:
    booster, schema = model.booster, model.schema
    learner = {
        "attributes": _attributes(model),
        "feature_names": list(schema.names or ()),
        "feature_types": list(schema.types or ()),
        "gradient_booster": (
            _forest(booster, schema) if isinstance(booster, Forest) else _linear(booster)
        ),
        "learner_model_param": {
            "base_score": f"[{','.join(map(_scientific, model.base_score))}]",
            "boost_from_average": str(int(model.boost_from_average)),
            "num_class": str(model.num_class),
            "num_feature": str(model.n_features),
            "num_target": str(model.num_target),
        },
        "objective": _objective(model),
    }
    return {"learner": learner, "version": list(XGBOOST_VERSION)}


def _scientific(value: float) -> str:
    text = np.format_float_scientific(np.float32(value), trim="-", exp_digits=1)
    return text.upper().replace("+", "")


def _attributes(model: Model) -> dict[str, str]:
    if EXTRAS_ATTRIBUTE in model.attributes:
        raise XGBoostError(f"The attribute name {EXTRAS_ATTRIBUTE!r} is reserved; choose another.")
    extras = {"model": model.extras, "schema": model.schema.extras()}
    if not any(extras.values()):
        return model.attributes
    versioned = {**extras, "version": EXTRAS_VERSION}
    text = json.dumps(versioned, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return {**model.attributes, EXTRAS_ATTRIBUTE: text}


def _objective(model: Model) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": model.objective}
    if model.objective in PARAMETER_GROUP:
        fields[PARAMETER_GROUP[model.objective]] = model.objective_params
    for key, values in model.objective_state.items():
        fields[key] = np.asarray(values, np.float32)
    return fields


def _forest(forest: Forest, schema: Schema) -> dict[str, Any]:
    fields = {
        "cats": write_categories(schema.categories),
        "gbtree_model_param": {
            "num_parallel_tree": str(forest.num_parallel_tree),
            "num_trees": str(len(forest.trees)),
        },
        "iteration_indptr": forest.round_starts,
        "tree_info": forest.tree_outputs,
        "trees": write_trees(forest.trees, schema.n_features),
    }
    gbtree = {"model": fields, "name": "gbtree"}
    if forest.tree_weights is None:
        return gbtree
    # The layout of XGBoost 3.2, which 3.4 reads too. Given 3.4's, 3.2 ignores the weights.
    return {"gbtree": gbtree, "name": "dart", "weight_drop": forest.tree_weights}


def _linear(linear: LinearModel) -> dict[str, Any]:
    weights = np.concatenate([linear.weights.ravel(), linear.bias])
    return {"model": {"boosted_rounds": linear.n_rounds, "weights": weights}, "name": "gblinear"}
