"""Exact interventional SHAP values, in which an unknown feature takes a background row's value.

Take a leaf of value v, a row that fails the lanes A of its path, and a background row that fails
the lanes B (`leaf_patterns` has the terms). A mix of the two reaches the leaf only if all of B comes
from the row and all of A from the background. So if A and B meet, the leaf adds nothing. Otherwise,
with a = |A| and b = |B|, the share of orderings in which a given player decides the matter is

    each of B gains   v · a! (b − 1)! / (a + b)!        each of A loses   v · (a − 1)! b! / (a + b)!

Rows thus matter only by their patterns, as Nadel and Wettenstein (2026) observe. For each leaf:

1. Find each row's pattern, and number the distinct ones.
2. Work out each distinct pattern's *effects* on the lanes, over the tallied background: by summing
   over subsets, in d · 2^d steps for d lanes whatever the background's size; or, where that is more
   work, by comparing it with each of the background's patterns.
3. Add to each row its pattern's effects, as one vector. A lane's running sum is *flushed* to its
   player only when the path gives that lane to another.

Whatever affects rounding follows from the model and the background alone, so neither threads nor
other rows change a bit. A player on which a row and the whole background agree gets exactly 0.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.features import Features
from lumenboost._inference.leaf_patterns import (
    NO_PARENT,
    Paths,
    Words,
    count_buckets,
    count_words,
    find_patterns,
    most_patterns,
    number_patterns,
    pattern_at,
    words_of,
)
from lumenboost._inference.row_sets import BLOCK_ROWS, SetIndex, fill_sets
from lumenboost._inference.rows import CYCLES_PER_CALL, RowLoop, Rows, task_rows
from lumenboost._inference.shap_background import (
    MOST_BLOCKS,
    SCRATCH_BYTES,
    Tallies,
    Tally,
    split_by_cost,
)
from lumenboost._runtime import Struct, inline_kernel, kernel, loop_kernel
from lumenboost._runtime.arrays import aligned_zeros, per_thread
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import (
    LANES,
    VECTOR_BYTES,
    WORDS,
    accumulate,
    load,
    select,
    store,
)
from lumenboost._types import Doubles, Flags, Floats, Ints, Longs, Record

_MOST_ROWS = MOST_BLOCKS * BLOCK_ROWS
_MOST_SUBSET_LANES = 15  # whose sums take 4 MiB
_PATTERNS_EXPECTED = 256  # among the rows, in choosing a method
_ROWS_PER_PATTERN = 8  # from here on, working out every pattern is quicker than numbering them
_CYCLES_PER_LEAF, _CYCLES_PER_PAIR = 8, 2
_FLOAT32_TERMS = 64  # the most that are summed before float64 takes over
_NO_TARGET = -1


class _Job(Struct):
    """Some leaves of a tally."""

    paths: Paths
    tally: Tally
    first_leaf: int
    stop_leaf: int
    by_subsets: Flags  # for each leaf of the tally
    gains: Doubles  # [a, b]
    losses: Doubles
    rows_per_task: int


class _Scratch(NamedTuple):
    """Each array has a row for every thread."""

    sets: Longs  # [n_blocks, n_sets × WORDS]
    failing: Longs
    patterns: Words
    distinct: Words
    buckets: Ints
    numbers: Ints
    subsets: Doubles  # [2^n_lanes, b]
    matches: Ints
    lane_sums: Doubles
    effects: Floats  # [n_distinct, n_words × LANES]
    players: Longs  # of the leaf's lanes
    pending: Floats  # [leaf_size, n_words, n_rows, LANES]: effects that are not yet flushed
    targets: Longs  # [leaf_size, n_words × LANES]: the column of the totals that each is for


def write_interventional(
    tallies: Tallies, features: Features, out: Floats, n_threads: int
) -> None:
    """Fill [n_rows, n_outputs, the user's columns or more], which holds zeros."""
    paths, n_rows = tallies.paths, features.n_rows
    totals = np.zeros((out.shape[1] * len(paths.columns), n_rows))
    gains, losses = _shapley_weights(int(paths.leaves["n_lanes"].max(initial=0)))
    for tally in tallies:
        by_subsets, cycles = _choose_methods(tally)
        n_lanes, leaf_size = (int(tally.leaves[name].max()) for name in ("n_lanes", "leaf_size"))
        block_bytes = tallies.index.n_sets + (leaf_size + 1) * count_words(n_lanes) * BLOCK_ROWS
        most_rows = max(1, SCRATCH_BYTES // (block_bytes * VECTOR_BYTES)) * BLOCK_ROWS
        most_rows = min(most_rows, max(1, int(CYCLES_PER_CALL / cycles.max())), _MOST_ROWS)
        rows_per_task = _even_share(n_rows, most_rows, n_threads)
        space = _make_scratch(tallies.index, tally, by_subsets, rows_per_task, n_threads)
        for leaves in split_by_cost(cycles, CYCLES_PER_CALL / _MOST_ROWS):
            job = _Job(
                paths=paths,
                tally=tally,
                first_leaf=leaves.start,
                stop_leaf=leaves.stop,
                by_subsets=by_subsets,
                gains=gains,
                losses=losses,
                rows_per_task=rows_per_task,
            )
            arguments, per_row = (tallies.index, job, space), cycles[leaves].sum()
            _explain_rows.run(features, totals.T, arguments, rows_per_task, per_row, n_threads)
    out[..., paths.columns] = totals.T.reshape(n_rows, out.shape[1], len(paths.columns))


def _shapley_weights(n_lanes: int) -> tuple[Doubles, Doubles]:
    """Return a! (b − 1)! / (a + b)! and (a − 1)! b! / (a + b)!, indexed [a, b]."""
    counts = np.arange(n_lanes + 1.0)
    a, b = counts[:, None], counts[1:]
    gains = np.zeros((n_lanes + 1, n_lanes + 1))
    gains[:, 1:] = np.cumprod(b / (a + b), axis=1) / b
    return gains, gains.T.copy()


def _choose_methods(tally: Tally) -> tuple[Flags, Doubles]:
    """Return whether each leaf sums over subsets, and the most cycles that it takes for a row."""
    n_lanes, n_background = tally.leaves["n_lanes"], tally.lists["n_patterns"]
    n_possible = 2.0 ** n_lanes.clip(max=62)
    summing = n_lanes * n_possible
    comparing = _CYCLES_PER_PAIR * count_words(n_lanes) * n_background
    by_subsets = summing <= comparing * n_possible.clip(max=_PATTERNS_EXPECTED)
    by_subsets &= n_lanes <= _MOST_SUBSET_LANES
    n_distinct = n_possible.clip(max=_MOST_ROWS)
    effects = np.where(by_subsets, summing + n_distinct * n_lanes**2, n_distinct * comparing)
    adding = _CYCLES_PER_LEAF * count_words(n_lanes) * tally.leaves["leaf_size"]
    return by_subsets, adding + effects / _MOST_ROWS


def _even_share(n_rows: int, most_rows: int, n_threads: int) -> int:
    """Return the rows in a task, so that every thread has as few tasks as it can."""
    n_tasks = max(1, -(-n_rows // (most_rows * n_threads))) * n_threads
    return max(1, -(-n_rows // n_tasks))


def _make_scratch(
    index: SetIndex, tally: Tally, by_subsets: Flags, n_rows: int, n_threads: int
) -> _Scratch:
    all_lanes, leaf_size = tally.leaves["n_lanes"], int(tally.leaves["leaf_size"].max())
    n_words, n_blocks = count_words(int(all_lanes.max())), -(-n_rows // BLOCK_ROWS)
    width = n_words * LANES
    return _Scratch(
        aligned_zeros((n_threads, n_blocks, index.n_sets * WORDS), np.int64),
        per_thread(n_threads, width * WORDS, np.int64),
        per_thread(n_threads, n_blocks * n_words * BLOCK_ROWS, np.uint16),
        per_thread(n_threads, n_rows * n_words, np.uint16),
        per_thread(n_threads, 4 * n_rows, np.int32),
        per_thread(n_threads, n_rows, np.int32),
        per_thread(n_threads, LANES << int(all_lanes[by_subsets].max(initial=0)), np.float64),
        per_thread(n_threads, int(tally.lists["n_patterns"].max()), np.int32),
        per_thread(n_threads, width, np.float64),
        per_thread(n_threads, n_rows * width, np.float32),
        per_thread(n_threads, width, np.int64),
        aligned_zeros((n_threads, leaf_size, n_words, n_rows * LANES), np.float32),
        np.full((n_threads, leaf_size, width), _NO_TARGET, np.int64),
    )


@RowLoop
def _explain_rows(
    task: int, thread: int, rows: Rows, totals: Doubles, index: SetIndex, job: _Job, space: _Scratch
) -> None:
    """Add to [n_rows, n_outputs × n_players]."""
    own = task_rows(task, job.rows_per_task, len(totals))
    for start in range(own.start, own.stop, BLOCK_ROWS):
        block = range(start, min(start + BLOCK_ROWS, own.stop))
        fill_sets(index, rows, block, space.sets[thread, (start - own.start) // BLOCK_ROWS])
    _explain_leaves(job, space, thread, totals[own.start : own.stop])


@kernel
def _explain_leaves(job: _Job, space: _Scratch, thread: int, totals: Doubles) -> None:
    numbers = space.numbers[thread][: len(totals)]
    for first in range(job.first_leaf, job.stop_leaf, _FLOAT32_TERMS):
        for index in range(first, min(first + _FLOAT32_TERMS, job.stop_leaf)):
            leaf = job.tally.leaves[index]
            distinct = _distinct_patterns(job.paths, leaf, space, thread, numbers)
            _find_effects(job, index, distinct, space, thread)
            _add_effects(job.paths, leaf, numbers, space, thread, totals)
        pending, targets = space.pending[thread], space.targets[thread]
        for column in range(targets.shape[0]):
            for lane in range(targets.shape[1]):
                _flush(pending[column], lane, targets[column], _NO_TARGET, totals)


# ---- 1. Patterns ---------------------------------------------------------------------------------


@kernel
def _distinct_patterns(
    paths: Paths, leaf: Record, space: _Scratch, thread: int, numbers_out: Ints
) -> Words:
    """Return a list of patterns, and write each row's place in it."""
    n_rows, patterns, distinct = len(numbers_out), space.patterns[thread], space.distinct[thread]
    find_patterns(paths.steps, leaf, space.sets[thread], n_rows, space.failing[thread], patterns)
    n_distinct = most_patterns(leaf.n_lanes, n_rows)
    if n_distinct * _ROWS_PER_PATTERN <= n_rows:
        for pattern in range(n_distinct):
            distinct[pattern] = pattern
        for row in range(n_rows):
            numbers_out[row] = pattern_at(patterns, 1, row, 0)
    else:
        buckets = space.buckets[thread][: count_buckets(n_distinct)]
        fill_zero(buckets)
        n_distinct = number_patterns(patterns, leaf.n_lanes, 0, distinct, buckets, numbers_out)
    return distinct[: n_distinct * words_of(leaf.n_lanes)]


# ---- 2. Effects, for a leaf whose value is 1 -----------------------------------------------------


@kernel
def _find_effects(job: _Job, index: int, distinct: Words, space: _Scratch, thread: int) -> None:
    tally, effects = job.tally, space.effects[thread]
    own, n_lanes = tally.lists[index], tally.leaves[index].n_lanes
    n_words, background = words_of(n_lanes), tally.patterns[own.first_word :]
    weights = tally.weights[own.first_weight : own.first_weight + own.n_patterns]
    if job.by_subsets[index]:
        subsets = space.subsets[thread]
        _sum_subsets(background, weights, n_lanes, subsets)
        for number in range(len(distinct)):
            _look_up_effects(job, distinct[number], n_lanes, subsets, effects[number * LANES :])
    else:
        matches, sums = space.matches[thread], space.lane_sums[thread]
        for first in range(0, len(distinct), n_words):
            pattern = distinct[first : first + n_words]
            found = matches[: _match(pattern, background, len(weights), matches)]
            _sum_matches(job, pattern, background, weights, found, sums, effects[first * LANES :])


@inline_kernel
def _count_bits(bits: int) -> int:
    count, rest = 0, np.int64(bits)
    while rest:
        count, rest = count + 1, rest & (rest - 1)
    return count


@inline_kernel
def _subset_stride(n_lanes: int) -> int:
    return WORDS if n_lanes < WORDS else 2 * WORDS


@loop_kernel
def _sum_subsets(background: Words, weights: Doubles, n_lanes: int, subsets_out: Doubles) -> None:
    """For each set of lanes and each b, sum the weights of the patterns of b bits within that set."""
    stride = _subset_stride(n_lanes)
    fill_zero(subsets_out[: stride << n_lanes])
    for number in range(len(weights)):
        subsets_out[background[number] * stride + _count_bits(background[number])] = weights[number]
    for lane in range(n_lanes):
        half = stride << lane
        for start in range(0, stride << n_lanes, 2 * half):
            for cell in range(start, start + half, WORDS):
                both = load(subsets_out, cell) + load(subsets_out, cell + half)
                store(subsets_out, cell + half, both)


@inline_kernel
def _look_up_effects(
    job: _Job, pattern: int, n_lanes: int, subsets: Doubles, effects_out: Floats
) -> None:
    """The matches lie within the lanes that the row passes. Those that fail one are a difference."""
    stride, a = _subset_stride(n_lanes), _count_bits(pattern)
    passed, loss = ((1 << n_lanes) - 1 - pattern) * stride, 0.0
    for b in range(n_lanes - a + 1):
        loss += job.losses[a, b] * subsets[passed + b]
    store(effects_out, 0, select(pattern, -loss, 0))
    for lane in range(n_lanes):
        if not pattern >> lane & 1:
            without, gain = passed - (stride << lane), 0.0
            for b in range(1, n_lanes - a + 1):
                gain += job.gains[a, b] * (subsets[passed + b] - subsets[without + b])
            effects_out[lane] = gain


@loop_kernel
def _match(pattern: Words, background: Words, n_patterns: int, matches_out: Ints) -> int:
    """List the background's patterns that have no lane in common with this one, without a branch."""
    n_words, n_matches, bits = len(pattern), 0, pattern[0]
    for number in range(n_patterns):
        matches_out[n_matches] = number
        n_matches += (background[number * n_words] & bits) == 0
    for word in range(1, n_words):
        n_before, n_matches, bits = n_matches, 0, pattern[word]
        for place in range(n_before):
            number = matches_out[n_matches] = matches_out[place]
            n_matches += (background[number * n_words + word] & bits) == 0
    return n_matches


@loop_kernel
def _sum_matches(
    job: _Job,
    pattern: Words,
    background: Words,
    weights: Doubles,
    matches: Ints,
    sums: Doubles,
    effects_out: Floats,
) -> None:
    n_words, a, loss = len(pattern), 0, 0.0
    for word in range(n_words):
        a += _count_bits(pattern[word])
    gains, losses = job.gains[a], job.losses[a]
    fill_zero(sums[: n_words * LANES])
    for number in matches:
        first, b = number * n_words, 0
        for word in range(n_words):
            b += _count_bits(background[first + word])
        loss += weights[number] * losses[b]
        gain = weights[number] * gains[b]
        for word in range(n_words):
            accumulate(sums, word * LANES, select(background[first + word], gain, 0))
    for lane in range(n_words * LANES):
        effects_out[lane] = sums[lane]
    for word in range(n_words):
        gained = load(effects_out, word * LANES)
        store(effects_out, word * LANES, select(pattern[word], -loss, gained))


# ---- 3. Rows -------------------------------------------------------------------------------------


@kernel
def _add_effects(
    paths: Paths, leaf: Record, numbers: Ints, space: _Scratch, thread: int, totals: Doubles
) -> None:
    players, step = space.players[thread], paths.steps[leaf.node]
    while step.parent != NO_PARENT:
        players[step.lane], step = step.player, paths.steps[step.parent]
    n_words, effects = words_of(leaf.n_lanes), space.effects[thread]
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
