"""A table in runs of rows, each fetched when it is read, so that none need stay in memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import cast

import numpy as np

from lumenboost._data.dense import ArrayFeatures
from lumenboost._data.features import DenseFeatures, Features, SparseFeatures, SparseRows
from lumenboost._data.sparse import CsrFeatures, compress, stack_sparse
from lumenboost._runtime.arrays import read_only
from lumenboost._types import Floats


def piecewise(
    starts: Sequence[int], n_columns: int, fetch: Callable[[int], Features], is_sparse: bool
) -> Features:
    """Return a table whose rows from starts[i] to starts[i + 1] are `fetch(i)`."""
    return (_SparsePieces if is_sparse else _DensePieces)(starts, n_columns, fetch)


def stacked(parts: Sequence[Features], is_sparse: bool) -> Features:
    """Return tables one below the other, without reading them."""
    starts = [0, *accumulate(part.n_rows for part in parts)]
    return piecewise(starts, parts[0].n_columns, parts.__getitem__, is_sparse)


def read_run(features: Features, start: int, stop: int) -> Features:
    """Return some rows as a table of their own."""
    if isinstance(features, SparseFeatures):
        return CsrFeatures(features.rows(start, stop), features.n_columns)
    return ArrayFeatures(cast(DenseFeatures, features).strided_rows(start, stop))


class _Pieces(Features):
    def __init__(
        self, starts: Sequence[int], n_columns: int, fetch: Callable[[int], Features]
    ) -> None:
        self.n_rows, self.n_columns = starts[-1], n_columns
        self._starts, self._fetch = starts, fetch

    def _overlaps(self, start: int, stop: int) -> Iterator[tuple[Features, int, int]]:
        """Yield each piece that has some of the rows, and which of its own those are."""
        starts, n_pieces = self._starts, len(self._starts) - 1
        first = min(bisect_right(starts, start), n_pieces) - 1
        for index in range(first, max(min(bisect_left(starts, stop), n_pieces), first + 1)):
            low, high = starts[index], starts[index + 1]
            yield self._fetch(index), max(start, low) - low, min(stop, high) - low


class _DensePieces(_Pieces, DenseFeatures):
    def rows(self, start: int, stop: int) -> Floats:
        return read_only(_joined([p.rows(*span) for p, span in self._dense(start, stop)]))

    def strided_rows(self, start: int, stop: int) -> Floats:
        return _joined([p.strided_rows(*span) for p, span in self._dense(start, stop)])

    def columns(self, start: int, stop: int) -> Floats:
        out = np.empty((min(stop, self.n_columns) - start, self.n_rows), dtype=np.float32)
        for index, (first, last) in enumerate(pairwise(self._starts)):
            out[:, first:last] = cast(DenseFeatures, self._fetch(index)).columns(start, stop)
        return read_only(out)

    def _dense(self, start: int, stop: int) -> Iterator[tuple[DenseFeatures, tuple[int, int]]]:
        for piece, low, high in self._overlaps(start, stop):
            yield cast(DenseFeatures, piece), (low, high)


class _SparsePieces(_Pieces, SparseFeatures):
    def rows(self, start: int, stop: int) -> SparseRows:
        runs = [read_run(*overlap) for overlap in self._overlaps(start, stop)]
        return compress(stack_sparse(runs))


def _joined(blocks: list[Floats]) -> Floats:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
