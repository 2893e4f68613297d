"""A tree as people read it: named features, and at each split a question with a yes and a no.

Dumps, tables and pictures all start from here, so that they tell the same story. Features are shown
under the model's own names and types, or under those of a *feature map* file.
"""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lumenboost._data.tables.schema import FEATURE_TYPES, Schema
from lumenboost._errors import XGBoostError
from lumenboost._model.tree import NO_CHILD, Tree
from lumenboost._paths import accessing

MapPath = str | os.PathLike[str] | None

# A map file's "i": a feature that is 1 or absent. A schema's "i" is a boolean column, whose
# False is a value like any other.
PRESENCE = "presence"


class FeatureMap(NamedTuple):
    names: tuple[str, ...] | None
    types: tuple[str, ...] | None

    def name(self, feature: int) -> str:
        return f"f{feature}" if self.names is None else self.names[feature]

    def type(self, feature: int) -> str:
        return "q" if self.types is None else self.types[feature]


def feature_map(schema: Schema, fmap: MapPath = "") -> FeatureMap:
    """Read `fmap`, whose lines give an index, a name and a type. Without one, use the schema."""
    if not fmap:
        return FeatureMap(schema.names, schema.types)
    with accessing(fmap, "read the feature map") as path:
        lines = path.read_bytes().decode("utf-8-sig", errors="replace").split("\n")
    names: list[str] = []
    types: list[str] = []
    for number, line in enumerate(lines, 1):
        words = line.split()
        if not words:
            continue
        if len(words) < 3 or words[0] != str(len(names)) or words[-1] not in FEATURE_TYPES:
            raise XGBoostError(
                f"Line {number} of the feature map {str(path)!r} must hold the index {len(names)},"
                f" a name and a type ({', '.join(FEATURE_TYPES)}), but is {line!r:.80}."
            )
        names.append(line.strip().removeprefix(words[0]).removesuffix(words[-1]).strip())
        types.append(PRESENCE if words[-1] == "i" else words[-1])
    if len(names) != schema.n_features:
        raise XGBoostError(
            f"The feature map {str(path)!r} lists {len(names)} features,"
            f" but the model has {schema.n_features}."
        )
    return FeatureMap(schema.with_names(names).names, tuple(types))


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


class Term(NamedTuple):
    """Part of a linear leaf: slope · (the feature − centre), added to one of its values."""

    output: int
    name: str
    centre: float
    slope: float


class Entry(NamedTuple):
    node: int
    depth: int
    children: tuple[int, ...]  # left, then right; empty at a leaf
    question: Question | None  # None at a leaf
    values: list[float]
    gain: float
    cover: float
    terms: Sequence[Term] = ()


def outline(tree: Tree, features: FeatureMap) -> Iterator[Entry]:
    """Yield the nodes that can be reached, depth first and left first."""
    nodes, values = tree.nodes.tolist(), tree.values.tolist()
    terms = defaultdict(list)
    for leaf, output, feature, centre, slope in tree.terms.tolist():
        terms[leaf].append(Term(output, features.name(feature), centre, slope))
    stack = [(0, 0)]
    while stack:
        node, depth = stack.pop()
        left, right, feature, threshold, gain, cover, start, count, default_left, _ = nodes[node]
        if left == NO_CHILD:
            yield Entry(node, depth, (), None, values[node], gain, cover, terms[node])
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


def formulas(entry: Entry, number: Callable[[float], str], joint: str = "") -> list[str]:
    """Write each value of a leaf, with its terms: 0.5+2*(age-30)."""

    def signed(value: float) -> str:
        return ("-" if value < 0 else "+") + number(abs(value))

    texts = list(map(number, entry.values))
    for output, name, centre, slope in entry.terms:
        texts[output] += f"{joint}{signed(slope)}*({name}{signed(-centre)})"
    return texts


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
