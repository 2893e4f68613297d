"""A tree as people read it: each split is a question, with a child for yes and one for no.

Dumps, tables and pictures all start from here, so that they tell the same story.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lumenboost._model.feature_map import PRESENCE, FeatureMap
from lumenboost._model.tree import NO_CHILD, Tree


class Question(NamedTuple):
    """Is the value below `threshold`? Is its code among `codes`? With neither: is it set?"""

    feature: int
    name: str
    yes: int
    no: int
    missing: int
    threshold: float | None = None
    codes: list[int] | None = None

    @property
    def is_indicator(self) -> bool:
        return self.threshold is None and self.codes is None


class Entry(NamedTuple):
    node: int
    depth: int
    children: tuple[int, ...]  # left, then right; empty at a leaf
    question: Question | None  # None at a leaf
    values: list[float]
    gain: float
    cover: float


def outline(tree: Tree, features: FeatureMap) -> Iterator[Entry]:
    """Yield the nodes that can be reached, depth first and left first."""
    nodes, values = tree.nodes.tolist(), tree.values.tolist()
    stack = [(0, 0)]
    while stack:
        node, depth = stack.pop()
        left, right, feature, threshold, gain, cover, start, count, default_left, _ = nodes[node]
        if left == NO_CHILD:
            yield Entry(node, depth, (), None, values[node], gain, cover)
            continue
        name, missing = features.name(feature), left if default_left else right
        if count:
            codes = tree.categories[start : start + count].tolist()
            question = Question(feature, name, right, left, missing, codes=codes)
        else:
            question = Question(feature, name, left, right, missing, threshold)
            question = _in_terms_of_type(question, threshold, features.type(feature))
        yield Entry(node, depth, (left, right), question, values[node], gain, cover)
        stack += (right, depth + 1), (left, depth + 1)


def _in_terms_of_type(question: Question, threshold: float, feature_type: str) -> Question:
    """Simplify "is it below the threshold?" for integers and flags, only where that stays true."""
    if feature_type == "int" and math.isfinite(threshold):
        return question._replace(threshold=math.ceil(threshold))
    if feature_type in ("i", PRESENCE):
        for_zero, for_one = (question.yes if value < threshold else question.no for value in (0, 1))
        # The short form has no place for missing values: it implies that they count as "no".
        if for_one != question.missing and (feature_type == PRESENCE or for_zero != for_one):
            return question._replace(yes=for_one, no=question.missing, threshold=None)
    return question
