"""Areas under the ROC and precision-recall curves.

A row is a *mass* at its score: its weight, negative for the negative class. Score and mass fit one
integer key, so NumPy's vectorised sort orders them, and the curve is one pass over the keys.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import warn
from lumenboost._metrics.base import Metric
from lumenboost._metrics.classification import class_labels, has_hard_labels
from lumenboost._metrics.pointwise import ratio, sum_over_workers
from lumenboost._metrics.ranking import relevance
from lumenboost._objectives.elementary import ONE, TWO, at_least, log1p
from lumenboost._objectives.groups import Ranked, groups_of, ranks_in_groups, summarise
from lumenboost._objectives.order import is_tie, make_key, payload_of
from lumenboost._objectives.targets import (
    PROBABILITIES,
    count,
    labels_of,
    once_per_targets,
    single_label,
    weights_or_ones,
)
from lumenboost._runtime import inline_kernel, kernel, kernel_factory
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.intrinsics import atomic_load, bits_float, fill_zero, float_bits
from lumenboost._types import Doubles, Floats, Ints, Longs


def sorted_masses(scores: Floats, masses: Floats) -> Longs:
    """Return the keys of the rows of all workers, by descending score. Masses are [parts, n]."""
    keys = np.empty(masses.size, np.int64)
    _write_keys(scores, masses, keys)
    keys = current_communicator().concatenate(keys)
    keys.sort()
    return keys


@kernel
def _write_keys(scores: Floats, masses: Floats, keys_out: Longs) -> None:
    for part in range(len(masses)):
        for row in range(len(scores)):
            keys_out[part * len(scores) + row] = make_key(
                scores[row], float_bits(masses[part, row])
            )


@inline_kernel
def mass_of(key: int) -> float:
    return np.float64(bits_float(np.int32(key)))


@once_per_targets
def _label_masses(targets: Targets, user: str) -> Floats:
    """Return [n_targets, parts, n_rows]. A label between 0 and 1 is split in two parts."""
    labels, weights = labels_of(targets, user), weights_or_ones(targets)
    if complaint := PROBABILITIES.complaint(labels, user):
        warn(complaint)
        labels = np.full_like(labels, np.nan)
    parts = [TWO * labels - ONE] if has_hard_labels(targets) else [labels, labels - ONE]
    return np.stack(parts, axis=1) * weights


@kernel_factory
def _tracer(segment_area: Callable[[float, float, float, float], float]) -> Callable[..., Any]:
    @kernel
    def trace(keys: Longs) -> tuple[float, float, float]:
        """Return the area, and the masses of both classes. Each run of ties is one segment."""
        area = positives = negatives = new_positives = new_negatives = 0.0
        for i in range(len(keys)):
            new_positives += at_least(mass_of(keys[i]), 0.0)
            new_negatives += at_least(-mass_of(keys[i]), 0.0)
            if i + 1 == len(keys) or not is_tie(keys[i], keys[i + 1]):
                area += segment_area(positives, negatives, new_positives, new_negatives)
                positives, negatives = positives + new_positives, negatives + new_negatives
                new_positives = new_negatives = 0.0
        return area, positives, negatives

    return trace


class _AreaMetric(Metric):
    maximize = True

    @abstractmethod
    def area(self, keys: Longs) -> tuple[float, float]:
        """Return the area, NaN unless both classes occur; and its weight in a mean over classes."""

    @abstractmethod
    def by_group(self, scores: Floats, targets: Targets, n_threads: int) -> Doubles:
        """Return each group's area; NaN for those that have none."""

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        n_labels = len(labels_of(targets, self.name))
        if len(scores) != n_labels:
            value = self._one_against_rest(scores, targets)
        elif _has_groups(targets) and n_labels == 1:
            areas = self.by_group(scores[0], targets, n_threads)
            areas = areas[~np.isnan(areas)]
            value = ratio(sum_over_workers(float(areas.sum())), count(len(areas)))
        else:
            masses = _label_masses(targets, self.name)
            areas_by_label = [
                self.area(sorted_masses(scores[k], masses[k])) for k in range(n_labels)
            ]
            value = sum(area for area, _ in areas_by_label) / n_labels
        if math.isnan(value):
            warn(f"{self.name} is NaN: it needs rows of every class, and this data lacks one.")
        return value

    def _one_against_rest(self, scores: Floats, targets: Targets) -> float:
        labels, weights = class_labels(targets, len(scores), self.name), weights_or_ones(targets)
        areas = [
            self.area(sorted_masses(scores[k], np.where(labels == k, weights, -weights)[None]))
            for k in range(len(scores))
        ]
        return ratio(sum(area * share for area, share in areas), sum(share for _, share in areas))


@once_per_targets
def _has_groups(targets: Targets) -> bool:
    return count(targets.group_starts is not None) > 0


@inline_kernel
def _trapezoid(positives: float, _: float, new_positives: float, new_negatives: float) -> float:
    return new_negatives * (positives + 0.5 * new_positives)


@once_per_targets
def _ranks_by_label(targets: Targets, user: str) -> Ints:
    return ranks_in_groups(single_label(targets, user), groups_of(targets, user))


@inline_kernel
def _ordered_pairs(group: Ranked) -> float:
    """Return the share of all pairs that are ranked as their labels rank them. A tie counts half.

    A Fenwick tree over the ranks by label counts the rows that scored higher than the one in hand.
    """
    keys, by_label, tree = group.keys, group.values, group.spare[: len(group.keys) + 1]
    if len(keys) < 3:
        return np.nan
    fill_zero(tree)
    halves = n_higher = 0
    for rank in range(len(keys)):
        while not (is_tie(keys[n_higher], keys[rank]) or atomic_load(group.stop, 0)):
            node = by_label[payload_of(keys[n_higher])] + 1
            while node < len(tree):
                tree[node] += 1
                node += node & -node
            n_higher += 1
        if atomic_load(group.stop, 0):
            break
        halves += rank - n_higher
        node = np.int64(by_label[payload_of(keys[rank])])
        while node:
            halves += 2 * tree[node]
            node &= node - 1
    return halves / (len(keys) * (len(keys) - 1))


class RocArea(_AreaMetric):
    def area(self, keys: Longs) -> tuple[float, float]:
        area, positives, negatives = _tracer(_trapezoid)(keys)
        return ratio(area, positives * negatives), positives

    def by_group(self, scores: Floats, targets: Targets, n_threads: int) -> Doubles:
        groups, by_label = groups_of(targets, self.name), _ranks_by_label(targets, self.name)
        return summarise(_ordered_pairs, scores, by_label, 0, groups, n_threads)


@inline_kernel
def _precision_integral(
    positives: float, negatives: float, new_positives: float, new_negatives: float
) -> float:
    """Integrate precision over the new positives, the new negatives arriving evenly among them."""
    seen, new = positives + negatives, new_positives + new_negatives
    share = new_positives / new if new > 0 else 0.0
    growth = log1p(new / seen) if seen > 0 else 0.0
    return share * (new_positives + (positives - share * seen) * growth)


_trace_precision = _tracer(_precision_integral)


@inline_kernel
def _precision_area(keys: Longs) -> float:
    area, positives, negatives = _trace_precision(keys)
    return area / positives if positives > 0 and negatives > 0 else np.nan


@inline_kernel
def _group_precision_area(group: Ranked) -> float:
    keys, labels = group.keys, group.values
    for rank in range(len(keys)):
        position = payload_of(keys[rank])
        keys[rank] += payload_of(float_bits(TWO * labels[position] - ONE)) - position
    return _precision_area(keys)


class PrecisionRecallArea(_AreaMetric):
    def area(self, keys: Longs) -> tuple[float, float]:
        return _precision_area(keys), 1.0

    def by_group(self, scores: Floats, targets: Targets, n_threads: int) -> Doubles:
        groups, labels = groups_of(targets, self.name), relevance(targets, self.name)
        return summarise(_group_precision_area, scores, labels, 0, groups, n_threads)
