"""Random forests: one round of many trees, each on its own sample of rows and columns."""

from __future__ import annotations

from typing import Any

from lumenboost._keywords import tolerates_positional
from lumenboost.core import Booster
from lumenboost.sklearn._classifier import XGBClassifier
from lumenboost.sklearn._estimator import XGBModel
from lumenboost.sklearn._job import Job
from lumenboost.sklearn._regressor import XGBRegressor


class OneRound(XGBModel):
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

    def _prepare(self, job: Job) -> None:
        self._refuse_round_controls()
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


class XGBRFRegressor(OneRound, XGBRegressor):
    """A random forest of `n_estimators` trees for regression.

    It takes the arguments of `XGBRegressor`, apart from early stopping and callbacks. Rows are
    sampled without replacement.
    """


class XGBRFClassifier(OneRound, XGBClassifier):
    """A random forest of `n_estimators` trees for each class, or for one of two.

    It takes the arguments of `XGBClassifier`, apart from early stopping and callbacks. Rows are
    sampled without replacement.
    """
