"""Losses for labels of two classes, or for several such labels at once."""

from lumenboost._data.tables.targets import Targets
from lumenboost._objectives.base import Problem
from lumenboost._objectives.elementary import (
    LEAST_HESSIAN,
    ONE,
    SMALLEST,
    TWO,
    ZERO,
    Single,
    at_least,
    sigmoid,
)
from lumenboost._objectives.links import IDENTITY, LOGIT, Link
from lumenboost._objectives.pointwise import Derivatives, PointwiseObjective
from lumenboost._objectives.targets import PROBABILITIES, labels_of
from lumenboost._runtime import inline_kernel
from lumenboost._types import Floats


@inline_kernel
def logistic(margin: Single, label: Single) -> tuple[Single, Single]:
    """Derivatives of −y·ln p − (1 − y)·ln(1 − p), where p = σ(m)."""
    probability = sigmoid(margin)
    return probability - label, at_least(probability * (ONE - probability), LEAST_HESSIAN)


class Logistic(PointwiseObjective):
    task: Problem = "classification"
    link_function, margin_name = LOGIT, "log-odds"
    domain = PROBABILITIES
    default_metric = "logloss"
    usual_metrics: tuple[str, ...] = ("auc", "accuracy")
    parameter_names = ("scale_pos_weight",)

    def derivatives(self, *_: object) -> Derivatives:
        return logistic, ()

    def probabilities(self, margins: Floats, n_threads: int) -> Floats:
        return LOGIT.to_predictions(margins, n_threads)


class LogisticRegression(Logistic):
    task = "regression"
    default_metric, usual_metrics = "rmse", ()


class RawLogistic(Logistic):
    """Predicts the margin. As in XGBoost, the mean label then serves as a margin unchanged."""

    link_function = IDENTITY
    usual_metrics = ("auc",)


@inline_kernel
def _hinge(margin: Single, label: Single) -> tuple[Single, Single]:
    """The slope of max(0, 1 − t·m), where t = ±1, with a hessian of 1 wherever that is not 0."""
    side = TWO * label - ONE
    return (-side, ONE) if side * margin < ONE else (ZERO, SMALLEST)


@inline_kernel
def _is_positive(margin: Single) -> Single:
    return ONE if margin > ZERO else ZERO


class Hinge(PointwiseObjective):
    task = "classification"
    link_function, margin_name = Link(float, _is_positive), "margin"
    estimates_probabilities = False
    default_metric, usual_metrics = "error", ("accuracy",)

    def check_labels(self, targets: Targets) -> None:
        PROBABILITIES.expect(labels_of(targets, self.name), self.name)

    def derivatives(self, *_: object) -> Derivatives:
        return _hinge, ()

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        return self.step_from_zero(targets, n_threads)
