"""The loop over query groups that every ranking loss shares."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lumenboost._objectives.elementary import ONE, ZERO, is_finite, log1p
from lumenboost._objectives.groups import Groups, rank_rows
from lumenboost._objectives.order import new_key_buffers, payload_of
from lumenboost._objectives.ranking.pairs import RANKED_ROW, TOP_ROWS, Pairing, PairRule
from lumenboost._runtime import inline_kernel, kernel_factory, parallel
from lumenboost._runtime.intrinsics import atomic_load
from lumenboost._runtime.random import derive
from lumenboost._types import Doubles, Flags, Floats, Ints, Longs, Records

_STREAM = 0x72616E6B  # "rank": keeps these draws apart from all others of the same seed
_SCORE_OFFSET = np.float32(0.01)


class Gains(NamedTuple):
    """What a loss makes of the labels."""

    by_row: Floats  # in group order
    scales: Doubles  # each group's factor on Δ


class Settings(NamedTuple):
    """The settings of one call."""

    k: int
    gain_cap: float
    normalises_scores: bool
    normalises_pull: bool
    weight_scale: float
    seed: int
    round: int


class Scratch(NamedTuple):
    stop: Longs  # one flag, raised from outside to abandon the call
    # With a row for each thread:
    keys: Longs
    ranked: Records
    top: Records
    ranks: Ints


def new_scratch(n_threads: int, n_rows: int) -> Scratch:
    """Each row has spare items at its end, so that no two threads share a cache line."""
    return Scratch(
        np.zeros(1, np.int64),
        new_key_buffers(n_threads, n_rows),
        np.empty((n_threads, n_rows + 2), RANKED_ROW),
        np.empty((n_threads, 2), TOP_ROWS),
        np.empty((n_threads, n_rows + 16), np.int32),
    )


@kernel_factory
def gradient_loop(set_discounts: Callable, add_pairs: Callable) -> Callable[..., None]:
    @parallel
    def write_gradients(
        task: int,
        thread: int,
        margins: Floats,
        groups: Groups,
        gains: Gains,
        peers: Records,
        settings: Settings,
        bias: Floats,
        scratch: Scratch,
        costs_out: Floats,
        gradients_out: Floats,
        hessians_out: Floats,
        overflowed_out: Flags,
    ) -> None:
        stream = derive(derive(settings.seed, _STREAM), settings.round)
        for group in range(groups.task_starts[task], groups.task_starts[task + 1]):
            if atomic_load(scratch.stop, 0):
                return
            start, stop = groups.starts[group], groups.starts[group + 1]
            rows, ranked = groups.rows[start:stop], scratch.ranked[thread][: stop - start]
            rank_rows(margins, rows, scratch.keys[thread], scratch.stop)
            _copy_by_rank(margins, rows, gains.by_row[start:stop], scratch.keys[thread, 0], ranked)
            set_discounts(ranked, groups.discounts)
            pairing = Pairing(
                ranked,
                settings.k,
                _rule_for(ranked, settings),
                bias,
                costs_out[group],
                peers[start:stop],
                derive(stream, groups.numbers[group]),
                scratch.top[thread, 0],
                scratch.ranks[thread],
                scratch.stop,
            )
            add_pairs(pairing)
            factor = _normaliser(ranked, gains.scales[group], settings) * groups.weights[group]
            if not _copy_back(ranked, rows, factor, gradients_out, hessians_out):
                overflowed_out[0] = True

    return write_gradients


@inline_kernel
def _copy_by_rank(
    margins: Floats, rows: Ints, gains: Floats, keys: Longs, ranked_out: Records
) -> None:
    for rank in range(len(rows)):
        row, position = ranked_out[rank], payload_of(keys[rank])
        row.position, row.score, row.gain = position, margins[rows[position]], gains[position]
        row.gradient = row.hessian = row.pull = ZERO


@inline_kernel
def _rule_for(ranked: Records, settings: Settings) -> PairRule:
    if settings.normalises_scores and ranked[0].score != ranked[len(ranked) - 1].score:
        return PairRule(ONE, _SCORE_OFFSET, np.float32(settings.gain_cap))
    return PairRule(ZERO, ONE, np.float32(settings.gain_cap))


@inline_kernel
def _normaliser(ranked: Records, scale: float, settings: Settings) -> float:
    """Return the factor that makes a group's total pull T count as log₂(1 + T)."""
    pull = 0.0
    for rank in range(len(ranked)):
        pull += ranked[rank].pull
    pull *= 2.0 * scale
    damping = log1p(pull) / (math.log(2.0) * pull) if settings.normalises_pull and pull > 0 else 1.0
    return scale * damping * settings.weight_scale


@inline_kernel
def _copy_back(
    ranked: Records, rows: Ints, factor: float, gradients_out: Floats, hessians_out: Floats
) -> bool:
    """Return whether everything is finite."""
    all_finite = True
    for rank in range(len(ranked)):
        row = ranked[rank]
        gradient, hessian = np.float32(row.gradient * factor), np.float32(row.hessian * factor)
        gradients_out[rows[row.position]], hessians_out[rows[row.position]] = gradient, hessian
        all_finite &= is_finite(gradient) & is_finite(hessian)
    return all_finite
