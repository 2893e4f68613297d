"""Trees as XGBoost's files hold them: one object of parallel arrays each."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lumenboost._model.batches import Batch, batch_ranges, join_nodes
from lumenboost._model.tree import NO_CHILD, Tree
from lumenboost._types import Bytes, Floats, Records

# In `split_indices`, a pruned node; in `parents`, the root of a tree with scalar leaves.
UNUSED = 2**31 - 1
# What `split_conditions` holds at a categorical split or a vector leaf.
_NO_CONDITION = np.float32(1e-45)


def write_trees(trees: list[Tree], n_features: int) -> list[dict[str, Any]]:
    shapes = [tree.values.shape for tree in trees]
    return [
        fields
        for ids in batch_ranges(shapes)
        for fields in _write_batch(trees[ids.start : ids.stop], ids.start, n_features)
    ]


def _write_batch(trees: list[Tree], first_id: int, n_features: int) -> Iterator[dict[str, Any]]:
    batch = Batch(first_id, [len(tree.nodes) for tree in trees])
    nodes = join_nodes(trees)
    values = np.concatenate([tree.values for tree in trees])
    columns = _node_columns(batch, nodes, values)
    n_pruned = np.add.reduceat(nodes["pruned"], batch.starts[:-1], dtype=np.int64).tolist()
    for index, (tree, span) in enumerate(zip(trees, batch.spans(), strict=True)):
        fields: dict[str, Any] = {key: column[span] for key, column in columns.items()}
        fields["id"] = first_id + index
        fields["base_weights"] = tree.base_weights.ravel()
        fields["tree_param"] = {
            "num_deleted": str(n_pruned[index]),
            "num_feature": str(n_features),
            "num_nodes": str(len(tree.nodes)),
            "size_leaf_vector": str(values.shape[1]),
        }
        fields.update(_category_fields(tree, fields["split_type"]))
        if values.shape[1] > 1:
            _move_leaves_to_table(fields, tree.values)
        yield fields


def _node_columns(batch: Batch, nodes: Records, values: Floats) -> dict[str, NDArray[Any]]:
    pruned = nodes["pruned"]
    is_split = (nodes["left"] != NO_CHILD) & ~pruned
    is_categorical = is_split & (nodes["category_count"] > 0)
    left = np.where(is_split, nodes["left"], NO_CHILD)
    right = np.where(is_split, nodes["right"], NO_CHILD)
    is_scalar = values.shape[1] == 1
    parents = batch.parents(left, right).clip(0)
    parents[batch.starts[:-1]] = UNUSED if is_scalar else -1
    at_leaves = np.where(pruned, 0, values[:, 0]) if is_scalar else _NO_CONDITION
    at_splits = np.where(is_categorical, _NO_CONDITION, nodes["threshold"])
    return {
        "left_children": left,
        "right_children": right,
        "parents": parents,
        "split_indices": np.where(pruned, np.int32(UNUSED), nodes["feature"] * is_split),
        "split_conditions": np.where(is_split, at_splits, at_leaves),
        "split_type": is_categorical.view(np.uint8),
        "default_left": (nodes["default_left"] & is_split | pruned).view(np.uint8),
        "loss_changes": nodes["gain"],
        "sum_hessian": nodes["cover"],
    }


_NO_CATEGORIES: dict[str, NDArray[Any]] = {
    "categories": np.empty(0, np.int32),
    "categories_nodes": np.empty(0, np.int32),
    "categories_segments": np.empty(0, np.int64),
    "categories_sizes": np.empty(0, np.int64),
}


def _category_fields(tree: Tree, split_type: Bytes) -> Mapping[str, NDArray[Any]]:
    if not len(tree.categories):
        return _NO_CATEGORIES
    ids = np.flatnonzero(split_type)
    sizes = tree.nodes["category_count"][ids].astype(np.int64)
    segments = np.cumsum(sizes) - sizes
    shifts = np.repeat(tree.nodes["category_start"][ids] - segments, sizes)
    return {
        "categories": tree.categories[np.arange(len(shifts)) + shifts],
        "categories_nodes": ids.astype(np.int32),
        "categories_segments": segments,
        "categories_sizes": sizes,
    }


def _move_leaves_to_table(fields: dict[str, Any], values: Floats) -> None:
    """A vector leaf keeps its row of `leaf_weights` where a split keeps its right child."""
    leaves = np.flatnonzero(fields["left_children"] == NO_CHILD)
    fields["right_children"][leaves] = np.arange(len(leaves))
    fields["leaf_weights"] = values[leaves].ravel()
    # XGBoost before 3.2 knows no such table, and predicts with the base weights.
    base_weights = fields["base_weights"].reshape(values.shape).copy()
    base_weights[leaves] = values[leaves]
    fields["base_weights"] = base_weights.ravel()
