"""The report's charts. Each takes plain arrays and returns SVG."""

from collections.abc import Mapping, Sequence

import numpy as np

from lumenboost._types import Doubles, Longs
from lumenboost.cli._report.svg import Plot, room_for

_HEIGHT, _ROW_HEIGHT = 300, 26
_MOST_POINTS = 500
N_SHADES = 5


def learning_curves(curves: Mapping[str, Sequence[float]], metric: str, chosen: int | None) -> str:
    """Draw one line for each set of rows, in the class of its name. Mark the `chosen` round."""
    scores = np.array(list(curves.values()), np.float64)
    rounds = np.arange(1, scores.shape[1] + 1)
    plot = Plot(_HEIGHT)
    x, y = plot.x_axis([0, len(rounds)], "round"), plot.y_axis(scores, metric)
    if chosen is not None:
        plot.line(x([chosen, chosen]), [plot.top, plot.bottom], "guide")
    shown = np.unique(np.geomspace(1, len(rounds), _MOST_POINTS).round().astype(int)) - 1
    for name, values in zip(curves, scores, strict=True):
        draw = plot.line if len(rounds) > 1 else plot.dots
        draw(x(rounds[shown]), y(values[shown]), f"curve {name.replace(' ', '-')}")
    return plot.render(f"{metric} after each round")


def importance_bars(shares: Mapping[str, float], title: str) -> str:
    plot = Plot(_ROW_HEIGHT * len(shares) + 50, room_for(shares))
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
    plot = Plot(_ROW_HEIGHT * len(names) + 50, room_for(names))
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
    plot = Plot(_HEIGHT)
    both = np.concatenate([predicted, actual])
    x, y = plot.x_axis(both, titles[0]), plot.y_axis(both, titles[1])
    plot.line(x(x.limits), y(x.limits), "guide")
    if joined:
        plot.line(x(predicted), y(actual), "curve held-out")
    plot.dots(x(predicted), y(actual), "dots marks" if joined else "dots cloud")
    return plot.render(f"{titles[1]} against {titles[0]}")


def residuals(predicted: Doubles, actual: Doubles, title: str) -> str:
    plot = Plot(_HEIGHT)
    errors = actual - predicted
    x, y = plot.x_axis(predicted, title), plot.y_axis(np.append(errors, 0), "actual − predicted")
    plot.line([plot.left, plot.right], y([0, 0]), "guide")
    plot.dots(x(predicted), y(errors), "dots cloud")
    return plot.render("Residuals against predictions")


def confusion(names: Sequence[str], counts: Longs, totals: Longs) -> str:
    """Draw `counts` [actual, predicted], each shaded by its share of its actual class's total."""
    plot = Plot(_HEIGHT, room_for(names))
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
    plot = Plot(_HEIGHT)
    positions = np.arange(1, len(means) + 1)
    x, y = plot.x_axis([0, len(means)], "position"), plot.y_axis(np.append(means, 0), title)
    plot.line(x(positions), y(means), "curve held-out")
    plot.dots(x(positions), y(means), "dots marks")
    return plot.render("Mean relevance at each position")
