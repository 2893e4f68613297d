"""Cox's partial likelihood. A label is a time, negative if the row was censored then."""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._data.targets import Targets
from lumenboost._objectives.base import Objective
from lumenboost._objectives.labels import once_per_targets, row_weights, single_label
from lumenboost._objectives.links import LOG
from lumenboost._objectives.statistics import counted, require_one_worker
from lumenboost._runtime import kernel
from lumenboost._types import Doubles, Flags, Floats, Longs


class Timeline(NamedTuple):
    """The rows that have weight, by ascending time. Tied rows keep their order."""

    rows: Longs
    is_event: Flags
    first_tied: Longs  # for each position, the first one with the same time


@once_per_targets
def timeline_of(targets: Targets, user: str) -> Timeline:
    require_one_worker(user, "each event is compared with every row that outlives it")
    labels = single_label(targets, user)
    rows = counted(np.arange(targets.n_rows), targets)
    rows = rows[np.argsort(np.abs(labels[rows]), kind="stable")]
    times = np.abs(labels[rows])
    return Timeline(rows, labels[rows] > 0, np.searchsorted(times, times))


@kernel
def sum_at_risk(hazards: Doubles, sums_out: Doubles) -> None:
    """Sum each position's hazard and all later ones. Going backwards, nothing cancels."""
    running = 0.0
    for position in range(len(hazards) - 1, -1, -1):
        running += hazards[position]
        sums_out[position] = running


class Cox(Objective):
    default_metric = "cox-nloglik"
    link_function = LOG

    def check_labels(self, targets: Targets) -> None:
        timeline_of(targets, self.name)

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        return self.step_from_zero(targets, n_threads)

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
        hazards, at_risk = np.empty((2, len(timeline.rows)))
        relative_hazards(margins[0], timeline.rows, hazards)
        sum_at_risk(hazards, at_risk)
        if len(hazards) < targets.n_rows:
            gradients_out[:] = hessians_out[:] = 0
        weights = row_weights(targets)
        _write_gradients(*timeline, hazards, at_risk, weights, gradients_out[0], hessians_out[0])
        self.require_finite(margins, gradients_out, hessians_out)


@kernel
def relative_hazards(margins: Floats, rows: Longs, hazards_out: Doubles) -> None:
    """Write eᵐ over its largest value: the likelihood depends on ratios alone."""
    highest = -np.inf
    for position in range(len(rows)):
        hazards_out[position] = margins[rows[position]]
        highest = max(highest, hazards_out[position])
    for position in range(len(rows)):
        # Hazards are squared later, which this floor keeps within float64.
        hazards_out[position] = math.exp(max(hazards_out[position] - highest, -300.0))


@kernel
def _write_gradients(
    rows: Longs,
    is_event: Flags,
    first_tied: Longs,
    hazards: Doubles,
    at_risk: Doubles,
    weights: Floats,
    gradients_out: Floats,
    hessians_out: Floats,
) -> None:
    """A row answers for the events up to its position; so, as in XGBoost, not for later ties."""
    exposure = squared_exposure = 0.0  # Σ 1/D and Σ 1/D² over those events, D the hazard at risk
    for position, row in enumerate(rows):
        event = np.float64(is_event[position])
        share = event / at_risk[first_tied[position]]
        exposure += share
        squared_exposure += share * share
        hazard = hazards[position]
        weight = weights[row] if len(weights) else 1.0
        gradients_out[row] = (hazard * exposure - event) * weight
        hessians_out[row] = max(hazard * (exposure - hazard * squared_exposure), 0.0) * weight
