"""`XGBModel`: parameters, fitting, predicting and saving, as all the estimators do them."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from lumenboost._data.tables.adapters import is_sparse
from lumenboost._errors import XGBoostError, warn
from lumenboost._export.importance import importances
from lumenboost._inference.predictor import Predictor
from lumenboost._keywords import tolerates_positional
from lumenboost._model.model import LinearModel, Model
from lumenboost._objectives import objective_class
from lumenboost._params import BY_ANY_NAME, PARAMETERS
from lumenboost._params.table import BEYOND_XGBOOST
from lumenboost._types import Doubles, Floats
from lumenboost._version import __version__
from lumenboost.callback import EarlyStopping, TrainingCallback
from lumenboost.config import get_config
from lumenboost.core import Booster
from lumenboost.core._booster import require_constant_leaves, rows_of, shaped
from lumenboost.core._matrix import read_missing
from lumenboost.sklearn._batches import require_same_objective, resumed
from lumenboost.sklearn._job import (
    Job,
    Sample,
    evaluation_samples,
    native_metric,
    native_objective,
    split_metrics,
)
from lumenboost.sklearn._metadata import RUNTIME_PARAMS, History, take_metadata, write_metadata
from lumenboost.training import train

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from sklearn.utils import Tags

ModelSource: TypeAlias = "XGBModel | Booster | str | os.PathLike[str] | bytearray"

_DEFAULT_N_ESTIMATORS = 100
# Rounds without improvement when only `validation_fraction` is set; scikit-learn's default too.
_DEFAULT_PATIENCE = 10
_PICKLE_VERSION_KEY, _PICKLE_VERSION = "_lumenboost_pickle_version", 1
# These follow from the data, or from other parameters.
_DERIVED_PARAMS = ("num_class", "num_target", "boost_from_average")


class XGBModel(BaseEstimator):
    """The base of the estimators: gradient boosting with scikit-learn's interface.

    Most arguments are the training parameters of `train`, and None leaves one at its
    default. Those without an argument of their own, such as `quantile_alpha`, go in `**kwargs`.
    The others are:

    Parameters
    ----------
    n_estimators : int, default 100
        The number of boosting rounds.
    objective : str or callable
        A loss by name, or `f(y_true, margins)` that returns gradients and hessians. It must also
        take `sample_weight` if the rows have weights.
    eval_metric : str, callable, or a list of them
        What to report for evaluation sets. A function is called as `f(y_true, y_pred)`.
    early_stopping_rounds : int
        Stop when the last metric of the last evaluation set has not improved for so many rounds.
        Predictions then use the best round.
    validation_fraction : float
        Hold out this share of the training data and stop early on it, after 10 rounds without
        improvement unless `early_stopping_rounds` or an `EarlyStopping` callback says otherwise.
    callbacks : list of TrainingCallback
        Called around each round.
    random_state : int, RandomState or Generator
        Decides sampling and the held-out rows. None is the same as 0.
    missing : float, default NaN
        A value that means "missing", beside NaN.
    enable_categorical : bool, default True
        Whether a dataframe may have categorical columns.
    feature_types : list of str
        Marks columns of an array as categorical ("c") or numeric ("q").
    feature_weights : array of shape (n_features,)
        How likely column sampling is to pick each feature.
    importance_type : str
        What `feature_importances_` measures: "gain", "weight", "cover", "total_gain" or
        "total_cover".
    """

    _kind: ClassVar[str | None] = None
    _job_type: ClassVar[type[Job]] = Job
    _Booster: Booster  # XGBoost's name for it, which other packages read and assign
    # Always there, since onnxmltools asks `get_xgb_params` only of estimators that have it.
    kwargs: Mapping[str, Any] = MappingProxyType({})
    _rounds_per_batch: int | None = None  # for a model that `partial_fit` has made

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        learning_rate: float | None = None,
        n_estimators: int | None = None,
        verbosity: int | None = None,
        objective: str | Callable[..., Any] | None = None,
        booster: str | None = None,
        tree_method: str | None = None,
        n_jobs: int | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: float | Sequence[float] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        missing: float = np.nan,
        num_parallel_tree: int | None = None,
        monotone_constraints: Mapping[str, int] | Sequence[int] | str | None = None,
        interaction_constraints: Sequence[Sequence[str | int]] | str | None = None,
        importance_type: str | None = None,
        device: str | None = None,
        validate_parameters: bool | None = None,
        enable_categorical: bool = True,
        feature_types: Sequence[str] | None = None,
        feature_weights: ArrayLike | None = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        multi_strategy: str | None = None,
        eval_metric: str
        | Callable[..., float]
        | Sequence[str | Callable[..., float]]
        | None = None,
        early_stopping_rounds: int | None = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        validation_fraction: float | None = None,
        min_child_samples: int | None = None,
        linear_tree: bool | None = None,
        linear_lambda: float | None = None,
        extra_trees: bool | None = None,
        cat_smooth: float | None = None,
        min_data_per_group: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.max_bin = max_bin
        self.grow_policy = grow_policy
        self.learning_rate = learning_rate
        self.n_estimators = n_estimators
        self.verbosity = verbosity
        self.objective = objective
        self.booster = booster
        self.tree_method = tree_method
        self.n_jobs = n_jobs
        self.gamma = gamma
        self.min_child_weight = min_child_weight
        self.max_delta_step = max_delta_step
        self.subsample = subsample
        self.sampling_method = sampling_method
        self.colsample_bytree = colsample_bytree
        self.colsample_bylevel = colsample_bylevel
        self.colsample_bynode = colsample_bynode
        self.reg_alpha = reg_alpha
        self.reg_lambda = reg_lambda
        self.scale_pos_weight = scale_pos_weight
        self.base_score = base_score
        self.random_state = random_state
        self.missing = missing
        self.num_parallel_tree = num_parallel_tree
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.importance_type = importance_type
        self.device = device
        self.validate_parameters = validate_parameters
        self.enable_categorical = enable_categorical
        self.feature_types = feature_types
        self.feature_weights = feature_weights
        self.max_cat_to_onehot = max_cat_to_onehot
        self.max_cat_threshold = max_cat_threshold
        self.multi_strategy = multi_strategy
        self.eval_metric = eval_metric
        self.early_stopping_rounds = early_stopping_rounds
        self.callbacks = callbacks
        self.validation_fraction = validation_fraction
        self.min_child_samples = min_child_samples
        self.linear_tree = linear_tree
        self.linear_lambda = linear_lambda
        self.extra_trees = extra_trees
        self.cat_smooth = cat_smooth
        self.min_data_per_group = min_data_per_group
        # scikit-learn allows a constructor no attribute that is not one of its parameters.
        if kwargs:
            self.kwargs = kwargs

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return sorted(_parameter_defaults(cls))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return every constructor argument by name, those given through `**kwargs` included."""
        return {**super().get_params(deep), **self.kwargs}

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next `fit`. Any name that `**kwargs` takes is allowed.

        A fitted model keeps predicting as before, but takes up `n_jobs`, `device` and `verbosity`.
        """
        if self.__sklearn_is_fitted__() and (settings := _runtime_settings(params)):
            self._Booster.set_param(settings)
        declared = _parameter_defaults(type(self))
        named = {key: params.pop(key) for key in list(params) if key.split("__")[0] in declared}
        super().set_params(**named)
        if params:
            self.kwargs = {**self.kwargs, **params}
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that `lumenboost.train` takes. None stands for the default."""
        # Unknown names among the kwargs go through, so that the engine warns of a misspelling.
        # Those that XGBoost lacks are listed only once set, since tools hand this dict to it.
        params = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if (name in BY_ANY_NAME or name in self.kwargs)
            and not (callable(value) or (value is None and name in BEYOND_XGBOOST))
        }
        metric_names, metric_functions = split_metrics(params.get("eval_metric"))
        if metric_functions:
            params["eval_metric"] = metric_names or None
        params["random_state"] = as_seed(params.get("random_state"))
        return params

    def get_num_boosting_rounds(self) -> int:
        """Return the number of rounds that `fit` runs, unless it stops early."""
        return self._n_estimators()

    def _n_estimators(self) -> int:
        return _DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators

    def _changed_params(self) -> dict[str, Any]:
        defaults = _parameter_defaults(type(self))
        return {
            name: value
            for name, value in self.get_params(deep=False).items()
            # Values may be arrays or NaN, which == cannot compare.
            if name not in defaults or repr(value) != repr(defaults[name])
        }

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        # scikit-learn's own takes inherited defaults for changes, and lists forty Nones.
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._changed_params().items())
        if len(arguments) > N_CHAR_MAX:
            arguments = arguments[:N_CHAR_MAX] + "..."
        return f"{type(self).__name__}({arguments})"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Tables reach the engine as they are, not through scikit-learn's validation.
        tags.no_validation = True
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = inputs.string = True
        return tags

    def _more_tags(self) -> dict[str, Any]:
        """The same tags, as scikit-learn asks for them before 1.6."""
        inputs = ["2darray", "sparse", "categorical", "string"]
        return {"no_validation": True, "allow_nan": True, "X_types": inputs}

    # ---- Fitting ---------------------------------------------------------------------------------

    @tolerates_positional
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        xgb_model: ModelSource | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train a new model. If that fails or is interrupted, the estimator is left as it was.

        Parameters
        ----------
        X : array, sparse matrix or dataframe of shape (n_rows, n_features)
        y : array of shape (n_rows,) or (n_rows, n_targets)
        sample_weight : array of shape (n_rows,)
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs)
            Each row's margin before the first round, in place of the intercept.
        eval_set : list of (X, y)
            Scored after each round, as "validation_0", "validation_1" and so on.
        verbose : bool or int
            Print the scores of `eval_set` each round, or every so many rounds.
        xgb_model : estimator, Booster or path
            A model to add `n_estimators` rounds to. It is not changed.
        sample_weight_eval_set, base_margin_eval_set : list of arrays
            One for each pair in `eval_set`.
        feature_weights : array of shape (n_features,)
            Deprecated: give it to the constructor.
        """
        evaluation = evaluation_samples(
            eval_set,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
        )
        training = Sample(X, y, sample_weight, base_margin)
        return self._fit(training, evaluation, verbose, xgb_model, feature_weights)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
    ) -> Self:
        """Add `n_estimators` rounds, fitted to these rows, to the model; or begin one.

        After early stopping, the new rounds follow the best one. If the call fails or is
        interrupted, the estimator is left as it was. The arguments are those of `fit`.
        """
        evaluation = evaluation_samples(
            eval_set,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
        )
        return self._fit_batch(Sample(X, y, sample_weight, base_margin), evaluation, verbose)

    def _fit_batch(
        self,
        training: Sample,
        evaluation: list[Sample],
        verbose: bool | int | None,
        classes: np.ndarray | None = None,
    ) -> Self:
        is_fitted = self.__sklearn_is_fitted__()
        earlier = resumed(self._Booster, self.get_params(deep=False)) if is_fitted else None
        return self._fit(
            training, evaluation, verbose, earlier, None, is_batch=True, classes=classes
        )

    def _fit(
        self,
        training: Sample,
        evaluation: list[Sample],
        verbose: bool | int | None,
        xgb_model: ModelSource | None,
        feature_weights: Any,
        **of_a_batch: Any,
    ) -> Self:
        if training.label is None:
            name = type(self).__name__
            raise XGBoostError(f"{name} requires y to be passed, but the target y is None.")
        self._check_own_params()
        settings = {key: value for key, value in self.get_xgb_params().items() if value is not None}
        job = self._job_type(training, evaluation, settings, _as_booster(xgb_model), **of_a_batch)
        self._prepare(job)
        if job.is_batch and job.earlier is not None:
            require_same_objective(job.earlier, job.settings)
        patience = self._patience(job)
        matrix, watched = job.matrices(
            self.validation_fraction,
            self._feature_weights(feature_weights),
            feature_types=self._types_for(job.training.data),
            missing=self.missing,
            enable_categorical=self.enable_categorical,
        )
        history: History = {}
        booster = self._train(
            job.settings,
            matrix,
            self.get_num_boosting_rounds(),
            evals=[(each, f"validation_{index}") for index, each in enumerate(watched)],
            obj=native_objective(self.objective),
            custom_metric=native_metric(split_metrics(self.eval_metric)[1], job.ranks),
            early_stopping_rounds=patience,
            evals_result=history,
            # A held-out set alone prints nothing by default: a search would print every fit.
            verbose_eval=False if verbose is True and watched and not evaluation else verbose,
            xgb_model=job.earlier,
            callbacks=[_AddClasses(job.classes), *(self.callbacks or ())],
        )
        self._adopt(booster, history)
        self._rounds_per_batch = self._n_estimators() if job.is_batch else None
        return self

    def _train(self, *arguments: Any, **options: Any) -> Booster:
        return train(*arguments, **options)

    def _prepare(self, job: Job) -> None:
        """Edit the job for this kind of estimator, without changing the estimator."""

    def _note(self, message: str) -> None:
        """Warn that a parameter is overruled, unless `verbosity` is 0."""
        if get_config()["verbosity"] if self.verbosity is None else self.verbosity:
            warn(message)

    def _check_own_params(self) -> None:
        """Check what the engine's table of parameters does not cover."""
        for name, kind in (("n_estimators", Integral), ("early_stopping_rounds", Real)):
            if (count := getattr(self, name)) is not None:
                message = f"{name} must be an integer of 0 or more, not {count!r}."
                if not isinstance(count, kind):
                    raise TypeError(message)
                if not getattr(self, name) >= 0:
                    raise XGBoostError(message)
        if not (isinstance(self.objective, str | None) or callable(self.objective)):
            raise XGBoostError(
                f"objective must be a name or a function, not {self.objective!r}. "
                "To pass a dict of parameters, unpack it: **params."
            )
        if not isinstance(self.callbacks, Iterable | None):
            raise TypeError(f"callbacks must be a list, not {type(self.callbacks).__name__}.")

    def _patience(self, job: Job) -> int | None:
        patience = self.early_stopping_rounds
        if self.validation_fraction is None:
            if patience and not job.evaluation:
                raise XGBoostError(
                    "early_stopping_rounds needs a validation dataset: "
                    "pass eval_set to fit, or set validation_fraction."
                )
            return patience
        stops_anyway = any(isinstance(each, EarlyStopping) for each in self.callbacks or ())
        return _DEFAULT_PATIENCE if patience is None and not stops_anyway else patience

    def _feature_weights(self, passed_to_fit: Any) -> Any:
        if passed_to_fit is None:
            return self.feature_weights
        warn("feature_weights is deprecated in fit: give it to the constructor or set_params.")
        if self.feature_weights is not None:
            raise XGBoostError("feature_weights was given both to the constructor and to fit.")
        return passed_to_fit

    def _adopt(self, booster: Booster, history: History) -> None:
        """Replace all fitted state. This is the last step of a fit or a load, and cannot fail."""
        self._Booster = booster
        self.__dict__.pop("evals_result_", None)
        if history:
            self.evals_result_: History = history

    # ---- Predicting ------------------------------------------------------------------------------

    def _features(self, X: Any) -> Any:
        """Return the part of X that the model reads."""
        return X

    def _predictor(self, iteration_range: Any = None) -> Predictor:
        rounds = (0, 0) if iteration_range is None else iteration_range
        return self.get_booster()._learner.predictor(rounds, stops_at_best=True)

    def _margins(self, predictor: Predictor, X: Any, by_name: bool, base_margin: Any) -> Floats:
        return predictor.margins(
            self._features(X), read_missing(self.missing), by_name, base_margin
        )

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
        """Return float32 predictions of shape (n_rows,), or (n_rows, n_outputs).

        Parameters
        ----------
        X : array, sparse matrix or dataframe of shape (n_rows, n_features)
        output_margin : bool
            Return the sum of the trees, before the objective's transform.
        validate_features : bool
            Match a dataframe's columns to the model's by name. If false, go by position.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs)
            Each row's starting margin, in place of the intercept.
        iteration_range : (start, end)
            Use only these rounds, `end` excluded. By default, or if `end` is 0, prediction stops
            at the best round after early stopping, and at the last round otherwise.
        """
        predictor = self._predictor(iteration_range)
        margins = self._margins(predictor, X, validate_features, base_margin)
        return shaped(margins if output_margin else predictor.link(margins))

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> np.ndarray:
        """Return the id of the leaf that each row reaches in each tree: (n_rows, n_trees)."""
        predictor = self._predictor(iteration_range)
        return shaped(predictor.leaves(rows_of(self, predictor, X)))

    # ---- What a fitted estimator tells, all of it read from its booster --------------------------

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
        scores = importances(self._predictor(), self.importance_type or default)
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
        return model.booster.bias + self._predictor().baseline()[0]

    # ---- Model files, pickles, and XGBoost's own objects -----------------------------------------

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write the model in XGBoost's format: JSON for a `.json` name, UBJSON for `.ubj`.

        The file keeps class labels, categories, the best round and the training parameters.
        """
        booster = self.get_booster().copy()
        write_metadata(booster, self._kind, self._rounds_per_batch)
        booster.save_model(fname)

    def load_model(self, fname: str | os.PathLike[str] | bytearray) -> None:
        """Read a model that lumenboost or XGBoost wrote, from a file or from its bytes.

        Parameters that have not been set take the values that the model was trained with.
        """
        booster = Booster(model_file=fname)
        kind, params, history = take_metadata(booster)
        if None not in (kind, self._kind) and kind != self._kind:
            raise TypeError(f"The model is a {kind}, which {type(self).__name__} cannot load.")
        booster.set_param(_runtime_settings(self._changed_params()))
        self._check_loaded(booster)
        self._forget_inherited_params()
        self._inherit_params(self._saved_params(booster) | params)
        self._adopt(booster, history)
        self._rounds_per_batch = params.get("n_estimators")

    def _check_loaded(self, booster: Booster) -> None:
        """Raise if the booster cannot be this estimator's. Nothing has been changed yet."""

    def _saved_params(self, booster: Booster) -> dict[str, Any]:
        """Return what a loaded booster knows of its training, under the constructor's names."""
        model, declared = booster._model, _parameter_defaults(type(self))
        params = {
            next((alias for alias in PARAMETERS[name].aliases if alias in declared), name): value
            for name, value in booster._params.given.items()
            if name not in RUNTIME_PARAMS + _DERIVED_PARAMS
        }
        params["booster"] = booster._params.booster
        if not model.boost_from_average:
            scores = model.base_score.tolist()
            differ = len(set(scores)) > 1 or objective_class(model.objective).output_names
            params["base_score"] = scores if differ else scores[0]
        if booster.feature_types is not None:
            params["feature_types"] = booster.feature_types
        if (missing := model.training.missing) is not None:  # XGBoost 2 and later lack it
            params |= {"missing": missing, "n_estimators": model.n_rounds}
        return params

    def _forget_inherited_params(self) -> None:
        """Unset what an earlier file supplied, since that was not the user's choice."""
        defaults = _parameter_defaults(type(self))
        for name in self._still_inherited():
            if name in defaults:
                setattr(self, name, defaults[name])
            else:
                self.kwargs = {key: v for key, v in self.kwargs.items() if key != name}

    def _still_inherited(self) -> list[str]:
        """Return the names of the parameters that a file supplied, and nobody has set since."""
        inherited, current = getattr(self, "_inherited", {}), self.get_params(deep=False)
        return [name for name, value in inherited.items() if repr(current.get(name)) == repr(value)]

    def _inherit_params(self, saved: dict[str, Any]) -> None:
        chosen = {_canonical(name) for name in self._changed_params()}
        self._inherited = {
            name: value for name, value in saved.items() if _canonical(name) not in chosen
        }
        self.set_params(**self._inherited)

    def _types_for(self, X: Any) -> Any:
        """Return `feature_types` for a fit. A file's describe its own columns, and so are used only
        for an array of the same width, which cannot describe itself."""
        if "feature_types" not in self._still_inherited():
            return self.feature_types
        is_bare = isinstance(X, np.ndarray) or is_sparse(X)
        fits = is_bare and X.shape[1:] == (len(self._inherited["feature_types"]),)
        return self.feature_types if fits else None

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if "feature_types" in self._still_inherited():
            twin._inherited = {"feature_types": twin.feature_types}
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {_PICKLE_VERSION_KEY: _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop(_PICKLE_VERSION_KEY, _PICKLE_VERSION) > _PICKLE_VERSION:
            raise XGBoostError(
                f"This estimator was pickled by a later lumenboost than {__version__}: upgrade."
            )
        # Arguments that were added after the pickle was made take their defaults, or its kwargs.
        defaults = _parameter_defaults(type(self)).items()
        added = {name: value for name, value in defaults if value is not inspect.Parameter.empty}
        if moved := added.keys() & (kwargs := state.get("kwargs", {})):
            state |= {name: kwargs[name] for name in moved}
            state["kwargs"] = {name: value for name, value in kwargs.items() if name not in moved}
        super().__setstate__(added | state)

    def to_xgboost(self) -> Any:
        """Return XGBoost's estimator of the same name, with this one's parameters and model.

        This is for tools that accept only XGBoost's classes. XGBoost must be installed.
        `interpret.xgboost_frame` turns a table with text or dates into one that it reads.
        """
        import xgboost

        name = next(c.__name__ for c in type(self).__mro__ if c.__module__ == "lumenboost.sklearn")
        twin = getattr(xgboost, name)()
        params = self.get_params(deep=False) | self.get_xgb_params()
        known = (twin.get_params().keys() | self.kwargs.keys()) - {"callbacks"}
        twin.set_params(**{name: value for name, value in params.items() if name in known})
        if self.__sklearn_is_fitted__():
            require_constant_leaves(self._model)
            self._warn_if_codes_go_missing()
            twin.load_model(self.get_booster().save_raw())
            if hasattr(self, "evals_result_"):
                twin.evals_result_ = self.evals_result_
        return twin

    def _warn_if_codes_go_missing(self) -> None:
        """We look for `missing` among numbers only, and XGBoost among codes and times too."""
        schema = self._model.schema
        for index in sorted(schema.encoded):
            categories = schema.categories[index]
            if self.missing in range(1 if categories is None else len(categories)):
                warn(
                    f"With missing={self.missing:g}, XGBoost takes some values of "
                    f"{schema.describe(index)} for missing. Use get_booster().to_xgboost(), "
                    "with interpret.xgboost_frame(estimator, X)."
                )
                return


class _AddClasses(TrainingCallback):
    """Puts class labels in the model before the first round, so that checkpoints have them too."""

    def __init__(self, classes: np.ndarray | None) -> None:
        self._classes = classes

    def before_training(self, model: Booster) -> Booster:
        if self._classes is not None:
            model._learner.edit(classes=self._classes)
        return model


def _as_booster(source: ModelSource | None) -> Booster | None:
    if isinstance(source, XGBModel):
        return source.get_booster()
    return source if source is None or isinstance(source, Booster) else Booster(model_file=source)


def _parameter_defaults(estimator_class: type) -> dict[str, Any]:
    """Return the named arguments of the class's constructor and of those it inherits."""
    defaults = {}
    for base in reversed(estimator_class.__mro__):
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            defaults.update(_named_arguments(constructor))
    return defaults


@functools.lru_cache
def _named_arguments(method: Callable[..., Any]) -> dict[str, Any]:
    _, *arguments = inspect.signature(method).parameters.values()
    return {a.name: a.default for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)}


def as_seed(random_state: Any) -> Any:
    """Draw a seed from a generator. Anything else is left for the engine to check."""
    bound = np.iinfo(np.int32).max
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(bound))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(bound))
    return random_state


def _runtime_settings(params: dict[str, Any]) -> dict[str, Any]:
    """Pick out those of an estimator's parameters that apply to a model already trained."""
    rows = {name: BY_ANY_NAME[name] for name in params if name in BY_ANY_NAME}
    return {
        row.name: row.default if params[name] is None else params[name]
        for name, row in rows.items()
        if row.name in RUNTIME_PARAMS
    }


def _canonical(name: str) -> str:
    return BY_ANY_NAME[name].name if name in BY_ANY_NAME else name
