"""The accumulate step: which histograms to build, and how threads share the building."""

from lumenboost._data.pages import DensePage, Page, SparsePage
from lumenboost._runtime import Team, by_first_argument, kernel, parallel, team_size
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._trees.hist.dense import add_dense_rows
from lumenboost._trees.hist.node_rows import count_rows
from lumenboost._trees.hist.sparse import add_sparse_rows
from lumenboost._trees.hist.state import NONE, Growth, Histograms, PageRows
from lumenboost._trees.hist.tiles import Tiles
from lumenboost._types import Longs

# Threads that share a job's rows each pay to merge their sums, between cores: about 1,000 rows'
# worth. Those that share its tiles each read all its rows. Neither choice changes a sum.
_FEWEST_TASK_ROWS = 4096
_LONG_TASK_ROWS = 1 << 15
_TILES_WORTH_A_READING = 4
_MOST_PARTS_PER_THREAD = 4  # several, so that a thread that is ahead can take one over

_add_rows = by_first_argument({DensePage: add_dense_rows, SparsePage: add_sparse_rows})


def most_tasks_per_thread(n_jobs: int, n_groups: int) -> int:
    return n_jobs * n_groups * _MOST_PARTS_PER_THREAD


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
    histograms, n_threads, n_tiles = growth.histograms, team_size(team), len(tiles.groups)
    fill_zero(histograms.task_counts)
    all_rows = 0
    for job in range(histograms.n_jobs):
        n_rows = count_rows(page_rows, histograms.jobs[job].node)
        all_rows += n_rows
        # Threads form crews. A crew has the same tiles in job after job, and shares out the rows.
        is_long = tiles.splits_rows and n_rows >= n_threads * _LONG_TASK_ROWS // 2
        n_crews = max(min(n_threads, n_tiles // _TILES_WORTH_A_READING if is_long else n_tiles), 1)
        for crew in range(n_crews):
            span = n_tiles * crew // n_crews, n_tiles * (crew + 1) // n_crews
            leader = n_threads * crew // n_crews
            size = n_threads * (crew + 1) // n_crews - leader
            n_parts = max(min(n_rows // _FEWEST_TASK_ROWS, size), 1)
            if is_long and n_threads > 1:
                n_parts *= max(min(n_rows // (size * _LONG_TASK_ROWS), _MOST_PARTS_PER_THREAD), 1)
            for part in range(n_parts):
                member = part * size // n_parts if n_parts >= size else (job + part) % size
                rows = n_rows * part // n_parts, n_rows * (part + 1) // n_parts
                _deal(histograms, leader + member, job, tiles.groups, span, rows)
    longest = 0
    for thread in range(n_threads):
        longest = max(longest, histograms.task_counts[thread])
    _run_task(team, n_threads * longest, growth, tiles, page, page_rows, longest)
    return all_rows


@kernel
def _deal(
    histograms: Histograms,
    thread: int,
    job: int,
    groups: Longs,
    span: tuple[int, int],
    rows: tuple[int, int],
) -> None:
    """Give a thread a task for each group that a span of tiles reaches into."""
    first_tile = span[0]
    for stop_tile in range(span[0] + 1, span[1] + 1):
        if stop_tile == span[1] or groups[stop_tile] != groups[first_tile]:
            task = histograms.tasks[thread, histograms.task_counts[thread]]
            task.job, task.first_tile, task.stop_tile = job, first_tile, stop_tile
            task.first_row, task.stop_row = rows
            histograms.task_counts[thread] += 1
            first_tile = stop_tile


@parallel
def _run_task(
    index: int,
    thread: int,
    growth: Growth,
    tiles: Tiles,
    page: Page,
    page_rows: PageRows,
    run_length: int,
) -> None:
    histograms, owner, place = growth.histograms, index // run_length, index % run_length
    for output in range(len(growth.units) if place < histograms.task_counts[owner] else 0):
        _add_rows(page, page_rows, tiles, growth, histograms.tasks[owner, place], output, thread)
