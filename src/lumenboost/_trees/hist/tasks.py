"""Dealing out the work of the accumulate step, and helping with what is left of it.

Each thread is dealt about the same cells level after level, so that it finds them in its own cache.
Cores differ in speed, though, so a task's rows are claimed a block at a time, and a thread that has
finished joins those that have not. Sums are integers: none of this changes one.
"""

from lumenboost._runtime import kernel
from lumenboost._runtime.atomics import atomic_add, atomic_load, compare_and_swap
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._trees.hist.node_rows import BLOCK, Rows, collect_rows, count_rows
from lumenboost._trees.hist.state import Growth, PageRows
from lumenboost._trees.hist.tiles import Tiles
from lumenboost._types import Longs, Record

_NEXT_ROW, _N_THREADS = range(2)  # in a task's `progress`

# Threads that share a job's rows each pay to merge their sums, between cores: about 1,000 rows'
# worth. Those that share its tiles each read all its rows.
_FEWEST_TASK_ROWS = 4096
_LONG_TASK_ROWS = 1 << 14
_TILES_WORTH_A_READING = 4


@kernel
def deal_tasks(growth: Growth, tiles: Tiles, page_rows: PageRows, n_threads: int) -> int:
    """Return the number of rows in all jobs."""
    histograms, n_tiles, all_rows = growth.histograms, len(tiles.groups), 0
    fill_zero(histograms.task_counts)
    for job in range(histograms.n_jobs):
        n_rows = count_rows(page_rows, histograms.jobs[job].node)
        all_rows += n_rows
        # Threads form crews. A crew has the same tiles in job after job, and shares out the rows.
        is_long = tiles.splits_rows and n_rows >= n_threads * _LONG_TASK_ROWS
        n_crews = max(min(n_threads, n_tiles // _TILES_WORTH_A_READING if is_long else n_tiles), 1)
        for crew in range(n_crews):
            span = n_tiles * crew // n_crews, n_tiles * (crew + 1) // n_crews
            leader = n_threads * crew // n_crews
            size = n_threads * (crew + 1) // n_crews - leader
            n_parts = max(min(n_rows // _FEWEST_TASK_ROWS, size), 1)
            for part in range(n_parts):
                member = part if n_parts == size else (job + part) % size
                rows = n_rows * part // n_parts, n_rows * (part + 1) // n_parts
                _deal(growth, leader + member, job, tiles.groups, span, rows)
    return all_rows


@kernel
def _deal(
    growth: Growth,
    thread: int,
    job: int,
    groups: Longs,
    span: tuple[int, int],
    rows: tuple[int, int],
) -> None:
    """Give a thread a task for each output, and each group that a span of tiles reaches into."""
    histograms, first_tile = growth.histograms, span[0]
    for stop_tile in range(span[0] + 1, span[1] + 1):
        if stop_tile == span[1] or groups[stop_tile] != groups[first_tile]:
            for output in range(len(growth.units)):
                task = histograms.tasks[thread, histograms.task_counts[thread]]
                task.job, task.output = job, output
                task.first_tile, task.stop_tile = first_tile, stop_tile
                task.progress[_NEXT_ROW], task.stop_row = rows
                task.progress[_N_THREADS] = 0
                histograms.task_counts[thread] += 1
            first_tile = stop_tile


@kernel
def join(task: Record, splits_rows: bool) -> bool:
    """Take part in a task if nobody has begun it, or if it has rows enough for one more thread."""
    n_threads = atomic_load(task.progress, _N_THREADS)
    rows_left = (task.stop_row - atomic_load(task.progress, _NEXT_ROW)) * splits_rows
    is_needed = n_threads == 0 or rows_left >= n_threads * _FEWEST_TASK_ROWS
    return is_needed and compare_and_swap(task.progress, _N_THREADS, n_threads, n_threads + 1)


@kernel
def claim_block(growth: Growth, page_rows: PageRows, task: Record, rows_out: Rows) -> Rows:
    """Return the task's next rows, at the start of `rows_out`; or none, when all are taken."""
    first = atomic_add(task.progress, _NEXT_ROW, BLOCK)
    rows = rows_out[: max(min(task.stop_row - first, BLOCK), 0)]
    if len(rows):
        collect_rows(page_rows, growth.histograms.jobs[task.job].node, first, rows)
    return rows


@kernel
def destination(growth: Growth, task: Record) -> tuple[Longs, Longs]:
    """Return the histogram that a task adds to, and the states of its tiles."""
    histograms = growth.histograms
    slot = growth.nodes.records[histograms.jobs[task.job].node].slot
    return histograms.pool[slot, task.output], histograms.tile_states[task.job, task.output]
