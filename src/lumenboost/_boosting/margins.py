"""The margins of a data set, carried from one round to the next."""

from functools import cached_property

import numpy as np

from lumenboost._boosting.leaf_values import LeafValues
from lumenboost._data.dataset import Dataset
from lumenboost._data.features import Features
from lumenboost._data.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._inference.predict import add_margins, add_trees
from lumenboost._model.forest import Forest
from lumenboost._model.linear import LinearModel
from lumenboost._types import Floats

# Up to this many new rounds are walked as they are. More are worth packing for speed.
_FEW_ROUNDS = 8


def starting_margins(base_margin: Floats | None, intercepts: Floats, n_rows: int) -> Floats:
    """Return new [n_rows, n_outputs] margins: `base_margin` if given, else the intercepts."""
    margins = np.empty((n_rows, len(intercepts)), np.float32)
    if base_margin is None:
        margins[:] = intercepts
    elif base_margin.T.shape == margins.shape:
        margins[:] = base_margin.T
    else:
        raise XGBoostError(
            f"base_margin has shape {base_margin.T.shape}, but {margins.shape} is needed: "
            "one value for each row and each output of the model."
        )
    return margins


class Margins:
    """Remembers what its values were made from, and redoes whatever no longer holds.

    It keeps no reference to the data set itself, so that it can be dropped along with it.
    """

    def __init__(self, dataset: Dataset, model_schema: Schema) -> None:
        self.features: Features = dataset.features_for(model_schema, True)
        self._source_features = dataset.features
        self._source_schema = dataset.schema
        self._model_schema = model_schema
        self._base_margin = dataset.targets.base_margin
        self._values = np.empty((0, 0), np.float32)
        self._intercepts: Floats | None = None
        self._booster: Forest | LinearModel | None = None  # None while the values mean nothing
        self._n_rounds = 0

    def serves(self, dataset: Dataset, model_schema: Schema) -> bool:
        return (
            self._source_features is dataset.features
            and self._source_schema is dataset.schema
            and self._model_schema is model_schema
            and self._base_margin is dataset.targets.base_margin
        )

    def of(self, booster: Forest | LinearModel, intercepts: Floats, n_threads: int) -> Floats:
        """Return the [n_outputs, n_rows] margins after all of the booster's rounds."""
        n_rounds = booster.n_rounds
        reusable = booster is self._booster and intercepts is self._intercepts
        if reusable and n_rounds == self._n_rounds:
            return self._values
        self._booster = None
        if reusable and isinstance(booster, Forest) and n_rounds - self._n_rounds <= _FEW_ROUNDS:
            new = slice(booster.round_starts[self._n_rounds], None)
            weights = booster.tree_weights and booster.tree_weights[new]
            trees, outputs = booster.trees[new], booster.tree_outputs[new]
            add_trees(trees, outputs, weights, self.features, self._values, n_threads)
        elif self._n_rounds and isinstance(booster, Forest) and booster.tree_weights:
            # DART has reweighted the trees since the last call, and will again.
            all_weights = np.array(booster.tree_weights, np.float32)
            self._values = self.reweighted(booster, all_weights, intercepts, n_threads)
        else:
            by_row = self._starting(intercepts)
            add_margins(booster, self.features, by_row, range(n_rounds), n_threads)
            self._values = np.ascontiguousarray(by_row.T)
        self._intercepts = intercepts
        self.settle(booster)
        return self._values

    def reweighted(
        self, forest: Forest, weights: Floats, intercepts: Floats, n_threads: int
    ) -> Floats:
        """Return new [n_outputs, n_rows] margins, as if the trees had these weights."""
        margins = np.ascontiguousarray(self._starting(intercepts).T)
        self._leaf_values.add(forest, weights, margins, n_threads)
        return margins

    @cached_property
    def _leaf_values(self) -> LeafValues:
        return LeafValues(self.features)

    def _starting(self, intercepts: Floats) -> Floats:
        """Return new [n_rows, n_outputs] margins from before the first round."""
        return starting_margins(self._base_margin, intercepts, self.features.n_rows)

    def unsettle(self) -> None:
        """Say that the values are about to be written. If `settle` never comes, they are redone."""
        self._booster = None

    def settle(self, booster: Forest | LinearModel) -> None:
        """Say that the values now hold all of the booster's rounds."""
        self._n_rounds = booster.n_rounds
        self._booster = booster
