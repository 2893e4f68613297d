"""Labels that float32 serves badly: those far from zero, and the very large or very small.

The averaged forest has thousands of tiny leaves. Added one by one to an intercept far larger than
the labels' spread, most would be rounded away. So such a model adds its intercept last, and if its
loss looks only at differences, it is trained on labels moved to zero.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError, warn
from lumenboost._objectives import objective_class
from lumenboost._objectives.links import LOG
from lumenboost._params import Params
from lumenboost._types import Doubles, Floats

_FAR = 64  # typical deviations, between zero and the median
_TOO_FAR_FOR_LOGARITHMS = 1e4
_MOST_EXPONENT = 32  # of two. Beyond it gains, which are sums of squares, near float32's limits
_SMALLEST_RANGE = 1e-37


class Scale(NamedTuple):
    """A margin is `origin + unit * m`, where m is the margin in training."""

    labels: Doubles  # as they were given
    origin: float
    unit: float  # a power of two, so that it costs no digits
    is_logarithmic: bool

    def applied_to(self, targets: Targets) -> Targets:
        moved = (self.labels - self.origin) / self.unit
        return replace(targets, labels=moved.astype(np.float32)[None])

    def margins(self, in_training: Floats) -> Doubles:
        return self.origin + self.unit * in_training.astype(np.float64)

    def predictions(self, in_training: Floats) -> Doubles:
        margins = self.margins(in_training)
        return np.exp(margins) if self.is_logarithmic else margins


def choose_scale(labels: Doubles, params: Params) -> Scale | None:
    """Return None for labels that need no care."""
    if objective_class(params.objective).task != "regression":
        return None
    median = float(np.median(labels))
    deviations = np.abs(labels[labels != median] - median)
    if not len(deviations):
        return None if np.float32(median) == labels[0] else _moved(labels, median, 0, params)
    if (largest := deviations.max()) < _SMALLEST_RANGE:
        raise XGBoostError(
            f"The labels lie within {largest:.3g} of their median, but a model's float32 "
            f"leaves need a range of {_SMALLEST_RANGE:g}. Multiply y by a constant."
        )
    distance, exponent = abs(median) / np.median(deviations), math.frexp(largest)[1]
    if abs(exponent) <= _MOST_EXPONENT:
        if distance <= _FAR:
            return None
        exponent = 0
    scale = _moved(labels, median, exponent, params)
    if scale.is_logarithmic and distance > _TOO_FAR_FOR_LOGARITHMS:
        warn(
            f"The labels differ by about 1 part in {distance:.2g}, which {params.objective} can "
            "hardly resolve. reg:squarederror will fit them better."
        )
    return scale


def _moved(labels: Doubles, median: float, exponent: int, params: Params) -> Scale:
    if (
        objective_class(params.objective).link_function is LOG
    ):  # moving the labels would change the loss
        return Scale(labels, 0.0, 1.0, is_logarithmic=True)
    return Scale(labels, median, 2.0**exponent, is_logarithmic=False)
