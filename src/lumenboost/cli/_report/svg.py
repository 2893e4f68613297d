"""A small plotting surface that writes SVG. Colours and type come from the page's stylesheet."""

import math
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from numpy.typing import ArrayLike

WIDTH = 480
_LONGEST_LABEL = 22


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

    def __init__(self, values: ArrayLike, pixels: tuple[float, float], title: str) -> None:
        finite = np.asarray(values, np.float64)
        finite = finite[np.isfinite(finite)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
        padding = 0.03 * (high - low) or 0.5 * (abs(low) or 1)
        self.limits = (float(low - padding), float(high + padding))
        self.pixels, self.title = pixels, title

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


class Plot:
    def __init__(self, height: int, left: int = 58) -> None:
        self.height, self.left, self.right = height, left, WIDTH - 10
        self.top, self.bottom = 8, height - 42
        self._parts: list[str] = []

    def x_axis(self, values: ArrayLike, title: str) -> Axis:
        axis = Axis(values, (self.left, self.right), title)
        for x, label in axis.ticks():
            self.line([x, x], [self.top, self.bottom], "grid")
            self.text(x, self.bottom + 15, label, "tick middle")
        self.text((self.left + self.right) / 2, self.height - 6, title, "middle", longest=60)
        return axis

    def y_axis(self, values: ArrayLike, title: str) -> Axis:
        axis = Axis(values, (self.bottom, self.top), title)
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
        box = f"0 0 {WIDTH} {self.height}"
        return element("svg", "".join(self._parts), viewBox=box, role="img", aria_label=description)


def room_for(labels: Iterable[str]) -> int:
    """Return about the width in pixels that row labels need."""
    return 16 + 7 * min(max(map(len, labels)), _LONGEST_LABEL)


def _points(xs: Iterable[float], ys: Iterable[float]) -> list[str]:
    return [f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True) if math.isfinite(x + y)]


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"
