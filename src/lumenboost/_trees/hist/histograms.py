"""The accumulate step: which histograms to build, and how threads share the building."""

from lumenboost._data.pages import DensePage, Page, SparsePage
from lumenboost._runtime import Team, by_first_argument, kernel, parallel, team_size
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._trees.hist.dense import add_dense_rows
from lumenboost._trees.hist.node_rows import count_rows
from lumenboost._trees.hist.sparse import add_sparse_rows
from lumenboost._trees.hist.state import NONE, Growth, Histograms, PageRows
from lumenboost._trees.hist.tiles import MOST_TILES_IN_GROUP, Tiles

# Every task pays for draining its scratch, which takes about as long as 300 rows do.
_FEWEST_TASK_ROWS = 4096
_MOST_CUTS_PER_THREAD = 64  # each takes a share 1 / (2·n_threads) of what is left

_add_rows = by_first_argument({DensePage: add_dense_rows, SparsePage: add_sparse_rows})


def most_tasks(n_jobs: int, n_groups: int, n_threads: int) -> int:
    return (n_jobs * n_groups + _MOST_CUTS_PER_THREAD * n_threads) * MOST_TILES_IN_GROUP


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
def accumulate(team: Team, growth: Growth, tiles: Tiles, page: Page, page_rows: PageRows) -> int:
    """Add a page's rows to the histogram of every job, and return how many rows that took."""
    histograms, n_threads = growth.histograms, team_size(team)
    n_groups, n_rows = len(tiles.group_starts) - 1, 0
    for job in range(histograms.n_jobs):
        n_rows += count_rows(page_rows, histograms.jobs[job].node)

    # Tasks shrink with the work that remains, so that the threads finish together.
    remaining, n_tasks = n_rows * n_groups, 0
    for job in range(histograms.n_jobs):
        job_rows = count_rows(page_rows, histograms.jobs[job].node)
        for group in range(n_groups):
            first_tile, stop_tile = tiles.group_starts[group], tiles.group_starts[group + 1]
            first_row = 0
            while True:
                share = remaining if n_threads == 1 else remaining // (2 * n_threads)
                stop_row = first_row + max(share, _FEWEST_TASK_ROWS)
                if stop_row + _FEWEST_TASK_ROWS > job_rows or not tiles.splits_rows:
                    stop_row = job_rows
                is_too_large = stop_row - first_row > 2 * share
                step = 1 if is_too_large else stop_tile - first_tile
                for tile in range(first_tile, stop_tile, step):
                    task = histograms.tasks[n_tasks]
                    task.job, task.first_tile, task.stop_tile = job, tile, tile + step
                    task.first_row, task.stop_row = first_row, stop_row
                    n_tasks += 1
                remaining -= stop_row - first_row
                first_row = stop_row
                if first_row == job_rows:
                    break
    _run_task(team, n_tasks, growth, tiles, page, page_rows)
    return n_rows


@parallel
def _run_task(
    index: int, thread: int, growth: Growth, tiles: Tiles, page: Page, page_rows: PageRows
) -> None:
    for output in range(len(growth.units)):
        _add_rows(page, page_rows, tiles, growth, growth.histograms.tasks[index], output, thread)
