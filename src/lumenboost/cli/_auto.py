"""`--auto`: fitting with AutoBoost, and its models as the commands use them."""

from time import monotonic
from typing import Any

from lumenboost._runtime import resolve_threads
from lumenboost._types import Floats
from lumenboost.auto._deadline import Deadline
from lumenboost.auto._model import AutoModel
from lumenboost.auto._recipe import REGRESSION_OBJECTIVES
from lumenboost.auto._training import train_automatically
from lumenboost.cli._console import counted
from lumenboost.cli._examples import Examples
from lumenboost.cli._failures import UsageError
from lumenboost.cli._fitting import Fit, Job, Learner, Traced
from lumenboost.cli._saved_model import SavedModel
from lumenboost.cli._training_table import TrainingTable
from lumenboost.core import Booster, DMatrix

_OBJECTIVES = ("binary:logistic", "multi:softprob", *REGRESSION_OBJECTIVES)
_ALLOWED = (
    *("objective", "num_class", "tweedie_variance_power", "eval_metric"),
    *("monotone_constraints", "interaction_constraints", "seed", "nthread"),
)


class AutoLearner(Learner):
    def __init__(self, table: TrainingTable, job: Job) -> None:
        super().__init__(table, job)
        for name in self._params.given:
            if name not in _ALLOWED:
                raise UsageError(f"--{name.replace('_', '-')} does not go with --auto.")
        if self._params.objective not in _OBJECTIVES:
            raise UsageError(
                f"--auto cannot fit {self._params.objective}, only {', '.join(_OBJECTIVES)}."
            )

    def fit(self, examples: Examples, stage: str, traced: Traced | None = None) -> Fit:
        started, n_threads = monotonic(), resolve_threads(self._params.nthread)
        deadline = Deadline.after(self._rounds.time_limit)
        params = self._params.merged({"nthread": n_threads})
        dataset = examples.matrix(n_threads)._dataset
        booster, out_of_fold = train_automatically(dataset, params, deadline, examples.groups)
        booster.set_param({name: params.given[name] for name in _ALLOWED if name in params.given})
        model = SavedAutoModel(self._annotated(booster), "the model")
        self._show_done(stage, model, started)
        return Fit(model, out_of_fold=out_of_fold)


class SavedAutoModel(SavedModel):
    """Shows the original columns, and hides those derived from them."""

    def __init__(self, booster: Booster, name: str) -> None:
        super().__init__(booster, name)
        self._auto = AutoModel(booster)
        self._n_threads = resolve_threads(booster._params.nthread)
        self.schema = self._auto.schema
        metric, score, settings = self._auto.summary
        self.choices = settings | ({} if score is None else {f"out-of-fold {metric}": score})
        # The booster's own count is of every fold's trees, and of the ridge model's.
        self.n_rounds = settings.get("rounds", 0)

    def describe_rounds(self) -> str:
        rounds, n_folds = counted(self.n_rounds, "round"), self.choices.get("folds", 1)
        return rounds if n_folds == 1 else f"{rounds} in each of {n_folds} folds"

    def margins(self, matrix: DMatrix) -> Floats:
        return self._auto.margins(matrix._dataset.features_for(self.schema), self._n_threads)

    def intercepts(self) -> Floats:
        return self._auto.intercepts()

    def predictions(self, matrix: DMatrix) -> Floats:
        return self._auto.transform(self.margins(matrix), self._n_threads)

    def contributions(self, matrix: DMatrix) -> Floats:
        return self._auto.contributions(matrix._dataset.features_for(self.schema), self._n_threads)

    def _importance_scores(self) -> dict[str, Any]:
        gains = zip(self.feature_names, self._auto.gains().tolist(), strict=True)
        return {name: gain for name, gain in gains if gain}
