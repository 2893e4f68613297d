"""Evaluation metrics, found by name. A module is imported when one of its metrics is used."""

from importlib import import_module

from lumenboost._errors import XGBoostError, did_you_mean
from lumenboost._metrics.base import Metric
from lumenboost._params import Params

__all__ = ["METRICS", "Metric", "built_in_metric", "make_metric"]

_CLASSES = {
    "rmse": ("regression", "RootMeanSquaredError"),
    "rmsle": ("regression", "RootMeanSquaredLogError"),
    "mae": ("regression", "MeanAbsoluteError"),
    "mape": ("regression", "MeanRelativeError"),
    "mphe": ("regression", "MeanPseudoHuberError"),
    "quantile": ("regression", "PinballLoss"),
    "expectile": ("regression", "ExpectileLoss"),
    "normal-nloglik": ("regression", "NormalLoss"),
    "poisson-nloglik": ("regression", "PoissonLoss"),
    "gamma-nloglik": ("regression", "GammaLoss"),
    "gamma-deviance": ("regression", "GammaDeviance"),
    "tweedie-nloglik": ("regression", "TweedieLoss"),
    "logloss": ("classification", "LogLoss"),
    "error": ("classification", "ErrorRate"),
    "mlogloss": ("classification", "MulticlassLogLoss"),
    "merror": ("classification", "MulticlassErrorRate"),
    "auc": ("curves", "RocArea"),
    "aucpr": ("curves", "PrecisionRecallArea"),
    "ams": ("classification", "MedianSignificance"),
    "ndcg": ("ranking", "Ndcg"),
    "map": ("ranking", "MeanAveragePrecision"),
    "pre": ("ranking", "Precision"),
    "cox-nloglik": ("survival", "CoxLoss"),
    "aft-nloglik": ("survival", "AftLoss"),
    "interval-regression-accuracy": ("survival", "IntervalAccuracy"),
}
METRICS = tuple(_CLASSES)


def make_metric(name: str, params: Params) -> Metric:
    """Return the metric that a name such as "rmse", "error@0.7" or "ndcg@10-" stands for."""
    family, argument = _family_and_argument(name)
    metric = built_in_metric(name)
    if metric is None:
        hint = did_you_mean(family, METRICS) or f" The metrics are {', '.join(METRICS)}."
        raise XGBoostError(f"eval_metric {name!r} is not a metric.{hint}")
    return metric(family, argument, params)


def built_in_metric(name: str) -> type[Metric] | None:
    """Return the definition of the metric with this name, if there is one."""
    family, _ = _family_and_argument(name)
    if family not in _CLASSES:
        return None
    module, class_name = _CLASSES[family]
    return getattr(import_module(f"{__name__}.{module}"), class_name)


def _family_and_argument(name: str) -> tuple[str, str]:
    family, _, argument = name.partition("@")
    if family in ("ndcg-", "map-", "pre-") and not argument:
        return family[:-1], "-"
    return family, argument
