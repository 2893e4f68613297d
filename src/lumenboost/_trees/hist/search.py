"""The first half of the decide step: the best split of each node whose histogram was just built.

A task takes one job and a run of features. For each feature it finds the sibling's histogram by
subtraction, then searches both nodes while their cells are still in cache. Features ascend and
only a strictly better gain wins, so a tie goes to the lowest feature, however tasks are cut.
"""

from lumenboost._runtime import Team, inline_kernel, kernel, parallel, team_size
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._trees.column_sampling import mark_open_features
from lumenboost._trees.hist.categorical import search_categories
from lumenboost._trees.hist.cells import words_of
from lumenboost._trees.hist.numerical import is_promising, search_thresholds
from lumenboost._trees.hist.state import NONE, Extras, Growth, Search, Splits, cells_of
from lumenboost._trees.hist.vector_leaves import search_vector_thresholds
from lumenboost._trees.rules import NO_GAIN
from lumenboost._types import Longs

_TASKS_PER_THREAD = 2


def most_candidates(n_jobs: int, n_threads: int) -> int:
    return 2 * (n_jobs + _TASKS_PER_THREAD * n_threads)


@kernel
def find_splits(team: Team, growth: Growth, extras: Extras | None) -> None:
    n_jobs, n_threads = growth.histograms.n_jobs, team_size(team)
    if extras is not None and extras.varies_by_node:
        _mark_open_features(team, 2 * n_jobs, growth, extras)
    n_runs = 1 if n_threads == 1 else -(-_TASKS_PER_THREAD * n_threads // n_jobs)
    _search_run(team, n_jobs * n_runs, growth, extras, n_runs)
    candidates = growth.candidates
    for member in range(2 * n_jobs):
        node = job_member(growth, member)
        if node != NONE:
            best = member * n_runs
            for other in range(best, best + n_runs):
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
    mark_open_features(extras.choice, path, key, extras.samples[thread], is_open)


@parallel
def _search_run(task: int, thread: int, growth: Growth, extras: Extras | None, n_runs: int) -> None:
    job_index, run = task // n_runs, task % n_runs
    job, records = growth.histograms.jobs[job_index], growth.nodes.records
    members = range(2 * job_index, 2 * job_index + 1 + (job.sibling != NONE))
    for member in members:
        growth.candidates.records[member * n_runs + run].gain = NO_GAIN
    n_features = len(growth.features)
    for i in range(n_features * run // n_runs, n_features * (run + 1) // n_runs):
        feature = growth.features[i]
        if job.sibling != NONE and records[job.sibling].may_split:
            for output in range(len(growth.units)):
                _subtract(
                    cells_of(growth, job.sibling, feature, output),
                    cells_of(growth, job.node, feature, output),
                )
        for member in members:
            node = job_member(growth, member)
            search = Search(node, feature, member * n_runs + run, thread)
            if not records[node].may_split or _search_specially(growth, extras, search, member):
                continue
            if is_promising(growth, search):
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


@inline_kernel
def _subtract(parent_out: Longs, child: Longs) -> None:
    words_out, words = words_of(parent_out), words_of(child)
    for i in range(len(words)):
        words_out[i] -= words[i]


@kernel
def _copy_split(source: Splits, index: int, target: Splits, target_index: int) -> None:
    copy_into(target.records[target_index:], source.records[index : index + 1])
    copy_into(target.left_sums[target_index], source.left_sums[index])
    copy_into(target.listed[target_index], source.listed[index])
