"""Reading the sampled rows of a node, which lie scattered over the shards of a page."""

import numpy as np
from numpy.typing import NDArray

from lumenboost._runtime import kernel
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._trees.fixed_point import NARROW_RUN
from lumenboost._trees.hist.state import PageRows

Rows = NDArray[np.uint32]

BLOCK = NARROW_RUN // 4  # rows handled at a time


@kernel
def count_rows(page_rows: PageRows, node: int) -> int:
    count = 0
    for segment in range(0, len(page_rows.ranges), 2):
        count += page_rows.ranges[segment, node, 1] - page_rows.ranges[segment, node, 0]
    return count


@kernel
def collect_rows(page_rows: PageRows, node: int, first: int, rows_out: Rows) -> None:
    """Fill `rows_out` with the node's rows, from its `first` on."""
    filled = 0
    for segment in range(0, len(page_rows.ranges), 2):
        start, stop = page_rows.ranges[segment, node, 0], page_rows.ranges[segment, node, 1]
        taken = min(stop - start - first, len(rows_out) - filled)
        if taken > 0:
            copy_into(rows_out[filled:], page_rows.rows[start + first : start + first + taken])
            filled += taken
        first = max(first - (stop - start), 0)
