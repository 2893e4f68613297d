"""Metrics for censored times. They work on logarithms: of hazards, or of times."""

from collections.abc import Callable

import numpy as np

from lumenboost._data.tables.targets import Targets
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
from lumenboost._objectives.cox import risk_at, timeline_of
from lumenboost._objectives.elementary import exp_double, log
from lumenboost._objectives.links import LOG
from lumenboost._objectives.targets import weight_sum
from lumenboost._runtime import get_team, inline_kernel, kernel, kernel_factory, parallel
from lumenboost._types import Doubles, Floats

_LEAST_LIKELIHOOD = 1e-12


class CoxLoss(Metric):
    def scores(self, margins: Floats, objective: Objective, n_threads: int) -> Floats:
        """Return log hazards, by way of the predictions only if the margins are not those."""
        if objective.link_function is LOG:
            return margins
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(objective.scores(margins, n_threads))

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        timeline = timeline_of(targets, self.name)
        risk = risk_at(self.only_output(scores), timeline, n_threads)
        # Weights count relative to their mean, so that their unit does not shift the loss.
        per_weight = ratio(len(timeline.rows), weight_sum(targets))
        terms = risk.at_risk
        _write_cox_terms(timeline.event_weights, risk.excesses, per_weight, terms)
        return ratio(float(terms.sum()), float(timeline.events.sum()))


@kernel
def _write_cox_terms(
    event_weights: Floats, excesses: Doubles, per_weight: float, at_risk_out: Doubles
) -> None:
    """Replace the hazard at risk at each position by that row's share of the loss."""
    for position in range(len(excesses)):
        weight = event_weights[position]
        term = weight * (log(at_risk_out[position] * per_weight) - excesses[position])
        at_risk_out[position] = term if weight else 0.0


@inline_kernel
def _itself(value: float, _: float) -> float:
    return value


def _mean(values: Floats, targets: Targets, n_threads: int) -> float:
    return mean_term((_itself, ()), values, values, targets, n_threads)


class AftLoss(Metric):
    parameter_names = ("aft_loss_distribution", "aft_loss_distribution_scale")
    file_section = "aft_loss_param"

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


@kernel_factory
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
                value, floor = value / (scale * exp_double(lower)), floor / unit
            losses_out[row] = -log(value if value > floor else floor)

    return write_losses


class IntervalAccuracy(Metric):
    maximize = True

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        log_times, (lower, upper) = self.only_output(scores), log_bounds(targets, self.name)
        is_inside = (lower <= log_times) & (log_times <= upper)
        return _mean(is_inside.astype(np.float32), targets, n_threads)
