"""All-gather and all-reduce, from messages between pairs of workers."""

import functools
import pickle
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lumenboost._runtime.communicator import Communicator, Item, Reduction

_OPERATIONS = {"sum": np.add, "max": np.maximum, "min": np.minimum}
# Above this many bytes for all workers together, traffic matters more than the number of hops.
_SMALL_BYTES = 1 << 17


class Post(Protocol):
    """Ordered messages to and from each peer. Sending never waits."""

    rank: int
    size: int

    def send(self, peer: int, message: bytes) -> None: ...

    def receive(self, peer: int) -> bytes: ...


class PeerCommunicator(Communicator):
    def __init__(self, post: Post) -> None:
        self.rank, self.size = post.rank, post.size
        self._post = post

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
        self._post.send(peer % self.size, pickle.dumps(item, pickle.HIGHEST_PROTOCOL))

    def _receive(self, peer: int) -> Any:
        return pickle.loads(self._post.receive(peer % self.size))


def _reduce(arrays: list[NDArray[Any]], reduction: Reduction) -> NDArray[Any]:
    """In the order of ranks, so that even floats come out alike on every worker."""
    return functools.reduce(_OPERATIONS[reduction], arrays)
