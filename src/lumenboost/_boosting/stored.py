"""Training parameters in model files, so that a loaded model trains on as the saved one would."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lumenboost._errors import XGBoostError, warn
from lumenboost._model.forest import Forest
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
    _order_quantiles(model)
    return overlaid(params, _objective_fields(model))


def _order_quantiles(model: Model) -> None:
    """XGBoost up to 3.2 allowed quantiles in any order. Predictions now come lowest first."""
    row, forest = PARAMETERS["quantile_alpha"], model.booster
    try:
        alphas = np.array(Reals(Real()).parse(model.objective_params.get(row.name, "0")))
    except ValueError:
        return  # refused by name, along with any other bad field
    order = np.argsort(alphas, kind="stable")
    if np.array_equal(alphas, alphas[order]) or len(alphas) != model.n_outputs:
        return
    if isinstance(forest, Forest) and not forest.has_vector_leaves:
        outputs = np.argsort(order)[forest.tree_outputs].tolist()
        model.booster = replace(forest, tree_outputs=outputs, cache={})
        model.base_score = model.base_score[order]
        model.objective_params[row.name] = row.kind.to_text(tuple(alphas[order]))
        warn(f"The model's quantiles {alphas.tolist()} will be predicted in ascending order.")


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
