"""Counter-based randomness: a draw depends on its key and counter, and on no earlier draw.

Keys form a tree (seed, then purpose, round, and so on), and counters are global row or feature
indices. So no thread count, page size or restart can change a sample.
"""

import numpy as np

from lumenboost._runtime.kernels import inline_kernel

# SplitMix64 (Steele, Lea and Flood, 2014), with Stafford's mixing constants.
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


@inline_kernel
def derive(key: int, counter: int) -> int:
    """Return 64 random bits, which can serve as a key in turn."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _STRIDE
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@inline_kernel
def uniform(key: int, counter: int) -> float:
    """Return a number in [0, 1)."""
    return (derive(key, counter) & (2**53 - 1)) * 2.0**-53
