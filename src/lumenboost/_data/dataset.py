"""A table ready for training or prediction: what stands behind a DMatrix."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from lumenboost._data.adapters import check_bare_numbers
from lumenboost._data.binning import Binned
from lumenboost._data.checks import check_category_codes
from lumenboost._data.columns import Column, Exact, Levels, Numbers, empty_column, take_rows
from lumenboost._data.cuts import Cuts
from lumenboost._data.dense import ArrayFeatures
from lumenboost._data.encoding import encode_column_views, match_columns, match_open_ended
from lumenboost._data.features import DenseFeatures, Features, SparseFeatures
from lumenboost._data.page_store import PagedBins, Paging
from lumenboost._data.pieces import piecewise, read_run
from lumenboost._data.schema import Schema
from lumenboost._data.sparse import CsrFeatures, compress, select_columns, select_rows
from lumenboost._data.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._types import Longs

_COUNTED_CELLS = 1 << 22


@dataclass(frozen=True)
class Provenance:
    """What the source knew and float32 features do not, kept to re-encode them for a model."""

    # Times and large numbers, unrounded.
    exact: Mapping[int, Exact] = field(default_factory=dict)
    # Columns whose categories were found in the data, so that their codes are our own invention.
    inferred: frozenset[int] = frozenset()
    # Whether the columns had types. In a bare array, categories are given by their codes.
    typed: bool = False
    # Whether columns that it lacks may merely be empty: the last ones of a LIBSVM file, one after
    # the comma that ends each line of a CSV file, or any key that no dict has.
    open_ended: bool = False

    def moved(self, positions: Sequence[int], schema: Schema) -> "Provenance":
        """Describe the columns at `positions`, once they have been encoded under `schema`."""
        exact = {
            index: self.exact[position]
            for index, position in enumerate(positions)
            if position in self.exact and schema.categories[index] is None
        }
        inferred = frozenset(i for i, at in enumerate(positions) if at in self.inferred)
        return replace(self, exact=exact, inferred=inferred)

    def of_rows(self, rows: Longs | slice) -> "Provenance":
        return replace(self, exact={i: take_rows(c, rows) for i, c in self.exact.items()})


@dataclass(eq=False)
class Dataset:
    """Features, their schema, and the targets."""

    features: Features
    schema: Schema
    given: Targets  # as the user set them; the engine reads `targets`
    missing: float = math.nan
    was_sparse: bool = False
    n_threads: int = 1
    provenance: Provenance = field(default_factory=Provenance)
    binned: Binned | PagedBins | None = None  # only in a QuantileDMatrix
    paging: Paging | None = None  # only in external memory
    cache: dict[Any, Any] = field(default_factory=dict)  # for whatever is made from the features

    _settled: tuple[Targets, Targets] | None = field(default=None, init=False)
    _aligned: tuple[Schema, Schema, bool, "Dataset | None"] | None = field(default=None, init=False)

    @property
    def n_rows(self) -> int:
        return self.features.n_rows

    @property
    def targets(self) -> Targets:
        """The targets, checked against each other. The same object until one of them changes."""
        given, settled = self.given, self._settled
        if settled is None or settled[0] is not given:
            settled = self._settled = given, given.settled()
        return settled[1]

    @targets.setter
    def targets(self, targets: Targets) -> None:
        self.given = targets

    @property
    def cuts(self) -> Cuts | None:
        """A QuantileDMatrix's cuts, or those of the last training, or None."""
        binned = self.binned or self.cache.get("binned", (None, None))[1]
        return None if binned is None else binned.cuts

    def set_schema(self, schema: Schema) -> None:
        """Rename or retype the features."""
        if not np.array_equal(schema.is_categorical, self.schema.is_categorical):
            if self.binned is not None:
                raise XGBoostError(
                    "feature_types cannot change which features of a QuantileDMatrix are "
                    "categorical, since they are binned already. Pass them to the constructor."
                )
            self.cache = {}
        self.schema = schema

    def check_codes(self) -> None:
        """Refuse categorical values that cannot be binned. (Prediction accepts any number.)"""
        if self.binned is None and "codes checked" not in self.cache:
            schema = self.schema
            coded = [
                schema.categories[i] is not None for i in np.flatnonzero(schema.is_categorical)
            ]
            are_our_own = self.provenance.typed and all(coded)
            if not are_our_own:
                for first_row, run in self._runs() if coded else ():
                    check_category_codes(run, schema, first_row)
            self.cache["codes checked"] = True

    def _runs(self) -> Iterator[tuple[int, Features]]:
        """Yield each first row and run of rows, in sizes that memory can hold."""
        if self.paging is None:
            yield 0, self.features
        else:
            for start, stop in pairwise(self.paging.starts):
                yield start, read_run(self.features, start, stop)

    def features_for(self, model_schema: Schema, validate: bool = True) -> Features:
        """Return the features as that model reads them: columns by name, categories by value."""
        return (self._alignment(model_schema, validate) or self).features

    def aligned_with(self, model_schema: Schema, validate: bool = True) -> "Dataset":
        """Return a dataset with `features_for(model_schema)`: this one, if nothing differs."""
        aligned = self._alignment(model_schema, validate)
        if aligned is None:
            return self
        if aligned.cache.get("targets from") is not self.given:
            weights = self.given.feature_weights
            if weights is not None:
                padded = np.pad(weights, (0, model_schema.n_features), constant_values=1)
                weights = padded[list(self._positions(model_schema, validate))]
            aligned.given = replace(self.given, feature_weights=weights)
            aligned.cache["targets from"] = self.given
        return aligned

    def _alignment(self, schema: Schema, validate: bool) -> "Dataset | None":
        if schema is self.schema:
            return None
        last = self._aligned
        if last is None or last[:3] != (schema, self.schema, validate):
            features = self._conformed(schema, validate)
            aligned = None
            if features is not self.features:
                provenance = self.provenance.moved(self._positions(schema, validate), schema)
                aligned = replace(
                    self,
                    features=features,
                    schema=schema,
                    provenance=provenance,
                    binned=None,
                    cache={},
                )
            last = self._aligned = schema, self.schema, validate, aligned
        return last[3]

    def _positions(self, schema: Schema, validate: bool) -> Sequence[int]:
        own = self.schema
        if validate and schema.names and own.names is None:
            raise XGBoostError(
                f"The training data had feature names ({', '.join(schema.names[:3])}, ...), but "
                "this data has none. Set its feature_names, or pass validate_features=False."
            )
        if self.provenance.open_ended and self.provenance.typed:
            if own.names is not None:
                return match_open_ended(own.names, schema)
        elif self.provenance.open_ended and own.names is None:
            n_lacking = schema.n_features - own.n_features
            if n_lacking > 0 if self.was_sparse else n_lacking == 1:
                return range(schema.n_features)
        return match_columns(own.names, own.n_features, schema, validate)

    def _conformed(self, schema: Schema, validate: bool) -> Features:
        features, positions = self.features, self._positions(schema, validate)
        in_place = isinstance(positions, range)
        if not self.provenance.typed:
            check_bare_numbers(schema, are_codes=bool(self.schema.is_categorical.any()))
        if self.paging is not None:
            differs = not in_place or self._differing(schema, positions)
            return self._conformed_by_page(schema, validate) if differs else features
        if isinstance(features, SparseFeatures) and not self.provenance.typed:
            if not in_place:
                return select_columns(features, positions)
            as_wide = features.n_columns == schema.n_features
            return features if as_wide else CsrFeatures(compress(features), schema.n_features)
        differing = self._differing(schema, positions)
        if in_place and not differing and features.n_columns == schema.n_features:
            return features
        sources = {index: self.source_column(positions[index]) for index in differing}
        numbers = [
            self.column(at) if at < features.n_columns else empty_column(self.n_rows).values
            for at in positions
        ]
        return encode_column_views(numbers, sources, self.n_rows, schema, self.n_threads)

    def _conformed_by_page(self, schema: Schema, validate: bool) -> Features:
        assert self.paging is not None
        features, starts, own_schema = self.features, self.paging.starts, self.schema
        provenance, n_threads = self.provenance, self.n_threads

        @lru_cache(1)
        def fetch(index: int) -> Features:
            run = read_run(features, starts[index], starts[index + 1])
            sources = provenance.of_rows(slice(starts[index], starts[index + 1]))
            page = Dataset(
                run, own_schema, Targets(run.n_rows), n_threads=n_threads, provenance=sources
            )
            return page.features_for(schema, validate)

        return piecewise(starts, schema.n_features, fetch, isinstance(features, SparseFeatures))

    def _differing(self, schema: Schema, positions: Sequence[int]) -> list[int]:
        own = self.schema
        if not self.provenance.typed or not (own.encoded or schema.encoded):
            return []
        present = ((index, at) for index, at in enumerate(positions) if at < own.n_features)
        return [index for index, at in present if not schema.encodes_like(index, own, at)]

    def fills(self, model_schema: Schema) -> dict[int, int]:
        """Return where this table has values for the columns that a model has only seen empty."""
        own = self.schema
        if not (model_schema.blank and self.provenance.typed):
            return {}
        positions = self._positions(model_schema, True)
        places = ((index, positions[index]) for index in model_schema.blank)
        return {index: at for index, at in places if at < own.n_features and at not in own.blank}

    def column(self, index: int) -> np.ndarray:
        """Return one feature's float32 values."""
        features = self.features
        if isinstance(features, ArrayFeatures) and self.binned is None:
            return features.array[:, index]
        if isinstance(features, DenseFeatures):
            return features.columns(index, index + 1)[0]
        starts, columns, values = compress(features)
        entries = np.flatnonzero(columns == index)
        numbers = np.full(self.n_rows, np.nan, dtype=np.float32)
        numbers[np.searchsorted(starts, entries, side="right") - 1] = values[entries]
        return numbers

    def source_column(self, index: int) -> Column:
        """Recover a column as its source had it."""
        if (exact := self.provenance.exact.get(index)) is not None:
            return exact
        numbers, levels = self.column(index), self.schema.categories[index]
        if levels is None:
            absent = np.isnan(numbers)
            is_flag = self.schema.types is not None and self.schema.types[index] == "i"
            if is_flag and np.isin(numbers[~absent], (0, 1)).all():
                return Numbers(numbers == 1, absent)
            return Numbers(numbers)
        codes = np.nan_to_num(numbers, nan=-1).astype(np.int32)
        return Levels(codes, levels, declared=index not in self.provenance.inferred)

    def take(self, rows: Longs) -> "Dataset":
        """Return a dataset of some rows, which must be in range. Groups are dropped."""
        features: Features
        if isinstance(self.features, SparseFeatures):
            features = select_rows(self.features, rows)
        else:
            assert isinstance(self.features, ArrayFeatures)
            features = ArrayFeatures(self.features.array[rows], n_threads=self.n_threads)
        targets, provenance = self.given.take(rows), self.provenance.of_rows(rows)
        return replace(self, features=features, given=targets, provenance=provenance, cache={})

    def count_present(self) -> int:
        features = self.features
        if self.binned is not None:
            return int(self.binned.n_present)
        if not isinstance(features, DenseFeatures):
            return sum(len(compress(run).values) for _, run in self._runs())
        step = max(1, _COUNTED_CELLS // max(1, features.n_columns))
        blocks = (features.rows(start, start + step) for start in range(0, self.n_rows, step))
        return sum(int(np.count_nonzero(block == block)) for block in blocks)
