"""How the workers of one job reach each other: over Dask's connections, and then their own.

A worker reaches a peer at the address on which that peer already listens, with the cluster's
security settings. The connection then carries messages one way, in order, until either side ends.
The worker's event loop moves them; the thread that trains only posts and collects.

That takes about a millisecond a message. So the first messages agree on a secret and on sockets of
the job's own, which carry the rest if the cluster allows them.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

import dask.config
from distributed import get_worker
from distributed.comm import connect, get_address_host
from distributed.core import Status

from lumenboost import collective
from lumenboost._cluster.exchange import PeerCommunicator, Peers
from lumenboost._cluster.links import Listener, Message, Payload, new_secret
from lumenboost._cluster.peers import SocketPeers, Unreachable
from lumenboost._errors import WorkerLostError

_OWN_SOCKETS = "lumenboost.own-sockets"  # in Dask's configuration
_SECONDS_TO_CONNECT = 3  # what a firewall that drops packets costs a fit

_Letter = tuple[str, bytes]  # a label and a payload


class CommunicatorContext(collective.CommunicatorContext):
    """`lumenboost.collective.CommunicatorContext`, with the Dask worker's name as the task id."""

    def __init__(self, **args: Any) -> None:
        super().__init__(**{"dmlc_task_id": str(get_worker().name)} | args)


class Mailbox(Peers):
    """One worker's end of a job's connections. None, in a queue, says that no more will come."""

    def __init__(self, worker: Any, job: str, addresses: Sequence[str], timeout: float) -> None:
        self.rank, self.size = addresses.index(worker.address), len(addresses)
        self.is_claimed = self.is_closed = False
        self._worker, self._job, self._addresses = worker, job, addresses
        self._sockets = SocketPeers(timeout)
        self._loop = asyncio.get_running_loop()
        self._incoming: list[SimpleQueue[_Letter | None]] = [SimpleQueue() for _ in addresses]
        self._outgoing: dict[int, asyncio.Queue[_Letter | None]] = {}
        self._senders: list[asyncio.Task[None]] = []  # the loop keeps only weak references

    @property
    def has_timed_out(self) -> bool:
        return self._sockets.has_timed_out

    @contextmanager
    def communicator(self, port: int, may_use_sockets: bool) -> Iterator[PeerCommunicator]:
        """Yield the fastest that works for all the workers, and afterwards hang up."""
        with closing(self._sockets), closing(self):
            by_mail = PeerCommunicator(self)
            is_direct = may_use_sockets and all(by_mail.allgather(self._meet(by_mail, port)))
            yield PeerCommunicator(self._sockets) if is_direct else by_mail

    def _meet(self, by_mail: PeerCommunicator, port: int) -> bool:
        """Tell whether this worker has sockets to all its neighbours."""
        secret = by_mail.broadcast(new_secret(), 0)
        try:
            listener = Listener(get_address_host(self._worker.address), port, secret)
        except OSError:
            by_mail.allgather(None)
            return False
        with closing(listener), suppress(Unreachable):
            if all(addresses := by_mail.allgather(listener.address)):
                self._sockets.connect(listener, self.rank, addresses, secret, _SECONDS_TO_CONNECT)
                return True
        return False

    def swap(
        self, label: str, payload: Payload, target: int | None, source: int | None
    ) -> Message | None:
        if target is not None and not self.is_closed:
            self._loop.call_soon_threadsafe(self._post, target, (label, bytes(payload)))
        if source is None:
            return None
        try:
            timeout = self._sockets.timeout
            letter = None if self.is_closed else self._incoming[source].get(timeout=timeout)
        except Empty:
            self._sockets.has_timed_out, letter = True, None
        if letter is None:
            raise WorkerLostError(f"Lost touch with the worker at {self._addresses[source]}.")
        return Message(letter[0], memoryview(letter[1]))

    def abandon(self, reason: str) -> None:
        self.close()

    def close(self) -> None:
        """Deliver what has been sent and hang up, which releases any peer that waits for more."""
        self.is_closed = True
        self._sockets.interrupt("The job has ended.")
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

    def _post(self, peer: int, letter: _Letter) -> None:
        if peer not in self._outgoing:
            self._outgoing[peer] = asyncio.Queue()
            self._senders.append(asyncio.create_task(self._deliver(peer)))
        self._outgoing[peer].put_nowait(letter)

    def _hang_up(self) -> None:
        for queue in self._outgoing.values():
            queue.put_nowait(None)

    async def _deliver(self, peer: int) -> None:
        try:
            comm = await connect(self._addresses[peer], **self._worker.connection_args)
            try:
                await comm.write({"op": self._job, "reply": False, "peer": self.rank})
                while (letter := await self._outgoing[peer].get()) is not None:
                    await comm.write(letter)
            finally:
                await comm.close()
        except OSError:
            self.close()


def allows_own_sockets(addresses: Sequence[str]) -> bool:
    """They are not encrypted, so a cluster that uses TLS, or anything but TCP, keeps to its own."""
    is_plain = len(addresses) > 1 and all(address.startswith("tcp://") for address in addresses)
    return is_plain and bool(dask.config.get(_OWN_SOCKETS, True))


def open_mailbox(job: str, addresses: Sequence[str], timeout: float, dask_worker: Any) -> None:
    """For `Client.run`. Every mailbox of a job is opened before any worker starts."""
    dask_worker.handlers[job] = Mailbox(dask_worker, job, addresses, timeout).listen


def claim_mailbox(job: str, worker: Any) -> Mailbox:
    if job not in worker.handlers:
        raise WorkerLostError(f"The worker at {worker.address} has been restarted.")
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
