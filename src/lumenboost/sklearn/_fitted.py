"""What a fitted estimator can tell about itself. All of it is read from its booster."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from sklearn.exceptions import NotFittedError

from lumenboost._errors import XGBoostError
from lumenboost._export.importance import importance_array
from lumenboost._model.linear import LinearModel
from lumenboost._params import BY_ANY_NAME
from lumenboost._types import Doubles, Floats
from lumenboost.sklearn._hyperparameters import Hyperparameters

if TYPE_CHECKING:
    from lumenboost._model.model import Model
    from lumenboost.core import Booster

History: TypeAlias = dict[str, dict[str, list[float]]]

# These say how to compute, not what: they reach a fitted model and never come from a file.
RUNTIME_PARAMS = ("nthread", "device", "verbosity")


class FittedState(Hyperparameters):
    """The booster, its history and the attributes that follow from them."""

    _Booster: Booster  # XGBoost's name for it, which other packages read and assign
    evals_result_: History

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def get_booster(self) -> Booster:
        """Return the trained `Booster` itself, not a copy."""
        try:
            return self._Booster
        except AttributeError:
            message = f"This {type(self).__name__} is not fitted: call fit or load_model first."
            raise NotFittedError(message) from None

    @property
    def _model(self) -> Model:
        return self.get_booster()._model

    def _adopt(self, booster: Booster, history: History) -> None:
        """Replace all fitted state. This is the last step of a fit or a load, and cannot fail."""
        self._Booster = booster
        self.__dict__.pop("evals_result_", None)
        if history:
            self.evals_result_ = history

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next `fit`. Any name that `**kwargs` takes is allowed.

        A fitted model keeps predicting as before, but takes up `n_jobs`, `device` and `verbosity`.
        """
        if self.__sklearn_is_fitted__() and (settings := runtime_settings(params)):
            self._Booster.set_param(settings)
        return super().set_params(**params)

    def evals_result(self) -> History:
        """Return each round's scores, as `{"validation_0": {"rmse": [...]}, ...}`."""
        if not hasattr(self, "evals_result_"):
            raise XGBoostError("There are no scores: fit with eval_set or validation_fraction.")
        return self.evals_result_

    @property
    def best_iteration(self) -> int:
        """The round, counted from 0, with the best score. Only after early stopping."""
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        """The score at `best_iteration`. Only after early stopping."""
        return self.get_booster().best_score

    @property
    def n_features_in_(self) -> int:
        """The number of features that the model was trained on."""
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The features' names. Only if the training data had any."""
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("There is no feature_names_in_: X had no column names.")
        return np.array(names)

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of `importance_type`: by default "gain", or a linear "weight"."""
        default = "weight" if isinstance(self._model.booster, LinearModel) else "gain"
        scores = importance_array(self._model, self.importance_type or default)
        if scores.ndim == 2 and scores.shape[1] == 1:
            scores = scores[:, 0]
        return (scores / (scores.sum(dtype=np.float64) or 1.0)).astype(np.float32)

    @property
    def coef_(self) -> Doubles:
        """The weights of `booster="gblinear"`: [n_features], or [n_outputs, n_features]."""
        linear = self._model.booster
        if not isinstance(linear, LinearModel):
            raise AttributeError('There is no coef_: only booster="gblinear" has coefficients.')
        weights = linear.weights.T.astype(np.float64)
        return weights[0] if len(weights) == 1 else weights

    @property
    def intercept_(self) -> Floats:
        """For each output, `base_score`; or, for `booster="gblinear"`, the margin at zero.

        A linear model's margin is `X @ coef_.T + intercept_`, with missing values as zeros.
        """
        model = self._model
        if not isinstance(model.booster, LinearModel):
            return model.base_score.copy()
        return model.booster.bias + self.get_booster()._learner.configure().intercepts

    def _rounds(self, iteration_range: tuple[int, int] | None = None) -> tuple[int, int]:
        """Return the rounds to predict with: a range with an open end stops at the best round."""
        start, end = (0, 0) if iteration_range is None else iteration_range
        best = self._model.attributes.get("best_iteration")
        return (start, end) if end or best is None else (start, int(best) + 1)


def runtime_settings(params: dict[str, Any]) -> dict[str, Any]:
    """Pick out those of an estimator's parameters that apply to a model already trained."""
    rows = {name: BY_ANY_NAME[name] for name in params if name in BY_ANY_NAME}
    return {
        row.name: row.default if params[name] is None else params[name]
        for name, row in rows.items()
        if row.name in RUNTIME_PARAMS
    }
