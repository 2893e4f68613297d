"""All-gather and all-reduce between the workers of one job, over Dask's own connections.

A worker reaches a peer at the address on which that peer already listens, with the cluster's
security settings. The connection then carries messages one way, in order, until either side ends.
The worker's event loop moves them; the thread that trains only posts and collects.
"""

import asyncio
import functools
import pickle
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np
from distributed.comm import connect
from distributed.core import Status
from numpy.typing import NDArray

from lumenboost._runtime.communicator import Communicator, Item, Reduction

_OPERATIONS = {"sum": np.add, "max": np.maximum, "min": np.minimum}
# Above this many bytes for all workers together, traffic matters more than the number of hops.
_SMALL_BYTES = 1 << 17


class PeerLost(Exception):
    """Another worker of the job has died or failed, so this one cannot go on."""


class Mailbox:
    """One worker's end of a job's connections. None, in a queue, says that no more will come."""

    def __init__(self, worker: Any, job: str, addresses: Sequence[str]) -> None:
        self.rank, self.size = addresses.index(worker.address), len(addresses)
        self.is_claimed = self.is_closed = False
        self._worker, self._job, self._addresses = worker, job, addresses
        self._loop = asyncio.get_running_loop()
        self._incoming: list[SimpleQueue[bytes | None]] = [SimpleQueue() for _ in addresses]
        self._outgoing: dict[int, asyncio.Queue[bytes | None]] = {}
        self._senders: list[asyncio.Task[None]] = []  # the loop keeps only weak references

    def send(self, peer: int, message: bytes) -> None:
        """Never waits."""
        self._loop.call_soon_threadsafe(self._post, peer, message)

    def receive(self, peer: int) -> bytes:
        message = None if self.is_closed else self._incoming[peer].get()
        if message is None:
            raise PeerLost(f"Lost touch with the worker at {self._addresses[peer]}.")
        return message

    def close(self) -> None:
        """Deliver what has been sent and hang up, which releases any peer that waits for more."""
        self.is_closed = True
        for queue in self._incoming:
            queue.put(None)
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._hang_up)

    async def listen(self, comm: Any, peer: int) -> Any:
        try:
            while True:
                self._incoming[peer].put(await comm.read())
        except OSError:
            return Status.dont_reply
        finally:
            self._incoming[peer].put(None)

    def _post(self, peer: int, message: bytes) -> None:
        if peer not in self._outgoing:
            self._outgoing[peer] = asyncio.Queue()
            self._senders.append(asyncio.create_task(self._deliver(peer)))
        self._outgoing[peer].put_nowait(message)

    def _hang_up(self) -> None:
        for queue in self._outgoing.values():
            queue.put_nowait(None)

    async def _deliver(self, peer: int) -> None:
        try:
            comm = await connect(self._addresses[peer], **self._worker.connection_args)
            try:
                await comm.write({"op": self._job, "reply": False, "peer": self.rank})
                while (message := await self._outgoing[peer].get()) is not None:
                    await comm.write(message)
            finally:
                await comm.close()
        except OSError:
            self.close()


def open_mailbox(job: str, addresses: Sequence[str], dask_worker: Any) -> None:
    """For `Client.run`. Every mailbox of a job is opened before any worker starts."""
    dask_worker.handlers[job] = Mailbox(dask_worker, job, addresses).listen


def claim_mailbox(job: str, worker: Any) -> Mailbox:
    if job not in worker.handlers:
        raise PeerLost(f"The worker at {worker.address} has been restarted.")
    mailbox = worker.handlers[job].__self__
    mailbox.is_claimed = True
    return mailbox


def is_mailbox_claimed(job: str, dask_worker: Any) -> bool:
    """For `Client.run`. Tells whether this worker has begun its part of the job."""
    return job in dask_worker.handlers and dask_worker.handlers[job].__self__.is_claimed


def close_mailbox(job: str, dask_worker: Any) -> None:
    """For `Client.run`. A worker that is still training stops at its next exchange."""
    if (listen := dask_worker.handlers.pop(job, None)) is not None:
        listen.__self__.close()


class PeerCommunicator(Communicator):
    def __init__(self, mailbox: Mailbox) -> None:
        self.rank, self.size = mailbox.rank, mailbox.size
        self._mailbox = mailbox

    def allgather(self, item: Item) -> list[Item]:
        """Bruck's method: what a worker knows doubles at each of log₂(size) steps."""
        known = [item]  # from this worker on, around the ring
        while len(known) < self.size:
            self._send(self.rank - len(known), known[: self.size - len(known)])
            known += self._receive(self.rank + len(known))
        return known[self.size - self.rank :] + known[: self.size - self.rank]

    def allreduce(self, array: NDArray[Any], reduction: Reduction) -> None:
        """For a large array each worker reduces one share, and so sends under twice its size."""
        if self.size <= 2 or array.nbytes * self.size <= _SMALL_BYTES:
            array[...] = _reduce(self.allgather(array), reduction)
            return
        shares = np.array_split(array.ravel(), self.size)
        for step in range(1, self.size):
            self._send(self.rank + step, shares[(self.rank + step) % self.size])
        ours = [shares[p] if p == self.rank else self._receive(p) for p in range(self.size)]
        array[...] = np.concatenate(self.allgather(_reduce(ours, reduction))).reshape(array.shape)

    def _send(self, peer: int, item: object) -> None:
        self._mailbox.send(peer % self.size, pickle.dumps(item, pickle.HIGHEST_PROTOCOL))

    def _receive(self, peer: int) -> Any:
        return pickle.loads(self._mailbox.receive(peer % self.size))


def _reduce(arrays: list[NDArray[Any]], reduction: Reduction) -> NDArray[Any]:
    """In the order of ranks, so that even floats come out alike on every worker."""
    return functools.reduce(_OPERATIONS[reduction], arrays)
