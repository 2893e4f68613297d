"""`train` on a cluster: attempts are made until one finishes, each going on from the last.

An attempt finds the workers that hold the rows, starts them, and watches them until they finish or
one is lost.
"""

import os
import pickle
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, TypedDict

import cloudpickle
from distributed import Client, KilledWorker, wait

from lumenboost._boosting.checks import check_params
from lumenboost._cluster.links import time_limit
from lumenboost._cluster.peers import DEFAULT_TIMEOUT
from lumenboost._errors import WorkerLostError, XGBoostError, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Params, Settings
from lumenboost._params.values import as_pairs
from lumenboost.callback import TrainingCallback
from lumenboost.callback._callbacks import EvalsLog
from lumenboost.collective import Config
from lumenboost.config import get_config
from lumenboost.core import Booster
from lumenboost.dask._communicator import (
    allows_own_sockets,
    close_mailbox,
    is_mailbox_claimed,
    open_mailbox,
)
from lumenboost.dask._matrix import DaskDMatrix, checked_client
from lumenboost.dask._worker import Checkpoint, Request, work
from lumenboost.training._train import all_callbacks

_MOST_FAILED_ATTEMPTS = 3

_POLL_SECONDS = 0.1
_WATCH_SECONDS = 0.5  # between questions to the scheduler, while no task ends
_SECONDS_WITHOUT_WORKERS = 60  # time for a nanny or a cluster manager to bring one back
_SECONDS_TO_RESUME = 5  # for a paused worker, before its rows are copied to the others
_SECONDS_TO_REPORT = 60  # for the survivors to finish a step, and return the model so far


class Trained(TypedDict):
    booster: Booster
    history: EvalsLog


class _RowsLost(Exception):
    """Some partitions are gone, and Dask cannot make them again."""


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
    coll_cfg: Config | None = None,
) -> Trained:
    """Train on the workers that hold the rows, and return `{"booster": ..., "history": ...}`.

    The arguments are those of `lumenboost.train`. Every worker runs its own copy of `obj`,
    `custom_metric` and the callbacks, on its own rows; custom scores are averaged over workers.
    Unless `nthread` is set, each uses as many threads as Dask gave it. Of `coll_cfg`, `timeout` and
    `worker_port` apply; there is no tracker.

    If a worker dies, training resumes from the last whole round, on the partitions that Dask
    computes again. If it cannot, `WorkerLostError` is raised, and holds the model so far.
    """
    client = checked_client(client)
    pairs = as_pairs(params)
    tables, watched = _distinct_tables(dtrain, evals or ())
    if not (xgb_model is None or isinstance(xgb_model, Booster)):
        xgb_model = Booster(model_file=xgb_model)
    inherited = Params({}) if xgb_model is None else xgb_model._params
    checked = inherited.merged(pairs)
    check_params(checked, (name for name, _ in pairs))  # here, errors are early and warnings seen
    every_callback = all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize)
    request = Request(
        params=dict(Params.parse(pairs).given),
        max_bin=checked.max_bin,
        n_rounds=num_boost_round,
        specs=[table._spec() for table in tables],
        evals=watched,
        obj=obj,
        custom_metric=custom_metric,
        config=get_config(),
        connections=_checked_connections(coll_cfg),
        checkpoint=Checkpoint(xgb_model, every_callback),
    )
    booster = _train_until_finished(client, request, [table._bundles for table in tables])
    booster.set_param("nthread", checked.given.get("nthread", 0))  # and no longer a worker's number
    return {"booster": booster, "history": request.checkpoint.history}


def _checked_connections(coll_cfg: Config | None) -> Config:
    config = Config._checked(coll_cfg)
    for name in ("retry", "tracker_host_ip", "tracker_port", "tracker_timeout"):
        if getattr(config, name) is not None:
            warn(f"coll_cfg.{name} has no effect: Dask's workers meet without a tracker.")
    return config


def _timeout_of(config: Config) -> float:
    return DEFAULT_TIMEOUT if config.timeout is None else time_limit(config.timeout)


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


def _train_until_finished(client: Client, request: Request, tables: list[list[Any]]) -> Booster:
    n_failed, lost = 0, list[str]()
    while n_failed < _MOST_FAILED_ATTEMPTS:
        try:
            shares = _place(client, tables)
        except _RowsLost as reason:
            raise _giving_up(lost, str(reason), request.checkpoint) from None
        before = request.checkpoint
        request.checkpoint, lost = _attempt(client, request, shares)
        if request.checkpoint.is_finished and request.checkpoint.booster is not None:
            return request.checkpoint.booster
        if request.checkpoint.has_timed_out:
            waited = f"the others waited {_timeout_of(request.connections):g} s for it"
            raise _giving_up(lost, waited, request.checkpoint)
        n_rounds = request.checkpoint.n_rounds
        n_failed = 0 if n_rounds > before.n_rounds else n_failed + 1
        warn(f"A worker was lost after {n_rounds} whole rounds{_listed(lost)}. Trying to resume.")
    raise _giving_up(lost, f"{n_failed} attempts in a row finished no round", request.checkpoint)


def _listed(addresses: Sequence[str]) -> str:
    return f" ({', '.join(addresses)})" if addresses else ""


def _giving_up(lost: Sequence[str], reason: str, checkpoint: Checkpoint) -> WorkerLostError:
    error = WorkerLostError(
        f"A worker was lost{_listed(lost)}, and {reason}. The `booster` attribute of this error "
        f"has the {checkpoint.n_rounds} rounds trained so far."
    )
    error.booster, error.history = checkpoint.booster, checkpoint.history
    return error


def _place(client: Client, tables: Sequence[Sequence[Any]]) -> dict[str, list[list[Any]]]:
    """Wait until every bundle has a worker to train on it. Return their shares of each table."""
    hosts = _wait_for_hosts(client, [bundle for table in tables for bundle in table])
    shares: dict[str, list[list[Any]]] = defaultdict(lambda: [[] for _ in tables])
    for index, table in enumerate(tables):
        for bundle in table:
            idlest = min(hosts[bundle.key], key=lambda at: len(shares[at][index]))
            shares[idlest][index].append(bundle)
    return {address: shares[address] for address in sorted(shares) if any(shares[address])}


def _wait_for_hosts(client: Client, bundles: Sequence[Any]) -> dict[Any, list[str]]:
    """Return the running workers that hold each bundle or, failing that, could fetch it."""
    started = last_seen = time.monotonic()
    while True:
        for bundle in bundles:
            if bundle.status in ("error", "cancelled"):
                raise _RowsLost("Dask could not compute its partitions again")
        holders, now = client.who_has(bundles), time.monotonic()
        running = [address for address, runs in _workers(client).items() if runs]
        if running and all(holders.get(bundle.key) for bundle in bundles):
            hosts = {key: [at for at in own if at in running] for key, own in holders.items()}
            if all(hosts.values()) or now - started > _SECONDS_TO_RESUME:
                return {key: own or running for key, own in hosts.items()}
        if running:
            last_seen = now
        elif now - last_seen > _SECONDS_WITHOUT_WORKERS:
            raise _RowsLost(
                f"for {_SECONDS_WITHOUT_WORKERS} s the cluster has had no worker, or only ones "
                "that are paused (for lack of memory) or retired"
            )
        time.sleep(_POLL_SECONDS)


def _workers(client: Client) -> dict[str, bool]:
    """Tell of each worker whether it starts tasks. One that is paused or retiring does not."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return {address: worker["status"] == "running" for address, worker in workers.items()}


def _attempt(
    client: Client, request: Request, shares: dict[str, list[list[Any]]]
) -> tuple[Checkpoint, list[str]]:
    """Return the furthest checkpoint, and the workers that reported none. Errors are raised."""
    job, addresses = f"lumenboost-{uuid.uuid4().hex}", list(shares)
    pickled, timeout = cloudpickle.dumps(request), _timeout_of(request.connections)
    tasks: dict[str, Any] = {}
    try:
        try:
            client.run(open_mailbox, job, addresses, timeout, workers=addresses)
        except OSError:
            return request.checkpoint, []
        for rank, address in enumerate(addresses):
            arguments = job, pickled, shares[address], allows_own_sockets(addresses)
            tasks[address] = client.submit(
                work, *arguments, key=f"{job}-{rank}", workers=[address], retries=0
            )
        reports = _collect(client, job, tasks, min(timeout, _SECONDS_TO_REPORT))
    finally:
        _close_mailboxes(client, job, addresses)
        client.cancel(list(tasks.values()))
    checkpoints = [*reports.values(), request.checkpoint]
    furthest = max(checkpoints, key=lambda own: (own.is_finished, own.n_rounds))
    furthest.has_timed_out = any(own.has_timed_out for own in checkpoints)
    return furthest, [address for address in addresses if address not in reports]


def _collect(
    client: Client, job: str, tasks: dict[str, Any], seconds_to_report: float
) -> dict[str, Checkpoint]:
    waiting, reports, deadline = dict(tasks), dict[str, Checkpoint](), float("inf")
    while waiting and time.monotonic() < deadline:
        with suppress(TimeoutError, CancelledError):
            wait(list(waiting.values()), _WATCH_SECONDS, "FIRST_COMPLETED")
        live, is_broken = _able_to_report(client, job, waiting), False
        for address, task in list(waiting.items()):
            if address in live and task.status == "pending":
                continue
            del waiting[address]
            report = _report_of(task) if address in live else None
            if report is not None and report.is_finished and address == next(iter(tasks)):
                return {address: report}
            reports |= {} if report is None else {address: report}
            is_broken |= report is None or not report.is_finished
        if is_broken and deadline == float("inf"):
            deadline = time.monotonic() + seconds_to_report
            _close_mailboxes(client, job, list(waiting))
    return reports


def _able_to_report(client: Client, job: str, tasks: dict[str, Any]) -> set[str]:
    """A worker that is paused or retired finishes a task that it has begun, but begins none."""
    workers = _workers(client)
    able = {address for address, runs in workers.items() if runs}
    if stopped := [address for address in tasks if address in workers and address not in able]:
        begun = client.run(is_mailbox_claimed, job, workers=stopped, on_error="ignore")
        able.update(address for address, has_begun in begun.items() if has_begun)
    return able


def _report_of(task: Any) -> Checkpoint | None:
    if task.status == "error" and not isinstance(task.exception(), KilledWorker):
        task.result()
    try:
        return pickle.loads(task.result(_SECONDS_TO_REPORT))
    except (CancelledError, KilledWorker, TimeoutError):
        return None


def _close_mailboxes(client: Client, job: str, addresses: Sequence[str]) -> None:
    live = client.nthreads()
    if survivors := [address for address in addresses if address in live]:
        client.run(close_mailbox, job, workers=survivors, on_error="ignore")
