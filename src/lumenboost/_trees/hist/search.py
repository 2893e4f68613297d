"""The first half of the decide step: the best split of each node whose histogram was just built.

A task takes one job and a run of features. It turns a numerical feature's cells into running sums,
and finds the sibling's by subtraction: the parent's are running sums already. Then it searches
both nodes, while their cells are in cache. Features ascend and only a strictly better gain wins,
so a tie goes to the lowest feature, however tasks are cut.
"""

import numpy as np

from lumenboost._runtime import Team, inline_kernel, kernel, loop_kernel, parallel, team_size
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._runtime.vectors import view_as
from lumenboost._trees.column_sampling import mark_open_features
from lumenboost._trees.hist.bundles import (
    are_flags,
    cell_span,
    could_win,
    first_bundle,
    screen_bundle,
    stop_cell,
)
from lumenboost._trees.hist.categorical import search_categories
from lumenboost._trees.hist.cells import cell_sum, load_cell, store_cell
from lumenboost._trees.hist.numerical import search_thresholds
from lumenboost._trees.hist.state import NONE, Extras, Growth, Search, Splits
from lumenboost._trees.hist.vector_leaves import search_vector_thresholds
from lumenboost._trees.rules import NO_GAIN
from lumenboost._types import Longs, Record

_SPACING = 8  # candidates left unused between runs, so that threads write to different lines


def most_candidates(n_jobs: int, n_threads: int) -> int:
    return 2 * n_threads * (2 * n_jobs + _SPACING)


@kernel
def find_splits(team: Team, growth: Growth, extras: Extras | None) -> None:
    n_jobs, n_threads = growth.histograms.n_jobs, team_size(team)
    if extras is not None and extras.varies_by_node:
        _mark_open_features(team, 2 * n_jobs, growth, extras)
    # Each thread is dealt about the features whose histograms it built.
    n_runs = 2 * n_threads if n_jobs == 1 and n_threads > 1 else n_threads
    _search_run(team, n_runs * n_jobs, growth, extras, n_runs)
    candidates, step = growth.candidates, 2 * n_jobs + _SPACING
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
    job, first_candidate = growth.histograms.jobs[job_index], run * (2 * n_jobs + _SPACING)
    members = range(2 * job_index, 2 * job_index + 1 + (job.sibling != NONE))
    for member in members:
        growth.candidates.records[first_candidate + member].gain = NO_GAIN
    n_features = len(growth.features)
    features = growth.features[n_features * run // n_runs : n_features * (run + 1) // n_runs]
    while len(features):
        bundle = first_bundle(layout, features)
        features = features[len(bundle) :]
        if not are_flags(layout, bundle):
            _cumulate(growth, job.node, bundle)
        if job.sibling != NONE and records[job.sibling].may_split:
            _subtract(growth, job, cell_span(layout, bundle))
        for member in members:
            node = job_member(growth, member)
            search = Search(node, NONE, first_candidate + member, thread)
            if records[node].may_split:
                _search_bundle(growth, extras, search, member, bundle)


@inline_kernel
def _search_bundle(
    growth: Growth, extras: Extras | None, of_node: Search, member: int, bundle: Longs
) -> None:
    is_screened = len(bundle) > 1 and len(growth.units) == 1
    if is_screened and not screen_bundle(growth, of_node, bundle):
        return
    for i in range(len(bundle)):
        search = Search(of_node.node, bundle[i], of_node.candidate, of_node.thread)
        is_hopeless = is_screened and not could_win(growth, search, bundle)
        if not is_hopeless and not _search_specially(growth, extras, search, member):
            search_thresholds(growth, search)


@inline_kernel
def _search_specially(growth: Growth, extras: Extras | None, search: Search, member: int) -> bool:
    """Deal with all but an open numerical feature of a scalar tree, and return whether this was."""
    if extras is None:
        return False
    if extras.varies_by_node and not extras.is_open[member, search.feature]:
        return True
    if growth.coding.features[search.feature].is_categorical:
        search_categories(growth, extras, search)
        return True
    if len(growth.units) > 1:
        search_vector_thresholds(growth, extras, search)
    return len(growth.units) > 1


@loop_kernel
def _cumulate(growth: Growth, node: int, features: Longs) -> None:
    """Turn the cells of numerical features into running sums."""
    for output in range(len(growth.units)):
        histogram = growth.histograms.pool[growth.nodes.records[node].slot, output]
        for i in range(len(features)):
            feature = growth.coding.features[features[i]]
            if feature.n_bins > 1 and not feature.is_categorical:
                running = load_cell(histogram, feature.first_cell)
                for cell in range(feature.first_cell + 1, stop_cell(feature)):
                    running = cell_sum(running, load_cell(histogram, cell))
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
