"""Loops over rows, a block at a time. Each is compiled around the one formula it is given."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._objectives.targets import once_per_targets, row_weights
from lumenboost._runtime import brief_parallel, get_team, kernel_factory
from lumenboost._types import Floats

# Rows per task: a few microseconds of work. Metrics add up their blocks in order, so this size
# (and not the number of threads) can move their last bits.
BLOCK = 4096

_UNIT_WEIGHTS = np.ones(BLOCK, np.float32)
_FEW_VALUES = 8
_ALONE = get_team(1)


def count_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK)


@once_per_targets
def block_weights(targets: Targets) -> tuple[Floats, bool]:
    """Return the rows' weights and True; or one block of ones, for every block to read, and False.

    One compiled loop then serves data with and without weights.
    """
    weights = row_weights(targets)
    return (weights, True) if len(weights) else (_UNIT_WEIGHTS, False)


def map_values(formula: Callable[[Any], Any], values: Floats, n_threads: int) -> Floats:
    """Return a new array holding the formula of each value."""
    if values.size <= _FEW_VALUES:  # as for one row, where each step of Python counts
        results = values.copy()
        _map_loop(formula)(_ALONE, 1, flat := results.ravel(), flat)
        return results
    flat = values.ravel()
    results = np.empty(len(flat), np.float32)
    team = get_team(n_threads if len(flat) > BLOCK else 1)
    _map_loop(formula)(team, count_blocks(len(flat)), flat, results)
    return results.reshape(values.shape)


@kernel_factory
def _map_loop(formula: Callable[[Any], Any]) -> Callable[..., None]:
    @brief_parallel
    def map_block(block: int, thread: int, values: Floats, results_out: Floats) -> None:
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(values))):
            results_out[i] = formula(values[i])

    return map_block
