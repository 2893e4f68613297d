"""Which features a fit starts from, and which it may add if they pay."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from lumenboost._data.tables.times import fixed_offset
from lumenboost._model.ngrams import is_prose
from lumenboost._model.operations import CALENDAR_PARTS, Arithmetic, Calendar, Elapsed, TextLength
from lumenboost._objectives import make_objective
from lumenboost._types import Doubles
from lumenboost.auto._bagging import starting_margins
from lumenboost.auto._features import Feature, Formula, Grouping, GroupMean, Original
from lumenboost.auto._problem import Problem
from lumenboost.auto._recipe import Deadline
from lumenboost.auto._text import text_scores

_MOST_TO_SPLIT = 8  # categories that trees may sort for themselves without fitting noise
_MOST_UNTESTED = 32  # categories whose statistics are used even if they show no effect alone
_MOST_CLASSES, _MOST_CLASSES_CROSSED = 10, 3  # that get a statistic each, from the commonest

_SELDOM_REPEATED = 0.5  # distinct values for each row
_OFTEN_NEW = 0.05  # of the rows
_YEARLY = ("day of month", "day of year", "month")

# Of the most important features, those that are paired with each other.
_MOST_DATES, _MOST_NUMBERS, _MOST_CROSSED, _MOST_RELATED = 6, 12, 8, 4
_ROWS_A_GROUP = 8  # the fewest on average, in a feature that rows are grouped by
_LIKE_SCALES = 3.0  # the most that two spreads differ by, for a plain sum or difference


class Candidates:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._everything = problem, problem.all_rows
        self._originals = [Original(problem, index) for index in range(problem.schema.n_features)]

    def required(self, deadline: Deadline) -> list[Feature]:
        """Return the columns that trees can use as they are, and then numbers for the others."""
        plain = [each for each in self._originals if each.n_categories <= _MOST_TO_SPLIT]
        large = (each for each in self._originals if each.n_categories > _MOST_TO_SPLIT)
        return [*plain, *(new for each in large for new in self._encoded(each, deadline))]

    def _encoded(self, column: Original, deadline: Deadline) -> list[Feature]:
        problem, grouping = self._problem, Grouping(self._problem, column)
        features: list[Feature] = []
        if problem.options.derives and _may_be_free_text(column):
            features += text_scores(problem, column, self._aims, deadline)
            if features:
                features.append(Formula(f"length of {column.name}", TextLength(), column))
            if features and _seldom_repeats(column):
                return features
        statistics = self._statistics(grouping)
        if column.n_categories > _MOST_UNTESTED:
            statistics = [each for each in statistics if each.is_informative()]
        features += statistics
        if statistics and not problem.blocks.is_ordered:  # a count would tell rows of their future
            features.append(grouping.count(problem.weights))
        return features

    def _statistics(self, grouping: Grouping) -> list[GroupMean]:
        weights, blocks = self._problem.weights, self._problem.blocks
        return [GroupMean(name, aim, grouping, weights, blocks) for name, aim in self._aims.items()]

    @cached_property
    def _aims(self) -> Mapping[str, Doubles]:
        """What a target statistic is the mean of: the label, less what a base margin predicts."""
        targets, params = self._problem.targets, self._problem.params
        assert targets.labels is not None
        labels = targets.labels[0].astype(np.float64)
        aims, outputs = {"target": labels}, [0]
        if params.num_class:
            commonest = np.argsort(-np.bincount(labels.astype(np.int64)), kind="stable")
            outputs, classes = commonest[:_MOST_CLASSES].tolist(), self._problem.options.classes
            names = (f"class {code if classes is None else classes[code]}" for code in outputs)
            aims = dict(zip(names, (labels == np.c_[outputs]).astype(np.float64), strict=True))
        if targets.base_margin is None:
            return aims
        objective = make_objective(params)
        start = starting_margins(objective, targets, params.nthread)[1]
        expected = objective.scores(start, params.nthread)[outputs]
        return {name: aim - each for (name, aim), each in zip(aims.items(), expected, strict=True)}

    # ---- From dates ------------------------------------------------------------------------------

    def from_dates(self) -> tuple[list[Feature], list[Feature]]:
        """Return two sets of features to try in turn.

        In a forecast the longer cycles are tried apart: seen once or twice, they pass for a trend.
        """
        dates = [self._originals[index] for index in self._problem.schema.dates]
        is_forecast = self._problem.blocks.is_ordered
        short: list[Feature] = []
        long: list[Feature] = []
        for date in dates:
            zone = self._problem.schema.clocks[date.index].zone
            for part in CALENDAR_PARTS:
                feature = Formula(f"{part} of {date.name}", _calendar(part, zone), date)
                (long if part in _YEARLY and is_forecast else short).append(feature)
        for start, end in combinations(dates[:_MOST_DATES], 2):
            short.append(Formula(f"days from {start.name} to {end.name}", Elapsed(), start, end))
        short, long = ([each for each in own if self._count(each) > 1] for own in (short, long))
        return self._allowed(short), self._allowed(long)

    # ---- From pairs ------------------------------------------------------------------------------

    def from_pairs(self, gains: Mapping[Feature, float]) -> list[Feature]:
        """Return arithmetic, crosses and numbers relative to groups, of features that gained."""
        merits: dict[Feature, float] = {}
        for feature, gain in gains.items():
            # A large category is crossed as itself, on the strength of its statistics.
            is_code = len(feature.inputs) == 1 and feature.inputs[0].is_categorical
            basis = feature.inputs[0] if is_code else feature
            merits[basis] = merits.get(basis, 0) + gain
        ranked = sorted(
            (f for f in merits if merits[f] > 0 and self._is_plain(f)), key=lambda f: -merits[f]
        )
        counts = {each: self._count(each) for each in ranked[: 3 * _MOST_NUMBERS]}
        numbers = [
            each
            for each, count in counts.items()
            if count > 2 and _is_quantity(each, self._problem)
        ]
        most = len(self._everything) / _ROWS_A_GROUP
        keys = [each for each, count in counts.items() if count <= most][:_MOST_CROSSED]
        pairs = [
            *self._arithmetic(numbers[:_MOST_NUMBERS]),
            *self._crosses(keys),
            *self._relatives(numbers[:_MOST_RELATED], keys[:_MOST_RELATED]),
        ]
        known = {each.name for each in gains}
        return self._allowed(each for each in pairs if each.name not in known)

    def _arithmetic(self, numbers: Sequence[Feature]) -> Iterator[Feature]:
        values = {each: each.values(self._everything) for each in numbers}
        spreads = {each: np.nanstd(values[each], dtype=np.float64) for each in numbers}
        for left, right in combinations(numbers, 2):
            if spreads[left] < spreads[right]:
                left, right = right, left
            factor = float(f"{spreads[left] / spreads[right]:.2g}")
            factor = 1.0 if factor <= _LIKE_SCALES else factor
            scaled = right.term if factor == 1 else f"{factor:g} * {right.term}"
            for operator in "-+":
                yield Formula(
                    f"{left.term} {operator} {scaled}", Arithmetic(operator, factor), left, right
                )
            yield Formula(f"{left.term} * {right.term}", Arithmetic("*"), left, right)
            # Of a ratio and its inverse, that which has fewer zeros below the line.
            top, bottom = sorted(
                (left, right), key=lambda each: -np.count_nonzero(values[each] == 0)
            )
            yield Formula(f"{top.term} / {bottom.term}", Arithmetic("/"), top, bottom)

    def _crosses(self, keys: Sequence[Feature]) -> Iterator[Feature]:
        alone = (
            (each,)
            for each in keys
            if not each.is_categorical and self._count(each) > _MOST_TO_SPLIT
        )
        for inputs in (*alone, *combinations(keys, 2)):
            grouping = Grouping(self._problem, *inputs)
            if grouping.n_slots <= _SELDOM_REPEATED * len(self._everything):
                yield from self._statistics(grouping)[:_MOST_CLASSES_CROSSED]

    def _relatives(self, numbers: Sequence[Feature], keys: Sequence[Feature]) -> Iterator[Feature]:
        problem = self._problem
        for key in keys:
            grouping = Grouping(problem, key)
            for number in (each for each in numbers if each is not key):
                values = number.values(self._everything)
                mean = GroupMean(number.term, values, grouping, problem.weights, problem.blocks)
                yield Formula(
                    f"{number.term} relative to its {key.term}", Arithmetic("-"), number, mean
                )

    def _is_plain(self, feature: Feature) -> bool:
        """Tell whether it is the same in every fold, and is neither free text nor the time."""
        if isinstance(feature, Original) and feature.index == self._problem.clock:
            return False
        if isinstance(feature, Original) and feature.n_categories:
            return feature.n_categories <= _SELDOM_REPEATED * len(self._everything)
        return feature.is_fixed

    def _count(self, feature: Feature) -> int:
        """Return the number of distinct values, other than missing."""
        values = feature.values(self._everything)
        return len(np.unique(values[~np.isnan(values)]))

    def _allowed(self, features: Iterable[Feature]) -> list[Feature]:
        """Leave out those through which trees could get round the user's constraints."""
        monotone = set(np.flatnonzero(self._problem.is_monotone).tolist())
        groups = list(map(set, self._problem.params.interaction_constraints or ()))
        return [
            each
            for each in features
            if monotone.isdisjoint(each.origins)
            and (not groups or len(each.origins) == 1 or any(each.origins <= g for g in groups))
        ]


def _is_quantity(feature: Feature, problem: Problem) -> bool:
    """Dates have their own differences, which lose no digits, and their parts are only labels."""
    is_of_one_date = len(feature.origins) == 1 and min(feature.origins) in problem.schema.dates
    return not (feature.is_categorical or is_of_one_date)


def _may_be_free_text(column: Original) -> bool:
    if column.n_categories <= _MOST_UNTESTED or column.is_integer:
        return False
    # Texts seen once tell how often a new row will bring a new text, which only n-grams can read.
    counts = np.bincount(column.raw.codes)
    is_open = len(counts) > _MOST_UNTESTED and (counts == 1).sum() > _OFTEN_NEW * counts.sum()
    return is_open and (is_prose(column.raw.distinct) or _seldom_repeats(column))


def _seldom_repeats(column: Original) -> bool:
    return len(column.raw.distinct) > _SELDOM_REPEATED * len(column.raw.codes)


def _calendar(part: str, zone: str) -> Calendar:
    offset = fixed_offset(zone)
    return Calendar(part, zone) if offset is None else Calendar(part, offset=offset)
