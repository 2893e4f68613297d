"""Learning to rank: three losses, which differ only in what a pair of rows counts for."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._model.layout import UNSET_COUNT
from lumenboost._objectives.base import Objective
from lumenboost._objectives.elementary import ONE, ZERO
from lumenboost._objectives.groups import groups_of, ndcg_gains, ranks_in_groups
from lumenboost._objectives.links import LOGIT
from lumenboost._objectives.ranking.loop import Gains, Settings, gradient_loop, new_scratch
from lumenboost._objectives.ranking.pairs import (
    PEERS,
    pair_at_random,
    pair_top_ranks,
    pair_top_ranks_debiased,
)
from lumenboost._objectives.targets import (
    BINARY,
    count,
    once_per_targets,
    single_label,
    to_fixed_point,
    total,
    total_weight,
)
from lumenboost._params import Params
from lumenboost._params.table import RANKING, names_in
from lumenboost._runtime import get_team, inline_kernel
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.threads import run_until_stopped
from lumenboost._types import Doubles, Floats, Records

_BIAS_NAMES = ("ti+", "tj-")
_TRACKED_WITH_RANDOM_PAIRS = 32
_NO_PEERS = np.empty(0, PEERS)


class _Ranking(Objective):
    task, predicts_labels = "ranking", False
    metric_family = "ndcg"
    usual_metrics: tuple[str, ...] = ("ndcg@10",)
    gain_cap = math.inf
    set_discounts: Callable[[Records, Doubles], None]
    parameter_names, file_section = tuple(sorted(names_in(RANKING))), "lambdarank_param"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.k = params.lambdarank_num_pair_per_sample
        self.is_random = params.lambdarank_pair_method == "mean"
        self.default_metric = self.metric_family + ("" if self.is_random else f"@{self.k}")

    @abstractmethod
    def gains(self, targets: Targets) -> Gains: ...

    def check_labels(self, targets: Targets) -> None:
        self.gains(targets)

    def probabilities(self, margins: Floats, n_threads: int) -> Floats:
        return LOGIT.to_predictions(margins, n_threads)

    def check_weights(self, targets: Targets) -> None:
        total_weight(targets)  # their unit cancels

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        """Return 0: only differences of scores matter."""
        return np.zeros(1, np.float32)

    def _saved_text(self, name: str) -> str:
        is_unset = name == "lambdarank_num_pair_per_sample" and name not in self.params.given
        return UNSET_COUNT if is_unset else super()._saved_text(name)

    def gradients(
        self,
        margins: Floats,
        targets: Targets,
        round: int,
        gradients_out: Floats,
        hessians_out: Floats,
        n_threads: int,
    ) -> None:
        groups, gains = groups_of(targets, self.name), self.gains(targets)
        self.check_shapes(targets, margins, gradients_out, hessians_out)
        if len(groups.rows) < targets.n_rows:
            gradients_out[:] = hessians_out[:] = 0
        census = _census(targets, self.name)
        bias = self._position_bias(census.largest_size)
        costs = np.zeros((len(groups.weights), 2, min(bias.shape[1], census.largest_size)), "f4")
        overflowed = np.zeros(1, np.bool_)
        loop = gradient_loop(self.set_discounts, self._pairing())
        scratch = new_scratch(max(n_threads, 1), groups.largest_size)
        arguments = (
            gains,
            _peers(targets, self.name) if self.is_random else _NO_PEERS,
            self._settings(census, round),
            bias,
            scratch,
            costs,
            gradients_out[0],
            hessians_out[0],
            overflowed,
        )

        def write_gradients() -> None:
            loop(get_team(n_threads), groups.n_tasks, margins[0], groups, *arguments)

        partners = self.k if self.is_random else min(self.k, groups.largest_size)
        n_steps = len(groups.rows) * partners + groups.steps_to_rank
        run_until_stopped(write_gradients, n_steps, scratch.stop)
        if overflowed[0]:
            self.require_finite(margins, gradients_out, hessians_out)
        if self.params.lambdarank_unbiased:
            self._update_bias(bias, costs * gains.scales[:, None, None], census.n_groups)

    def _pairing(self) -> Callable[..., None]:
        if self.is_random:
            return pair_at_random
        return pair_top_ranks_debiased if self.params.lambdarank_unbiased else pair_top_ranks

    def _settings(self, census: "_Census", round: int) -> Settings:
        normalises = self.params.lambdarank_normalization
        return Settings(
            k=self.k,
            gain_cap=self.gain_cap,
            normalises_scores=self.params.lambdarank_score_normalization,
            normalises_pull=normalises and not self.is_random,
            weight_scale=census.weight_scale / (self.k if normalises and self.is_random else 1),
            seed=self.params.seed,
            round=round,
        )

    def _position_bias(self, largest_size: int) -> Floats:
        """Return t⁺ and t⁻ for the tracked positions: what is known so far, and 1 elsewhere."""
        if not self.params.lambdarank_unbiased:
            return np.ones((2, 0), np.float32)
        if self.is_random:
            n_tracked = min(largest_size, _TRACKED_WITH_RANDOM_PAIRS)
        else:  # files hold k values, but a k that means "all" must not take all memory
            n_tracked = min(self.k, max(largest_size, 2**16))
        bias = np.ones((2, n_tracked), np.float32)
        for values, name in zip(bias, _BIAS_NAMES, strict=True):
            known = self.state.get(name, values)[:n_tracked]
            values[: len(known)] = known
        return bias

    def _update_bias(self, bias: Floats, costs: Doubles, n_groups: int) -> None:
        sums = np.zeros(bias.shape, np.int64)
        sums[:, : costs.shape[2]] = to_fixed_point(costs, n_groups).sum(axis=0)
        current_communicator().allreduce(sums, "sum")
        power = 1 / (1 + self.params.lambdarank_bias_norm)
        self.state = {
            name: ((cost / cost[0]) ** power).astype(np.float32) if cost[:1].any() else old
            for name, cost, old in zip(_BIAS_NAMES, sums, bias, strict=True)
        }


@inline_kernel
def _flat_discounts(ranked: Records, _: Doubles) -> None:
    for rank in range(len(ranked)):
        ranked[rank].discount_above, ranked[rank].discount_below = ONE, ZERO


class PairwiseRanking(_Ranking):
    """Δ = 1: gains number the distinct labels, and the cap makes every difference 1."""

    gain_cap = 1.0
    set_discounts = staticmethod(_flat_discounts)

    def gains(self, targets: Targets) -> Gains:
        return _ordinal_gains(targets, self.name)


@once_per_targets
def _ordinal_gains(targets: Targets, user: str) -> Gains:
    peers, groups = _peers(targets, user), groups_of(targets, user)
    return Gains(peers["first"].astype(np.float32), np.ones(len(groups.weights)))


@inline_kernel
def _ndcg_discounts(ranked: Records, discounts: Doubles) -> None:
    for rank in range(len(ranked)):
        ranked[rank].discount_above = ranked[rank].discount_below = discounts[rank]


class NdcgRanking(_Ranking):
    set_discounts = staticmethod(_ndcg_discounts)

    def gains(self, targets: Targets) -> Gains:
        cut = 2**62 if self.is_random else self.k
        gains, ideal = ndcg_gains(targets, self.params.ndcg_exp_gain, cut, self.name)
        return Gains(gains, _reciprocals(np.abs(ideal)))


@inline_kernel
def _precision_discounts(ranked: Records, _: Doubles) -> None:
    """Split the change in the sum of precisions into a term for each row of the pair.

    Moving a relevant row changes its own precision, hits/rank, and that of each relevant row it
    passes, by 1/rank. Moving it up, it must also count itself among the hits at its new rank.
    """
    hits = passed = 0.0
    for rank in range(len(ranked)):
        row = ranked[rank]
        reciprocal = 1.0 / (rank + 1)
        hits += row.gain
        passed += row.gain * reciprocal
        moving_down = hits * reciprocal - passed
        row.discount_above = moving_down + (1.0 - row.gain) * reciprocal
        row.discount_below = moving_down + row.gain * reciprocal


class MapRanking(_Ranking):
    metric_family, usual_metrics = "map", ()
    set_discounts = staticmethod(_precision_discounts)

    def gains(self, targets: Targets) -> Gains:
        return _binary_gains(targets, self.name)


@once_per_targets
def _binary_gains(targets: Targets, user: str) -> Gains:
    labels, groups = single_label(targets, user), groups_of(targets, user)
    BINARY.require(labels[None], user)
    gains = labels[groups.rows]
    hits = np.r_[0, np.cumsum(gains, dtype=np.float64)]
    return Gains(gains, _reciprocals(np.diff(hits[groups.starts])))


def _reciprocals(values: Doubles) -> Doubles:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


class _Census(NamedTuple):
    """The groups of all workers."""

    n_groups: int
    largest_size: int
    weight_scale: float  # brings the mean weight to 1


@once_per_targets
def _census(targets: Targets, user: str) -> _Census:
    groups = groups_of(targets, user)
    n_groups = count(len(groups.weights))
    largest_size = max(current_communicator().allgather(groups.largest_size))
    return _Census(n_groups, largest_size, n_groups / (total(groups.weights) or 1.0))


@once_per_targets
def _peers(targets: Targets, user: str) -> Records:
    groups = groups_of(targets, user)
    labels, group_start = single_label(targets, user), np.repeat(groups.starts[:-1], groups.sizes)
    order = np.empty_like(group_start)
    order[group_start + ranks_in_groups(-labels, groups)] = np.arange(len(order))
    labels = labels[groups.rows]
    starts_run = np.ones(len(order), np.bool_)
    starts_run[1:] = labels[order[1:]] != labels[order[:-1]]
    starts_run[groups.starts[:-1]] = True
    run_starts = np.flatnonzero(starts_run)
    lengths = np.diff(run_starts, append=len(order))
    peers = np.empty(len(order), PEERS)
    peers["by_label"] = order - group_start
    peers["first"][order] = np.repeat(run_starts, lengths) - group_start
    peers["count"][order] = np.repeat(lengths, lengths)
    return peers
