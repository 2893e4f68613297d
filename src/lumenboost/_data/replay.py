"""Let go of batches that can be read again, so that a large table is never in memory whole."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import TypeAlias

from lumenboost._data.batches import Batch
from lumenboost._data.checksums import checksum
from lumenboost._data.dataset import Dataset
from lumenboost._data.dense import ArrayFeatures
from lumenboost._data.features import Features
from lumenboost._data.pieces import piecewise
from lumenboost._data.schema import Schema
from lumenboost._data.sparse import compress
from lumenboost._errors import XGBoostError

# Starts a new pass over all the batches.
Passes: TypeAlias = Callable[[], Iterator[Batch]]

# Binning makes several passes, so batches are kept up to this size. It does not change results.
KEPT_BYTES = 1 << 28


def first_pass(passes: Passes) -> list[Batch]:
    """Return every batch. The features of the later dense ones are fetched again when read."""
    replay, batches, n_bytes = Replay(passes), [], 0
    for number, batch in enumerate(passes()):
        if isinstance(features := batch.dataset.features, ArrayFeatures):
            n_bytes += features.array.nbytes
            if n_bytes > KEPT_BYTES:
                batch = replay.release(number, batch)
        batches.append(batch)
    return batches


class Replay:
    """A position in a later pass. It holds one batch, and is cheap to move only forwards."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes
        self._fingerprints: dict[int, tuple[int, ...]] = {}  # each begins with the number of rows
        self._rest: Iterator[tuple[int, Batch]] = iter(())
        self._current: tuple[int, Dataset] | None = None

    def release(self, number: int, batch: Batch) -> Batch:
        """Drop one dense batch's features, to be fetched again when they are read."""
        dataset = batch.dataset
        shape = (0, dataset.n_rows), dataset.schema.n_features
        self._fingerprints[number] = _fingerprint(batch)
        dataset.features = piecewise(*shape, lambda _: self._fetch(number).features, False)

        def features_for(schema: Schema) -> Features:
            return piecewise(*shape, lambda _: self._fetch(number).features_for(schema), False)

        return batch._replace(features_for=features_for)

    def record(self) -> Iterator[Batch]:
        """Make the first pass, noting what every later one must repeat."""
        for number, batch in enumerate(self._passes()):
            self._fingerprints[number] = _fingerprint(batch)
            yield batch

    def table(self, schema: Schema, is_sparse: bool) -> Features:
        """Return the rows of all the recorded batches."""
        sizes = {number: own[0] for number, own in self._fingerprints.items() if own[0]} or {0: 0}
        numbers, starts = list(sizes), [0, *accumulate(sizes.values())]

        def fetch(index: int) -> Features:
            return self._fetch(numbers[index]).features_for(schema)

        return piecewise(starts, schema.n_features, fetch, is_sparse)

    def finish(self) -> None:
        """Run a later pass to its end, which must be where the first pass ended."""
        self._fetch(len(self._fingerprints) - 1)
        for number, _ in self._rest:
            raise _changed(number)

    def _fetch(self, number: int) -> Dataset:
        if self._current is not None and self._current[0] == number:
            return self._current[1]
        if self._current is None or self._current[0] > number:
            self._rest = enumerate(self._passes())
        self._current = None
        for at, batch in self._rest:
            if at in self._fingerprints and _fingerprint(batch) != self._fingerprints[at]:
                raise _changed(at)
            if at == number:
                self._current = number, batch.dataset
                return batch.dataset
        raise _changed(number)


def _changed(number: int) -> XGBoostError:
    return XGBoostError(
        f"The DataIter did not give the same batch {number} after reset(). It is read "
        "several times, and must give the same rows in the same order each time."
    )


def _fingerprint(batch: Batch) -> tuple[int, ...]:
    features, schema = batch.dataset.features, batch.dataset.schema
    values = (features.array,) if isinstance(features, ArrayFeatures) else compress(features)
    fields = [field for field in batch.fields.values() if not field.dtype.hasobject]
    categories = tuple(tuple(own.tolist()) for own in schema.categories if own is not None)
    meaning = hash((schema.names, categories, tuple(schema.clocks.items())))
    return features.n_rows, features.n_columns, meaning, checksum(*values, *fields)
