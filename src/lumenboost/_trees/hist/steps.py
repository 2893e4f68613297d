"""The steps of growing a tree, and the compiled loop that runs them on data in memory."""

from lumenboost._data.pages import Page
from lumenboost._runtime import Team, kernel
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
from lumenboost._trees.hist.search import find_splits
from lumenboost._trees.hist.state import Extras, Growth, PageRows
from lumenboost._trees.hist.tiles import Tiles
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
