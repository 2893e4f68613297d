"""gblinear: each round is one pass of Newton coordinate descent on a linear model.

Coordinates are updated one after another, each seeing the gradients that the last one left.
Threads share the rows of a column, and its sums are fixed point, so neither the thread count nor
the row order changes the model. `shotgun` is therefore the same algorithm as `coord_descent`.
"""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._data.bins.sorted_columns import SparseColumns
from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.features import DenseFeatures, Features
from lumenboost._errors import XGBoostError
from lumenboost._model.model import LinearModel
from lumenboost._params import Params
from lumenboost._runtime import Team, get_team, inline_kernel, kernel, parallel, resolve_threads
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.intrinsics import bits_double, double_bits
from lumenboost._runtime.random import derive
from lumenboost._runtime.sums import exact_sum
from lumenboost._types import Doubles, Floats, Ints, Longs

# A coordinate with less curvature than this stays put, as its Newton step would be wild.
# The limit shrinks with small features and small weights, so that their units do not matter.
_MIN_CURVATURE = 1e-5
_TASK_SIZE = 2048  # 2¹¹ terms of at most 2⁵⁰ fit in an int64
_TERM_BITS = 50
_ROUNDER = 1.5 * 2.0**52  # adding this leaves a rounded integer in a double's low bits
_COLUMNS_PER_READ = 16


class _Table(NamedTuple):
    """The features by column, zero standing for missing. The last column is the bias's ones."""

    starts: Longs
    values: Floats
    rows: Ints  # empty if every column has every row
    min_curvatures: Doubles
    partial_sums: Longs  # [n_tasks, 2], scratch


class _Residuals(NamedTuple):
    """One output's derivatives. The gradients follow each change of a weight."""

    gradients: Floats
    hessians: Floats


class _Penalty(NamedTuple):
    l1: float
    l2: float


class LinearUpdater:
    """Improves a linear model on the one data set it was made for."""

    def __init__(self, dataset: Dataset, params: Params) -> None:
        if current_communicator().size > 1:
            raise XGBoostError("booster='gblinear' cannot be trained on several workers.")
        if dataset.schema.is_categorical.any():
            raise XGBoostError(
                "booster='gblinear' cannot be used with categorical features. "
                "One-hot encode them, or use booster='gbtree'."
            )
        weights = dataset.targets.row_weights()
        self._total_weight = dataset.n_rows if weights is None else exact_sum(weights)
        self._n_threads = resolve_threads(params.nthread)
        self._table = _read_table(dataset.features, weights, self._n_threads)

    def update(
        self, model: LinearModel, gradients: Floats, hessians: Floats, round: int, params: Params
    ) -> None:
        """Change the model's weights and bias in place. The derivatives are [n_outputs, n_rows]."""
        team, table, rate = get_team(self._n_threads), self._table, params.learning_rate
        # Users give the penalties per unit of row weight.
        penalty = _Penalty(
            params.reg_alpha * self._total_weight, params.reg_lambda * self._total_weight
        )
        bias_column = np.array([len(model.weights)])
        for output in range(len(model.bias)):
            usable = hessians[output] >= 0
            residuals = _Residuals(gradients[output] * usable, hessians[output] * usable)
            weights = np.append(model.weights[:, output], model.bias[output])
            _descend(team, table, residuals, _Penalty(0.0, 0.0), weights, bias_column, rate)
            if params.feature_selector in ("greedy", "thrifty"):
                _descend_by_merit(team, table, residuals, penalty, weights, params)
            else:
                order = _visiting_order(len(model.weights), round, params)
                _descend(team, table, residuals, penalty, weights, order, rate)
            if not np.isfinite(weights).all():
                raise XGBoostError(
                    f"booster='gblinear' diverged in round {round}. Lower learning_rate, raise "
                    "reg_lambda, or scale the features."
                )
            model.weights[:, output], model.bias[output] = weights[:-1], weights[-1]


def _read_table(features: Features, weights: Floats | None, n_threads: int) -> _Table:
    n_rows, n_columns = features.n_rows, features.n_columns
    if isinstance(features, DenseFeatures):
        block = np.ones((n_columns + 1, n_rows), np.float32)
        for start in range(0, n_columns, _COLUMNS_PER_READ):
            stop = min(start + _COLUMNS_PER_READ, n_columns)
            block[start:stop] = np.nan_to_num(features.columns(start, stop))
        starts, values = np.arange(n_columns + 2) * n_rows, block.ravel()
        rows = np.empty(0, np.int32)
    else:
        columns = SparseColumns(features, n_threads)
        starts = np.append(columns.starts, columns.starts[-1] + n_rows)
        rows = np.append(columns.rows, np.arange(n_rows, dtype=np.int32))
        values = np.append(columns.values, np.ones(n_rows, np.float32))
    # The bias is never empty, so every start is a valid index. An empty column's limit is unused.
    largest = np.maximum(
        np.maximum.reduceat(values, starts[:-1]), -np.minimum.reduceat(values, starts[:-1])
    )
    heaviest = 1.0 if weights is None else min(float(weights.max()), 1.0)
    min_curvatures = _MIN_CURVATURE * heaviest * np.minimum(largest, 1, dtype=np.float64) ** 2
    min_curvatures[n_columns] = 0.0
    partial_sums = np.empty((n_rows // _TASK_SIZE + 1, 2), np.int64)
    return _Table(starts, values, rows, min_curvatures, partial_sums)


def _visiting_order(n_features: int, round: int, params: Params) -> Longs:
    if params.feature_selector == "cyclic":
        return np.arange(n_features)
    keys = np.empty(n_features, np.int64)
    _fill_random(params.seed, round, keys)
    if params.feature_selector == "shuffle":
        return np.argsort(keys, kind="stable")
    return keys % n_features


@kernel
def _fill_random(seed: int, round: int, keys_out: Longs) -> None:
    key = derive(seed, round)
    for i in range(len(keys_out)):
        keys_out[i] = derive(key, i)


def _descend_by_merit(
    team: Team,
    table: _Table,
    residuals: _Residuals,
    penalty: _Penalty,
    weights: Floats,
    params: Params,
) -> None:
    """Take the longest steps first. Thrifty ranks them once; greedy again after every step."""
    n_features = len(weights) - 1
    # As in XGBoost, a round takes one step fewer than there are features.
    n_steps = min(params.top_k or n_features, max(n_features - 1, 1))
    steps_per_ranking = n_steps if params.feature_selector == "thrifty" else 1
    steps = np.empty(n_features, np.float32)
    for _ in range(n_steps // steps_per_ranking):
        _propose_steps(team, table, residuals, penalty, weights, steps)
        order = np.argsort(-np.abs(steps), kind="stable")[:steps_per_ranking]
        _descend(team, table, residuals, penalty, weights, order, params.learning_rate)


@kernel
def _propose_steps(
    team: Team,
    table: _Table,
    residuals: _Residuals,
    penalty: _Penalty,
    weights: Floats,
    steps_out: Floats,
) -> None:
    for column in range(len(steps_out)):
        steps_out[column] = _newton_step(team, table, residuals, penalty, column, weights[column])


@kernel
def _descend(
    team: Team,
    table: _Table,
    residuals: _Residuals,
    penalty: _Penalty,
    weights: Floats,
    order: Longs,
    rate: float,
) -> None:
    for column in order:
        step = _newton_step(team, table, residuals, penalty, column, weights[column])
        change = np.float32(rate * step)
        if change != 0:
            weights[column] += change
            _shift_gradients(team, _count_tasks(table, column), table, residuals, column, change)


@kernel
def _newton_step(
    team: Team, table: _Table, residuals: _Residuals, penalty: _Penalty, column: int, weight: float
) -> float:
    """Minimise the penalised quadratic along one weight. The L1 term can stop it at zero."""
    slope, curvature = _column_sums(team, table, residuals, column)
    if curvature <= table.min_curvatures[column]:
        return 0.0
    slope += penalty.l2 * weight
    curvature += penalty.l2
    if weight >= slope / curvature:
        return max(-(slope + penalty.l1) / curvature, -weight)
    return min(-(slope - penalty.l1) / curvature, -weight)


@kernel
def _column_sums(
    team: Team, table: _Table, residuals: _Residuals, column: int
) -> tuple[float, float]:
    """Return Σ g·x and Σ h·x², each term rounded to 50 bits of the column's largest."""
    n_tasks, partial = _count_tasks(table, column), table.partial_sums
    _find_largest_terms(team, n_tasks, table, residuals, column)
    slope_scale, curvature_scale = _scale(partial[:n_tasks, 0]), _scale(partial[:n_tasks, 1])
    _add_terms(team, n_tasks, table, residuals, column, slope_scale, curvature_scale)
    return _total(partial[:n_tasks, 0]) / slope_scale, _total(
        partial[:n_tasks, 1]
    ) / curvature_scale


@kernel
def _scale(largest_terms: Longs) -> float:
    """Return the power of two that gives the largest term `_TERM_BITS` bits, or NaN for NaN."""
    largest = 0
    for bits in largest_terms:
        largest = max(largest, bits)
    if not math.isfinite(bits_double(largest)):
        return math.nan
    exponent = (largest >> 52) - 1022 if largest else 0  # products of floats are never subnormal
    return bits_double((_TERM_BITS - exponent + 1023) << 52)


@kernel
def _total(partial_sums: Longs) -> float:
    """Add integers whose sum may need more than 64 bits, and round only at the end."""
    high, low = 0, 0
    for partial in partial_sums:
        high += partial >> 32
        low += partial & (2**32 - 1)
    return (high + (low >> 32)) * 2.0**32 + (low & (2**32 - 1))


@kernel
def _count_tasks(table: _Table, column: int) -> int:
    return -((table.starts[column] - table.starts[column + 1]) // _TASK_SIZE)


@inline_kernel
def _task_entries(table: _Table, column: int, task: int) -> range:
    first = table.starts[column] + task * _TASK_SIZE
    return range(first, min(first + _TASK_SIZE, table.starts[column + 1]))


@inline_kernel
def _row(table: _Table, column_start: int, entry: int) -> int:
    return table.rows[entry] if len(table.rows) else entry - column_start


@inline_kernel
def _terms(residuals: _Residuals, row: int, value: float) -> tuple[float, float]:
    x = np.float64(value)
    return residuals.gradients[row] * x, residuals.hessians[row] * x * x


@parallel
def _find_largest_terms(
    task: int, thread: int, table: _Table, residuals: _Residuals, column: int
) -> None:
    # Non-negative doubles are ordered as their bits are, and integer maxima vectorise.
    start, largest_slope, largest_curvature = table.starts[column], 0, 0
    for entry in _task_entries(table, column, task):
        slope, curvature = _terms(residuals, _row(table, start, entry), table.values[entry])
        largest_slope = max(largest_slope, double_bits(abs(slope)))
        largest_curvature = max(largest_curvature, double_bits(abs(curvature)))
    table.partial_sums[task, 0], table.partial_sums[task, 1] = largest_slope, largest_curvature


@parallel
def _add_terms(
    task: int,
    thread: int,
    table: _Table,
    residuals: _Residuals,
    column: int,
    slope_scale: float,
    curvature_scale: float,
) -> None:
    start, slopes, curvatures = table.starts[column], 0, 0
    for entry in _task_entries(table, column, task):
        slope, curvature = _terms(residuals, _row(table, start, entry), table.values[entry])
        slopes += _nearest_integer(slope * slope_scale)
        curvatures += _nearest_integer(curvature * curvature_scale)
    table.partial_sums[task, 0], table.partial_sums[task, 1] = slopes, curvatures


@inline_kernel
def _nearest_integer(value: float) -> int:
    """Round a value below 2⁵¹, in a way that vectorises without AVX-512."""
    return double_bits(value + _ROUNDER) - double_bits(_ROUNDER)


@parallel
def _shift_gradients(
    task: int, thread: int, table: _Table, residuals: _Residuals, column: int, change: np.float32
) -> None:
    start = table.starts[column]
    for entry in _task_entries(table, column, task):
        row = _row(table, start, entry)
        residuals.gradients[row] += residuals.hessians[row] * table.values[entry] * change
