"""Trees in XGBoost's layouts for reading: text, JSON, Graphviz source, and a table of nodes."""

import io
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._export.outline import (
    PRESENCE,
    Entry,
    FeatureMap,
    MapPath,
    Question,
    feature_map,
    formulas,
    outline,
)
from lumenboost._model.forest import Forest
from lumenboost._model.model import LinearModel, Model
from lumenboost._paths import accessing
from lumenboost._runtime.files import write_atomically

# A name must not break its line, in any of the ways that `str.splitlines` knows.
_VISIBLE = {code: repr(chr(code))[1:-1] for code in (*range(32), 0x85, 0x2028, 0x2029)}
# A text dump escapes a name as a JSON string does.
_ESCAPED = {code: json.dumps(chr(code))[1:-1] for code in (*_VISIBLE, *b'"\\')}
_BLUE, _RED = "#0000FF", "#FF0000"


class DotStyle(NamedTuple):
    """Graphviz attributes. With neither colour set, blue marks the way of missing values."""

    graph_attrs: Mapping[str, Any] = {}
    condition_node_params: Mapping[str, Any] = {}
    leaf_node_params: Mapping[str, Any] = {}
    yes_color: str | None = None
    no_color: str | None = None


def dump(
    model: Model, fmap: MapPath = "", with_stats: bool = False, dump_format: str = "text"
) -> list[str]:
    """Return one string for each tree, or a single one for a linear model."""
    format_tree = _formatter(dump_format)
    features = feature_map(model.schema, fmap)
    if isinstance(model.booster, LinearModel):
        return [_linear(model.booster, dump_format)]
    return [format_tree(outline(tree, features), with_stats) for tree in model.booster.trees]


def write_dump(
    model: Model,
    fout: str | os.PathLike[str] | IO[Any],
    fmap: MapPath = "",
    with_stats: bool = False,
    dump_format: str = "text",
) -> None:
    """Write all trees to an open stream, or atomically to a file."""
    trees = dump(model, fmap, with_stats, dump_format)
    if dump_format == "json":
        text = "[\n" + ",\n".join(trees) + "\n]"
    else:
        text = "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees))
    data = text.encode(errors="backslashreplace")
    if hasattr(fout, "write"):
        fout.write(data if isinstance(fout, io.RawIOBase | io.BufferedIOBase) else text)
        return
    with accessing(fout, "write the dump to") as path:
        write_atomically(path, data)


def _formatter(dump_format: str) -> Callable[[Iterable[Entry], bool], str]:
    match str(dump_format).partition(":"):
        case ("text", "", ""):
            return _text
        case ("json", "", ""):
            return _json
        case ("dot", _, options):
            return partial(dot, style=_parse_style(options or "{}"))
    raise XGBoostError(f"dump_format must be 'text', 'json' or 'dot', not {dump_format!r}.")


def _parse_style(options: str) -> DotStyle:
    try:
        fields = json.loads(options)
        return DotStyle(**fields.pop("edge", {}), **fields)
    except (ValueError, TypeError, AttributeError) as error:
        raise XGBoostError(f"The options after 'dot:' in dump_format are wrong: {error}.") from None


def _number(value: float) -> str:
    """Nine digits give back the same float32."""
    return f"{value:.9g}"


def _one_or_list(texts: list[str]) -> str:
    return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"


def _leaf(entry: Entry, escapes: Mapping[int, str]) -> str:
    return f"leaf={_one_or_list(formulas(entry, _number))}".translate(escapes)


def _condition(question: Question, escapes: Mapping[int, str]) -> str:
    name = question.name.translate(escapes)
    if question.codes is not None:
        return f"{name}:{{{','.join(map(str, question.codes))}}}"
    return name if question.threshold is None else f"{name}<{_number(question.threshold)}"


def _stats(entry: Entry, with_stats: bool) -> list[tuple[str, float]]:
    if not with_stats:
        return []
    return [("gain", entry.gain)] * bool(entry.children) + [("cover", entry.cover)]


def _routes(question: Question) -> list[tuple[str, int]]:
    routes = [("yes", question.yes), ("no", question.no)]
    return routes if question.is_indicator else [*routes, ("missing", question.missing)]


def _text(entries: Iterable[Entry], with_stats: bool) -> str:
    lines = []
    for entry in entries:
        if entry.question is None:
            line = _leaf(entry, _ESCAPED)
        else:
            routes = ",".join(f"{answer}={child}" for answer, child in _routes(entry.question))
            line = f"[{_condition(entry.question, _ESCAPED)}] {routes}"
        stats = "".join(f",{key}={_number(value)}" for key, value in _stats(entry, with_stats))
        lines.append("\t" * entry.depth + f"{entry.node}:{line}{stats}\n")
    return "".join(lines)


def _json_number(value: float) -> str:
    """JSON has no word for infinity, but its readers take an overflowing number for it."""
    return "null" if math.isnan(value) else _number(value).replace("inf", "1e999")


def _json(entries: Iterable[Entry], with_stats: bool) -> str:
    parts: list[str] = []
    depth = 0  # the number of "children" lists that are open
    for entry in entries:
        parts += _closing_brackets(depth, entry.depth)
        if entry.node:
            parts.append("\n" if parts[-1].endswith("[") else ", \n")
        stats = "".join(f', "{k}": {_json_number(v)}' for k, v in _stats(entry, with_stats))
        start = "  " * (entry.depth + 1) + f'{{ "nodeid": {entry.node}, '
        if entry.question is None:
            parts.append(f"{start}{_json_leaf(entry)} {stats}{' ' if stats else ''}}}")
        else:
            question = _json_question(entry.question)
            parts.append(f'{start}"depth": {entry.depth}, {question} {stats}, "children": [')
        depth = entry.depth + bool(entry.children)
    return "".join(parts + _closing_brackets(depth, 0))


def _closing_brackets(from_depth: int, to_depth: int) -> list[str]:
    return ["\n" + "  " * level + "]}" for level in range(from_depth, to_depth, -1)]


def _json_leaf(entry: Entry) -> str:
    """A linear leaf has no "leaf", so that no converter takes it for a constant."""
    values = _one_or_list(list(map(_json_number, entry.values)))
    if not entry.terms:
        return f'"leaf": {values}'
    terms = (
        f'{{ "output": {output}, "feature": {json.dumps(name, ensure_ascii=False)}, '
        f'"centre": {_number(centre)}, "slope": {_number(slope)} }}'
        for output, name, centre, slope in entry.terms
    )
    return f'"linear_leaf": {values}, "terms": [{", ".join(terms)}]'


def _json_question(question: Question) -> str:
    fields = [f'"split": {json.dumps(question.name, ensure_ascii=False)}']
    if question.codes is not None:
        fields.append(f'"split_condition": {question.codes}')
    elif question.threshold is not None:
        fields.append(f'"split_condition": {_json_number(question.threshold)}')
    return ", ".join(fields + [f'"{answer}": {child}' for answer, child in _routes(question)])


def dot(entries: Iterable[Entry], with_stats: bool, style: DotStyle) -> str:
    """Return Graphviz source, in which a feature's name is never read as markup."""
    lines = ["digraph {", "    graph [ rankdir=TB ]"]
    lines += [f"    graph [ {_attribute(*item)} ]" for item in style.graph_attrs.items()]
    for entry in entries:
        question = entry.question
        params = style.leaf_node_params if question is None else style.condition_node_params
        title = _leaf(entry, _VISIBLE) if question is None else _condition(question, _VISIBLE)
        stats = "".join(f"\n{key}={_number(value)}" for key, value in _stats(entry, with_stats))
        label = _plain_label(title, params.get("shape")) + stats
        attributes = "".join(f" {_attribute(*item)}" for item in params.items())
        lines += ["", f'    {entry.node} [ label="{label}"{attributes} ]']
        if question is not None:
            edges = (f"{child} [{_edge(question, child, style)}]" for child in entry.children)
            lines += [f"    {entry.node} -> {edge}" for edge in edges]
    return "\n".join([*lines, "}"])


def _plain_label(text: str, shape: str | None) -> str:
    """Graphviz expands backslash codes and HTML entities, and splits records into fields."""
    special = '\\"' + ("{}|<>" if shape in ("record", "Mrecord") else "")
    return "".join(f"\\{char}" if char in special else char for char in text).replace("&", "&amp;")


def _attribute(key: str, value: Any) -> str:
    """The caller's own attributes keep Graphviz's backslash codes, but cannot end their string."""
    quoted_key = key if key.isidentifier() else _quoted(key)
    return f"{quoted_key}={_quoted(str(value))}"


def _quoted(text: str) -> str:
    return '"{}"'.format(re.sub(r'(\\[^"])|["\\]', lambda m: m[1] or f"\\{m[0]}", text))


def _edge(question: Question, child: int, style: DotStyle) -> str:
    is_yes, is_missing = child == question.yes, child == question.missing
    if style.yes_color is None and style.no_color is None:
        color = _BLUE if is_missing else _RED
    else:
        color = (style.yes_color or _BLUE) if is_yes else (style.no_color or _RED)
    label = ("yes" if is_yes else "no") + (", missing" if is_missing else "")
    return f'label="{label}" color={_quoted(color)}'


def _linear(linear: LinearModel, dump_format: str) -> str:
    if dump_format.startswith("dot"):
        raise XGBoostError("A gblinear model has no trees to draw; dump it as 'text' or 'json'.")
    bias, weights = ([f"{x:g}" for x in part.ravel()] for part in (linear.bias, linear.weights))
    if dump_format == "text":
        return "\n".join(["bias:", *bias, "weight:", *weights, ""])
    first, second = (",\n".join(f"      {number}" for number in part) for part in (bias, weights))
    return f'  {{ "bias": [\n{first}\n    ],\n    "weight": [\n{second}\n    ]\n  }}'


_TABLE_DTYPES = {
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
    "Terms": "object",  # only in a model with linear leaves
}


def trees_to_dataframe(model: Model, fmap: MapPath = "") -> Any:
    """Return a table with one row for each split, and one for each output of each leaf."""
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
        for row in _table_rows(index, output, entry, features)
    ]
    columns = zip(*rows, strict=True) if rows else [()] * len(_TABLE_DTYPES)
    table = {}
    for (name, dtype), cells in zip(_TABLE_DTYPES.items(), columns, strict=True):
        table[name] = pd.Series(_shortest(cells) if dtype == "Float64" else cells, dtype=dtype)
    if not forest.has_linear_leaves:
        del table["Terms"]
    return pd.DataFrame(table)


def _table_rows(
    tree: int, output: int, entry: Entry, features: FeatureMap
) -> Iterator[tuple[Any, ...]]:
    node, question = (entry.node, f"{tree}-{entry.node}"), entry.question
    if question is None:
        for target, value in enumerate(entry.values, output):
            terms = [term[1:] for term in entry.terms if term.output == target - output]
            yield (tree, target, *node, "Leaf", *[None] * 4, value, entry.cover, None, terms)
        return
    if features.type(question.feature) in ("i", PRESENCE) and 0 < (question.threshold or 0) <= 1:
        # Unlike a dump, the table can ask "is it set?" and still say where missing values go.
        question = question._replace(yes=question.no, no=question.yes, threshold=None)
    owner = output if len(entry.values) == 1 else None
    test = question.name, question.threshold
    children = (f"{tree}-{child}" for child in (question.yes, question.no, question.missing))
    yield (tree, owner, *node, *test, *children, entry.gain, entry.cover, question.codes, None)


def _shortest(values: tuple[float | None, ...]) -> Any:
    """Widen float32 values by their shortest digits, so that 0.1 shows as 0.1."""
    return np.array(values, np.float32).astype(str).astype(np.float64)
