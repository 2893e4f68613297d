"""`train` on a cluster: attempts are made until one finishes, each going on from the last."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from distributed import Client

from lumenboost._boosting.checks import check_params
from lumenboost._errors import XGBoostError, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Params, Settings
from lumenboost._params.values import as_pairs
from lumenboost.callback import TrainingCallback
from lumenboost.callback._callbacks import EvalsLog
from lumenboost.config import get_config
from lumenboost.core import Booster
from lumenboost.dask._attempt import RowsLost, attempt, place
from lumenboost.dask._matrix import DaskDMatrix, checked_client
from lumenboost.dask._progress import Progress
from lumenboost.dask._worker import Order
from lumenboost.training._train import all_callbacks

_MOST_FRUITLESS_ATTEMPTS = 3


class Trained(TypedDict):
    booster: Booster
    history: EvalsLog


class WorkerLostError(XGBoostError):
    """A worker was lost, and training cannot go on.

    `booster` is the model after the last whole round, or None; pass it as `xgb_model` to continue.
    `history` has the scores until then.
    """

    booster: Booster | None
    history: EvalsLog


@tolerates_positional
def train(
    client: Client | None,
    params: Settings,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[DaskDMatrix, str]] | None = None,
    obj: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: str | os.PathLike[str] | Booster | bytearray | None = None,
    verbose_eval: bool | int | None = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Callable[..., Any] | None = None,
    coll_cfg: None = None,
) -> Trained:
    """Train on the workers that hold the rows, and return `{"booster": ..., "history": ...}`.

    The arguments are those of `lumenboost.train`. Every worker runs its own copy of `obj`,
    `custom_metric` and the callbacks, on its own rows; custom scores are averaged over workers.
    Unless `nthread` is set, each uses as many threads as Dask gave it.

    If a worker dies, training resumes from the last whole round, on the partitions that Dask
    computes again. If it cannot, `WorkerLostError` is raised, and holds the model so far.
    """
    client = checked_client(client)
    refuse_collective_config(coll_cfg)
    pairs = as_pairs(params)
    tables, watched = _distinct_tables(dtrain, evals or ())
    if not (xgb_model is None or isinstance(xgb_model, Booster)):
        xgb_model = Booster(model_file=xgb_model)
    inherited = Params({}) if xgb_model is None else xgb_model._params
    checked = inherited.merged(pairs)
    check_params(checked, (name for name, _ in pairs))  # here, errors are early and warnings seen
    every_callback = all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize)
    order = Order(
        params=dict(Params.parse(pairs).given),
        max_bin=checked.max_bin,
        n_rounds=num_boost_round,
        recipes=[table._recipe() for table in tables],
        evals=watched,
        obj=obj,
        custom_metric=custom_metric,
        config=get_config(),
        progress=Progress(xgb_model, every_callback, may_disagree=bool(callbacks)),
    )
    booster = _see_through(client, order, [table._parts.bundles for table in tables])
    booster.set_param("nthread", checked.given.get("nthread", 0))  # and no longer a worker's number
    return {"booster": booster, "history": order.progress.history}


def refuse_collective_config(coll_cfg: object) -> None:
    if coll_cfg is not None:
        raise XGBoostError(
            "coll_cfg must be None: there is no tracker, and connections follow Dask's settings."
        )


def _distinct_tables(
    dtrain: DaskDMatrix, evals: Sequence[tuple[DaskDMatrix, str]]
) -> tuple[list[DaskDMatrix], list[tuple[int, str]]]:
    if not isinstance(dtrain, DaskDMatrix):
        raise TypeError(f"dtrain must be a DaskDMatrix, not {type(dtrain).__name__}.")
    if getattr(dtrain, "_ref", None) is not None:
        raise XGBoostError("ref is for evaluation sets: the training matrix has bins of its own.")
    if dtrain.num_row() == 0:
        raise XGBoostError("The training data has no rows.")
    places, watched = {dtrain: 0}, []
    for pair in evals:
        match pair:
            case (DaskDMatrix() as table, str(name)):
                watched.append((places.setdefault(table, len(places)), name))
            case _:
                raise TypeError("evals must be a list of (DaskDMatrix, name) pairs.")
    return list(places), watched


def _see_through(client: Client, order: Order, tables: list[list[Any]]) -> Booster:
    n_fruitless = 0
    while n_fruitless < _MOST_FRUITLESS_ATTEMPTS:
        try:
            shares = place(client, tables)
        except RowsLost as reason:
            raise _giving_up(str(reason), order.progress) from None
        before, order.progress = order.progress, attempt(client, order, shares)
        if order.progress.is_finished and order.progress.booster is not None:
            return order.progress.booster
        n_fruitless = 0 if order.progress.n_rounds > before.n_rounds else n_fruitless + 1
        warn(f"A worker was lost after {order.progress.n_rounds} whole rounds. Trying to resume.")
    raise _giving_up(f"{n_fruitless} attempts in a row finished no round", order.progress)


def _giving_up(reason: str, progress: Progress) -> WorkerLostError:
    error = WorkerLostError(
        f"A worker was lost, and {reason}. The `booster` attribute of this error has the "
        f"{progress.n_rounds} rounds trained so far."
    )
    error.booster, error.history = progress.booster, progress.history
    return error
