"""Charts of a fit as a whole: each feature's importance, and a metric round by round."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lumenboost._errors import did_you_mean
from lumenboost._export.importance import importances
from lumenboost._export.outline import feature_map
from lumenboost._keywords import tolerates_positional
from lumenboost._types import Doubles, Longs
from lumenboost.plotting import _style

_PLAIN_VALUE = "{v}"

_CV_COLUMN = re.compile(r"(train|test)-(.+)-mean")


@tolerates_positional
def plot_importance(
    booster: Any,
    *,
    ax: Any | None = None,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: str | os.PathLike[str] = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = _PLAIN_VALUE,
    **kwargs: Any,
) -> Any:
    """Draw one bar for each feature that the model uses, the most important at the top.

    Parameters
    ----------
    booster : Booster, estimator, or dict of scores by feature name
    ax : matplotlib Axes, optional
    height : float
        The thickness of a bar, where 1 leaves no gap.
    xlim, ylim : pair of floats, optional
    title, xlabel, ylabel : str or None
    fmap, importance_type
        As for `Booster.get_score`. A linear model shows its coefficients; with several outputs,
        the sum of their sizes. AutoBoost's derived columns count towards their origins.
    max_num_features : int, optional
        Show only this many.
    grid, show_values : bool
    values_format : str
        How to write the score `v` beside its bar, such as "{v:.2f}". The default gives four digits.
    **kwargs
        Passed to `Axes.barh`.
    """
    for argument, limits in ("xlim", xlim), ("ylim", ylim):
        if limits is not None and np.shape(limits) != (2,):
            raise ValueError(f"{argument} must be a pair (low, high), not {limits!r}.")
    names, scores = _ranked_importances(booster, importance_type, fmap, max_num_features)
    ax = _style.axes_or_new(ax, 7.0, _style.height_for_rows(len(names), 0.28))
    if not {"color", "facecolor", "fc"} & kwargs.keys():
        kwargs["color"] = _style.BLUE
    bars = ax.barh(range(len(names)), scores, height=height, **kwargs)
    if show_values:
        is_plain = values_format == _PLAIN_VALUE
        labels = [_style.rounded(v) if is_plain else values_format.format(v=v) for v in scores]
        ax.bar_label(bars, labels, padding=4, fontsize="small", **_style.PLAIN_TEXT)
    _style.name_rows(ax, names)
    _style.tidy(ax, "x" if grid else None)
    ax.set_xlim(_room_for_labels(scores) if xlim is None else xlim)
    ax.set_ylim((-1, len(names)) if ylim is None else ylim)
    captions = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    ax.set(**{key: text for key, text in captions.items() if text is not None})
    return ax


def _ranked_importances(
    model: Any, importance_type: str, fmap: str | os.PathLike[str], most: int | None
) -> tuple[list[str], list[float]]:
    """Return names and scores, from the least important to the most."""
    if most is not None and most < 1:
        raise ValueError(f"max_num_features must be at least 1, not {most}.")
    if not isinstance(model, Mapping):
        predictor = _style.checked_predictor(model, "booster")
        name, values = (
            feature_map(predictor.schema, fmap).name,
            importances(predictor, importance_type),
        )
        is_linear = values.ndim == 2  # whose every weight is shown
        is_used = np.full(len(values), True) if is_linear else importances(predictor, "weight")
        model = {name(index): values[index].squeeze() for index in np.flatnonzero(is_used).tolist()}
    if not model:
        raise ValueError("There are no importances to draw: no tree of the model has a split.")
    scores = {
        str(name): float(np.abs(score).sum() if np.ndim(score) else score)
        for name, score in model.items()
    }
    names = sorted(scores, key=lambda name: abs(scores[name]))[-(most or 0) :]
    return names, [scores[name] for name in names]


def _room_for_labels(scores: list[float]) -> tuple[float, float]:
    finite = [0.0, *filter(np.isfinite, scores)]
    low, high = min(finite), max(finite)
    room = 0.14 * (high - low) or 1.0
    return low - room * (low < 0), high + room


class _Curve(NamedTuple):
    values: Doubles
    spread: Doubles | None = None
    checks: Longs | None = None  # if not every round has a value

    @property
    def rounds(self) -> Longs:
        return np.arange(len(self.values)) if self.checks is None else self.checks


def plot_learning_curves(
    history: Any,
    *,
    metric: str | None = None,
    best_iteration: int | None = None,
    ax: Any | None = None,
) -> Any:
    """Draw one metric against the boosting round, with a line for each evaluation set.

    Parameters
    ----------
    history : dict, fitted estimator or table
        The `evals_result` that `train` filled in, an estimator that was fitted with an `eval_set`,
        or the result of `cv`, whose lines get a band of one standard deviation. AutoBoost shows
        its out-of-fold loss, against the rounds that each fold had grown.
    metric : str, optional
        By default the last one, which is the one that early stopping watches.
    best_iteration : int, optional
        A round to mark. An estimator that stopped early supplies its own.
    ax : matplotlib Axes, optional
    """
    by_metric, own_best = _read_history(history)
    best_iteration = own_best if best_iteration is None else best_iteration
    metric = next(reversed(by_metric)) if metric is None else metric
    if metric not in by_metric:
        raise ValueError(
            f"metric must be one of {', '.join(by_metric)}, not {metric!r}."
            + did_you_mean(metric, by_metric)
        )
    curves = by_metric[metric]
    ax = _style.axes_or_new(ax, 7.0, 4.2)
    lines = [
        _draw_curve(ax, curve, index, name) for index, (name, curve) in enumerate(curves.items())
    ]
    if best_iteration is not None:
        lines.append(_mark_best(ax, best_iteration, [*curves.values()][-1]))
    # The names come afterwards: before 3.10, Matplotlib would drop those that start with "_".
    legend = ax.legend(lines, [" "] * len(lines), edgecolor="none")
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=line.get_label(), **_style.PLAIN_TEXT)
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(title="Learning curves", xlabel="Round")
    ax.set_ylabel(metric, **_style.PLAIN_TEXT)
    _style.tidy(ax, "y")
    return ax


def _read_history(source: Any) -> tuple[dict[str, dict[str, _Curve]], int | None]:
    """Return the curves by metric and data set, and the best round if the source knows it."""
    if (summary := getattr(source, "_summary", None)) is not None:  # AutoBoost's
        if not (losses := summary.losses):
            raise ValueError(
                "This AutoBoost model has no record of its losses. Fit it again, on several rows."
            )
        curve = _Curve(np.array([*losses.values()]), checks=np.array([*losses]))
        best = next(rounds for rounds, loss in losses.items() if loss == summary.score)
        return {summary.metric: {"out of fold": curve}}, best
    if hasattr(source, "evals_result"):
        return _curves_by_metric(source.evals_result()), getattr(source, "best_iteration", None)
    return _curves_by_metric(getattr(source, "history", source)), None


def _curves_by_metric(history: Any) -> dict[str, dict[str, _Curve]]:
    if not isinstance(history, Mapping) and not hasattr(history, "columns"):
        raise ValueError(
            "history must be an evals_result dict, a fitted estimator or the result of cv,"
            f" not {type(history).__name__}."
        )
    curves: dict[str, dict[str, _Curve]] = {}
    for key in getattr(history, "columns", history):
        if isinstance(history[key], Mapping):
            for metric, values in history[key].items():
                table = np.asarray(values, np.float64)
                # Callbacks under cv record (mean, standard deviation) pairs.
                curve = _Curve(*table.T) if table.ndim == 2 else _Curve(table)
                curves.setdefault(metric, {})[key] = curve
        elif column := _CV_COLUMN.fullmatch(str(key)):
            name, metric = column.groups()
            mean, spread = (np.asarray(history[f"{name}-{metric}-{x}"]) for x in ("mean", "std"))
            curves.setdefault(metric, {})[name] = _Curve(mean, spread)
    if not curves:
        raise ValueError("history holds no metric. Train with evals, or fit with an eval_set.")
    return curves


def _draw_curve(ax: Any, curve: _Curve, index: int, name: str) -> Any:
    color = _style.LINE_COLORS[index % len(_style.LINE_COLORS)]
    values, rounds = curve.values, curve.rounds
    if curve.spread is not None:
        low, high = values - curve.spread, values + curve.spread
        ax.fill_between(rounds, low, high, color=color, alpha=0.18, linewidth=0)
    marker = "o" if len(values) <= 10 else None
    return ax.plot(rounds, values, color=color, linewidth=1.8, marker=marker, label=name)[0]


def _mark_best(ax: Any, best: int, watched: _Curve) -> Any:
    label = f"best round: {best}"
    if len(reached := watched.values[watched.rounds == best]):
        label += f" ({_style.rounded(reached[0])})"
    return ax.axvline(best, color=_style.GREY, linestyle="--", linewidth=1, label=label)
