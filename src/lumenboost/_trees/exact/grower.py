"""Grows a tree level by level on the sorted columns, then prunes it."""

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._errors import XGBoostError
from lumenboost._model.tree import Tree
from lumenboost._params import Params
from lumenboost._runtime import get_team, resolve_threads
from lumenboost._runtime.communicator import current_communicator
from lumenboost._trees.column_sampling import FeatureChoice, choose_features, varies_by_node
from lumenboost._trees.constraints import interaction_groups, monotone_directions
from lumenboost._trees.exact.columns import SortedColumns, sort_columns
from lumenboost._trees.exact.directions import choose_scans, survey_columns, weighed_rows
from lumenboost._trees.exact.nodes import (
    GROWING,
    Problem,
    mark_level_features,
    plant_root,
    split_level,
    to_tree,
)
from lumenboost._trees.exact.routing import (
    ROWS_PER_TASK,
    add_leaf_values,
    make_rows,
    move_rows,
    seat_at_root,
)
from lumenboost._trees.exact.search import make_level, make_scratch, search_columns
from lumenboost._trees.fixed_point import Quantizer
from lumenboost._trees.grower import TreeKey
from lumenboost._trees.prune import prune
from lumenboost._trees.row_sampling import RowSample, RowSampler
from lumenboost._trees.rules import gain_floor, make_rules
from lumenboost._types import Flags, Floats, Longs, Records

# None of these changes results.
_ENTRIES_PER_TASK = 1 << 11  # some microseconds, which pays for handing a task to a thread
_ENTRIES_PER_CALL = 1 << 26  # well under a second, after which Python can see a Ctrl-C

_ALL_OPEN = np.empty((0, 0), np.bool_)


class ExactGrower:
    """A `Grower` that tries every threshold of every feature."""

    def __init__(self, dataset: Dataset, params: Params) -> None:
        _check_supported(dataset)
        self._n_threads = n_threads = resolve_threads(params.nthread)
        if "sorted columns" not in dataset.cache:
            dataset.cache["sorted columns"] = sort_columns(dataset.features, n_threads)
        self._columns: SortedColumns = dataset.cache["sorted columns"]
        self._n_features = dataset.features.n_columns
        targets = dataset.targets
        self._spread = survey_columns(self._columns, weighed_rows(targets))
        self._feature_weights, self._gain_floor = targets.feature_weights, gain_floor(targets)
        self._sampler = RowSampler(targets, n_threads)
        self._quantizer = Quantizer(dataset.n_rows, 1, n_threads)
        self._rows = make_rows(dataset.n_rows, self._n_features, n_threads)
        self._scratch = make_scratch(n_threads, dataset.n_rows)
        self._adopt(params)

    def grow(
        self, gradients: Floats, hessians: Floats, margins: Floats, key: TreeKey, params: Params
    ) -> Tree:
        if params is not self._params:
            self._adopt(params)
        sample = _without_concave_rows(self._sampler.sample(gradients, hessians, params, key))
        fixed = self._quantizer.quantize(sample)
        problem = Problem(fixed.cells[0], *fixed.units[0].tolist(), self._rules, self._directions)
        choice = choose_features(self._groups, self._feature_weights, params, key)
        seat_at_root(self._rows, sample.kept)

        nodes = np.zeros(3, GROWING)
        plant_root(problem, *fixed.totals[0].tolist(), nodes)
        first, stop = 0, 1
        for depth in range(params.max_depth):
            nodes = _with_room(nodes, stop + 2 * (stop - first))
            is_open = self._open_features(choice, nodes[:stop], first, depth)
            best = self._search(problem, choice.tree_features, nodes[first:stop], is_open)
            n_nodes = split_level(problem, nodes, first, best)
            if n_nodes == stop:
                break
            move_rows(get_team(self._n_threads), self._columns, nodes[:stop], first, self._rows)
            first, stop = stop, n_nodes
        return self._finish(to_tree(problem, nodes[:stop]), margins[0])

    def _adopt(self, params: Params) -> None:
        self._params, n_features = params, self._n_features
        self._rules = make_rules(params, self._gain_floor)
        self._directions = monotone_directions(params, n_features)
        self._groups = interaction_groups(params, n_features)
        self._scans = choose_scans(self._spread, params)

    def _open_features(
        self, choice: FeatureChoice, nodes: Records, first: int, depth: int
    ) -> Flags:
        if not varies_by_node(self._params):
            return _ALL_OPEN
        is_open = np.empty((len(nodes) - first, self._n_features), np.bool_)
        path, scratch = np.empty(depth, np.int32), np.empty((2, self._n_features), np.int64)
        mark_level_features(choice, nodes, first, path, scratch, is_open)
        return is_open

    def _search(self, problem: Problem, features: Longs, nodes: Records, is_open: Flags) -> Records:
        """Return each thread's best split of each node."""
        if len(is_open):
            features = np.flatnonzero(is_open.any(axis=0))
        level = make_level(nodes, self._rows.seats, is_open, self._gain_floor, self._n_threads)
        team = get_team(self._n_threads)
        columns, scans, scratch = self._columns, self._scans, self._scratch
        mean_length = len(columns.entries) // max(len(scans), 1) + 1
        per_task = _ENTRIES_PER_TASK // mean_length + 1
        per_call = max(_ENTRIES_PER_CALL // mean_length, self._n_threads)
        for start in range(0, len(features), per_call):
            batch = features[start : start + per_call]
            n_tasks = -(-len(batch) // per_task)
            search_columns(team, n_tasks, problem, columns, scans, batch, per_task, level, scratch)
        return level.best

    def _finish(self, tree: Tree, margins: Floats) -> Tree:
        values = tree.values
        if "prune" in self._params.updater and self._params.min_split_loss:
            tree, heirs = prune(tree, self._params)
            values = tree.values[heirs]
        team, n_tasks = get_team(self._n_threads), -(-len(margins) // ROWS_PER_TASK)
        add_leaf_values(team, n_tasks, self._rows.nodes, values.ravel(), margins)
        return tree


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


def _with_room(nodes: Records, size: int) -> Records:
    if size <= len(nodes):
        return nodes
    larger = np.zeros(2 * size, GROWING)
    larger.view(np.uint8)[: nodes.nbytes] = nodes.view(np.uint8)  # NumPy copies fields slowly
    return larger


def _without_concave_rows(sample: RowSample) -> RowSample:
    """Leave out rows with a negative hessian, whose loss has no minimum to step towards."""
    if not sample.hessians.min() < 0:
        return sample
    convex = sample.hessians[0] >= 0
    return sample._replace(kept=convex & sample.kept if len(sample.kept) else convex)
