"""Running a parallel loop over a table of features, dense or sparse, a run of rows at a time."""

from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np

from lumenboost._data.tables.features import DenseFeatures, Features, SparseFeatures, SparseRows
from lumenboost._errors import XGBoostError
from lumenboost._runtime import by_first_argument, get_team, inline_kernel, parallel
from lumenboost._runtime.arrays import TupleKind, kind_of
from lumenboost._types import Floats

Rows: TypeAlias = Floats | SparseRows

# Work is estimated in CPU cycles. None of these figures changes a result.
CYCLES_PER_CALL = 500_000_000  # for each thread; between calls, Python can see Ctrl-C
_CYCLES_WORTH_SHARING = 30_000
_CELLS_PER_THREAD = 1 << 19  # what a lazy table converts at a time stays in the cache


class RowLoop:
    """Decorates a loop body `(task, thread, rows, out, *arguments)`; `out` is indexed by row.

    It is compiled for `rows` and `out` of any strides and flags, and then called without the
    dispatcher, which would compile it again for each layout and take 2 µs to choose. So only the
    last of the other arguments may vary in type, and only by being None or not.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self._loop: Any = parallel(body)
        self._entries: dict[tuple[Any, bool], Callable[..., None]] = {}

    def run(
        self,
        features: Features,
        out: Any,
        arguments: tuple[Any, ...],
        rows_per_task: int,
        cycles_per_row: float,
        n_threads: int,
    ) -> None:
        n_rows = features.n_rows
        if len(out) != n_rows:
            raise ValueError(f"There is room for the results of {len(out)} rows, not {n_rows}.")
        if n_rows <= rows_per_task or n_rows * cycles_per_row < _CYCLES_WORTH_SHARING:
            n_threads = 1
        rows_per_thread = int(CYCLES_PER_CALL / (cycles_per_row + 1))
        read: Callable[[int, int], Rows]
        if isinstance(features, DenseFeatures):
            read = features.strided_rows
            rows_per_thread = min(rows_per_thread, _CELLS_PER_THREAD // (features.n_columns + 1))
        else:
            read = cast(SparseFeatures, features).rows
        step = (rows_per_thread // rows_per_task or 1) * rows_per_task * n_threads
        for start in range(0, n_rows, step):
            stop = min(start + step, n_rows)
            n_tasks = -((start - stop) // rows_per_task)
            run = (read(start, stop), out[start:stop], *arguments)
            self.compiled_for(run)(get_team(n_threads), n_tasks, run)

    def compiled_for(self, arguments: tuple[Any, ...]) -> Callable[..., None]:
        """Return a function of (team, number of tasks, arguments like these)."""
        key = getattr(arguments[0], "dtype", None), arguments[-1] is None
        return self._entries.get(key) or self._entries.setdefault(key, self._compile(*arguments))

    def _compile(self, rows: Any, out: Any, *others: Any) -> Callable[..., None]:
        rows_kind = kind_of(rows, is_contiguous=isinstance(rows, SparseRows), is_writeable=False)
        kinds = rows_kind, kind_of(out, is_contiguous=False), *map(kind_of, others)
        return self._loop.specialise(kind_of(get_team(1)), int, TupleKind(tuple, kinds))


@inline_kernel
def task_rows(task: int, rows_per_task: int, n_rows: int) -> range:
    return range(task * rows_per_task, min((task + 1) * rows_per_task, n_rows))


def by_layout(dense: Callable[..., Any], sparse: Callable[..., Any]) -> Callable[..., Any]:
    """Return a callee that is one of two kernels, by the kind of rows that it is given first."""
    return by_first_argument({np.ndarray: dense, SparseRows: sparse})


def check_shapes(features: Features, n_features: int, out: Any, n_outputs: int) -> None:
    """Refuse what would take a kernel out of bounds. `out` is [n_rows, n_outputs, ...]."""
    if features.n_columns < n_features:
        raise XGBoostError(
            f"The data has {features.n_columns} columns, but the model reads {n_features}."
        )
    if out.shape[1] < n_outputs:
        raise XGBoostError(f"The margins have {out.shape[1]} outputs, but the model {n_outputs}.")
