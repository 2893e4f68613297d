"""One tree of a model, drawn with matplotlib or written for Graphviz."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from lumenboost._errors import XGBoostError, warn
from lumenboost._export.dumps import DotStyle, dot
from lumenboost._export.outline import Entry, feature_map, formulas, outline
from lumenboost._keywords import tolerates_positional
from lumenboost._model.forest import Forest
from lumenboost._model.model import Model
from lumenboost.plotting import _style
from lumenboost.plotting._style import checked_predictor

_DIRECTIONS = ("TB", "LR", "BT", "RL")
# With more leaves than this, a tree drawn downward is too wide for a page.
_MOST_LEAVES_DOWNWARD = 12
_NODE_COLORS = {"fillcolor", "color", "fontcolor"}


class _Chosen(NamedTuple):
    model: Model
    title: str
    entries: list[Entry]


@tolerates_positional
def to_graphviz(
    booster: Any,
    *,
    fmap: str | os.PathLike[str] = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: dict[str, Any] | None = None,
    leaf_node_params: dict[str, Any] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Return one tree as a `graphviz.Source`. Rendering that needs the Graphviz programs.

    Parameters
    ----------
    booster : Booster or estimator
    fmap : path, optional
        A feature map file, as for `Booster.get_dump`.
    num_trees : int, optional
        The deprecated name of `tree_idx`.
    rankdir : {"TB", "LR", "BT", "RL"}, optional
    yes_color, no_color : str, optional
        The colours of the two edges of each split. With neither, blue marks the edge that missing
        values take.
    condition_node_params, leaf_node_params : dict, optional
        Graphviz attributes of splits and of leaves, such as ``{"shape": "box"}``.
    with_stats : bool
        Add each node's gain and cover.
    tree_idx : int
        Counts trees, not rounds.
    **kwargs
        Graphviz attributes of the graph.
    """
    graphviz = _style.require("graphviz")
    chosen = _choose_tree(booster, fmap, num_trees, tree_idx)
    direction = {} if rankdir is None else {"rankdir": rankdir}
    graph = {**kwargs.pop("graph_attrs", {}), **direction, **kwargs}
    nodes = condition_node_params or {}, leaf_node_params or {}
    style = DotStyle(graph, *nodes, yes_color, no_color)
    return graphviz.Source(dot(chosen.entries, with_stats, style))


@tolerates_positional
def plot_tree(
    booster: Any,
    *,
    fmap: str | os.PathLike[str] = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: Any | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Draw one tree with matplotlib alone. Its text grows and shrinks with the figure.

    Categories and dates appear as they do in the data. A leaf shows what it adds to the margin,
    in red if that is positive and in blue if negative.

    Parameters
    ----------
    booster, fmap, num_trees, with_stats, tree_idx
        As for `to_graphviz`.
    rankdir : {"TB", "LR", "BT", "RL"}, optional
        By default a small tree grows from top to bottom, and a large one from left to right.
    ax : matplotlib Axes, optional
    **kwargs
        `yes_color` and `no_color`; and `condition_node_params` and `leaf_node_params`, with the
        keys "fillcolor", "color" and "fontcolor". Other Graphviz attributes give a warning.
    """
    _style.require("matplotlib")
    from lumenboost.plotting._tree_drawing import draw_tree

    model, title, entries = _choose_tree(booster, fmap, num_trees, tree_idx)
    if rankdir is None:
        n_leaves = sum(entry.question is None for entry in entries)
        rankdir = "TB" if n_leaves <= _MOST_LEAVES_DOWNWARD else "LR"
    if rankdir.upper() not in _DIRECTIONS:
        warn(f"rankdir must be one of {', '.join(_DIRECTIONS)}; drawing {rankdir!r} as TB.")
        rankdir = "TB"
    labels = {entry.node: _label(model, entry, with_stats) for entry in entries}
    ax = draw_tree(ax, entries, labels, rankdir.upper(), _colors(kwargs))
    ax.set_title(title)
    return ax


def _choose_tree(
    booster: Any, fmap: str | os.PathLike[str], num_trees: int | None, index: int
) -> _Chosen:
    if num_trees is not None:
        warn("num_trees is deprecated; use tree_idx.", FutureWarning)
        if index not in (0, num_trees):
            raise ValueError(f"num_trees is {num_trees} and tree_idx is {index}; give only one.")
        index = num_trees
    model = checked_predictor(booster, "booster").model
    forest = model.booster
    if not isinstance(forest, Forest):
        raise XGBoostError("A gblinear model has no trees to draw.")
    if not -len(forest.trees) <= index < len(forest.trees):
        raise IndexError(f"tree_idx is {index}, but the model has {len(forest.trees)} trees.")
    tree, title = forest.trees[index], f"Tree {index % len(forest.trees)}"
    if tree.values.shape[1] < model.n_outputs:
        title += f", output {forest.tree_outputs[index]}"
    if forest.tree_weights is not None:
        title += f", leaves times {_style.rounded(forest.tree_weights[index])}"
    return _Chosen(model, title, list(outline(tree, feature_map(model.schema, fmap))))


def _label(model: Model, entry: Entry, with_stats: bool) -> str:
    cover = f"cover {_style.rounded(entry.cover)}"
    if entry.terms:
        text, stats = ",\n".join(formulas(entry, _style.rounded, "\n")), cover
    elif entry.question is None:
        text, stats = ", ".join(_style.rounded(value, "+") for value in entry.values), cover
    else:
        text = _style.describe_question(model.schema, entry.question)
        stats = f"gain {_style.rounded(entry.gain)}, {cover}"
    return f"{text}\n{stats}" if with_stats else text


def _colors(options: dict[str, Any]) -> DotStyle:
    nodes: list[Mapping[str, Any]] = [
        options.pop(key, None) or {} for key in ("condition_node_params", "leaf_node_params")
    ]
    edges = options.pop("yes_color", None), options.pop("no_color", None)
    if unused := sorted({*options} | {*nodes[0], *nodes[1]} - _NODE_COLORS):
        warn(
            f"plot_tree does not use Graphviz, so these have no effect: {unused}. See to_graphviz."
        )
    return DotStyle({}, nodes[0], nodes[1], *edges)
