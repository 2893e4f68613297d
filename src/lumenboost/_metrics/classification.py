"""Log loss and error rate, for two classes and for several."""

import math
from functools import cache, singledispatch

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._metrics.base import Metric, required_label
from lumenboost._metrics.pointwise import PointwiseMetric, Term, mean_term
from lumenboost._objectives.blocks import BLOCK, count_blocks
from lumenboost._objectives.elementary import at_least, log
from lumenboost._objectives.targets import (
    PROBABILITIES,
    class_indices,
    counted,
    once_per_targets,
    require_one_worker,
    single_label,
    weights_or_ones,
)
from lumenboost._runtime import get_team, inline_kernel, parallel
from lumenboost._types import Floats

_LEAST_PROBABILITY = float(np.float32(1e-16))


@inline_kernel
def _surprise(probability: float, label: float) -> float:
    return -log(at_least(probability, _LEAST_PROBABILITY))


@inline_kernel
def _log_loss(probability: float, label: float) -> float:
    return label * _surprise(probability, 1.0) + (1.0 - label) * _surprise(1.0 - probability, 0.0)


@inline_kernel
def _hard_log_loss(probability: float, label: float) -> float:
    """For labels of 0 and 1, where one logarithm is enough."""
    return _surprise(probability if label == 1.0 else 1.0 - probability, label)


@once_per_targets
def has_hard_labels(targets: Targets) -> bool:
    return bool(np.all((targets.labels == 0) | (targets.labels == 1)))


class LogLoss(PointwiseMetric):
    domain = PROBABILITIES

    def term(self, targets: Targets, output: int) -> Term:
        return _hard_log_loss if has_hard_labels(targets) else _log_loss, ()


@inline_kernel
def _mistake(prediction: float, label: float, threshold: float) -> float:
    return 1.0 - label if prediction > threshold else label


class ErrorRate(PointwiseMetric):
    domain = PROBABILITIES
    takes_argument = True

    def read_argument(self, argument: str) -> None:
        threshold = self.number_in(argument or "0.5", -math.inf, math.inf)
        self.threshold = float(np.float32(threshold))
        self.name = self.name.removesuffix("@0.5")

    def term(self, *_: object) -> Term:
        return _mistake, (self.threshold,)


_class_indices = cache(class_indices)  # one object for each count, since domains are cache keys


def class_labels(targets: Targets, n_classes: int, user: str) -> Floats:
    """Return labels that are safe to use as indices."""
    if n_classes == 1 and targets.labels is not None and targets.labels.any():
        raise XGBoostError(
            f"The metric {user} needs a prediction for each class, but the model gives only one. "
            "For two classes, use logloss or error."
        )
    return required_label(targets, _class_indices(n_classes), user)


class MulticlassLogLoss(Metric):
    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        labels = class_labels(targets, len(scores), self.name)
        chosen = score_of_label(scores, labels, targets, n_threads)
        return mean_term((_surprise, ()), chosen, labels, targets, n_threads)


@singledispatch
def score_of_label(scores: Floats, labels: Floats, targets: Targets, n_threads: int) -> Floats:
    chosen = np.empty_like(labels)
    _score_of_label(get_team(n_threads), count_blocks(len(labels)), scores, labels, chosen)
    return chosen


@parallel
def _score_of_label(block: int, _: int, scores: Floats, labels: Floats, chosen_out: Floats) -> None:
    for row in range(block * BLOCK, min((block + 1) * BLOCK, len(labels))):
        chosen_out[row] = scores[int(labels[row]), row]


@inline_kernel
def _differs(predicted: float, label: float) -> float:
    return 0.0 if predicted == label else 1.0


class MulticlassErrorRate(Metric):
    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        labels = class_labels(targets, len(scores), self.name)
        return mean_term((_differs, ()), first_best(scores, n_threads), labels, targets, n_threads)


@singledispatch
def first_best(scores: Floats, n_threads: int) -> Floats:
    best, classes = scores[0].copy(), np.zeros_like(scores[0])
    _first_best(get_team(n_threads), count_blocks(len(best)), scores, best, classes)
    return classes


@parallel
def _first_best(block: int, _: int, scores: Floats, best: Floats, classes_out: Floats) -> None:
    for k in range(1, len(scores)):
        for row in range(block * BLOCK, min((block + 1) * BLOCK, len(best))):
            classes_out[row] = np.float32(k) if scores[k, row] > best[row] else classes_out[row]
            best[row] = at_least(scores[k, row], best[row])


# ---- The approximate median significance of the HiggsML challenge --------------------------------


_BACKGROUND_PRIOR = 10.0


class MedianSignificance(Metric):
    """The argument is the share of rows selected; 0 picks the best threshold."""

    maximize = True
    takes_argument = True

    def read_argument(self, argument: str) -> None:
        self.share = np.float32(self.number_in(argument, 0, 1))

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        require_one_worker(self.name, "it selects rows by their overall rank")
        values = counted(self.only_output(scores), targets)
        order = np.argsort(-values, kind="stable")
        is_signal = counted(single_label(targets, self.name), targets)[order] > 0.5
        weights = counted(weights_or_ones(targets), targets)[order]
        signal = np.cumsum(weights * is_signal, dtype=np.float64)
        background = np.cumsum(weights * ~is_signal, dtype=np.float64) + _BACKGROUND_PRIOR
        n_selected = int(self.share * np.float32(len(order)))
        if 0 < n_selected < len(order):
            ends = np.array([n_selected - 1])
        else:
            ends = np.flatnonzero(np.diff(values[order]))
        signal, background = signal[ends], background[ends]
        squares = 2 * ((signal + background) * np.log1p(signal / background) - signal)
        return float(np.sqrt(squares.max(initial=0)))
