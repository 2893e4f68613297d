"""Running a parallel loop over a table of features, dense or sparse, a run of rows at a time."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, cast

import numpy as np

from lumenboost._data.tables.features import DenseFeatures, Features, SparseFeatures, SparseRows
from lumenboost._errors import XGBoostError
from lumenboost._runtime import Team, by_first_argument, get_team, inline_kernel
from lumenboost._runtime.kernels import Loop
from lumenboost._runtime.signatures import ArrayKind, Kind
from lumenboost._types import Floats

Rows: TypeAlias = Floats | SparseRows

# Work is estimated in CPU cycles. None of these figures changes a result.
CYCLES_PER_CALL = 500_000_000  # for each thread; between calls, Python can see Ctrl-C
_CYCLES_WORTH_SHARING = 30_000
_CELLS_PER_THREAD = 1 << 19  # what a lazy table converts at a time stays in the cache


class RowLoop(Loop):
    """Decorates a loop body `(task, thread, rows, out, *arguments)`; `out` is indexed by row."""

    def kinds_for(self, arguments: tuple[Any, ...]) -> tuple[Kind, ...]:
        """One compilation serves `rows` and `out` of any strides."""
        kinds = list(super().kinds_for(arguments))
        for place in 2, 3:
            if isinstance(kind := kinds[place], ArrayKind):
                kinds[place] = kind._replace(is_contiguous=False)
        return tuple(kinds)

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
        runs = row_runs(features, rows_per_task, cycles_per_row, n_threads)
        for team, n_tasks, rows, span in runs:
            self(team, n_tasks, rows, out[span], *arguments)


def row_runs(
    features: Features, rows_per_task: int, cycles_per_row: float, n_threads: int
) -> Iterator[tuple[Team, int, Rows, slice]]:
    """Yield for each call of a loop its team, its number of tasks, its rows and which they are."""
    n_rows = features.n_rows
    if n_rows <= rows_per_task or n_rows * cycles_per_row < _CYCLES_WORTH_SHARING:
        n_threads = 1
    rows_per_thread = int(CYCLES_PER_CALL / (cycles_per_row + 1))
    if isinstance(features, DenseFeatures):
        rows_per_thread = min(rows_per_thread, _CELLS_PER_THREAD // (features.n_columns + 1))
    step = (rows_per_thread // rows_per_task or 1) * rows_per_task * n_threads
    for start in range(0, n_rows, step):
        stop = min(start + step, n_rows)
        n_tasks = -((start - stop) // rows_per_task)
        yield get_team(n_threads), n_tasks, read_rows(features, start, stop), slice(start, stop)


def read_rows(features: Features, start: int, stop: int) -> Rows:
    if isinstance(features, DenseFeatures):
        return features.strided_rows(start, stop)
    return cast(SparseFeatures, features).rows(start, stop)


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
