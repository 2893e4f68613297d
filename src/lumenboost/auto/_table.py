"""The columns that the trees learn from, which differ a little from fold to fold."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lumenboost._data.bins.binning import Binned, bin_features
from lumenboost._data.bins.cuts import Cuts
from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.features import ArrayFeatures
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._model.derived import Encoding, slots_of, widened_schema
from lumenboost._params import Params
from lumenboost._types import Doubles, Flags, Floats, Longs
from lumenboost.auto._folds import FEW_FOLDS, MANY_FOLDS, Blocks, Fold
from lumenboost.auto._scale import Scale

_MOST_TO_SPLIT = 8  # categories that trees may sort for themselves without fitting noise
_MOST_UNTESTED = 32  # categories whose statistics are used even if they show no effect alone
_MOST_CLASSES = 10  # that get a statistic each, starting from the commonest
_MANY_CELLS = 5_000_000  # beyond these, folds are few and share their bins, to save memory


class Table:
    """The original columns that trees can use as they are, and then the statistics."""

    def __init__(
        self,
        rows: Floats,
        schema: Schema,
        targets: Targets,
        blocks: Blocks,
        params: Params,
        scale: Scale | None = None,  # that `targets` are on
    ) -> None:
        self.targets, self.blocks, self.params, self.scale = targets, blocks, params, scale
        self.unit = 1.0 if scale is None else scale.unit
        self._original = schema
        self._statistics = list(_statistics(rows, schema, targets, blocks, params))
        sizes = [0 if each is None else len(each) for each in schema.categories]
        # The engine needs some column, even if none is of use.
        kept = [index for index, size in enumerate(sizes) if size <= _MOST_TO_SPLIT] or [0]
        derived = [column for column, _ in self._statistics]
        self.sources = kept + derived  # the original column behind each of ours
        self.model_schema = widened_schema(schema, derived)
        self.positions = np.array(kept + list(range(len(sizes), len(sizes) + len(derived))))
        self.is_original = self.positions < len(sizes)
        self.is_categorical = self.model_schema.is_categorical[self.positions]
        self._kept = np.ascontiguousarray(rows.T[kept])
        self._kept[np.array(sizes)[kept] > _MOST_TO_SPLIT] = np.nan
        self._is_large = len(rows) * len(self.sources) > _MANY_CELLS
        self._fine: Binned | None = None
        self._rng = np.random.default_rng(params.seed % 2**64)

    def folds(self) -> list[Fold]:
        return self.blocks.folds(FEW_FOLDS if self._is_large else MANY_FOLDS)

    def columns(self, fold: Fold) -> Floats:
        """Return [columns, rows]. No statistic knows the labels of its row's block, or any that
        the fold is checked on."""
        if not self._statistics:
            return self._kept
        visible_to = self.blocks.visible_to(fold)
        return np.vstack([self._kept, *(each.column(visible_to) for _, each in self._statistics)])

    def dataset(self, fold: Fold, columns: Floats) -> Dataset:
        """Return all rows, with weight zero where the fold does not train on them."""
        weights = fold.training[self.blocks.of_row] * _weights_of(self.targets)
        targets = Targets(len(weights), self.targets.labels, weights)
        features, types = ArrayFeatures(columns.T), np.where(self.is_categorical, "c", "q")
        schema = Schema(len(columns), types=tuple(types.tolist()))
        return Dataset(features, schema, targets, binned=self._bin(features))

    def _bin(self, features: ArrayFeatures) -> Binned:
        """Sort the columns only once, for the fine cuts that each fold's own are drawn from."""
        settings = self.is_categorical, self.params.max_bin, None, self.params.nthread
        if self._fine is None:
            self._fine = bin_features(features, *settings)
        cuts = self._fine.cuts
        if not self._is_large:
            return bin_features(features, *settings, _scattered(cuts, features.n_rows, self._rng))
        return bin_features(features, *settings, cuts) if self._statistics else self._fine

    def encodings(self) -> tuple[Encoding, ...]:
        """Return the statistics for new rows, from all of the labels."""
        everything = self.blocks.whole().training
        return tuple(Encoding(column, each.table(everything)) for column, each in self._statistics)

    def constraints(self) -> dict[str, Any]:
        """Return the user's constraints for our columns. A statistic goes where its source may."""
        params, schema = self.params, self._original
        moved: dict[str, Any] = {}
        if directions := params.monotone_constraints:
            if (is_bad := schema.is_categorical & (np.array(directions) != 0)).any():
                column = schema.describe(int(is_bad.argmax()))
                raise XGBoostError(
                    f"monotone_constraints cannot apply to {column}: categories have no order."
                )
            moved["monotone_constraints"] = [directions[source] for source in self.sources]
        if groups := params.interaction_constraints:
            members = [np.flatnonzero(np.isin(self.sources, group)).tolist() for group in groups]
            moved["interaction_constraints"] = [each for each in members if each] or [[0]]
        return moved

    def describe(self) -> dict[str, list[Any]]:
        """Say which of the original columns were encoded, and which were of no use."""
        names: Any = self._original.names or range(self._original.n_features)
        encoded = dict.fromkeys(column for column, _ in self._statistics)
        is_used = ~np.isnan(self._kept).all(axis=1)
        used = {*encoded, *np.array(self.sources[: len(is_used)])[is_used].tolist()}
        return {
            "encoded": [names[index] for index in encoded],
            "unused": [name for index, name in enumerate(names) if index not in used],
        }


def _weights_of(targets: Targets) -> Floats:
    return np.ones(targets.n_rows, np.float32) if targets.weights is None else targets.weights


def _statistics(
    rows: Floats, schema: Schema, targets: Targets, blocks: Blocks, params: Params
) -> Iterator[tuple[int, TargetEncoder | CountEncoder]]:
    assert targets.labels is not None
    labels, weights = targets.labels[0].astype(np.float64), _weights_of(targets)
    aims = [labels]
    if params.num_class:
        commonest = np.argsort(-np.bincount(labels.astype(np.int64)), kind="stable")
        aims = [labels == code for code in np.sort(commonest[:_MOST_CLASSES])]
    for column, categories in enumerate(schema.categories):
        if categories is not None and len(categories) > _MOST_TO_SPLIT:
            slots, n_slots = slots_of(rows[:, column], len(categories)), len(categories) + 1
            encoders = [TargetEncoder(slots, n_slots, aim, weights, blocks) for aim in aims]
            if len(categories) > _MOST_UNTESTED:
                encoders = [encoder for encoder in encoders if encoder.is_informative()]
            yield from ((column, encoder) for encoder in encoders)
            if encoders and not blocks.is_ordered:  # a count would tell rows of their future
                yield column, CountEncoder(slots, n_slots, weights)


# ---- Numbers for categories: how far their labels lie from the mean, and how common they are -----


_SMOOTHING = 5.0  # imaginary rows at the mean, which each category starts with
_STANDARD_ERRORS = 2.5


class CountEncoder:
    """How common each category is. It knows no labels, so every block and fold gets the same.

    That also lets trees pick out a category, whose target statistic varies from block to block.
    """

    def __init__(self, slots: Longs, n_slots: int, weights: Floats) -> None:
        self._slots = slots
        self._sizes = np.log1p(np.bincount(slots, weights, n_slots)).astype(np.float32)

    def table(self, known: Flags) -> Floats:
        return self._sizes

    def column(self, visible_to: Flags) -> Floats:
        return self._sizes[self._slots]


class TargetEncoder:
    """The weights and the weighted labels of one column's categories, summed in each block."""

    def __init__(
        self, slots: Longs, n_slots: int, labels: Doubles, weights: Floats, blocks: Blocks
    ) -> None:
        self._slots, self._block_of_row = slots, blocks.of_row
        cells, shape = blocks.of_row * n_slots + slots, (blocks.count, n_slots)
        self._weights, self._sums = (
            np.bincount(cells, amounts, blocks.count * n_slots).reshape(shape)
            for amounts in (weights, weights * labels)
        )

    def table(self, known: Flags) -> Floats:
        """Return each category's statistic, from the labels of the `known` blocks alone."""
        weights, sums = self._weights[known].sum(axis=0), self._sums[known].sum(axis=0)
        mean = sums.sum() / (weights.sum() or 1)
        return ((sums - mean * weights) / (weights + _SMOOTHING)).astype(np.float32)

    def column(self, visible_to: Flags) -> Floats:
        """Return each row's statistic, from the blocks that `visible_to` gives for its own."""
        tables = np.stack([self.table(known) for known in visible_to])
        return tables[self._block_of_row, self._slots]

    def is_informative(self) -> bool:
        """Tell whether different blocks agree about the categories by more than chance."""
        mean = self._sums.sum() / self._weights.sum()
        excess = self._sums - mean * self._weights
        squares = excess**2
        # For each category, the sum over pairs of blocks of their product, and its variance.
        agreement = excess.sum(axis=0) ** 2 - squares.sum(axis=0)
        variance = 2 * (squares.sum(axis=0) ** 2 - (squares**2).sum(axis=0)).clip(0)
        trust = 1 / (self._weights.sum(axis=0) + _SMOOTHING)
        noise = np.sqrt((trust**2 * variance).sum())
        return bool((trust * agreement).sum() > _STANDARD_ERRORS * noise > 0)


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
