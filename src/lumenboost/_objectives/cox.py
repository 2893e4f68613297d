"""Cox's partial likelihood, with Breslow's rule for ties.

A label is a time, negative if the row was censored then. A row's hazard is w·eᵐ. At each distinct
time, D is the hazard of all rows that last at least so long, and d the weight of the events. The
loss is Σ d·ln D over the times, less Σ w·m over the events.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import warn
from lumenboost._objectives.base import Objective
from lumenboost._objectives.elementary import LARGEST, exp_double
from lumenboost._objectives.links import LOG
from lumenboost._objectives.targets import (
    counted,
    once_per_targets,
    require_one_worker,
    single_label,
    weights_or_ones,
)
from lumenboost._runtime import kernel
from lumenboost._runtime.intrinsics import bits_double, double_bits
from lumenboost._types import Doubles, Floats, Longs

_LEVEL_STEP = 64.0  # hazards stay so near 1 that they can be weighted and squared in float64
_WIDEST_MARGIN = 87.0  # whose exponential, the prediction, float32 can hold


class Timeline(NamedTuple):
    """The rows that have weight, by ascending time. The other arrays follow `rows`."""

    rows: Longs
    weights: Floats
    event_weights: Floats  # 0 where censored
    events: Doubles  # d at the first position of each time, and 0 at the others
    first_tied: Longs  # the first position with the same time
    ties: Longs  # [n, 2]: the start and stop of each time that several rows share


class Risk(NamedTuple):
    """For each position on a timeline: its hazard and D, both over the exponential of its level.

    Only ratios within a risk set matter, and its level is a round number near its highest margin.
    With one level for all times, the late sets would underflow once a long fit spread the margins.
    """

    levels: Doubles
    excesses: Doubles  # the margin less the level
    hazards: Doubles
    at_risk: Doubles


@once_per_targets
def timeline_of(targets: Targets, user: str) -> Timeline:
    require_one_worker(user, "each event is compared with every row that outlives it")
    labels = single_label(targets, user)
    rows = counted(np.arange(targets.n_rows), targets)
    rows = rows[np.argsort(np.abs(labels[rows]), kind="stable")]
    labels, weights = labels[rows], weights_or_ones(targets)[rows]
    bounds = np.flatnonzero(np.diff(np.abs(labels), prepend=-1, append=-1))
    starts, stops = bounds[:-1], bounds[1:]
    ties = np.column_stack([starts, stops])[stops - starts > 1]
    event_weights = weights * (labels > 0)
    pooled, events = event_weights.astype(np.float64), np.zeros(len(rows))
    _pool_ties(ties, pooled)
    events[starts] = pooled[stops - 1]
    return Timeline(rows, weights, event_weights, events, np.repeat(starts, stops - starts), ties)


def risk_at(margins: Floats, timeline: Timeline) -> Risk:
    risk = Risk(*np.empty((4, len(timeline.rows))))
    _write_risk(margins, timeline.rows, timeline.weights, timeline.first_tied, timeline.ties, *risk)
    return risk


class Cox(Objective):
    default_metric, usual_metrics = "cox-nloglik", ()
    predicts_labels = False
    link_function, margin_name = LOG, "log of the prediction"
    _has_warned = False

    def check_labels(self, targets: Targets) -> None:
        timeline_of(targets, self.name)

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        """Every constant hazard is as likely as any other."""
        return np.ones(1, np.float32)

    def gradients(
        self,
        margins: Floats,
        targets: Targets,
        round: int,
        gradients_out: Floats,
        hessians_out: Floats,
        n_threads: int,
    ) -> None:
        timeline = timeline_of(targets, self.name)
        self.check_shapes(targets, margins, gradients_out, hessians_out)
        if len(timeline.rows) < targets.n_rows:
            gradients_out[:] = hessians_out[:] = 0
        risk = risk_at(margins[0], timeline)
        _write_gradients(
            timeline.rows,
            timeline.event_weights,
            timeline.events,
            risk.levels,
            risk.hazards,
            risk.at_risk,
            gradients_out[0],
            hessians_out[0],
        )
        self.require_finite(margins, gradients_out, hessians_out)
        if not self._has_warned and np.abs(margins).max(initial=0) > _WIDEST_MARGIN:
            self._warn_of_overflow(counted(margins[0], targets))

    def _warn_of_overflow(self, margins: Floats) -> None:
        """Where the features order the times perfectly, the likelihood has no maximum."""
        self._has_warned = True
        if self.params.verbosity and (np.abs(margins) > _WIDEST_MARGIN).any():
            warn(
                f"The margins of {self.name} run from {margins.min():.4g} to {margins.max():.4g}, "
                "and beyond ±87 a predicted hazard ratio nears 0 or inf in float32. Predict with "
                "output_margin=True, or regularise more and train for fewer rounds."
            )


@kernel
def _pool_ties(ties: Longs, values_out: Doubles) -> None:
    """Move the sum of each tie's values, all ≥ 0, to its last position.

    They are added as integers, so that the order of tied rows cannot move even the last bit.
    """
    for tie in range(len(ties)):
        start, stop = ties[tie, 0], ties[tie, 1]
        # Compared by their bits, which vectorises and lets a NaN win. The start keeps scale finite.
        largest = double_bits(1e-280)
        for position in range(start, stop):
            largest = max(largest, double_bits(abs(values_out[position])))
        unit, total = bits_double(largest) * (stop - start) * 2.0**-62, np.int64(0)
        scale = 1.0 / unit
        for position in range(start, stop):
            total += np.int64(values_out[position] * scale)
            values_out[position] = 0.0
        values_out[stop - 1] = total * unit


@kernel
def _write_risk(
    margins: Floats,
    rows: Longs,
    weights: Floats,
    first_tied: Longs,
    ties: Longs,
    levels_out: Doubles,
    excesses_out: Doubles,
    hazards_out: Doubles,
    at_risk_out: Doubles,
) -> None:
    """Go back from the last time, so that rows only join the risk set and nothing cancels."""
    level = -np.float64(LARGEST)
    for position in range(len(rows) - 1, -1, -1):
        margin = excesses_out[position] = np.float64(margins[rows[position]])
        if margin > level + _LEVEL_STEP / 2:
            level = _LEVEL_STEP * np.ceil(margin / _LEVEL_STEP - 0.5)
        levels_out[position] = level
    if len(rows) and levels_out[0] != levels_out[len(rows) - 1]:  # it may have risen within a tie
        for position in range(len(rows)):
            levels_out[position] = levels_out[first_tied[position]]
    for position in range(len(rows)):
        excess = excesses_out[position] = excesses_out[position] - levels_out[position]
        at_risk_out[position] = hazards_out[position] = weights[position] * exp_double(excess)
    _pool_ties(ties, at_risk_out)
    at_risk = 0.0
    for position in range(len(rows) - 1, -1, -1):
        if levels_out[position] != level:
            at_risk *= exp_double(min(level - levels_out[position], 0.0))
            level = levels_out[position]
        at_risk += at_risk_out[position]
        at_risk_out[position] = at_risk


@kernel
def _write_gradients(
    rows: Longs,
    event_weights: Floats,
    events: Doubles,
    levels: Doubles,
    hazards: Doubles,
    at_risk: Doubles,
    gradients_out: Floats,
    hessians_out: Floats,
) -> None:
    """A row answers for every event up to its own time, those tied with it included."""
    exposure = squared_exposure = 0.0  # Σ d/D and Σ d/D² over those times
    level = np.inf
    for position, row in enumerate(rows):
        if levels[position] != level:
            fall = exp_double(levels[position] - level)
            exposure *= fall
            squared_exposure *= fall * fall
            level = levels[position]
        inverse = 1.0 / at_risk[position]
        share, hazard = events[position] * inverse, hazards[position]
        exposure += share
        squared_exposure += share * inverse
        gradients_out[row] = hazard * exposure - event_weights[position]
        hessians_out[row] = max(hazard * (exposure - hazard * squared_exposure), 0.0)
