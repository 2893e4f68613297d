"""Small jobs that between them call every kernel, in every form it takes."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix, hstack

from lumenboost._data.tables.features import KERNEL_CELLS
from lumenboost._params.table import OBJECTIVES
from lumenboost.core import Booster, DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
from lumenboost.interpret import shap_values
from lumenboost.training import train
from tests.support.workers import on_workers

_ROWS, _MANY_ROWS, _COLUMNS = 600, 40_000, 8


class _Table(NamedTuple):
    is_sparse: bool
    has_categories: bool
    n_empty_columns: int = 0

    def values(self, n_rows: int = _ROWS) -> np.ndarray:
        values = np.random.default_rng(0).normal(size=(n_rows, _COLUMNS)).astype(np.float32)
        if self.is_sparse:
            values[values < 1.2] = 0
        else:
            values[::7, 1] = np.nan
        # Codes that tell of the label, so that trees do split on them.
        values[:, -1] = np.arange(n_rows) % 5 + 2 * _labels(n_rows)
        return values

    def arguments(self, n_rows: int = _ROWS) -> dict[str, Any]:
        values = self.values(n_rows)
        types = ["q"] * (_COLUMNS - 1) + ["c" if self.has_categories else "q"]
        features = csr_matrix(values) if self.is_sparse else values
        if self.n_empty_columns:
            types += ["q"] * self.n_empty_columns
            features = hstack([features, csr_matrix((n_rows, self.n_empty_columns))], "csr")
        return {"data": features, "label": _labels(n_rows), "feature_types": types}

    def matrix(self, n_rows: int = _ROWS, kind: type[DMatrix] = DMatrix, **fields: Any) -> DMatrix:
        return kind(**self.arguments(n_rows), **fields)


_TABLES = [_Table(sparse, categories) for categories in (False, True) for sparse in (False, True)]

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
    {"objective": "binary:logistic", "min_child_samples": 5, "cat_smooth": 2, "extra_trees": True},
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
            {
                "lambdarank_pair_method": method,
                "lambdarank_unbiased": unbiased,
                "eval_metric": ["ndcg", "map", "pre@2", "auc", "aucpr"],
            }
            for method, unbiased in product(("topk", "mean"), (False, True))
        ]
        for ranking in ("rank:ndcg", "rank:map", "rank:pairwise")
    },
}


def jobs() -> Iterator[Callable[[], object]]:
    for table, params in product(_TABLES, _GROWTH):
        yield partial(_fit_and_apply, table, params)
    for table, params in product(_TABLES[:2], _GROWTH_ON_NUMBERS):
        yield partial(_fit_and_apply, table, params)
    for objective in OBJECTIVES:
        for form, weighted in product(_FORMS_OF_LOSS.get(objective, [{}]), (False, True)):
            yield partial(_fit_loss, {"objective": objective, **form}, weighted)
    for table in _TABLES:
        yield partial(_revisit, table)
        yield partial(_at_scale, table)
        yield partial(_from_pages, table)
        yield partial(_with_linear_leaves, table)
    for params in ({}, {"colsample_bynode": 0.5}):
        yield partial(_fit_many_cells, params)
    yield partial(on_workers, lambda table: train({}, table.matrix(), 1), [_TABLES[0]] * 2)
    yield _read_every_dtype
    yield _read_single_rows
    yield _read_large_arrays
    yield _read_a_frame
    yield _fit_rare_forms_of_labels


def _labels(n_rows: int = _ROWS, n_classes: int = 2) -> np.ndarray:
    return np.random.default_rng(1).integers(0, n_classes, n_rows)


def _fit_and_apply(table: _Table, params: dict[str, Any]) -> None:
    matrix, other = table.matrix(), table.matrix()
    booster = train(params, matrix, 3, evals=[(other, "other")], verbose_eval=False)
    booster = Booster({"verbosity": 0}, model_file=booster.save_raw("json"))
    dense = table.values()
    for features in (dense, dense.astype(np.float64), csr_matrix(dense)):
        for n_rows in (1, 2, 40):
            booster.inplace_predict(features[:n_rows])
            rows = DMatrix(features[:n_rows])
            booster.predict(rows, pred_leaf=params.get("booster") != "gblinear")
            for approximate in (False, True):
                booster.predict(rows, pred_contribs=True, approx_contribs=approximate)
                booster.predict(rows, pred_interactions=True, approx_contribs=approximate)
            shap_values(booster, rows, X_background=rows)


def _fit_loss(params: dict[str, Any], weighted: bool) -> None:
    family = params["objective"].partition(":")[0]
    is_positive = family in ("reg", "survival") and params["objective"] != "reg:logistic"
    labels = _labels(_ROWS, params.get("num_class", 2)) + is_positive
    matrix = _TABLES[0].matrix()
    matrix.set_info(label=labels, label_lower_bound=labels, label_upper_bound=labels)
    if family == "rank":
        matrix.set_group([10] * (_ROWS // 10))
    if weighted:
        matrix.set_weight(1 + _labels(_ROWS // 10 if family == "rank" else _ROWS))
    booster = train(params, matrix, 2, evals=[(matrix, "training")], verbose_eval=False)
    booster.predict(matrix)
    booster.inplace_predict(_TABLES[0].values()[:1])


def _revisit(table: _Table) -> None:
    """Go over trees that exist: refresh, prune and explain them, and go on from them."""
    matrix = table.matrix()
    booster = train({}, matrix, 2)
    train({"process_type": "update", "updater": "refresh,prune"}, matrix, 2, xgb_model=booster)
    train({}, matrix, 1, xgb_model=booster, obj=lambda margins, _: (margins, margins**2 + 1))
    booster.explain_split(0, 0, matrix)
    for method in ("hist",) if table.has_categories else ("hist", "exact"):
        booster = train({"tree_method": method, "colsample_bynode": 0.2}, matrix, 3)
        for tree, dump in enumerate(booster.get_dump()):
            for node in re.findall(r"(\d+):\[", dump)[:3]:
                booster.explain_split(tree, int(node), matrix)
    binned = table.matrix(kind=QuantileDMatrix, weight=1 + _labels())
    train({}, binned, 1).predict(table.matrix(kind=QuantileDMatrix, ref=binned))


def _at_scale(table: _Table) -> None:
    """Large jobs take other paths: shared roots, and prediction by sets of rows."""
    matrix = table.matrix(_MANY_ROWS)
    train({"objective": "multi:softprob", "num_class": 3}, matrix, 2)
    for params in ({"max_bin": 1024, "subsample": 0.8}, {}):
        booster = train({"verbosity": 0, **params}, matrix, 20)
    dense = table.values(_MANY_ROWS)
    for features in (dense, np.asfortranarray(dense), csr_matrix(dense)):
        booster.inplace_predict(features)
    booster.predict(table.matrix(2000), pred_contribs=True)


def _from_pages(table: _Table) -> None:
    """External memory runs the steps one by one, as Dask does."""
    matrix = ExtMemQuantileDMatrix(_OneBatch(table))
    for params in ({}, {"subsample": 0.8, "colsample_bynode": 0.5}):
        train(params, matrix, 2).predict(matrix)


def _with_linear_leaves(table: _Table) -> None:
    params, dense = {"linear_tree": True, "verbosity": 0}, table.values()
    with TemporaryDirectory() as folder:
        train(params, DMatrix(_OneBatch(table, folder)), 1)
    booster = train(params, table.matrix(), 2, evals=[(table.matrix(), "t")], verbose_eval=False)
    for features in (dense, dense[:1], np.asfortranarray(dense), csr_matrix(dense)):
        booster.inplace_predict(features)
    train(params, DMatrix(np.asfortranarray(dense), _labels()), 1)


def _fit_many_cells(params: dict[str, Any]) -> None:
    """A sparse table of very many bins numbers them in four bytes, not two."""
    table = _Table(is_sparse=True, has_categories=False, n_empty_columns=1 << 16)
    for matrix in (table.matrix(), ExtMemQuantileDMatrix(_OneBatch(table))):
        train(params, matrix, 1)
    train({"linear_tree": True}, table.matrix(), 1)


class _OneBatch(DataIter):
    def __init__(self, table: _Table, folder: str | None = None) -> None:
        super().__init__(cache_prefix=folder)
        self._table, self._is_spent = table, False

    def reset(self) -> None:
        self._is_spent = False

    def next(self, input_data: Callable[..., None]) -> bool:
        was_spent, self._is_spent = self._is_spent, True
        if not was_spent:
            input_data(**self._table.arguments())
        return not was_spent


def _read_every_dtype() -> None:
    values, labels = np.nan_to_num(_TABLES[0].values(5000)), _labels(5000)
    booster = train({}, DMatrix(values, labels), 1)
    for dtype, arrange, writeable in product("fdiq", (np.array, np.asfortranarray), (True, False)):
        array = arrange(values.astype(dtype))
        array.flags.writeable = writeable
        for rows in (array, array[:1], array[::2]):
            booster.inplace_predict(rows)
        train({}, QuantileDMatrix(array, labels), 1).predict(DMatrix(array, missing=0))


def _read_single_rows() -> None:
    """These reach kernels as they lie, by one path for shallow trees and one for the rest."""
    for table, params in product(_TABLES, ({"max_depth": 2}, {"max_depth": 0})):
        booster = train({"verbosity": 0, **params}, table.matrix(), 9)
        booster = Booster({"verbosity": 0}, model_file=booster.save_raw())
        for dtype, step in product("fd", (1, 2)):
            dense = np.ones((1, step * _COLUMNS), dtype)[:, ::step]
            booster.inplace_predict(dense)
            booster.inplace_predict(sparse := csr_matrix(dense))
            for name in ("data", "indices", "indptr"):
                setattr(sparse, name, getattr(sparse, name).repeat(step)[::step])
                booster.inplace_predict(sparse)


def _read_large_arrays() -> None:
    """Only these are checked and copied by kernels, which read them as they lie."""
    values = np.nan_to_num(_TABLES[0].values(2 * KERNEL_CELLS))
    booster = train({}, _TABLES[0].matrix(), 1)
    for dtype, arrange in product("fd", (np.array, np.asfortranarray)):
        array = arrange(values.astype(dtype))
        for rows in (array, array[::2], array[::-1]):
            booster.inplace_predict(rows)
            booster.inplace_predict(rows, missing=0, base_margin=rows[:, 0])
            train({}, DMatrix(rows, rows[:, 0], weight=abs(rows)[:, 2], missing=0), 1)
    for dtype in "?" + np.typecodes["AllInteger"] + "efdg":
        array = abs(values[: KERNEL_CELLS // 2]).astype(dtype)
        for rows in (array, array[::2], array.astype(array.dtype.newbyteorder())):
            booster.inplace_predict(rows)
            train({}, QuantileDMatrix(rows, rows[:, 0]), 1).predict(DMatrix(rows))


def _fit_rare_forms_of_labels() -> None:
    for objective, scale in ("reg:squaredlogerror", 1e30), ("binary:logistic", 0.3):
        matrix = DMatrix(_TABLES[0].values(), scale * _labels())
        train({"objective": objective}, matrix, 2, evals=[(matrix, "t")], verbose_eval=False)


def _read_a_frame() -> None:
    names = (pl.int_range(_ROWS) % 9).cast(pl.String)
    frame = pl.DataFrame(_TABLES[0].values()).with_columns(name=names, count=pl.int_range(_ROWS))
    for kind in (DMatrix, QuantileDMatrix):
        evals = [(DMatrix(frame, _labels()), "other")]
        booster = train({}, kind(frame, _labels()), 2, evals=evals, verbose_eval=False)
        booster.inplace_predict(frame)
        booster.inplace_predict(frame[:1])
