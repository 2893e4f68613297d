"""How a row stands to each leaf's path: which players keep it out of that leaf.

A *player* is a column of the user's, together with the columns derived from it. The distinct
players on a path are numbered from the root, as its *lanes*. A row *fails* a lane if it turns off
the path at any split on that player, and its *pattern* has a bit for each lane that it fails:

    path      age < 60  →  debt ≥ 5  →  age ≥ 30        age 20, debt 9:   01
    lane         0            1            0            age 70, debt 2:   11

A pattern takes as many 16-bit *words* as its lanes need. Only the patterns that occur are kept, so
memory follows the rows and never 2^depth.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lumenboost._inference.packing import PackedTrees, value_index
from lumenboost._inference.row_sets import BLOCK_ROWS, GROUPS, SplitSets
from lumenboost._runtime import Struct, inline_kernel, kernel, loop_kernel
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import LANES, WORDS, broadcast, load, store, view_as
from lumenboost._types import Floats, Ints, Longs, Record, Records

Words: TypeAlias = NDArray[np.uint16]

NO_PARENT = -1
_LOW_BIT_OF_EACH_WORD = 0x0001_0001_0001_0001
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


def count_words(n_lanes: int | Longs) -> int | Longs:
    return (n_lanes + LANES - 1) // LANES


words_of = inline_kernel(count_words)  # in a kernel


@inline_kernel
def most_patterns(n_lanes: int, n_rows: int) -> int:
    return min(1 << min(n_lanes, 62), n_rows)


@inline_kernel
def count_buckets(n_patterns: int) -> int:
    """Return the power of two that leaves a hash table at least half empty."""
    n_buckets = 2
    while n_buckets < 2 * n_patterns:
        n_buckets *= 2
    return n_buckets


@kernel
def find_patterns(
    steps: Records, leaf: Record, sets: Longs, n_rows: int, failing: Longs, patterns_out: Words
) -> None:
    """Fill [n_blocks, n_words, BLOCK_ROWS] from the sets of each block. `pattern_at` reads it.

    `failing` is scratch, with room for a set of rows for each lane.
    """
    n_words, out = words_of(leaf.n_lanes), view_as(patterns_out, np.int64)
    for block in range((n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS):
        fill_zero(failing[: leaf.n_lanes * WORDS])
        step, own = steps[leaf.node], sets[block]
        while step.parent != NO_PARENT:
            right = load(own, step.present * WORDS) | load(own, step.missing * WORDS)
            turning_off = right ^ -step.goes_right
            store(failing, step.lane * WORDS, load(failing, step.lane * WORDS) | turning_off)
            step = steps[step.parent]
        for word in range(n_words):
            lanes = failing[word * LANES * WORDS : leaf.n_lanes * WORDS][: LANES * WORDS]
            for bit in range(min(LANES, n_rows - block * BLOCK_ROWS)):
                first = ((block * n_words + word) * LANES + bit) * WORDS
                store(out, first, _transposed(lanes, bit))


@inline_kernel
def _transposed(lanes: Longs, bit: int) -> Longs:
    """Return a word for every sixteenth row from `bit` on, with that row's bit of each set."""
    words = broadcast(0)
    for lane in range(len(lanes) // WORDS):
        words |= ((load(lanes, lane * WORDS) >> bit) & _LOW_BIT_OF_EACH_WORD) << lane
    return words


@inline_kernel
def pattern_at(patterns: Words, n_words: int, row: int, word: int) -> int:
    block, bit = row // BLOCK_ROWS, row % BLOCK_ROWS
    return patterns[(block * n_words + word) * BLOCK_ROWS + bit % LANES * GROUPS + bit // LANES]


@loop_kernel
def number_patterns(
    patterns: Words,
    n_lanes: int,
    n_known: int,
    known_out: Words,
    buckets_out: Ints,
    numbers_out: Ints,
) -> int:
    """Give each row its pattern's place in a list, which new ones join. Return the list's length.

    The list is [n_patterns, n_words]. Its hash table holds 1 + each place, and 0 where empty.
    """
    if n_lanes <= LANES:  # with a constant count, the loops over words vanish
        return _number(patterns, 1, n_lanes, n_known, known_out, buckets_out, numbers_out)
    n_words = words_of(n_lanes)
    return _number(patterns, n_words, n_lanes, n_known, known_out, buckets_out, numbers_out)


@inline_kernel
def _number(
    patterns: Words,
    n_words: int,
    n_lanes: int,
    n_known: int,
    known_out: Words,
    buckets_out: Ints,
    numbers_out: Ints,
) -> int:
    mask = len(buckets_out) - 1
    is_own_hash = n_words == 1 and 1 << n_lanes <= len(buckets_out)
    for row in range(len(numbers_out)):
        mixed = 0
        for word in range(n_words):
            mixed = (mixed + pattern_at(patterns, n_words, row, word)) * _HASH_FACTOR
        bucket = pattern_at(patterns, 1, row, 0) if is_own_hash else (mixed >> 32) & mask
        while buckets_out[bucket]:
            first, difference = (buckets_out[bucket] - 1) * n_words, 0
            for word in range(n_words):
                difference |= known_out[first + word] ^ pattern_at(patterns, n_words, row, word)
            if not difference:
                break
            bucket = (bucket + 1) & mask
        if not buckets_out[bucket]:
            for word in range(n_words):
                known_out[n_known * n_words + word] = pattern_at(patterns, n_words, row, word)
            n_known += 1
            buckets_out[bucket] = n_known
        numbers_out[row] = buckets_out[bucket] - 1
    return n_known
