"""`lumenboost warmup`: small jobs that between them call every kernel, in every form it takes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from time import monotonic
from typing import Any

import numpy as np
import polars as pl
from rich.progress import track
from scipy.sparse import csr_matrix

from lumenboost._params.table import OBJECTIVES
from lumenboost.cli._console import console, say
from lumenboost.core import Booster, DMatrix, QuantileDMatrix
from lumenboost.training import train

_ROWS, _MANY_ROWS = 600, 100_000

_GROWTH: list[dict[str, Any]] = [
    {},
    {"max_bin": 1024},
    {"tree_method": "approx", "objective": "binary:logistic"},
    {"grow_policy": "lossguide", "max_leaves": 8},
    {"subsample": 0.8, "colsample_bytree": 0.8},
    {"subsample": 0.8, "sampling_method": "gradient_based"},
    {"colsample_bynode": 0.5, "monotone_constraints": (1,), "interaction_constraints": [[0, 1]]},
    {"colsample_bynode": 0.5, "max_bin": 1024},
    {"objective": "multi:softprob", "num_class": 3},
    {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
    {"rate_drop": 0.5, "one_drop": True},
]
_GROWTH_ON_NUMBERS: list[dict[str, Any]] = [
    {"tree_method": "exact", "gamma": 0.1},
    {
        "tree_method": "exact",
        "subsample": 0.8,
        "colsample_bylevel": 0.5,
        "monotone_constraints": (1,),
    },
    {"booster": "gblinear"},
    *(
        {"booster": "gblinear", "updater": "coord_descent", "feature_selector": selector}
        for selector in ("shuffle", "greedy", "thrifty")
    ),
]
_FORMS_OF_LOSS: dict[str, list[dict[str, Any]]] = {
    "reg:quantileerror": [{"quantile_alpha": [0.1, 0.9]}],
    "reg:expectileerror": [{"expectile_alpha": [0.1, 0.9]}],
    "multi:softprob": [{"num_class": 3, "eval_metric": ["mlogloss", "merror", "auc", "aucpr"]}],
    "multi:softmax": [{"num_class": 3}],
    "binary:logistic": [{"eval_metric": ["logloss", "error", "auc", "aucpr", "ams@0.2", "mape"]}],
    "reg:gamma": [{"eval_metric": ["gamma-deviance", "gamma-nloglik"]}],
    "survival:aft": [
        {
            "aft_loss_distribution": noise,
            "eval_metric": ["aft-nloglik", "interval-regression-accuracy"],
        }
        for noise in ("normal", "logistic", "extreme")
    ],
    **{
        ranking: [
            {"eval_metric": ["ndcg", "map", "pre@2", "auc", "aucpr"]},
            {"lambdarank_pair_method": "mean", "lambdarank_unbiased": True},
        ]
        for ranking in ("rank:ndcg", "rank:map", "rank:pairwise")
    },
}


def run_warmup(quiet: bool) -> None:
    started, screen = monotonic(), console(stderr=True)
    hidden = quiet or not screen.is_interactive
    for job in track(list(jobs()), "Compiling", console=screen, transient=True, disable=hidden):
        job()
    if not quiet:
        say(f"Everything is compiled, after {monotonic() - started:.0f} s.")


def jobs() -> Iterator[Callable[[], object]]:
    for layout, params in product(("dense", "sparse", "frame"), _GROWTH):
        yield partial(_fit_and_apply, layout, params)
    for layout, params in product(("dense", "sparse"), _GROWTH_ON_NUMBERS):
        yield partial(_fit_and_apply, layout, params)
    for objective in OBJECTIVES:
        for form, weighted in product(_FORMS_OF_LOSS.get(objective, [{}]), (False, True)):
            yield partial(_fit_loss, {"objective": objective, **form}, weighted)
    for layout in ("dense", "sparse"):
        yield partial(_revisit, layout)
    for layout in ("dense", "sparse", "frame"):
        yield partial(_at_scale, layout)
    yield _read_every_dtype


def _features(layout: str, n_rows: int = _ROWS) -> Any:
    random = np.random.default_rng(0)
    values = random.normal(size=(n_rows, 12)).astype(np.float32)
    if layout == "sparse":
        return csr_matrix(np.where(values > 1.2, values, 0))
    values[::7, 1] = np.nan
    if layout == "dense":
        return values
    return pl.DataFrame(values).with_columns(kind=(pl.int_range(n_rows) % 9).cast(pl.String))


def _labels(n_rows: int = _ROWS) -> np.ndarray:
    return np.random.default_rng(1).integers(0, 2, n_rows)


def _fit_and_apply(layout: str, params: dict[str, Any]) -> None:
    features = _features(layout)
    matrix, other = DMatrix(features, _labels()), DMatrix(features, _labels())
    booster = train(params, matrix, 3, evals=[(other, "other")], verbose_eval=False)
    _apply(booster, features, has_trees=params.get("booster") != "gblinear")


def _apply(booster: Booster, features: Any, has_trees: bool) -> None:
    booster = Booster(model_file=booster.save_raw("json"))
    booster.inplace_predict(features)
    booster.inplace_predict(features[:1])
    for matrix in (DMatrix(features), DMatrix(features[:2])):
        booster.predict(matrix, pred_leaf=has_trees)
        for approximate in (False, True):
            booster.predict(matrix, pred_contribs=True, approx_contribs=approximate)
            booster.predict(matrix, pred_interactions=True, approx_contribs=approximate)


def _fit_loss(params: dict[str, Any], weighted: bool) -> None:
    family = params["objective"].partition(":")[0]
    labels = _labels() + (family in ("reg", "survival") and params["objective"] != "reg:logistic")
    matrix = DMatrix(_features("dense"), labels, label_lower_bound=labels, label_upper_bound=labels)
    if family == "rank":
        matrix.set_group([10] * (_ROWS // 10))
    if weighted:
        matrix.set_weight(1 + _labels(_ROWS // 10 if family == "rank" else _ROWS))
    train(params, matrix, 2, evals=[(matrix, "training")], verbose_eval=False).predict(matrix)


def _revisit(layout: str) -> None:
    """Go over trees that exist: refresh, prune and explain them, and go on from them."""
    matrix = DMatrix(_features(layout), _labels())
    booster = train({}, matrix, 2)
    train({"process_type": "update", "updater": "refresh,prune"}, matrix, 2, xgb_model=booster)
    train({}, matrix, 1, xgb_model=booster, obj=lambda margins, _: (margins, margins**2 + 1))
    booster.explain_split(0, 0, matrix)
    binned = QuantileDMatrix(_features(layout), _labels(), weight=1 + _labels())
    train({}, binned, 1).predict(QuantileDMatrix(_features(layout), ref=binned))


def _at_scale(layout: str) -> None:
    """Large jobs take other paths: narrow sums, and prediction by sets of rows."""
    features = _features(layout, _MANY_ROWS)
    matrix = DMatrix(features, _labels(_MANY_ROWS))
    for params in ({}, {"max_bin": 1024, "subsample": 0.8}):
        booster = train(params, matrix, 30)
        booster.inplace_predict(features)
    booster.predict(DMatrix(features[:5000]), pred_contribs=True)


def _read_every_dtype() -> None:
    values = np.nan_to_num(_features("dense", 5000))
    booster = train({}, DMatrix(values, _labels(5000)), 1)
    for dtype, order, writeable in product("fdil", "CF", (True, False)):
        array = np.array(values, dtype, order=order)
        array.flags.writeable = writeable
        for rows in (array, array[:1], array[::2]):
            booster.inplace_predict(rows)
        train({}, QuantileDMatrix(array, _labels(5000)), 1).predict(DMatrix(array, missing=0))
