"""Query groups, as ranking losses and metrics walk them.

position   a row's place in its group, as the user gave it
rank       its place by descending score, from 0; ties go by position
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._objectives.order import make_key, new_key_buffers, payload_of, sort_keys
from lumenboost._objectives.targets import (
    count,
    once_per_targets,
    require_one_worker,
    single_label,
    whole_numbers,
)
from lumenboost._runtime import get_team, inline_kernel, kernel_factory, parallel
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.intrinsics import atomic_load
from lumenboost._runtime.threads import run_until_stopped
from lumenboost._types import Doubles, Flags, Floats, Ints, Longs

_ROWS_PER_TASK = 1024
_GRADES = whole_numbers(0, 31, ", unless ndcg_exp_gain is off")


class Groups(NamedTuple):
    """The groups that have weight. Arrays over rows are in group order."""

    starts: Longs
    rows: Ints
    weights: Doubles
    numbers: Longs  # among the groups of all workers; random draws are keyed by them
    task_starts: Longs  # the first group of each task
    discounts: Doubles  # NDCG's, for each rank of the largest group

    @property
    def sizes(self) -> Longs:
        return np.diff(self.starts)

    @property
    def largest_size(self) -> int:
        return len(self.discounts)

    @property
    def n_tasks(self) -> int:
        return len(self.task_starts) - 1

    @property
    def steps_to_rank(self) -> int:
        return len(self.rows) * self.largest_size.bit_length()


@once_per_targets
def groups_of(targets: Targets, user: str) -> Groups:
    """Return the groups; without any, all rows form one."""
    starts = targets.group_starts
    if count(starts is None and targets.n_rows > 0):
        require_one_worker(user, "without qid, all rows form one query group")
        if targets.weights is not None:
            raise XGBoostError(f"{user} takes one weight per query group: pass qid= or group=.")
    sizes = np.array([targets.n_rows]) if starts is None else np.diff(starts)
    weights = np.ones(len(sizes))
    if targets.weights is not None and targets.n_rows:
        weights[:] = targets.weights
    rows = np.arange(targets.n_rows) if targets.group_rows is None else targets.group_rows
    is_kept = (weights > 0) & (sizes > 0)
    kept_starts = np.r_[0, np.cumsum(sizes[is_kept])]
    task_firsts = np.unique(kept_starts[:-1] // _ROWS_PER_TASK, return_index=True)[1]
    return Groups(
        kept_starts,
        rows[np.repeat(is_kept, sizes)].astype(np.int32),
        weights[is_kept],
        _group_numbers(targets, is_kept),
        np.r_[task_firsts, len(kept_starts) - 1],
        1 / np.log2(np.arange(sizes.max(initial=0)) + 2),
    )


def _group_numbers(targets: Targets, is_kept: Flags) -> Longs:
    communicator = current_communicator()
    counts = communicator.allgather(int(is_kept.sum()))
    if targets.group_numbers is not None and targets.n_rows:
        return targets.group_numbers[is_kept]
    return np.arange(counts[communicator.rank]) + sum(counts[: communicator.rank])


@inline_kernel
def rank_rows(scores: Floats, rows: Ints, buffers: Longs, stop: Longs) -> None:
    """Leave a group's keys in buffers[0], by rank, with positions as their payloads."""
    for position in range(len(rows)):
        buffers[0, position] = make_key(scores[rows[position]], position)
    sort_keys(buffers, len(rows), stop)


class Ranked(NamedTuple):
    """One group, ready to be summarised."""

    keys: Longs  # by rank
    values: np.ndarray  # by position
    cut: int
    discounts: Doubles
    spare: Longs  # longer than the group
    stop: Longs  # one flag, raised from outside to abandon the call


Summary: TypeAlias = Callable[[Ranked], float]  # an inline kernel


def summarise(
    summary: Summary, scores: Floats, values: np.ndarray, cut: int, groups: Groups, n_threads: int
) -> Doubles:
    """Rank each group by score and return its summary."""
    results, stop = np.empty(len(groups.weights)), np.zeros(1, np.int64)
    buffers = new_key_buffers(n_threads, groups.largest_size)
    loop, arguments = _summary_loop(summary), (scores, values, cut, groups, buffers, stop, results)
    run_until_stopped(
        lambda: loop(get_team(n_threads), groups.n_tasks, *arguments), groups.steps_to_rank, stop
    )
    return results


@kernel_factory
def _summary_loop(summary: Summary) -> Callable[..., None]:
    @parallel
    def summarise_groups(
        task: int,
        thread: int,
        scores: Floats,
        values: np.ndarray,
        cut: int,
        groups: Groups,
        buffers: Longs,
        stop: Longs,
        results_out: Doubles,
    ) -> None:
        for group in range(groups.task_starts[task], groups.task_starts[task + 1]):
            if atomic_load(stop, 0):
                return
            start, end = groups.starts[group], groups.starts[group + 1]
            rank_rows(scores, groups.rows[start:end], buffers[thread], stop)
            keys, spare = buffers[thread, 0][: end - start], buffers[thread, 1]
            ranked = Ranked(keys, values[start:end], cut, groups.discounts, spare, stop)
            results_out[group] = summary(ranked)

    return summarise_groups


@inline_kernel
def _write_ranks(group: Ranked) -> float:
    for rank in range(len(group.keys)):
        group.values[payload_of(group.keys[rank])] = rank
    return 0.0


def ranks_in_groups(scores: Floats, groups: Groups) -> Ints:
    """Return each row's rank, in group order."""
    ranks = np.empty(len(groups.rows), np.int32)
    summarise(_write_ranks, scores, ranks, 0, groups, 1)
    return ranks


@inline_kernel
def discounted_gain(group: Ranked) -> float:
    total = 0.0
    for rank in range(min(group.cut, len(group.keys))):
        total += group.values[payload_of(group.keys[rank])] * group.discounts[rank]
    return total


@once_per_targets
def ndcg_gains(
    targets: Targets, is_exponential: bool, cut: int, user: str
) -> tuple[Floats, Doubles]:
    """Return each row's gain, and the discounted gain of each group's ideal order."""
    labels, groups = single_label(targets, user), groups_of(targets, user)
    gains = labels[groups.rows]
    if is_exponential:
        _GRADES.require(labels[None], user)
        gains = np.ldexp(np.float32(1), gains.astype(np.int32)) - np.float32(1)
    return gains, summarise(discounted_gain, labels, gains, cut, groups, 1)
