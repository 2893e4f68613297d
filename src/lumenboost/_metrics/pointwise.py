"""Metrics that are a weighted mean of one term for each row and output, and their loop."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import singledispatch
from typing import TypeAlias

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._metrics.base import Metric, warn_if_outside
from lumenboost._objectives.blocks import BLOCK, block_weights, count_blocks
from lumenboost._objectives.targets import ANY, Domain, labels_of, weight_sum
from lumenboost._runtime import get_team, inline_kernel, kernel_factory, parallel
from lumenboost._runtime.communicator import current_communicator
from lumenboost._types import Doubles, Floats

# An inline kernel, (prediction, label, *constants) -> term. All are float64, in which no square
# or product of float32 values overflows.
Formula: TypeAlias = Callable[..., float]
Term: TypeAlias = tuple[Formula, tuple[float, ...]]  # a formula and its constants


class PointwiseMetric(Metric):
    domain: Domain = ANY

    @abstractmethod
    def term(self, targets: Targets, output: int) -> Term: ...

    def n_outputs(self, labels: Floats) -> int:
        return len(labels)

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        labels = labels_of(targets, self.name)
        if len(scores) != self.n_outputs(labels):
            raise XGBoostError(
                f"The metric {self.name} needs {self.n_outputs(labels)} prediction(s) for each row "
                f"here, but the model gives {len(scores)}. For classes, use mlogloss or merror; "
                "for several quantiles or expectiles, quantile or expectile."
            )
        warn_if_outside(targets, self.domain, self.name)
        total = 0.0
        for k in range(len(scores)):
            column = labels[k % len(labels)]
            total += mean_term(self.term(targets, k), scores[k], column, targets, n_threads)
        return total / len(scores)


def mean_term(
    term: Term, scores: Floats, labels: Floats, targets: Targets, n_threads: int
) -> float:
    """Return the weighted mean of a term over all workers; NaN if their rows weigh nothing."""
    sums = block_sums(scores, term, labels, targets, n_threads)
    return ratio(sum_over_workers(sum(sums.tolist())), weight_sum(targets))


@singledispatch  # `_cuda` adds its own, for scores on a GPU
def block_sums(
    scores: Floats, term: Term, labels: Floats, targets: Targets, n_threads: int
) -> Doubles:
    formula, constants = term
    sums = np.empty(count_blocks(len(scores)))
    _sum_loop(formula)(
        get_team(n_threads),
        len(sums),
        scores,
        labels,
        *block_weights(targets),
        constants,
        np.empty((max(n_threads, 1), BLOCK)),
        sums,
    )
    return sums


def sum_over_workers(value: float) -> float:
    return sum(current_communicator().allgather(value))


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator > 0 else math.nan


@kernel_factory
def _sum_loop(formula: Formula) -> Callable[..., None]:
    @parallel
    def sum_terms(
        block: int,
        thread: int,
        scores: Floats,
        labels: Floats,
        weights: Floats,
        is_weighted: bool,
        constants: tuple[float, ...],
        scratch: Doubles,
        block_sums_out: Doubles,
    ) -> None:
        start = block * BLOCK
        n_rows = min(BLOCK, len(scores) - start)
        first_weight = start if is_weighted else 0
        for i in range(n_rows):
            term = formula(np.float64(scores[start + i]), np.float64(labels[start + i]), *constants)
            weight = weights[first_weight + i]
            scratch[thread, i] = term * weight if weight > 0 else 0.0
        block_sums_out[block] = _fold(scratch[thread], n_rows)

    return sum_terms


@inline_kernel
def _fold(values: Doubles, length: int) -> float:
    """Sum by adding the back half to the front, again and again: a fixed order that vectorises."""
    while length > 1:
        n_pairs = length // 2
        length -= n_pairs
        back = values[length:]
        for i in range(n_pairs):
            values[i] += back[i]
    return values[0]
