"""Some features side by side, as each fold's trees are given them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from lumenboost._data.bins.binning import Binned, bin_features
from lumenboost._data.bins.cuts import Cuts
from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.features import ArrayFeatures, Features, SparseFeatures
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.targets import Targets
from lumenboost._model.derived import DerivedColumn, widened_schema
from lumenboost._types import Doubles, Floats, Longs
from lumenboost.auto._features import Derived, Feature, Original
from lumenboost.auto._folds import Fold
from lumenboost.auto._problem import Problem

_MANY_CELLS = 5_000_000  # beyond these, folds are few and share their bins, to save memory
_ROWS_TO_SHUFFLE = 2000


class Table:
    """`rows` limits it to a sample of the problem's. Without features, it has one of no use."""

    def __init__(
        self,
        problem: Problem,
        features: Sequence[Feature],
        has_trend: bool = False,  # whether a line in the problem's clock is carried on
        rows: Longs | None = None,
    ) -> None:
        self.problem, self.features, self.has_trend = problem, features, has_trend
        self.params, self.scale = problem.params, problem.scale
        self.unit = 1.0 if self.scale is None else self.scale.unit
        self.rows = slice(None) if rows is None else rows
        self.targets = problem.targets if rows is None else problem.targets.take(rows)
        self.is_categorical = np.array([each.is_categorical for each in features] or [False])
        self.n_columns = len(self.is_categorical)
        originals = (f.index if isinstance(f, Original) else -1 for f in features)
        self.clock = next((at for at, i in enumerate(originals) if i == problem.clock), None)
        self.is_sparse = isinstance(problem.features, SparseFeatures)
        self.is_large = self.targets.n_rows * self.n_columns > _MANY_CELLS
        self._is_fixed = all(each.is_fixed for each in features)
        self._last: Floats | None = None
        self._fine: Binned | None = None
        self._rng = np.random.default_rng(self.params.seed % 2**64)

    def columns(self, fold: Fold) -> Floats:
        """Return [columns, rows]. A sparse table, which is read as it is, has none to give."""
        if self.is_sparse:
            return np.empty((0, self.targets.n_rows), np.float32)
        if self._last is None:
            columns = np.full((self.n_columns, self.targets.n_rows), np.nan, np.float32)
        else:
            columns = self._last if self._is_fixed else self._last.copy()
        for index, feature in enumerate(self.features):
            if self._last is None or not feature.is_fixed:
                columns[index] = feature.values(fold.training)[self.rows]
        self._last = columns
        return columns

    def dataset(self, fold: Fold, columns: Floats) -> Dataset:
        """Return all rows, with weight zero where the fold does not train on them."""
        weights = (fold.training * self.problem.weights)[self.rows]
        targets = Targets(len(weights), self.targets.labels, weights)
        features = self.problem.features if self.is_sparse else ArrayFeatures(columns.T)
        schema = Schema(
            self.n_columns, types=tuple(np.where(self.is_categorical, "c", "q").tolist())
        )
        return Dataset(features, schema, targets, binned=self._bin(features))

    def _bin(self, features: Features) -> Binned:
        """Sort the columns only once, for the fine cuts that each fold's own are drawn from."""
        is_sample = not isinstance(self.rows, slice)
        max_bin = _FEWEST_CUTS if is_sample else self.params.max_bin
        settings = self.is_categorical, max_bin, None, self.params.nthread
        if self._fine is None:
            self._fine = bin_features(features, *settings)
        cuts = self._fine.cuts
        if not (self.is_large or self.is_sparse or is_sample):
            return bin_features(features, *settings, _scattered(cuts, features.n_rows, self._rng))
        return self._fine if self._is_fixed else bin_features(features, *settings, cuts)

    def constraints(self) -> dict[str, Any]:
        """Return the user's constraints for our columns. A derived one goes with its origins."""
        params = self.params
        moved: dict[str, Any] = {}
        if self.features and (directions := params.monotone_constraints):
            moved["monotone_constraints"] = [
                directions[each.index] if isinstance(each, Original) else 0
                for each in self.features
            ]
        if groups := params.interaction_constraints:
            members = [
                [index for index, each in enumerate(self.features) if each.origins <= set(group)]
                for group in groups
            ]
            moved["interaction_constraints"] = [each for each in members if each] or [[0]]
        return moved

    # ---- As a model stores it --------------------------------------------------------------------

    @cached_property
    def derived(self) -> list[Derived]:
        """The derived features, each after those that it reads."""
        return list(dict.fromkeys(_with_inputs(self.features)))

    @cached_property
    def positions(self) -> Longs:
        """Where each column is among the model's features."""
        return np.array([self._position(each) for each in self.features] or [0])

    def _position(self, feature: Feature) -> int:
        if isinstance(feature, Original):
            return feature.index
        return self.problem.schema.n_features + self.derived.index(cast(Derived, feature))

    @cached_property
    def stored(self) -> tuple[Schema, tuple[DerivedColumn, ...]]:
        """The schema of the model's features, and how new rows get the derived ones."""
        problem, schema, derived = self.problem, self.problem.schema, []
        names = {problem.name(index) for index in range(schema.n_features)}
        for feature in self.derived:
            name = feature.name
            while name in names:
                name += "'"
            names.add(name)
            inputs = tuple(map(self._position, feature.inputs))
            operation = feature.operation()
            derived.append(DerivedColumn(name, inputs, operation, self._shares(feature, operation)))
        # A model need not list every message or identifier that it has seen.
        coded = {i for each in derived if each.operation.reads == "numbers" for i in each.inputs}
        coded.update(each.index for each in self.features if isinstance(each, Original))
        as_text = {i for each in derived if each.operation.reads == "text" for i in each.inputs}
        unread = frozenset(problem.raw).difference(schema.dates, coded, problem.declared - as_text)
        if unread:
            schema = replace(
                schema,
                types=tuple(
                    "float" if i in unread else t for i, t in enumerate(schema.types or ())
                ),
                categories=tuple(
                    None if i in unread else c for i, c in enumerate(schema.categories)
                ),
                unread=unread,
            )
        return widened_schema(schema, derived), tuple(derived)

    def _shares(self, feature: Derived, operation: Any) -> tuple[float, ...]:
        """Credit each of two inputs by how far shuffling it changes the feature's ranks."""
        if len(feature.inputs) == 1 or operation.reads != "numbers":
            return (1 / len(feature.inputs),) * len(feature.inputs)
        everything = self.problem.all_rows
        rows = np.random.default_rng(0).permutation(len(everything))[:_ROWS_TO_SHUFFLE]
        left, right = (each.values(everything)[rows] for each in feature.inputs)
        variants = (left, right), (np.roll(left, 1), right), (left, np.roll(right, 1))
        values = np.stack([operation.apply(*each) for each in variants])
        ranks = np.searchsorted(np.sort(values[0]), values)
        moves = np.square(ranks[1:] - ranks[0]).sum(axis=1) + 1
        share = round(float(moves[0] / moves.sum()), 2)
        return share, 1 - share


def _with_inputs(features: Sequence[Feature]) -> Iterator[Derived]:
    for feature in features:
        if isinstance(feature, Derived):
            yield from _with_inputs(feature.inputs)
            yield feature


# ---- Cuts of its own for each fold: the mean of models that step in different places is smooth ---


_FEWEST_CUTS = 64
_SHARE_BY_VALUE = 0.25  # the rest go by rank, which alone would leave long tails in one bin


def _scattered(fine: Cuts, n_rows: int, rng: np.random.Generator) -> Cuts:
    """Return fewer cuts, at random places between the fine ones."""
    most = min(max(math.isqrt(n_rows), _FEWEST_CUTS), fine.max_bin - 2)
    columns = zip(np.split(fine.edges, fine.starts[1:-1]), fine.largest, strict=True)
    moved = [(_scattered_edges(edges, most, rng), largest) for edges, largest in columns]
    return Cuts.join(moved, fine.is_categorical, fine.max_bin)


def _scattered_edges(edges: Floats, most: int, rng: np.random.Generator) -> Floats:
    n_gaps = len(edges) - 1
    if n_gaps < 2:
        return edges
    n_by_value = int(_SHARE_BY_VALUE * most) if n_gaps > most else 0
    ranks = n_gaps * _one_in_each_part(min(n_gaps, most - n_by_value), rng)
    by_rank = np.interp(ranks, np.arange(len(edges)), edges)
    # A cut that rounded down to the edge below it would no longer part that edge from the next.
    by_rank = np.maximum(by_rank, np.nextafter(edges[ranks.astype(np.int64)], edges[-1]))
    by_value = np.interp(_one_in_each_part(n_by_value, rng), (0, 1), edges[[0, -1]])
    return np.unique(np.concatenate([edges[:1], by_rank, by_value]).astype(np.float32))


def _one_in_each_part(n_parts: int, rng: np.random.Generator) -> Doubles:
    """Return a random number from each of the equal parts of [0, 1)."""
    return (np.arange(n_parts) + rng.random(n_parts)) / n_parts
