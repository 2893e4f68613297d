"""These guard the places where `_runtime` leans on Numba's internals."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

from lumenboost._runtime import Struct, by_first_argument, kernel, loop_kernel, unrolled_up_to
from lumenboost._runtime.intrinsics import copy_into, fill_zero, load_word
from lumenboost._runtime.pipeline import CHECK_BOUNDS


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


@unrolled_up_to(5)
def number_items(count, items_out):
    for i in range(count):
        items_out[i] = count


@kernel
def call_unrolled(count, items_out):
    number_items(count, items_out)


def test_an_unrolled_body_runs_for_each_count_and_refuses_others():
    for count in range(1, 6):
        call_unrolled(count, items := np.zeros(6, np.int64))
        assert items.tolist() == [count] * count + [0] * (6 - count)
    for count in 0, 6:
        with pytest.raises(ValueError, match="from 1 to 5"):
            call_unrolled(count, items)


class Limits(NamedTuple):
    low: float
    table: np.ndarray


class Inner(Struct):
    values: np.ndarray


class Outer(Struct):
    flag: bool
    count: int
    inner: Inner
    limits: Limits
    nothing: None


@kernel
def of_inner(inner):
    return inner.values[1]


@kernel
def of_outer(outer):
    return outer.limits.table[1, 0]


first_value = by_first_argument({Inner: of_inner, Outer: of_outer})


@kernel
def advance(outer):
    outer.count += 1
    outer.flag = not outer.flag
    return first_value(outer.inner) + first_value(outer) + outer.limits.low


def test_python_and_kernels_see_each_others_changes_to_a_struct():
    inner, limits = Inner(values=np.array([1.0, 2.0])), Limits(0.5, np.array([[0], [30]]))
    outer = Outer(flag=False, count=7, inner=inner, limits=limits, nothing=None)
    assert advance(outer) == 32.5
    assert (outer.count, outer.flag) == (8, True)
    inner.values, outer.count = np.array([0.0, 100.0, 0.0]), -3
    assert advance(outer) == 130.5
    assert (outer.count, outer.flag) == (-2, False)


@pytest.mark.parametrize("values", [np.zeros(2, np.int8), np.zeros((2, 2)), np.zeros(4)[::2]])
def test_a_field_cannot_take_an_array_that_kernels_would_misread(values):
    with pytest.raises(TypeError):
        Inner(values=np.zeros(2)).values = values


@kernel
def shift_and_read(codes):
    copy_into(codes[1:], codes[:4])
    fill_zero(codes[:1])
    return load_word(codes, 1)


def test_memory_intrinsics():
    codes = np.array([1, 2, 3, 255, 9, 9], np.uint8)
    assert shift_and_read(codes) == 0xFF030201
    assert codes.tolist() == [0, 1, 2, 3, 255, 9]
