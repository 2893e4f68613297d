"""Which sides a feature's missing values may be sent to."""

from typing import NamedTuple

import numpy as np

from lumenboost._data.sorted_columns import SortedColumns, key_of, row_of
from lumenboost._data.targets import Targets
from lumenboost._params import Params
from lumenboost._runtime import kernel
from lumenboost._types import Bytes, Flags, Floats, Longs

MISSING_RIGHT, MISSING_LEFT = 1, 2  # flags, in the order that their scans settle ties
BOTH_WAYS = MISSING_RIGHT | MISSING_LEFT


class Spread(NamedTuple):
    """What each column holds, over the rows that have weight."""

    present_shares: Floats
    is_varied: Flags


def choose_scans(spread: Spread, params: Params) -> Bytes:
    """Return each column's flags. Both ways are tried only if there is something to learn from."""
    if params.default_direction != "learn":
        only = MISSING_RIGHT if params.default_direction == "right" else MISSING_LEFT
        return np.full(len(spread.is_varied), only, np.uint8)
    can_learn = (spread.present_shares < params.opt_dense_col) & spread.is_varied
    return np.where(can_learn, BOTH_WAYS, MISSING_LEFT).astype(np.uint8)


def weighed_rows(targets: Targets) -> Flags:
    weights = targets.row_weights()
    return np.ones(targets.n_rows, np.bool_) if weights is None else weights > 0


def survey_columns(columns: SortedColumns, weighed: Flags) -> Spread:
    n_columns = len(columns.starts) - 1
    counts, is_varied = np.zeros(n_columns, np.int64), np.zeros(n_columns, np.bool_)
    _count_and_compare(columns, weighed, counts, is_varied)
    return Spread((counts / max(int(weighed.sum()), 1)).astype(np.float32), is_varied)


@kernel
def _count_and_compare(
    columns: SortedColumns, weighed: Flags, counts_out: Longs, is_varied_out: Flags
) -> None:
    for column in range(len(counts_out)):
        count = first = last = 0
        for i in range(columns.starts[column], columns.starts[column + 1]):
            entry = columns.entries[i]
            if weighed[row_of(entry)]:
                first = entry if count == 0 else first
                count, last = count + 1, entry
        counts_out[column], is_varied_out[column] = count, key_of(first) != key_of(last)
