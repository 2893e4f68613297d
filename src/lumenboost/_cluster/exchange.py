"""Collective operations for any number of workers, each in ⌈log₂ workers⌉ swaps or twice that.

A worker lays out one block for each rank in a *ring*: its own first, then those of the ranks that
follow. To gather (Bruck et al., 1997), the filled part of the ring doubles at each step:

    ring of rank 3 of 5    | 3 | 4 | 0   1 | 2 |
    received from rank           4     0     2       which send the start of their own rings

Run backwards, adding what arrives, the same steps leave each worker the sum of its own block: a
reduce-scatter. Either way a worker sends each other block once. One after the other, they make an
all-reduce.
"""

import pickle
from abc import ABC, abstractmethod
from itertools import accumulate

import numpy as np

from lumenboost._cluster.links import LABEL_BYTES, MAX_MESSAGE_BYTES, Message, Payload
from lumenboost._errors import WorkerLostError, XGBoostError
from lumenboost._runtime.communicator import Array, Communicator, Item, Reduction

_OPERATIONS: dict[Reduction, np.ufunc] = {
    "sum": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# Above this many bytes for all workers together, traffic matters more than the number of steps.
_SMALL_BYTES = 1 << 17
_PIECE_BYTES = MAX_MESSAGE_BYTES // 16  # a long array is exchanged this much at a time


class Peers(ABC):
    """One worker's connections to the others, whatever carries them."""

    rank: int
    size: int

    @abstractmethod
    def swap(
        self, label: str, payload: Payload, target: int | None, source: int | None
    ) -> Message | None:
        """Send to one rank and receive from another, or do only one of these."""

    @abstractmethod
    def abandon(self, reason: str) -> None:
        """Fail the job, on every worker."""

    def print(self, line: str) -> None:
        print(line, flush=True)


def distances(size: int) -> list[int]:
    """How far round the ring the two neighbours of each step are."""
    return [1 << step for step in range((size - 1).bit_length())]


class PeerCommunicator(Communicator):
    def __init__(self, peers: Peers) -> None:
        self.rank, self.size, self.peers = peers.rank, peers.size, peers
        # Each step's distance, and the number of blocks that it moves.
        self._steps = [(away, min(away, self.size - away)) for away in distances(self.size)]
        self._by_rank = np.roll(np.arange(self.size), self.rank)  # places in the ring
        self._n_calls = self._n_errors = 0
        self._label = ""

    def print(self, line: str) -> None:
        self.peers.print(line)

    def note_error(self) -> None:
        self._n_errors += 1

    def allreduce(self, array: Array, reduction: Reduction) -> None:
        """Each element is reduced in one order, so even floats come out alike on every worker."""
        operation, flat = _OPERATIONS[reduction], array.ravel()
        self._begin(f"{reduction} of {array.size} {array.dtype.str}")
        step = _PIECE_BYTES // array.itemsize
        for piece in (flat[at : at + step] for at in range(0, max(len(flat), 1), step)):
            if self.size <= 2 or piece.nbytes * self.size <= _SMALL_BYTES:
                operation.reduce(self._stacked(piece), dtype=piece.dtype, out=piece)
                continue
            lengths = [len(piece) * rank // self.size for rank in range(self.size + 1)]
            ring = np.roll(piece, -lengths[self.rank])
            starts = self._ring_starts(np.diff(lengths).tolist())
            self._scatter(ring, starts, operation)
            self._gather(ring, starts)
            piece[:] = np.roll(ring, lengths[self.rank])
        if not array.flags.c_contiguous:
            array[...] = flat.reshape(array.shape)

    def reduce_scatter(self, ring: Array, starts: list[int]) -> None:
        self._begin(f"shares of {ring.size} {ring.dtype.str}")
        self._scatter(ring, starts, np.add)

    def stack(self, array: Array) -> Array:
        self._begin(f"stack of {array.size} {array.dtype.str}")
        return self._stacked(array.ravel()).reshape(self.size, *array.shape)

    def concatenate(self, vector: Array) -> Array:
        lengths = self.stack(np.array(len(vector)))
        n_pieces = int(lengths.sum()) * vector.itemsize // _PIECE_BYTES + 1
        self._begin(f"vectors of {vector.dtype.str}")
        joined = rest = np.empty(lengths.sum(), vector.dtype)
        for piece in range(n_pieces):
            firsts, stops = lengths * piece // n_pieces, lengths * (piece + 1) // n_pieces
            starts = self._ring_starts((stops - firsts).tolist())
            rest[: starts[1]] = vector[firsts[self.rank] : stops[self.rank]]
            self._gather(rest, starts)
            rest = rest[starts[-1] :]
        return joined

    def allgather(self, item: Item) -> list[Item]:
        ring = [pickle.dumps(item, pickle.HIGHEST_PROTOCOL)]
        self._begin("allgather")
        for away, count in self._steps:
            ring += pickle.loads(self._swap(pickle.dumps(ring[:count]), -away))
        items = [item, *map(pickle.loads, ring[1:])]
        return items[self.size - self.rank :] + items[: self.size - self.rank]

    def broadcast(self, item: Item, root: int) -> Item:
        """The workers that have the item double at each step."""
        place = (self.rank - root) % self.size
        payload: Payload = b"" if place else pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        self._begin(f"broadcast from {root}")
        for away, count in self._steps:
            if place < count:
                self._swap(payload, away, receives=False)
            elif away <= place < away + count:
                payload = self._swap(b"", away, sends=False)
        return pickle.loads(payload) if place else item

    def _ring_starts(self, lengths: list[int]) -> list[int]:
        return [0, *accumulate(lengths[self.rank :] + lengths[: self.rank])]

    def _stacked(self, vector: Array) -> Array:
        ring = np.empty((self.size, len(vector)), vector.dtype)
        ring[0] = vector
        self._gather(ring.ravel(), [len(vector) * block for block in range(self.size + 1)])
        return ring.take(self._by_rank, axis=0)

    def _gather(self, ring: Array, starts: list[int]) -> None:
        for away, count in self._steps:
            received = self._swap_numbers(ring[: starts[count]], -away)
            ring[starts[away] : starts[away + count]] = received

    def _scatter(self, ring: Array, starts: list[int], operation: np.ufunc) -> None:
        for away, count in reversed(self._steps):
            kept = ring[: starts[count]]
            received = self._swap_numbers(ring[starts[away] : starts[away + count]], away)
            operation(kept, received, out=kept)

    def _swap_numbers(self, sent: Array, away: int) -> Array:
        return np.frombuffer(self._swap(sent.view(np.uint8).data, away), sent.dtype)

    def _begin(self, call: str) -> None:
        self._n_calls += 1
        errors = f", after {self._n_errors} errors" if self._n_errors else ""
        self._label = f"{self._n_calls}: {call}{errors}"[:LABEL_BYTES]

    def _swap(
        self, payload: Payload, away: int, sends: bool = True, receives: bool = True
    ) -> Payload:
        """Send so many ranks up the ring, and receive from as many down."""
        target, source = (self.rank + away) % self.size, (self.rank - away) % self.size
        try:
            message = self.peers.swap(
                self._label, payload, target if sends else None, source if receives else None
            )
            if message is not None and message.label != self._label:
                raise XGBoostError(
                    f"The workers are out of step: worker {self.rank} is at call "
                    f"{self._label!r}, and worker {source} at {message.label!r}. All must make "
                    "the same calls in the same order, with arrays of the same size and type."
                )
        except WorkerLostError:
            raise
        except BaseException as error:  # half an exchange cannot be taken up again
            self.peers.abandon(describe(error))
            raise
        return b"" if message is None else message.payload


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
