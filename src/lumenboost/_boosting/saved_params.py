"""Training parameters as they are saved: in model files, and in the JSON of `save_config`.

With them, a loaded model trains on as the saved one would.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lumenboost._boosting.learner import Task
from lumenboost._errors import XGBoostError
from lumenboost._model.files.writer import write_objective, write_sizes
from lumenboost._model.forest import Forest, Round
from lumenboost._model.layout import UNSET_COUNT, XGBOOST_VERSION, float_text, list_text
from lumenboost._model.model import LinearModel, Model
from lumenboost._objectives import objective_class
from lumenboost._params import PARAMETERS, Params
from lumenboost._params.kinds import Real, Reals
from lumenboost._params.table import BEYOND_XGBOOST, DART, SAMPLING, TREES, names_in

# These belong to the machine or the process. Leaving them out makes a file the same everywhere.
OF_THE_PROCESS = ("nthread", "verbosity", "device", "validate_parameters")
# The file has fields of its own for these, which other programs also write.
OF_THE_MODEL = (
    *("booster", "objective", "num_class", "num_target"),
    *("base_score", "boost_from_average", "num_parallel_tree"),
)


def with_params(model: Model, params: Params) -> Model:
    """Return a view of the model that also holds its parameters, ready to be written."""
    left_out = {*OF_THE_PROCESS, *OF_THE_MODEL}
    if params.process_type == "update":  # a pass over the trees, not a way to train further
        left_out |= {"process_type", "updater"}
    kept = {name: value for name, value in sorted(params.given.items()) if name not in left_out}
    return replace(model, params=kept)


def params_of(model: Model) -> Params:
    """Return the parameters stored in a model just read, with what its own fields say."""
    known = {name: value for name, value in (model.params or {}).items() if name in PARAMETERS}
    params = Params.parse(known).without(OF_THE_PROCESS).merged(_from_fields(model))
    read = set(objective_class(params.objective).parameter_names).difference(OF_THE_MODEL)
    texts = {k: text for k, text in model.objective_fields.items() if k in read}
    return _overlaid(params, _with_levels_of(params, texts))


def with_ascending_quantiles(model: Model) -> Model:
    """Return a view of the model with its outputs in the only order that XGBoost 3.4 loads."""
    forest, levels = model.booster, _levels_in(model.objective_fields.get("quantile_alpha", ""))
    if levels == sorted(levels) or not isinstance(forest, Forest) or forest.has_vector_leaves:
        return model
    order = np.argsort(levels, kind="stable")
    places = np.argsort(order)
    rounds = [Round(trees, places[list(outputs)].tolist()) for trees, outputs in forest.rounds]
    (section,) = model.objective_params
    return replace(
        model,
        booster=Forest(rounds, forest.tree_weights, forest.num_parallel_tree),
        base_score=model.base_score[order],
        objective_params={section: {"quantile_alpha": list_text(sorted(levels))}},
    )


def _with_levels_of(params: Params, texts: Mapping[str, str]) -> Mapping[str, str]:
    """An old model's quantiles may be in any order. As a parameter, the same levels ascend."""
    ours = params.as_text("quantile_alpha")
    levels = sorted(_levels_in(texts.get("quantile_alpha", "")))
    return {**texts, "quantile_alpha": ours} if levels and levels == _levels_in(ours) else texts


def _levels_in(text: str) -> list[float]:
    try:
        return np.array(Reals(Real()).parse(text), np.float32).tolist()
    except (TypeError, ValueError):
        return []  # refused by name, along with any other bad field


def _overlaid(params: Params, texts: Mapping[str, str]) -> Params:
    """Take the values that differ from those of `params`, which may have more digits."""
    theirs = Params.parse({name: text for name, text in texts.items() if text != UNSET_COUNT})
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


# ---- The JSON of `save_config` and `load_config`, in XGBoost's layout, which other tools read ----


_GENERIC = ("device", "fail_on_invalid_gpu_id", "nthread", "seed", "seed_per_iteration")
_LEARNER = ("booster", "disable_default_eval_metric", "multi_strategy", "objective")
_LINEAR = ("learning_rate", "reg_lambda", "reg_alpha", "feature_selector")
_KEPT_ELSEWHERE = (
    *("tree_method", "process_type", "updater"),
    *("multi_strategy", "num_parallel_tree", "default_direction", "opt_dense_col"),
)
_UPDATER_PARAMETERS = {
    "grow_colmaker": ("colmaker_train_param", "default_direction", "opt_dense_col"),
    "grow_histmaker": ("hist_train_param", "debug_synchronize", "max_cached_hist_node"),
    "grow_quantile_histmaker": ("hist_train_param", "debug_synchronize", "max_cached_hist_node"),
}


def write_configuration(model: Model, task: Task, params: Params) -> str:
    """Describe `params`, which are the booster's own, without the global settings in `task`."""
    booster = model.booster
    objective = {
        key: [float(float_text(x)) for x in value] if isinstance(value, np.ndarray) else value
        for key, value in write_objective(model).items()
    }
    learner = {
        "generic_param": {
            **_fields(params, *_GENERIC, "validate_parameters"),
            "rng_state": _seeded_twister(params.seed),
        },
        "gradient_booster": (
            _tree_booster(booster, params) if isinstance(booster, Forest) else _linear(params)
        ),
        "learner_model_param": {**write_sizes(model), "base_score": list_text(model.base_score)},
        "learner_train_param": {**_fields(params, *_LEARNER), "booster": params.booster},
        "metrics": [
            {"name": each.name}
            | ({each.file_section: each.saved_params()} if each.file_section else {})
            for each in task.metrics
        ],
        "objective": objective,
    }
    configuration = {"learner": learner, "version": XGBOOST_VERSION}
    return json.dumps(configuration, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _fields(params: Params, *names: str) -> dict[str, str]:
    return {
        spelling: params.as_text(name)
        for name in names
        for spelling in (name, *PARAMETERS[name].aliases)
    }


def _seeded_twister(seed: int) -> str:
    """We keep no generator, but XGBoost refuses a configuration without the state of one."""
    _, words, position, *_ = np.random.RandomState(seed % 2**32).get_state()
    return " ".join(map(str, (*words, position)))


def _tree_booster(forest: Forest, params: Params) -> dict[str, Any]:
    steps = _fields(params, "process_type", "tree_method", "updater")
    left_out = {*_KEPT_ELSEWHERE, *(name for name in BEYOND_XGBOOST if not getattr(params, name))}
    of_trees = [name for name in names_in(TREES, SAMPLING) if name not in left_out]
    return {
        "name": "gbtree",
        "dart_train_param": _fields(params, *names_in(DART)),
        "gbtree_model_param": {
            **_fields(params, "num_parallel_tree"),
            "num_trees": str(len(forest.trees)),
        },
        "gbtree_train_param": {**steps, "updater_seq": steps["updater"]},
        "specified_updater": "updater" in params.given,
        "tree_train_param": _fields(params, *of_trees, "sparse_threshold"),
        "updater": [_updater(name, params) for name in params.updater],
    }


def _updater(name: str, params: Params) -> dict[str, Any]:
    if name not in _UPDATER_PARAMETERS:
        return {"name": name}
    section, *names = _UPDATER_PARAMETERS[name]
    return {"name": name, section: _fields(params, *names)}


def _linear(params: Params) -> dict[str, Any]:
    updater = {"linear_train_param": _fields(params, *_LINEAR)}
    if params.updater == ("coord_descent",):
        updater["coordinate_param"] = _fields(params, "top_k")
    return {
        "name": "gblinear",
        "gblinear_train_param": {
            **_fields(params, "tolerance", "updater"),
            "max_row_perbatch": str(2**64 - 1),  # XGBoost's word for all rows at once
        },
        "updater": updater,
    }


def read_configuration(text: str | bytes, current: Params) -> Params:
    """Return the parameters in a configuration that either library wrote."""
    try:
        learner = json.loads(text)["learner"]
        metrics = [item if isinstance(item, str) else item["name"] for item in learner["metrics"]]
        values = dict(_metric_settings(metrics, learner["metrics"]))
        values.update(_leaves({**learner, "metrics": []}))
        # Without this flag, the updaters listed merely follow from tree_method.
        names_updater = learner["gradient_booster"].get("specified_updater", True)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise XGBoostError(f"config is not the JSON that save_config returns: {error!r}.") from None
    if not names_updater:
        values.pop("updater", None)
    if values.get("boost_from_average") != "0":  # then base_score is an estimate, not a setting
        values.pop("base_score", None)
    params = Params({k: v for k, v in current.given.items() if k == "verbosity"})
    params = _overlaid(params, _with_levels_of(current, values))
    return params.merged({"eval_metric": metrics or None})


def _metric_settings(names: list[str], sections: list[Any]) -> Iterator[tuple[str, str]]:
    """Yield the parameters that the metrics read. The rest of their sections is filler."""
    from lumenboost._metrics import built_in_metric

    for metric, section in zip(map(built_in_metric, names), sections, strict=True):
        read = metric.parameter_names if metric else ()
        yield from (pair for pair in _leaves([section]) if pair[0] in read)


def _leaves(section: Any) -> Iterator[tuple[str, str]]:
    """Yield every parameter found at any depth."""
    for key, value in section.items() if isinstance(section, dict) else enumerate(section):
        if isinstance(value, dict | list):
            yield from _leaves(value)
        elif key in PARAMETERS and value != UNSET_COUNT:
            yield key, value
