"""External memory: a table's values and pages on disk, with only its labels and the like in memory.

Batches are *spilled* as they arrive. Binning reads them back, and writes pages to a `PageStore`,
which training reads in *sweeps*. Both lie in cache files, which last for as long as something
refers to them and are mapped into memory when read.
"""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.batches import Batch, checksum, join_batches
from lumenboost._data.bins.pages import DensePage, Need, Page, Paging
from lumenboost._data.dataset import Dataset, Reading
from lumenboost._data.tables.checks import warn_of_merging
from lumenboost._data.tables.features import (
    ArrayFeatures,
    CsrFeatures,
    DenseFeatures,
    Features,
    SparseFeatures,
    SparseRows,
    chunked,
    compress,
)
from lumenboost._data.tables.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._paths import accessing
from lumenboost._runtime.arrays import CACHE_LINE
from lumenboost._runtime.threads import ThreadPool
from lumenboost._types import Bytes

# Every page costs each level of a tree a fixed time, so small batches are joined up to this many
# bytes of float32 values. It does not change results.
PAGE_BYTES = 64 << 20
_VALUE_BYTES = 4


_Arrays: TypeAlias = Mapping[str, NDArray[Any]]

# A file is checked when first read, whenever the system says that it changed, and this often.
_READS_PER_CHECK = 128


def spill_batches(
    batches: Iterable[Batch], reading: Reading, folder: CacheFolder, page_bytes: int
) -> Dataset:
    """Return the dataset that the batches make together, with its values on disk."""
    spilled: list[Batch] = []
    sizes = []
    for batch in batches:
        if n_rows := batch.dataset.n_rows:
            is_sparse, n_columns = batch.dataset.was_sparse, batch.dataset.schema.n_features
            n_values = batch.dataset.count_present() if is_sparse else n_rows * n_columns
            sizes.append((n_rows, _VALUE_BYTES * n_values))
        _forget_large_floats(batch.dataset, warn=not spilled and reading.reference is None)
        spilled.append(_spill(batch, folder))
    dataset = join_batches(spilled, reading, lazily=True)
    dataset.paging = Paging(_page_starts(sizes, page_bytes), partial(PageStore, folder))
    return dataset


def _page_starts(sizes: Sequence[tuple[int, int]], page_bytes: int) -> list[int]:
    starts, n_rows, filled = [0], 0, 0
    for batch_rows, batch_bytes in sizes:
        if n_rows and filled >= page_bytes:
            starts.append(n_rows)
            filled = 0
        n_rows += batch_rows
        filled += batch_bytes
    return [*starts, n_rows]


def _forget_large_floats(dataset: Dataset, warn: bool) -> None:
    """Unrounded copies of floats could fill the memory, so the first batch speaks for them all."""
    exact = dataset.provenance.exact
    floats = {i: column for i, column in exact.items() if column.values.dtype.kind == "f"}
    if warn:
        warn_of_merging(floats.items(), dataset.schema)
    others = {i: column for i, column in exact.items() if i not in floats}
    dataset.provenance = replace(dataset.provenance, exact=others)


def _spill(batch: Batch, folder: CacheFolder) -> Batch:
    dataset = batch.dataset
    dataset.features = _on_disk(dataset.features, folder)

    def features_for(schema: Schema) -> Features:
        # Encoded anew just once, and on a copy, which does not hold on to the result.
        aligned = replace(dataset).features_for(schema)
        return aligned if aligned is dataset.features else _on_disk(aligned, folder)

    return batch._replace(features_for=features_for)


def _on_disk(features: Features, folder: CacheFolder) -> Features:
    """Dense values are stored by column, as cuts are found from a few columns at a time."""
    n_columns, is_sparse = features.n_columns, isinstance(features, SparseFeatures)
    if isinstance(features, DenseFeatures):
        file = CacheFile(folder, "values", {"columns": features.columns(0, n_columns)})
    else:
        file = CacheFile(folder, "values", compress(features)._asdict())

    def fetch(_: int) -> Features:
        if is_sparse:
            return CsrFeatures(SparseRows(**file.read()), n_columns)
        return ArrayFeatures(file.read()["columns"].T)

    return chunked((0, features.n_rows), n_columns, fetch, is_sparse)


class PageStore:
    """The pages of a table that does not fit in memory: written once, and read in sweeps."""

    def __init__(self, folder: CacheFolder, starts: Sequence[int], pages: Iterator[Page]) -> None:
        self.starts, self._folder = starts, folder
        self._stored = list(map(self._write, pages))  # which holds one page at a time
        self._order = range(len(starts) - 1)
        self._left: dict[int, Page] = {}
        weakref.finalize(self, self._left.clear)  # first, as Windows removes no mapped file

    def _write(self, page: Page) -> tuple[CacheFile, Callable[..., Page]]:
        """Return the file of a page's arrays, and what makes a page of them again."""
        fields = {name: getattr(page, name) for name in type(page).__annotations__}
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        others = {name: value for name, value in fields.items() if name not in arrays}
        return CacheFile(self._folder, "page", arrays), partial(type(page), **others)

    def read(self, index: int) -> Page:
        file, make_page = self._stored[index]
        return make_page(**file.read())

    def sweep(self, need: Need) -> Iterator[tuple[int, Page]]:
        """Yield each page with its index. While one is in use, another thread fetches the next.

        Sweeps go up and down by turns. So each begins with the two pages that the last one left
        mapped, and goes on with those that the system is likeliest to have in its cache still.
        """
        order, left = self._order, self._left.copy()
        self._left.clear()
        self._order = order[::-1]
        held = {i: page for i, page in left.items() if self._stored[i][0].is_unchanged()}
        del left
        with ThreadPool(1, "lumenboost-pages") as reader:
            for place, index in enumerate(order, 1):
                following = order[place] if place < len(order) else None
                page = held[index] if index in held else self._fetch(index, need)
                if following is None:
                    self._left.update(held | {index: page})
                    yield index, page
                elif following in held:
                    yield index, page
                else:
                    held = {index: page}
                    coming = reader.submit(self._fetch, following, need)
                    yield index, page
                    held[following] = coming.result()

    def _fetch(self, index: int, need: Need) -> Page:
        page = self.read(index)
        for span in _spans(page, need):
            span[:: mmap.PAGESIZE].max(initial=0)  # waits for the disk, without the GIL
        return page


def _spans(page: Page, need: Need) -> Iterator[Bytes]:
    if need.whole_rows:
        yield page.by_row if isinstance(page, DensePage) else page.row_cells.view(np.uint8)
    for index in need.features:
        if isinstance(page, DensePage):
            feature = page.coding.features[index]
            first = feature["position"] * page.n_rows
            yield page.by_column[first : first + feature["width"] * page.n_rows]
        else:
            entries = slice(*page.column_starts[index : index + 2])
            yield page.column_rows[entries].view(np.uint8)
            yield page.column_cells[entries].view(np.uint8)


class CacheFolder:
    """A new folder whose path begins with `prefix`. It is removed when dropped, or at exit."""

    def __init__(self, prefix: str | os.PathLike[str] | None) -> None:
        prefix = Path(tempfile.gettempdir(), "lumenboost") if prefix is None else prefix
        with accessing(prefix, "make a cache folder at cache_prefix") as path:
            parent, name = (path, "cache") if path.is_dir() else (path.parent, path.name)
            self.path = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent)).absolute()
        self.remove = _when_dropped(self, shutil.rmtree, self.path, ignore_errors=True)
        self._numbers = count()

    def new_path(self, suffix: str) -> Path:
        return self.path / f"{next(self._numbers)}.{suffix}"


class CacheFile:
    """C-contiguous arrays by name. The file holds their bytes alone, each on a cache line."""

    def __init__(self, folder: CacheFolder, suffix: str, arrays: _Arrays) -> None:
        self._folder = folder  # which must outlive its files
        self._path = folder.new_path(suffix)
        self._checksum = checksum(*arrays.values())
        self._checked_state: tuple[int, ...] = ()
        self._n_reads = 0
        self._layout = {}
        _when_dropped(self, _remove_file, self._path)
        with accessing(self._path, "write the cache file") as path, path.open("xb") as file:
            for name, array in arrays.items():
                self._layout[name] = array.shape, array.dtype, file.tell()
                file.write(array.reshape(-1).data)
                file.write(bytes(CACHE_LINE - array.nbytes % CACHE_LINE))
            self._size = file.tell()

    def read(self) -> _Arrays:
        """Map the arrays. They take memory only where they are touched, and until dropped."""
        with accessing(self._path, "read the cache file") as path, path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size != self._size:
                raise self._damage(f"it has {status.st_size:,} bytes instead of {self._size:,}")
            # Writeable, though never written, so that kernels are not compiled a second time.
            memory = mmap.mmap(file.fileno(), self._size, access=mmap.ACCESS_COPY)
        arrays = {
            name: np.ndarray(shape, dtype, memory, offset)
            for name, (shape, dtype, offset) in self._layout.items()
        }
        state = _state_of(status)
        if state != self._checked_state or self._is_due:
            self._checked_state, self._n_reads = (), 0
            if checksum(*arrays.values()) != self._checksum:
                raise self._damage("its bytes are not those that were written")
        self._checked_state = state
        self._n_reads += 1
        return arrays

    def is_unchanged(self) -> bool:
        """Tell whether arrays from the last `read` may be used again."""
        self._n_reads += 1
        try:
            return _state_of(self._path.stat()) == self._checked_state and not self._is_due
        except OSError:
            return False

    @property
    def _is_due(self) -> bool:
        return self._n_reads >= _READS_PER_CHECK

    def _damage(self, reason: str) -> XGBoostError:
        return XGBoostError(
            f"The cache file {str(self._path)!r} is damaged: {reason}. Build the matrix again."
        )


def _state_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _when_dropped(
    owner: object, clean_up: Callable[..., None], *arguments: Any, **options: Any
) -> Callable[[], None]:
    """Arrange a clean-up, and return a way to run it early. Forked processes leave it alone."""
    process = os.getpid()

    def run() -> None:
        if os.getpid() == process:
            clean_up(*arguments, **options)

    return weakref.finalize(owner, run)


def _remove_file(path: Path) -> None:
    # Windows refuses while the file is mapped; it then goes with its folder.
    with suppress(OSError):
        path.unlink()
