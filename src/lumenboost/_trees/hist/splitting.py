"""The first half of the decide step: the best split of each node whose histogram was just built.

A task takes one job and a run of features. For each feature, while its cells are in cache, it

1. turns a numerical feature's cells into running sums, if the accumulate step has not;
2. gets the sibling's by subtraction, since the parent's are running sums already;
3. screens the split candidates of both nodes with a cheap upper bound on the gain;
4. evaluates the few that remain by the exact rule.

Features ascend and only a strictly better gain wins, so a tie goes to the lowest feature, however
tasks are cut.
"""

import math

import numpy as np

from lumenboost._runtime import Team, inline_kernel, kernel, loop_kernel, parallel, team_size
from lumenboost._runtime.intrinsics import (
    bits_float,
    copy_into,
    fill_zero,
    float_bits,
    trailing_zeros,
)
from lumenboost._runtime.vectors import (
    LANES,
    bits_at_least,
    choose,
    load,
    load_cell,
    shorten_eight,
    stack_array,
    store_cell,
    view_as,
)
from lumenboost._trees.fixed_point import FixedPoint
from lumenboost._trees.hist.candidates import Sums, draw_candidate, scalar_gain, try_candidate
from lumenboost._trees.hist.categories import search_categories
from lumenboost._trees.hist.partition import bisect
from lumenboost._trees.hist.state import (
    CANDIDATE_SPACING,
    CHUNK_CELLS,
    NONE,
    Extras,
    Growth,
    Screen,
    Search,
    Splits,
    cells_of,
)
from lumenboost._trees.rules import (
    NO_GAIN,
    Rules,
)
from lumenboost._trees.sampling import mark_open_features
from lumenboost._types import Floats, Ints, Longs, Record, Records


@kernel
def find_splits(team: Team, growth: Growth, extras: Extras | None) -> None:
    n_jobs, n_threads = growth.histograms.n_jobs, team_size(team)
    if extras is not None and extras.varies_by_node:
        _mark_open_features(team, 2 * n_jobs, growth, extras)
    # Each thread is dealt about the features whose histograms it built.
    n_runs = 2 * n_threads if n_jobs == 1 and n_threads > 1 else n_threads
    _search_run(team, n_runs * n_jobs, growth, extras, n_runs)
    candidates, step = growth.candidates, 2 * n_jobs + CANDIDATE_SPACING
    for member in range(2 * n_jobs):
        node, best = job_member(growth, member), member
        if node != NONE:
            for other in range(member, n_runs * step, step):
                if candidates.records[other].gain > candidates.records[best].gain:
                    best = other
            _copy_split(candidates, best, growth.nodes.splits, node)


@kernel
def job_member(growth: Growth, member: int) -> int:
    """Members 2j and 2j + 1 are the node of job j and its sibling."""
    job = growth.histograms.jobs[member >> 1]
    return job.sibling if member & 1 else job.node


@parallel
def _mark_open_features(member: int, thread: int, growth: Growth, extras: Extras) -> None:
    node, records = job_member(growth, member), growth.nodes.records
    if node == NONE:
        return
    path, ancestor = extras.paths[thread][: records[node].depth], node
    for step in range(len(path)):
        ancestor = records[ancestor].parent
        path[step] = growth.nodes.splits.records[ancestor].feature
    key, is_open = records[node].key, extras.is_open[member]
    mark_open_features(extras.choice, extras.stream, path, key, extras.samples[thread], is_open)


@parallel
def _search_run(task: int, thread: int, growth: Growth, extras: Extras | None, n_runs: int) -> None:
    n_jobs, records, layout = growth.histograms.n_jobs, growth.nodes.records, growth.coding.features
    run, job_index = task // n_jobs, task % n_jobs
    job, first_candidate = growth.histograms.jobs[job_index], run * (2 * n_jobs + CANDIDATE_SPACING)
    members = range(2 * job_index, 2 * job_index + 1 + (job.sibling != NONE))
    for member in members:
        growth.candidates.records[first_candidate + member].gain = NO_GAIN
    n_features = len(growth.features)
    features = growth.features[n_features * run // n_runs : n_features * (run + 1) // n_runs]
    while len(features):
        chunk = _first_chunk(layout, features)
        features = features[len(chunk) :]
        if not growth.is_dense and not _are_flags(layout, chunk):
            _cumulate(growth, job.node, chunk)
        if job.sibling != NONE and records[job.sibling].may_split:
            _subtract(growth, job, _cell_span(layout, chunk))
        for member in members:
            node = job_member(growth, member)
            search = Search(node, NONE, first_candidate + member, thread)
            if records[node].may_split:
                _search_chunk(growth, extras, search, member, chunk)


@inline_kernel
def _search_chunk(
    growth: Growth, extras: Extras | None, of_node: Search, member: int, chunk: Longs
) -> None:
    is_screened = len(chunk) > 1 and len(growth.units) == 1
    if is_screened and not _screen_chunk(growth, of_node, chunk):
        return
    for i in range(len(chunk)):
        search = Search(of_node.node, chunk[i], of_node.candidate, of_node.thread)
        is_hopeless = is_screened and not _could_win(growth, search, chunk)
        if not is_hopeless and not _search_specially(growth, extras, search, member):
            _search_thresholds(growth, search)


@inline_kernel
def _search_specially(growth: Growth, extras: Extras | None, search: Search, member: int) -> bool:
    """Deal with all that `_search_thresholds` is not for, and return whether this was such."""
    if extras is None:
        return False
    if extras.varies_by_node and not extras.is_open[member, search.feature]:
        return True
    if growth.coding.features[search.feature].is_categorical:
        search_categories(growth, extras, search)
    elif extras.extra_trees:
        _search_random_threshold(growth, extras, search)
    elif len(growth.units) > 1:
        _search_vector_thresholds(growth, extras, search)
    else:
        return False
    return True


@loop_kernel
def _cumulate(growth: Growth, node: int, features: Longs) -> None:
    """Turn the cells of numerical features into running sums."""
    for output in range(len(growth.units)):
        histogram = growth.histograms.pool[growth.nodes.records[node].slot, output]
        for i in range(len(features)):
            feature = growth.coding.features[features[i]]
            if feature.n_bins > 1 and not feature.is_categorical:
                running = load_cell(histogram, feature.first_cell)
                for cell in range(feature.first_cell + 1, _stop_cell(feature)):
                    running += load_cell(histogram, cell)
                    store_cell(histogram, cell, running)


@loop_kernel
def _subtract(growth: Growth, job: Record, cells: tuple[int, int]) -> None:
    """Take the job's sums from its parent's, which are in the sibling's slot."""
    pool, records = growth.histograms.pool, growth.nodes.records
    for output in range(len(growth.units)):
        built = view_as(pool[records[job.node].slot, output, cells[0] : cells[1]], np.int64)
        rest = view_as(pool[records[job.sibling].slot, output, cells[0] : cells[1]], np.int64)
        for i in range(len(built)):
            rest[i] -= built[i]


@kernel
def _copy_split(source: Splits, index: int, target: Splits, target_index: int) -> None:
    copy_into(target.records[target_index:], source.records[index : index + 1])
    copy_into(target.left_sums[target_index], source.left_sums[index])
    copy_into(target.listed[target_index], source.listed[index])


# ---- Screening short features together: one by one, each would cost more to set up ---------------
#
# A *chunk* is a run of features whose cells lie close together. Whichever way missing values go,
# one side of a split is a run of bins from one end of its feature. Both runs are bounded for every
# cell of the chunk at once, as for one feature below.


@inline_kernel
def _first_chunk(layout: Records, features: Longs) -> Longs:
    size, limit = 1, layout[features[0]].first_cell + CHUNK_CELLS
    while 2 * size <= len(features) and _stop_cell(layout[features[2 * size - 1]]) <= limit:
        size *= 2
    return features[:size]


@inline_kernel
def _stop_cell(feature: Record) -> int:
    return feature.first_cell + feature.n_bins


@inline_kernel
def _cell_span(layout: Records, chunk: Longs) -> tuple[int, int]:
    return layout[chunk[0]].first_cell, _stop_cell(layout[chunk[len(chunk) - 1]])


@inline_kernel
def _are_flags(layout: Records, chunk: Longs) -> bool:
    """Tell whether each feature has one cell, as in one-hot data: it is present, or it is not."""
    first, stop = _cell_span(layout, chunk)
    return stop - first == chunk[len(chunk) - 1] + 1 - chunk[0]


@loop_kernel
def _screen_chunk(growth: Growth, search: Search, chunk: Longs) -> bool:
    """Fill the thread's `chunk_bounds`, and return whether any split could win."""
    screen, node, layout = growth.screen, search.node, growth.coding.features
    first, stop = _cell_span(layout, chunk)
    sums = growth.histograms.pool[growth.nodes.records[node].slot, 0, first:stop]
    total = growth.nodes.sums[node, 0, 0], growth.nodes.sums[node, 0, 1]
    coarse, bounds = growth.coarse_sums[search.thread], growth.chunk_bounds[search.thread]
    n_padded = _coarsen(screen, sums, coarse[0], coarse[1])
    highest = _bound_scores(screen, coarse, (0, 0), total, bounds[0][:n_padded])
    if _are_flags(layout, chunk):
        fill_zero(bounds[1][:n_padded])
    else:
        if _turn_to_upper_runs(layout, chunk, coarse[0], coarse[1]):
            highest = math.inf
        highest = max(highest, _bound_scores(screen, coarse, (0, 0), total, bounds[1][:n_padded]))
    return highest >= _bar_for(growth, node, growth.candidates.records[search.candidate].gain)


@loop_kernel
def _turn_to_upper_runs(
    layout: Records, chunk: Longs, gradients_out: Ints, hessians_out: Ints
) -> bool:
    """Replace the sums up to each bin by those above it. Return whether any is of a category.

    The loop over cells is flat: with one for each feature, every end would be mispredicted.
    """
    first, stop = _cell_span(layout, chunk)
    is_last, has_categories = stack_array(CHUNK_CELLS, np.uint8), False
    fill_zero(is_last)
    for i in range(len(chunk)):
        is_last[_stop_cell(layout[chunk[i]]) - 1 - first] = 1
        has_categories |= layout[chunk[i]].is_categorical
    g = h = 0
    for cell in range(stop - first - 1, -1, -1):
        g = choose(is_last[cell] > 0, gradients_out[cell], g)
        h = choose(is_last[cell] > 0, hessians_out[cell], h)
        gradients_out[cell], hessians_out[cell] = g - gradients_out[cell], h - hessians_out[cell]
    return has_categories


@inline_kernel
def _could_win(growth: Growth, search: Search, chunk: Longs) -> bool:
    """Tell whether one feature of the chunk last screened could beat the best split so far."""
    layout, bounds = growth.coding.features, growth.chunk_bounds[search.thread]
    feature, first = layout[search.feature], layout[chunk[0]].first_cell
    bar = _bar_for(growth, search.node, growth.candidates.records[search.candidate].gain)
    for cell in range(feature.first_cell - first, _stop_cell(feature) - first):
        if bounds[0, cell] >= bar or bounds[1, cell] >= bar:
            return True
    return feature.is_categorical


# ---- Numerical features: screen all thresholds at once, then evaluate a few ----------------------
#
# Whatever the constraints, a split cannot score more than G_L² / (H_L + λ) + G_R² / (H_R + λ). That
# bound is computed in vectors of float32, rounded upwards at every turn. Only thresholds whose
# bound reaches the best gain so far are put to the exact rule, so the screen never changes the
# choice.

CoarseSums = tuple[np.int32, np.int32]  # G and H, in the screen's units

_SCREEN_BITS = 31
_ERROR = 2  # units by which a side's coarse sum can be off
_MARGIN = 2e-6  # covers a few roundings to float32, in the bound and in the exact rule
# Between these, the product of any two terms is a normal float32.
_LARGEST_TERM = 1e18
_SMALLEST_DIVISOR = 1e-18


def make_screen(rules: Rules, cells: FixedPoint) -> Screen:
    shifts = [max(bound.bit_length() - _SCREEN_BITS, 0) for bound in cells.magnitudes[0].tolist()]
    gradient_unit, hessian_unit = map(math.ldexp, cells.units[0].tolist(), shifts)
    lightest = rules.min_child_weight
    if cells.rows_per_hessian:
        lightest = max(
            lightest, rules.min_child_samples / cells.rows_per_hessian * cells.units[0, 1]
        )
    return Screen(
        shifts[0],
        shifts[1],
        _ERROR - min(rules.reg_alpha / gradient_unit * (1 - _MARGIN), _LARGEST_TERM),
        min(max(rules.reg_lambda / hessian_unit, _SMALLEST_DIVISOR), _LARGEST_TERM),
        min(lightest / hessian_unit * (1 - _MARGIN) - _ERROR, _LARGEST_TERM),
        gradient_unit**2 / hessian_unit,
    )


@loop_kernel
def _search_thresholds(growth: Growth, search: Search) -> None:
    """Try missing values on the right, thresholds ascending; then on the left, descending."""
    sums, screen = cells_of(growth, search.node, search.feature, 0), growth.screen
    total = growth.nodes.sums[search.node, 0, 0], growth.nodes.sums[search.node, 0, 1]
    missing = total[0] - sums[len(sums) - 1, 0], total[1] - sums[len(sums) - 1, 1]
    coarse, bounds = growth.coarse_sums[search.thread], growth.score_bounds[search.thread]
    n_padded = _coarsen(screen, sums, coarse[0], coarse[1])
    for default_left in range(1 + (missing[0] != 0 or missing[1] != 0)):
        extra = missing[0] * default_left, missing[1] * default_left
        highest = _bound_scores(screen, coarse, extra, total, bounds[:n_padded])
        if highest >= _bar_for(
            growth, search.node, growth.candidates.records[search.candidate].gain
        ):
            _evaluate_screened(growth, search, extra, default_left, highest)
        if default_left and growth.directions[search.feature]:
            # The mirror image of the last ascending split, which the constraint may have barred.
            _try_threshold(growth, search, 0, True, missing)


@loop_kernel
def _coarsen(screen: Screen, sums: Longs, gradients_out: Ints, hessians_out: Ints) -> int:
    """Write sums in the screen's units, repeating the last to fill a vector. Return how many."""
    n_whole, n_padded = len(sums) & -8, (len(sums) + 7) & -8
    shifts = screen.gradient_shift, screen.hessian_shift
    for i in range(0, n_whole, 8):
        shorten_eight(sums, i, shifts, gradients_out, hessians_out)
    for i in range(n_whole, n_padded):
        gradients_out[i] = sums[min(i, len(sums) - 1), 0] >> shifts[0]
        hessians_out[i] = sums[min(i, len(sums) - 1), 1] >> shifts[1]
    return n_padded


@loop_kernel
def _bound_scores(
    screen: Screen, coarse: Ints, extra: Sums, total: Sums, bounds_out: Floats
) -> float:
    """Bound the score of each split after a bin, with `extra` on its left. Return the highest."""
    near, whole = _coarse(screen, extra), _coarse(screen, total)
    highest = np.int32(0)
    for i in range(len(bounds_out)):
        side = np.int32(coarse[0, i] + near[0]), np.int32(coarse[1, i] + near[1])
        bounds_out[i] = bound = _bound_split(screen, side, whole)
        highest = max(highest, float_bits(bound))  # as integers, since that vectorises
    return bits_float(highest)


@inline_kernel
def _coarse(screen: Screen, sums: Sums) -> CoarseSums:
    return np.int32(sums[0] >> screen.gradient_shift), np.int32(sums[1] >> screen.hessian_shift)


@inline_kernel
def _bound_split(screen: Screen, side: CoarseSums, whole: CoarseSums) -> np.float32:
    near = np.float32(side[0]), np.float32(side[1])
    far = np.float32(np.int32(whole[0] - side[0])), np.float32(np.int32(whole[1] - side[1]))
    (a, b), (c, d) = _bound_terms(screen, near[0], near[1]), _bound_terms(screen, far[0], far[1])
    bound = (a * d + c * b) / (b * d)  # a / b + c / d, with one slow division
    lighter = near[1] if near[1] < far[1] else far[1]
    return bound if lighter >= np.float32(screen.least_hessian) else np.float32(0)


@inline_kernel
def _bound_terms(
    screen: Screen, gradients: np.float32, hessians: np.float32
) -> tuple[np.float32, np.float32]:
    """Return the numerator and the divisor of the bound on one side's score."""
    largest = _larger(abs(gradients) + np.float32(screen.gradient_slack), np.float32(0))
    divisor = _larger(hessians + np.float32(screen.penalty - _ERROR), np.float32(screen.penalty))
    return largest * largest, divisor


@inline_kernel
def _larger(first: np.float32, second: np.float32) -> np.float32:
    """Unlike `max`, this is one instruction."""
    return first if first > second else second


@inline_kernel
def _bar_for(growth: Growth, node: int, gain: float) -> float:
    """Return the bound below which a candidate can neither reach `gain` nor be worthwhile."""
    gain = max(gain, growth.rules.gain_floor, growth.rules.min_split_loss)
    score = growth.nodes.records[node].score
    return (gain + score - _MARGIN * (gain + abs(score))) / growth.screen.score_unit


@loop_kernel
def _evaluate_screened(
    growth: Growth, search: Search, extra: Sums, default_left: int, highest: float
) -> None:
    sums = cells_of(growth, search.node, search.feature, 0)
    bounds, n_groups = growth.score_bounds[search.thread], (len(sums) + LANES - 1) // LANES
    # The split with the highest bound sets the bar. It must still wait its turn, for ties' sake.
    first = 0
    while not bits_at_least(load(bounds, first), highest):
        first += LANES
    favourite = first + trailing_zeros(bits_at_least(load(bounds, first), highest))
    left = sums[favourite, 0] + extra[0], sums[favourite, 1] + extra[1]
    best = growth.candidates.records[search.candidate]
    bar = _bar_for(growth, search.node, max(best.gain, scalar_gain(growth, search, left)))
    for turn in range(n_groups):
        first = LANES * (n_groups - 1 - turn if default_left else turn)
        if not bits_at_least(load(bounds, first), bar):
            continue
        stop = min(first + LANES, len(sums))
        for step in range(stop - first):
            i = stop - 1 - step if default_left else first + step
            # Past an empty bin, the split is the one just tried.
            tried = i + 1 if default_left else i - 1
            if bounds[i] < bar or (0 <= tried < len(sums) and _are_equal(sums, i, tried)):
                continue
            left = sums[i, 0] + extra[0], sums[i, 1] + extra[1]
            _try_threshold(growth, search, i + 1, default_left > 0, left)
            bar = max(bar, _bar_for(growth, search.node, best.gain))


@inline_kernel
def _are_equal(sums: Longs, first: int, second: int) -> bool:
    return sums[first, 0] == sums[second, 0] and sums[first, 1] == sums[second, 1]


@kernel
def _try_threshold(
    growth: Growth, search: Search, first_right: int, default_left: bool, left: Sums
) -> None:
    best, gain = growth.candidates.records[search.candidate], scalar_gain(growth, search, left)
    if gain > best.gain:
        best.gain, best.feature, best.n_listed = gain, search.feature, 0
        best.first_right, best.default_left = first_right, default_left
        growth.candidates.left_sums[search.candidate, 0, 0] = left[0]
        growth.candidates.left_sums[search.candidate, 0, 1] = left[1]


# ---- Thresholds without a screen: those of vector leaves, and a random one -----------------------


@kernel
def _search_vector_thresholds(growth: Growth, extras: Extras, search: Search) -> None:
    """Try thresholds in the order of `_search_thresholds`."""
    left = extras.running_sums[search.thread, 0]
    n_bins = growth.coding.features[search.feature].n_bins
    best = growth.candidates.records[search.candidate]
    for default_left in range(2):
        for turn in range(n_bins):
            first_right = n_bins - 1 - turn if default_left else turn + 1
            has_changed, has_missing = _sum_left(growth, search, first_right, default_left, left)
            if default_left and not has_missing:
                return
            if (has_changed or turn == 0) and try_candidate(growth, search, left, default_left > 0):
                best.first_right = first_right


@inline_kernel
def _sum_left(
    growth: Growth, search: Search, first_right: int, default_left: int, left_out: Longs
) -> tuple[bool, bool]:
    """Write what a threshold sends left. Tell whether that changed, and whether any is missing."""
    totals, has_changed, has_missing = growth.nodes.sums[search.node], False, False
    for output in range(len(left_out)):
        sums = cells_of(growth, search.node, search.feature, output)
        for part in range(2):
            missing = totals[output, part] - sums[len(sums) - 1, part]
            below = sums[first_right - 1, part] if first_right else 0
            has_changed |= left_out[output, part] != below + missing * default_left
            has_missing |= missing != 0
            left_out[output, part] = below + missing * default_left
    return has_changed, has_missing


@kernel
def _search_random_threshold(growth: Growth, extras: Extras, search: Search) -> None:
    """Draw among the edges that part the node's values, and the parting of those from missing."""
    left, totals = extras.running_sums[search.thread, 0], growth.nodes.sums[search.node]
    hessians = cells_of(growth, search.node, search.feature, 0)[:, 1]
    last_bin = len(hessians) - 1
    lowest, highest = bisect(hessians, 1), bisect(hessians, hessians[last_bin])
    has_missing = hessians[last_bin] != totals[0, 1]
    n_candidates = highest - lowest + has_missing
    if n_candidates <= 0:
        return
    first_right = lowest + 1 + draw_candidate(growth, extras, search, n_candidates)
    for default_left in range(1 + has_missing):
        if default_left and first_right > highest:
            first_right = 0  # the mirror image, which a monotone constraint may prefer
        _sum_left(growth, search, first_right, default_left, left)
        if try_candidate(growth, search, left, default_left > 0):
            growth.candidates.records[search.candidate].first_right = first_right
