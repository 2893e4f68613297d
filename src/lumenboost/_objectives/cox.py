"""Cox's partial likelihood, with Breslow's rule for ties.

A label is a time, negative if the row was censored then. A row's hazard is w·eᵐ. At each distinct
time, D is the hazard of all rows that last at least so long, and d the weight of the events. The
loss is Σ d·ln D over the times, less Σ w·m over the events.

Running sums are made in *spans* of whole times: each span sums its own rows, one thread carries the
totals from span to span, and each adds what reaches it. Spans follow from the labels alone.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import warn
from lumenboost._objectives.base import Objective
from lumenboost._objectives.elementary import LARGEST, exp_double, is_finite
from lumenboost._objectives.links import LOG
from lumenboost._objectives.targets import (
    counted,
    once_per_targets,
    require_one_worker,
    single_label,
    weights_or_ones,
)
from lumenboost._runtime import Team, get_team, inline_kernel, kernel, parallel
from lumenboost._runtime.intrinsics import bits_double, double_bits
from lumenboost._types import Doubles, Floats, Longs

_SPAN = 2048  # rows, unless a tie is longer; this changes the last bits of results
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
    span_starts: Longs  # [n_spans + 1], in positions
    span_ties: Longs  # likewise, in `ties`


class Risk(NamedTuple):
    """For each position on a timeline: its hazard and D, both over the exponential of its level.

    Only ratios within a risk set matter, and its level is a round number near its highest margin.
    With one level for all times, the late sets would underflow once a long fit spread the margins.
    """

    levels: Doubles
    excesses: Doubles  # the margin less the level
    hazards: Doubles
    at_risk: Doubles
    carries: Doubles  # [n_spans, 3]: scratch


@once_per_targets
def timeline_of(targets: Targets, user: str) -> Timeline:
    require_one_worker(user, "each event is compared with every row that outlives it")
    labels = single_label(targets, user)
    rows = counted(np.arange(targets.n_rows), targets)
    # Times sort as their bits do, and a sort of integers is ten times as fast as a stable argsort.
    rows = np.sort(np.abs(labels[rows]).view(np.int32).astype(np.int64) << 32 | rows) & 2**32 - 1
    labels, weights = labels[rows], weights_or_ones(targets)[rows]
    bounds = np.flatnonzero(np.diff(np.abs(labels), prepend=-1, append=-2))
    starts, stops = bounds[:-1], bounds[1:]
    ties = np.column_stack([starts, stops])[stops - starts > 1]
    event_weights = weights * (labels > 0)
    pooled, events = event_weights.astype(np.float64), np.zeros(len(rows))
    _pool_ties(ties, pooled)
    events[starts] = pooled[stops - 1]
    spans = np.unique(bounds[np.searchsorted(bounds, np.r_[: len(rows) : _SPAN, len(rows)])])
    first_tied, span_ties = np.repeat(starts, stops - starts), np.searchsorted(ties[:, 0], spans)
    return Timeline(rows, weights, event_weights, events, first_tied, ties, spans, span_ties)


def risk_at(margins: Floats, timeline: Timeline, n_threads: int, room: Risk | None = None) -> Risk:
    n_rows, n_spans = len(timeline.rows), len(timeline.span_starts) - 1
    if room is None or (len(room.levels), len(room.carries)) != (n_rows, n_spans):
        levels, excesses, hazards, at_risk = np.empty((4, n_rows))
        room = Risk(levels, excesses, hazards, at_risk, np.empty((n_spans, 3)))
    _write_risk(get_team(n_threads), margins, timeline, room)
    return room


class Cox(Objective):
    default_metric, usual_metrics = "cox-nloglik", ()
    predicts_labels = False
    link_function, margin_name = LOG, "log of the prediction"
    _has_warned = False
    _room: Risk | None = None  # reused, since fresh memory would cost as much as the work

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
        room, self._room = self._room, None
        risk = risk_at(margins[0], timeline, n_threads, room)
        widest = _write_gradients(get_team(n_threads), timeline, risk, gradients_out, hessians_out)
        self._room = risk
        if not np.isfinite(widest):
            self.require_finite(margins, gradients_out, hessians_out)
        if not self._has_warned and widest > _WIDEST_MARGIN:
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
def _write_risk(team: Team, margins: Floats, timeline: Timeline, risk_out: Risk) -> None:
    """Go back from the last time, so that rows only join the risk set and nothing cancels."""
    starts, carries = timeline.span_starts, risk_out.carries
    _gather_margins(team, len(carries), margins, timeline, risk_out)
    highest = -np.float64(LARGEST)
    for span in range(len(carries) - 1, -1, -1):
        carries[span, 0], highest = highest, max(highest, carries[span, 0])
    _sum_hazards(team, len(carries), timeline, risk_out)
    at_risk, level = 0.0, -np.inf
    for span in range(len(carries) - 1, -1, -1):
        carries[span, 0], carries[span, 1] = at_risk, level
        own = risk_out.levels[starts[span]]
        at_risk, level = at_risk * _fall(level, own) + risk_out.at_risk[starts[span]], own
    _add_later_hazards(team, len(carries), timeline, risk_out)


@inline_kernel
def _fall(lower: float, higher: float) -> float:
    return 1.0 if lower == higher else exp_double(min(lower - higher, 0.0))


@inline_kernel
def _level_of(margin: float) -> float:
    return _LEVEL_STEP * np.ceil(margin / _LEVEL_STEP - 0.5)


@parallel
def _gather_margins(span: int, _: int, margins: Floats, timeline: Timeline, risk_out: Risk) -> None:
    highest = -LARGEST
    for position in range(timeline.span_starts[span], timeline.span_starts[span + 1]):
        risk_out.excesses[position] = margin = margins[timeline.rows[position]]
        highest = margin if margin > highest else highest
    risk_out.carries[span, 0] = highest


@parallel
def _sum_hazards(span: int, _: int, timeline: Timeline, risk_out: Risk) -> None:
    """Given the highest margin of the later spans, find this one's levels, and its part of D."""
    start, stop = timeline.span_starts[span], timeline.span_starts[span + 1]
    levels, excesses, hazards, at_risk, carries = risk_out
    level = _level_of(carries[span, 0])
    for position in range(stop - 1, start - 1, -1):
        if excesses[position] > level + _LEVEL_STEP / 2:
            level = _level_of(excesses[position])
        levels[position] = level
    if levels[start] != levels[stop - 1]:  # it may have risen within a tie
        for position in range(start, stop):
            levels[position] = levels[timeline.first_tied[position]]
    for position in range(start, stop):
        excesses[position] -= levels[position]
    for position in range(start, stop):
        hazard = timeline.weights[position] * exp_double(excesses[position])
        at_risk[position] = hazards[position] = hazard
    _pool_ties(timeline.ties[timeline.span_ties[span] : timeline.span_ties[span + 1]], at_risk)
    total, level = 0.0, levels[stop - 1]
    for position in range(stop - 1, start - 1, -1):
        if levels[position] != level:
            total, level = total * _fall(level, levels[position]), levels[position]
        at_risk[position] = total = total + at_risk[position]


@parallel
def _add_later_hazards(span: int, _: int, timeline: Timeline, risk_out: Risk) -> None:
    later, level = risk_out.carries[span, 0], risk_out.carries[span, 1]
    for position in range(timeline.span_starts[span + 1] - 1, timeline.span_starts[span] - 1, -1):
        if risk_out.levels[position] != level:
            later *= _fall(level, risk_out.levels[position])
            level = risk_out.levels[position]
        risk_out.at_risk[position] += later


@kernel
def _write_gradients(
    team: Team, timeline: Timeline, risk: Risk, gradients_out: Floats, hessians_out: Floats
) -> float:
    """A row answers for every event up to its own time, those tied with it included.

    Return the largest magnitude of a margin, or infinity if a result is not finite.
    """
    starts, carries = timeline.span_starts, risk.carries
    _sum_exposures(team, len(carries), timeline, risk)
    exposure = squared_exposure = 0.0  # Σ d/D and Σ d/D² over those times
    level = np.inf
    for span in range(len(carries)):
        own, own_squared = carries[span, 0], carries[span, 1]
        carries[span, 0], carries[span, 1], carries[span, 2] = exposure, squared_exposure, level
        fall = _fall(risk.levels[starts[span + 1] - 1], level)
        exposure, squared_exposure = exposure * fall + own, squared_exposure * fall**2 + own_squared
        level = risk.levels[starts[span + 1] - 1]
    _write_span(team, len(carries), timeline, risk, gradients_out[0], hessians_out[0])
    widest = 0.0
    for span in range(len(carries)):
        widest = max(widest, carries[span, 0])
    return widest


@parallel
def _sum_exposures(span: int, _: int, timeline: Timeline, risk_out: Risk) -> None:
    """Replace each D by its inverse, and note the span's own two sums."""
    start, stop = timeline.span_starts[span], timeline.span_starts[span + 1]
    levels, inverses = risk_out.levels, risk_out.at_risk
    for position in range(start, stop):
        inverses[position] = 1.0 / inverses[position]
    exposure, squared_exposure, level = 0.0, 0.0, levels[start]
    for position in range(start, stop):
        if levels[position] != level:
            fall, level = _fall(levels[position], level), levels[position]
            exposure, squared_exposure = exposure * fall, squared_exposure * fall**2
        share = timeline.events[position] * inverses[position]
        exposure, squared_exposure = exposure + share, squared_exposure + share * inverses[position]
    risk_out.carries[span, 0], risk_out.carries[span, 1] = exposure, squared_exposure


@parallel
def _write_span(
    span: int, _: int, timeline: Timeline, risk: Risk, gradients_out: Floats, hessians_out: Floats
) -> None:
    levels, excesses, hazards, inverses, carries = risk
    exposure, squared_exposure, level = carries[span, 0], carries[span, 1], carries[span, 2]
    widest, all_finite = 0.0, True
    for position in range(timeline.span_starts[span], timeline.span_starts[span + 1]):
        if levels[position] != level:
            fall, level = _fall(levels[position], level), levels[position]
            exposure, squared_exposure = exposure * fall, squared_exposure * fall**2
        share, hazard = timeline.events[position] * inverses[position], hazards[position]
        exposure, squared_exposure = exposure + share, squared_exposure + share * inverses[position]
        gradient = np.float32(hazard * exposure - timeline.event_weights[position])
        hessian = np.float32(max(hazard * (exposure - hazard * squared_exposure), 0.0))
        row, size = timeline.rows[position], abs(excesses[position] + level)
        gradients_out[row], hessians_out[row] = gradient, hessian
        all_finite &= is_finite(gradient) & is_finite(hessian)
        widest = size if size > widest else widest
    carries[span, 0] = widest if all_finite else np.inf
