"""The loop that runs the steps on one page, in compiled code. `paged` has the other."""

from lumenboost._data.pages import DensePage, Page
from lumenboost._runtime import get_team
from lumenboost._trees.hist.partition import new_page_rows
from lumenboost._trees.hist.quartets import QUARTET, Quartet, new_quartet
from lumenboost._trees.hist.state import Extras, Growth, double_room
from lumenboost._trees.hist.steps import build_roots, grow_in_memory
from lumenboost._trees.hist.tiles import DenseTiles, Tiles
from lumenboost._types import Flags, Floats, Longs


class InMemory:
    def __init__(self, page: Page, growth: Growth, n_threads: int) -> None:
        self._page, self._growth, self._n_threads = page, growth, n_threads
        self._page_rows = new_page_rows(0, page.n_rows, len(growth.nodes.records), n_threads)
        self._quartet: Quartet | None = None

    def grow(self, extras: Extras | None, tiles: Tiles, kept: Flags, margins_out: Floats) -> None:
        """The compiled loop returns for Ctrl-C, and when it needs room for more nodes."""
        growth, team = self._growth, get_team(self._n_threads)
        state = growth, extras, tiles, self._page, self._page_rows
        growth.nodes.count = 0
        while not grow_in_memory(team, *state, kept, margins_out):
            if growth.nodes.count + 2 > len(growth.nodes.records):
                double_room(growth, extras, [self._page_rows])

    def build_roots(self, tiles: Tiles, narrow_cells: list[Longs], kept: Flags) -> list[Longs]:
        """Return the root histograms of up to four outputs. The next call overwrites them."""
        assert isinstance(self._page, DensePage)
        assert isinstance(tiles, DenseTiles)
        four = tuple((narrow_cells * QUARTET)[:QUARTET])
        quartet = self._quartet = self._quartet or new_quartet(self._page, tiles, four)
        quartet.cells = four
        build_roots(get_team(self._n_threads), self._growth, tiles, quartet, self._page_rows, kept)
        return list(quartet.roots[: len(narrow_cells)])
