"""Metrics of the order within each query group, averaged by group weight."""

import sys
from abc import abstractmethod

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._metrics.base import Metric, required_label
from lumenboost._metrics.pointwise import ratio, sum_over_workers
from lumenboost._model.layout import UNSET_COUNT
from lumenboost._objectives.groups import (
    Groups,
    Ranked,
    discounted_gain,
    groups_of,
    ndcg_gains,
    summarise,
)
from lumenboost._objectives.order import payload_of
from lumenboost._objectives.targets import BINARY, once_per_targets
from lumenboost._params.table import RANKING, names_in
from lumenboost._runtime import inline_kernel
from lumenboost._types import Doubles, Floats

_PAIR_COUNT = "lambdarank_num_pair_per_sample"
_DEFAULT_CUT = 32


class _RankingMetric(Metric):
    """The argument is the cut, then "-" if a group with nothing relevant scores 0 and not 1."""

    maximize = True
    takes_argument = True
    file_section = "lambdarank_param"

    def read_argument(self, argument: str) -> None:
        digits = argument.removesuffix("-")
        self.empty_score = 1.0 if digits == argument else 0.0
        if not digits:
            # Only the default metric of an objective that draws random pairs is uncut.
            is_default = self.name not in self.params.eval_metric and not argument
            is_uncut = is_default and self.params.lambdarank_pair_method == "mean"
            self.cut = sys.maxsize if is_uncut else _DEFAULT_CUT
        elif digits.isdecimal() and 0 < int(digits) <= sys.maxsize:
            self.cut = int(digits)
            self.name += f"@{self.cut}"
        else:
            raise XGBoostError(
                f"The metric {self.name} needs a whole number above 0 after '@', not {digits!r}."
            )
        self.name += argument[len(digits) :]

    def saved_params(self) -> dict[str, str]:
        """XGBoost's metric repeats the objective's section, and keeps its cut as a pair count."""
        fields = {name: self.params.as_text(name) for name in names_in(RANKING)}
        if "@" in self.name:
            return fields | {_PAIR_COUNT: str(self.cut), "lambdarank_pair_method": "topk"}
        return fields if _PAIR_COUNT in self.params.given else fields | {_PAIR_COUNT: UNSET_COUNT}

    @abstractmethod
    def by_group(self, scores: Floats, targets: Targets, groups: Groups, n_threads: int) -> Doubles:
        """Return each group's score."""

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        groups = groups_of(targets, self.name)
        values = self.by_group(self.only_output(scores), targets, groups, n_threads)
        weighted = sum_over_workers(float((values * groups.weights).sum()))
        return ratio(weighted, sum_over_workers(float(groups.weights.sum())))


class Ndcg(_RankingMetric):
    parameter_names = ("ndcg_exp_gain",)

    def by_group(self, scores: Floats, targets: Targets, groups: Groups, n_threads: int) -> Doubles:
        gains, ideal = ndcg_gains(targets, self.params.ndcg_exp_gain, self.cut, self.name)
        reached = summarise(discounted_gain, scores, gains, self.cut, groups, n_threads)
        return np.divide(reached, ideal, out=np.full_like(ideal, self.empty_score), where=ideal > 0)


@once_per_targets
def relevance(targets: Targets, user: str) -> Floats:
    """Return labels of 0 and 1, in group order."""
    return required_label(targets, BINARY, user)[groups_of(targets, user).rows]


@inline_kernel
def _average_precision(group: Ranked) -> float:
    keys, labels, cut = group.keys, group.values, group.cut
    hits = precisions = n_relevant = 0.0
    for rank in range(min(cut, len(keys))):
        label = labels[payload_of(keys[rank])]
        hits += label
        precisions += label * hits / (rank + 1)
    for label in labels:
        n_relevant += label
    return precisions / min(n_relevant, cut)  # NaN if nothing is relevant


class MeanAveragePrecision(_RankingMetric):
    def by_group(self, scores: Floats, targets: Targets, groups: Groups, n_threads: int) -> Doubles:
        labels = relevance(targets, self.name)
        values = summarise(_average_precision, scores, labels, self.cut, groups, n_threads)
        return np.where(np.isnan(values), self.empty_score, values)


@inline_kernel
def _precision(group: Ranked) -> float:
    hits = 0.0
    for key in group.keys[: group.cut]:
        hits += group.values[payload_of(key)]
    return hits / min(group.cut, len(group.keys))


class Precision(_RankingMetric):
    def by_group(self, scores: Floats, targets: Targets, groups: Groups, n_threads: int) -> Doubles:
        labels = relevance(targets, self.name)
        return summarise(_precision, scores, labels, self.cut, groups, n_threads)
