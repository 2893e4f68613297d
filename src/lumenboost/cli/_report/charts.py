"""The report's charts. Each takes plain arrays and returns SVG, drawn on a small plotting surface.

Colours and type come from the page's stylesheet.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

import numpy as np
from numpy.typing import ArrayLike

from lumenboost._types import Doubles, Longs

_HEIGHT, _ROW_HEIGHT = 300, 26
_MOST_POINTS = 500
N_SHADES = 5

_WIDTH = 480
_LONGEST_LABEL = 22


def learning_curves(curves: Mapping[str, Sequence[float]], metric: str, chosen: int | None) -> str:
    """Draw one line for each set of rows, in the class of its name. Mark the `chosen` round."""
    scores = np.array(list(curves.values()), np.float64)
    rounds = np.arange(1, scores.shape[1] + 1)
    plot = _Plot(_HEIGHT)
    x, y = plot.x_axis([0, len(rounds)], "round"), plot.y_axis(scores, metric)
    if chosen is not None:
        plot.line(x([chosen, chosen]), [plot.top, plot.bottom], "guide")
    shown = np.unique(np.geomspace(1, len(rounds), _MOST_POINTS).round().astype(int)) - 1
    for name, values in zip(curves, scores, strict=True):
        draw = plot.line if len(rounds) > 1 else plot.dots
        draw(x(rounds[shown]), y(values[shown]), f"curve {name.replace(' ', '-')}")
    return plot.render(f"{metric} after each round")


def importance_bars(shares: Mapping[str, float], title: str) -> str:
    plot = _Plot(_ROW_HEIGHT * len(shares) + 50, _room_for(shares))
    percentages = 100 * np.array(list(shares.values()))
    x = plot.x_axis([0, 1.15 * percentages.max()], title)
    start = float(x(0))
    for y, percentage in zip(plot.row_labels(list(shares)), percentages, strict=True):
        end = float(x(percentage))
        plot.add("rect", x=start, y=y - 8, width=max(end - start, 1.0), height=16, class_="bar")
        plot.text(end + 5, y + 4, f"{percentage:.1f}%", "tick")
    return plot.render("Importance of each column")


def beeswarm(names: Sequence[str], effects: Doubles, shades: np.ndarray, title: str) -> str:
    """Draw `effects` [features, rows] as dots, in `shades` 0 to N_SHADES - 1, or -1 for none."""
    plot = _Plot(_ROW_HEIGHT * len(names) + 50, _room_for(names))
    x = plot.x_axis(np.append(effects, 0), title)
    plot.line(x([0, 0]), [plot.top, plot.bottom], "guide")
    random = np.random.default_rng(0)
    for middle, row, shade_of in zip(plot.row_labels(names), x(effects), shades, strict=True):
        # Dots spread up and down as far as their neighbourhood is crowded.
        _, cell, crowds = np.unique(row // 6, return_inverse=True, return_counts=True)
        spread = 0.38 * _ROW_HEIGHT * np.sqrt((crowds[cell] - 1) / crowds.max())
        ys = middle + spread * random.uniform(-1, 1, len(row))
        for shade in np.unique(shade_of):
            plot.dots(row[shade_of == shade], ys[shade_of == shade], f"dots shade{shade}")
    return plot.render("SHAP values of each column")


def agreement(predicted: Doubles, actual: Doubles, titles: tuple[str, str], joined: bool) -> str:
    """Draw actual against predicted values, over the diagonal where they would be equal."""
    plot = _Plot(_HEIGHT)
    both = np.concatenate([predicted, actual])
    x, y = plot.x_axis(both, titles[0]), plot.y_axis(both, titles[1])
    plot.line(x(x.limits), y(x.limits), "guide")
    if joined:
        plot.line(x(predicted), y(actual), "curve held-out")
    plot.dots(x(predicted), y(actual), "dots marks" if joined else "dots cloud")
    return plot.render(f"{titles[1]} against {titles[0]}")


def residuals(predicted: Doubles, actual: Doubles, title: str) -> str:
    plot = _Plot(_HEIGHT)
    errors = actual - predicted
    x, y = plot.x_axis(predicted, title), plot.y_axis(np.append(errors, 0), "actual − predicted")
    plot.line([plot.left, plot.right], y([0, 0]), "guide")
    plot.dots(x(predicted), y(errors), "dots cloud")
    return plot.render("Residuals against predictions")


def confusion(names: Sequence[str], counts: Longs, totals: Longs) -> str:
    """Draw `counts` [actual, predicted], each shaded by its share of its actual class's total."""
    plot = _Plot(_HEIGHT, _room_for(names))
    width, height = (plot.right - plot.left) / len(names), (plot.bottom - plot.top) / len(names)
    middles = plot.row_labels(names)
    for column, name in enumerate(names):
        x = plot.left + width * (column + 0.5)
        plot.text(x, plot.bottom + 15, name, "middle", longest=int(width / 7))
        for y, count, total in zip(middles, counts[:, column], totals, strict=True):
            share = count / max(total, 1)
            box = {"x": x - width / 2 + 1, "y": y - height / 2 + 1, "class_": "bar"}
            opacity = f"{0.05 + 0.55 * share:.2f}"
            plot.add("rect", "", width=width - 2, height=height - 2, opacity=opacity, **box)
            plot.text(
                x, y + 4, f"{count:,} ({share:.0%})" if width > 90 else f"{count:,}", "middle"
            )
    plot.text((plot.left + plot.right) / 2, _HEIGHT - 6, "predicted", "middle")
    return plot.render("Rows by actual and predicted class")


def relevance_by_position(means: Doubles, title: str) -> str:
    plot = _Plot(_HEIGHT)
    positions = np.arange(1, len(means) + 1)
    x, y = plot.x_axis([0, len(means)], "position"), plot.y_axis(np.append(means, 0), title)
    plot.line(x(positions), y(means), "curve held-out")
    plot.dots(x(positions), y(means), "dots marks")
    return plot.render("Mean relevance at each position")


def element(tag: str, content: str = "", **attributes: object) -> str:
    """Return an element around `content`, which is markup. `class_` is class, `aria_x` aria-x."""
    pairs = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_attribute(value)}"'
        for name, value in attributes.items()
    )
    return f"<{tag}{pairs}>{content}</{tag}>"


def _attribute(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else escape(str(value))


class Axis:
    """Maps values to pixels, between limits a little wider than the values."""

    def __init__(self, values: ArrayLike, pixels: tuple[float, float]) -> None:
        finite = np.asarray(values, np.float64)
        finite = finite[np.isfinite(finite)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
        padding = 0.03 * (high - low) or 0.5 * (abs(low) or 1)
        self.limits = (float(low - padding), float(high + padding))
        self.pixels = pixels

    def __call__(self, values: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(values, np.float64), self.limits, self.pixels)

    def ticks(self) -> list[tuple[float, str]]:
        """Return the pixel and label of about five round values."""
        low, high = self.limits
        power = 10 ** math.floor(math.log10((high - low) / 7))
        step = next(power * m for m in (1, 2, 5, 10) if power * m >= (high - low) / 7)
        values = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return [(float(self(value)), _tick_label(value, step)) for value in values]


def _tick_label(value: float, step: float) -> str:
    if value <= 0:
        return f"−{_tick_label(-value, step)}" if value else "0"
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if size <= step < size * 1e3:
            return f"{value / size:.6g}{suffix}"
    return f"{value:.6g}"


class _Plot:
    def __init__(self, height: int, left: int = 58) -> None:
        self.height, self.left, self.right = height, left, _WIDTH - 10
        self.top, self.bottom = 8, height - 42
        self._parts: list[str] = []

    def x_axis(self, values: ArrayLike, title: str) -> Axis:
        axis = Axis(values, (self.left, self.right))
        for x, label in axis.ticks():
            self.line([x, x], [self.top, self.bottom], "grid")
            self.text(x, self.bottom + 15, label, "tick middle")
        self.text((self.left + self.right) / 2, self.height - 6, title, "middle", longest=60)
        return axis

    def y_axis(self, values: ArrayLike, title: str) -> Axis:
        axis = Axis(values, (self.bottom, self.top))
        for y, label in axis.ticks():
            self.line([self.left, self.right], [y, y], "grid")
            self.text(self.left - 6, y + 4, label, "tick end")
        turn = f"translate(12 {(self.top + self.bottom) / 2}) rotate(-90)"
        self.add("text", escape(_shortened(title, 40)), transform=turn, class_="middle")
        return axis

    def row_labels(self, labels: Sequence[str]) -> list[float]:
        """Label one row for each of `labels`, from the top. Return the rows' middles."""
        pitch = (self.bottom - self.top) / len(labels)
        middles = [self.top + pitch * (row + 0.5) for row in range(len(labels))]
        for y, label in zip(middles, labels, strict=True):
            self.text(self.left - 8, y + 4, label, "end")
        return middles

    def add(self, tag: str, content: str = "", **attributes: object) -> None:
        self._parts.append(element(tag, content, **attributes))

    def text(
        self, x: float, y: float, text: str, style: str, longest: int = _LONGEST_LABEL
    ) -> None:
        shown = _shortened(text, longest)
        tooltip = "" if shown == text else element("title", escape(text))
        self.add("text", escape(shown) + tooltip, x=float(x), y=float(y), class_=style)

    def line(self, xs: Iterable[float], ys: Iterable[float], style: str) -> None:
        self.add("polyline", points=" ".join(_points(xs, ys)), class_=style)

    def dots(self, xs: Iterable[float], ys: Iterable[float], style: str) -> None:
        # Lines of no length with round ends: a third of the size of as many circles.
        self.add("path", d="".join(f"M{point}h0" for point in _points(xs, ys)), class_=style)

    def render(self, description: str) -> str:
        box = f"0 0 {_WIDTH} {self.height}"
        return element("svg", "".join(self._parts), viewBox=box, role="img", aria_label=description)


def _room_for(labels: Iterable[str]) -> int:
    """Return about the width in pixels that row labels need."""
    return 16 + 7 * min(max(map(len, labels)), _LONGEST_LABEL)


def _points(xs: Iterable[float], ys: Iterable[float]) -> list[str]:
    return [f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True) if math.isfinite(x + y)]


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"
