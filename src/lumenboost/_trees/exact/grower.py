"""Grows a tree level by level on the sorted columns, then prunes it."""

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._data.sorted_columns import sort_columns
from lumenboost._errors import XGBoostError
from lumenboost._model.tree import Tree
from lumenboost._params import Params
from lumenboost._runtime import Team, get_team, resolve_threads
from lumenboost._runtime.communicator import current_communicator
from lumenboost._trees.column_sampling import (
    FeatureChoice,
    choose_features,
    stream_of,
    varies_by_node,
)
from lumenboost._trees.constraints import interaction_groups, monotone_directions
from lumenboost._trees.exact.directions import choose_scans, survey_columns, weighed_rows
from lumenboost._trees.exact.nodes import mark_level_features, plant_root, split_level, to_tree
from lumenboost._trees.exact.routing import add_leaf_values, move_rows, seat_at_root
from lumenboost._trees.exact.search import search_level
from lumenboost._trees.exact.state import ALL_OPEN, make_room, new_growth
from lumenboost._trees.fixed_point import Quantizer
from lumenboost._trees.grower import Grower, TreeKey
from lumenboost._trees.prune import prune
from lumenboost._trees.row_sampling import RowSample, RowSampler
from lumenboost._trees.rules import gain_floor, make_rules
from lumenboost._types import Floats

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
        growth, team = self._growth, get_team(self._n_threads)
        if params is not self._params:
            self._adopt(params)
        self._start(_without_concave_rows(self._sampler.sample(gradients, hessians, params, key)))
        stream = stream_of(key, params)
        choice = choose_features(self._groups, self._targets.feature_weights, params, stream)
        growth.features = choice.tree_features
        for depth in range(params.max_depth):
            make_room(growth)
            if varies_by_node(params):
                self._open_features(choice, stream, depth)
            self._search(team)
            n_nodes = split_level(growth)
            if n_nodes == growth.stop:
                break
            move_rows(team, growth)
            growth.first, growth.stop = growth.stop, n_nodes
        return self._finish(to_tree(growth), margins[0], params)

    def _adopt(self, params: Params) -> None:
        growth = self._growth
        growth.rules, growth.is_open = make_rules(params, self._gain_floor), ALL_OPEN
        growth.directions = monotone_directions(params, self._n_features)
        growth.scans = choose_scans(self._spread, params)
        self._groups = interaction_groups(params, self._n_features)
        self._params = params

    def _start(self, sample: RowSample) -> None:
        fixed = self._quantizer.quantize(sample)
        g_unit, h_unit = fixed.units[0].tolist()
        self._growth.units = g_unit, h_unit
        plant_root(self._growth, *fixed.totals[0].tolist())
        seat_at_root(self._growth, sample.kept)

    def _open_features(self, choice: FeatureChoice, stream: int, depth: int) -> None:
        growth, n_features = self._growth, self._n_features
        growth.is_open = np.empty((growth.stop - growth.first, n_features), np.bool_)
        path, scratch = np.empty(depth, np.int32), np.empty((2, n_features), np.int64)
        mark_level_features(growth, choice, stream, path, scratch)
        growth.features = np.flatnonzero(growth.is_open.any(axis=0))

    def _search(self, team: Team) -> None:
        per_task = _ENTRIES_PER_TASK // self._mean_length + 1
        n_tasks = -(-len(self._growth.features) // per_task)
        per_call = max(_ENTRIES_PER_CALL // (per_task * self._mean_length), self._n_threads)
        for first in range(0, max(n_tasks, 1), per_call):  # even no feature needs `best` cleared
            search_level(team, self._growth, first, min(per_call, n_tasks - first), per_task)

    def _finish(self, tree: Tree, margins: Floats, params: Params) -> Tree:
        values = tree.values
        if "prune" in params.updater and params.min_split_loss:
            tree, heirs = prune(tree, params)
            values = tree.values[heirs]
        add_leaf_values(self._growth, values, margins)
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


def _without_concave_rows(sample: RowSample) -> RowSample:
    """Leave out rows with a negative hessian, whose loss has no minimum to step towards."""
    if not sample.hessians.min() < 0:
        return sample
    convex = sample.hessians[0] >= 0
    return sample._replace(kept=convex & sample.kept if len(sample.kept) else convex)
