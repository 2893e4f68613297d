"""What one leaf adds to the interventional SHAP values of the rows of each pattern.

Take a leaf of value 1, a row that fails the lanes A of its path, and a background row that fails
the lanes B. A mix of the two reaches the leaf only if all of B comes from the row, and all of A
from the background. So if A and B meet, the leaf adds nothing. Otherwise, with a = |A| and b = |B|,
count the orders in which a player is the one that decides the matter:

    each of B gains   a! (b − 1)! / (a + b)!          each of A loses   (a − 1)! b! / (a + b)!

A pattern's *effects* are these, summed over the background. For d lanes there are two ways:

- **Subsets** take d · 2^d steps, however many patterns the rows and the background have.
- **Pairs** of patterns are compared where the background has far fewer than 2^d.

The choice follows from the background alone, so other rows change no bit. Either way, a player on
which a row and the whole background agree gets exactly 0.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._inference.leaf_patterns import (
    MOST_BLOCKS,
    MOST_ROWS,
    Words,
    count_blocks,
    count_words,
    number_patterns,
    words_of,
)
from lumenboost._inference.shap_background import Tally
from lumenboost._runtime import Struct, inline_kernel, kernel, loop_kernel
from lumenboost._runtime.arrays import per_thread
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import LANES, WORDS, accumulate, load, select, stack_array, store
from lumenboost._types import Doubles, Flags, Floats, Ints, Longs

_MOST_SUBSET_LANES = 15  # whose sums take 4 MiB
_SUBSETS_PER_PATTERN = 12  # of the background: the two ways then take about as long
_CYCLES_PER_SUBSET, _CYCLES_PER_PAIR = 150, 4
_ROWS_PER_PATTERN = 2  # from here on, working out every pattern is quicker than numbering them
_BUCKETS_PER_ROW = 8
_MOST_WORDS = MOST_BLOCKS * WORDS


class EffectsPlan(Struct):
    tally: Tally
    by_subsets: Flags  # for each of its leaves
    cycles: Doubles  # that each may take for MOST_ROWS rows
    gains: Doubles  # [a, b]
    losses: Doubles  # its transpose


class EffectsScratch(NamedTuple):
    """Each array has a row for every thread."""

    distinct: Words  # [n_patterns, n_words]
    buckets: Ints
    numbers: Ints
    subsets: Doubles  # [2^n_lanes, b]
    potentials: Doubles  # [2^n_lanes]
    lanes: Longs
    sizes: Ints  # a, for each pattern
    sums: Doubles  # as `effects`
    effects: Floats  # [n_patterns, n_words × LANES]


def plan_effects(tally: Tally) -> EffectsPlan:
    n_lanes, n_background = tally.leaves["n_lanes"], tally.lists["n_patterns"]
    n_subsets = 1 << n_lanes.clip(max=32)
    by_subsets = (n_lanes <= _MOST_SUBSET_LANES) & (
        n_subsets <= _SUBSETS_PER_PATTERN * n_background
    )
    n_pairs = n_subsets.clip(max=MOST_ROWS) * n_background * count_words(n_lanes)
    cycles = np.where(by_subsets, _CYCLES_PER_SUBSET * n_subsets, _CYCLES_PER_PAIR * n_pairs)
    counts = np.arange(max(n_lanes.max() + 1.0, LANES))  # whole vectors of gains are read
    a, b, gains = counts[:, None], counts[1:], np.zeros((len(counts), len(counts)))
    gains[:, 1:] = np.cumprod(b / (a + b), axis=1) / b
    return EffectsPlan(
        tally=tally, by_subsets=by_subsets, cycles=1.0 * cycles, gains=gains, losses=gains.T.copy()
    )


def effects_scratch(plan: EffectsPlan, n_rows: int, n_threads: int) -> EffectsScratch:
    n_lanes = plan.tally.leaves["n_lanes"]
    n_words = count_words(int(n_lanes.max()))
    n_subsets = 1 << int(n_lanes[plan.by_subsets].max(initial=0))
    return EffectsScratch(
        distinct=per_thread(n_threads, n_rows * n_words, np.uint16),
        buckets=per_thread(n_threads, _BUCKETS_PER_ROW << (n_rows - 1).bit_length(), np.int32),
        numbers=per_thread(n_threads, n_rows, np.int32),
        subsets=per_thread(n_threads, n_subsets * LANES, np.float64),
        potentials=per_thread(n_threads, n_subsets, np.float64),
        lanes=per_thread(n_threads, n_words * LANES, np.int64),
        sizes=per_thread(n_threads, n_rows, np.int32),
        sums=per_thread(n_threads, n_rows * n_words * LANES, np.float64),
        effects=per_thread(n_threads, n_rows * n_words * LANES, np.float32),
    )


@kernel
def find_effects(
    plan: EffectsPlan,
    index: int,
    failing: Longs,
    patterns: Ints,
    n_rows: int,
    space: EffectsScratch,
    thread: int,
) -> Ints:
    """Fill `space.effects` for a leaf of the tally, and return each row's place in them."""
    tally, distinct = plan.tally, space.distinct[thread]
    n_lanes, own = tally.leaves[index].n_lanes, tally.lists[index]
    if plan.by_subsets[index] and _ROWS_PER_PATTERN << n_lanes <= n_rows:
        numbers, n_distinct = patterns[0][:n_rows], 1 << n_lanes
        for pattern in range(n_distinct):
            distinct[pattern] = pattern
    else:
        numbers = space.numbers[thread][:n_rows]
        buckets = space.buckets[thread][: _count_buckets(n_lanes, n_rows)]
        fill_zero(buckets)
        n_distinct = number_patterns(patterns, n_lanes, 0, distinct, buckets, numbers)
    n_words = words_of(n_lanes)
    ours, theirs = distinct[: n_distinct * n_words], tally.patterns[own.first_word :]
    weights = tally.weights[own.first_weight : own.first_weight + own.n_patterns]
    if plan.by_subsets[index]:
        _sum_subsets(theirs, weights, n_lanes, space.subsets[thread])
        _from_subsets(plan, ours, n_lanes, space, thread)
    else:
        _from_pairs(plan, ours, theirs, weights, n_words, failing, numbers, space, thread)
    return numbers


@inline_kernel
def _count_buckets(n_lanes: int, n_rows: int) -> int:
    """Return a power of two: one for every pattern, or else enough for few to collide."""
    n_bits = 1
    while n_bits < n_lanes and 1 << n_bits < _BUCKETS_PER_ROW * n_rows:
        n_bits += 1
    return 1 << n_bits


@inline_kernel
def _count_bits(bits: int) -> int:
    """The compiler makes this one instruction."""
    count, rest = 0, bits | 0  # as an int64
    while rest:
        count, rest = count + 1, rest & (rest - 1)
    return count


@inline_kernel
def _lowest_bit(bits: int) -> int:
    return _count_bits(~bits & (bits - 1))


# ---- Subsets -------------------------------------------------------------------------------------


@inline_kernel
def _subset_stride(n_lanes: int) -> int:
    return WORDS if n_lanes < WORDS else 2 * WORDS


@loop_kernel
def _sum_subsets(theirs: Words, weights: Doubles, n_lanes: int, subsets_out: Doubles) -> None:
    """For each set of lanes and each b, sum the weights of the patterns of b lanes within it."""
    stride = _subset_stride(n_lanes)
    fill_zero(subsets_out[: stride << n_lanes])
    for other in range(len(weights)):
        subsets_out[theirs[other] * stride + _count_bits(theirs[other])] = weights[other]
    # The sets without a lane are added to those with it as soon as both are done, while in cache.
    for n_done in range(2, (1 << n_lanes) + 1, 2):
        for lane in range(_lowest_bit(n_done)):
            half = stride << lane
            for cell in range(n_done * stride - half, n_done * stride, WORDS):
                store(subsets_out, cell, load(subsets_out, cell) + load(subsets_out, cell - half))


@loop_kernel
def _from_subsets(
    plan: EffectsPlan, ours: Words, n_lanes: int, space: EffectsScratch, thread: int
) -> None:
    """The patterns that A does not meet are those within the lanes that it passes.

    Lane i gains from those of them that have i: all, less those that A ∪ {i} does not meet. That
    second term depends only on the larger set, and is called its *potential*.
    """
    subsets, potentials = space.subsets[thread], space.potentials[thread]
    effects, terms = space.effects[thread], stack_array(WORDS, np.float64)
    stride, every_lane = _subset_stride(n_lanes), (1 << n_lanes) - 1
    for larger in range(1, every_lane + 1):
        unmet = subsets[(every_lane - larger) * stride :]
        potentials[larger] = _dot(plan.gains[_count_bits(larger) - 1], unmet, stride, terms)
    for number in range(len(ours)):
        failed, first = ours[number], number * LANES
        unmet, a = subsets[(every_lane - failed) * stride :], _count_bits(failed)
        gain = _dot(plan.gains[a], unmet, stride, terms)
        loss = _dot(plan.losses[a], unmet, stride, terms)
        store(effects, first, 0)
        for lane in range(n_lanes):
            effects[first + lane] = gain - potentials[failed | 1 << lane]
        store(effects, first, select(failed, -loss, load(effects, first)))


@inline_kernel
def _dot(first: Doubles, second: Doubles, length: int, terms: Doubles) -> float:
    products = load(first, 0) * load(second, 0)
    if length > WORDS:
        products += load(first, WORDS) * load(second, WORDS)
    store(terms, 0, products)
    evens = (terms[0] + terms[4]) + (terms[2] + terms[6])
    return evens + ((terms[1] + terms[5]) + (terms[3] + terms[7]))


# ---- Pairs ---------------------------------------------------------------------------------------


@loop_kernel
def _from_pairs(
    plan: EffectsPlan,
    ours: Words,
    theirs: Words,
    weights: Doubles,
    n_words: int,
    failing: Longs,
    numbers: Ints,
    space: EffectsScratch,
    thread: int,
) -> None:
    """The sets of failing rows rule out 512 pairs at a time, and only the others are visited."""
    n_blocks, lanes, sizes = count_blocks(len(numbers)), space.lanes[thread], space.sizes[thread]
    sums, effects = space.sums[thread][: len(ours) * LANES], space.effects[thread]
    repeats, ruled_out = stack_array(_MOST_WORDS, np.int64), stack_array(_MOST_WORDS, np.int64)
    _mark_repeats(numbers, repeats)
    for number in range(len(ours) // n_words):
        sizes[number] = 0
        for word in range(n_words):
            sizes[number] += _count_bits(ours[number * n_words + word])
    fill_zero(sums)
    for other in range(len(weights)):
        pattern = theirs[other * n_words : (other + 1) * n_words]
        b = _list_lanes(pattern, lanes)
        for block in range(n_blocks):
            rows = load(repeats, block * WORDS)
            for place in range(b):
                rows |= load(failing[block], lanes[place] * WORDS)
            store(ruled_out, block * WORDS, rows)
        gains, losses, weight = plan.losses[b], plan.gains[b], weights[other]  # transposed: by a
        for index in range(n_blocks * WORDS):
            unmet = ~ruled_out[index]
            while unmet:
                number = numbers[index * 64 + _lowest_bit(unmet)]
                gain, loss = weight * gains[sizes[number]], weight * losses[sizes[number]]
                for word in range(n_words):
                    cell = number * n_words + word
                    lost = select(ours[cell], -loss, 0)
                    accumulate(sums, cell * LANES, select(pattern[word], gain, lost))
                unmet &= unmet - 1
    for cell in range(len(sums)):
        effects[cell] = sums[cell]


@inline_kernel
def _mark_repeats(numbers: Ints, rows_out: Longs) -> None:
    """Leave clear only the bit of each pattern's first row."""
    for index in range(len(rows_out)):
        rows_out[index] = -1
    n_seen = 0
    for row in range(len(numbers)):
        is_first = numbers[row] == n_seen
        rows_out[row >> 6] ^= is_first << (row & 63)
        n_seen += is_first


@inline_kernel
def _list_lanes(pattern: Words, lanes_out: Longs) -> int:
    count = 0
    for word in range(len(pattern)):
        rest = pattern[word] | 0  # as an int64
        while rest:
            lanes_out[count] = word * LANES + _lowest_bit(rest)
            count, rest = count + 1, rest & (rest - 1)
    return count
