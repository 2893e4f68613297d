"""`DataIter`, and the reading of its batches with the `Categories` that fix their codes."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

from lumenboost._data.batches import Batch, first_pass, join_batches, read_batch
from lumenboost._data.dataset import Dataset, Reading
from lumenboost._data.disk.external_memory import PAGE_BYTES, CacheFolder, spill_batches
from lumenboost._data.tables.features import snapshot
from lumenboost._data.tables.fields import FIELDS
from lumenboost._data.tables.from_cuda import DeviceFeatures
from lumenboost._data.tables.schema import Schema, check_size
from lumenboost._errors import XGBoostError, did_you_mean


class Categories:
    """The categories of each feature, from `DMatrix.get_categories` or `Booster.get_categories`.

    Pass it as the `feature_types` of a new matrix to give that matrix the same category codes.
    """

    def __init__(self, schema: Schema, export_to_arrow: bool = False) -> None:
        self._schema = schema
        self._export_to_arrow = export_to_arrow

    def empty(self) -> bool:
        """Tell whether no feature has stored categories."""
        return all(values is None for values in self._schema.categories)

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Return each feature's name with a PyArrow array of its categories, or None."""
        if not self._export_to_arrow:
            raise XGBoostError("to_arrow needs get_categories(export_to_arrow=True).")
        import pyarrow as pa

        names = self._schema.names or map(str, range(self._schema.n_features))
        return [
            (name, None if values is None else pa.array(values))
            for name, values in zip(names, self._schema.categories, strict=True)
        ]


class DataIter(ABC):
    """Subclass this, with `next` and `reset`, to build a matrix from batches of rows.

    Each batch is copied as it is handed over, so its buffers may be reused. Batches may differ in
    their categories and in the order of their named columns. A QuantileDMatrix reads a large
    table several times rather than hold it, so every pass must give the same batches.

    Parameters
    ----------
    cache_prefix
        A folder, or the start of a path, for a matrix larger than memory. A `DMatrix` keeps its
        values there, and an `ExtMemQuantileDMatrix` its bins.
    min_cache_page_bytes
        Batches are joined until a page holds this many bytes of float32 values (64 MiB by default).
        With 0, each batch is a page. It does not affect results.
    release_data, on_host
        Hints for GPUs, on where batches and pages are kept. They do not affect results.
    """

    def __init__(
        self,
        cache_prefix: str | os.PathLike[str] | None = None,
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
    passes = partial(each_batch, iterator, reading)
    if getattr(iterator, "cache_prefix", None) is not None:
        if not keep:
            raise XGBoostError(
                "A QuantileDMatrix stays in memory, so the DataIter's cache_prefix must be None. "
                "To keep the bins on disk, use ExtMemQuantileDMatrix."
            )
        with cache_for(iterator) as (folder, page_bytes):
            return spill_batches(passes(), reading, folder, page_bytes)
    dataset = join_batches(list(passes()) if keep else first_pass(passes), reading)
    if keep and not isinstance(dataset.features, DeviceFeatures):
        dataset.features = snapshot(dataset.features, reading.n_threads)
    return dataset


@contextmanager
def cache_for(iterator: DataIter) -> Iterator[tuple[CacheFolder, int]]:
    """Yield a new folder and the least size of a page. After a failure, no file is left."""
    page_bytes = getattr(iterator, "min_cache_page_bytes", None)
    if page_bytes is not None and not (isinstance(page_bytes, Integral) and int(page_bytes) >= 0):
        raise XGBoostError(f"min_cache_page_bytes must be 0 or more, not {page_bytes!r}.")
    folder = CacheFolder(getattr(iterator, "cache_prefix", None))
    try:
        yield folder, PAGE_BYTES if page_bytes is None else int(page_bytes)
    except BaseException:
        folder.remove()
        raise


def each_batch(iterator: DataIter, reading: Reading) -> Iterator[Batch]:
    """Make one pass over the iterator, leaving it reset."""
    handed: list[Batch] = []

    def input_data(
        *, data: Any, feature_names: Any = None, feature_types: Any = None, **fields: Any
    ) -> None:
        for name in fields.keys() - FIELDS:
            raise TypeError(f"input_data takes no argument {name!r}.{did_you_mean(name, FIELDS)}")
        handed.append(read_batch(data, fields, _reading_for(reading, feature_names, feature_types)))

    n_rows = 0
    iterator.reset()
    try:
        while iterator.next(input_data):
            if len(handed) != 1:
                raise XGBoostError(
                    f"DataIter.next returned True after calling input_data {len(handed)} times; "
                    "it must call it once for each batch."
                )
            n_rows += handed[0].dataset.n_rows
            check_size(n_rows, subject="So far the DataIter")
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
