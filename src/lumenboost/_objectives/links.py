"""Links between predictions and the margins that trees add to."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._objectives.blocks import map_values
from lumenboost._objectives.elementary import EPSILON, ONE, SMALLEST, Single, exp, sigmoid
from lumenboost._types import Floats


class Link(NamedTuple):
    to_margin: Callable[[float], float]  # of a base score
    inverse: Callable[[Single], Single] | None  # a kernel; None for the identity

    def to_predictions(self, margins: Floats, n_threads: int) -> Floats:
        return margins if self.inverse is None else map_values(self.inverse, margins, n_threads)


def _logit(probability: float) -> float:
    if not 0 <= probability <= 1:
        raise XGBoostError(f"base_score must be in [0, 1] for logistic loss, not {probability:g}.")
    clipped = min(max(np.float32(probability), EPSILON), ONE - EPSILON)
    return -math.log(ONE / clipped - ONE)


def _log(mean: float) -> float:
    if not mean >= 0:
        raise XGBoostError(f"base_score must be above 0 for a loss with a log link, not {mean:g}.")
    return math.log(max(mean, float(SMALLEST)))  # 0 is the mean of counts that are all 0


IDENTITY = Link(float, None)
LOGIT = Link(_logit, sigmoid)
LOG = Link(_log, exp)
