"""The tracker's thread: it gives out ranks, watches the workers, and says why a job has failed.

No histogram passes through it, and it unpickles nothing: but for a model, messages are JSON.

    from a worker                                     from the tracker
    join         its address and name                 roster    its rank, and all addresses
    beat         whether it is waiting for a peer     verdict   why the job has failed
    late, lost   a neighbour is overdue, or gone
    error        it has failed
    print, model, leave
"""

import json
import math
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from lumenboost._cluster.links import Link, Listener, Message, wait
from lumenboost._version import __version__

_LOOK_SECONDS = 0.1
# News of a death reaches the tracker and the neighbours at about the same time, in either order.
_SECONDS_FOR_NEWS = 0.5
_SECONDS_TO_LEAVE = 5  # after a verdict, for the survivors to hand in their model
_SECONDS_TO_SEND = 10
_MISSED_BEATS = 3  # after these, a worker's last word no longer tells what it is doing
_MOST_NAMED = 8


@dataclass(eq=False)
class _Worker:
    link: Link
    details: dict[str, Any] = field(default_factory=dict)  # from its `join`
    rank: int | None = None
    heard_at: float = field(default_factory=time.monotonic)
    is_waiting: bool = True
    is_connected: bool = True

    def __str__(self) -> str:
        task = f"task {self.details['task']!r}, " if self.details["task"] else ""
        number = "a worker" if self.rank is None else f"worker {self.rank}"
        return f"{number} ({task}{self.details['process']})"

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self.heard_at


class Roster:
    def __init__(self, listener: Listener, n_workers: int, by_task: bool, timeout: float) -> None:
        self.verdict: str | None = None
        self.model: tuple[int, bytes] | None = None  # the latest handed in, after so many rounds
        self._listener, self._n_workers, self._by_task = listener, n_workers, by_task
        self._timeout = timeout
        self._strangers: list[_Worker] = []  # proven, but yet to say who they are
        self._workers: list[_Worker] = []  # by rank, once all have arrived
        self._culprits: list[_Worker] = []
        self._complaint: tuple[float, _Worker, _Worker] | None = None  # when, who, and of whom
        self._deadline = math.inf  # to arrive by or, after a verdict, to leave by
        self._is_stopping = False
        self.thread = threading.Thread(target=self._run, name="lumenboost-tracker", daemon=True)

    def stop(self) -> None:
        """Ask the thread to end, from any other. Workers that are still at work fail."""
        self._is_stopping = True
        if self.thread.ident is None:
            self._listener.close()

    def _run(self) -> None:
        self._deadline = time.monotonic() + (self._timeout or math.inf)
        try:
            while not self._is_over():
                self._listen()
                self._judge()
        except Exception as error:
            self._fail(f"The tracker has failed: {error!r}.")
            raise
        finally:
            self._listener.close()
            for worker in self._strangers + self._workers:
                worker.link.close()

    @property
    def has_workers(self) -> bool:
        return bool(self._workers)

    @property
    def _is_complete(self) -> bool:
        return len(self._workers) == self._n_workers

    def _present(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.is_connected]

    def _is_over(self) -> bool:
        if self.verdict is None:
            return self._is_complete and not self._present()
        survivors = set(self._present()).difference(self._culprits)
        return self._is_stopping or not survivors or time.monotonic() > self._deadline

    def _listen(self) -> None:
        by_link = {worker.link: worker for worker in self._strangers + self._present()}
        ready = wait([*self._listener.sockets, *by_link], [], _LOOK_SECONDS)
        self._strangers += map(_Worker, self._listener.admit(ready))
        for worker in (by_link[link] for link in ready if link in by_link):
            worker.heard_at = time.monotonic()
            try:
                while worker.is_connected and (message := worker.link.poll()):
                    self._hear(worker, message)
            except OSError as error:
                self._hang_up(worker)
                if worker in self._workers:
                    self._fail(f"Lost {worker}, which has died or been cut off: {error}.", worker)

    def _hang_up(self, worker: _Worker) -> None:
        worker.is_connected = False
        worker.link.close()
        if worker in self._strangers:
            self._strangers.remove(worker)

    def _hear(self, worker: _Worker, message: Message) -> None:
        kind, _, n_rounds = message.label.partition(" ")
        if kind == "model":
            if self.model is None or int(n_rounds) > self.model[0]:
                self.model = int(n_rounds), bytes(message.payload)
            return
        fields = json.loads(bytes(message.payload))
        if kind == "join":
            self._enrol(worker, fields)
        elif kind == "beat":
            worker.is_waiting = fields["is_waiting"]
        elif kind == "print":
            print(fields["text"], flush=True)
        elif kind == "error":
            name = worker if worker.details else "a worker"
            self._fail(f"The job has failed on {name}. {fields['text']}")
        elif kind == "late":
            self._blame_the_late(worker, fields["peer"], fields["seconds"])
        elif kind == "lost":
            complaint = time.monotonic(), worker, self._workers[fields["peer"]]
            self._complaint = self._complaint or complaint
        else:
            self._hang_up(worker)

    def _enrol(self, worker: _Worker, details: dict[str, Any]) -> None:
        worker.details = details
        if self.verdict is not None or self._is_complete:
            text = self.verdict or f"The job already has its {self._n_workers} workers."
            self._tell(worker, "verdict", text=text)
            return
        self._strangers.remove(worker)
        self._workers.append(worker)
        if details["version"] != __version__:
            self._fail(
                f"The tracker has lumenboost {__version__}, but {worker} has {details['version']}."
            )
        elif self._is_complete:
            self._listener.close()
            self._deadline = math.inf
            self._give_ranks()

    def _give_ranks(self) -> None:
        are_numbers = all(worker.details["task"].isdecimal() for worker in self._workers)

        def order(worker: _Worker) -> tuple[str, int | str]:
            task, (host, _) = worker.details["task"], worker.details["address"]
            return "" if self._by_task else host, int(task) if are_numbers else task

        self._workers.sort(key=order)
        addresses = [worker.details["address"] for worker in self._workers]
        for rank, worker in enumerate(self._workers):
            worker.rank = rank
            self._tell(worker, "roster", rank=rank, addresses=addresses)

    def _judge(self) -> None:
        """Look for the failures that no message announces."""
        if self.verdict is not None:
            return
        present, now = self._present(), time.monotonic()
        silent = [each for each in present if each.silent_seconds > each.details["silence"]]
        if self._is_stopping and (present or not self._is_complete):
            self._fail("The tracker was stopped before the job had ended.")
        elif now > self._deadline:
            self._blame_the_absent(self._timeout)
        elif silent and any(each.is_waiting and each not in silent for each in present):
            seconds = silent[0].details["silence"]
            self._fail(f"Heard nothing for {seconds:g} s from {_names(silent)}.", *silent)
        elif self._complaint is not None:
            since, worker, peer = self._complaint
            if not peer.is_connected:
                self._fail(
                    f"The job still needed {peer}, which has left it. All workers must make the "
                    "same calls in the same order."
                )
            elif now > since + _SECONDS_FOR_NEWS:
                host, port = peer.details["address"]
                self._fail(f"There is no connection from {worker} to {peer}, at {host}:{port}.")

    def _blame_the_absent(self, seconds: float) -> None:
        arrived = f" These did: {_names(self._workers)}." if self._workers else ""
        self._fail(
            f"{self._n_workers - len(self._workers)} of {self._n_workers} workers did not arrive "
            f"within {seconds:g} s.{arrived}{self._missing_tasks()}"
        )

    def _missing_tasks(self) -> str:
        """Spark, MPI and Kubernetes number their tasks, so the gaps tell who has not come."""
        tasks = {worker.details["task"] for worker in self._workers}
        missing = [task for task in map(str, range(self._n_workers)) if task not in tasks]
        if not tasks or len(missing) + len(self._workers) != self._n_workers:
            return ""
        return f" Of tasks 0 to {self._n_workers - 1}, missing: {_names(missing)}."

    def _blame_the_late(self, worker: _Worker, peer: int, seconds: float) -> None:
        if not self._is_complete:
            self._blame_the_absent(seconds)
        elif peer >= 0:
            hung = [
                each
                for each in self._present()
                if not each.is_waiting or each.silent_seconds > _MISSED_BEATS * each.details["beat"]
            ]
            hung = [each for each in hung if each is not worker] or [self._workers[peer]]
            self._fail(
                f"Waited {seconds:g} s for {_names(hung)}. If that is slowness and not a hang, "
                "raise the timeout.",
                *hung,
            )
        else:
            self._fail(f"The last worker arrived just after {worker} had given up waiting.")

    def _fail(self, verdict: str, *culprits: _Worker) -> None:
        if self.verdict is None:
            self.verdict, self._culprits = verdict, list(culprits)
            self._deadline = time.monotonic() + _SECONDS_TO_LEAVE
            for worker in self._present():
                self._tell(worker, "verdict", text=verdict)

    def _tell(self, worker: _Worker, label: str, **fields: object) -> None:
        with suppress(OSError):  # `_listen` reports a broken link
            worker.link.send(label, json.dumps(fields).encode(), _SECONDS_TO_SEND)


def _names(workers: list[_Worker] | list[str]) -> str:
    rest = f", and {len(workers) - _MOST_NAMED} more" if len(workers) > _MOST_NAMED else ""
    return ", ".join(map(str, workers[:_MOST_NAMED])) + rest
