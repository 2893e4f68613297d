"""The estimators for each task: what they add to `XGBModel`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from lumenboost._errors import XGBoostError, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._metrics import make_metric
from lumenboost._objectives import built_in_objective, usual_objective
from lumenboost._runtime.communicator import ALONE, current_communicator, using_communicator
from lumenboost._types import Doubles, Floats
from lumenboost.core import Booster, DMatrix
from lumenboost.core._booster import shaped
from lumenboost.objective import Objective
from lumenboost.sklearn import _batches, _classes
from lumenboost.sklearn._base import ModelSource, XGBModel
from lumenboost.sklearn._job import Job, Sample, evaluation_samples, score_groups, split_metrics
from lumenboost.sklearn._metadata import History

if TYPE_CHECKING:
    from sklearn.utils import Tags

_BINARY, _MULTI_CLASS = (usual_objective("classification", count) for count in (2, 3))
_QID = "qid"


class XGBRegressor(RegressorMixin, XGBModel):
    """Gradient boosting for one numeric target or several. `score` is R².

    It takes the arguments of `XGBModel`. The default objective is squared error.
    """

    _kind = "regressor"

    @tolerates_positional
    def __init__(
        self, *, objective: str | Callable[..., Any] | None = "reg:squarederror", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _more_tags(self) -> dict[str, Any]:
        return {"multioutput": True}

    def predict_quantiles(
        self,
        X: Any,
        quantiles: float | Sequence[float],
        *,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Doubles:
        """Return quantiles of each row's distribution, under `objective="reg:normal"`.

        The shape is (n_rows, n_quantiles), or (n_rows,) for a single number. Each of `quantiles`
        lies between 0 and 1. The other arguments are those of `predict`.
        """
        levels = _levels(quantiles)
        predictor = self._predictor(iteration_range)
        predictions = predictor.link(self._margins(predictor, X, validate_features, base_margin))
        values = predictor.objective.quantiles(predictions, levels)
        return values if np.ndim(quantiles) else values[:, 0]

    def predict_interval(
        self,
        X: Any,
        coverage: float = 0.9,
        *,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Doubles:
        """Return (n_rows, 2) bounds on the central `coverage` of each row's distribution.

        This needs `objective="reg:normal"`. The other arguments are those of `predict`.
        """
        if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
            raise XGBoostError(f"coverage must be a number between 0 and 1, not {coverage!r}.")
        tail = (1 - float(coverage)) / 2
        return self.predict_quantiles(
            X,
            (tail, 1 - tail),
            validate_features=validate_features,
            base_margin=base_margin,
            iteration_range=iteration_range,
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² of the predictions; for a distribution, of its mean."""
        predictions = self.predict(X)
        if self._predictor().objective.predicts_distribution:
            predictions = predictions[:, 0]
        return r2_score(y, predictions, sample_weight=sample_weight)


def _levels(quantiles: Any) -> list[float]:
    levels = np.atleast_1d(np.asarray(quantiles, object)).tolist()
    if not levels or not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
        raise XGBoostError(f"quantiles must be numbers between 0 and 1, not {quantiles!r}.")
    return list(map(float, levels))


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

    def _more_tags(self) -> dict[str, Any]:
        return {"multilabel": True}

    @cached_property
    def classes_(self) -> np.ndarray:
        """The class labels, sorted: the order of `predict_proba`'s columns."""
        return self._model.class_labels()

    @cached_property
    def n_classes_(self) -> int:
        """The number of classes; 2 for multi-label data."""
        return len(self.classes_)

    def _check_loaded(self, booster: Booster) -> None:
        booster._model.class_labels()

    def _adopt(self, booster: Booster, history: History) -> None:
        self.classes_ = booster._model.class_labels()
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

    def partial_fit(  # type: ignore[override]  # scikit-learn puts `classes` third
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
    ) -> Self:
        """Like `XGBModel.partial_fit`. A batch may lack some of the classes.

        Parameters
        ----------
        classes : array of shape (n_classes,)
            Every label that any batch will have. The first call needs it, unless y is multi-label.
        """
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise XGBoostError(
                'class_weight="balanced" cannot be used with partial_fit, which sees only one '
                "batch's shares. Give a dict of weights by label."
            )
        known = self.classes_ if self.__sklearn_is_fitted__() else None
        evaluation = evaluation_samples(
            eval_set,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
        )
        training = Sample(X, y, sample_weight, base_margin)
        return self._fit_batch(
            training, evaluation, verbose, _classes.declared_classes(classes, known)
        )

    def _settle_classes(self, job: Job, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Fit the job's settings to the labels, and return (codes, classes)."""
        if job.is_batch and job.classes is None and not _classes.is_multi_label(y):
            raise XGBoostError("classes must be passed on the first call to partial_fit.")
        codes, classes = _classes.encode_training_labels(y, job.earlier_model, job.classes)
        if job.is_batch and _batches.lacks_a_class(codes, len(classes)):
            _batches.allow_for_absent_classes(job.settings, is_first=job.earlier is None)
        self._settle_objective(job, len(classes))
        job.classes = _classes.as_stored(classes)
        return codes, classes

    def _prepare(self, job: Job) -> None:
        y = job.training.label
        if (workers := current_communicator()).size == 1:
            codes, classes = self._settle_classes(job, y)
        else:
            found, _ = _classes.join_tallies(workers.allgather(_classes.tally(y, None)))
            _, classes = self._settle_classes(job, found)
            codes = _classes.encode_evaluation_labels(y, classes)

        def encode(sample: Sample, is_training: bool) -> Sample:
            if is_training:
                return sample._replace(label=codes)
            return sample._replace(label=_classes.encode_evaluation_labels(sample.label, classes))

        job.change_samples(encode)
        if self.class_weight is not None:
            weights = _classes.row_weights(self.class_weight, classes, codes, job.training.weight)
            job.training = job.training._replace(weight=weights)
        job.stratified = True

    def _settle_objective(self, job: Job, n_classes: int) -> None:
        # What the last fit needed says nothing about this one.
        asked = self.objective if self._objective_was_widened() else job.settings.get("objective")
        objective = asked if isinstance(asked, str) else _BINARY
        if _is_distribution(objective):
            raise XGBoostError(f"objective={objective!r} is for numbers: use XGBRegressor.")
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
        predictor = self._predictor(iteration_range)
        return predictor.probabilities(self._margins(predictor, X, validate_features, base_margin))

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
        predictor = self._predictor(iteration_range)
        margins = self._margins(predictor, X, validate_features, base_margin)
        if output_margin:
            return shaped(margins)
        codes, classes = predictor.class_codes(predictor.probabilities(margins)), self.classes_
        # The two casts below give the types that XGBoost returns.
        if codes.ndim == 2:
            return codes.astype(bool if classes.dtype == bool else np.float64)
        if predictor.objective.predicts_class_codes and _classes.are_codes(classes):
            classes = classes.astype(np.int32)
        return classes[codes]

    def to_xgboost(self) -> Any:
        """Return an `xgboost.XGBClassifier` with this one's parameters and model.

        XGBoost has no class labels: it predicts positions in this estimator's `classes_`.
        """
        if self.__sklearn_is_fitted__() and self.classes_.tolist() != list(range(self.n_classes_)):
            warn("XGBoost's classifier will predict positions in classes_, not the labels.")
        return super().to_xgboost()


def _is_multi_class(objective: Any) -> bool:
    return (built_in := built_in_objective(objective)) is not None and built_in.is_multiclass


def _is_distribution(objective: Any) -> bool:
    built_in = built_in_objective(objective)
    return built_in is not None and built_in.predicts_distribution


class XGBRanker(XGBModel):
    """Gradient boosting that orders the rows of each query group by relevance.

    It takes the arguments of `XGBModel`. The default objective is "rank:ndcg". A function given as
    `eval_metric` is called once for each group, and the results are averaged.

    A dataframe may carry the query ids in a column named "qid", which is then not a feature. That
    is how groups pass through cross-validation and searches, and `score` requires it.
    """

    _kind = "ranker"

    @tolerates_positional
    def __init__(
        self, *, objective: str | Callable[..., Any] | None = "rank:ndcg", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)
        self._check_objective()

    def _check_objective(self) -> None:
        objective = self.objective
        built_in = built_in_objective(objective)
        if isinstance(objective, str) and not (built_in and built_in.task == "ranking"):
            raise XGBoostError(f"XGBRanker needs a rank: objective, not {objective!r}.")
        if callable(objective) and not isinstance(objective, Objective):
            raise XGBoostError(
                "An objective f(y_true, y_pred) cannot see the query groups. For XGBRanker, "
                "subclass lumenboost.objective.Objective, which is given the matrix."
            )

    @tolerates_positional
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
        xgb_model: ModelSource | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train a new model. The arguments not listed here are those of `XGBModel.fit`.

        Parameters
        ----------
        group : array of shape (n_groups,)
            The sizes of the groups, whose rows follow each other.
        qid : array of shape (n_rows,)
            Each row's query id, in any order. Give this, `group`, or a "qid" column in X.
        sample_weight : array of shape (n_groups,)
            One weight for each group; with query ids, in the order of the sorted ids.
        eval_group, eval_qid : list of arrays
            The same, for each pair in `eval_set`.
        """
        evaluation = evaluation_samples(
            eval_set,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
            eval_group=eval_group,
            eval_qid=eval_qid,
        )
        training = Sample(X, y, sample_weight, base_margin, group, qid)
        return self._fit(training, evaluation, verbose, xgb_model, feature_weights)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        group: Any = None,
        qid: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
    ) -> Self:
        """Like `XGBModel.partial_fit`, with the arguments of `fit`. Give whole query groups."""
        evaluation = evaluation_samples(
            eval_set,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
            eval_group=eval_group,
            eval_qid=eval_qid,
        )
        training = Sample(X, y, sample_weight, base_margin, group, qid)
        return self._fit_batch(training, evaluation, verbose)

    def _prepare(self, job: Job) -> None:
        self._check_objective()
        job.settings.setdefault("objective", usual_objective("ranking"))
        job.ranks = True
        job.change_samples(_with_groups)

    def _features(self, X: Any) -> Any:
        return _split_off_qid(X)[0]

    def score(self, X: Any, y: Any) -> float:
        """Return the last `eval_metric`, or the objective's own. X must have a "qid" column."""
        features, qid = _split_off_qid(X)
        if qid is None:
            raise XGBoostError(f'score needs a dataframe with the query ids in a "{_QID}" column.')
        matrix = DMatrix(features, y, qid=qid, missing=self.missing, nthread=self.n_jobs)
        names, functions = split_metrics(self.eval_metric)
        if functions:
            return score_groups(functions[-1], self.predict(features), matrix)
        predictor = self._predictor()
        objective, params = (
            predictor.objective,
            predictor.params.merged({"eval_metric": names or None}),
        )
        metric = make_metric(params.eval_metric[-1] if names else objective.default_metric, params)
        margins = np.ascontiguousarray(predictor.margins(matrix._dataset).T)
        with using_communicator(ALONE):  # as for the other estimators, only these rows count
            return metric.evaluate(margins, objective, matrix._dataset.targets, predictor.n_threads)


def _with_groups(sample: Sample, is_training: bool) -> Sample:
    features, column = _split_off_qid(sample.data)
    n_sources = sum(source is not None for source in (sample.group, sample.qid, column))
    if n_sources != 1:
        subject, prefix = ("X", "") if is_training else ("each pair in eval_set", "eval_")
        raise XGBoostError(
            f"The query groups of {subject} must come from exactly one of {prefix}group, "
            f'{prefix}qid and a "{_QID}" column, but {n_sources} of these were given.'
        )
    return sample if column is None else sample._replace(data=features, qid=column)


def _split_off_qid(X: Any) -> tuple[Any, Any]:
    """Return the features, and the query ids if X is a table that has them by name."""
    if isinstance(X, Mapping):
        return ({k: v for k, v in X.items() if k != _QID}, X[_QID]) if _QID in X else (X, None)
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        rows, qid = zip(*map(_split_off_qid, X), strict=True)
        return (list(rows), list(qid)) if any(_QID in row for row in X) else (X, None)
    is_arrow, is_pandas = hasattr(X, "column_names"), hasattr(X, "iloc")
    if _QID not in (X.column_names if is_arrow else getattr(X, "columns", ())):
        return X, None
    if is_arrow:
        return X.drop_columns(_QID), X[_QID]
    return X.drop(columns=_QID) if is_pandas else X.drop(_QID), X[_QID]


class _OneRound(XGBModel):
    """Makes `n_estimators` the number of trees in a single round."""

    @tolerates_positional
    def __init__(
        self,
        *,
        learning_rate: float | None = 1.0,
        subsample: float | None = 0.8,
        colsample_bynode: float | None = 0.8,
        reg_lambda: float | None = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            subsample=subsample,
            colsample_bynode=colsample_bynode,
            reg_lambda=reg_lambda,
            **kwargs,
        )
        self._refuse_round_controls()

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that `lumenboost.train` takes. None stands for the default."""
        return super().get_xgb_params() | {"num_parallel_tree": self._n_estimators()}

    def get_num_boosting_rounds(self) -> int:
        """Return 1: a forest's trees are all grown in one round."""
        return 1

    @property
    def partial_fit(self) -> NoReturn:
        """Absent: a forest has a single round."""
        raise AttributeError(
            f"{type(self).__name__} has no partial_fit: a forest is grown in a single round."
        )

    def _prepare(self, job: Job) -> None:
        self._refuse_round_controls()
        if _is_distribution(self.objective):
            raise XGBoostError(
                f"{type(self).__name__} cannot use objective={self.objective!r}: the variance is "
                "learned from the residuals of earlier rounds, and a forest has only one."
            )
        if self.num_parallel_tree not in (None, self._n_estimators()):
            self._note("num_parallel_tree is not used: a forest has n_estimators trees.")
        super()._prepare(job)

    def _refuse_round_controls(self) -> None:
        for name in ("early_stopping_rounds", "callbacks", "validation_fraction"):
            if getattr(self, name) is not None:
                raise NotImplementedError(
                    f"{type(self).__name__} trains for one round, so it cannot use {name}."
                )

    def _saved_params(self, booster: Booster) -> dict[str, Any]:
        params = super()._saved_params(booster)
        params["n_estimators"] = params.pop("num_parallel_tree", None)
        return params


class XGBRFRegressor(_OneRound, XGBRegressor):
    """A random forest of `n_estimators` trees for regression.

    It takes the arguments of `XGBRegressor`, apart from early stopping and callbacks. Rows are
    sampled without replacement.
    """


class XGBRFClassifier(_OneRound, XGBClassifier):
    """A random forest of `n_estimators` trees for each class, or for one of two.

    It takes the arguments of `XGBClassifier`, apart from early stopping and callbacks. Rows are
    sampled without replacement.
    """
