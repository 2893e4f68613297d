"""The user's `eval_metric`, which chooses the rounds in place of the loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lumenboost._metrics import make_metric
from lumenboost._objectives import make_objective
from lumenboost._types import Floats, Longs
from lumenboost.auto._problem import Problem
from lumenboost.core import DMatrix
from lumenboost.core._booster import shaped
from lumenboost.sklearn._job import name_of, native_metric


class Criterion:
    """A score times its `sign` is a cost. A function of the user's is taken to be one already."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._objective = problem, make_objective(problem.params)
        self._function, self._metric = problem.options.metric, None
        if self._function is not None:
            self.name, self.sign = name_of(self._function), 1
        else:
            self._metric = make_metric(problem.params.eval_metric[-1], problem.params)
            self.name, self.sign = self._metric.name, -1 if self._metric.maximize else 1

    @classmethod
    def of(cls, problem: Problem) -> "Criterion | None":
        return cls(problem) if problem.options.metric or problem.params.eval_metric else None

    def for_rows(self, rows: Longs) -> Callable[[Floats], float]:
        """Return a function from [outputs, rows] margins to their cost, in the user's units."""
        metric, objective, scale = self._metric, self._objective, self._problem.scale
        targets = self._problem.targets.take(rows)
        if metric is not None and (scale is None or metric.sees_only_residuals):
            factor = self.sign * (1.0 if scale is None else scale.unit)
            return lambda margins: factor * metric.evaluate(margins, objective, targets, 1)
        if scale is not None:
            targets = replace(targets, labels=scale.labels[None, rows].astype(np.float32))
        matrix = DMatrix(np.empty((len(rows), 0)))
        matrix._dataset.targets = targets

        measure: Any = self._function and native_metric([self._function], by_group=False)

        def cost(margins: Floats) -> float:
            margins = margins if scale is None else scale.margins(margins).astype(np.float32)
            if metric is not None:
                return self.sign * metric.evaluate(margins, objective, targets, 1)
            predictions = shaped(objective.transform(margins.T.copy(), 1))
            return measure(predictions, matrix)[0][1]

        return cost
