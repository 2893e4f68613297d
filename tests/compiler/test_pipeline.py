"""Our own code for indexing gives what NumPy does."""

import itertools

import numpy as np
import pytest

from lumenboost._compiler.pipeline import CHECK_BOUNDS
from lumenboost._runtime import kernel, loop_kernel


@loop_kernel
def rows_between(table, plane, start, stop):
    return table[plane, start:stop]


@kernel
def sum_between(table, plane, start, stop):
    rows, total = rows_between(table, plane, start, stop), 0
    for row in range(len(rows)):
        total += rows[row][0] + 1000 * rows[row, rows.shape[1] - 1]
    return rows.size, total


@kernel
def item(table, row, column):
    return table[row, column]


def test_slices_are_clipped_as_in_numpy():
    table = np.arange(2 * 5 * 3).reshape(2, 5, 3)
    for start, stop in itertools.product(range(-7, 8), repeat=2):
        rows = table[1, start:stop]
        expected = rows.size, (rows[:, 0] + 1000 * rows[:, 2]).sum()
        assert sum_between(table, 1, start, stop) == expected


def test_strided_arrays_are_indexed_by_their_strides():
    table = np.arange(48).reshape(6, 8)[::-2, 1::3]
    assert [[item(table, i, j) for j in range(3)] for i in range(3)] == table.tolist()


@pytest.mark.skipif(not CHECK_BOUNDS, reason="set LUMENBOOST_BOUNDSCHECK=1")
@pytest.mark.parametrize("position", [(2, 0), (0, 3), (-1, 0)])
def test_the_bounds_check_is_really_on(position):
    with pytest.raises(IndexError):
        item(np.zeros((2, 3)), *position)
