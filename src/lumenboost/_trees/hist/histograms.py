"""The accumulate step: which histograms to build, and the loop that builds them."""

from lumenboost._data.pages import DensePage, Page, SparsePage
from lumenboost._runtime import Team, by_first_argument, kernel, parallel, team_size
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._trees.hist.dense import add_dense_rows
from lumenboost._trees.hist.node_rows import count_rows
from lumenboost._trees.hist.quartets import Quartet, add_quartet_rows
from lumenboost._trees.hist.sparse import add_sparse_rows
from lumenboost._trees.hist.state import NONE, Growth, Histograms, PageRows
from lumenboost._trees.hist.tasks import deal_tasks, join
from lumenboost._trees.hist.tiles import Tiles

_add_rows = by_first_argument(
    {DensePage: add_dense_rows, SparsePage: add_sparse_rows, Quartet: add_quartet_rows}
)


@kernel
def take_slot(histograms: Histograms) -> int:
    histograms.n_free -= 1
    return histograms.free_slots[histograms.n_free]


@kernel
def release_slot(growth: Growth, node: int) -> None:
    histograms, record = growth.histograms, growth.nodes.records[node]
    if record.slot != NONE:
        histograms.free_slots[histograms.n_free] = record.slot
        histograms.n_free += 1
        record.slot = NONE


@kernel
def add_job(growth: Growth, node: int, sibling: int) -> None:
    histograms = growth.histograms
    growth.nodes.records[node].slot = take_slot(histograms)
    job = histograms.jobs[histograms.n_jobs]
    job.node, job.sibling = node, sibling
    fill_zero(histograms.tile_states[histograms.n_jobs])
    histograms.n_jobs += 1


@kernel
def plan_jobs(growth: Growth, all_rows: PageRows | None) -> None:
    """Build each smaller child of the batch; the larger inherits what is left of its parent's.

    With `all_rows`, already partitioned, sizes are counted. Else sums of hessians stand in.
    """
    records = growth.nodes.records
    growth.histograms.n_jobs = 0
    for i in range(growth.batch_size):
        parent = records[growth.batch[i]]
        left, right = parent.left, parent.left + 1
        if all_rows is None:
            is_right_smaller = growth.nodes.sums[right, 0, 1] < growth.nodes.sums[left, 0, 1]
        else:
            is_right_smaller = count_rows(all_rows, right) < count_rows(all_rows, left)
        smaller, larger = left + is_right_smaller, right - is_right_smaller
        if parent.slot == NONE:
            add_job(growth, smaller, NONE)
            add_job(growth, larger, NONE)
        else:
            records[larger].slot, parent.slot = parent.slot, NONE
            add_job(growth, smaller, larger)


@kernel
def accumulate(
    team: Team, growth: Growth, tiles: Tiles, page: Page | Quartet, page_rows: PageRows
) -> int:
    """Add a page's rows to the histogram of every job, and return how many rows that took."""
    n_rows = deal_tasks(growth, tiles, page_rows, team_size(team))
    _run_tasks(team, team_size(team), growth, tiles, page, page_rows)
    return n_rows


@parallel
def _run_tasks(
    hand: int, thread: int, growth: Growth, tiles: Tiles, page: Page | Quartet, page_rows: PageRows
) -> None:
    """Do one hand of tasks from its start, and then help with the others from their ends."""
    tasks, counts = growth.histograms.tasks, growth.histograms.task_counts
    for step in range(len(counts)):
        owner = (hand + step) % len(counts)
        for i in range(counts[owner]):
            task = tasks[owner, i if step == 0 else counts[owner] - 1 - i]
            if join(task, tiles.splits_rows):
                _add_rows(page, page_rows, tiles, growth, task, thread)
