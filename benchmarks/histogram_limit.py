"""How near the histogram step comes to what this processor can do, on one thread.

The limit is the bare inner loop: adding to random cells, with all its data in the first-level
cache. The step also has to fetch its rows from memory, gather them, and widen its sums.
It compiles kernels of its own, so it needs a checkout, not the wheel.

python -m benchmarks.histogram_limit
"""

import time
from dataclasses import replace
from unittest import mock

import numpy as np

from benchmarks import peers
from benchmarks.jobs import JOBS
from benchmarks.timing import describe_machine, print_table
from lumenboost._runtime import kernel
from lumenboost._runtime.intrinsics import load_word
from lumenboost._runtime.vectors import TILE_BYTES
from lumenboost._trees.hist import grower
from lumenboost._trees.hist.tiles import LANE_CELLS

_LANES, _ROWS, _PASSES, _REPEATS = 14, 128, 4000, 20


@kernel
def _add_in_cache(codes, sums_out):
    for _ in range(_PASSES):
        for row in range(_ROWS):
            for pair in range(_LANES // 2):
                both = load_word(codes, row * TILE_BYTES + 2 * pair) & 0xFFFF
                sums_out[2 * pair * LANE_CELLS + (both & 0xFF)] += row
                sums_out[(2 * pair + 1) * LANE_CELLS + (both >> 8)] += row


def limit() -> float:
    codes = np.random.default_rng(0).integers(0, 256, _ROWS * TILE_BYTES, np.uint8)
    sums = np.zeros(_LANES * LANE_CELLS, np.int64)
    start = time.perf_counter()
    _add_in_cache(codes, sums)
    return (time.perf_counter() - start) / (_PASSES * _ROWS * _LANES)


def main() -> None:
    limits, trees = [], []

    def grow_and_time(team, growth, extras, tiles, page, page_rows, kept, margins) -> bool:
        """Run the steps of one tree from Python, so that each can be timed."""
        limits.append(limit())
        timed = []
        grower.start_root(growth)
        grower.start_partition(team, grower.count_shards(page_rows), page_rows, kept)
        while growth.histograms.n_jobs:
            start = time.perf_counter()
            n_cells = grower.accumulate(team, growth, tiles, page, page_rows) * tiles.cells_per_row
            timed.append((time.perf_counter() - start, n_cells))
            grower.decide(team, growth, extras)
            grower.apply_splits(team, growth, page, page_rows)
            grower.plan_jobs(growth, page_rows)
        grower.reach_leaves(team, grower.count_shards(page_rows), growth, page, page_rows, margins)
        root, deeper = timed[0], np.sum(timed[1:], axis=0)
        trees.append([seconds / n_cells for seconds, n_cells in (root, deeper)])
        return True

    job = replace(JOBS["dense"], rounds=_REPEATS)
    with (
        mock.patch.object(grower, "grow_in_memory", grow_and_time),
        # The product passes it `page_rows` only from compiled code, so that call is not declared.
        mock.patch.object(grower.plan_jobs, "must_be_declared", False),
    ):
        peers.fit("lumenboost", job, *job.split(), n_threads=1)
    best, costs = np.median(limits), np.median(trees, axis=0)
    print(f"{describe_machine()}; {job.title}. The limit is {best * 1e9:.2f} ns a cell.\n")
    print_table(
        ["Nodes", "ns a cell", "Share of the limit's speed"],
        (
            [nodes, f"{cost * 1e9:.2f}", f"{best / cost:.0%}"]
            for nodes, cost in zip(("the root", "those below it"), costs, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
