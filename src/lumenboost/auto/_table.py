"""The columns that the trees learn from, which differ a little from fold to fold."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lumenboost._data.binning import Binned, bin_features
from lumenboost._data.dataset import Dataset
from lumenboost._data.dense import ArrayFeatures
from lumenboost._data.schema import Schema
from lumenboost._data.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._params import Params
from lumenboost._types import Floats
from lumenboost.auto._cuts import scattered
from lumenboost.auto._folds import FEW_FOLDS, MANY_FOLDS, Blocks, Fold
from lumenboost.auto._model import with_derived_names
from lumenboost.auto._scale import Scale
from lumenboost.auto._statistics import Census, Encoding, Tally, slots_of

MOST_TO_SPLIT = 8  # categories that trees may sort for themselves without fitting noise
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
        self._original = schema
        self._statistics = list(_statistics(rows, schema, targets, blocks, params))
        sizes = [0 if each is None else len(each) for each in schema.categories]
        # The engine needs some column, even if none is of use.
        kept = [index for index, size in enumerate(sizes) if size <= MOST_TO_SPLIT] or [0]
        derived = [column for column, _ in self._statistics]
        self.sources = kept + derived  # the original column behind each of ours
        self.model_schema = with_derived_names(schema, derived)
        self.positions = np.array(kept + list(range(len(sizes), len(sizes) + len(derived))))
        self.is_original = self.positions < len(sizes)
        self.is_categorical = self.model_schema.is_categorical[self.positions]
        self._kept = np.ascontiguousarray(rows.T[kept])
        self._kept[np.array(sizes)[kept] > MOST_TO_SPLIT] = np.nan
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
        teachers = self.blocks.teachers(fold)
        return np.vstack([self._kept, *(each.column(teachers) for _, each in self._statistics)])

    def dataset(self, fold: Fold, columns: Floats) -> Dataset:
        """Return all rows, with weight zero where the fold does not train on them."""
        weights = fold.training[self.blocks.of_row] * weights_of(self.targets)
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
            return bin_features(features, *settings, scattered(cuts, features.n_rows, self._rng))
        return bin_features(features, *settings, cuts) if self._statistics else self._fine

    def encodings(self) -> list[Encoding]:
        """Return the statistics for new rows, from all of the labels."""
        everything = self.blocks.whole().training
        return [Encoding(column, each.table(everything)) for column, each in self._statistics]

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


def weights_of(targets: Targets) -> Floats:
    return np.ones(targets.n_rows, np.float32) if targets.weights is None else targets.weights


def _statistics(
    rows: Floats, schema: Schema, targets: Targets, blocks: Blocks, params: Params
) -> Iterator[tuple[int, Tally | Census]]:
    assert targets.labels is not None
    labels, weights = targets.labels[0].astype(np.float64), weights_of(targets)
    aims = [labels]
    if params.num_class:
        commonest = np.argsort(-np.bincount(labels.astype(np.int64)), kind="stable")
        aims = [labels == code for code in np.sort(commonest[:_MOST_CLASSES])]
    for column, categories in enumerate(schema.categories):
        if categories is not None and len(categories) > MOST_TO_SPLIT:
            slots, n_slots = slots_of(rows[:, column], len(categories)), len(categories) + 1
            tallies = [Tally(slots, n_slots, aim, weights, blocks) for aim in aims]
            if len(categories) > _MOST_UNTESTED:
                tallies = [tally for tally in tallies if tally.is_informative()]
            yield from ((column, tally) for tally in tallies)
            if tallies and not blocks.is_ordered:  # a count would tell rows of their future
                yield column, Census(slots, n_slots, weights)
