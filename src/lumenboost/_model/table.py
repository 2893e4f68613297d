"""A forest as a table with one row for each split, and one for each output of each leaf."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._model.feature_map import PRESENCE, FeatureMap, MapPath, feature_map
from lumenboost._model.forest import Forest
from lumenboost._model.model import Model
from lumenboost._model.outline import Entry, outline

_DTYPES = {
    "Tree": "Int64",
    "Target": "Int64",
    "Node": "Int64",
    "ID": "string",
    "Feature": "string",
    "Split": "Float64",
    "Yes": "string",
    "No": "string",
    "Missing": "string",
    "Gain": "Float64",  # at a leaf, its value
    "Cover": "Float64",
    "Category": "object",
}


def trees_to_dataframe(model: Model, fmap: MapPath = "") -> Any:
    forest = model.booster
    if not isinstance(forest, Forest):
        raise XGBoostError("trees_to_dataframe needs trees, and a gblinear model has none.")
    try:
        import pandas as pd
    except ImportError as error:
        raise ImportError("trees_to_dataframe needs pandas: pip install pandas") from error
    features = feature_map(model.schema, fmap)
    if features.types and model.training.sparse:  # there, a flag is 1 or absent
        types = tuple(PRESENCE if kind == "i" else kind for kind in features.types)
        features = features._replace(types=types)
    rows = [
        row
        for index, (tree, output) in enumerate(zip(forest.trees, forest.tree_outputs, strict=True))
        for entry in sorted(outline(tree, features))
        for row in _rows(index, output, entry, features)
    ]
    columns = zip(*rows, strict=True) if rows else [()] * len(_DTYPES)
    table = {}
    for (name, dtype), cells in zip(_DTYPES.items(), columns, strict=True):
        table[name] = pd.Series(_shortest(cells) if dtype == "Float64" else cells, dtype=dtype)
    return pd.DataFrame(table)


def _rows(tree: int, output: int, entry: Entry, features: FeatureMap) -> Iterator[tuple[Any, ...]]:
    node, question = (entry.node, f"{tree}-{entry.node}"), entry.question
    if question is None:
        for target, value in enumerate(entry.values, output):
            yield (tree, target, *node, "Leaf", None, None, None, None, value, entry.cover, None)
        return
    if features.type(question.feature) in ("i", PRESENCE) and 0 < (question.threshold or 0) <= 1:
        # Unlike a dump, the table can ask "is it set?" and still say where missing values go.
        question = question._replace(yes=question.no, no=question.yes, threshold=None)
    owner = output if len(entry.values) == 1 else None
    test = question.name, question.threshold
    children = (f"{tree}-{child}" for child in (question.yes, question.no, question.missing))
    yield (tree, owner, *node, *test, *children, entry.gain, entry.cover, question.codes)


def _shortest(values: tuple[float | None, ...]) -> Any:
    """Widen float32 values by their shortest digits, so that 0.1 shows as 0.1."""
    return np.array(values, np.float32).astype(str).astype(np.float64)
