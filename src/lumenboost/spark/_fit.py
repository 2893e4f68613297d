"""`fit`, on the driver: it checks the arguments, deals out the rows, and runs a barrier stage."""

import pickle
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, types
from pyspark.sql import functions as F

from lumenboost._errors import WorkerLostError, XGBoostError, warn
from lumenboost._params import Params
from lumenboost.collective import Config
from lumenboost.config import get_config
from lumenboost.sklearn._base import _as_booster
from lumenboost.spark._columns import choose_features, column_of, field_column, is_connect
from lumenboost.spark._params import SparkParams
from lumenboost.spark._worker import ROW_ID, WRONG_SIZE, Request, Result, start_tracker, work

_FIELDS = ("label_col", "weight_col", "base_margin_col", "qid_col", "validation_indicator_col")
# Spark's refusal of a barrier stage that would take in a union or a `coalesce`.
_NEEDS_A_SHUFFLE = ("SPARK-24820", WRONG_SIZE)
_SECONDS_FOR_VERDICT = 5


def fit(params: SparkParams, dataset: DataFrame) -> Result:
    request, rows = _prepare(params, dataset)
    is_remote, on_driver = is_connect(dataset), params._value("launch_tracker_on_driver")
    on_driver = not is_remote if on_driver is None else on_driver
    host = _tracker_host(dataset, request.connections, on_driver)
    is_ranking, result = "qid_col" in request.fields, None
    may_stay = not (is_ranking or is_remote or params._value("force_repartition"))
    if may_stay and rows.rdd.getNumPartitions() == request.n_workers:
        try:
            result = _run(request, rows, host)
        except Exception as error:
            if not any(reason in str(error) for reason in _NEEDS_A_SHUFFLE):
                raise
    if result is None:
        dealt = rows.repartition(request.n_workers, "qid_col" if is_ranking else ROW_ID)
        result = _run(request, dealt, host)
    for text in result.warnings:
        warn(text)
    return result


def _prepare(params: SparkParams, dataset: DataFrame) -> tuple[Request, DataFrame]:
    estimator, value = params._local(**params._local_params()), params._value
    estimator._check_own_params()
    Params.parse({name: own for name, own in estimator.get_xgb_params().items() if own is not None})
    if not (value("num_workers") or 0) >= 1:
        raise XGBoostError(f"num_workers must be 1 or more, not {value('num_workers')}.")
    if not value("label_col"):
        raise XGBoostError("label_col must name a column.")
    if bool(value("qid_col")) != (estimator._kind == "ranker"):
        raise XGBoostError("SparkXGBRanker needs qid_col, and the other estimators take none.")
    if estimator.early_stopping_rounds and not value("validation_indicator_col"):
        raise XGBoostError("early_stopping_rounds needs validation_indicator_col.")
    if value("enable_sparse_data_optim") and estimator.missing != 0:
        raise XGBoostError(
            "enable_sparse_data_optim needs missing=0.0: the zeros that a sparse vector leaves out "
            "are missing values to the trees."
        )
    features = value("features_cols") or value("features_col")
    layout, columns = choose_features(dataset, features, value("enable_sparse_data_optim"))
    fields = {name: _field(dataset, value(name), name) for name in _FIELDS if value(name)}
    rows = dataset.select(
        *(column.alias(f"feature_{index}") for index, column in enumerate(columns)),
        *(column.alias(name) for name, column in fields.items()),
        F.monotonically_increasing_id().alias(ROW_ID),
    )
    request = Request(
        estimator=estimator,
        layout=layout,
        fields=list(fields),
        feature_names=value("feature_names"),
        xgb_model=_as_booster(value("xgb_model")),
        verbose=value("verbose"),
        n_workers=value("num_workers"),
        connections=Config._checked(value("coll_cfg")),
        config=get_config(),
    )
    return request, rows


def _field(dataset: DataFrame, name: str, argument: str) -> Any:
    kind = column_of(dataset, name, argument)[1]
    if argument == "validation_indicator_col" and not isinstance(kind, types.BooleanType):
        raise TypeError(f"{argument} must be boolean, but {name!r} is {kind.simpleString()}.")
    return field_column(dataset, name, argument)


def _tracker_host(dataset: DataFrame, config: Config, is_on_driver: bool) -> str | None:
    """Return None if the tracker is to be on an executor."""
    if not is_on_driver:
        if config.tracker_host_ip is not None:
            raise XGBoostError("coll_cfg.tracker_host_ip needs launch_tracker_on_driver=True.")
        return None
    return config.tracker_host_ip or dataset.sparkSession.conf.get("spark.driver.host")


def _run(request: Request, rows: DataFrame, host: str | None) -> Result:
    if host is None:
        return _collect(request, rows)
    tracker = start_tracker(request.n_workers, host, request.connections)
    try:
        return _collect(replace(request, tracker_args=tracker.worker_args()), rows)
    except Exception as error:
        if not tracker._roster.has_workers:
            raise
        with suppress(XGBoostError):
            tracker.wait_for(_SECONDS_FOR_VERDICT)
        if tracker._roster.verdict is None:
            raise
        raise _lost(tracker._roster.verdict, tracker._roster.model) from error
    finally:
        tracker.free()


def _lost(verdict: str, handed_in: tuple[int, bytes] | None) -> WorkerLostError:
    if handed_in is None:
        return WorkerLostError(verdict)
    n_rounds, pickled = handed_in
    error = WorkerLostError(f"{verdict} The `booster` of this error has {n_rounds} whole rounds.")
    error.booster, error.history, _ = pickle.loads(pickled)
    return error


def _collect(request: Request, rows: DataFrame) -> Result:
    chunks = rows.mapInArrow(partial(work, request), "chunk binary", barrier=True).collect()
    return pickle.loads(b"".join(row.chunk for row in chunks))
