"""SHAP values of the user's rows, drawn over many rows and for one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.tables.features import DenseFeatures, Features, SparseFeatures
from lumenboost._data.tables.schema import Schema
from lumenboost._export.outline import feature_map
from lumenboost._types import Doubles, Floats, Longs
from lumenboost.core._booster import rows_of
from lumenboost.plotting import _style

_SWARM_BINS, _SWARM_HALF_HEIGHT = 80, 0.36


def plot_shap_summary(
    model: Any,
    data: Any,
    *,
    output: int = 0,
    max_num_features: int = 20,
    max_rows: int = 2000,
    ax: Any | None = None,
) -> Any:
    """Draw a dot for each row and feature: how far that value moved that row's margin.

    Features are ranked by their mean absolute SHAP value. A dot's colour is the rank of its value
    within the column, from blue to red; missing values and categories are grey.

    Parameters
    ----------
    model : Booster or estimator
        An estimator that stopped early is explained up to its best round, as it predicts.
    data : DMatrix, dataframe, array or sparse matrix
    output : int
        Which class or target to explain, if there are several.
    max_num_features : int
    max_rows : int
        Larger data is sampled down to this many rows, the same ones each time.
    ax : matplotlib Axes, optional
    """
    if max_rows < 1:
        raise ValueError(f"max_rows must be at least 1, not {max_rows}.")
    colors, random = _style.require("matplotlib.colors"), np.random.default_rng(0)
    explanation = _explain(
        model, data, output, lambda n: random.choice(n, min(n, max_rows), replace=False)
    )
    shown = explanation.largest(max_num_features)
    ax = _style.axes_or_new(ax, 7.5, _style.height_for_rows(len(shown), 0.38))
    scale = colors.LinearSegmentedColormap.from_list("rank", [_style.BLUE, "#b58fc7", _style.RED])
    scale = scale.with_extremes(bad=_style.GREY)
    ax.axvline(0, color=_style.GREY, linewidth=0.8, zorder=1)
    for level, feature in enumerate(shown):
        effects, ranks = explanation.contributions[:, feature], _ranks(explanation.values(feature))
        if explanation.schema.is_categorical[feature]:
            ranks[:] = np.nan
        # Thousands of dots as one bitmap keep a PDF or SVG small.
        dots = {"s": 9, "linewidths": 0, "alpha": 0.8, "rasterized": True, "zorder": 2}
        ax.scatter(effects, level + _swarm(effects), color=scale(ranks), **dots)
    _style.name_rows(ax, [_style.shorten(explanation.name(feature)) for feature in shown])
    _style.tidy(ax, "y")
    ax.spines["left"].set_visible(False)
    ax.set_ylim(-0.6, max(len(shown), 1) - 0.4)
    ax.set(title="SHAP values", xlabel=f"Effect on the {explanation.unit}")
    _add_color_bar(ax, scale)
    return ax


def _ranks(values: Floats) -> Doubles:
    """Spread values over [0, 1] by rank, so that outliers do not use up the colours."""
    present = ~np.isnan(values)
    _, slots, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    middles = np.cumsum(counts) - counts / 2
    ranks = np.full(len(values), np.nan)
    ranks[present] = (middles - middles[:1])[slots] / np.ptp(middles) if len(counts) > 1 else 0.5
    return ranks


def _swarm(effects: Doubles) -> Doubles:
    """Stack dots of nearly equal effect, alternately up and down, so that height shows density."""
    bins = ((effects - effects.min()) / (np.ptp(effects) or 1.0) * _SWARM_BINS).astype(np.intp)
    order = np.argsort(bins, kind="stable")
    places = np.empty(len(bins))
    places[order] = np.arange(len(bins)) - np.searchsorted(bins[order], bins[order])
    heights = np.ceil(places / 2) * np.where(places % 2, 1, -1)
    return heights * _SWARM_HALF_HEIGHT / max(np.abs(heights).max(), 4)


def _add_color_bar(ax: Any, scale: Any) -> None:
    mappable = _style.require("matplotlib.cm").ScalarMappable(cmap=scale)
    bar = ax.figure.colorbar(mappable, ax=ax, fraction=0.04, pad=0.02, aspect=40)
    bar.set_ticks([0, 1], labels=["low", "high"], fontsize="small")
    bar.set_label("Value (grey: missing or a category)", labelpad=-14, fontsize="small")
    bar.ax.tick_params(length=0)
    bar.outline.set_visible(False)


def plot_waterfall(
    model: Any,
    data: Any,
    *,
    row: int = 0,
    output: int = 0,
    max_num_features: int = 10,
    ax: Any | None = None,
) -> Any:
    """Draw how one row's features lead, upward, from the average margin to its own.

    Parameters
    ----------
    model, data, output
        As for `plot_shap_summary`.
    row : int
        The position of the row in `data`.
    max_num_features : int
        The features beyond this many share one bar.
    ax : matplotlib Axes, optional
    """

    def choose_row(n_rows: int) -> Longs:
        if not -n_rows <= row < n_rows:
            raise IndexError(f"row is {row}, but data has {n_rows} rows.")
        return np.array([row % n_rows])

    explanation = _explain(model, data, output, choose_row)
    shown, effects = explanation.largest(max_num_features), explanation.contributions[0]
    labels = [explanation.describe(feature) for feature in shown]
    steps, others = effects[shown], np.delete(effects, shown)
    if others.any():
        labels.insert(0, f"{len(others):,} other feature{'s' * (len(others) > 1)}")
        steps = np.insert(steps, 0, others.sum())
    ax = _style.axes_or_new(ax, 7.5, _style.height_for_rows(len(steps) + 2, 0.36))
    _draw_steps(ax, float(explanation.bias[0]), steps)
    _style.name_rows(ax, labels)
    _style.tidy(ax, "y")
    ax.spines["left"].set_visible(False)
    ax.set(title=f"SHAP values of row {row}", xlabel=explanation.unit.capitalize())
    return ax


def _draw_steps(ax: Any, start: float, steps: Doubles) -> None:
    stops, n_steps = start + np.concatenate([[0.0], np.cumsum(steps)]), len(steps)
    colors = [_style.RED if step > 0 else _style.BLUE for step in steps]
    bars = ax.barh(range(n_steps), steps, left=stops[:-1], height=0.62, color=colors, zorder=2)
    ax.bar_label(bars, [_style.rounded(step, "+") for step in steps], padding=3, fontsize="small")
    levels = np.arange(n_steps + 1)
    ax.vlines(stops, levels - 0.7, levels - 0.3, color=_style.GREY, linewidth=0.9, zorder=1)
    ends = {"ha": "center", "fontweight": "bold", "fontsize": "small"}
    ax.text(start, -0.75, f"baseline {_style.rounded(start)}", va="top", **ends)
    ax.text(stops[-1], n_steps - 0.25, f"this row {_style.rounded(stops[-1])}", va="bottom", **ends)
    room = 0.16 * np.ptp(stops) or 0.1 * abs(start) or 1.0
    ax.set(xlim=(stops.min() - room, stops.max() + room), ylim=(-1.45, n_steps + 0.45))


class _Explanation(NamedTuple):
    """SHAP values for some rows, with the feature values that they explain."""

    contributions: Doubles  # [n_rows, n_features]
    bias: Doubles  # [n_rows]
    schema: Schema
    features: Features
    unit: str  # of the margin

    def name(self, feature: int) -> str:
        return feature_map(self.schema).name(feature)

    def describe(self, feature: int) -> str:
        """Return "name = value" for the first row."""
        value = _style.describe_value(self.schema, feature, float(self.values(feature)[0]))
        return f"{_style.shorten(self.name(feature))} = {value}"

    def values(self, feature: int) -> Floats:
        features = self.features
        if isinstance(features, DenseFeatures):
            return features.columns(feature, feature + 1)[0]
        assert isinstance(features, SparseFeatures)
        starts, columns, values = features.rows(0, features.n_rows)
        entries = np.flatnonzero(columns == feature)
        column = np.full(features.n_rows, np.nan, np.float32)
        column[np.searchsorted(starts, entries, side="right") - 1] = values[entries]
        return column

    def largest(self, most: int) -> list[int]:
        """Return the features that matter most, and at all, from the least of them upward."""
        if most < 1:
            raise ValueError(f"max_num_features must be at least 1, not {most}.")
        sizes = np.abs(self.contributions).mean(axis=0)
        return [
            index for index in np.argsort(sizes, kind="stable")[-most:].tolist() if sizes[index]
        ]


def _explain(
    model: Any, data: Any, output: int, choose_rows: Callable[[int], Longs]
) -> _Explanation:
    """Explain what `model.predict` would give: for an estimator, up to its best round."""
    predictor = _style.checked_predictor(model, "model")
    n_outputs, unit = predictor.model.n_outputs, predictor.objective.margin_name
    if not 0 <= output < n_outputs:
        raise IndexError(f"output is {output}, but the model has {n_outputs} outputs.")
    if n_outputs > 1:
        is_class = predictor.objective.is_multiclass
        unit = f"margin of class {output}" if is_class else f"{unit} for output {output}"
    rows = rows_of(model, predictor, data)
    if rows.features.n_rows == 0:
        raise ValueError("data has no rows to explain.")
    chosen = rows.take(choose_rows(rows.features.n_rows))
    values = predictor.contributions(chosen)[:, output].astype(np.float64)
    return _Explanation(values[:, :-1], values[:, -1], predictor.schema, chosen.features, unit)
