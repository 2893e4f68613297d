"""The steps of growing a tree, and the compiled loop that runs them on data in memory."""

from lumenboost._data.pages import Page
from lumenboost._runtime import Team, kernel
from lumenboost._runtime.intrinsics import copy_into, fill_zero
from lumenboost._trees.hist.frontier import (
    admit_searched_nodes,
    can_expand,
    expand_batch,
    plant_root,
)
from lumenboost._trees.hist.histograms import accumulate, plan_jobs
from lumenboost._trees.hist.partition import (
    add_leaf_values,
    apply_splits,
    count_shards,
    gather_at_root,
)
from lumenboost._trees.hist.quartets import Quartet
from lumenboost._trees.hist.search import find_splits
from lumenboost._trees.hist.state import Extras, Growth, PageRows
from lumenboost._trees.hist.tiles import DenseTiles, Tiles
from lumenboost._types import Flags, Floats

# Python can see Ctrl-C only between calls, so a call stops after this many cells: about 0.3 s.
_CELLS_PER_CALL = 1 << 28


@kernel
def decide(team: Team, growth: Growth, extras: Extras | None) -> None:
    """Search the histograms just built, and expand the next batch of nodes."""
    if growth.histograms.n_jobs:
        find_splits(team, growth, extras)
        admit_searched_nodes(growth)
    expand_batch(growth)


@kernel
def grow_in_memory(
    team: Team,
    growth: Growth,
    extras: Extras | None,
    tiles: Tiles,
    page: Page,
    page_rows: PageRows,
    kept: Flags,
    margins_out: Floats,
) -> bool:
    """Go on with a tree, or start one if it has no nodes. Return whether it is finished."""
    if growth.nodes.count == 0:
        plant_root(growth)
        gather_at_root(team, count_shards(page_rows), page_rows, kept)
    work = 0
    while growth.histograms.n_jobs or can_expand(growth):
        if work > _CELLS_PER_CALL or growth.nodes.count + 2 > len(growth.nodes.records):
            return False
        if growth.nodes.count == 1 and len(growth.ready_root):
            n_rows = 0
            copy_into(growth.histograms.pool[growth.nodes.records[0].slot, 0], growth.ready_root)
        else:
            n_rows = accumulate(team, growth, tiles, page, page_rows)
        n_cells = (
            n_rows * tiles.cells_per_row + 4 * growth.histograms.n_jobs * growth.coding.n_cells
        )
        work += n_cells * len(growth.units)
        decide(team, growth, extras)
        apply_splits(team, growth, page, page_rows)
        plan_jobs(growth, page_rows)
    add_leaf_values(team, count_shards(page_rows), growth, page, page_rows, margins_out)
    return True


@kernel
def build_roots(
    team: Team,
    growth: Growth,
    tiles: DenseTiles,
    quartet: Quartet,
    page_rows: PageRows,
    kept: Flags,
) -> None:
    """Fill `quartet.roots`. `growth` only lends its tasks: no tree is begun."""
    plant_root(growth)
    gather_at_root(team, count_shards(page_rows), page_rows, kept)
    fill_zero(quartet.tile_states)
    accumulate(team, growth, tiles, quartet, page_rows)
