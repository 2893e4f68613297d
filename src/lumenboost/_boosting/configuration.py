"""The JSON of `save_config` and `load_config`, in XGBoost's layout, which other tools read."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from lumenboost._boosting.stored import UNSET_PAIR_COUNT, overlaid, with_levels_of
from lumenboost._boosting.task import Task
from lumenboost._errors import XGBoostError
from lumenboost._model.forest import Forest
from lumenboost._model.layout import PARAMETER_GROUP, XGBOOST_VERSION, float_text, list_text
from lumenboost._model.model import Model
from lumenboost._model.writer import write_objective, write_sizes
from lumenboost._params import PARAMETERS, Params
from lumenboost._params.table import DART, RANKING, SAMPLING, TREES


def _named_in(*groups: str) -> list[str]:
    return [name for name, row in PARAMETERS.items() if row.group in groups]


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
_PAIR_COUNT = "lambdarank_num_pair_per_sample"
# The metrics that have parameters: the objective whose section they repeat, and its entries.
_METRIC_PARAMETERS = {
    "mphe": ("reg:pseudohubererror", "huber_slope"),
    "quantile": ("reg:quantileerror", "quantile_alpha"),
    "expectile": ("reg:expectileerror", "expectile_alpha"),
    "aft-nloglik": ("survival:aft", "aft_loss_distribution", "aft_loss_distribution_scale"),
    **dict.fromkeys(("ndcg", "map", "pre"), ("rank:ndcg", *_named_in(RANKING))),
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
        "metrics": [_metric(metric.name, params) for metric in task.metrics],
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
    of_trees = [name for name in _named_in(TREES, SAMPLING) if name not in _KEPT_ELSEWHERE]
    return {
        "name": "gbtree",
        "dart_train_param": _fields(params, *_named_in(DART)),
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


def _metric(name: str, params: Params) -> dict[str, Any]:
    family, _, cutoff = name.removesuffix("-").partition("@")
    if family not in _METRIC_PARAMETERS:
        return {"name": name}
    objective, *names = _METRIC_PARAMETERS[family]
    fields = _fields(params, *names)
    if family in ("quantile", "expectile"):
        fields = {key: list_text(getattr(params, key)) for key in names}
    elif _PAIR_COUNT in fields and cutoff:  # XGBoost's metric keeps its cutoff as these
        fields |= {_PAIR_COUNT: cutoff, "lambdarank_pair_method": "topk"}
    elif _PAIR_COUNT in fields and _PAIR_COUNT not in params.given:
        fields[_PAIR_COUNT] = UNSET_PAIR_COUNT
    return {"name": name, PARAMETER_GROUP[objective]: fields}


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
    params = overlaid(params, with_levels_of(current, values))
    return params.merged({"eval_metric": metrics or None})


def _metric_settings(names: list[str], sections: list[Any]) -> Iterator[tuple[str, str]]:
    """Of a ranking metric's section, only the gain of ndcg is a parameter: the rest is filler."""
    for name, section in zip(names, sections, strict=True):
        for key, text in _leaves([section]):
            is_gain = key == "ndcg_exp_gain" and name.startswith("ndcg")
            if is_gain or PARAMETERS[key].group != RANKING:
                yield key, text


def _leaves(section: Any) -> Iterator[tuple[str, str]]:
    """Yield every parameter found at any depth."""
    for key, value in section.items() if isinstance(section, dict) else enumerate(section):
        if isinstance(value, dict | list):
            yield from _leaves(value)
        elif key in PARAMETERS and value != UNSET_PAIR_COUNT:
            yield key, value
