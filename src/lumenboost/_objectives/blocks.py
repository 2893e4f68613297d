"""Loops over rows, a block at a time. Each is compiled around the one formula it is given."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._objectives.elementary import is_finite
from lumenboost._objectives.targets import (
    count,
    count_rows,
    fixed_point_scale,
    once_per_targets,
    row_weights,
    weight_sum,
)
from lumenboost._runtime import brief_parallel, get_team, kernel_factory, parallel
from lumenboost._runtime.intrinsics import bits_double, double_bits
from lumenboost._types import Doubles, Floats, Longs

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


def mean_over_rows(
    formula: Callable[[Any, Any], Any],
    margins: Floats,
    labels: Floats,
    targets: Targets,
    n_threads: int,
) -> float:
    """Return the weighted mean of formula(margin, label) ≥ 0, however the rows are divided.

    One pass finds the largest term, and so the scale at which a second sums them as integers.
    """
    team, n_blocks = get_team(n_threads), count_blocks(len(margins))
    sum_block, data = _integer_sum_loop(formula), (margins, labels, *block_weights(targets))
    maxima, sums = np.empty(n_blocks), np.empty(n_blocks, np.int64)
    sum_block(team, n_blocks, *data, 0.0, maxima, sums)
    scale = fixed_point_scale(maxima, count_rows(targets))
    sum_block(team, n_blocks, *data, scale, maxima, sums)
    return count(sum(sums.tolist())) / scale / (weight_sum(targets) or 1.0)


@kernel_factory
def _integer_sum_loop(formula: Callable[[Any, Any], Any]) -> Callable[..., None]:
    @parallel
    def sum_block(
        block: int,
        thread: int,
        margins: Floats,
        labels: Floats,
        weights: Floats,
        is_weighted: bool,
        scale: float,
        maxima_out: Doubles,
        sums_out: Longs,
    ) -> None:
        """Reduce integers, which vectorises: positive floats' bits are in the floats' order."""
        start = block * BLOCK
        first_weight = start if is_weighted else 0
        maximum = total = 0
        for i in range(min(BLOCK, len(margins) - start)):
            weight = np.float64(weights[first_weight + i])
            value = formula(margins[start + i], labels[start + i])
            term = value * weight if (weight > 0) & is_finite(value) else 0.0
            maximum = max(maximum, double_bits(term))
            total += double_bits(term * scale + 2.0**52) - double_bits(2.0**52)
        maxima_out[block], sums_out[block] = bits_double(maximum), total

    return sum_block
