"""Answers "why this split?" by doing one node's arithmetic again on the data.

1. Find the rows that reach the node, and the monotone bounds that it inherits.
2. Score the split that the tree has there.
3. List every split candidate of every other feature, score them all, and keep each feature's best.

The *stats* of some rows are [n_outputs, 3]: G, H and the number of rows. Users' pickles of a
`SplitExplanation` name this module.
"""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from lumenboost._data.bins.binning import bin_features
from lumenboost._data.bins.cuts import Cuts
from lumenboost._data.bins.sorted_columns import SparseColumns, sort_columns
from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.features import DenseFeatures, Features
from lumenboost._data.tables.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._inference.margins import leaf_indices
from lumenboost._model.forest import Forest
from lumenboost._model.model import Model
from lumenboost._model.tree import NO_CHILD, Tree
from lumenboost._params import Params
from lumenboost._runtime import kernel, resolve_threads
from lumenboost._trees.constraints import (
    Sums,
    child_bounds,
    child_weights,
    children_score,
    interaction_groups,
    mark_compatible,
    monotone_directions,
)
from lumenboost._trees.exact.splitting import (
    BOTH_WAYS,
    MISSING_LEFT,
    MISSING_RIGHT,
    choose_scans,
    survey_columns,
    threshold_between,
    weighed_rows,
)
from lumenboost._trees.prune import node_sums, top_down
from lumenboost._trees.rules import (
    NO_GAIN,
    Rules,
    clip,
    fewest_category_rows,
    has_enough_rows,
    is_heavy_enough,
    leaf_weight,
    make_rules,
    smoothed,
    split_gain,
    structure_score,
)
from lumenboost._trees.sampling import RowSample
from lumenboost._types import Doubles, Floats, Ints, Longs, Record

# A number, or for a tree with vector leaves, one for each output.
PerOutput: TypeAlias = float | tuple[float, ...]

_MOST_SPLITS_SHOWN = 20
_MOST_CATEGORIES_SHOWN = 6

_CHILDREN = ("left", "right")


@dataclass(frozen=True)
class NodeSums:
    """The rows on one side of a split, or on both."""

    rows: int
    gradient: PerOutput  # G
    hessian: PerOutput  # H
    weight: PerOutput  # w*, before the learning rate


@dataclass(frozen=True)
class Split:
    """One way to divide a node's rows."""

    feature: str
    threshold: float | None  # values below it go left; -inf: missing against present values
    categories: tuple[str | int, ...] | None  # these go right
    default_left: bool  # where a missing value goes
    gain: float
    left: NodeSums
    right: NodeSums

    @property
    def rule(self) -> str:
        """Which rows go left, in words."""
        if self.categories is not None:
            shown = [str(category) for category in self.categories[:_MOST_CATEGORIES_SHOWN]]
            n_hidden = len(self.categories) - len(shown)
            listed = ", ".join([*shown, f"and {n_hidden} more"] if n_hidden else shown)
            test = f"{self.feature} not in {{{listed}}}"
        elif self.threshold == -math.inf and self.default_left:
            return f"{self.feature} is missing"
        else:
            test = f"{self.feature} < {self.threshold:.7g}"
        return f"{test} or missing" if self.default_left else test


@dataclass(frozen=True, repr=False)
class SplitExplanation:
    """Why a node splits as it does. Every number but `stored_gain` is computed from the data."""

    tree: int
    node: int
    parent: NodeSums
    split: Split
    rivals: tuple[Split, ...]  # the best allowed split on each other feature, best first
    barred: tuple[str, ...]  # the features that interaction constraints keep from this node
    gamma: float
    stored_gain: float  # what training found, on the rows that it sampled

    def __repr__(self) -> str:
        split = self.split
        sides = {"node": self.parent, "left": split.left, "right": split.right}
        sums = [
            [name, f"{side.rows:,}", *map(_number, (side.gradient, side.hessian, side.weight))]
            for name, side in sides.items()
        ]
        verdict = "reaches" if split.gain >= self.gamma else "is below"
        blocks = [
            f"Tree {self.tree}, node {self.node}: rows go left if {split.rule}",
            _table(["", "rows", "G", "H", "weight"], sums),
            f"The gain of {_number(split.gain)} {verdict} gamma = {_number(self.gamma)}.",
            self._other_splits(),
            "\n".join(self._remarks()),
        ]
        return "\n\n".join(filter(None, blocks))

    def _other_splits(self) -> str:
        if not self.rivals:
            return "No other feature has an allowed split."
        rows = [
            [split.rule, _number(split.gain), f"{split.left.rows:,}", f"{split.right.rows:,}"]
            for split in self.rivals[:_MOST_SPLITS_SHOWN]
        ]
        n_hidden = len(self.rivals) - len(rows)
        table = _table(["best rival on each feature", "gain", "rows left", "rows right"], rows)
        return f"{table}\n... and {n_hidden:,} more in .rivals" if n_hidden else table

    def _remarks(self) -> list[str]:
        remarks, gain = [], self.split.gain
        if self.barred:
            remarks.append(f"Interaction constraints bar {len(self.barred):,} feature(s) here.")
        if max(gain, self.stored_gain) < self.gamma:
            remarks.append("Pruning keeps a weak split that leads to a strong one.")
        if not math.isclose(gain, self.stored_gain, rel_tol=1e-2):
            remarks.append(
                f"Training found a gain of {_number(self.stored_gain)}: it sampled rows or dropped "
                "trees, or had other data or parameters."
            )
        elif self.rivals and self.rivals[0].gain > gain * 1.01:
            remarks.append(
                "A rival gains more: training may have sampled other columns or thresholds here."
            )
        return remarks


def _number(value: PerOutput) -> str:
    return f"[{', '.join(map(_number, value))}]" if isinstance(value, tuple) else f"{value:.6g}"


def _table(header: list[str], rows: Sequence[list[str]]) -> str:
    """Align the first column left and the others right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "   ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in lines
    )


def round_of(model: Model, tree: int, node: int) -> int:
    """Return the round of a tree, having checked that the node is one of its splits."""
    forest = model.booster
    if not isinstance(forest, Forest):
        raise XGBoostError("explain_split needs trees, and booster='gblinear' has none.")
    if not 0 <= operator.index(tree) < len(forest.trees):
        raise XGBoostError(f"tree={tree} is out of range: the model has {len(forest.trees)}.")
    nodes = forest.trees[tree].nodes
    if not 0 <= operator.index(node) < len(nodes) or nodes[node]["pruned"]:
        raise XGBoostError(f"Tree {tree} has no node {node}.")
    if nodes[node]["left"] == NO_CHILD:
        raise XGBoostError(f"Node {node} of tree {tree} is a leaf, so it has no split to explain.")
    return bisect_right(forest.round_starts, tree) - 1


def explain_split(
    model: Model,
    tree_index: int,
    node: int,
    dataset: Dataset,
    features: Features,
    gradients: Floats,
    hessians: Floats,
    params: Params,
) -> SplitExplanation:
    """Take all outputs' derivatives, [n_outputs, n_rows], at the start of the tree's round."""
    assert isinstance(model.booster, Forest)
    tree, output = model.booster.trees[tree_index], model.booster.tree_outputs[tree_index]
    outputs = slice(output, output + tree.values.shape[1])
    rows = _counted_rows(gradients[outputs], hessians[outputs], dataset, params)
    search = _NodeSearch(model.schema, tree, node, features, rows, params)
    if not search.total[0, 2]:
        raise XGBoostError(f"No row of the data reaches node {node} of tree {tree_index}.")

    cuts = _cuts(dataset, features, model, rows.hessians, params)
    scans = _scans(dataset, features, params) if cuts is None else [BOTH_WAYS] * model.n_features
    read_column, chosen = _column_reader(features), int(tree.nodes[node]["feature"])
    is_allowed = np.empty(model.n_features, np.bool_)
    path = tree.nodes["feature"][search.ancestors]
    mark_compatible(interaction_groups(params, model.n_features), path, is_allowed)
    others = [
        search.best_split(feature, *read_column(feature), cuts, scans[feature])
        for feature in np.flatnonzero(is_allowed[: features.n_columns]).tolist()
        if feature != chosen
    ]
    return SplitExplanation(
        tree=tree_index,
        node=node,
        parent=search.summary(search.total, search.own_bounds),
        split=search.chosen_split(),
        rivals=tuple(sorted(filter(None, others), key=lambda split: -split.gain)),
        barred=tuple(map(search.name, np.flatnonzero(~is_allowed).tolist())),
        gamma=params.min_split_loss,
        stored_gain=float(tree.nodes[node]["gain"]),
    )


def _counted_rows(
    gradients: Floats, hessians: Floats, dataset: Dataset, params: Params
) -> RowSample:
    """Zero the derivatives of the rows that no tree learns from."""
    kept = weighed_rows(dataset.targets)
    if params.tree_method == "exact":
        kept &= hessians[0] >= 0
    return RowSample(gradients * kept, hessians * kept, kept)


def _scans(dataset: Dataset, features: Features, params: Params) -> list[int]:
    columns = sort_columns(features, resolve_threads(params.nthread))
    return choose_scans(survey_columns(columns, weighed_rows(dataset.targets)), params).tolist()


def _cuts(
    dataset: Dataset, features: Features, model: Model, hessians: Floats, params: Params
) -> Cuts | None:
    """Return the bins that the tree method would search, so that no candidate is one it lacked."""
    is_categorical = model.schema.is_categorical[: features.n_columns]
    if params.tree_method == "exact" and not is_categorical.any():
        return None
    if dataset.binned is not None and features is dataset.features:
        return dataset.binned.cuts
    dataset.check_codes()
    weights = dataset.targets.row_weights()
    if params.tree_method == "approx":
        weights = np.maximum(hessians.sum(axis=0), 0)
    n_threads = resolve_threads(params.nthread)
    return bin_features(features, is_categorical, params.max_bin, weights, n_threads).cuts


def _column_reader(features: Features) -> Callable[[int], tuple[Ints, Floats]]:
    """Return a function from a feature to the rows where it is present, and its values there."""
    if isinstance(features, DenseFeatures):

        def read_dense(feature: int) -> tuple[Ints, Floats]:
            values = features.columns(feature, feature + 1)[0]
            rows = np.flatnonzero(~np.isnan(values))
            return rows.astype(np.int32), values[rows]

        return read_dense
    columns = SparseColumns(features, n_threads=1)

    def read_sparse(feature: int) -> tuple[Ints, Floats]:
        entries = slice(*columns.starts[feature : feature + 2])
        return columns.rows[entries], columns.values[entries]

    return read_sparse


_Condition = float | Ints | Longs  # a threshold, or the category codes that go right


class _Candidates(NamedTuple):
    """Splits in the order that they are tried, all with the same direction for missing values."""

    present_left: Doubles  # the stats of each split
    default_left: bool
    condition: Callable[[int], _Condition]  # of the split with this index


def _numerical_candidates(
    values: Floats, stats: Doubles, edges: Floats | None, scans: int
) -> Iterator[_Candidates]:
    """Take the present values and their rows' stats, and the bins' edges unless `exact`."""
    if edges is not None:
        values = edges[np.maximum(np.searchsorted(edges, values, side="right") - 1, 0)]
    distinct, groups = np.unique(values, return_inverse=True)
    running = _running_sums(_sum_by(groups, len(distinct), stats))
    fences = [-math.inf, *distinct.tolist(), math.inf]

    def threshold(cut: int) -> float:
        below, above = fences[cut : cut + 2]
        if edges is None or cut in (0, len(distinct)):
            return threshold_between(below, above)
        return float(edges[np.searchsorted(edges, below, side="right")])

    if scans & MISSING_RIGHT:
        yield _Candidates(running, False, threshold)
    if scans & MISSING_LEFT:
        yield _Candidates(running[::-1], True, lambda index: threshold(len(distinct) - index))


def _categorical_candidates(
    codes: Floats, stats: Doubles, n_categories: int, node: Doubles, rules: Rules, params: Params
) -> Iterator[_Candidates]:
    """List each category alone if there are few, else the runs at either end of their order."""
    sums = _sum_by(codes.astype(np.int64), n_categories, stats)
    present = sums.sum(axis=0)
    common = np.flatnonzero(sums[:, 0, 2] >= fewest_category_rows(params))
    if n_categories < params.max_cat_to_onehot:
        for default_left in (True, False):
            yield _Candidates(present - sums[common], default_left, lambda i: common[i : i + 1])
        return
    weights = np.array([_weights(rules, own, node, params.cat_smooth) for own in sums])
    ranks = weights @ _weights(rules, node, node, 0.0) if len(node) > 1 else weights[:, 0]
    order = common[np.argsort(ranks[common], kind="stable")]
    n_candidates = min(params.max_cat_threshold, n_categories)
    first, last = (_running_sums(sums[ends])[1:n_candidates] for ends in (order, order[::-1]))
    yield _Candidates(present - first, True, lambda index: np.sort(order[: index + 1]))
    every = np.arange(n_categories)
    yield _Candidates(last, False, lambda index: np.setdiff1d(every, order[-index - 1 :]))


def _weights(rules: Rules, stats: Doubles, node: Doubles, cat_smooth: float) -> list[float]:
    return [
        leaf_weight(rules, *smoothed((g, h), (all_g / n_rows, all_h / n_rows), cat_smooth))
        for (g, h, _), (all_g, all_h, n_rows) in zip(stats.tolist(), node.tolist(), strict=True)
    ]


def _sum_by(groups: Longs, n_groups: int, stats: Doubles) -> Doubles:
    sums = np.zeros((n_groups, *stats.shape[1:]))
    np.add.at(sums, groups, stats)
    return sums


def _running_sums(stats: Doubles) -> Doubles:
    """Return the sums of the first 0, 1, ... n groups' stats."""
    return np.concatenate([np.zeros((1, *stats.shape[1:])), stats.cumsum(axis=0)])


class _NodeSearch:
    """One node, its rows' stats, and the bounds on its weights."""

    def __init__(
        self,
        schema: Schema,
        tree: Tree,
        node: int,
        features: Features,
        rows: RowSample,
        params: Params,
    ) -> None:
        gradients, hessians, counted = rows
        self._schema, self._tree, self._node, self._params = schema, tree, node, params
        self._rules = make_rules(params)
        self._directions = monotone_directions(params, schema.n_features).tolist()
        n_threads = resolve_threads(params.nthread)
        leaves = leaf_indices([tree], features, n_threads).ravel()
        self.ancestors, sides = _relatives(tree, node)
        self._sides = sides[leaves] * counted
        ones = np.ones_like(gradients)
        self._stats = np.stack([gradients.T, hessians.T, ones.T], axis=-1, dtype=np.float64)
        self.total = self._stats[self._sides != 0].sum(axis=0)
        sums = node_sums(tree, leaves, gradients, hessians, n_threads)
        self.own_bounds, self._bounds = self._inherit_bounds(sums)

    def _inherit_bounds(self, sums: Doubles) -> tuple[Doubles, Doubles]:
        """Return [n_outputs, 2] monotone bounds on the node's weight, and on its children's."""
        own = below = np.tile([-math.inf, math.inf], (sums.shape[1], 1))
        path = [*self.ancestors, self._node]
        for parent, child in zip(self._tree.nodes[self.ancestors], path[1:], strict=True):
            own, below = below, below.copy()
            for output, bounds in enumerate(map(tuple, own.tolist())):
                left, right = (tuple(sums[parent[side], output].tolist()) for side in _CHILDREN)
                direction = self._direction_of(parent, left, right)
                weights = child_weights(self._rules, left, right, bounds, direction)
                halves = child_bounds(bounds, direction, *weights)
                below[output] = halves[int(child == parent["right"])]
        return own, below

    def _direction_of(self, split: Record, left: Sums, right: Sums) -> int:
        """Return the sign that a stored split's right weight − left weight was held to."""
        direction = self._directions[split["feature"]]
        if direction and split["threshold"] == -math.inf:  # it may have been stored mirrored
            return 1 if leaf_weight(self._rules, *left) <= leaf_weight(self._rules, *right) else -1
        return direction

    def chosen_split(self) -> Split:
        node = self._tree.nodes[self._node]
        start, count = node["category_start"], node["category_count"]
        condition = self._tree.categories[start : start + count] if count else node["threshold"]
        left = self._stats[self._sides < 0].sum(axis=0)
        # It stands in the tree, so it is scored even if this data would not have allowed it.
        lenient, right = self._rules._replace(min_child_weight=0.0), self.total - left
        direction = self._direction_of(node, tuple(left[0, :2]), tuple(right[0, :2])) * (
            len(left) > 1
        )
        score = _vector_score(lenient, left, self.total, self._bounds, direction)
        gain = 0.0 if score == NO_GAIN else score - self._score(self.total, self.own_bounds)
        return self._split(node["feature"], condition, bool(node["default_left"]), gain, left)

    def best_split(
        self, feature: int, rows: Ints, values: Floats, cuts: Cuts | None, scans: int
    ) -> Split | None:
        """Take the feature's present values, and their rows."""
        is_here = self._sides[rows] != 0
        values, stats = values[is_here], self._stats[rows[is_here]]
        if not len(values):
            return None
        edges = (
            None if cuts is None else cuts.edges[cuts.starts[feature] : cuts.starts[feature + 1]]
        )
        if edges is not None and self._schema.is_categorical[feature]:
            arguments = len(edges), self.total, self._rules, self._params
            candidates = _categorical_candidates(values, stats, *arguments)
        else:
            candidates = _numerical_candidates(values, stats, edges, scans)
        best, missing = None, self.total - stats.sum(axis=0)
        parent_score = self._score(self.total, self.own_bounds)
        for present_left, default_left, condition in candidates:
            lefts = present_left + missing * (default_left and missing[0, 2] > 0)
            gains, direction = np.empty(len(lefts)), self._directions[feature]
            _fill_gains(
                self._rules, lefts, self.total, parent_score, self._bounds, direction, gains
            )
            if gains.max(initial=NO_GAIN) > (best.gain if best else NO_GAIN):
                index = int(gains.argmax())
                best = self._split(
                    feature, condition(index), default_left, gains[index], lefts[index]
                )
        return best

    def _split(
        self, feature: int, condition: _Condition, default_left: bool, gain: float, left: Doubles
    ) -> Split:
        sides = [self.summary(side, self._bounds) for side in (left, self.total - left)]
        name, levels = self.name(feature), self._schema.categories[feature]
        if isinstance(condition, np.ndarray):
            listed = condition if levels is None else levels[condition[condition < len(levels)]]
            return Split(name, None, tuple(listed.tolist()), default_left, float(gain), *sides)
        if condition == math.inf:  # growers store this split mirrored
            return Split(name, -math.inf, None, True, float(gain), *reversed(sides))
        return Split(name, float(condition), None, default_left, float(gain), *sides)

    def name(self, feature: int) -> str:
        return self._schema.names[feature] if self._schema.names else f"f{feature}"

    def summary(self, stats: Doubles, bounds: Doubles) -> NodeSums:
        gradients, hessians, counts = stats.T.tolist()
        per_output = map(_per_output, (gradients, hessians, self._weights(stats, bounds)))
        return NodeSums(round(counts[0]), *per_output)

    def _weights(self, stats: Doubles, bounds: Doubles) -> list[float]:
        return [
            clip(leaf_weight(self._rules, g, h), lower, upper)
            for (g, h, *_), (lower, upper) in zip(stats.tolist(), bounds.tolist(), strict=True)
        ]

    def _score(self, stats: Doubles, bounds: Doubles) -> float:
        pairs = zip(stats.tolist(), self._weights(stats, bounds), strict=True)
        return sum(structure_score(self._rules, g, h, weight) for (g, h, _), weight in pairs)


@kernel
def _fill_gains(
    rules: Rules,
    lefts: Doubles,
    total: Doubles,
    parent_score: float,
    bounds: Doubles,
    direction: int,
    gains_out: Doubles,
) -> None:
    for i in range(len(lefts)):
        n_left, n_right = int(lefts[i, 0, 2]), int(total[0, 2] - lefts[i, 0, 2])
        if not (n_left and n_right and has_enough_rows(rules, n_left, n_right)):
            gains_out[i] = NO_GAIN
        elif len(total) == 1:
            left, right = _sides(lefts[i], total, 0)
            own_bounds = bounds[0, 0], bounds[0, 1]
            gains_out[i] = split_gain(rules, left, right, parent_score, own_bounds, direction)
        else:
            gains_out[i] = _vector_score(rules, lefts[i], total, bounds, direction) - parent_score


@kernel
def _vector_score(
    rules: Rules, left_stats: Doubles, total: Doubles, bounds: Doubles, direction: int
) -> float:
    score = left_cover = right_cover = 0.0
    for output in range(len(total)):
        left, right = _sides(left_stats, total, output)
        own_bounds = bounds[output, 0], bounds[output, 1]
        score += children_score(rules, left, right, own_bounds, direction)
        left_cover, right_cover = left_cover + left[1], right_cover + right[1]
    return score if is_heavy_enough(rules, min(left_cover, right_cover) / len(total)) else NO_GAIN


@kernel
def _sides(left: Doubles, total: Doubles, output: int) -> tuple[Sums, Sums]:
    g, h = left[output, 0], left[output, 1]
    return (g, h), (total[output, 0] - g, total[output, 1] - h)


def _per_output(values: list[float]) -> PerOutput:
    return values[0] if len(values) == 1 else tuple(values)


def _relatives(tree: Tree, node: int) -> tuple[list[int], Ints]:
    """Return a node's ancestors from the root down; and −1 for each node on its left, 1 right."""
    parents: dict[int, int] = {}
    sides = np.zeros(len(tree.nodes), np.int32)
    lefts, rights = tree.nodes["left"].tolist(), tree.nodes["right"].tolist()
    for parent in top_down(tree.nodes)[0].tolist():
        if lefts[parent] != NO_CHILD:
            children = [lefts[parent], rights[parent]]
            parents |= dict.fromkeys(children, parent)
            sides[children] = (-1, 1) if parent == node else sides[parent]
    ancestors: list[int] = []
    while node in parents:
        node = parents[node]
        ancestors.append(node)
    return ancestors[::-1], sides
