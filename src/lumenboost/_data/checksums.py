"""A checksum that runs at the speed of memory, several times that of CRC-32."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lumenboost._runtime import kernel
from lumenboost._runtime.arrays import read_only
from lumenboost._runtime.random import derive
from lumenboost._types import Longs

_WORD = 8


def checksum(*arrays: NDArray[Any]) -> int:
    """Return 64 bits that depend on every byte of the arrays, and on its place."""
    parts = []
    for array in arrays:
        data = array.ravel(order="K").view(np.uint8)
        whole = len(data) - len(data) % _WORD
        words = np.require(data[:whole].view(np.int64), requirements="A")
        parts += [len(data), _mix(read_only(words)), int.from_bytes(data[whole:].tobytes())]
    return _mix(read_only(np.array(parts, np.int64)))


@kernel
def _mix(words: Longs) -> int:
    total = 0
    for i in range(len(words)):
        total ^= derive(words[i], i)
    return total
