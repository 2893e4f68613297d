"""The best split of a node on one categorical feature.

Few categories are tried one against the rest. More are ranked by the weight that each would have
as a leaf, and then only runs from either end of the ranking need be tried (Fisher, 1958).

A split lists the categories of one side. Those too rare to be listed stay with the rest.
"""

import numpy as np

from lumenboost._runtime import inline_kernel, kernel, loop_kernel
from lumenboost._runtime.intrinsics import copy_into, fill_zero
from lumenboost._runtime.vectors import view_as
from lumenboost._trees.fixed_point import rows_in
from lumenboost._trees.heap import ITEM_MASK, keep_smallest, ranked, sort_heap
from lumenboost._trees.hist.candidates import draw_candidate, try_candidate
from lumenboost._trees.hist.state import Extras, Growth, Search, cells_of, rows_of_node, to_real
from lumenboost._trees.rules import leaf_weight, smoothed
from lumenboost._types import Longs


@kernel
def search_categories(growth: Growth, extras: Extras, search: Search) -> None:
    n_categories = growth.coding.features[search.feature].n_bins
    codes = _common_codes(growth, extras, search, extras.rankings[search.thread, 0, :n_categories])
    if n_categories < extras.max_cat_to_onehot:
        _search_singles(growth, extras, search, codes)
    else:
        _rank_categories(growth, extras, search, codes)
        _search_runs(growth, extras, search, codes)


@loop_kernel
def _common_codes(growth: Growth, extras: Extras, search: Search, codes_out: Longs) -> Longs:
    """Return the categories that may be listed."""
    cells, fewest = cells_of(growth, search.node, search.feature, 0), extras.fewest_category_rows
    count, rows_per_hessian = 0, growth.rows_per_hessian
    if fewest == 0:
        for code in range(len(codes_out)):
            codes_out[code] = code
        return codes_out
    for code in range(len(codes_out)):
        g, h, codes_out[count] = cells[code, 0], cells[code, 1], code
        count += (g | h) != 0 if fewest == 1 else rows_in(g, h, rows_per_hessian) >= fewest
    return codes_out[:count]


@kernel
def _search_singles(growth: Growth, extras: Extras, search: Search, codes: Longs) -> None:
    """Send each category right, with missing values going left and then right."""
    left, missing = extras.running_sums[search.thread, 0], extras.running_sums[search.thread, 1]
    best = growth.candidates.records[search.candidate]
    n_directions = 1 + _sum_missing(growth, search, missing)
    if extras.extra_trees:
        codes = codes[draw_candidate(growth, extras, search, len(codes)) :][:1]
    for code in codes:
        copy_into(left, growth.nodes.sums[search.node])
        _move_category(growth, search, code, -1, left)
        for direction in range(n_directions):
            if try_candidate(growth, search, left, direction == 0):
                best.n_listed, best.listed_go_left = 1, False
                growth.candidates.listed[search.candidate, 0] = code
            for output in range(len(left)):
                left[output, 0] -= missing[output, 0]
                left[output, 1] -= missing[output, 1]


@kernel
def _search_runs(growth: Growth, extras: Extras, search: Search, entries: Longs) -> None:
    """Send the lightest right with missing values left; then the heaviest left, missing right."""
    n_categories = growth.coding.features[search.feature].n_bins
    codes = extras.rankings[search.thread, 1]
    length = min(min(extras.max_cat_threshold, n_categories) - 1, len(entries))
    if extras.extra_trees and length:
        length = 1 + draw_candidate(growth, extras, search, min(length, len(entries) - 1))
    shortest = length if extras.extra_trees else 1
    left, best = extras.running_sums[search.thread, 0], growth.candidates.records[search.candidate]
    for end in range(2):
        _find_end(entries, -end, codes[:length])
        if end == 0:
            copy_into(left, growth.nodes.sums[search.node])
        else:
            fill_zero(left)
        n_listed = 0
        for i in range(length):
            holds_rows = _move_category(growth, search, codes[i], 2 * end - 1, left)
            if holds_rows and i + 1 >= shortest and try_candidate(growth, search, left, end == 0):
                n_listed = i + 1
        if n_listed:
            best.n_listed, best.listed_go_left = n_listed, end == 1
            for i in range(n_listed):
                growth.candidates.listed[search.candidate, i] = codes[i]


@loop_kernel
def _rank_categories(growth: Growth, extras: Extras, search: Search, codes_out: Longs) -> None:
    """Pack each code under its weight, or under how far its vector goes along the node's."""
    n_outputs = len(growth.units)
    ranks = view_as(extras.rankings[search.thread, 1, : len(codes_out)], np.float64)
    n_rows = max(rows_of_node(growth, search.node), 1)  # meaningless, and unused, unless smoothing
    fill_zero(ranks)
    for output in range(n_outputs):
        cells = cells_of(growth, search.node, search.feature, output)
        along = growth.nodes.weights[search.node, output] if n_outputs > 1 else 1.0
        total = growth.nodes.sums[search.node, output]
        g, h = to_real(growth, output, total[0], total[1])
        average_row = g / n_rows, h / n_rows
        for i in range(len(ranks)):
            code = i if len(ranks) == len(cells) else codes_out[i]  # the first vectorises
            sums = to_real(growth, output, cells[code, 0], cells[code, 1])
            gradients, hessians = smoothed(sums, average_row, extras.cat_smooth)
            ranks[i] += along * leaf_weight(growth.rules, gradients, hessians)
    for i in range(len(ranks)):
        codes_out[i] = ranked(ranks[i], codes_out[i])


@loop_kernel
def _find_end(entries: Longs, flip: int, codes_out: Longs) -> None:
    """Write the codes of the lowest entries in order, or with `flip` −1 of the highest."""
    size, bar = 0, _bar_for_lowest(entries, flip, len(codes_out))
    for turn in range(len(entries)):
        # Empty categories tie. In this order, they do not keep pushing each other out.
        entry = ~entries[len(entries) - 1 - turn] if flip else entries[turn]
        if entry <= bar:
            size = keep_smallest(codes_out, size, entry)
    sort_heap(codes_out)
    for i in range(len(codes_out)):
        codes_out[i] = (codes_out[i] ^ flip) & ITEM_MASK


@inline_kernel
def _bar_for_lowest(entries: Longs, flip: int, count: int) -> int:
    """Return a value that at least `count` entries do not exceed, and few more."""
    bar, stride = -(2**63), len(entries) // max(count, 1)
    for group in range(count):
        lowest = entries[group * stride] ^ flip
        for i in range(group * stride, (group + 1) * stride):
            lowest = min(lowest, entries[i] ^ flip)
        bar = max(bar, lowest)
    return bar


@kernel
def _sum_missing(growth: Growth, search: Search, missing_out: Longs) -> bool:
    """Sum the node's rows that lack the feature, and return whether they weigh anything."""
    has_missing = False
    for output in range(len(missing_out)):
        cells = cells_of(growth, search.node, search.feature, output)
        for part in range(2):
            rest = growth.nodes.sums[search.node, output, part]
            for code in range(len(cells)):
                rest -= cells[code, part]
            missing_out[output, part] = rest
            has_missing |= rest != 0
    return has_missing


@kernel
def _move_category(growth: Growth, search: Search, code: int, sign: int, left_out: Longs) -> bool:
    """Add a category to the left, or with sign −1 take it away. Return whether it has rows."""
    held = 0
    for output in range(len(left_out)):
        cells = cells_of(growth, search.node, search.feature, output)
        left_out[output, 0] += sign * cells[code, 0]
        left_out[output, 1] += sign * cells[code, 1]
        held |= cells[code, 0] | cells[code, 1]
    return held != 0
