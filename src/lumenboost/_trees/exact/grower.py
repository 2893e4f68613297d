"""Grows a tree level by level on the sorted columns, then prunes it.

For each level: find every node's best split (`splitting`), give the nodes their children, and move
the rows to them (`partition`).
"""

import math

import numpy as np

from lumenboost._data.bins.sorted_columns import sort_columns
from lumenboost._data.dataset import Dataset
from lumenboost._errors import XGBoostError
from lumenboost._model.tree import NO_CHILD, NODE, Tree
from lumenboost._params import Params
from lumenboost._runtime import Team, get_team, kernel, resolve_threads
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.random import derive
from lumenboost._trees.constraints import (
    Bounds,
    child_bounds,
    interaction_groups,
    monotone_directions,
)
from lumenboost._trees.exact.partition import add_leaf_values, move_rows, seat_at_root
from lumenboost._trees.exact.splitting import (
    beats,
    choose_scans,
    search_level,
    survey_columns,
    weighed_rows,
)
from lumenboost._trees.exact.state import (
    ALL_OPEN,
    NO_FEATURE,
    Growth,
    make_room,
    new_growth,
    real_sums,
)
from lumenboost._trees.fixed_point import Quantizer
from lumenboost._trees.grower import Grower, TreeKey
from lumenboost._trees.prune import prune
from lumenboost._trees.rules import (
    LARGEST_FLOAT,
    clip,
    gain_floor,
    leaf_value,
    leaf_weight,
    make_rules,
    structure_score,
)
from lumenboost._trees.sampling import (
    ROOT_KEY,
    FeatureChoice,
    RowSample,
    RowSampler,
    choose_features,
    mark_open_features,
    stream_of,
    varies_by_node,
)
from lumenboost._types import Floats, Ints, Longs, Record, Records

# None of these changes results.
_ENTRIES_WORTH_SHARING = 1 << 12
_ENTRIES_PER_TASK = 1 << 11  # some microseconds, which pays for handing a task to a thread
_ENTRIES_PER_CALL = 1 << 24  # well under a second, after which Python can see a Ctrl-C


class ExactGrower(Grower):
    """Tries every threshold of every feature."""

    def __init__(self, dataset: Dataset, params: Params) -> None:
        _check_supported(dataset)
        n_threads, targets = resolve_threads(params.nthread), dataset.targets
        if "sorted columns" not in dataset.cache:
            dataset.cache["sorted columns"] = sort_columns(dataset.features, n_threads)
        columns = dataset.cache["sorted columns"]
        self._n_threads = n_threads if len(columns.entries) >= _ENTRIES_WORTH_SHARING else 1
        self._n_features = dataset.features.n_columns
        self._mean_length = len(columns.entries) // max(self._n_features, 1) + 1
        self._spread = survey_columns(columns, weighed_rows(targets))
        self._targets = targets
        self._sampler = RowSampler(targets, self._n_threads)
        self._quantizer = Quantizer(dataset.n_rows, 1, self._n_threads)
        self._gain_floor = gain_floor(targets, params)
        cells = self._quantizer.wide.reshape(-1)
        self._growth = new_growth(columns, cells, make_rules(params), self._n_threads)
        self._params: Params | None = None

    def grow(
        self, gradients: Floats, hessians: Floats, margins: Floats, key: TreeKey, params: Params
    ) -> Tree:
        tree, heirs = self._grow(gradients, hessians, key, params)
        add_leaf_values(self._growth, tree.values[heirs], margins[0])
        return tree

    def grow_with_leaves(
        self, gradients: Floats, hessians: Floats, key: TreeKey, params: Params
    ) -> tuple[Tree, Ints]:
        tree, heirs = self._grow(gradients, hessians, key, params)
        return tree, heirs[self._growth.node_of_row]

    def _grow(
        self, gradients: Floats, hessians: Floats, key: TreeKey, params: Params
    ) -> tuple[Tree, Ints]:
        """Return the tree, and the node that has each grown one's rows after pruning."""
        growth, team = self._growth, get_team(self._n_threads)
        if params is not self._params:
            self._adopt(params)
        self._start(_without_concave_rows(self._sampler.sample(gradients, hessians, params, key)))
        stream = growth.stream = stream_of(key, params)
        choice = choose_features(self._groups, self._targets.feature_weights, params, stream)
        growth.features = choice.tree_features
        for depth in range(params.max_depth):
            make_room(growth)
            if varies_by_node(params):
                self._open_features(choice, stream, depth)
            self._search(team)
            n_nodes = _split_level(growth)
            if n_nodes == growth.stop:
                break
            move_rows(team, growth)
            growth.first, growth.stop = growth.stop, n_nodes
        if "prune" in params.updater and params.min_split_loss:
            return prune(_to_tree(growth), params)
        return _to_tree(growth), np.arange(growth.stop, dtype=np.int32)

    def _adopt(self, params: Params) -> None:
        growth = self._growth
        growth.rules, growth.is_open = make_rules(params, self._gain_floor), ALL_OPEN
        growth.directions = monotone_directions(params, self._n_features)
        growth.scans, growth.extra_trees = choose_scans(self._spread, params), params.extra_trees
        self._groups = interaction_groups(params, self._n_features)
        self._params = params

    def _start(self, sample: RowSample) -> None:
        fixed = self._quantizer.quantize(sample)
        g_unit, h_unit = fixed.units[0].tolist()
        self._growth.units = g_unit, h_unit
        start_root(self._growth, *fixed.totals[0].tolist())
        seat_at_root(self._growth, sample.kept)

    def _open_features(self, choice: FeatureChoice, stream: int, depth: int) -> None:
        growth, n_features = self._growth, self._n_features
        growth.is_open = np.empty((growth.stop - growth.first, n_features), np.bool_)
        path, scratch = np.empty(depth, np.int32), np.empty((2, n_features), np.int64)
        _mark_level_features(growth, choice, stream, path, scratch)
        growth.features = np.flatnonzero(growth.is_open.any(axis=0))

    def _search(self, team: Team) -> None:
        per_task = _ENTRIES_PER_TASK // self._mean_length + 1
        n_tasks = -(-len(self._growth.features) // per_task)
        per_call = max(_ENTRIES_PER_CALL // (per_task * self._mean_length), self._n_threads)
        for first in range(0, max(n_tasks, 1), per_call):  # even no feature needs `best` cleared
            search_level(team, self._growth, first, min(per_call, n_tasks - first), per_task)


def _check_supported(dataset: Dataset) -> None:
    if dataset.binned is not None:
        obstacle = "a QuantileDMatrix, which keeps no exact values"
    elif dataset.schema.is_categorical.any():
        first, names = int(dataset.schema.is_categorical.argmax()), dataset.schema.names
        obstacle = f"categorical features, such as {names[first] if names else first!r}"
    elif current_communicator().size > 1:
        obstacle = "several workers"
    else:
        return
    raise XGBoostError(f"tree_method='exact' cannot be used with {obstacle}. Use 'hist'.")


def _without_concave_rows(sample: RowSample) -> RowSample:
    """Leave out rows with a negative hessian, whose loss has no minimum to step towards."""
    if not sample.hessians.min() < 0:
        return sample
    convex = sample.hessians[0] >= 0
    return sample._replace(kept=convex & sample.kept if len(sample.kept) else convex)


# ---- Starting, splitting and exporting nodes -----------------------------------------------------


@kernel
def start_root(growth: Growth, g: int, h: int) -> None:
    root = growth.nodes[0]
    _start_node(growth, root, g, h, (-math.inf, math.inf))
    root.parent, root.random_key = NO_CHILD, ROOT_KEY
    growth.first, growth.stop = 0, 1


@kernel
def _start_node(growth: Growth, node: Record, g: int, h: int, bounds: Bounds) -> None:
    sum_gradients, sum_hessians = real_sums(growth, g, h)
    node.g, node.h, node.left = g, h, NO_CHILD
    node.lower, node.upper = bounds
    node.weight = clip(leaf_weight(growth.rules, sum_gradients, sum_hessians), *bounds)
    node.score = structure_score(growth.rules, sum_gradients, sum_hessians, node.weight)


@kernel
def _split_level(growth: Growth) -> int:
    """Split each node of the level by the best that any thread found. Return the node count."""
    n_nodes = growth.stop
    for slot in range(growth.stop - growth.first):
        winner = growth.best[0, slot]
        for thread in range(1, len(growth.best)):
            other = growth.best[thread, slot]
            winner = other if beats(other.gain, other.feature, other.turn, winner) else winner
        if winner.feature != NO_FEATURE:
            growth.nodes[growth.first + slot].split = winner
            _add_children(growth, growth.first + slot, n_nodes)
            n_nodes += 2
    return n_nodes


@kernel
def _add_children(growth: Growth, parent: int, first_child: int) -> None:
    nodes = growth.nodes
    node, left, right = nodes[parent], nodes[first_child], nodes[first_child + 1]
    split, bounds = node.split, (node.lower, node.upper)
    if split.threshold == math.inf:  # no threshold sends +inf left, so all present values go right
        split.threshold, split.default_left = -math.inf, True
        left, right = right, left
    _start_node(growth, left, split.left_g, split.left_h, bounds)
    _start_node(growth, right, node.g - split.left_g, node.h - split.left_h, bounds)
    direction = growth.directions[split.feature]
    left_bounds, right_bounds = child_bounds(bounds, direction, left.weight, right.weight)
    left.lower, left.upper = left_bounds
    right.lower, right.upper = right_bounds
    node.left = first_child
    for side in range(2):
        child = nodes[first_child + side]
        child.parent, child.random_key = parent, derive(node.random_key, side)


@kernel
def _mark_level_features(
    growth: Growth, choice: FeatureChoice, stream: int, path: Ints, scratch: Longs
) -> None:
    """Fill `growth.is_open`. `path` is scratch too, as long as the level is deep."""
    for slot in range(len(growth.is_open)):
        node = ancestor = growth.nodes[growth.first + slot]
        for step in range(len(path)):
            ancestor = growth.nodes[ancestor.parent]
            path[step] = ancestor.split.feature
        mark_open_features(choice, stream, path, node.random_key, scratch, growth.is_open[slot])


def _to_tree(growth: Growth) -> Tree:
    values, weights = np.zeros((2, growth.stop, 1), np.float32)
    nodes = np.zeros(growth.stop, NODE)
    _copy_nodes(growth, nodes, values, weights)
    return Tree(nodes, values, weights, np.empty(0, np.int32))


@kernel
def _copy_nodes(
    growth: Growth, nodes_out: Records, values_out: Floats, weights_out: Floats
) -> None:
    for i in range(len(nodes_out)):
        node, out = growth.nodes[i], nodes_out[i]
        out.cover = min(node.h * growth.units[1], LARGEST_FLOAT)
        weights_out[i, 0] = node.weight
        if node.left == NO_CHILD:
            out.left = out.right = NO_CHILD
            values_out[i, 0] = leaf_value(growth.rules, node.weight)
        else:
            out.left, out.right = node.left, node.left + 1
            out.feature, out.threshold = node.split.feature, node.split.threshold
            out.gain = min(node.split.gain, LARGEST_FLOAT)
            out.default_left = node.split.default_left
