"""`AutoBoostRegressor`."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from lumenboost._data.fields import as_array
from lumenboost._errors import XGBoostError
from lumenboost.auto._estimator import AutoBoost
from lumenboost.auto._intervals import predict_interval
from lumenboost.auto._recipe import REGRESSION_OBJECTIVES


class AutoBoostRegressor(RegressorMixin, AutoBoost):
    """A regressor that needs no tuning, with prediction intervals.

    It takes the parameters of `AutoBoostClassifier`, and:

    Parameters
    ----------
    objective : str
        "reg:squarederror", "reg:absoluteerror", "count:poisson", "reg:gamma" or "reg:tweedie".

    Attributes
    ----------
    oof_predictions_ : array of shape (n_rows,)
        Each training row's prediction from a model that did not see it, or NaN if it was never
        held out. Model files do not keep them.
    """

    _classifies = False

    def __init__(
        self,
        *,
        objective: str = "reg:squarederror",
        time_limit: float | None = None,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            time_limit=time_limit,
            monotone_constraints=monotone_constraints,
            interaction_constraints=interaction_constraints,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        self.objective = objective

    def _prepare(self, y: Any) -> tuple[np.ndarray, dict[str, Any], dict[str, Any]]:
        if self.objective not in REGRESSION_OBJECTIVES:
            choices = ", ".join(REGRESSION_OBJECTIVES)
            raise XGBoostError(f"objective must be one of {choices}, not {self.objective!r}.")
        return as_array(y, "label"), {"objective": self.objective}, {}

    def _shaped(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, 0]

    def predict(self, X: Any) -> np.ndarray:
        """Return predictions of shape (n_rows,): float32, or float64 if the labels need it."""
        return self._predict(X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return (n_rows, 2) bounds that hold the true value in about `coverage` of new rows.

        Each interval holds the prediction, and is wider where errors tend to be larger.
        """
        n_threads = self._n_threads
        return predict_interval(self._model, self._model.read(X, n_threads), coverage, n_threads)
