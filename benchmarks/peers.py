"""Each library's fit, from the raw table to a model, with the same threads and tree shapes."""

import importlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.jobs import GROUP_SIZE, Job, Table

LIBRARIES = ("lumenboost", "xgboost", "lightgbm", "hessboost")


class Fitted(NamedTuple):
    predict: Callable[[Any], np.ndarray]
    boosting_seconds: float  # without making the matrix


_WARM_UP_ROWS = 2000
_LIGHTGBM_OBJECTIVES = {
    "binary:logistic": "binary",
    "multi:softprob": "multiclass",
    "rank:ndcg": "lambdarank",
}


def can_run(name: str, job: Job) -> bool:
    has_objective = job.all_params["objective"] in _LIGHTGBM_OBJECTIVES
    return name != "lightgbm" or (has_objective and "tree_method" not in job.params)


def fit(name: str, job: Job, train: Table, test: Table, n_threads: int) -> Fitted:
    library, params = importlib.import_module(name), {**job.all_params, "nthread": n_threads}
    features, labels = train
    ranks = params["objective"].startswith("rank")
    groups = {"group": np.full(len(labels) // GROUP_SIZE, GROUP_SIZE)} if ranks else {}
    scored = test[0][: job.n_scored], test[1][: job.n_scored]
    if name == "lightgbm":
        matrix = library.Dataset(
            features, labels, params=_for_lightgbm(params), **groups
        ).construct()
        watched = [library.Dataset(*scored, reference=matrix)] if job.n_scored else None
        start = time.perf_counter()
        booster = library.train(_for_lightgbm(params), matrix, job.rounds, watched)
        return Fitted(booster.predict, time.perf_counter() - start)

    # XGBoost's quickest and leanest way in, where the tree method allows it.
    if name != "hessboost" and "tree_method" not in params:
        matrix = library.QuantileDMatrix(features, labels, nthread=n_threads, **groups)
    else:
        matrix = library.DMatrix(features, labels, **groups)
    watched = [(library.DMatrix(*scored), "test")] if job.n_scored else []
    start = time.perf_counter()
    booster = library.train(params, matrix, job.rounds, evals=watched, verbose_eval=False)
    return Fitted(lambda rows: booster.predict(library.DMatrix(rows)), time.perf_counter() - start)


def warm_up(name: str, job: Job, train: Table, n_threads: int) -> None:
    """Import, and load compiled code; `benchmarks.startup` measures those."""
    few = train[0][:_WARM_UP_ROWS], train[1][:_WARM_UP_ROWS]
    fit(name, replace(job, rounds=1), few, few, n_threads)


def _for_lightgbm(params: dict[str, Any]) -> dict[str, Any]:
    subsample = params.get("subsample", 1)
    return {
        "objective": _LIGHTGBM_OBJECTIVES[params["objective"]],
        "num_class": params.get("num_class", 1),
        "learning_rate": params["eta"],
        "max_depth": params["max_depth"] or -1,
        "num_leaves": params.get("max_leaves", 2 ** params["max_depth"]),
        "bagging_fraction": subsample,
        "bagging_freq": int(subsample < 1),
        "feature_fraction": params.get("colsample_bytree", 1),
        "lambda_l2": 1,
        "min_sum_hessian_in_leaf": 1,
        "min_data_in_leaf": 1,
        "num_threads": params["nthread"],
        "verbosity": -1,
    }


def held_out_loss(job: Job, predictions: np.ndarray, labels: np.ndarray) -> float:
    """Return log loss; for ranking, 1 − NDCG; or Cox's negative log partial likelihood."""
    from sklearn.metrics import log_loss, ndcg_score

    if job.all_params["objective"].startswith("rank"):
        by_query = (2**labels - 1).reshape(-1, GROUP_SIZE), predictions.reshape(-1, GROUP_SIZE)
        return 1 - ndcg_score(*by_query)
    if job.all_params["objective"] == "survival:cox":
        order = np.argsort(-np.abs(labels))
        hazards = predictions[order].astype(np.float64)
        return np.log(np.cumsum(hazards) / hazards)[labels[order] > 0].mean()
    return log_loss(labels, predictions)
