"""Losses: their derivatives, intercepts and links. A module is imported when its loss is used."""

from importlib import import_module

from lumenboost._objectives.base import Objective
from lumenboost._params import Params

__all__ = ["Objective", "make_objective"]

_CLASSES = {
    "reg:squarederror": ("regression", "SquaredError"),
    "reg:squaredlogerror": ("regression", "SquaredLogError"),
    "reg:absoluteerror": ("robust", "AbsoluteError"),
    "reg:pseudohubererror": ("robust", "PseudoHuber"),
    "reg:quantileerror": ("robust", "Quantile"),
    "reg:expectileerror": ("expectile", "Expectile"),
    "count:poisson": ("positive", "Poisson"),
    "reg:gamma": ("positive", "Gamma"),
    "reg:tweedie": ("positive", "Tweedie"),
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
    module, name = _CLASSES[params.objective]
    return getattr(import_module(f"{__name__}.{module}"), name)(params)
