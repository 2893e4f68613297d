"""One regression tree, as growers make it and everything else reads it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lumenboost._types import Floats, Ints, Records

NO_CHILD = -1

NODE = np.dtype(
    [
        ("left", np.int32),  # NO_CHILD at a leaf
        ("right", np.int32),
        ("feature", np.int32),
        ("threshold", np.float32),  # a row goes left if its value is below this
        ("gain", np.float32),
        ("cover", np.float32),  # the sum of hessians
        ("category_start", np.int32),  # into Tree.categories
        ("category_count", np.int32),  # 0 at a numerical split
        ("default_left", np.bool_),  # where a missing value goes
        ("pruned", np.bool_),  # unreachable, and kept only so that node ids stay stable
    ],
    align=True,
)

# In a linear leaf, each term adds slope · (x − centre) to one of its values, unless x is missing.
TERM = np.dtype(
    [(name, np.int32) for name in ("leaf", "output", "feature")]
    + [("centre", np.float32), ("slope", np.float32)]  # the slope includes eta
)
_NO_TERMS = np.empty(0, TERM)


class Tree(NamedTuple):
    """Node 0 is the root. The arrays are C-contiguous and never change once the tree is made."""

    nodes: Records  # NODE[n_nodes]
    values: Floats  # [n_nodes, leaf_size]: what a leaf adds to the margin, eta included; else 0
    base_weights: Floats  # [n_nodes, leaf_size]: as XGBoost's files hold them
    categories: Ints  # for each categorical split, the ascending codes that go right
    terms: Records = _NO_TERMS  # TERM, by leaf and then by output


def has_terms(trees: Sequence[Tree]) -> bool:
    return any(len(tree.terms) for tree in trees)


def join_nodes(trees: Sequence[Tree]) -> Records:
    # Joined as bytes: NumPy would compare the dtypes, then copy field by field.
    return np.frombuffer(b"".join([tree.nodes.data for tree in trees]), NODE)
