"""What follows from the parameters and the model, worked out once instead of at every call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lumenboost._data.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._model.forest import Forest
from lumenboost._model.linear import LinearModel
from lumenboost._model.model import Model
from lumenboost._objectives import Objective, make_objective
from lumenboost._params import Params
from lumenboost._params.ambient import AMBIENT
from lumenboost._runtime import resolve_threads
from lumenboost._types import Floats

if TYPE_CHECKING:
    from lumenboost._metrics import Metric

_UNESTIMATED_BASE_SCORE = 0.5


@dataclass(eq=False)
class Task:
    params: Params
    objective: Objective
    intercepts: Floats  # [n_outputs]: base_score after the link. Replaced, never changed.
    n_threads: int
    ambient: Mapping[str, Any]  # the settings of `set_config` that went into `params`

    @cached_property
    def metrics(self) -> list[Metric]:
        from lumenboost._metrics import make_metric

        names = self.params.eval_metric
        if not names and not self.params.disable_default_eval_metric:
            names = (self.objective.default_metric,)
        metrics = (make_metric(name, self.params) for name in names)
        return list({metric.name: metric for metric in metrics}.values())


def make_task(params: Params, model: Model, targets: Targets | None) -> Task:
    """Bring the model into line with the parameters.

    `targets` is given for a model that has learned nothing yet, and so can still change its shape.
    """
    objective = _objective_of(model, params)
    if targets is None:
        _refuse_new_shape(model, params)
    else:
        _reshape(model, params, _count_outputs(objective, targets, params))
    base_score = _base_score(model, params)
    intercepts = intercepts_for(model, objective, base_score)
    if model.objective != objective.name:
        model.objective_state, model.unsorted_quantiles = {}, ()
    if model.objective_state:
        objective.state = dict(model.objective_state)
    model.base_score, model.boost_from_average = base_score, params.boost_from_average
    model.objective, model.objective_params = objective.name, objective.saved_params()
    return Task(params, objective, intercepts, resolve_threads(params.nthread), AMBIENT.get())


def _objective_of(model: Model, params: Params) -> Objective:
    if model.unsorted_quantiles and params.objective == "reg:quantileerror":
        from lumenboost._objectives.robust import UnsortedQuantile

        return UnsortedQuantile(params, model.unsorted_quantiles)
    return make_objective(params)


def intercepts_for(model: Model, objective: Objective, base_score: Floats) -> Floats:
    intercepts = objective.link(base_score)
    if isinstance(model.booster, LinearModel):
        # In XGBoost's files, the biases are measured from the first output's intercept.
        return np.full_like(intercepts, intercepts[0])
    return intercepts


def unestimated_base_score(n_outputs: int) -> Floats:
    return np.full(n_outputs, _UNESTIMATED_BASE_SCORE, np.float32)


def _count_outputs(objective: Objective, targets: Targets, params: Params) -> int:
    # A custom objective may have more outputs than the named one, if the parameters say so.
    if params.num_class > 1:
        return params.num_class
    return max(objective.n_outputs(targets), params.num_target)


def _reshape(model: Model, params: Params, n_outputs: int) -> None:
    if n_outputs != model.n_outputs:
        model.base_score = unestimated_base_score(n_outputs)
    model.num_class = params.num_class
    model.num_target = 1 if params.num_class > 1 else n_outputs
    if params.booster != "gblinear":
        model.booster = Forest(num_parallel_tree=params.num_parallel_tree)
    elif not _is_linear_of_shape(model.booster, (model.n_features, n_outputs)):
        model.booster = LinearModel.zeros(model.n_features, n_outputs)


def _is_linear_of_shape(booster: Forest | LinearModel, shape: tuple[int, int]) -> bool:
    return isinstance(booster, LinearModel) and booster.weights.shape == shape


def _refuse_new_shape(model: Model, params: Params) -> None:
    booster = "gblinear" if isinstance(model.booster, LinearModel) else "gbtree"
    for name, trained_with, asked in (
        ("booster", booster, params.booster),
        ("num_class", max(model.num_class, 1), max(params.num_class, 1)),
        ("num_target", model.num_target, params.given.get("num_target", model.num_target)),
    ):
        if asked != trained_with:
            raise XGBoostError(
                f"{name} cannot become {asked!r}: the model was trained with {trained_with!r}."
            )


def _base_score(model: Model, params: Params) -> Floats:
    if params.base_score is None:
        return model.base_score
    if len(params.base_score) not in (1, model.n_outputs):
        raise XGBoostError(
            f"base_score has {len(params.base_score)} values, "
            f"but the model has {model.n_outputs} output(s)."
        )
    return np.full(model.n_outputs, params.base_score, np.float32)
