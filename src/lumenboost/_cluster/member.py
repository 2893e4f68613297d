"""A worker of a job that has a tracker. `roster` lists what the two say to each other.

A thread sends the tracker heartbeats and listens for its verdict. A worker that misses a neighbour
asks for that verdict too, since the neighbour may itself only be waiting for the real culprit.
"""

import json
import os
import socket
import threading
import time
from contextlib import closing, suppress
from typing import Any

from lumenboost._cluster.links import (
    MAX_MESSAGE_BYTES,
    Address,
    Link,
    Listener,
    Payload,
    WrongSecret,
    dial,
)
from lumenboost._cluster.peers import DEFAULT_TIMEOUT, SocketPeers, Unreachable
from lumenboost._errors import WorkerLostError, XGBoostError
from lumenboost._version import __version__

# A worker whose whole process has stopped is given up on sooner than one that is merely slow.
_DEFAULT_SILENCE = 60
_SECONDS_TO_CONNECT = 60
_SECONDS_FOR_VERDICT = 10
_LONGEST_REASON = 2000


class Member(SocketPeers):
    def __init__(self, tracker: Link, timeout: float | None) -> None:
        super().__init__(timeout or DEFAULT_TIMEOUT)
        self.rank, self.size = -1, 0  # until all have arrived
        self._tracker, self._sending = tracker, threading.Lock()
        self._silence = timeout or _DEFAULT_SILENCE
        self._beat = min(self._silence / 8, 1)
        self._roster: dict[str, Any] = {}
        self._has_news, self._has_failed = threading.Event(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="lumenboost-member", daemon=True)

    @classmethod
    def join(
        cls,
        tracker: Address,
        secret: str,
        task: str,
        port: int,
        timeout: float | None,
        n_retries: int,
    ) -> "Member":
        """Return once every worker has arrived, and this one has reached its neighbours."""
        seconds = min(timeout or _SECONDS_TO_CONNECT, _SECONDS_TO_CONNECT)
        member = cls(_reach(tracker, secret, seconds, n_retries), timeout)
        try:
            # The address by which this machine reaches the tracker, and no other.
            with closing(_listen(member._tracker.local_host, port, secret)) as listener:
                member._introduce(listener.address, task)
                member._meet_neighbours(listener, secret, seconds)
        except BaseException as error:
            member.abandon(str(error) or type(error).__name__)
            member.close()
            raise
        return member

    def _introduce(self, address: Address, task: str) -> None:
        self.is_waiting = True
        self._tell(
            "join",
            address=address,
            task=task,
            process=f"process {os.getpid()} on {socket.gethostname()}",
            version=__version__,
            beat=self._beat,
            silence=self._silence,
        )
        self._watcher.start()
        if not self._has_news.wait(self.timeout) or self.failure is not None:
            raise self.blame(-1, is_late=True)

    def _meet_neighbours(self, listener: Listener, secret: str, seconds: float) -> None:
        addresses = [(host, port) for host, port in self._roster["addresses"]]
        try:
            self.connect(listener, self._roster["rank"], addresses, secret, seconds)
        except Unreachable as unreachable:
            raise self.blame(unreachable.rank, is_late=False) from unreachable.__cause__
        self.is_waiting = False

    def _watch(self) -> None:
        try:
            while self.failure is None:
                self._tell("beat", is_waiting=self.is_waiting)
                if message := self._tracker.receive(self._beat):
                    fields = json.loads(bytes(message.payload))
                    if message.label == "verdict":
                        self.interrupt(fields["text"])
                    else:
                        self._roster = fields
                        self._has_news.set()
        except OSError:
            self.interrupt("The tracker has gone away.")

    def _tell(self, label: str, **fields: object) -> None:
        self._send(label, json.dumps(fields).encode())

    def _send(self, label: str, payload: Payload) -> None:
        with self._sending, suppress(OSError):  # `_watch` reports a broken link
            self._tracker.send(label, payload, self._silence)

    def print(self, line: str) -> None:
        self._tell("print", text=line)

    def hand_in(self, n_rounds: int, model: bytes) -> None:
        """Leave the model so far with the tracker, which keeps the latest."""
        if len(model) <= MAX_MESSAGE_BYTES:
            self._send(f"model {n_rounds}", model)

    def blame(self, peer: int, is_late: bool) -> WorkerLostError:
        if self.failure is None:
            self._tell("late" if is_late else "lost", peer=peer, seconds=self.timeout)
            if not self._has_failed.wait(_SECONDS_FOR_VERDICT) and peer < 0:
                self.interrupt("The tracker does not answer.")
        return super().blame(peer, is_late)

    def abandon(self, reason: str) -> None:
        if self.failure is None:
            self._tell("error", text=reason[:_LONGEST_REASON])
        super().abandon(reason)

    def interrupt(self, failure: str) -> None:
        super().interrupt(failure)
        self._has_news.set()
        self._has_failed.set()

    def close(self) -> None:
        """The tracker hangs up in answer. Closing first could discard what it has yet to read."""
        self._tell("leave")
        if self._watcher.is_alive():
            self._watcher.join(_SECONDS_FOR_VERDICT)
        with suppress(OSError):
            while not self._watcher.is_alive() and self._tracker.receive(_SECONDS_FOR_VERDICT):
                pass
        self._tracker.interrupt()
        if self._watcher.is_alive():
            self._watcher.join()
        self._tracker.close()
        super().close()


def _reach(tracker: Address, secret: str, seconds: float, n_retries: int) -> Link:
    for attempt in range(n_retries + 1):
        time.sleep(min(attempt, 5))
        try:
            return dial(tracker, secret, seconds)
        except WrongSecret:
            raise XGBoostError(
                f"The tracker at {tracker[0]}:{tracker[1]} has another secret. Pass the "
                "worker_args() of this job's own tracker."
            ) from None
        except OSError as error:
            problem = error
    raise XGBoostError(
        f"Cannot reach the tracker at {tracker[0]}:{tracker[1]}: {problem}. It must have been "
        "started, and still be waiting for workers."
    )


def _listen(host: str, port: int, secret: str) -> Listener:
    try:
        return Listener(host, port, secret)
    except OSError as error:
        raise XGBoostError(f"Cannot listen at {host}, dmlc_worker_port={port}: {error}.") from None
