"""Exact interventional SHAP values, in which an unknown feature takes a background row's value.

At a leaf, a row and a background row matter only by their patterns, as Nadel and Wettenstein (2026)
observe. So the background is tallied first, and then up to 4,096 rows meet each leaf together:

1. Find each row's pattern (`leaf_patterns`, which has the terms).
2. Work out the effects of each distinct pattern (`shap_effects`), from the weights of the
   background's patterns (`shap_background`).
3. Add to each row its pattern's effects, as one vector of lanes. A lane's running sum is *flushed*
   to its player only when another player takes that lane.

Where the sums are cut follows from the model and the background, so threads change no bit.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.features import Features
from lumenboost._inference.leaf_patterns import (
    MOST_ROWS,
    NO_PARENT,
    Paths,
    count_words,
    find_patterns,
    rows_that_fit,
    words_of,
)
from lumenboost._inference.row_sets import BLOCK_ROWS, SetIndex, fill_sets
from lumenboost._inference.rows import CYCLES_PER_CALL, RowLoop, Rows, task_rows
from lumenboost._inference.shap_background import Tallies, Tally, split_by_cost
from lumenboost._inference.shap_effects import (
    EffectsPlan,
    EffectsScratch,
    effects_scratch,
    find_effects,
    plan_effects,
)
from lumenboost._runtime import Struct, kernel, loop_kernel
from lumenboost._runtime.arrays import aligned_zeros, per_thread
from lumenboost._runtime.vectors import LANES, WORDS, load, store
from lumenboost._types import Doubles, Floats, Ints, Longs, Record

_CYCLES_PER_LEAF = 8  # for a row, a word and an output
_FLOAT32_LEAVES = 64  # the most that are summed before float64 takes over
_NO_TARGET = -1


class _Job(Struct):
    paths: Paths
    plan: EffectsPlan
    rows_per_task: int
    first_leaf: int  # within the plan's tally
    stop_leaf: int


class _Scratch(NamedTuple):
    """Each array has a row for every thread."""

    sets: Longs  # [n_blocks, n_sets × WORDS]
    failing: Longs  # [n_blocks, n_lanes × WORDS]
    patterns: Ints  # [n_words, n_rows]
    players: Longs  # [n_lanes]
    pending: Floats  # [leaf_size, n_words, n_rows × LANES]: the sums that are not yet flushed
    targets: Longs  # [leaf_size, n_lanes]: the column of the totals that each is for


def write_interventional(tallies: Tallies, features: Features, out: Floats, n_threads: int) -> None:
    """Fill [n_rows, n_outputs, the user's columns or more], which holds zeros."""
    columns, (n_rows, n_outputs, _) = tallies.paths.columns, out.shape
    totals = np.zeros((n_rows, n_outputs * len(columns)), order="F")
    for tally in tallies:
        _add_leaves(tallies.paths, tallies.index, tally, features, totals, n_threads)
    out[..., columns] = totals.reshape(n_rows, n_outputs, len(columns))


def _add_leaves(
    paths: Paths, index: SetIndex, tally: Tally, features: Features, totals: Doubles, n_threads: int
) -> None:
    plan, all_words = plan_effects(tally), count_words(tally.leaves["n_lanes"])
    cycles = _CYCLES_PER_LEAF * all_words * tally.leaves["leaf_size"] + plan.cycles / MOST_ROWS
    n_words, leaf_size = int(all_words.max()), int(tally.leaves["leaf_size"].max())
    vectors_per_row = (leaf_size + 4) * n_words  # what is pending, and the effects' scratch
    most_rows = min(rows_that_fit(index, vectors_per_row), int(CYCLES_PER_CALL / cycles.max()) + 1)
    n_rows = _even_share(features.n_rows, most_rows, n_threads)
    n_blocks, n_lanes = -(-n_rows // BLOCK_ROWS), n_words * LANES
    space = _Scratch(
        sets=aligned_zeros((n_threads, n_blocks, index.n_sets * WORDS), np.int64),
        failing=aligned_zeros((n_threads, n_blocks, n_lanes * WORDS), np.int64),
        patterns=aligned_zeros((n_threads, n_words, n_blocks * BLOCK_ROWS), np.int32),
        players=per_thread(n_threads, n_lanes, np.int64),
        pending=aligned_zeros((n_threads, leaf_size, n_words, n_rows * LANES), np.float32),
        targets=aligned_zeros((n_threads, leaf_size, n_lanes), np.int64),
    )
    space.targets.fill(_NO_TARGET)
    job = _Job(paths=paths, plan=plan, rows_per_task=n_rows, first_leaf=0, stop_leaf=0)
    arguments = index, job, space, effects_scratch(plan, n_rows, n_threads)
    for leaves in split_by_cost(cycles, CYCLES_PER_CALL / MOST_ROWS):
        job.first_leaf, job.stop_leaf = leaves.start, leaves.stop
        _explain_rows.run(features, totals, arguments, n_rows, cycles[leaves].sum(), n_threads)


def _even_share(n_rows: int, most_rows: int, n_threads: int) -> int:
    """Return the rows in a task, so that every thread has as few tasks as it can."""
    n_tasks = max(1, -(-n_rows // (most_rows * n_threads))) * n_threads
    return max(1, -(-n_rows // n_tasks))


@RowLoop
def _explain_rows(
    task: int,
    thread: int,
    rows: Rows,
    totals: Doubles,
    index: SetIndex,
    job: _Job,
    space: _Scratch,
    effects_space: EffectsScratch,
) -> None:
    """Add to [n_rows, n_outputs × n_players]."""
    own = task_rows(task, job.rows_per_task, len(totals))
    for start in range(own.start, own.stop, BLOCK_ROWS):
        block = range(start, min(start + BLOCK_ROWS, own.stop))
        fill_sets(index, rows, block, space.sets[thread, (start - own.start) // BLOCK_ROWS])
    _explain_leaves(job, space, effects_space, thread, totals[own.start : own.stop])


@kernel
def _explain_leaves(
    job: _Job, space: _Scratch, effects_space: EffectsScratch, thread: int, totals: Doubles
) -> None:
    sets, failing, patterns = space.sets[thread], space.failing[thread], space.patterns[thread]
    pending, targets, n_rows = space.pending[thread], space.targets[thread], len(totals)
    effects = effects_space.effects[thread]
    for first in range(job.first_leaf, job.stop_leaf, _FLOAT32_LEAVES):
        for index in range(first, min(first + _FLOAT32_LEAVES, job.stop_leaf)):
            leaf = job.plan.tally.leaves[index]
            find_patterns(job.paths.steps, leaf, sets, n_rows, failing, patterns)
            numbers = find_effects(
                job.plan, index, failing, patterns, n_rows, effects_space, thread
            )
            _add_effects(job.paths, leaf, effects, numbers, space, thread, totals)
        for column in range(targets.shape[0]):
            for lane in range(targets.shape[1]):
                _flush(pending[column], lane, targets[column], _NO_TARGET, totals)


@kernel
def _add_effects(
    paths: Paths,
    leaf: Record,
    effects: Floats,
    numbers: Ints,
    space: _Scratch,
    thread: int,
    totals: Doubles,
) -> None:
    players, step, n_words = space.players[thread], paths.steps[leaf.node], words_of(leaf.n_lanes)
    while step.parent != NO_PARENT:
        players[step.lane], step = step.player, paths.steps[step.parent]
    for column in range(leaf.leaf_size):
        pending, targets = space.pending[thread, column], space.targets[thread, column]
        for lane in range(leaf.n_lanes):
            target = (leaf.output + column) * len(paths.columns) + players[lane]
            _flush(pending, lane, targets, target, totals)
        value = paths.values[leaf.first_value + column]
        for word in range(n_words):
            _add_rows(effects[word * LANES :], n_words * LANES, numbers, value, pending[word])


@loop_kernel
def _add_rows(effects: Floats, stride: int, numbers: Ints, value: float, sums_out: Floats) -> None:
    for row in range(len(numbers)):
        scaled = load(effects, numbers[row] * stride) * value
        store(sums_out, row * LANES, load(sums_out, row * LANES) + scaled)


@loop_kernel
def _flush(pending: Floats, lane: int, targets: Longs, target: int, totals: Doubles) -> None:
    """Give a lane a new target, once the old one has had what is due to it."""
    if targets[lane] not in (target, _NO_TARGET):
        sums, column = pending[lane // LANES][lane % LANES :], totals[:, targets[lane]]
        for row in range(len(column)):
            column[row] += sums[row * LANES]
            sums[row * LANES] = 0
    targets[lane] = target
