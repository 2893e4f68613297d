"""The root histograms of four outputs, in one pass.

Every tree of a round starts from the same rows, and so adds to the same cells. A row's narrow cells
for four outputs make one vector, which is added in well under twice the time of one.
"""

import numpy as np

from lumenboost._data.pages import DensePage
from lumenboost._runtime import Struct, kernel, loop_kernel
from lumenboost._runtime.arrays import aligned_zeros
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import view_as
from lumenboost._trees.fixed_point import are_small
from lumenboost._trees.hist.dense import Block, add_block, count_scratch_cells, drain_tiles
from lumenboost._trees.hist.draining import Scratch, ends_run
from lumenboost._trees.hist.node_rows import BLOCK, Rows
from lumenboost._trees.hist.state import Growth, PageRows
from lumenboost._trees.hist.tasks import claim_block
from lumenboost._trees.hist.tiles import DenseTiles
from lumenboost._types import Longs, Record

QUARTET = 4


class Quartet(Struct):
    """Stands in for its page in the accumulate step."""

    page: DensePage
    cells: tuple[Longs, ...]  # each output's, by row
    roots: Longs  # [QUARTET, n_cells, 2]
    tile_states: Longs
    # For each thread, in cells of shape [2, 2]:
    block_cells: Longs
    sums: Longs  # all zero between tasks


def new_quartet(page: DensePage, tiles: DenseTiles, cells: tuple[Longs, ...]) -> Quartet:
    n_threads, n_scratch_cells = tiles.narrow.shape
    return Quartet(
        page=page,
        cells=cells,
        roots=aligned_zeros((QUARTET, page.coding.n_cells, 2), np.int64),
        tile_states=np.zeros((QUARTET, len(page.coding.lanes)), np.int64),
        block_cells=aligned_zeros((n_threads, BLOCK, 2, 2), np.int64),
        sums=aligned_zeros((n_threads, n_scratch_cells, 2, 2), np.int64),
    )


@kernel
def add_quartet_rows(
    quartet: Quartet,
    page_rows: PageRows,
    tiles: DenseTiles,
    growth: Growth,
    task: Record,
    thread: int,
) -> None:
    """Like `add_dense_rows`. A root's rows are in order, so a block prefetches only itself."""
    sums = quartet.sums[thread][: count_scratch_cells(tiles, task)]
    buffer = growth.block_rows[thread, 0]
    rows, n_blocks = claim_block(growth, page_rows, task, buffer), 0
    while len(rows):
        if ends_run(n_blocks) and not are_small(view_as(sums, np.int64)):
            _drain(quartet, tiles, task, thread, sums)
        cells = quartet.block_cells[thread][: len(rows)]
        _interleave(quartet, rows, view_as(cells, np.int64))
        block = Block(rows, cells, rows, quartet.cells[0], sums)
        add_block(quartet.page, tiles, task, thread, block)
        rows, n_blocks = claim_block(growth, page_rows, task, buffer), n_blocks + 1
    _drain(quartet, tiles, task, thread, sums)


@loop_kernel
def _interleave(quartet: Quartet, rows: Rows, words_out: Longs) -> None:
    for output in range(QUARTET):
        cells = quartet.cells[output]
        for i in range(len(rows)):
            words_out[QUARTET * i + output] = cells[rows[i]]


@loop_kernel
def _drain(quartet: Quartet, tiles: DenseTiles, task: Record, thread: int, sums: Longs) -> None:
    words = view_as(sums, np.int64)
    own = Scratch(tiles.narrow[thread], tiles.wide[thread], True, False)
    for output in range(QUARTET):
        for i in range(len(sums)):
            own.narrow[i] = words[QUARTET * i + output]
        root, states = quartet.roots[output], quartet.tile_states[output]
        drain_tiles(quartet.page.coding, tiles, task, own, root, states)
    fill_zero(sums)
