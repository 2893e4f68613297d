from typing import NamedTuple

import numpy as np
import pytest

from lumenboost._runtime import Struct, by_first_argument, kernel
from tests.support.kernels import needs_compiler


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


@needs_compiler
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
