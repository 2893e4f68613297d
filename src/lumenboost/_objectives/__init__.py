"""Losses: their derivatives, intercepts and links. A module is imported when its loss is used."""

from functools import cache
from importlib import import_module

from lumenboost._objectives.base import Objective, Problem
from lumenboost._params import Params

__all__ = ["Objective", "Problem"]

_CLASSES = {
    "reg:squarederror": ("regression", "SquaredError"),
    "reg:squaredlogerror": ("regression", "SquaredLogError"),
    "reg:absoluteerror": ("robust", "AbsoluteError"),
    "reg:pseudohubererror": ("robust", "PseudoHuber"),
    "reg:quantileerror": ("robust", "Quantile"),
    "reg:expectileerror": ("expectile", "Expectile"),
    "reg:normal": ("normal", "Normal"),
    "count:poisson": ("regression", "Poisson"),
    "reg:gamma": ("regression", "Gamma"),
    "reg:tweedie": ("regression", "Tweedie"),
    "binary:logistic": ("binary", "Logistic"),
    "reg:logistic": ("binary", "LogisticRegression"),
    "binary:logitraw": ("binary", "RawLogistic"),
    "binary:hinge": ("binary", "Hinge"),
    "multi:softprob": ("softmax", "SoftmaxProbabilities"),
    "multi:softmax": ("softmax", "SoftmaxClass"),
    "survival:cox": ("cox", "Cox"),
    "survival:aft": ("aft", "AcceleratedFailureTime"),
    "rank:pairwise": ("ranking.losses", "PairwiseRanking"),
    "rank:ndcg": ("ranking.losses", "NdcgRanking"),
    "rank:map": ("ranking.losses", "MapRanking"),
}


def make_objective(params: Params) -> Objective:
    return objective_class(params.objective)(params)


@cache
def objective_class(name: str) -> type[Objective]:
    module, class_name = _CLASSES[name]
    return getattr(import_module(f"{__name__}.{module}"), class_name)


def built_in_objective(name: object) -> type[Objective] | None:
    """Like `objective_class`, for whatever a user gave as an objective."""
    return objective_class(name) if isinstance(name, str) and name in _CLASSES else None


def usual_objective(task: Problem, n_classes: int = 0) -> str:
    """Name the objective for a task, where nobody has chosen one."""
    if task == "classification":
        return "multi:softprob" if n_classes > 2 else "binary:logistic"
    return "rank:ndcg" if task == "ranking" else "reg:squarederror"
