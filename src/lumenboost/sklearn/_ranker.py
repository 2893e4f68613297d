"""`XGBRanker`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from lumenboost._errors import XGBoostError
from lumenboost._keywords import tolerates_positional
from lumenboost.objective import Objective
from lumenboost.sklearn._callables import score_groups, split_metrics
from lumenboost.sklearn._estimator import ModelSource, XGBModel
from lumenboost.sklearn._job import Job, Sample, evaluation_samples

_QID = "qid"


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
        if isinstance(objective, str) and not objective.startswith("rank:"):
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

    def _prepare(self, job: Job) -> None:
        self._check_objective()
        job.settings.setdefault("objective", "rank:ndcg")
        job.scorer = score_groups
        job.change_samples(_with_groups)

    def _features(self, X: Any) -> Any:
        return _split_off_qid(X)[0]

    def score(self, X: Any, y: Any) -> float:
        """Return the last `eval_metric`, or the objective's own. X must have a "qid" column."""
        features, qid = _split_off_qid(X)
        if qid is None:
            raise XGBoostError(f'score needs a dataframe with the query ids in a "{_QID}" column.')
        matrix = self._matrix(features, label=y, qid=qid)
        names, functions = split_metrics(self.eval_metric)
        if functions:
            return score_groups(functions[-1], self.predict(features), matrix)
        end = self._rounds()[1]
        booster = self.get_booster()[:end] if end else self.get_booster().copy()
        metric = {"eval_metric": names[-1:] or None, "disable_default_eval_metric": False}
        booster._learner.replace_params(booster._params.without(metric).merged(metric))
        return float(booster.eval(matrix).rpartition(":")[2])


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
