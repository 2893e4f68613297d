"""Runs of rows, dense or sparse, as kernels receive them."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from lumenboost._data.features import Features, SparseFeatures, SparseRows
from lumenboost._errors import XGBoostError
from lumenboost._inference.vectors import VECTOR_BYTES
from lumenboost._runtime import Team, get_team
from lumenboost._types import Floats

Rows: TypeAlias = Floats | SparseRows

# Work is estimated in CPU cycles. Neither figure changes any result.
CYCLES_PER_CALL = 500_000_000  # for each thread; between calls, Python can see Ctrl-C
_CYCLES_WORTH_SHARING = 100_000

_CELLS_PER_THREAD = 1 << 19  # what a lazy table converts at a time stays in the cache


def check_columns(features: Features, n_needed: int) -> None:
    if features.n_columns < n_needed:
        raise XGBoostError(
            f"The data has {features.n_columns} columns, but the model reads {n_needed}."
        )


def team_for(cycles: float, n_threads: int) -> Team:
    return get_team(n_threads if cycles >= _CYCLES_WORTH_SHARING else 1)


def runs_of_rows(
    features: Features, rows_per_task: int, cycles_per_row: float, n_threads: int
) -> Iterator[tuple[int, int, Rows]]:
    """Yield (first row, number of tasks, rows) for each kernel call that the table needs."""
    rows_per_thread = int(CYCLES_PER_CALL / max(cycles_per_row, 1))
    if not isinstance(features, SparseFeatures):
        rows_per_thread = min(rows_per_thread, _CELLS_PER_THREAD // max(features.n_columns, 1))
    step = max(rows_per_thread // rows_per_task, 1) * rows_per_task * n_threads
    for start in range(0, features.n_rows, step):
        stop = min(start + step, features.n_rows)
        yield start, -((start - stop) // rows_per_task), read_rows(features, start, stop)


def read_rows(features: Any, start: int, stop: int) -> Rows:
    """Return rows flagged as read-only: a kernel is compiled again for each mix of flags."""
    rows = features.rows(start, stop)
    return SparseRows(*map(_read_only, rows)) if type(rows) is SparseRows else _read_only(rows)


def _read_only(array: Any) -> Any:
    if array.flags.writeable:
        array = array.view()
        array.setflags(False)
    return array


def by_layout(dense: Any, sparse: Any) -> Any:
    """Return a function for kernels, which calls one of two by the type of its first argument."""

    @intrinsic
    def call(_: Any, *argument_types: Any) -> Any:
        packed_type = types.StarArgTuple.from_types([types.unliteral(t) for t in argument_types])
        chosen = dense if isinstance(packed_type[0], types.Array) else sparse
        callee = chosen.callee(tuple(packed_type))

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            context.add_linking_libs([callee.library])
            arguments = [builder.extract_value(values[0], i) for i in range(len(packed_type))]
            return context.call_internal(builder, callee.fndesc, callee.signature, arguments)

        return callee.signature.return_type(packed_type), emit

    return call


@intrinsic
def count_rows(_: Any, rows: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        is_dense = isinstance(rows, types.Array)
        array_type = rows if is_dense else rows[0]
        array = arguments[0] if is_dense else builder.extract_value(arguments[0], 0)
        length = builder.extract_value(
            context.make_array(array_type)(context, builder, array).shape, 0
        )
        return length if is_dense else builder.sub(length, length.type(1))

    return types.int64(rows), emit


def scratch(n_threads: int, length: int, dtype: Any) -> Any:
    """Return zeros of shape [n_threads, length or more], each row aligned for vector loads."""
    row_bytes = -(-length * np.dtype(dtype).itemsize // VECTOR_BYTES) * VECTOR_BYTES
    memory = np.zeros(n_threads * row_bytes + VECTOR_BYTES, np.uint8)
    start = -memory.ctypes.data % VECTOR_BYTES
    return memory[start : start + n_threads * row_bytes].reshape(n_threads, row_bytes).view(dtype)
