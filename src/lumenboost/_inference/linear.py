"""Margins and contributions of a linear model."""

import numpy as np

from lumenboost._data.tables.features import Features, SparseRows, compress
from lumenboost._inference.rows import RowLoop, Rows, by_layout, check_shapes, task_rows
from lumenboost._model.model import LinearModel
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._types import Doubles, Floats

_ROWS_PER_TASK = 256
_CYCLES_PER_TERM = 3


def add_linear_margins(
    model: LinearModel, features: Features, margins: Floats, n_threads: int
) -> None:
    _run(_add_margins, model, features, margins, n_threads)


def write_linear_terms(
    model: LinearModel, features: Features, terms_out: Floats, n_threads: int
) -> None:
    """Write value × weight into [n_rows, n_outputs, n_features or more], which holds zeros."""
    _run(_write_terms, model, features, terms_out, n_threads)


def sum_linear_terms(model: LinearModel, features: Features, row_weights: Doubles) -> Doubles:
    """Return the weighted sum over rows of value × weight: [n_outputs, n_features]."""
    starts, columns, values = compress(features)
    weighted = np.repeat(row_weights, np.diff(starts)) * values
    sums = np.bincount(columns, weighted, len(model.weights))
    return np.where(model.weights.T == 0, 0, sums) * model.weights.T


def _run(
    loop: RowLoop, model: LinearModel, features: Features, out: Floats, n_threads: int
) -> None:
    check_shapes(features, len(model.weights), out, len(model.bias))
    arguments = tuple(
        np.ascontiguousarray(part, np.float32) for part in (model.weights, model.bias)
    )
    cycles = _CYCLES_PER_TERM * model.weights.size
    loop.run(features, out, arguments, _ROWS_PER_TASK, cycles, n_threads)


@inline_kernel
def _dense_entries(rows: Floats, row: int, n_features: int) -> range:
    return range(n_features)


@inline_kernel
def _sparse_entries(rows: SparseRows, row: int, n_features: int) -> range:
    stop = rows.row_starts[row + 1]
    while stop > rows.row_starts[row] and rows.columns[stop - 1] >= n_features:
        stop -= 1
    return range(rows.row_starts[row], stop)


@inline_kernel
def _dense_entry(rows: Floats, row: int, entry: int) -> tuple[int, float]:
    return entry, rows[row, entry]


@inline_kernel
def _sparse_entry(rows: SparseRows, row: int, entry: int) -> tuple[int, float]:
    return rows.columns[entry], rows.values[entry]


_entries = by_layout(_dense_entries, _sparse_entries)
_entry = by_layout(_dense_entry, _sparse_entry)


@kernel
def _term(value: float, weight: float) -> float:
    """A missing value adds nothing, and nor does an infinite one whose weight is zero."""
    product = np.float64(value) * weight
    return product if product == product else 0.0


@RowLoop
def _add_margins(
    task: int, thread: int, rows: Rows, margins: Floats, weights: Floats, bias: Floats
) -> None:
    for row in task_rows(task, _ROWS_PER_TASK, len(margins)):
        for output in range(len(bias)):
            total = np.float64(margins[row, output]) + bias[output]
            for entry in _entries(rows, row, len(weights)):
                feature, value = _entry(rows, row, entry)
                total += _term(value, weights[feature, output])
            margins[row, output] = total


@RowLoop
def _write_terms(
    task: int, thread: int, rows: Rows, terms_out: Floats, weights: Floats, bias: Floats
) -> None:
    for row in task_rows(task, _ROWS_PER_TASK, len(terms_out)):
        for output in range(len(bias)):
            for entry in _entries(rows, row, len(weights)):
                feature, value = _entry(rows, row, entry)
                terms_out[row, output, feature] = _term(value, weights[feature, output])
