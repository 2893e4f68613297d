"""`XGBModel`: fitting and predicting, as all the estimators do it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from lumenboost._errors import XGBoostError, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._types import Floats
from lumenboost.callback import EarlyStopping, TrainingCallback
from lumenboost.config import get_config
from lumenboost.core import Booster, DMatrix
from lumenboost.sklearn._callables import native_metric, native_objective, split_metrics
from lumenboost.sklearn._fitted import History
from lumenboost.sklearn._job import Job, Sample, evaluation_samples
from lumenboost.sklearn._storage import Storage
from lumenboost.training import train

if TYPE_CHECKING:
    from sklearn.utils import Tags

ModelSource: TypeAlias = "XGBModel | Booster | str | os.PathLike[str] | bytearray"

# Rounds without improvement when only `validation_fraction` is set; scikit-learn's default too.
DEFAULT_PATIENCE = 10


class XGBModel(Storage):
    """The base of the estimators: gradient boosting with scikit-learn's interface.

    Most arguments are the engine's parameters (docs/parameters.md), and None leaves one at its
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

    _job_type: ClassVar[type[Job]] = Job

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Tables reach the engine as they are, not through scikit-learn's validation.
        tags.no_validation = True
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = inputs.string = True
        return tags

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

    def _fit(
        self,
        training: Sample,
        evaluation: list[Sample],
        verbose: bool | int | None,
        xgb_model: ModelSource | None,
        feature_weights: Any,
    ) -> Self:
        if training.label is None:
            name = type(self).__name__
            raise XGBoostError(f"{name} requires y to be passed, but the target y is None.")
        self._check_own_params()
        settings = {key: value for key, value in self.get_xgb_params().items() if value is not None}
        job = self._job_type(training, evaluation, settings, _as_booster(xgb_model))
        self._prepare(job)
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
            custom_metric=native_metric(split_metrics(self.eval_metric)[1], job.scorer),
            early_stopping_rounds=patience,
            evals_result=history,
            # A held-out set alone prints nothing by default: a search would print every fit.
            verbose_eval=False if verbose is True and watched and not evaluation else verbose,
            xgb_model=job.earlier,
            callbacks=[_AddExtras(job.extras), *(self.callbacks or ())],
        )
        self._adopt(booster, history)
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
        return DEFAULT_PATIENCE if patience is None and not stops_anyway else patience

    def _feature_weights(self, passed_to_fit: Any) -> Any:
        if passed_to_fit is None:
            return self.feature_weights
        warn("feature_weights is deprecated in fit: give it to the constructor or set_params.")
        if self.feature_weights is not None:
            raise XGBoostError("feature_weights was given both to the constructor and to fit.")
        return passed_to_fit

    def _features(self, X: Any) -> Any:
        """Return the part of X that the model reads."""
        return X

    def _predict(
        self,
        X: Any,
        output_margin: bool,
        validate_features: bool,
        base_margin: Any,
        iteration_range: tuple[int, int] | None,
    ) -> Floats:
        return self.get_booster().inplace_predict(
            self._features(X),
            iteration_range=self._rounds(iteration_range),
            predict_type="margin" if output_margin else "value",
            missing=self.missing,
            validate_features=validate_features,
            base_margin=base_margin,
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
        return self._predict(X, output_margin, validate_features, base_margin, iteration_range)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> np.ndarray:
        """Return the id of the leaf that each row reaches in each tree: (n_rows, n_trees)."""
        booster, matrix = self.get_booster(), self._matrix(self._features(X))
        return booster.predict(
            matrix,
            pred_leaf=True,
            validate_features=matrix.feature_names is not None,
            iteration_range=self._rounds(iteration_range),
        )

    def _matrix(self, X: Any, **info: Any) -> DMatrix:
        """Return a matrix to give to the fitted booster."""
        return DMatrix(X, missing=self.missing, nthread=self.n_jobs, **info)


class _AddExtras(TrainingCallback):
    """Puts class labels in the model before the first round, so that checkpoints have them too."""

    def __init__(self, extras: dict[str, Any]) -> None:
        self._extras = extras

    def before_training(self, model: Booster) -> Booster:
        model._model.extras.update(self._extras)
        return model


def _as_booster(source: ModelSource | None) -> Booster | None:
    if isinstance(source, XGBModel):
        return source.get_booster()
    return source if source is None or isinstance(source, Booster) else Booster(model_file=source)
