"""One attempt at a job: find the workers that hold the rows, start them, and watch them."""

import pickle
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, wait

from lumenboost.dask._progress import Progress
from lumenboost.dask._transport import close_mailbox, is_mailbox_claimed, open_mailbox
from lumenboost.dask._worker import Order, work

_POLL_SECONDS = 0.1
_SECONDS_WITHOUT_WORKERS = 60  # time for a nanny or a cluster manager to bring one back
_SECONDS_TO_RESUME = 5  # for a paused worker, before its rows are copied to the others
_SECONDS_TO_HAND_IN = 60  # for the survivors to finish a step, and return the model so far


class RowsLost(Exception):
    """Some partitions are gone, and Dask cannot make them again."""


def place(client: Client, tables: Sequence[Sequence[Any]]) -> dict[str, list[list[Any]]]:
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
                raise RowsLost("Dask could not compute its partitions again")
        holders, now = client.who_has(bundles), time.monotonic()
        running = [address for address, runs in _workers(client).items() if runs]
        if running and all(holders.get(bundle.key) for bundle in bundles):
            hosts = {key: [at for at in own if at in running] for key, own in holders.items()}
            if all(hosts.values()) or now - started > _SECONDS_TO_RESUME:
                return {key: own or running for key, own in hosts.items()}
        if running:
            last_seen = now
        elif now - last_seen > _SECONDS_WITHOUT_WORKERS:
            raise RowsLost(
                f"for {_SECONDS_WITHOUT_WORKERS} s the cluster has had no worker, or only ones "
                "that are paused (for lack of memory) or retired"
            )
        time.sleep(_POLL_SECONDS)


def _workers(client: Client) -> dict[str, bool]:
    """Tell of each worker whether it starts tasks. One that is paused or retiring does not."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return {address: worker["status"] == "running" for address, worker in workers.items()}


def attempt(client: Client, order: Order, shares: dict[str, list[list[Any]]]) -> Progress:
    """Return the furthest progress that any worker reports. An error on one is raised here."""
    job, addresses = f"lumenboost-{uuid.uuid4().hex}", list(shares)
    pickled = cloudpickle.dumps(order)
    tasks: dict[str, Any] = {}
    try:
        try:
            client.run(open_mailbox, job, addresses, workers=addresses)
        except OSError:
            return order.progress
        for rank, address in enumerate(addresses):
            key = f"{job}-{rank}"
            tasks[address] = client.submit(
                work, job, pickled, shares[address], key=key, workers=[address], retries=0
            )
        reports = _collect(client, job, tasks)
    finally:
        _close_mailboxes(client, job, addresses)
        client.cancel(list(tasks.values()))
    return max([*reports, order.progress], key=lambda own: (own.is_finished, own.n_rounds))


def _collect(client: Client, job: str, tasks: dict[str, Any]) -> list[Progress]:
    waiting, reports, deadline = dict(tasks), [], float("inf")
    while waiting and time.monotonic() < deadline:
        with suppress(TimeoutError, CancelledError):
            wait(list(waiting.values()), _POLL_SECONDS, "FIRST_COMPLETED")
        live, is_broken = _able_to_report(client, job, waiting), False
        for address, task in list(waiting.items()):
            if address in live and task.status == "pending":
                continue
            del waiting[address]
            report = _report_of(task) if address in live else None
            if report is not None and report.is_finished and address == next(iter(tasks)):
                return [report]
            reports += [report] if report is not None else []
            is_broken |= report is None or not report.is_finished
        if is_broken and deadline == float("inf"):
            deadline = time.monotonic() + _SECONDS_TO_HAND_IN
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


def _report_of(task: Any) -> Progress | None:
    if task.status == "error" and not isinstance(task.exception(), KilledWorker):
        task.result()
    try:
        return pickle.loads(task.result(_SECONDS_TO_HAND_IN))
    except (CancelledError, KilledWorker, TimeoutError):
        return None


def _close_mailboxes(client: Client, job: str, addresses: Sequence[str]) -> None:
    live = client.nthreads()
    if survivors := [address for address in addresses if address in live]:
        client.run(close_mailbox, job, workers=survivors, on_error="ignore")
