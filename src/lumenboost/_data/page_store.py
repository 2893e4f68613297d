"""The pages of a table that does not fit in memory: written once, and read in sweeps."""

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.cache_files import CacheFile, CacheFolder
from lumenboost._data.cuts import Cuts
from lumenboost._data.decoding import decode
from lumenboost._data.features import Features
from lumenboost._data.pages import Coding, DensePage, Page, SparsePage
from lumenboost._data.pieces import piecewise
from lumenboost._runtime.threads import ThreadPool
from lumenboost._types import Bytes


class Paging(NamedTuple):
    """Where a table's pages go, and which rows each has."""

    folder: CacheFolder
    starts: Sequence[int]


class Need(NamedTuple):
    """What a sweep will read of each page, so that no more is fetched from disk."""

    whole_rows: bool
    features: Sequence[int]


class PageStore:
    def __init__(self, paging: Paging, coding: Coding, is_sparse: bool) -> None:
        self.starts, self.coding, self.is_sparse = paging.starts, coding, is_sparse
        self._folder = paging.folder
        self._stored: list[tuple[CacheFile, dict[str, Any]]] = []
        self._order = range(len(paging.starts) - 1)
        self._left: dict[int, Page] = {}

    def append(self, page: Page) -> None:
        fields = {name: getattr(page, name) for name in type(page).__annotations__}
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        others = {name: value for name, value in fields.items() if name not in arrays}
        self._stored.append((CacheFile(self._folder, "page", arrays), others))

    def read(self, index: int) -> Page:
        file, others = self._stored[index]
        fields: dict[str, Any] = {**others, **file.read()}
        return (SparsePage if self.is_sparse else DensePage)(**fields)

    def sweep(self, need: Need) -> Iterator[tuple[int, Page]]:
        """Yield each page with its index. While one is in use, another thread fetches the next.

        Sweeps go up and down by turns. So each begins with the two pages that the last one left
        mapped, and goes on with those that the system is likeliest to have in its cache still.
        """
        order, left, self._left = self._order, self._left, {}
        self._order = order[::-1]
        held = {i: page for i, page in left.items() if self._stored[i][0].is_unchanged()}
        del left
        with ThreadPool(1, "lumenboost-pages") as reader:
            for place, index in enumerate(order, 1):
                following = order[place] if place < len(order) else None
                page = held[index] if index in held else self._fetch(index, need)
                if following is None:
                    self._left = held | {index: page}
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


@dataclass(frozen=True)
class PagedBins:
    """Like `Binned`, with the pages on disk."""

    cuts: Cuts
    pages: PageStore
    n_present: int

    def decoded(self) -> Features:
        """Return the table with each value lowered to its bin's edge."""
        pages = self.pages

        def fetch(index: int) -> Features:
            return decode(pages.read(index))

        return piecewise(pages.starts, len(pages.coding.features), fetch, pages.is_sparse)
