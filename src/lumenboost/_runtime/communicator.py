"""How the workers of one fit combine what they know. On one machine there is nothing to do."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias, TypeVar

from numpy.typing import NDArray

from lumenboost._errors import XGBoostError

Item = TypeVar("Item")
Array: TypeAlias = NDArray[Any]
Reduction = Literal["sum", "max", "min", "and", "or", "xor"]

_LONGEST_SHOWN = 200  # characters of a value in a message


class Communicator:
    """A lone worker, and the base of those with peers. All workers make the same calls in order."""

    rank = 0
    size = 1

    def allreduce(self, array: Array, reduction: Reduction) -> None:
        """Replace `array`, on every worker, with the elementwise reduction over all workers."""

    def reduce_scatter(self, ring: Array, starts: list[int]) -> None:
        """Add all workers' parts of this worker's share into its own, and spoil the other parts.

        The vector `ring` has a part for each rank's share, from this worker's on, at `starts`.
        """

    def allgather(self, item: Item) -> list[Item]:
        """Return every worker's item, by rank."""
        return [item]

    def stack(self, array: Array) -> Array:
        """Like `allgather`, but quicker, for small arrays of one shape."""
        return array[None]

    def concatenate(self, vector: Array) -> Array:
        """Return every worker's vector of numbers, of any length, joined in some order."""
        return vector

    def broadcast(self, item: Item, root: int) -> Item:
        return item

    def print(self, line: str) -> None:
        """Print where the user is looking: in the tracker's process, if there is one."""
        print(line, flush=True)

    def note_error(self) -> None:
        """Say that an error has cut a series of calls short, so that no peer takes it to go on."""

    def require_same(self, values: Mapping[str, object]) -> None:
        """Raise, on every worker, unless each value is written the same way on all."""
        if self.size > 1:
            require_equal(dict(enumerate(self.allgather(values))))


def require_equal(by_rank: Mapping[int, Mapping[str, object]]) -> None:
    """Name the first value on which two workers differ."""
    (first_rank, first), *others = by_rank.items()
    for rank, own in others:
        for name in {**first, **own}:
            if (expected := repr(first.get(name))) != (found := repr(own.get(name))):
                raise XGBoostError(
                    f"The workers differ in {name}: worker {first_rank} has "
                    f"{expected[:_LONGEST_SHOWN]}, and worker {rank} has {found[:_LONGEST_SHOWN]}."
                )


ALONE = Communicator()
CURRENT = ContextVar("communicator", default=ALONE)


def current_communicator() -> Communicator:
    return CURRENT.get()


@contextmanager
def using_communicator(communicator: Communicator) -> Iterator[None]:
    token = CURRENT.set(communicator)
    try:
        yield
    finally:
        CURRENT.reset(token)


def refuse_workers(subject: str, remedy: str) -> None:
    if current_communicator().size > 1:
        raise XGBoostError(f"{subject} cannot be used by several workers together: {remedy}.")


if hasattr(os, "register_at_fork"):  # a worker's child is no worker
    os.register_at_fork(after_in_child=lambda: CURRENT.set(ALONE))
