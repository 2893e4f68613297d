"""Cross-entropy over several classes."""

import math

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._objectives.base import Objective
from lumenboost._objectives.blocks import BLOCK, block_weights, count_blocks
from lumenboost._objectives.elementary import (
    LEAST_HESSIAN,
    ONE,
    TWO,
    ZERO,
    Single,
    at_least,
    exp,
    is_finite,
)
from lumenboost._objectives.targets import (
    class_indices,
    single_label,
    total,
    total_weight,
    weights_or_ones,
)
from lumenboost._params import Params
from lumenboost._runtime import brief_parallel, get_team, inline_kernel, kernel, parallel
from lumenboost._types import Flags, Floats

_PREDICTED_ROWS = 256  # per task


class SoftmaxProbabilities(Objective):
    task, is_multiclass = "classification", True
    margin_name = "class's score, before softmax"
    default_metric, usual_metrics = "mlogloss", ("accuracy",)
    parameter_names, file_section = ("num_class",), "softmax_multiclass_param"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        if params.num_class < 1:
            raise XGBoostError(f"objective={self.name!r} needs num_class, the number of classes.")
        self.domain = class_indices(params.num_class)

    def n_outputs(self, targets: Targets) -> int:
        return self.params.num_class

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        labels, weights = single_label(targets, self.name), weights_or_ones(targets)
        masses = [total(weights[labels == k]) for k in range(self.params.num_class)]
        logs = [math.log(mass / total_weight(targets) + 1e-6) for mass in masses]
        return (np.array(logs) - math.fsum(logs) / len(logs)).astype(np.float32)

    def gradients(
        self,
        margins: Floats,
        targets: Targets,
        round: int,
        gradients_out: Floats,
        hessians_out: Floats,
        n_threads: int,
    ) -> None:
        labels = single_label(targets, self.name)
        self.check_shapes(targets, margins, gradients_out, hessians_out)
        overflowed = np.zeros(1, np.bool_)
        _write_gradients(
            get_team(n_threads),
            count_blocks(targets.n_rows),
            margins,
            labels,
            *block_weights(targets),
            _new_scratch(n_threads),
            gradients_out,
            hessians_out,
            overflowed,
        )
        if overflowed[0]:
            self.require_finite(margins, gradients_out, hessians_out)

    def transform(self, margins: Floats, n_threads: int) -> Floats:
        return self.probabilities(margins, n_threads)

    def probabilities(self, margins: Floats, n_threads: int) -> Floats:
        margins = np.ascontiguousarray(margins)
        _normalise_rows(get_team(n_threads), -(-len(margins) // _PREDICTED_ROWS), margins)
        return margins

    def scores(self, margins: Floats, n_threads: int) -> Floats:
        probabilities = np.empty_like(margins)
        n_blocks, scratch = count_blocks(margins.shape[1]), _new_scratch(n_threads)
        _write_probabilities(get_team(n_threads), n_blocks, margins, scratch, probabilities)
        return probabilities


class SoftmaxClass(SoftmaxProbabilities):
    """Predicts the likeliest class; metrics still see probabilities."""

    predicts_class_codes = True

    def transform(self, margins: Floats, n_threads: int) -> Floats:
        return margins.argmax(axis=1).astype(np.float32)[:, None]


def _new_scratch(n_threads: int) -> Floats:
    return np.empty((max(n_threads, 1), 2, BLOCK), np.float32)


@kernel
def _exponentiate(margins: Floats, start: int, n_rows: int, scratch: Floats, out: Floats) -> None:
    """Write e^(margin − the row's largest) for a block; leave each row's sum in scratch[1]."""
    for i in range(n_rows):
        scratch[0, i] = -np.inf
        scratch[1, i] = ZERO
    for k in range(len(margins)):
        for i in range(n_rows):
            scratch[0, i] = at_least(margins[k, start + i], scratch[0, i])
    for k in range(len(margins)):
        for i in range(n_rows):
            power = exp(margins[k, start + i] - scratch[0, i])
            out[k, start + i] = power
            scratch[1, i] += power


@inline_kernel
def cross_entropy(probability: Single, is_label: bool) -> tuple[Single, Single]:
    """g = p − [y = k] and h = 2·p·(1 − p): twice the diagonal, which bounds the full hessian."""
    hessian = at_least(TWO * probability * (ONE - probability), LEAST_HESSIAN)
    return probability - (ONE if is_label else ZERO), hessian


@brief_parallel
def _write_gradients(
    block: int,
    thread: int,
    margins: Floats,
    labels: Floats,
    weights: Floats,
    is_weighted: bool,
    scratch: Floats,
    gradients_out: Floats,
    hessians_out: Floats,
    overflowed_out: Flags,
) -> None:
    start = block * BLOCK
    n_rows = min(BLOCK, len(labels) - start)
    first_weight = start if is_weighted else 0
    _exponentiate(margins, start, n_rows, scratch[thread], gradients_out)
    all_finite = True
    for k in range(len(margins)):
        for i in range(n_rows):
            probability = gradients_out[k, start + i] / scratch[thread, 1, i]
            weight = weights[first_weight + i]
            gradient, hessian = cross_entropy(probability, labels[start + i] == np.float32(k))
            gradient = gradient * weight if weight > ZERO else ZERO
            all_finite &= is_finite(gradient)
            gradients_out[k, start + i] = gradient
            hessians_out[k, start + i] = hessian * weight if weight > ZERO else ZERO
    if not all_finite:
        overflowed_out[0] = True


@parallel
def _write_probabilities(
    block: int, thread: int, margins: Floats, scratch: Floats, probabilities_out: Floats
) -> None:
    start = block * BLOCK
    n_rows = min(BLOCK, margins.shape[1] - start)
    _exponentiate(margins, start, n_rows, scratch[thread], probabilities_out)
    for k in range(len(margins)):
        for i in range(n_rows):
            probabilities_out[k, start + i] /= scratch[thread, 1, i]


@parallel
def _normalise_rows(task: int, thread: int, margins: Floats) -> None:
    """Softmax in place on [n_rows, n_classes], with the same bits as `_write_probabilities`."""
    rows = margins[task * _PREDICTED_ROWS : (task + 1) * _PREDICTED_ROWS]
    n_rows, n_classes = rows.shape
    for row in range(n_rows):
        highest = rows[row, 0]
        for k in range(1, n_classes):
            highest = at_least(rows[row, k], highest)
        for k in range(n_classes):
            rows[row, k] -= highest
    cells = rows.flat  # one long loop fills the vectors, however few the classes
    for cell in range(rows.size):
        cells[cell] = exp(cells[cell])
    for row in range(n_rows):
        row_sum = ZERO
        for k in range(n_classes):
            row_sum += rows[row, k]
        for k in range(n_classes):
            rows[row, k] /= row_sum
