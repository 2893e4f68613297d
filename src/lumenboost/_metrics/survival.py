"""Metrics for censored times. They work on logarithms: of hazards, or of times."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from lumenboost._data.targets import Targets
from lumenboost._metrics.base import Metric
from lumenboost._metrics.pointwise import mean_term, ratio
from lumenboost._objectives import Objective
from lumenboost._objectives.aft import (
    ROWS_PER_TASK,
    likelihood_for,
    log_bounds,
    noise_of,
    time_unit,
)
from lumenboost._objectives.cox import relative_hazards, sum_at_risk, timeline_of
from lumenboost._objectives.elementary import log
from lumenboost._objectives.links import LOG
from lumenboost._runtime import get_team, inline_kernel, kernel, parallel
from lumenboost._types import Doubles, Flags, Floats, Longs

_LEAST_LIKELIHOOD = 1e-12


class CoxLoss(Metric):
    def scores(self, margins: Floats, objective: Objective, n_threads: int) -> Floats:
        """Return log hazards, by way of the predictions only if the margins are not those."""
        if objective.link_function is LOG:
            return margins
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(objective.scores(margins, n_threads))

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        rows, is_event, first_tied = timeline_of(targets, self.name)
        hazards, at_risk = np.empty((2, len(rows)))
        relative_hazards(self.only_output(scores), rows, hazards)
        sum_at_risk(hazards, at_risk)
        return ratio(_cox_loss(is_event, first_tied, hazards, at_risk), int(is_event.sum()))


@kernel
def _cox_loss(is_event: Flags, first_tied: Longs, hazards: Doubles, at_risk: Doubles) -> float:
    total = 0.0
    for position in range(len(hazards)):
        total += is_event[position] * log(at_risk[first_tied[position]] / hazards[position])
    return total


@inline_kernel
def _itself(value: float, _: float) -> float:
    return value


def _mean(values: Floats, targets: Targets, n_threads: int) -> float:
    return mean_term((_itself, ()), values, values, targets, n_threads)


class AftLoss(Metric):
    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        noise, scale = noise_of(self.params)
        losses = np.empty(targets.n_rows, np.float32)
        _loss_loop(noise.density, noise.cdf)(
            get_team(n_threads),
            -(-targets.n_rows // ROWS_PER_TASK),
            self.only_output(scores),
            log_bounds(targets, self.name),
            scale,
            time_unit(targets, self.name),
            losses,
        )
        return _mean(losses, targets, n_threads)


@cache
def _loss_loop(density: Callable, cdf: Callable) -> Callable[..., None]:
    likelihood = likelihood_for(density, cdf)

    @parallel
    def write_losses(
        task: int,
        thread: int,
        margins: Floats,
        bounds: Doubles,
        scale: float,
        unit: float,
        losses_out: Floats,
    ) -> None:
        for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(margins))):
            lower, upper = bounds[0, row], bounds[1, row]
            value = likelihood((lower - margins[row]) / scale, (upper - margins[row]) / scale)[0]
            floor = _LEAST_LIKELIHOOD
            if lower == upper:  # a density of time, so its floor depends on the unit of time
                value, floor = value / (scale * math.exp(lower)), floor / unit
            losses_out[row] = -log(value if value > floor else floor)

    return write_losses


class IntervalAccuracy(Metric):
    maximize = True

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        log_times, (lower, upper) = self.only_output(scores), log_bounds(targets, self.name)
        is_inside = (lower <= log_times) & (log_times <= upper)
        return _mean(is_inside.astype(np.float32), targets, n_threads)
