"""`XGBClassifier`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import ClassifierMixin

from lumenboost._data.labels import classes_to_json
from lumenboost._errors import warn
from lumenboost._keywords import tolerates_positional
from lumenboost._types import Floats
from lumenboost.core import Booster
from lumenboost.sklearn import _classes
from lumenboost.sklearn._estimator import XGBModel
from lumenboost.sklearn._fitted import History
from lumenboost.sklearn._job import Job, Sample

if TYPE_CHECKING:
    from sklearn.utils import Tags

_BINARY, _MULTI_CLASS = "binary:logistic", "multi:softprob"
# Objectives whose predictions are not probabilities, but whose margins give them.
_FROM_MARGINS = ("multi:softmax", "binary:logitraw", "rank:")


class XGBClassifier(ClassifierMixin, XGBModel):
    """Gradient boosting for two classes, several, or several yes-or-no labels at once.

    Labels may be strings, booleans or any integers, and are predicted as they were given. A 2-D
    `y` of zeros and ones is multi-label. With more than two classes the default objective is
    "multi:softprob". `score` is accuracy. It takes the arguments of `XGBModel`, and:

    Parameters
    ----------
    class_weight : dict or "balanced"
        Weights by label, which multiply `sample_weight`. "balanced" gives every class the same
        total. Rows held out by `validation_fraction` are weighted too; `eval_set` is not.
    """

    _kind = "classifier"

    @tolerates_positional
    def __init__(
        self,
        *,
        objective: str | Callable[..., Any] | None = _BINARY,
        class_weight: Mapping[Any, float] | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(objective=objective, **kwargs)
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @cached_property
    def classes_(self) -> np.ndarray:
        """The class labels, sorted: the order of `predict_proba`'s columns."""
        return _classes.classes_of(self._model)

    @cached_property
    def n_classes_(self) -> int:
        """The number of classes; 2 for multi-label data."""
        return len(self.classes_)

    def _check_loaded(self, booster: Booster) -> None:
        _classes.classes_of(booster._model)

    def _adopt(self, booster: Booster, history: History) -> None:
        self.classes_ = _classes.classes_of(booster._model)
        self.n_classes_ = len(self.classes_)
        super()._adopt(booster, history)

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that `lumenboost.train` takes. None stands for the default."""
        params = super().get_xgb_params()
        if self._objective_was_widened():
            params["objective"] = _MULTI_CLASS
        return params

    def _objective_was_widened(self) -> bool:
        fitted = self.__sklearn_is_fitted__()
        return fitted and self._model.num_class > 2 and not _is_multi_class(self.objective)

    def _prepare(self, job: Job) -> None:
        codes, classes = _classes.encode_training_labels(job.training.label, job.earlier_model)

        def encode(sample: Sample, is_training: bool) -> Sample:
            if is_training:
                return sample._replace(label=codes)
            return sample._replace(label=_classes.encode_evaluation_labels(sample.label, classes))

        job.change_samples(encode)
        if self.class_weight is not None:
            weights = _classes.row_weights(self.class_weight, classes, codes, job.training.weight)
            job.training = job.training._replace(weight=weights)
        self._settle_objective(job, len(classes))
        job.stratified = True
        job.extras["classes"] = classes_to_json(classes)

    def _settle_objective(self, job: Job, n_classes: int) -> None:
        # What the last fit needed says nothing about this one.
        asked = self.objective if self._objective_was_widened() else job.settings.get("objective")
        objective = asked if isinstance(asked, str) else _BINARY
        if n_classes > 2 and not _is_multi_class(objective):
            if objective != _BINARY:
                self._note(
                    f"{objective} cannot fit {n_classes} classes, so {_MULTI_CLASS} is used."
                )
            objective = _MULTI_CLASS
        job.settings["objective"] = objective
        stated = job.settings.pop("num_class", n_classes)
        if stated != n_classes and (stated, n_classes) != (1, 2):
            self._note(f"num_class={stated!r} is not used: y has {n_classes} classes.")
        if _is_multi_class(objective):
            job.settings["num_class"] = n_classes

    def _probabilities(self, X: Any, *options: Any) -> Floats:
        """Return a column for each class or label, but just the second class's of two."""
        objective = self._model.objective
        if objective.startswith(_FROM_MARGINS):
            from scipy.special import expit, softmax

            margins = self._predict(X, True, *options)
            return softmax(margins, axis=1) if _is_multi_class(objective) else expit(margins)
        values = self._predict(X, False, *options)
        # A regression objective estimates the mean of 0 and 1, and can overshoot.
        return values if objective in (_BINARY, _MULTI_CLASS) else np.clip(values, 0, 1)

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Floats:
        """Return float32 probabilities: a column for each of `classes_`, or for each label.

        "binary:hinge" estimates none, and gives 0 or 1. The arguments are those of `predict`.
        """
        probabilities = self._probabilities(X, validate_features, base_margin, iteration_range)
        if probabilities.ndim == 2:
            return probabilities
        both = np.empty((len(probabilities), 2), np.float32)
        both[:, 0], both[:, 1] = 1 - probabilities, probabilities
        return both

    @tolerates_positional
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> np.ndarray:
        """Return each row's likeliest class or, for multi-label data, a matrix of 0 and 1.

        The arguments are those of `XGBModel.predict`.
        """
        options = (validate_features, base_margin, iteration_range)
        if output_margin:
            return self._predict(X, True, *options)
        probabilities = self._probabilities(X, *options)
        classes, model = self.classes_, self._model
        if probabilities.ndim == 1:
            return classes.take(probabilities > 0.5)
        # The two casts below give the types that XGBoost returns.
        if model.num_class <= 1:
            return (probabilities > 0.5).astype(bool if classes.dtype == bool else np.float64)
        if model.objective == "multi:softmax" and _classes.are_codes(classes):
            classes = classes.astype(np.int32)
        return classes[probabilities.argmax(axis=1)]

    def to_xgboost(self) -> Any:
        """Return an `xgboost.XGBClassifier` with this one's parameters and model.

        XGBoost has no class labels: it predicts positions in this estimator's `classes_`.
        """
        if self.__sklearn_is_fitted__() and self.classes_.tolist() != list(range(self.n_classes_)):
            warn("XGBoost's classifier will predict positions in classes_, not the labels.")
        return super().to_xgboost()


def _is_multi_class(objective: Any) -> bool:
    return isinstance(objective, str) and objective.startswith("multi:")
