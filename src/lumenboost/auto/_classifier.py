"""`AutoBoostClassifier`."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from lumenboost._data.labels import classes_to_json
from lumenboost._errors import XGBoostError
from lumenboost._types import Floats
from lumenboost.auto._estimator import AutoBoost
from lumenboost.core import Booster
from lumenboost.sklearn._classes import classes_of, encode_training_labels


class AutoBoostClassifier(ClassifierMixin, AutoBoost):
    """A classifier that needs no tuning: `fit` chooses its settings by cross-validation.

    Labels may be strings, booleans or integers. The loss is the log loss; `score` is accuracy.

    Parameters
    ----------
    time_limit : float
        Seconds of wall time for `fit`, which takes larger steps and stops early to keep to it.
    monotone_constraints, interaction_constraints
        As in `XGBClassifier`, by the names or positions of the original columns.
    n_jobs : int
        Threads; by default, all. The model is the same for any number.
    random_state : int, RandomState or Generator
        Decides the folds and the sampling. None is the same as 0.

    Attributes
    ----------
    classes_ : array
        The labels, sorted: the order of `predict_proba`'s columns.
    oof_predictions_ : array of shape (n_rows, n_classes)
        Each training row's probabilities from a model that did not see it, or NaN if it was never
        held out. Model files do not keep them.
    """

    _classifies = True

    def _prepare(self, y: Any) -> tuple[np.ndarray, dict[str, Any], dict[str, Any]]:
        codes, classes = encode_training_labels(y, None)
        if codes.ndim > 1:
            raise XGBoostError(
                "y has several columns. Wrap the estimator in scikit-learn's MultiOutputClassifier."
            )
        several = {"objective": "multi:softprob", "num_class": len(classes)}
        settings = several if len(classes) > 2 else {"objective": "binary:logistic"}
        return codes, settings, {"classes": classes_to_json(classes)}

    def _adopt(self, booster: Booster) -> None:
        classes = classes_of(booster._model)
        super()._adopt(booster)
        self.classes_ = classes

    def _shaped(self, predictions: np.ndarray) -> np.ndarray:
        is_binary = predictions.shape[1] == 1
        return np.concatenate([1 - predictions, predictions], axis=1) if is_binary else predictions

    def predict_proba(self, X: Any) -> Floats:
        """Return float32 probabilities, a column for each of `classes_`."""
        return self._predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
