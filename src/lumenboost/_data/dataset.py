"""A table ready for training or prediction: what stands behind a DMatrix.

`build_dataset` makes one from what a user passed. It is *aligned* with a model's schema when the
two differ, binned for training, and *quantized* if only its bins are to be kept.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np

from lumenboost._data.bins.binning import Binner, Bins
from lumenboost._data.bins.cuts import Cuts, reweighted_cuts
from lumenboost._data.bins.pages import Paging
from lumenboost._data.bins.sorted_columns import sort_columns
from lumenboost._data.tables.adapters import check_bare_numbers, conform, open_table
from lumenboost._data.tables.checks import (
    check_category_codes,
    inspect_features,
    inspect_numbers,
    large_sparse_columns,
    warn_of_merging,
)
from lumenboost._data.tables.columns import (
    Column,
    Exact,
    Frame,
    Levels,
    Numbers,
    empty_column,
    is_empty,
    take_rows,
)
from lumenboost._data.tables.encoding import (
    encode_column_views,
    encode_columns,
    infer_schema,
    match_columns,
    match_frame,
    match_open_ended,
    read_columns,
)
from lumenboost._data.tables.features import (
    ArrayFeatures,
    CsrFeatures,
    DenseFeatures,
    Features,
    SparseFeatures,
    chunked,
    compress,
    select_columns,
    select_rows,
    slice_rows,
    snapshot,
)
from lumenboost._data.tables.fields import with_fields
from lumenboost._data.tables.from_cuda import DeviceFeatures
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.targets import Targets
from lumenboost._data.tables.times import Times
from lumenboost._errors import XGBoostError
from lumenboost._runtime.communicator import current_communicator
from lumenboost._types import Floats, Longs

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
    binned: Bins | None = None  # only in a QuantileDMatrix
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
        *_, trained_on = self.cache.get("shard", (self,))
        binned = self.binned or trained_on.cache.get("binned", (None, None))[1]
        return None if binned is None else binned.cuts

    def set_fields(self, fields: Mapping[str, Any]) -> None:
        """Set labels, weights and the like, by argument name."""
        self.given = with_fields(self.given, fields, self.schema.n_features)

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

    def require_values(self) -> None:
        """Refuse bins alone. Splits cannot tell a value from its bin's edge, but slopes can."""
        if self.binned is not None:
            raise XGBoostError(
                "Linear leaves (linear_tree) need the features' values, and a QuantileDMatrix "
                "keeps only their bins. Use a DMatrix: given a DataIter with a cache_prefix, it "
                "stays on disk. With Dask, use a DaskDMatrix."
            )

    def _runs(self) -> Iterator[tuple[int, Features]]:
        """Yield each first row and run of rows, in sizes that memory can hold."""
        if self.paging is None:
            yield 0, self.features
        else:
            for start, stop in pairwise(self.paging.starts):
                yield start, slice_rows(self.features, start, stop)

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
            run = slice_rows(features, starts[index], starts[index + 1])
            sources = provenance.of_rows(slice(starts[index], starts[index + 1]))
            page = Dataset(
                run, own_schema, Targets(run.n_rows), n_threads=n_threads, provenance=sources
            )
            return page.features_for(schema, validate)

        return chunked(starts, schema.n_features, fetch, isinstance(features, SparseFeatures))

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

    def source_columns(
        self, model_schema: Schema, features: Iterable[int], validate: bool = True
    ) -> dict[int, Column]:
        """Recover the columns that stand for some of a model's features."""
        positions, width = self._positions(model_schema, validate), self.schema.n_features
        return {
            index: self.source_column(at) if at < width else empty_column(self.n_rows)
            for index, at in ((index, positions[index]) for index in features)
        }

    def take(self, rows: Longs) -> "Dataset":
        """Return a dataset of some rows, which must be in range. Groups are dropped."""
        features: Features
        if isinstance(self.features, SparseFeatures):
            features = select_rows(self.features, rows)
        else:
            assert isinstance(self.features, ArrayFeatures | DeviceFeatures)
            taken = self.features.array[rows]
            is_here = isinstance(taken, np.ndarray)
            features = (
                ArrayFeatures(taken, n_threads=self.n_threads) if is_here else DeviceFeatures(taken)
            )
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


@dataclass(frozen=True)
class Reading:
    """How to read a table."""

    missing: float
    n_threads: int
    names: Iterable[str] | None = None
    types: Iterable[str] | None = None
    enable_categorical: bool = True
    reference: Schema | None = None  # a schema to follow, rather than finding one in the data

    def dataset(self, features: Features, schema: Schema, provenance: Provenance) -> Dataset:
        """Return what was read as a dataset, with no targets yet."""
        given, was_sparse = Targets(features.n_rows), isinstance(features, SparseFeatures)
        return Dataset(
            features, schema, given, self.missing, was_sparse, self.n_threads, provenance
        )


def build_dataset(data: Any, reading: Reading, *, copy: bool, in_parts: bool = False) -> Dataset:
    """Read and check a table. Without `copy`, the result still looks at the user's memory.

    `in_parts` marks one batch of several, whose loss of precision is judged when they are joined.
    """
    reference = reading.reference
    text_allowed = bool(reference and reference.encoded)
    table = open_table(
        data, reading.missing, reading.n_threads, text_allowed=text_allowed, copy=copy
    )
    if isinstance(table, Frame):
        features, schema, provenance = _read_frame(table, reading)
        roundable: Iterable[tuple[int, Exact]] = provenance.exact.items()
    else:
        features, schema = _read_numbers(table, reading)
        # Taken one at a time and then dropped, since every column of an array might be large.
        roundable = inspect_features(features, schema)
        provenance = Provenance(dict(roundable) if in_parts else {})
    if isinstance(features, SparseFeatures):
        roundable = chain(roundable, large_sparse_columns(data, features))
    elif in_parts:
        roundable = ()
    # Data that follows a schema is not trained on alone, but must still be checked for infinities.
    warn_of_merging((column for column in roundable if reference is None), schema)
    if copy and isinstance(features, DeviceFeatures):
        features = DeviceFeatures.joined([features])
    elif copy:
        features = snapshot(features, reading.n_threads)
    return reading.dataset(features, schema, provenance)


def _read_numbers(features: Features, reading: Reading) -> tuple[Features, Schema]:
    schema = Schema(features.n_columns).with_names(reading.names).with_types(reading.types)
    reference = reading.reference
    if reference is None:
        return features, schema
    positions = match_columns(schema.names, schema.n_features, reference, by_name=True)
    if not isinstance(positions, range):
        if isinstance(features, ArrayFeatures):
            absent = None if features.absent is None else features.absent[:, positions]
            array = features.array[:, positions]
            features = ArrayFeatures(array, features.missing, features.n_threads, absent)
        elif isinstance(features, DeviceFeatures):
            features = DeviceFeatures(features.array[:, list(positions)], features.missing)
        else:
            assert isinstance(features, SparseFeatures)
            features = select_columns(features, positions)
    _check_types_agree(reading, positions, reference, schema.n_features)
    features = conform(features, reference, False, reading.missing, reading.n_threads)
    return features, _named(reference, schema.names)


def _read_frame(frame: Frame, reading: Reading) -> tuple[Features, Schema, Provenance]:
    names, reference = frame.names, reading.reference
    if reading.names is not None:
        names = Schema(frame.n_columns).with_names(reading.names).names
    if reference is None:
        columns = read_columns(frame, range(frame.n_columns))
        if not reading.enable_categorical:
            _refuse_categories(Schema(frame.n_columns, names), columns)
        schema = infer_schema(names, columns)
        schema = schema if reading.types is None else schema.with_types(reading.types)
        in_place = True
    else:
        positions = match_frame(frame, names, reference, by_name=True)
        _check_types_agree(reading, positions, reference, frame.n_columns)
        columns, schema = read_columns(frame, positions), _named(reference, names)
        in_place = isinstance(positions, range)
        _warn_of_unread_times(columns, schema)
    features: Features
    if frame.block is not None and in_place and not schema.encoded:
        features = ArrayFeatures(frame.block, reading.missing, reading.n_threads)
        exact: Mapping[int, Exact] = dict(inspect_features(features, schema))
    else:
        features = encode_columns(columns, frame.n_rows, schema, reading.missing, reading.n_threads)
        exact = dict(_inspect_columns(columns, schema, reading))
    inferred = (i for i, c in enumerate(columns) if isinstance(c, Levels) and not c.declared)
    return features, schema, Provenance(exact, frozenset(inferred), True, frame.open_ended)


def _inspect_columns(
    columns: Sequence[Column], schema: Schema, reading: Reading
) -> Iterator[tuple[int, Exact]]:
    for index, column in enumerate(columns):
        if isinstance(column, Times) and index in schema.clocks:
            yield index, column._replace(values=column.values.copy())
        elif isinstance(column, Numbers) and index not in schema.encoded:
            large = inspect_numbers(column, schema, index, reading.missing, reading.n_threads)
            if large is not None:
                yield index, large


def _warn_of_unread_times(columns: Sequence[Column], reference: Schema) -> None:
    """The matrix may be for further training, which could have learned from them."""
    for index in sorted(reference.blank - reference.encoded):
        if isinstance(columns[index], Times) and not is_empty(columns[index]):
            reference.warn_once(
                f"The {reference.describe(index)} was empty in the data that ref or feature_types "
                "came from, so its times count as missing. To train on them, pass neither."
            )


def _named(reference: Schema, names: tuple[str, ...] | None) -> Schema:
    return replace(reference, names=names) if names and not reference.names else reference


def _check_types_agree(
    reading: Reading, positions: Sequence[int], reference: Schema, n_columns: int
) -> None:
    if reading.types is not None:
        places = np.array(positions, dtype=np.int64)
        declared = np.append(Schema(n_columns).with_types(reading.types).is_categorical, False)
        if (differs := (declared[places] != reference.is_categorical) & (places < n_columns)).any():
            raise XGBoostError(
                f"feature_types and ref disagree on whether "
                f"{reference.describe(int(differs.argmax()))} is categorical."
            )


def _refuse_categories(schema: Schema, columns: Sequence[Column]) -> None:
    for index, column in enumerate(columns):
        if isinstance(column, Levels):
            raise XGBoostError(
                f"The {schema.describe(index)} holds text or categories, but enable_categorical "
                "is False. Leave it at True, or turn the column into numbers."
            )


# Bins a dataset on a GPU, given `max_bin` and perhaps the cuts.
BinElsewhere: TypeAlias = Callable[[Dataset, int, Cuts | None], Bins]


def is_whole_in_memory(dataset: Dataset) -> bool:
    return dataset.paging is None and current_communicator().size == 1


def bin_dataset(
    dataset: Dataset, max_bin: int, n_threads: int, elsewhere: BinElsewhere | None = None
) -> Bins:
    """Bin under the dataset's own weights. The result is kept for the next training."""
    weights = dataset.targets.weights
    made_for, binned = dataset.cache.get("binned", (None, None))
    if made_for is None or made_for[0] != max_bin or made_for[1] is not weights:
        if elsewhere is None:
            binner = _planned(dataset, max_bin, dataset.targets.row_weights(), n_threads)
            binned = binner.code(dataset.features)
        else:
            dataset.check_codes()
            binned = elsewhere(dataset, max_bin, None)
        dataset.cache["binned"] = (max_bin, weights), binned
    return binned


def bin_reweighted(dataset: Dataset, max_bin: int, weights: Floats, n_threads: int) -> Bins:
    """Bin under weights that change from tree to tree. In memory, columns are sorted only once."""
    cuts = None
    if is_whole_in_memory(dataset):
        dataset.check_codes()
        if "sorted columns" not in dataset.cache:
            dataset.cache["sorted columns"] = sort_columns(dataset.features, n_threads)
        columns, is_categorical = dataset.cache["sorted columns"], dataset.schema.is_categorical
        cuts = reweighted_cuts(columns, weights, is_categorical, max_bin, n_threads)
    return _planned(dataset, max_bin, weights, n_threads, cuts).code(dataset.features)


def quantize(
    dataset: Dataset,
    max_bin: int,
    reference: Dataset | None = None,
    again: Features | None = None,
    elsewhere: BinElsewhere | None = None,
) -> None:
    """Bin the features, with the reference's cuts or their own, and let go of the raw values.

    Given the same rows `again`, those are coded. The raw values on disk can then be removed before
    the first page is written.
    """
    cuts = None if reference is None else _cuts_of(reference, max_bin)
    if elsewhere is None:
        binner = _planned(dataset, max_bin, dataset.targets.row_weights(), dataset.n_threads, cuts)
        dataset.features = again or dataset.features
        binned = binner.code(dataset.features)
    else:
        dataset.check_codes()
        binned = elsewhere(dataset, max_bin, cuts)
    times = {i: c for i, c in dataset.provenance.exact.items() if isinstance(c, Times)}
    dataset.provenance = replace(dataset.provenance, exact=times)
    dataset.binned, dataset.features = binned, binned.decoded()


def _cuts_of(dataset: Dataset, max_bin: int) -> Cuts:
    weights = dataset.targets.row_weights()
    return (dataset.binned or _planned(dataset, max_bin, weights, dataset.n_threads)).cuts


def _planned(
    dataset: Dataset, max_bin: int, weights: Floats | None, n_threads: int, cuts: Cuts | None = None
) -> Binner:
    dataset.check_codes()
    binner = Binner(n_threads, dataset.paging, current_communicator())
    binner.plan(dataset.features, dataset.schema.is_categorical, max_bin, weights, cuts)
    return binner
