"""The contest for one node of a finished tree, held again: its own split against the rivals."""

import math

import numpy as np

from lumenboost._data.cuts import Cuts
from lumenboost._data.features import Features
from lumenboost._data.schema import Schema
from lumenboost._inference.predict import leaf_indices
from lumenboost._model.tree import NO_CHILD, Tree
from lumenboost._params import Params
from lumenboost._runtime import kernel, resolve_threads
from lumenboost._trees.constraints import (
    child_bounds,
    child_weights,
    children_score,
    monotone_directions,
)
from lumenboost._trees.explanation import NodeSums, PerOutput, Split
from lumenboost._trees.node_sums import node_sums, top_down
from lumenboost._trees.rivals import Question, categorical_offers, numerical_offers
from lumenboost._trees.row_sampling import RowSample
from lumenboost._trees.rules import (
    NO_GAIN,
    Rules,
    clip,
    is_heavy_enough,
    leaf_weight,
    make_rules,
    split_gain,
    structure_score,
)
from lumenboost._types import Doubles, Floats, Ints, Record

_Sums = tuple[float, float]  # G and H
_CHILDREN = ("left", "right")


class Contest:
    """One node, its rows' tallies (see `rivals`), and the bounds on its weights."""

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
        self._tallies = np.stack([gradients.T, hessians.T, ones.T], axis=-1, dtype=np.float64)
        self.total = self._tallies[self._sides != 0].sum(axis=0)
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

    def _direction_of(self, split: Record, left: _Sums, right: _Sums) -> int:
        """Return the sign that a stored split's right weight − left weight was held to."""
        direction = self._directions[split["feature"]]
        if direction and split["threshold"] == -math.inf:  # it may have been stored mirrored
            return 1 if leaf_weight(self._rules, *left) <= leaf_weight(self._rules, *right) else -1
        return direction

    def chosen_split(self) -> Split:
        node = self._tree.nodes[self._node]
        start, count = node["category_start"], node["category_count"]
        question = self._tree.categories[start : start + count] if count else node["threshold"]
        left = self._tallies[self._sides < 0].sum(axis=0)
        # It stands in the tree, so it is scored even if this data would not have allowed it.
        lenient, right = self._rules._replace(min_child_weight=0.0), self.total - left
        direction = self._direction_of(node, tuple(left[0, :2]), tuple(right[0, :2])) * (
            len(left) > 1
        )
        score = _vector_score(lenient, left, self.total, self._bounds, direction)
        gain = 0.0 if score == NO_GAIN else score - self._score(self.total, self.own_bounds)
        return self._split(node["feature"], question, bool(node["default_left"]), gain, left)

    def best_split(
        self, feature: int, rows: Ints, values: Floats, cuts: Cuts | None, scans: int
    ) -> Split | None:
        """Take the feature's present values, and their rows."""
        is_here = self._sides[rows] != 0
        values, tallies = values[is_here], self._tallies[rows[is_here]]
        if not len(values):
            return None
        edges = (
            None if cuts is None else cuts.edges[cuts.starts[feature] : cuts.starts[feature + 1]]
        )
        if edges is not None and self._schema.is_categorical[feature]:
            arguments = len(edges), self.total, self._rules, self._params
            all_offers = categorical_offers(values, tallies, *arguments)
        else:
            all_offers = numerical_offers(values, tallies, edges, scans)
        best, missing = None, self.total - tallies.sum(axis=0)
        parent_score = self._score(self.total, self.own_bounds)
        for present_left, default_left, question in all_offers:
            lefts = present_left + missing * (default_left and missing[0, 2] > 0)
            gains, direction = np.empty(len(lefts)), self._directions[feature]
            _fill_gains(
                self._rules, lefts, self.total, parent_score, self._bounds, direction, gains
            )
            if gains.max(initial=NO_GAIN) > (best.gain if best else NO_GAIN):
                turn = int(gains.argmax())
                best = self._split(feature, question(turn), default_left, gains[turn], lefts[turn])
        return best

    def _split(
        self, feature: int, question: Question, default_left: bool, gain: float, left: Doubles
    ) -> Split:
        sides = [self.summary(side, self._bounds) for side in (left, self.total - left)]
        name, levels = self.name(feature), self._schema.categories[feature]
        if isinstance(question, np.ndarray):
            listed = question if levels is None else levels[question[question < len(levels)]]
            return Split(name, None, tuple(listed.tolist()), default_left, float(gain), *sides)
        if question == math.inf:  # growers store this split mirrored
            return Split(name, -math.inf, None, True, float(gain), *reversed(sides))
        return Split(name, float(question), None, default_left, float(gain), *sides)

    def name(self, feature: int) -> str:
        return self._schema.names[feature] if self._schema.names else f"f{feature}"

    def summary(self, tally: Doubles, bounds: Doubles) -> NodeSums:
        gradients, hessians, counts = tally.T.tolist()
        per_output = map(_per_output, (gradients, hessians, self._weights(tally, bounds)))
        return NodeSums(round(counts[0]), *per_output)

    def _weights(self, tally: Doubles, bounds: Doubles) -> list[float]:
        return [
            clip(leaf_weight(self._rules, g, h), lower, upper)
            for (g, h, *_), (lower, upper) in zip(tally.tolist(), bounds.tolist(), strict=True)
        ]

    def _score(self, tally: Doubles, bounds: Doubles) -> float:
        pairs = zip(tally.tolist(), self._weights(tally, bounds), strict=True)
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
        if not 0 < lefts[i, 0, 2] < total[0, 2]:
            gains_out[i] = NO_GAIN
        elif len(total) == 1:
            left, right = _sides(lefts[i], total, 0)
            own_bounds = bounds[0, 0], bounds[0, 1]
            gains_out[i] = split_gain(rules, left, right, parent_score, own_bounds, direction)
        else:
            gains_out[i] = _vector_score(rules, lefts[i], total, bounds, direction) - parent_score


@kernel
def _vector_score(
    rules: Rules, left_tally: Doubles, total: Doubles, bounds: Doubles, direction: int
) -> float:
    score = left_cover = right_cover = 0.0
    for output in range(len(total)):
        left, right = _sides(left_tally, total, output)
        own_bounds = bounds[output, 0], bounds[output, 1]
        score += children_score(rules, left, right, own_bounds, direction)
        left_cover, right_cover = left_cover + left[1], right_cover + right[1]
    return score if is_heavy_enough(rules, min(left_cover, right_cover) / len(total)) else NO_GAIN


@kernel
def _sides(left: Doubles, total: Doubles, output: int) -> tuple[_Sums, _Sums]:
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
