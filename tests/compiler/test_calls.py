import numpy as np
import pytest

from lumenboost._runtime import get_team, kernel, parallel, unrolled_up_to
from lumenboost._runtime.arrays import TupleKind, kind_of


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


@parallel
def copy_items(task, _, source, target_out):
    target_out[task] = source[task]


def test_code_specialised_for_loose_arrays_takes_any_strides_and_flags():
    team, target = get_team(1), np.zeros(3)
    loose = kind_of(target, is_contiguous=False, is_writeable=False)
    copy = copy_items.specialise(kind_of(team), int, TupleKind(tuple, (loose, kind_of(target))))
    for source in np.arange(3.0), np.arange(9.0)[::-3], np.broadcast_to(7.0, 3):
        copy(team, 3, (source, target))
        assert target.tolist() == source.tolist()
