"""Training parameters in model files, so that a loaded model trains on as the saved one would."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._model.forest import Forest
from lumenboost._model.layout import list_text
from lumenboost._model.linear import LinearModel
from lumenboost._model.model import Model
from lumenboost._params import PARAMETERS, Params
from lumenboost._params.kinds import Real, Reals

# These belong to the machine or the process. Leaving them out makes a file the same everywhere.
OF_THE_PROCESS = ("nthread", "verbosity", "device", "validate_parameters")
# The file has fields of its own for these, which other programs also write.
OF_THE_MODEL = (
    *("booster", "objective", "num_class", "num_target"),
    *("base_score", "boost_from_average", "num_parallel_tree"),
)
UNSET_PAIR_COUNT = "4294967295"  # how XGBoost writes the default lambdarank_num_pair_per_sample


def with_params(model: Model, params: Params) -> Model:
    """Return a view of the model that also holds its parameters, ready to be written."""
    left_out = {*OF_THE_PROCESS, *OF_THE_MODEL}
    if params.process_type == "update":  # a pass over the trees, not a way to train further
        left_out |= {"process_type", "updater"}
    kept = {name: value for name, value in sorted(params.given.items()) if name not in left_out}
    return replace(model, extras={**model.extras, "params": kept})


def take_params(model: Model) -> Params:
    """Remove the stored parameters from a model just read, and add what its own fields say."""
    stored = model.extras.pop("params", {})
    if not isinstance(stored, Mapping):
        raise XGBoostError("The training parameters stored in the model are damaged.")
    known = {name: value for name, value in stored.items() if name in PARAMETERS}
    params = Params({}).merged(known).without(OF_THE_PROCESS).merged(_from_fields(model))
    return overlaid(params, with_levels_of(params, _objective_fields(model)))


def with_ascending_quantiles(model: Model) -> Model:
    """Return a view of the model with its outputs in the only order that XGBoost 3.4 loads."""
    forest, levels = model.booster, _levels_in(model.objective_params.get("quantile_alpha", ""))
    if levels == sorted(levels) or not isinstance(forest, Forest) or forest.has_vector_leaves:
        return model
    order = np.argsort(levels, kind="stable")
    outputs = np.argsort(order)[forest.tree_outputs].tolist()
    return replace(
        model,
        booster=replace(forest, tree_outputs=outputs, cache={}),
        base_score=model.base_score[order],
        objective_params={"quantile_alpha": list_text(sorted(levels))},
    )


def with_levels_of(params: Params, texts: Mapping[str, str]) -> Mapping[str, str]:
    """An old model's quantiles may be in any order. As a parameter, the same levels ascend."""
    ours = params.as_text("quantile_alpha")
    levels = sorted(_levels_in(texts.get("quantile_alpha", "")))
    return {**texts, "quantile_alpha": ours} if levels and levels == _levels_in(ours) else texts


def _levels_in(text: str) -> list[float]:
    try:
        return np.array(Reals(Real()).parse(text), np.float32).tolist()
    except (TypeError, ValueError):
        return []  # refused by name, along with any other bad field


def overlaid(params: Params, texts: Mapping[str, str]) -> Params:
    """Take the values that differ from those of `params`, which may have more digits."""
    theirs = Params({}).merged(texts)
    # In the order of the table, a parameter comes before those whose defaults it decides.
    for name in PARAMETERS:
        if name in theirs.given and theirs.as_text(name) != params.as_text(name):
            params = params.merged({name: theirs.given[name]})
    return params


def _from_fields(model: Model) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "objective": model.objective,
        "num_class": model.num_class or None,
        "num_target": model.num_target if model.num_target > 1 else None,
        "boost_from_average": None if model.boost_from_average else False,
    }
    if model.unsorted_quantiles:
        settings["quantile_alpha"] = list_text(sorted(model.unsorted_quantiles))
    if isinstance(model.booster, LinearModel):
        return settings | {"booster": "gblinear"}
    if model.booster.num_parallel_tree > 1:
        settings["num_parallel_tree"] = model.booster.num_parallel_tree
    if model.booster.trees and model.booster.trees[-1].values.shape[1] > 1:
        settings["multi_strategy"] = "multi_output_tree"
    return settings


def _objective_fields(model: Model) -> dict[str, str]:
    return {
        name: text
        for name, text in model.objective_params.items()
        if name in PARAMETERS and name not in OF_THE_MODEL and text != UNSET_PAIR_COUNT
    }
