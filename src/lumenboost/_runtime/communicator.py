"""How the workers of one fit combine what they know. On one machine there is nothing to do."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

from numpy.typing import NDArray

Item = TypeVar("Item")
Reduction = Literal["sum", "max", "min"]


class Communicator:
    """A lone worker, and the base of those with peers. All workers make the same calls in order."""

    rank = 0
    size = 1

    def allreduce(self, array: NDArray[Any], reduction: Reduction) -> None:
        """Replace `array`, on every worker, with the elementwise reduction over all workers."""

    def allgather(self, item: Item) -> list[Item]:
        """Return every worker's item, by rank."""
        return [item]


_ALONE = Communicator()
_current = ContextVar("communicator", default=_ALONE)


def current_communicator() -> Communicator:
    return _current.get()


@contextmanager
def using_communicator(communicator: Communicator) -> Iterator[None]:
    token = _current.set(communicator)
    try:
        yield
    finally:
        _current.reset(token)
