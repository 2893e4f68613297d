"""DataIter: data that arrives batch by batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from lumenboost._data.batches import Batch, join_batches, read_batch
from lumenboost._data.build import Reading
from lumenboost._data.dataset import Dataset
from lumenboost._data.dense import snapshot
from lumenboost._data.features import DenseFeatures
from lumenboost._data.fields import FIELDS
from lumenboost._data.replay import first_pass
from lumenboost._errors import XGBoostError, did_you_mean
from lumenboost.core._matrix_categories import Categories


class DataIter(ABC):
    """Subclass this, with `next` and `reset`, to build a matrix from batches of rows.

    Each batch is copied as it is handed over, so its buffers may be reused. Batches may differ in
    their categories and in the order of their named columns. A QuantileDMatrix reads a large
    table several times rather than hold it, so every pass must give the same batches.

    Parameters
    ----------
    cache_prefix
        Where to keep pages on disk. External memory is not available, so this must be None.
    release_data, on_host, min_cache_page_bytes
        Hints on where batches and pages are kept. They do not affect results.
    """

    def __init__(
        self,
        cache_prefix: str | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix = cache_prefix
        self.on_host = on_host
        self.min_cache_page_bytes = min_cache_page_bytes
        self._release = release_data

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable) -> bool:
        """Pass the next batch to `input_data` and return True, or return False at the end.

        `input_data` takes keywords: `data`, and any of those of `DMatrix.set_info`.
        """


def read_batches(iterator: DataIter, reading: Reading, keep: bool) -> Dataset:
    """Join the batches. Unless they are to be kept, large ones are read again as needed."""
    if getattr(iterator, "cache_prefix", None) is not None:
        raise XGBoostError(
            "External memory is not available. Leave cache_prefix at None, and pass the iterator "
            "to QuantileDMatrix."
        )
    passes = partial(each_batch, iterator, reading)
    dataset = join_batches(list(passes()) if keep else first_pass(passes), reading)
    if keep and isinstance(dataset.features, DenseFeatures):
        dataset.features = snapshot(dataset.features, reading.n_threads)
    return dataset


def each_batch(iterator: DataIter, reading: Reading) -> Iterator[Batch]:
    """Make one pass over the iterator, leaving it reset."""
    handed: list[Batch] = []

    def input_data(
        *, data: Any, feature_names: Any = None, feature_types: Any = None, **fields: Any
    ) -> None:
        for name in fields.keys() - FIELDS:
            raise TypeError(f"input_data takes no argument {name!r}.{did_you_mean(name, FIELDS)}")
        handed.append(read_batch(data, fields, _reading_for(reading, feature_names, feature_types)))

    iterator.reset()
    try:
        while iterator.next(input_data):
            if len(handed) != 1:
                raise XGBoostError(
                    f"DataIter.next returned True after calling input_data {len(handed)} times; "
                    "it must call it once for each batch."
                )
            yield handed.pop()
        if handed:
            raise XGBoostError(
                "DataIter.next called input_data but did not return True, so that batch would be "
                "lost. Return True after every batch, and False once there are no more."
            )
    finally:
        iterator.reset()


def _reading_for(reading: Reading, names: Any, types: Any) -> Reading:
    if names is not None:
        reading = replace(reading, names=names)
    if not isinstance(types, Categories):
        return reading if types is None else replace(reading, types=types)
    if reading.reference is None and not types.empty():
        return replace(reading, reference=types._schema)
    return reading
