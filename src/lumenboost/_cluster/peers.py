"""A worker's own sockets to its neighbours."""

import time
from collections.abc import Sequence
from contextlib import suppress

from lumenboost._cluster.exchange import Peers, distances
from lumenboost._cluster.links import Address, Link, Listener, Message, Payload, dial, wait
from lumenboost._errors import WorkerLostError

DEFAULT_TIMEOUT = 1800  # seconds, as in XGBoost: a peer may be that much longer loading its rows

_LOOK_SECONDS = 0.1  # how often a worker that waits for callers looks whether the job has failed


class Unreachable(Exception):
    """A neighbour did not answer. It may be behind a firewall."""

    def __init__(self, rank: int) -> None:
        self.rank = rank


class SocketPeers(Peers):
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.failure: str | None = None  # once set, every swap raises it
        self.is_waiting = self.has_timed_out = False
        self._links: dict[int, Link] = {}

    def connect(
        self,
        listener: Listener,
        rank: int,
        addresses: Sequence[Address],
        secret: str,
        seconds: float,
    ) -> None:
        """Dial the neighbours of lower rank, and then answer the others."""
        self.rank, self.size = rank, len(addresses)
        near = {(rank + way * away) % self.size for away in distances(self.size) for way in (1, -1)}
        deadline = time.monotonic() + seconds
        for peer in sorted(peer for peer in near if peer < rank):
            try:
                self._links[peer] = dial(addresses[peer], secret, seconds)
                self._links[peer].send(str(rank), b"", seconds)
            except OSError as error:
                raise Unreachable(peer) from error
        while absent := near - self._links.keys():
            if self.failure is not None or time.monotonic() > deadline:
                raise Unreachable(min(absent))
            for link in listener.admit(wait(listener.sockets, [], _LOOK_SECONDS)):
                self._greet(link, absent, seconds)

    def _greet(self, link: Link, expected: set[int], seconds: float) -> None:
        with suppress(OSError, ValueError):
            if (hello := link.receive(seconds)) and int(hello.label) in expected:
                self._links[int(hello.label)] = link
                return
        link.close()

    def swap(
        self, label: str, payload: Payload, target: int | None, source: int | None
    ) -> Message | None:
        if self.failure is not None:
            raise WorkerLostError(self.failure)
        links, message = self._links, None
        if target is not None:
            links[target].post(label, payload)
        peer, self.is_waiting = -1, True
        try:
            while True:
                if target is not None and links[peer := target].flush():
                    target = None
                if source is not None and (message := links[peer := source].poll()):
                    source = None
                readers, writers = ([] if at is None else [links[at]] for at in (source, target))
                if not (readers or writers):
                    return message
                if not wait(readers, writers, self.timeout):
                    raise self.blame(peer, is_late=True)
        except OSError:
            raise self.blame(peer, is_late=False) from None
        finally:
            self.is_waiting = False

    def blame(self, peer: int, is_late: bool) -> WorkerLostError:
        """Fail the job, because a neighbour is late or gone. Return the error to raise."""
        self.has_timed_out |= is_late
        self.interrupt(
            f"Worker {self.rank} waited {self.timeout:g} s for worker {peer}."
            if is_late
            else f"Worker {self.rank} lost its connection to worker {peer}."
        )
        return WorkerLostError(self.failure)

    def abandon(self, reason: str) -> None:
        self.interrupt(f"Worker {self.rank} failed. {reason}")

    def interrupt(self, failure: str) -> None:
        """Break every link, from any thread. The first failure is the one that stays."""
        self.failure = self.failure or failure
        for link in list(self._links.values()):
            link.interrupt()

    def close(self) -> None:
        self.failure = self.failure or "This worker has left its job."
        for link in self._links.values():
            link.close()
