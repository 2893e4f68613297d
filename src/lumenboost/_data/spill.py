"""External memory: batches go to disk as they arrive, and only their labels and the like stay."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lumenboost._data.batches import Batch, join_batches
from lumenboost._data.build import Reading
from lumenboost._data.cache_files import CacheFile, CacheFolder
from lumenboost._data.checks import describe_merging, warn_of_merging
from lumenboost._data.dataset import Dataset
from lumenboost._data.dense import ArrayFeatures
from lumenboost._data.features import DenseFeatures, Features, SparseFeatures, SparseRows
from lumenboost._data.page_store import Paging
from lumenboost._data.pieces import piecewise
from lumenboost._data.schema import Schema
from lumenboost._data.sparse import CsrFeatures, compress

# Every page costs each level of a tree a fixed time, so small batches are joined up to this many
# bytes of float32 values. It does not change results.
PAGE_BYTES = 64 << 20
_VALUE_BYTES = 4


def spill_batches(
    batches: Iterable[Batch], reading: Reading, folder: CacheFolder, page_bytes: int
) -> Dataset:
    """Return the dataset that the batches make together, with its values on disk."""
    spilled: list[Batch] = []
    sizes = []
    for batch in batches:
        if batch.dataset.n_rows:
            sizes.append((batch.dataset.n_rows, _VALUE_BYTES * _count_values(batch.dataset)))
        _forget_large_floats(batch.dataset, warn=not spilled and reading.reference is None)
        spilled.append(_spill(batch, folder))
    dataset = join_batches(spilled, reading, lazily=True)
    dataset.paging = Paging(folder, _page_starts(sizes, page_bytes))
    return dataset


def _count_values(dataset: Dataset) -> int:
    features = dataset.features
    if isinstance(features, SparseFeatures):
        return len(compress(features).values)
    return features.n_rows * features.n_columns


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
        warn_of_merging({i: describe_merging(c, dataset.schema, i) for i, c in floats.items()})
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

    return piecewise((0, features.n_rows), n_columns, fetch, is_sparse)
