"""Let go of batches that can be read again, so that a large table is never in memory whole."""

import zlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

from lumenboost._data.batches import Batch
from lumenboost._data.dataset import Dataset
from lumenboost._data.dense import ArrayFeatures, LazyFeatures
from lumenboost._data.features import Features
from lumenboost._data.schema import Schema
from lumenboost._errors import XGBoostError

# Starts a new pass over all the batches.
Passes: TypeAlias = Callable[[], Iterator[Batch]]

# Binning makes several passes, so batches are kept up to this size. It does not change results.
KEPT_BYTES = 1 << 28


def first_pass(passes: Passes) -> list[Batch]:
    """Return every batch. The features of the later dense ones are fetched again when read."""
    replay, batches, n_bytes = _Replay(passes), [], 0
    for number, batch in enumerate(passes()):
        if isinstance(features := batch.dataset.features, ArrayFeatures):
            n_bytes += features.array.nbytes
            if n_bytes > KEPT_BYTES:
                batch = replay.release(number, batch)
        batches.append(batch)
    return batches


class _Replay:
    """A position in a later pass. It holds one batch, and is cheap to move only forwards."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes
        self._fingerprints: dict[int, tuple] = {}
        self._rest: Iterator[tuple[int, Batch]] = iter(())
        self._current: tuple[int, Dataset] | None = None

    def release(self, number: int, batch: Batch) -> Batch:
        dataset = batch.dataset
        shape = dataset.n_rows, dataset.schema.n_features
        self._fingerprints[number] = _fingerprint(dataset)
        dataset.features = LazyFeatures(*shape, lambda: self._fetch(number).features)

        def features_for(schema: Schema) -> Features:
            return LazyFeatures(*shape, lambda: self._fetch(number).features_for(schema))

        return batch._replace(features_for=features_for)

    def _fetch(self, number: int) -> Dataset:
        if self._current is not None and self._current[0] == number:
            return self._current[1]
        if self._current is None or self._current[0] > number:
            self._rest = enumerate(self._passes())
        dataset = next((batch.dataset for at, batch in self._rest if at == number), None)
        if dataset is None or _fingerprint(dataset) != self._fingerprints[number]:
            raise XGBoostError(
                f"The DataIter did not give the same batch {number} after reset(). It is read "
                "several times, and must give the same rows in the same order each time."
            )
        self._current = number, dataset
        return dataset


def _fingerprint(dataset: Dataset) -> tuple:
    features = dataset.features
    if not isinstance(features, ArrayFeatures):
        return ()
    return features.array.shape, zlib.crc32(features.array.ravel(order="K").data)
