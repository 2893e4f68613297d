"""How a row stands to each leaf's path: which players keep it out of that leaf.

A *player* is a column of the user's, together with the columns derived from it. The distinct
players on a path are numbered from the root, as its *lanes*. A row *fails* a lane if it turns off
the path at any split on that player, and its *pattern* has a bit for each lane that it fails:

    path      age < 60  →  debt ≥ 5  →  age ≥ 30        age 20, debt 9:   01
    lane         0            1            0            age 70, debt 2:   11

A pattern is written with lane 0 last, and takes as many 16-bit *words* as its lanes need. Only the
patterns that occur are kept, so memory follows the rows and never 2^depth.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lumenboost._inference.packing import PackedTrees, value_index
from lumenboost._inference.row_sets import BLOCK_ROWS, GROUPS, SetIndex, SplitSets
from lumenboost._runtime import Struct, inline_kernel, kernel, loop_kernel
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import (
    LANES,
    WORDS,
    broadcast,
    choose,
    load,
    stack_array,
    store,
    view_as,
)
from lumenboost._types import Floats, Ints, Longs, Record, Records

Words: TypeAlias = NDArray[np.uint16]

NO_PARENT = -1
MOST_BLOCKS = 8  # of rows that meet a leaf together
MOST_ROWS = MOST_BLOCKS * BLOCK_ROWS
_SCRATCH_VECTORS = 1 << 19  # 32 MiB for each thread, unless a single block needs more
_HASH_FACTOR = 0x2545_F491_4F6C_DD1D

# The step that leads to a node from its parent.
_STEP = np.dtype(
    [
        ("parent", np.int32),
        ("present", np.int32),  # the sets of rows that go right
        ("missing", np.int32),
        ("goes_right", np.int32),
        ("player", np.int32),
        ("lane", np.int32),
        ("n_lanes", np.int32),  # of the path so far
    ]
)
_LEAF = np.dtype(
    [(name, np.int64) for name in ("node", "n_lanes", "first_value", "output", "leaf_size")]
)


class Paths(Struct):
    leaves: Records  # _LEAF, from left to right in each tree that has a split
    steps: Records  # _STEP for each packed node
    values: Floats  # PackedTrees.values
    columns: Longs  # the user's column for each player that is split on


def trace_paths(packed: PackedTrees, sets: SplitSets, sources: Longs) -> Paths:
    """`sources` has the user's column for each of the booster's features."""
    positions = packed.split_positions
    splits = packed.nodes[positions]
    columns, players = np.unique(sources[splits["feature"]], return_inverse=True)
    steps = np.zeros(len(packed.nodes), _STEP)
    steps["parent"] = NO_PARENT
    for side in (0, 1):
        children = splits["left"] + side
        steps["parent"][children], steps["goes_right"][children] = positions, side
        steps["present"][children], steps["missing"][children] = sets
        steps["player"][children] = players
    leaves = np.empty(len(positions) + len(packed.trees), _LEAF)
    _list_leaves(packed.trees, packed.nodes, steps, leaves)
    leaves = leaves[leaves["n_lanes"] > 0]
    return Paths(leaves=leaves, steps=steps, values=packed.values, columns=columns)


@kernel
def _list_leaves(trees: Records, nodes: Records, steps_out: Records, leaves_out: Records) -> None:
    """Go depth first, so that neighbouring leaves have most of their lanes in common."""
    n_leaves = 0
    for index in range(len(trees)):
        tree = trees[index]
        for position in range(tree.root + 1, tree.stop):
            _choose_lane(steps_out[position], steps_out)
        node = tree.root
        while True:
            while nodes[node].left > node:
                node = nodes[node].left
            leaf, n_leaves = leaves_out[n_leaves], n_leaves + 1
            leaf.node, leaf.n_lanes = node, steps_out[node].n_lanes
            leaf.first_value = value_index(tree, node)
            leaf.output, leaf.leaf_size = tree.output, tree.leaf_size
            while steps_out[node].goes_right:
                node = steps_out[node].parent
            if node == tree.root:
                break
            node += 1


@inline_kernel
def _choose_lane(step_out: Record, steps: Records) -> None:
    earlier, n_lanes = steps[step_out.parent], steps[step_out.parent].n_lanes
    while earlier.parent != NO_PARENT and earlier.player != step_out.player:
        earlier = steps[earlier.parent]
    step_out.lane = n_lanes if earlier.parent == NO_PARENT else earlier.lane
    step_out.n_lanes = max(n_lanes, step_out.lane + 1)


def rows_that_fit(index: SetIndex, vectors_per_row: int) -> int:
    """Return how many rows, in whole blocks, may meet a leaf together. No result depends on it."""
    n_blocks = _SCRATCH_VECTORS // (index.n_sets + vectors_per_row * BLOCK_ROWS)
    return min(max(n_blocks, 1), MOST_BLOCKS) * BLOCK_ROWS


def count_words(n_lanes: Any) -> Any:
    return (n_lanes + LANES - 1) // LANES


words_of = inline_kernel(count_words)  # in a kernel


@inline_kernel
def count_blocks(n_rows: int) -> int:
    return (n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS


@loop_kernel
def find_patterns(
    steps: Records, leaf: Record, sets: Longs, n_rows: int, failing_out: Longs, patterns_out: Ints
) -> None:
    """Fill [n_words, n_rows] patterns and, for each block, the set of rows that fail each lane."""
    places = stack_array(LANES, np.int32)
    for place in range(LANES):
        places[place] = place
    for block in range(count_blocks(n_rows)):
        failing = failing_out[block][: leaf.n_lanes * WORDS]
        _find_failing(steps, leaf.node, sets[block], failing)
        bits, start = view_as(failing, np.uint16), block * BLOCK_ROWS
        for word in range(words_of(leaf.n_lanes)):
            for group in range(min(GROUPS, (n_rows - start + LANES - 1) // LANES)):
                words = broadcast(np.int32(0))
                for lane in range(min(leaf.n_lanes, (word + 1) * LANES) - 1, word * LANES - 1, -1):
                    own = broadcast(np.int32(bits[lane * GROUPS + group])) >> load(places, 0)
                    words = words << 1 | own & 1
                store(patterns_out[word], start + group * LANES, words)


@inline_kernel
def _find_failing(steps: Records, node: int, sets: Longs, failing_out: Longs) -> None:
    fill_zero(failing_out)
    step = steps[node]
    while step.parent != NO_PARENT:
        right = load(sets, step.present * WORDS) | load(sets, step.missing * WORDS)
        turning_off, first = right ^ -step.goes_right, step.lane * WORDS
        store(failing_out, first, load(failing_out, first) | turning_off)
        step = steps[step.parent]


@loop_kernel
def number_patterns(
    patterns: Ints,
    n_lanes: int,
    n_known: int,
    known_out: Words,
    buckets_out: Ints,
    numbers_out: Ints,
) -> int:
    """Give each row its pattern's place in a list, which new ones join. Return the list's length.

    The list is [n_patterns, n_words]. Its hash table holds 1 + each place, and 0 where empty.
    """
    if n_lanes > LANES or 1 << n_lanes > len(buckets_out):
        n_words = words_of(n_lanes)
        if n_words == 1:  # with a constant count, the loops over words vanish
            return _number_by_hash(patterns, 1, n_known, known_out, buckets_out, numbers_out)
        return _number_by_hash(patterns, n_words, n_known, known_out, buckets_out, numbers_out)
    for row in range(len(numbers_out)):  # every pattern has a bucket to itself
        pattern = patterns[0, row]
        is_new = buckets_out[pattern] == 0
        n_known += is_new
        number = choose(is_new, n_known, buckets_out[pattern]) - 1
        buckets_out[pattern], known_out[number], numbers_out[row] = number + 1, pattern, number
    return n_known


@inline_kernel
def _number_by_hash(
    patterns: Ints,
    n_words: int,
    n_known: int,
    known_out: Words,
    buckets_out: Ints,
    numbers_out: Ints,
) -> int:
    mask = len(buckets_out) - 1
    for row in range(len(numbers_out)):
        mixed = 0
        for word in range(n_words):
            mixed = (mixed + patterns[word, row]) * _HASH_FACTOR
        bucket = mixed >> 32 & mask
        while buckets_out[bucket]:
            first, difference = (buckets_out[bucket] - 1) * n_words, 0
            for word in range(n_words):
                difference |= known_out[first + word] ^ patterns[word, row]
            if not difference:
                break
            bucket = (bucket + 1) & mask
        if not buckets_out[bucket]:
            for word in range(n_words):
                known_out[n_known * n_words + word] = patterns[word, row]
            n_known += 1
            buckets_out[bucket] = n_known
        numbers_out[row] = buckets_out[bucket] - 1
    return n_known
