import numpy as np
import pytest

from lumenboost._runtime import kernel, unrolled_up_to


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
