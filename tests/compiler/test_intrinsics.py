"""Intrinsics and vector operations, against NumPy."""

import numpy as np
import pytest

from lumenboost._compiler.vectors import Vectors
from lumenboost._runtime import intrinsics, kernel, vectors
from lumenboost._runtime.intrinsics import copy_into, fill_zero, load_word
from lumenboost._runtime.kernels import Intrinsic


def test_every_declaration_has_a_body():
    members = {**vars(intrinsics), **vars(vectors)}
    declared = {name for name, member in members.items() if isinstance(member, Intrinsic)}
    assert "load" in declared
    assert declared <= set(dir(Vectors))


@kernel
def shift_and_read(codes):
    copy_into(codes[1:], codes[:4])
    fill_zero(codes[:1])
    return load_word(codes, 1)


def test_memory_intrinsics():
    codes = np.array([1, 2, 3, 255, 9, 9], np.uint8)
    assert shift_and_read(codes) == 0xFF030201
    assert codes.tolist() == [0, 1, 2, 3, 255, 9]


def test_an_array_with_gaps_is_refused():
    with pytest.raises(TypeError, match="contiguous"):
        shift_and_read(np.zeros(12, np.uint8)[::2])


@kernel
def compare_lanes(floats, limit, chosen_out):
    lanes = vectors.load(floats, 1)
    bits = vectors.bits_at_least(lanes, limit)
    vectors.store(chosen_out, 0, vectors.select(bits, lanes * 2, -1))
    return bits, vectors.count_at_most(lanes, limit), vectors.sum_by_halves(floats, 16)


def test_lanes_are_compared_chosen_and_summed():
    floats, chosen = np.random.default_rng(0).normal(size=17).astype("f4"), np.zeros(16, "f4")
    lanes, total = floats[1:], floats[:16]
    while len(total) > 1:
        total = total.reshape(2, -1).sum(axis=0)
    bits = (lanes >= 0.25) @ (1 << np.arange(16))
    assert compare_lanes(floats, 0.25, chosen) == (bits, (lanes <= 0.25).sum(), total[0])
    assert chosen.tolist() == np.where(lanes >= 0.25, lanes * 2, -1).tolist()


@kernel
def transpose_and_look_up(table, indices, out):
    vectors.transpose_eight(table, 1, 2, out[0], 9)
    vectors.store(out[1], 0, vectors.look_up_among(64, table[0], indices[0], 0))
    vectors.store(out[1], 16, vectors.look_up_among(256, table[0], indices[1], 0))


def test_transposing_and_looking_up():
    rng, out = np.random.default_rng(1), np.zeros((2, 72), "f4")
    table, indices = (
        rng.random((9, 256), "f4"),
        rng.integers([[64], [256]], size=(2, 16), dtype="u2"),
    )
    transpose_and_look_up(table, indices, out)
    np.testing.assert_array_equal(out[0].reshape(8, 9)[:, :8], table[1:, 2:10].T)
    np.testing.assert_array_equal(out[1, :32], table[0, indices.ravel()])
