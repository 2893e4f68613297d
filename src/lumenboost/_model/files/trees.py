"""Trees to and from a model file, where each is an object of parallel arrays, one entry a node.

Both ways, trees go in *batches*: runs laid end to end, so that one NumPy call serves many.

Kernels walk trees without bounds checks, so in every tree that is read:
- a split's children exist and have higher ids than it has, so every walk ends;
- each node but the root is either the child of exactly one split, or pruned and childless;
- features are below `n_features`, thresholds are not NaN, and leaves are finite;
- each categorical split has at least one code, and its codes ascend within [0, 2**24);
- the terms of linear leaves are in order, belong to leaves, and are finite.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.tables.categories import MAX_CATEGORIES
from lumenboost._errors import XGBoostError
from lumenboost._model.files.section import Section, Sections, Table, to_float32
from lumenboost._model.tree import NO_CHILD, NODE, TERM, Tree, join_nodes
from lumenboost._types import Bytes, Flags, Floats, Ints, Longs, Records

# Large enough to hide the cost of a call, and small enough that the temporaries stay in cache.
_NODES_PER_BATCH = 2**14

# In `split_indices`, a pruned node; in `parents`, the root of a tree with scalar leaves.
_UNUSED = 2**31 - 1
# What `split_conditions` holds at a categorical split or a vector leaf.
_NO_CONDITION = np.float32(1e-45)

_NO_CATEGORIES: dict[str, NDArray[Any]] = {
    "categories": np.empty(0, np.int32),
    "categories_nodes": np.empty(0, np.int32),
    "categories_segments": np.empty(0, np.int64),
    "categories_sizes": np.empty(0, np.int64),
}

# With the kinds of number that each may hold.
_NODE_ARRAYS = {
    **dict.fromkeys(["left_children", "right_children", "parents", "split_indices"], "iu"),
    **dict.fromkeys(["split_type", "default_left"], "iu"),
    **dict.fromkeys(["split_conditions", "loss_changes", "sum_hessian", "base_weights"], "fiu"),
}

_NO_CODES = np.empty(0, np.int32)


def _batch_ranges(shapes: Sequence[tuple[int, ...]]) -> Iterator[range]:
    """Given each tree's (nodes, leaf size), yield runs of tree ids that share a leaf size."""
    start = n_nodes = 0
    for index, (size, leaf_size) in enumerate(shapes):
        if n_nodes >= _NODES_PER_BATCH or leaf_size != shapes[start][1]:
            yield range(start, index)
            start, n_nodes = index, 0
        n_nodes += size
    if shapes:
        yield range(start, len(shapes))


class _Batch:
    """Where each node of a run of trees lies in the arrays that hold them all."""

    def __init__(self, first_id: int, sizes: Sequence[int]) -> None:
        self.first_id = first_id
        self.starts = np.cumsum([0, *sizes], dtype=np.int32)
        # For each node: its tree's first position, its tree's size, and its id within that tree.
        self.offsets = np.repeat(self.starts[:-1], sizes)
        self.sizes = np.repeat(np.diff(self.starts), sizes)
        self.ids = np.arange(len(self.offsets), dtype=np.int32) - self.offsets

    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.starts.tolist())]

    def parents(self, left: NDArray[Any], right: NDArray[Any]) -> Ints:
        """Return each node's parent within its tree, or -1. The children must be in range."""
        parents = np.full(len(left), -1, np.int32)
        splits = np.flatnonzero(left != NO_CHILD)
        offsets, ids = self.offsets[splits].astype(np.intp), self.ids[splits]
        parents[offsets + left[splits]] = parents[offsets + right[splits]] = ids
        return parents

    def refuse(self, is_bad: Flags, problem: str, shown: NDArray[Any] | None = None) -> None:
        """Raise for the first bad node, if any. Its entry in `shown` fills in `problem`."""
        if is_bad.any():
            position = int(is_bad.argmax())
            tree = self.first_id + int(np.searchsorted(self.starts, position, "right")) - 1
            detail = problem if shown is None else problem.format(shown[position])
            raise XGBoostError(f"node {self.ids[position]} of tree {tree} {detail}")


def read_trees(sections: Sections, n_features: int, n_outputs: int) -> list[Tree]:
    table = sections.items
    trees: list[Tree] = []
    if isinstance(table, Table) and (sizes := _regular_sizes(table)) is not None:
        for ids in _batch_ranges([(size, 1) for size in sizes]):
            batch = _Batch(ids.start, sizes[ids.start : ids.stop])
            trees += _read_batch(batch, _TableColumns(sections, table, ids), n_features)
        return trees
    each = list(sections)
    shapes = [_shape(section, index, n_outputs) for index, section in enumerate(each)]
    for ids in _batch_ranges(shapes):
        sizes = [shapes[index][0] for index in ids]
        columns = _Columns(each[ids.start : ids.stop], sizes, shapes[ids.start][1])
        trees += _read_batch(_Batch(ids.start, sizes), columns, n_features)
    return trees


def _regular_sizes(table: Table) -> list[int] | None:
    """Return the trees' sizes, if they have scalar leaves and arrays of the right kind and length.

    Any others are read one by one, which also names what is wrong with them.
    """
    sizes, leaf_sizes = (table.counts("tree_param", k) for k in ("num_nodes", "size_leaf_vector"))
    if sizes is None or leaf_sizes is None or sizes.min() < 1 or leaf_sizes.max() > 1:
        return None
    is_regular = (
        np.array_equal(table.counts("id"), np.arange(len(table)))  # type: ignore[arg-type]
        and all(table.lengths(key) is not None for key in _NO_CATEGORIES)
        and all(np.array_equal(table.lengths(key), sizes) for key in _NODE_ARRAYS)  # type: ignore[arg-type]
        and all(table.joined(k, range(0)).dtype.kind in _NODE_ARRAYS[k] for k in _NODE_ARRAYS)
    )
    return sizes.tolist() if is_regular else None


def _shape(section: Section, index: int, n_outputs: int) -> tuple[int, int]:
    if section.count("id", index) != index:
        raise section.fault("id", f"must be the tree's position, {index}")
    declared = section.child("tree_param")
    n_nodes, leaf_size = declared.count("num_nodes"), declared.count("size_leaf_vector", 1) or 1
    if n_nodes == 0:
        raise declared.fault("num_nodes", "is 0, but a tree has at least its root")
    if leaf_size not in (1, n_outputs):
        raise declared.fault("size_leaf_vector", f"is {leaf_size}, with {n_outputs} outputs")
    # Nothing is allocated for a declared size until the file has shown that much data.
    section.fields["base_weights"] = section.numbers("base_weights", n_nodes * leaf_size)
    return n_nodes, leaf_size


class _Columns:
    """Reads one per-node array from each tree of a batch, and joins them."""

    def __init__(self, sections: list[Section], sizes: list[int], leaf_size: int) -> None:
        self.sections, self.sizes, self.leaf_size = sections, sizes, leaf_size

    def integers(self, key: str, optional: bool = False) -> NDArray[Any]:
        parts = self._parts(Section.integers, key, optional)
        # The 32 bits of a UBJSON file make the checks quicker than 64 would.
        dtype = np.int32 if np.can_cast(parts[0].dtype, np.int32) and len(parts) == 1 else np.int64
        return np.concatenate(parts, dtype=dtype, casting="unsafe")

    def floats(self, key: str, optional: bool = False) -> Floats:
        return to_float32(self._parts(Section.numbers, key, optional))

    def base_weights(self) -> Floats:
        parts = [section.fields["base_weights"] for section in self.sections]  # checked already
        return to_float32(parts).reshape(-1, self.leaf_size)

    def section(self, index: int) -> Section:
        return self.sections[index]

    def lists_categories(self) -> list[bool]:
        return list(map(_lists_categories, self.sections))

    def _parts(self, read: Any, key: str, optional: bool) -> list[NDArray[Any]]:
        parts: list[Any] = [section.fields.get(key) for section in self.sections]
        # Arrays of one type and the right lengths pass or fail together.
        if {*map(type, parts)} == {np.ndarray} and [*map(len, parts)] == self.sizes:
            dtype = read(self.sections[0], key).dtype
            if all(part.dtype == dtype for part in parts):
                return [np.frombuffer(b"".join(parts), dtype)]
        return [
            np.zeros(size, np.int8) if optional and key not in section else read(section, key, size)
            for section, size in zip(self.sections, self.sizes, strict=True)
        ]


class _TableColumns(_Columns):
    """Does the same for regular trees, without making an object of each."""

    def __init__(self, sections: Sections, table: Table, ids: range) -> None:
        self._all, self._table, self._ids, self.leaf_size = sections, table, ids, 1

    def base_weights(self) -> Floats:
        return self.floats("base_weights")[:, None]

    def section(self, index: int) -> Section:
        return self._all[self._ids[index]]

    def lists_categories(self) -> list[bool]:
        lengths: Any = [self._table.lengths(key) for key in _NO_CATEGORIES]
        return np.any(lengths, axis=0)[self._ids.start : self._ids.stop].tolist()

    def _parts(self, read: Any, key: str, optional: bool) -> list[NDArray[Any]]:
        return [self._table.joined(key, self._ids)]


def _read_batch(batch: _Batch, columns: _Columns, n_features: int) -> Iterator[Tree]:
    is_vector = columns.leaf_size > 1
    left, right = columns.integers("left_children"), columns.integers("right_children")
    features, conditions = columns.integers("split_indices"), columns.floats("split_conditions")
    pruned = (features == _UNUSED) & (batch.ids > 0)
    left[pruned] = NO_CHILD
    is_split = left != NO_CHILD
    is_categorical = is_split & (columns.integers("split_type", optional=True) != 0)
    if not is_vector:
        batch.refuse(~is_split & ~pruned & (right != NO_CHILD), "has a right child but no left")
    _check_links(batch, left, right, columns.integers("parents"), pruned)
    batch.refuse(
        is_split & ((features < 0) | (features >= n_features)),
        f"splits on feature {{}}, out of range in a model of {n_features} features",
        features,
    )
    is_numerical = is_split & ~is_categorical
    batch.refuse(is_numerical & np.isnan(conditions), "has NaN for its threshold")

    nodes = np.zeros(len(left), NODE)
    nodes["left"], nodes["right"] = left, np.where(is_split, right, NO_CHILD)
    nodes["feature"] = features * is_split
    nodes["threshold"] = np.where(is_numerical, conditions, 0)
    nodes["default_left"] = is_split & (columns.integers("default_left") != 0)
    nodes["pruned"] = pruned
    # Before 3.2, XGBoost kept no statistics for trees with vector leaves.
    nodes["gain"] = columns.floats("loss_changes", optional=is_vector)
    nodes["cover"] = covers = columns.floats("sum_hessian", optional=is_vector)
    batch.refuse(np.isnan(covers), "has NaN for its sum of hessians")

    base_weights, is_leaf = columns.base_weights(), ~is_split & ~pruned
    if is_vector:
        values = _vector_leaves(batch, columns, is_leaf, right, base_weights)
    else:
        values = np.where(is_leaf, conditions, 0)[:, None]
    if not np.isfinite(values).all():
        batch.refuse(~np.isfinite(values).all(axis=1), "has a leaf value that is not finite")

    has_categories = np.logical_or.reduceat(is_categorical, batch.starts[:-1])
    needs_codes = (has_categories | columns.lists_categories()).tolist()
    for index, span in enumerate(batch.spans()):
        codes = _NO_CODES
        if needs_codes[index]:
            codes = _read_codes(columns.section(index), is_categorical[span], nodes[span])
        yield Tree(nodes[span], values[span], base_weights[span], codes)


def _check_links(batch: _Batch, left: Longs, right: Longs, parents: Longs, pruned: Flags) -> None:
    is_split = left != NO_CHILD
    for side, children in ("left", left), ("right", right):
        out_of_range = is_split & ((children < 0) | (children >= batch.sizes))
        batch.refuse(out_of_range, f"has {side} child {{}}, which is out of range", children)
        points_back = is_split & (children <= batch.ids)
        problem = f"has {side} child {{}}: a child must follow its parent, or there may be a cycle"
        batch.refuse(points_back, problem, children)
    splits = np.flatnonzero(is_split)
    linked = np.concatenate([(batch.offsets + children)[splits] for children in (left, right)])
    n_links = np.bincount(linked, minlength=len(left))
    is_child = (batch.ids > 0) & ~pruned
    batch.refuse(n_links > 1, "is a child {} times over", n_links)
    batch.refuse(pruned & (n_links > 0), "is marked as deleted, yet is the child of a split")
    batch.refuse(is_child & (n_links == 0), "cannot be reached from the root")
    disagrees = is_child & (parents != batch.parents(left, right))
    batch.refuse(disagrees, "names {} as its parent, but is not a child of that node", parents)


def _vector_leaves(
    batch: _Batch, columns: _Columns, is_leaf: Flags, rows: Longs, base_weights: Floats
) -> Floats:
    values = np.where(is_leaf[:, None], base_weights, 0)  # where they were before XGBoost 3.2
    for section, span in zip(columns.sections, batch.spans(), strict=True):
        if "leaf_weights" in section:
            leaf_rows = rows[span][is_leaf[span]]
            table = section.finite_floats("leaf_weights")
            n_rows, n_spare = divmod(len(table), columns.leaf_size)
            if n_spare or not np.array_equal(np.sort(leaf_rows), np.arange(n_rows)):
                raise section.fault("leaf_weights", "does not hold a whole row for each leaf")
            values[span][is_leaf[span]] = table.reshape(n_rows, -1)[leaf_rows]
    return values


def _lists_categories(section: Section) -> bool:
    try:
        return any(len(section.fields.get(key, ())) for key in _NO_CATEGORIES)
    except TypeError:  # reading them will name the fault
        return True


def _read_codes(section: Section, is_categorical: Flags, nodes_out: Records) -> Ints:
    """Return a tree's category codes, and point its categorical splits at theirs."""
    ids = section.integers("categories_nodes").astype(np.int64)
    sizes = section.integers("categories_sizes", len(ids)).astype(np.int64)
    starts = section.integers("categories_segments", len(ids)).astype(np.int64)
    codes = section.integers("categories").astype(np.int64)
    in_order = (np.diff(ids, prepend=-1, append=len(nodes_out)) > 0).all()
    in_range = ((ids >= 0) & (ids < len(nodes_out))).all()
    if not (in_order and in_range) or is_categorical[ids].sum() != is_categorical.sum():
        raise section.fault("categories_nodes", "must list the categorical splits in order")
    if (~is_categorical[ids] & (nodes_out["left"][ids] != NO_CHILD)).any():
        raise section.fault("categories_nodes", "lists a split that split_type calls numerical")
    if ((sizes < 1) | (sizes > len(codes))).any() or sizes.sum() != len(codes):
        raise section.fault("categories_sizes", "must be positive and add up to the codes given")
    if (starts != np.cumsum(sizes) - sizes).any():
        raise section.fault("categories_segments", "disagrees with categories_sizes")
    if codes.min() < 0 or codes.max() >= MAX_CATEGORIES:
        raise section.fault("categories", f"holds a code outside [0, {MAX_CATEGORIES:,})")
    ascends = np.diff(codes, prepend=-1) > 0
    ascends[starts] = True
    if not ascends.all():
        raise section.fault("categories", "must ascend within each split")
    in_use = is_categorical[ids]  # a split that was pruned to a leaf stays listed
    nodes_out["category_start"][ids] = starts * in_use
    nodes_out["category_count"][ids] = sizes * in_use
    return codes.astype(np.int32) if in_use.any() else _NO_CODES


def read_terms(section: Section, tree: Tree, n_features: int) -> Tree:
    """Return the tree with the terms of its linear leaves."""
    terms = np.empty(len(section.integers("linear_leaf")), TERM)
    n_nodes, leaf_size = tree.values.shape
    for name, limit in ("leaf", n_nodes), ("output", leaf_size), ("feature", n_features):
        indices = section.integers(f"linear_{name}", len(terms))
        if ((indices < 0) | (indices >= limit)).any():
            raise section.fault(f"linear_{name}", f"holds a number outside [0, {limit:,})")
        terms[name] = indices
    for name in "centre", "slope":
        terms[name] = section.finite_floats(f"linear_{name}", len(terms))
    owners = tree.nodes[terms["leaf"]]
    if ((owners["left"] != NO_CHILD) | owners["pruned"]).any():
        raise section.fault("linear_leaf", "names a node that is not a leaf")
    steps = np.diff(terms["leaf"].astype(np.int64) * leaf_size + terms["output"])
    if (steps < 0).any():
        raise section.fault("linear_leaf", "must ascend, and linear_output within each leaf")
    return tree._replace(terms=terms)


def write_terms(tree: Tree) -> dict[str, NDArray[Any]]:
    return {f"linear_{name}": tree.terms[name].copy() for name in TERM.names or ()}


def write_trees(trees: list[Tree], n_features: int) -> list[dict[str, Any]]:
    shapes = [tree.values.shape for tree in trees]
    return [
        fields
        for ids in _batch_ranges(shapes)
        for fields in _write_batch(trees[ids.start : ids.stop], ids.start, n_features)
    ]


def _write_batch(trees: list[Tree], first_id: int, n_features: int) -> Iterator[dict[str, Any]]:
    batch = _Batch(first_id, [len(tree.nodes) for tree in trees])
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


def _node_columns(batch: _Batch, nodes: Records, values: Floats) -> dict[str, NDArray[Any]]:
    pruned = nodes["pruned"]
    is_split = (nodes["left"] != NO_CHILD) & ~pruned
    is_categorical = is_split & (nodes["category_count"] > 0)
    left = np.where(is_split, nodes["left"], NO_CHILD)
    right = np.where(is_split, nodes["right"], NO_CHILD)
    is_scalar = values.shape[1] == 1
    parents = batch.parents(left, right).clip(0)
    parents[batch.starts[:-1]] = _UNUSED if is_scalar else -1
    at_leaves = np.where(pruned, 0, values[:, 0]) if is_scalar else _NO_CONDITION
    at_splits = np.where(is_categorical, _NO_CONDITION, nodes["threshold"])
    return {
        "left_children": left,
        "right_children": right,
        "parents": parents,
        "split_indices": np.where(pruned, np.int32(_UNUSED), nodes["feature"] * is_split),
        "split_conditions": np.where(is_split, at_splits, at_leaves),
        "split_type": is_categorical.view(np.uint8),
        "default_left": (nodes["default_left"] & is_split | pruned).view(np.uint8),
        "loss_changes": nodes["gain"],
        "sum_hessian": nodes["cover"],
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
