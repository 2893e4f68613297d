"""The margins of a data set, carried from one round to the next."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lumenboost._boosting.dart import LeafValues
from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.features import Features
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.targets import Targets
from lumenboost._inference.margins import add_margins, add_trees
from lumenboost._inference.predictor import intercepts_of, starting_margins
from lumenboost._model.forest import Forest
from lumenboost._model.model import LinearModel, Model
from lumenboost._objectives import Objective
from lumenboost._types import Floats

if TYPE_CHECKING:
    from lumenboost._metrics import Metric

# Up to this many new rounds are walked as they are. More are worth packing for speed.
_FEW_ROUNDS = 8


class Margins:
    """Remembers what its values were made from, and redoes whatever no longer holds.

    It keeps no reference to the data set itself, so that it can be dropped along with it.
    """

    def __init__(self, dataset: Dataset, model_schema: Schema, device: str) -> None:
        self._device = device
        self.features: Features = dataset.features_for(model_schema, True)
        self._source_features = dataset.features
        self._source_schema = dataset.schema
        self._model_schema = model_schema
        self._base_margin = dataset.targets.base_margin
        self._values = np.empty((0, 0), np.float32)
        self._intercepts = np.empty(0, np.float32)
        self._base_score: Floats | None = None  # the intercepts come from this
        self._objective: Objective | None = None  # by the link of this
        self._booster: Forest | LinearModel | None = None  # None while the values mean nothing

    def serves(self, dataset: Dataset, model_schema: Schema, device: str) -> bool:
        return (
            self._device == device
            and self._source_features is dataset.features
            and self._source_schema is dataset.schema
            and self._model_schema is model_schema
            and self._base_margin is dataset.targets.base_margin
        )

    def start_from(self, model: Model, objective: Objective) -> None:
        """Take the model's intercepts as the margins before the first round."""
        if model.base_score is not self._base_score or objective is not self._objective:
            intercepts = intercepts_of(model, objective)
            if not np.array_equal(intercepts, self._intercepts):
                self._booster, self._intercepts = None, intercepts
            self._base_score, self._objective = model.base_score, objective

    def after(self, booster: Forest | LinearModel, n_threads: int) -> Floats:
        """Return the [n_outputs, n_rows] margins after all of the booster's rounds."""
        if booster is not (known := self._booster):
            self._booster = None
            if not (isinstance(booster, Forest) and self._catch_up(booster, known, n_threads)):
                by_row = self._starting()
                add_margins(booster, self.features, by_row, range(booster.n_rounds), n_threads)
                self._values = np.ascontiguousarray(by_row.T)
            self._booster = booster
        return self._values

    def _catch_up(self, forest: Forest, known: object, n_threads: int) -> bool:
        """Bring the values up to date, if there is a quicker way than starting again."""
        if not isinstance(known, Forest):
            return False
        rounds, weights = forest.rounds_since(known), forest.tree_weights
        if rounds is not None and len(rounds) <= _FEW_ROUNDS:
            trees = [tree for round in rounds for tree in round.trees]
            outputs = [output for round in rounds for output in round.outputs]
            weights = weights and weights[len(weights) - len(trees) :]
            add_trees(trees, outputs, weights, self.features, self._values, n_threads)
            return True
        if weights:  # DART has reweighted the trees since the last call, and will again
            self._values = self.reweighted(forest, np.array(weights, np.float32), n_threads)
        return bool(weights)

    def reweighted(self, forest: Forest, weights: Floats, n_threads: int) -> Floats:
        """Return new [n_outputs, n_rows] margins, as if the trees had these weights."""
        margins = np.ascontiguousarray(self._starting().T)
        self._leaf_values.add(forest, weights, margins, n_threads)
        return margins

    def on_host(self, values: Floats) -> Floats:
        """Return what `after` gave, as a NumPy array."""
        return values

    def score(
        self, metric: Metric, objective: Objective, targets: Targets, n_threads: int
    ) -> float:
        """Judge the values that `after` has just given."""
        return metric.evaluate(self._values, objective, targets, n_threads)

    def holds(self, booster: Forest | None) -> None:
        """Say whose margins the values now are: nobody's, while a grower writes to them."""
        self._booster = booster

    @cached_property
    def _leaf_values(self) -> LeafValues:
        return LeafValues(self.features)

    def _starting(self) -> Floats:
        return starting_margins(self._base_margin, self._intercepts, self.features.n_rows)
