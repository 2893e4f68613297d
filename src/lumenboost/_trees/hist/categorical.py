"""The best way to part the categories of a feature.

Few categories are tried one against the rest. More are ranked by the weight that each would have
as a leaf, and then only runs from either end of the ranking need be tried (Fisher, 1958).
"""

from lumenboost._runtime import kernel, loop_kernel
from lumenboost._runtime.intrinsics import copy_into, fill_zero
from lumenboost._trees.heap import ITEM_MASK, keep_smallest, ranked, sort_heap
from lumenboost._trees.hist.state import Extras, Growth, Search, cells_of, to_real
from lumenboost._trees.hist.vector_leaves import move_bin, offer, sum_missing
from lumenboost._trees.rules import leaf_weight
from lumenboost._types import Longs


@kernel
def search_categories(growth: Growth, extras: Extras, search: Search) -> None:
    n_categories = growth.coding.features[search.feature].n_bins
    if n_categories < extras.max_cat_to_onehot:
        _search_singles(growth, extras, search, n_categories)
    else:
        _search_runs(growth, extras, search, n_categories)


@kernel
def _search_singles(growth: Growth, extras: Extras, search: Search, n_categories: int) -> None:
    """Send each category right, with missing values going left and then right."""
    left, missing = extras.running_sums[search.thread, 0], extras.running_sums[search.thread, 1]
    best = growth.candidates.records[search.candidate]
    n_directions = 1 + sum_missing(growth, search, missing)
    for code in range(n_categories):
        copy_into(left, growth.nodes.sums[search.node])
        move_bin(growth, search, code, -1, left)
        for direction in range(n_directions):
            if offer(growth, search, left, direction == 0):
                best.n_listed, best.listed_go_left = 1, False
                growth.candidates.listed[search.candidate, 0] = code
            for output in range(len(left)):
                left[output, 0] -= missing[output, 0]
                left[output, 1] -= missing[output, 1]


@kernel
def _search_runs(growth: Growth, extras: Extras, search: Search, n_categories: int) -> None:
    """Send the lightest right with missing values left; then the heaviest left, missing right."""
    length = min(extras.max_cat_threshold, n_categories) - 1
    ends = extras.rankings[search.thread]
    _rank_ends(growth, search, n_categories, ends[0][:length], ends[1][:length])
    left, best = extras.running_sums[search.thread, 0], growth.candidates.records[search.candidate]
    for end in range(2):
        if end == 0:
            copy_into(left, growth.nodes.sums[search.node])
        else:
            fill_zero(left)
        n_listed = 0
        for i in range(length):
            holds_rows = move_bin(growth, search, ends[end, i], 2 * end - 1, left)
            if holds_rows and offer(growth, search, left, end == 0):
                n_listed = i + 1
        if n_listed:
            best.n_listed, best.listed_go_left = n_listed, end == 1
            for i in range(n_listed):
                growth.candidates.listed[search.candidate, i] = ends[end, i]


@loop_kernel
def _rank_ends(
    growth: Growth, search: Search, n_categories: int, lowest_out: Longs, highest_out: Longs
) -> None:
    """Find both ends of the ranking, each from the outside in, without sorting its middle."""
    n_outputs, first_cells = len(growth.units), cells_of(growth, search.node, search.feature, 0)
    n_lowest = n_highest = 0
    for code in range(n_categories):
        rank = 0.0
        if n_outputs > 1:  # by how far its vector of weights goes along the node's
            for output in range(n_outputs):
                cells = cells_of(growth, search.node, search.feature, output)
                along = growth.nodes.weights[search.node, output]
                rank += along * _weight_of(growth, output, cells, code)
        elif first_cells[code, 1] != 0:
            rank = _weight_of(growth, 0, first_cells, code)
        entry = ranked(rank, code)
        n_lowest = keep_smallest(lowest_out, n_lowest, entry)
        n_highest = keep_smallest(highest_out, n_highest, ~entry)
    sort_heap(lowest_out)
    sort_heap(highest_out)
    for i in range(len(lowest_out)):
        lowest_out[i] &= ITEM_MASK
        highest_out[i] = ~highest_out[i] & ITEM_MASK


@kernel
def _weight_of(growth: Growth, output: int, cells: Longs, code: int) -> float:
    gradients, hessians = to_real(growth, output, cells[code, 0], cells[code, 1])
    return leaf_weight(growth.rules, gradients, hessians)
