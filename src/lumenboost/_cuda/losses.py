"""Gradients and scores of margins that stay on the device. They are [n_outputs, n_rows]."""

from functools import cache
from typing import Any

import cupy
import numpy as np

from lumenboost._cuda.programs import DeviceArray, Program, grid_for, upload
from lumenboost._data.tables.targets import Targets
from lumenboost._metrics import Metric, classification, pointwise
from lumenboost._objectives import Objective, binary, regression, softmax
from lumenboost._objectives.blocks import BLOCK, count_blocks
from lumenboost._objectives.elementary import at_least, exp
from lumenboost._objectives.pointwise import PointwiseObjective
from lumenboost._objectives.targets import labels_of, once_per_targets, row_weights
from lumenboost._types import Doubles, Floats

# The others need more than a row's own margin and label.
_ROW_BY_ROW = (
    *(binary.Logistic, binary.Hinge, softmax.SoftmaxProbabilities),
    *(regression.SquaredError, regression.SquaredLogError),
    *(regression.Poisson, regression.Gamma, regression.Tweedie),
)
_METRICS = (
    pointwise.PointwiseMetric,
    classification.MulticlassLogLoss,
    classification.MulticlassErrorRate,
)

SOFTMAX = Program("losses.cu", EXP=exp, AT_LEAST=at_least, CROSS_ENTROPY=softmax.cross_entropy)


@cache
def program_for(role: str, formula: Any) -> Program:
    return Program("losses.cu", BLOCK=BLOCK, **{role: formula})


def has_gradients(objective: Objective) -> bool:
    return isinstance(objective, _ROW_BY_ROW)


def write_gradients(
    objective: Objective,
    margins: DeviceArray,
    targets: Targets,
    gradients_out: DeviceArray,
    hessians_out: DeviceArray,
) -> None:
    objective.check_shapes(targets, margins)
    labels, n_rows = labels_of(targets, objective.name), targets.n_rows
    weights, overflowed = _copy_of(row_weights(targets), targets), cupy.zeros(1, np.bool_)
    if isinstance(objective, PointwiseObjective):
        for output in range(len(margins)):
            formula, constants = objective.derivatives(targets, output, margins[output], 1)
            program_for("LOSS", formula).write_gradients(
                grid_for(n_rows),
                *(n_rows, margins[output], _copy_of(labels[output], targets), weights),
                *(float(objective.positive_weight), *_two(constants)),
                *(gradients_out[output], hessians_out[output], overflowed),
            )
    else:
        shape = n_rows, len(margins)
        SOFTMAX.softmax(grid_for(n_rows), *shape, margins, gradients_out)
        rows = _copy_of(labels[0], targets), weights, gradients_out, hessians_out
        SOFTMAX.softmax_gradients(grid_for(margins.size), *shape, *rows, overflowed)
    if overflowed.get()[0]:
        objective.require_finite(margins.get(), gradients_out.get(), hessians_out.get())


def evaluate(
    metric: Metric, margins: DeviceArray, objective: Objective, targets: Targets, n_threads: int
) -> float:
    """A metric that ranks rows, such as AUC, is given the margins on the host."""
    if not (isinstance(metric, _METRICS) and targets.n_rows):
        return metric.evaluate(margins.get(), objective, targets, n_threads)
    scores = margins
    if objective.is_multiclass:
        scores = cupy.empty(margins.shape, np.float32)
        SOFTMAX.softmax(grid_for(targets.n_rows), targets.n_rows, len(margins), margins, scores)
    elif (link := objective.link_function.inverse) is not None:
        scores = cupy.empty(margins.shape, np.float32)
        program_for("LINK", link).map_values(grid_for(scores.size), scores.size, margins, scores)
    return metric.measure(scores, targets, n_threads)


# `measure` reaches these three by the type of the scores.


@pointwise.block_sums.register(cupy.ndarray)
def _(
    scores: DeviceArray, term: pointwise.Term, labels: Floats, targets: Targets, _: int
) -> Doubles:
    (formula, constants), sums = term, cupy.empty(count_blocks(len(scores)), np.float64)
    rows = scores, _copy_of(labels, targets), _copy_of(row_weights(targets), targets)
    program_for("TERM", formula).sum_terms(sums.shape, len(scores), *rows, *_two(constants), sums)
    return sums.get()


@classification.score_of_label.register(cupy.ndarray)
def _(scores: DeviceArray, labels: Floats, targets: Targets, _: int) -> DeviceArray:
    chosen = cupy.empty(n_rows := len(labels), np.float32)
    SOFTMAX.score_of_label(grid_for(n_rows), n_rows, scores, _copy_of(labels, targets), chosen)
    return chosen


@classification.first_best.register(cupy.ndarray)
def _(scores: DeviceArray, _: int) -> DeviceArray:
    return scores.argmax(axis=0).astype(np.float32)


def _two(constants: tuple[float, ...]) -> tuple[float, float]:
    first, second = map(float, constants + (0.0,) * (2 - len(constants)))
    return first, second


def _copy_of(values: Floats, targets: Targets) -> DeviceArray:
    """Return a vector of the targets on the device, where it stays for as long as they live."""
    copies, key = _copies(targets, cupy.cuda.runtime.getDevice()), values.ctypes.data
    if key not in copies:
        copies[key] = values, upload(values)  # the first keeps its address from being used again
    return copies[key][1]


@once_per_targets
def _copies(targets: Targets, device: int) -> dict[int, tuple[Floats, DeviceArray]]:
    return {}
