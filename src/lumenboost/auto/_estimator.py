"""What the classifier and the regressor share."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from lumenboost._errors import XGBoostError
from lumenboost._params import Params
from lumenboost._params.ambient import AMBIENT, with_ambient_defaults
from lumenboost._runtime import resolve_threads
from lumenboost._types import Doubles
from lumenboost.auto._deadline import Deadline
from lumenboost.auto._model import AutoModel
from lumenboost.auto._training import train_automatically
from lumenboost.core import Booster, DMatrix
from lumenboost.sklearn._hyperparameters import as_seed

if TYPE_CHECKING:
    from sklearn.utils import Tags

_PICKLE_KEY, _PICKLE_VERSION = "_lumenboost_auto", 1


class AutoBoost(BaseEstimator):
    _classifies: ClassVar[bool]
    _auto_model: AutoModel  # `plotting` and `interpret` know us by it
    oof_predictions_: np.ndarray

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.time_limit = time_limit
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.no_validation = True
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_auto_model")

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None
    ) -> Self:
        """Train a new model. If that fails or is interrupted, the estimator is left as it was.

        Parameters
        ----------
        X : dataframe or array of shape (n_rows, n_features)
            Text, categories, dates and missing values go in as they are.
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,)
            Only their proportions matter. Rows of weight zero are left out.
        groups : array of shape (n_rows,)
            Rows of one group are held out together. Give it if the model is for new groups.
        time : array of shape (n_rows,)
            Dates or numbers. Rows are then checked, and encoded, only by what came before them.
        """
        deadline = Deadline.after(self.time_limit)
        if y is None:
            name = type(self).__name__
            raise XGBoostError(f"{name} requires y to be passed, but the target y is None.")
        labels, settings, extras = self._prepare(y)
        settings |= {
            "monotone_constraints": self.monotone_constraints,
            "interaction_constraints": self.interaction_constraints,
            "seed": as_seed(self.random_state),
            "nthread": self._n_threads,
        }
        params = Params.parse({name: v for name, v in settings.items() if v is not None})
        dataset = DMatrix(X, labels, weight=sample_weight, nthread=params.nthread)._dataset
        booster, predictions = train_automatically(dataset, params, deadline, groups, time, labels)
        booster._model.extras.update(extras)
        self._adopt(booster)
        self.oof_predictions_ = self._shaped(predictions)
        return self

    def _prepare(self, y: Any) -> tuple[np.ndarray, dict[str, Any], dict[str, Any]]:
        """Return the labels as numbers, the objective's parameters, and extras for the model."""
        raise NotImplementedError

    def _shaped(self, predictions: np.ndarray) -> np.ndarray:
        """Turn [rows, outputs] predictions into what the user expects."""
        raise NotImplementedError

    def _adopt(self, booster: Booster) -> None:
        self._auto_model = AutoModel(booster)
        self.__dict__.pop("oof_predictions_", None)

    @property
    def _model(self) -> AutoModel:
        if not self.__sklearn_is_fitted__():
            message = f"This {type(self).__name__} is not fitted: call fit or load_model first."
            raise NotFittedError(message)
        return self._auto_model

    @property
    def _n_threads(self) -> int:
        params = Params({}).merged({} if self.n_jobs is None else {"n_jobs": self.n_jobs})
        return resolve_threads(with_ambient_defaults(params, AMBIENT.get()).nthread)

    def _predict(self, X: Any) -> np.ndarray:
        model, n_threads = self._model, self._n_threads
        return self._shaped(model.predictions(model.read(X, n_threads), n_threads))

    def shap_values(self, X: Any) -> np.ndarray:
        """Return each original column's effect on each row, and the base value last.

        They add up to the margin: the prediction, its logarithm, or the log-odds of the second
        class. The shape is (n_rows, n_features + 1); with more than two classes it is
        (n_rows, n_classes, n_features + 1).
        """
        model, n_threads = self._model, self._n_threads
        values = model.shap_values(model.read(X, n_threads), n_threads)
        return values[:, 0] if values.shape[1] == 1 else values

    @property
    def feature_importances_(self) -> Doubles:
        """Each original column's share of the total gain."""
        gains = self._model.gains()
        return gains / (gains.sum() or 1.0)

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model was trained on."""
        return self._model.schema.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names. Only if the training data had any."""
        if (names := self._model.schema.names) is None:
            raise AttributeError("There is no feature_names_in_: X had no column names.")
        return np.array(names, dtype=object)

    @property
    def oof_score_(self) -> float:
        """The loss of `oof_predictions_`, or NaN if there were too few rows to hold any out."""
        score = self._model.summary.score
        return np.nan if score is None else score

    @property
    def oof_metric_(self) -> str:
        """The name of that loss, such as "logloss" or "rmse". Lower is better."""
        return self._model.summary.metric

    @property
    def settings_(self) -> dict[str, Any]:
        """What the fit chose."""
        return dict(self._model.summary.settings)

    def get_booster(self) -> Booster:
        """Return the averaged forest. It reads X's columns, and then any statistics of them."""
        return self._model.booster

    def to_xgboost(self) -> Any:
        """Return the forest as an `xgboost.Booster`. `interpret.xgboost_frame` makes its input."""
        return self.get_booster().to_xgboost()

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write the model with its encodings: JSON for a `.json` name, UBJSON for `.ubj`."""
        self._model.booster.save_model(fname)

    def load_model(self, fname: str | os.PathLike[str] | bytearray) -> Self:
        """Read a model from `save_model` or `lumenboost train --auto`. This runs no code."""
        booster = Booster(model_file=fname)
        objective = booster._model.objective
        if objective.startswith(("binary:", "multi:")) != self._classifies:
            raise TypeError(f"{type(self).__name__} cannot load a model fitted by {objective}.")
        self._adopt(booster)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        fitted = state.pop("_auto_model", None)
        booster = None if fitted is None else fitted.booster
        return state | {_PICKLE_KEY: {"version": _PICKLE_VERSION, "booster": booster}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        ours = fields.pop(_PICKLE_KEY)
        if ours["version"] > _PICKLE_VERSION:
            raise XGBoostError("A later release of lumenboost pickled this. Upgrade to load it.")
        # Parameters that were added after the pickle was made take their defaults.
        super().__setstate__(vars(type(self)()) | fields)
        if ours["booster"] is not None:
            self._auto_model = AutoModel(ours["booster"])
