"""All of a program's trees as flat arrays, which the Python and the C forms walk alike.

The walk reads *slots*: 0 is always NaN, and feature i is in 2i + 1, and again in 2i + 2 with +inf
for missing. A row goes to `children[node] + (slots[slot[node]] >= numbers[node])`. So a split picks
its side for missing values by its slot, and a leaf, which reads slot 0, leads to itself.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lumenboost._export.program import Program


class TreeArrays(NamedTuple):
    spans: dict[int, tuple[int, int]]  # for each step, its first tree and one past its last
    roots: list[int]
    depths: list[int]
    slots: list[int]
    numbers: list[np.float32]  # a split's threshold, or a leaf's value
    children: list[int]
    run_ends: dict[int, list[float]]  # as in `Nodes`, with +inf last if missing goes right
    terms: dict[int, list[tuple[int, float, float]]]  # (slot, centre, slope)


def tree_arrays(program: Program) -> TreeArrays:
    out = TreeArrays({}, [], [], [], [], [], {}, {})
    for step, nodes in program.details("trees").items():
        first, is_leaf = len(out.slots), nodes.is_leaf
        out.spans[step] = len(out.roots), len(out.roots) + len(nodes.roots)
        out.roots.extend((nodes.roots + first).tolist())
        out.depths.extend(nodes.depths.tolist())
        slots = 2 * nodes.features + 1 + nodes.is_missing_right
        out.slots.extend(np.where(is_leaf, 0, slots).tolist())
        out.numbers.extend(np.where(is_leaf, nodes.values, nodes.thresholds))
        out.children.extend((np.where(is_leaf, np.arange(len(slots)), nodes.left) + first).tolist())
        for node, ends in nodes.run_ends.items():
            out.run_ends[first + node] = ends + [math.inf] * int(nodes.is_missing_right[node])
        for node, terms in nodes.terms.items():
            out.terms[first + node] = [(2 * feature + 1, *rest) for feature, *rest in terms]
    return out


def wrapped(items: Iterable[object], per_line: int = 8) -> str:
    """Return the items' texts with commas, on indented lines."""
    texts = list(map(str, items))
    lines = (", ".join(texts[i : i + per_line]) for i in range(0, len(texts), per_line))
    return "".join(f"\n    {line}," for line in lines) + "\n"
