"""A tree laid out and drawn as matplotlib artists. Importing this imports matplotlib.

"Across" runs along a level, and "down" from root to leaves. One data unit is a point at full size.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, Patch, PathPatch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from lumenboost._export.dumps import DotStyle
from lumenboost._export.outline import Entry
from lumenboost._types import Doubles
from lumenboost.plotting import _style

_Pair = tuple[float, float]

_FONT_SIZE, _EDGE_FONT_SIZE, _LINE_HEIGHT = 10.0, 8.0, 12.5
_PADDING = np.array([14.0, 7.0])
_LARGEST_FIGURE = 40.0  # inches; beyond this the drawing shrinks
_INK, _SPLIT_FILL = "#1f2328", "#f3f4f6"
_LEAF_FILLS = LinearSegmentedColormap.from_list("leaves", ["#86b6e6", "#ffffff", "#f0998f"])
# The unit vectors "across" and "down", as x and y.
_AXES = {
    "TB": [[1, 0], [0, -1]],
    "BT": [[1, 0], [0, 1]],
    "LR": [[0, -1], [1, 0]],
    "RL": [[0, -1], [-1, 0]],
}


class _ScaledText(Text):
    """Text whose size is in data units, so that it fits its box at any figure size or zoom."""

    def __init__(self, position: Doubles, text: str, size: float, **properties: Any) -> None:
        x, y = position
        super().__init__(x, y, text, fontsize=size, **properties, **_style.PLAIN_TEXT)
        self.size_in_data = size
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        (low, _), (high, _) = self.get_transform().transform([(0, 0), (self.size_in_data, 0)])
        size = (high - low) / renderer.points_to_pixels(1)
        if size >= 1:  # matplotlib has no smaller font
            self.get_fontproperties().set_size(size)
            super().draw(renderer)


def draw_tree(
    ax: Any, entries: Sequence[Entry], labels: Mapping[int, str], direction: str, style: DotStyle
) -> Any:
    axes = np.array(_AXES[direction], np.float64)
    sizes = {node: _box_size(label) for node, label in labels.items()}
    centres = _centres(entries, sizes, axes)
    low = np.min([centres[node] - sizes[node] / 2 for node in sizes], axis=0) - 22
    high = np.max([centres[node] + sizes[node] / 2 for node in sizes], axis=0) + 22
    inches = (high - low) / 72
    inches = inches * min(1.0, _LARGEST_FIGURE / inches.max()) + (0.3, 0.6)
    ax = _style.axes_or_new(ax, *inches)

    largest = max(abs(value) for entry in entries for value in entry.values) or 1.0
    patches: list[Patch] = []
    for entry in entries:
        centre, size = centres[entry.node], sizes[entry.node]
        colors = _node_colors(entry, largest, style)
        patches.append(_box(centre, size, colors))
        centred = {"ha": "center", "va": "center", "color": colors["fontcolor"]}
        ax.add_artist(_ScaledText(centre, labels[entry.node], _FONT_SIZE, **centred))
        for child in entry.children:
            start = centre + axes[1] * size / 2
            end = centres[child] - axes[1] * sizes[child] / 2
            patches.append(_edge(ax, entry, child, np.array([start, end]), axes, style))
    ax.add_collection(PatchCollection(patches, match_original=True))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    return ax


def _box_size(label: str) -> Doubles:
    font, lines = FontProperties(size=_FONT_SIZE), label.split("\n")
    width = max(text_to_path.get_text_width_height_descent(x, font, False)[0] for x in lines)
    return np.array([width, _LINE_HEIGHT * len(lines)]) + _PADDING


def _centres(
    entries: Sequence[Entry], sizes: Mapping[int, Doubles], axes: Doubles
) -> dict[int, Doubles]:
    """Return each node's centre, as x and y."""
    is_upright = bool(axes[0, 0])
    turned: dict[int, _Pair] = {  # as (across, down)
        node: (max(width, 48.0), height) if is_upright else (height, width)
        for node, (width, height) in sizes.items()
    }
    gap_across, gap_down = (10.0, 46.0) if is_upright else (5.0, 84.0)
    spreads = _spreads(entries, turned, gap_across)
    thickness = [0.0] * (max(entry.depth for entry in entries) + 1)
    for entry in entries:
        thickness[entry.depth] = max(thickness[entry.depth], turned[entry.node][1])
    level_starts = list(accumulate((each + gap_down for each in thickness), initial=0.0))
    across, centres = {0: 0.0}, {}
    for entry in entries:
        node = entry.node
        down = level_starts[entry.depth] + turned[node][1] / 2
        centres[node] = np.array([across[node], down]) @ axes
        for child, side in zip(_yes_first(entry), (-1, 1), strict=False):
            across[child] = across[node] + side * spreads[node]
    return centres


def _yes_first(entry: Entry) -> tuple[int, ...]:
    return () if entry.question is None else (entry.question.yes, entry.question.no)


def _spreads(entries: Sequence[Entry], sizes: Mapping[int, _Pair], gap: float) -> dict[int, float]:
    """Return how far each split's children lie to either side of it.

    A subtree's outline is its lowest and highest position on each level. Two siblings are pushed
    together until their outlines are `gap` apart on some level (Reingold and Tilford's method).
    """
    outlines: dict[int, list[_Pair]] = {}
    spreads = {}
    for entry in reversed(entries):
        half = sizes[entry.node][0] / 2
        outline = [(-half, half)]
        if entry.children:
            left, right = (outlines.pop(child) for child in _yes_first(entry))
            overlap = max(a[1] - b[0] for a, b in zip(left, right, strict=False))
            spread = spreads[entry.node] = (overlap + gap) / 2
            left = [(low - spread, high - spread) for low, high in left]
            right = [(low + spread, high + spread) for low, high in right]
            outline += [(a[0], b[1]) for a, b in zip(left, right, strict=False)]
            outline += left[len(right) :] + right[len(left) :]
        outlines[entry.node] = outline
    return spreads


def _node_colors(entry: Entry, largest: float, style: DotStyle) -> dict[str, Any]:
    colors = {"fillcolor": _SPLIT_FILL, "color": _style.GREY, "fontcolor": _INK}
    if entry.children:
        return {**colors, **style.condition_node_params}
    shade = entry.values[0] / largest if len(entry.values) == 1 else 0.0
    return {**colors, "fillcolor": _LEAF_FILLS(0.5 + shade / 2), **style.leaf_node_params}


def _box(centre: Doubles, size: Doubles, colors: Mapping[str, Any]) -> FancyBboxPatch:
    (x, y), (width, height) = centre - size / 2, size
    paint = {"facecolor": colors["fillcolor"], "edgecolor": colors["color"], "linewidth": 0.7}
    return FancyBboxPatch((x, y), width, height, "round,pad=0,rounding_size=4", **paint)


def _edge(
    ax: Any, entry: Entry, child: int, ends: Doubles, axes: Doubles, style: DotStyle
) -> PathPatch:
    """Label the edge to `child`, and return its line: down, across, and down again."""
    assert entry.question is not None
    is_yes = child == entry.question.yes
    color = (style.yes_color if is_yes else style.no_color) or _style.GREY
    (start_across, _), (end_across, end_down) = ends @ axes.T
    is_upright = bool(axes[0, 0])
    turn = end_down - (30 if is_upright else 68)
    corners = np.array([[start_across, turn], [end_across, turn]]) @ axes
    words = ["yes" if is_yes else "no"] + ["missing"] * (child == entry.question.missing)
    # The words go beside the last stretch, facing the sibling, where no cousin's words can be.
    side = np.sign(start_across - end_across)
    position = np.array([end_across + 2.5 * side, (turn + end_down) / 2]) @ axes
    if is_upright:
        text, place = ",\n".join(words), {"ha": "left" if side > 0 else "right", "va": "center"}
    else:
        text, place = ", ".join(words), {"ha": "center", "va": "top" if side > 0 else "bottom"}
    ax.add_artist(_ScaledText(position, text, _EDGE_FONT_SIZE, alpha=0.75, **place))
    return PathPatch(Path([ends[0], *corners, ends[1]]), fill=False, color=color, linewidth=0.9)
