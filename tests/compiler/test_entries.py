"""Entry points hand kernels what Python passed, and no argument reaches the wrong machine code."""

import pickle
import sys
from typing import NamedTuple

import numpy as np
import pytest

from lumenboost._runtime import Struct, kernel

PAIR = np.dtype([("left", np.int32), ("right", np.float64)], align=True)


@kernel
def echo(value):
    return value


@kernel
def total(values):
    result = 0.0
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            result += values[row, column] * (column + 1)
    return result


@pytest.mark.parametrize(
    "value", [None, True, np.False_, -1, 2**63 - 1, np.int8(-3), np.uint64(2**64 - 1), -1.0]
)
def test_numbers_come_back_as_they_went(value):
    assert echo(value) == value
    assert echo((value, np.float32(0.1), (2,))) == (value, np.float32(0.1), (2,))


def test_an_integer_beyond_64_bits_is_refused():
    with pytest.raises(OverflowError):
        echo(2**63)


def test_each_array_is_read_by_its_own_type_and_strides(tmp_path):
    table = np.arange(24).reshape(4, 6)
    mapped = np.memmap(tmp_path / "table", np.float32, "w+", shape=table.shape)
    mapped[:] = table
    arrays = [table, table.T, table[::-2, 1::2], np.float32(table), np.uint8(table), mapped]
    arrays += [np.broadcast_to(7.0, (2, 3)), pickle.loads(pickle.dumps(table)), table[:0]]
    for array in arrays * 2:
        assert total(array) == (array * np.arange(1, array.shape[1] + 1)).sum()


class Holder(Struct):
    values: np.ndarray
    scale: float


class Held(NamedTuple):
    holder: Holder
    pairs: np.ndarray


@kernel
def first_of(held):
    return held.holder.values[0] * held.holder.scale + held.pairs[0].right


def test_structs_of_one_class_are_told_apart_by_their_fields():
    pairs = np.array([(1, 0.5)], PAIR)
    for dtype in (np.float32, np.int64, np.float32):
        assert first_of(Held(Holder(values=np.array([3], dtype), scale=2.0), pairs)) == 6.5


def test_calls_leak_no_references():
    held = Held(Holder(values=np.ones(1), scale=2.0), np.zeros(1, PAIR))
    watched = [held, held.holder._address, held.pairs, held.pairs.dtype]
    first_of(held)
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(100):
        first_of(held)
    assert [sys.getrefcount(each) for each in watched] == before
