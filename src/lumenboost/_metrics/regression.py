"""Metrics of the distance between a prediction and its label."""

import math

import numpy as np

from lumenboost._data.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._metrics.pointwise import PointwiseMetric, Term
from lumenboost._objectives.elementary import EPSILON, ONE, at_least, log1p
from lumenboost._objectives.labels import ABOVE_MINUS_ONE
from lumenboost._params import Params
from lumenboost._runtime import inline_kernel
from lumenboost._types import Floats

_LOWEST_PREDICTION = float(EPSILON - ONE)  # where squared log error holds its margins


@inline_kernel
def _squared_error(prediction: float, label: float) -> float:
    return (prediction - label) * (prediction - label)


class RootMeanSquaredError(PointwiseMetric):
    def term(self, *_: object) -> Term:
        return _squared_error, ()

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        return math.sqrt(super().measure(scores, targets, n_threads))


@inline_kernel
def _squared_log_error(prediction: float, label: float) -> float:
    return _squared_error(log1p(at_least(prediction, _LOWEST_PREDICTION)), log1p(label))


class RootMeanSquaredLogError(RootMeanSquaredError):
    domain = ABOVE_MINUS_ONE

    def term(self, *_: object) -> Term:
        return _squared_log_error, ()


@inline_kernel
def _absolute_error(prediction: float, label: float) -> float:
    return abs(prediction - label)


class MeanAbsoluteError(PointwiseMetric):
    def term(self, *_: object) -> Term:
        return _absolute_error, ()


@inline_kernel
def _relative_error(prediction: float, label: float) -> float:
    return abs((prediction - label) / label)


class MeanRelativeError(PointwiseMetric):
    def term(self, *_: object) -> Term:
        return _relative_error, ()


@inline_kernel
def _pseudo_huber(prediction: float, label: float, slope: float) -> float:
    """δ²(√(1 + z²/δ²) − 1), rearranged so that a small z does not cancel."""
    square = _squared_error(prediction, label)
    return square / (math.sqrt(1.0 + square / (slope * slope)) + 1.0)


class MeanPseudoHuberError(PointwiseMetric):
    def term(self, *_: object) -> Term:
        return _pseudo_huber, (self.params.huber_slope,)


class _LevelsMetric(PointwiseMetric):
    """A mean over outputs, each of which aims at one level α of the same labels."""

    def __init__(self, family: str, argument: str, params: Params) -> None:
        super().__init__(family, argument, params)
        self.levels = np.array(getattr(params, f"{family}_alpha"), np.float32).tolist()
        if not self.levels:
            raise XGBoostError(f"The metric {family} needs the parameter {family}_alpha.")

    def n_outputs(self, labels: Floats) -> int:
        if len(labels) > 1 and len(self.levels) > 1:
            raise XGBoostError(f"{self.name} takes several levels or several labels, not both.")
        return len(labels) * len(self.levels)

    def level(self, output: int) -> float:
        return self.levels[output % len(self.levels)]


@inline_kernel
def _pinball(prediction: float, label: float, level: float) -> float:
    return abs(prediction - label) * (1.0 - level if prediction >= label else level)


class PinballLoss(_LevelsMetric):
    def term(self, targets: Targets, output: int) -> Term:
        return _pinball, (self.level(output),)


@inline_kernel
def _asymmetric_square(prediction: float, label: float, level: float) -> float:
    return abs(prediction - label) * _pinball(prediction, label, level)


class ExpectileLoss(_LevelsMetric):
    def term(self, targets: Targets, output: int) -> Term:
        return _asymmetric_square, (self.level(output),)
