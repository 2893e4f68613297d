"""Screening short features together: one by one, each would cost more to set up than to search.

A *bundle* is a run of features whose cells lie close together. Whichever way missing values go,
one side of a split is a run of bins from one end of its feature. Both runs are bounded for every
cell of the bundle at once, as in `numerical`.
"""

import math

import numpy as np

from lumenboost._runtime import inline_kernel, loop_kernel
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import choose, stack_array
from lumenboost._trees.hist.numerical import bar_for, bound_scores, coarsen
from lumenboost._trees.hist.state import Growth, Search
from lumenboost._types import Ints, Longs, Record, Records

BUNDLE_CELLS = 256


@inline_kernel
def first_bundle(layout: Records, features: Longs) -> Longs:
    size, limit = 1, layout[features[0]].first_cell + BUNDLE_CELLS
    while 2 * size <= len(features) and stop_cell(layout[features[2 * size - 1]]) <= limit:
        size *= 2
    return features[:size]


@inline_kernel
def stop_cell(feature: Record) -> int:
    return feature.first_cell + feature.n_bins


@inline_kernel
def cell_span(layout: Records, bundle: Longs) -> tuple[int, int]:
    return layout[bundle[0]].first_cell, stop_cell(layout[bundle[len(bundle) - 1]])


@inline_kernel
def are_flags(layout: Records, bundle: Longs) -> bool:
    """Tell whether each feature has one cell, as in one-hot data: it is present, or it is not."""
    first, stop = cell_span(layout, bundle)
    return stop - first == bundle[len(bundle) - 1] + 1 - bundle[0]


@loop_kernel
def screen_bundle(growth: Growth, search: Search, bundle: Longs) -> bool:
    """Fill the thread's `bundle_bounds`, and return whether any split could win."""
    screen, node, layout = growth.screen, search.node, growth.coding.features
    first, stop = cell_span(layout, bundle)
    sums = growth.histograms.pool[growth.nodes.records[node].slot, 0, first:stop]
    total = growth.nodes.sums[node, 0, 0], growth.nodes.sums[node, 0, 1]
    coarse, bounds = growth.coarse_sums[search.thread], growth.bundle_bounds[search.thread]
    n_padded = coarsen(screen, sums, coarse[0], coarse[1])
    highest = bound_scores(screen, coarse, (0, 0), total, bounds[0][:n_padded])
    if are_flags(layout, bundle):
        fill_zero(bounds[1][:n_padded])
    else:
        if _turn_to_upper_runs(layout, bundle, coarse[0], coarse[1]):
            highest = math.inf
        highest = max(highest, bound_scores(screen, coarse, (0, 0), total, bounds[1][:n_padded]))
    return highest >= bar_for(growth, node, growth.candidates.records[search.candidate].gain)


@loop_kernel
def _turn_to_upper_runs(
    layout: Records, bundle: Longs, gradients_out: Ints, hessians_out: Ints
) -> bool:
    """Replace the sums up to each bin by those above it. Return whether any is of a category.

    The loop over cells is flat: with one for each feature, every end would be mispredicted.
    """
    first, stop = cell_span(layout, bundle)
    is_last, has_categories = stack_array(BUNDLE_CELLS, np.uint8), False
    fill_zero(is_last)
    for i in range(len(bundle)):
        is_last[stop_cell(layout[bundle[i]]) - 1 - first] = 1
        has_categories |= layout[bundle[i]].is_categorical
    g = h = 0
    for cell in range(stop - first - 1, -1, -1):
        g = choose(is_last[cell] > 0, gradients_out[cell], g)
        h = choose(is_last[cell] > 0, hessians_out[cell], h)
        gradients_out[cell], hessians_out[cell] = g - gradients_out[cell], h - hessians_out[cell]
    return has_categories


@inline_kernel
def could_win(growth: Growth, search: Search, bundle: Longs) -> bool:
    """Tell whether one feature of the bundle last screened could beat the best split so far."""
    layout, bounds = growth.coding.features, growth.bundle_bounds[search.thread]
    feature, first = layout[search.feature], layout[bundle[0]].first_cell
    bar = bar_for(growth, search.node, growth.candidates.records[search.candidate].gain)
    for cell in range(feature.first_cell - first, stop_cell(feature) - first):
        if bounds[0, cell] >= bar or bounds[1, cell] >= bar:
            return True
    return feature.is_categorical
