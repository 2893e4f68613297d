"""`AutoBoostClassifier` and `AutoBoostRegressor`, and what they share."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import _check_feature_names_in

from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.features import SparseFeatures, dense_rows, to_scipy
from lumenboost._data.tables.fields import as_array
from lumenboost._errors import XGBoostError
from lumenboost._export.importance import importances
from lumenboost._inference.predictor import Predictor, check_takes_base_margin
from lumenboost._model.model import Summary
from lumenboost._objectives import objective_class, usual_objective
from lumenboost._params import Params
from lumenboost._params.values import AMBIENT, with_ambient_defaults
from lumenboost._runtime import resolve_threads
from lumenboost._runtime.communicator import refuse_workers
from lumenboost._types import Doubles, Floats
from lumenboost.auto._problem import Options, column_named, opened
from lumenboost.auto._recipe import REGRESSION_OBJECTIVES, Deadline
from lumenboost.auto._training import train_automatically
from lumenboost.core import Booster, DMatrix
from lumenboost.core._booster import shaped
from lumenboost.sklearn._base import as_seed
from lumenboost.sklearn._classes import as_stored, encode_training_labels, row_weights

if TYPE_CHECKING:
    from sklearn.utils import Tags

_PICKLE_KEY, _PICKLE_VERSION = "_lumenboost_auto", 1


class AutoBoost(TransformerMixin, BaseEstimator):
    _task: ClassVar[str]
    _booster: Booster
    oof_predictions_: np.ndarray

    def __init__(
        self,
        *,
        eval_metric: str | Callable[..., float] | None = None,
        cv: Any = None,
        time_limit: float | None = None,
        derive_columns: bool = True,
        linear_leaves: bool = False,
        compact: bool = False,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.eval_metric = eval_metric
        self.cv = cv
        self.time_limit = time_limit
        self.derive_columns = derive_columns
        self.linear_leaves = linear_leaves
        self.compact = compact
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.no_validation = True
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _more_tags(self) -> dict[str, Any]:
        """The same tags, as scikit-learn asks for them before 1.6."""
        inputs = ["2darray", "sparse", "categorical", "string"]
        tags = {"no_validation": True, "allow_nan": True, "preserves_dtype": [np.float32]}
        return tags | {"X_types": inputs}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_booster")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        base_margin: Any = None,
    ) -> Self:
        """Train a new model. If that fails or is interrupted, the estimator is left as it was.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_rows, n_features)
            Text, categories, dates and missing values go in as they are.
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,)
            Only their proportions matter. Rows of weight zero are left out.
        groups : array of shape (n_rows,), or the name of a column of X
            Rows of one group are held out together. Give it if the model is for new groups.
        time : array of shape (n_rows,), or the name of a column of X
            Dates or numbers. Rows are then checked, and encoded, only by what came before them.
            If X holds the time too, a trend in it can carry on beyond the last row.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs)
            An offset to each row's margin, such as the logarithm of an exposure. Give it to
            `predict` too.
        """
        refuse_workers("AutoBoost", "fit it outside the CommunicatorContext")
        deadline = Deadline.after(self.time_limit)
        if y is None:
            name = type(self).__name__
            raise XGBoostError(f"{name} requires y to be passed, but the target y is None.")
        labels, settings, classes = self._prepare(y)
        settings |= {
            "monotone_constraints": self.monotone_constraints,
            "interaction_constraints": self.interaction_constraints,
            "seed": as_seed(self.random_state),
            "n_jobs": self.n_jobs,
            "eval_metric": None if callable(self.eval_metric) else self.eval_metric,
        }
        params = with_ambient_defaults(Params.parse(settings), AMBIENT.get())
        params = params.merged({"nthread": resolve_threads(params.nthread)})
        if len(params.eval_metric) > 1:
            raise XGBoostError("eval_metric must be a single metric, which chooses the rounds.")
        fields = {"weight": self._weigh(labels, classes, sample_weight), "base_margin": base_margin}
        dataset = DMatrix(opened(X), labels, nthread=params.nthread, **fields)._dataset
        options = Options(
            groups,
            time,
            self._folds(X, y, dataset, groups),
            self.eval_metric if callable(self.eval_metric) else None,
            _flag(self.derive_columns, "derive_columns"),
            _flag(self.linear_leaves, "linear_leaves"),
            _flag(self.compact, "compact"),
            None if classes is None else classes.tolist(),
        )
        booster, margins = train_automatically(dataset, params, deadline, labels, options)
        booster._learner.edit(classes=classes)
        predictions = self._answer(booster._learner.predictor(derives=True), margins)
        self._adopt(booster)
        self.oof_predictions_ = predictions
        return self

    def _prepare(self, y: Any) -> tuple[np.ndarray, dict[str, Any], np.ndarray | None]:
        """Return the labels as numbers, the objective's parameters, and any classes."""
        raise NotImplementedError

    def _weigh(self, labels: np.ndarray, classes: Any, sample_weight: Any) -> Any:
        """Return the rows' weights, with any that go by the label."""
        return sample_weight

    def _folds(self, X: Any, y: Any, dataset: Dataset, groups: Any) -> int | Iterable[Any] | None:
        cv = self.cv
        if hasattr(cv, "split") and not isinstance(cv, str):
            keys = column_named(dataset, groups, "groups") if isinstance(groups, str) else groups
            return cv.split(X, y, keys)
        if isinstance(cv, Integral) and int(cv) >= 2:
            return int(cv)
        if cv is None or (isinstance(cv, Iterable) and not isinstance(cv, str)):
            return cv
        raise XGBoostError(
            f"cv must be a number of folds from 2, a splitter, or pairs of rows, not {cv!r}."
        )

    def _answer(self, predictor: Predictor, margins: np.ndarray) -> np.ndarray:
        """Turn margins into what the user expects."""
        raise NotImplementedError

    def _adopt(self, booster: Booster) -> None:
        self._booster = booster
        self.__dict__.pop("oof_predictions_", None)

    def _predictor(self, iteration_range: Any = None) -> Predictor:
        if iteration_range is not None and any(iteration_range):
            raise ValueError("iteration_range does not apply to AutoBoost, which averages folds.")
        learner = self.get_booster()._learner
        if learner.params.given.get("nthread") != self.n_jobs:
            params = learner.params.without(["nthread"])
            learner.replace_params(params.merged({"n_jobs": self.n_jobs}))
        return learner.predictor(derives=True)

    def _predict(self, X: Any, base_margin: Any) -> np.ndarray:
        predictor = self._predictor()
        return self._answer(predictor, predictor.margins(X, base_margin=self._offset(base_margin)))

    def _offset(self, base_margin: Any) -> Any:
        if base_margin is not None:
            check_takes_base_margin(self.get_booster()._model)
        return base_margin

    @property
    def _summary(self) -> Summary:
        summary = self.get_booster()._model.summary
        assert summary is not None
        return summary

    def shap_values(self, X: Any, *, base_margin: Any = None) -> np.ndarray:
        """Return each original column's effect on each row, and the base value last.

        They add up to the margin: the prediction, its logarithm, or the log-odds of the second
        class. The shape is (n_rows, n_features + 1); with more than two classes it is
        (n_rows, n_classes, n_features + 1).
        """
        predictor = self._predictor()
        rows = predictor.align(X, base_margin=self._offset(base_margin))
        return shaped(predictor.contributions(rows))

    def transform(self, X: Any) -> Any:
        """Return the numbers that the trees read: X's columns, and then the derived ones.

        A pandas or Polars frame gives another, with the names of `get_feature_names_out`. Other
        tables give a float32 array, and a sparse matrix stays sparse. Categories are their codes,
        and free text is there only through what is derived from it.

        For the training rows, a column made from labels knows each row's own. So do not fit
        another model to those rows with it.
        """
        predictor = self._predictor()
        features = predictor.derive(predictor.align(X))
        if isinstance(features, SparseFeatures):
            return to_scipy(features)
        values, names = dense_rows(features)[:, self._read_features()], self.get_feature_names_out()
        library = sys.modules.get(type(X).__module__.partition(".")[0])
        if library is not None and library.__name__ == "pandas":
            return library.DataFrame(values, X.index, names)
        if library is not None and library.__name__ == "polars":
            return library.from_numpy(values, names.tolist(), orient="row").fill_nan(None)
        return values

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`, such as "rooms / households"."""
        predictor = self._predictor()
        own = _check_feature_names_in(self, input_features)
        names = predictor.model.schema.names or [*own, *(c.name for c in predictor.derived)]
        return np.array(names, dtype=object)[self._read_features()]

    def _read_features(self) -> list[int]:
        schema = self.get_booster()._model.schema
        return [index for index in range(schema.n_features) if index not in schema.unread]

    @property
    def feature_importances_(self) -> Doubles:
        """Each original column's share of the total gain."""
        gains = importances(self._predictor(), "total_gain")
        return gains / (gains.sum() or 1.0)

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model was trained on."""
        return self._predictor().schema.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names. Only if the training data had any."""
        if (names := self._predictor().schema.names) is None:
            raise AttributeError("There is no feature_names_in_: X had no column names.")
        return np.array(names, dtype=object)

    @property
    def oof_score_(self) -> float:
        """The loss of `oof_predictions_`, or NaN if there were too few rows to hold any out."""
        score = self._summary.score
        return np.nan if score is None else score

    @property
    def oof_metric_(self) -> str:
        """The name of that loss, such as "logloss" or "rmse", or else of `eval_metric`."""
        return self._summary.metric

    @property
    def settings_(self) -> dict[str, Any]:
        """What the fit chose."""
        return dict(self._summary.settings)

    def get_booster(self) -> Booster:
        """Return the averaged forest. It reads X's columns, and then those derived from them."""
        if not self.__sklearn_is_fitted__():
            message = f"This {type(self).__name__} is not fitted: call fit or load_model first."
            raise NotFittedError(message)
        return self._booster

    def to_xgboost(self) -> Any:
        """Return the forest as an `xgboost.Booster`. `interpret.xgboost_frame` makes its input."""
        return self.get_booster().to_xgboost()

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write the model with its encodings: JSON for a `.json` name, UBJSON for `.ubj`."""
        self.get_booster().save_model(fname)

    def load_model(self, fname: str | os.PathLike[str] | bytearray) -> Self:
        """Read a model from `save_model` or `lumenboost train --auto`. This runs no code."""
        booster = Booster(model_file=fname)
        objective = booster._learner.predictor(derives=True).objective
        if objective.task != self._task:
            name = type(self).__name__
            raise TypeError(f"{name} cannot load a model fitted by {objective.name}.")
        if booster._model.summary is None:
            raise XGBoostError("The model was not made by AutoBoost: load it in an XGB estimator.")
        self._adopt(booster)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        booster = state.pop("_booster", None)
        return state | {_PICKLE_KEY: {"version": _PICKLE_VERSION, "booster": booster}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        ours = fields.pop(_PICKLE_KEY)
        if ours["version"] > _PICKLE_VERSION:
            raise XGBoostError("A later release of lumenboost pickled this. Upgrade to load it.")
        # Parameters that were added after the pickle was made take their defaults.
        super().__setstate__(vars(type(self)()) | fields)
        if ours["booster"] is not None:
            self._booster = ours["booster"]


class AutoBoostClassifier(ClassifierMixin, AutoBoost):
    """A classifier that needs no tuning: `fit` chooses its settings by cross-validation.

    Labels may be strings, booleans or integers. The loss is the log loss; `score` is accuracy.

    Parameters
    ----------
    class_weight : dict or "balanced"
        A weight for each label, which multiplies `sample_weight`.
    eval_metric : str or callable
        Chooses the rounds, and is `oof_score_`. A function of (y_true, y_pred) is a cost.
    cv : int, splitter, or pairs of training and checking rows
        The folds, each of which grows a part of the model. By default there are 15.
    time_limit : float
        Seconds of wall time for `fit`, which takes larger steps and stops early to keep to it.
    derive_columns : bool
        Read text and dates, and try ratios, differences, crosses and numbers relative to groups.
    linear_leaves : bool
        Try leaves with slopes too. If they pay, there are no SHAP values and no XGBoost model.
    compact : bool
        Keep a fifth of the model, for about 1% of loss and a longer fit.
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

    _task = "classification"

    def __init__(
        self,
        *,
        class_weight: Mapping[Any, float] | str | None = None,
        eval_metric: str | Callable[..., float] | None = None,
        cv: Any = None,
        time_limit: float | None = None,
        derive_columns: bool = True,
        linear_leaves: bool = False,
        compact: bool = False,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            eval_metric=eval_metric,
            cv=cv,
            time_limit=time_limit,
            derive_columns=derive_columns,
            linear_leaves=linear_leaves,
            compact=compact,
            monotone_constraints=monotone_constraints,
            interaction_constraints=interaction_constraints,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        self.class_weight = class_weight

    def _weigh(self, labels: np.ndarray, classes: Any, sample_weight: Any) -> Any:
        if self.class_weight is None:
            return sample_weight
        known = np.arange(labels.max(initial=1) + 1) if classes is None else classes
        return row_weights(self.class_weight, known, labels, sample_weight)

    def _prepare(self, y: Any) -> tuple[np.ndarray, dict[str, Any], np.ndarray | None]:
        codes, classes = encode_training_labels(y, None)
        if codes.ndim > 1:
            raise XGBoostError(
                "y has several columns. Wrap the estimator in scikit-learn's MultiOutputClassifier."
            )
        count = len(classes)
        settings = {"objective": usual_objective("classification", count)}
        return codes, settings | {"num_class": count if count > 2 else None}, as_stored(classes)

    def _adopt(self, booster: Booster) -> None:
        self.classes_ = booster._model.class_labels()
        super()._adopt(booster)

    def _answer(self, predictor: Predictor, margins: np.ndarray) -> np.ndarray:
        return predictor.probabilities(margins)

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Floats:
        """Return float32 probabilities, a column for each of `classes_`."""
        return self._predict(X, base_margin)

    def predict(self, X: Any, *, base_margin: Any = None) -> np.ndarray:
        """Return each row's likeliest class."""
        codes = self._predictor().class_codes(self.predict_proba(X, base_margin=base_margin))
        return self.classes_[codes]


class AutoBoostRegressor(RegressorMixin, AutoBoost):
    """A regressor that needs no tuning, with prediction intervals.

    It takes the parameters of `AutoBoostClassifier` but for `class_weight`, and:

    Parameters
    ----------
    objective : str
        "reg:squarederror", "reg:absoluteerror", "reg:quantileerror", "count:poisson", "reg:gamma"
        or "reg:tweedie".
    quantile_alpha : float or list of floats
        The levels for "reg:quantileerror".

    Attributes
    ----------
    oof_predictions_ : array of shape (n_rows,)
        Each training row's prediction from a model that did not see it, or NaN if it was never
        held out. Model files do not keep them.
    """

    _task = "regression"

    def __init__(
        self,
        *,
        objective: str = "reg:squarederror",
        quantile_alpha: float | Sequence[float] | None = None,
        eval_metric: str | Callable[..., float] | None = None,
        cv: Any = None,
        time_limit: float | None = None,
        derive_columns: bool = True,
        linear_leaves: bool = False,
        compact: bool = False,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            eval_metric=eval_metric,
            cv=cv,
            time_limit=time_limit,
            derive_columns=derive_columns,
            linear_leaves=linear_leaves,
            compact=compact,
            monotone_constraints=monotone_constraints,
            interaction_constraints=interaction_constraints,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        self.objective = objective
        self.quantile_alpha = quantile_alpha

    def _prepare(self, y: Any) -> tuple[np.ndarray, dict[str, Any], np.ndarray | None]:
        if self.objective not in REGRESSION_OBJECTIVES:
            choices = ", ".join(REGRESSION_OBJECTIVES)
            raise XGBoostError(f"objective must be one of {choices}, not {self.objective!r}.")
        settings = {"objective": self.objective, "quantile_alpha": self.quantile_alpha}
        is_read = "quantile_alpha" in objective_class(self.objective).parameter_names
        if self.quantile_alpha is not None and not is_read:
            raise XGBoostError("quantile_alpha needs objective='reg:quantileerror'.")
        return as_array(y, "label"), settings, None

    def _answer(self, predictor: Predictor, margins: np.ndarray) -> np.ndarray:
        return shaped(predictor.link(margins))

    def predict(self, X: Any, *, base_margin: Any = None) -> np.ndarray:
        """Return predictions of shape (n_rows,), or (n_rows, n_quantiles) for several.

        They are float32, or float64 if the labels need it.
        """
        return self._predict(X, base_margin)

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, base_margin: Any = None
    ) -> np.ndarray:
        """Return (n_rows, 2) bounds that hold the true value in about `coverage` of new rows.

        Intervals lie around the prediction, and are wider where errors tend to be larger. If no
        training label was negative, no bound is.
        """
        predictor = self._predictor()
        rows = predictor.align(X, base_margin=self._offset(base_margin))
        return predictor.intervals(rows, coverage)


def _flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise XGBoostError(f"{name} must be True or False, not {value!r}.")
    return bool(value)
