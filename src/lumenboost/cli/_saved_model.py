"""A model as the commands use it: with its task, its classes and the columns it needs."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lumenboost._data.labels import classes_from_json
from lumenboost._errors import did_you_mean
from lumenboost._model.linear import LinearModel
from lumenboost._objectives import make_objective
from lumenboost._runtime import resolve_threads
from lumenboost._types import Floats
from lumenboost.cli._console import counted
from lumenboost.cli._failures import ModelError, blame
from lumenboost.cli._recipe import Recipe
from lumenboost.cli._tables.columns import ColumnType, Kind
from lumenboost.cli._task import task_of
from lumenboost.core import Booster, DMatrix

_CLOCK_KINDS: dict[str, Kind] = {
    "date": "datetime",
    "datetime": "datetime",
    "time": "time",
    "duration": "duration",
}
# Each has the margins of the other, which turns them into probabilities.
_WITH_PROBABILITIES = {"multi:softmax": "multi:softprob", "binary:logitraw": "binary:logistic"}


class SavedModel:
    def __init__(self, booster: Booster, name: str) -> None:
        self.booster, self.name = booster, name
        model = booster._model
        self.schema, self.objective = model.schema, model.objective
        self.n_outputs, self.n_rounds = model.n_outputs, model.n_rounds
        self.is_linear = isinstance(model.booster, LinearModel)
        self.recipe = Recipe.stored_in(model.extras, name)
        self.task = task_of(self.objective)
        self.choices: dict[str, Any] = {}  # AutoBoost's
        self.classes: list[Any] | None = None
        if self.task == "classification" and model.num_target <= 1:
            self.classes = self._read_classes(model.extras, max(model.num_class, 2))

    @classmethod
    def load(cls, path: Path, n_threads: int = 0) -> "SavedModel":
        """Load a model. One that stopped early is cut to its best round, as the estimators do."""
        if not path.exists():
            neighbours = [file.name for file in path.parent.glob("*")]
            raise ModelError(f"There is no model {path}.{did_you_mean(path.name, neighbours)}")
        with blame(ModelError, path):
            booster = Booster(model_file=bytearray(path.read_bytes()))
            best = booster.attr("best_iteration") or ""
            has_trees = not isinstance(booster._model.booster, LinearModel)
            if has_trees and best.isdecimal() and int(best) + 1 < booster.num_boosted_rounds():
                booster = booster[: int(best) + 1]
            booster.set_param("nthread", n_threads)
            if "auto" in booster._model.extras:
                from lumenboost.cli._auto import SavedAutoModel

                return SavedAutoModel(booster, str(path))
            return cls(booster, str(path))

    def _read_classes(self, extras: dict[str, Any], count: int) -> list[Any]:
        if "classes" not in extras:
            return list(range(count))
        classes = classes_from_json(extras["classes"]).tolist()
        if len(classes) != count:
            raise ModelError(f"{self.name} has {count} classes, but {len(classes)} names for them.")
        is_plain = all(type(label) is type(classes[0]) for label in classes)
        is_plain = is_plain and isinstance(classes[0], str | int | float)
        return classes if is_plain else list(map(str, classes))

    @cached_property
    def feature_names(self) -> list[str]:
        return list(self.schema.names or (f"f{index}" for index in range(self.schema.n_features)))

    @cached_property
    def output_names(self) -> list[str]:
        """The classes, the quantiles, or else the outputs counted from 1."""
        if self.classes is not None:
            return [
                str(label).lower() if isinstance(label, bool) else str(label)
                for label in self.classes
            ]
        params = self.booster._params
        levels = {
            "reg:quantileerror": params.quantile_alpha,
            "reg:expectileerror": params.expectile_alpha,
        }
        names = [f"{level:g}" for level in levels.get(self.objective) or ()]
        is_distinct = len(set(names)) == self.n_outputs
        return names if is_distinct else [str(index + 1) for index in range(self.n_outputs)]

    def matrix(self, features: Any) -> DMatrix:
        missing = self.booster._model.extras.get("missing", np.nan)
        names, n_threads = self.schema.names, self.booster._params.nthread
        return DMatrix(features, missing=missing, feature_names=names, nthread=n_threads)

    def column_type(self, index: int) -> ColumnType:
        name, categories = self.feature_names[index], self.schema.categories[index]
        if categories is not None:
            spellings = list(map(str, categories.tolist()))
            return ColumnType("category", categories=spellings, are_codes=name in self.recipe.codes)
        if index in self.schema.clocks:
            kind = _CLOCK_KINDS[self.schema.clocks[index].kind]
            order, year = self.recipe.date_orders.get(name), self.recipe.latest_years.get(name)
            return ColumnType(kind, date_order=order, latest_year=year)
        if self.schema.types is not None and self.schema.types[index] == "i":
            return ColumnType("boolean")
        return ColumnType("number", unit=self.recipe.units.get(name))

    def margins(self, matrix: DMatrix) -> Floats:
        return self.booster.predict(matrix, output_margin=True, strict_shape=True)

    def intercepts(self) -> Floats:
        """Return the margins of a model that knows nothing about the rows."""
        return make_objective(self.booster._params).link(self.booster._model.base_score)

    def predictions(self, matrix: DMatrix) -> Floats:
        """Return [rows, outputs] predictions: probabilities, if the objective implies them."""
        if self.classes is not None and self.objective in _WITH_PROBABILITIES:
            params = self.booster._params
            objective = make_objective(
                params.merged({"objective": _WITH_PROBABILITIES[self.objective]})
            )
            return objective.transform(self.margins(matrix), resolve_threads(params.nthread))
        return self.booster.predict(matrix, strict_shape=True)

    def contributions(self, matrix: DMatrix) -> Floats:
        """Return SHAP values as [rows, outputs, features + 1], the base value last."""
        return self.booster.predict(matrix, pred_contribs=True, strict_shape=True)

    def probabilities(self, predictions: Floats) -> Floats | None:
        """Return each class's probability, if that is what `predictions` are."""
        if self.classes is None or self.objective == "binary:hinge":
            return None
        return np.hstack([1 - predictions, predictions]) if self.n_outputs == 1 else predictions

    def chosen_classes(self, predictions: Floats) -> np.ndarray:
        if self.objective.startswith("multi:"):
            return predictions.argmax(axis=1)
        return (predictions[:, 0] > 0.5).astype(np.int64)

    def describe_rounds(self) -> str:
        return counted(self.n_rounds, "round")

    def describe_margin(self) -> str:
        """Name the scale on which SHAP values add up."""
        if self.objective.startswith("multi:"):
            return "the class's score, before softmax"
        if self.objective.endswith(("logistic", "logitraw")):
            return "the log-odds"
        if self.objective.endswith(("poisson", "gamma", "tweedie", "cox", "aft")):
            return "the logarithm of the prediction"
        is_raw = self.objective in ("binary:hinge", "reg:expectileerror", "reg:quantileerror")
        return "the model's raw output" if is_raw else "the prediction"

    def importances(self) -> dict[str, float]:
        """Return the share of the gain (or of the weights' size) of each feature used, by size."""
        scores = self._importance_scores()
        sizes = {name: float(np.abs(score).sum()) for name, score in scores.items()}
        total = sum(sizes.values()) or 1.0
        return {name: sizes[name] / total for name in sorted(sizes, key=lambda name: -sizes[name])}

    def _importance_scores(self) -> dict[str, Any]:
        return self.booster.get_score(importance_type="weight" if self.is_linear else "total_gain")
