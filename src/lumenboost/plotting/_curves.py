"""A metric, round by round."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lumenboost._errors import did_you_mean
from lumenboost._types import Doubles, Longs
from lumenboost.plotting import _style
from lumenboost.plotting._wording import rounded

_CV_COLUMN = re.compile(r"(train|test)-(.+)-mean")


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
    by_metric, own_best = _read(history)
    best_iteration = own_best if best_iteration is None else best_iteration
    metric = next(reversed(by_metric)) if metric is None else metric
    if metric not in by_metric:
        raise ValueError(
            f"metric must be one of {', '.join(by_metric)}, not {metric!r}."
            + did_you_mean(metric, by_metric)
        )
    curves = by_metric[metric]
    ax = _style.axes_or_new(ax, 7.0, 4.2)
    lines = [_draw(ax, curve, index, name) for index, (name, curve) in enumerate(curves.items())]
    if best_iteration is not None:
        lines.append(_mark_best(ax, best_iteration, [*curves.values()][-1]))
    legend = ax.legend(lines, [line.get_label() for line in lines], edgecolor="none")
    for text in legend.get_texts():
        text.set(**_style.PLAIN_TEXT)
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(title="Learning curves", xlabel="Round")
    ax.set_ylabel(metric, **_style.PLAIN_TEXT)
    _style.tidy(ax, "y")
    return ax


def _read(source: Any) -> tuple[dict[str, dict[str, _Curve]], int | None]:
    """Return the curves by metric and data set, and the best round if the source knows it."""
    if (summary := getattr(source, "_summary", None)) is not None:  # AutoBoost's
        if not (losses := summary.losses):
            raise ValueError(
                "This AutoBoost model has no record of its losses. Fit it again, on several rows."
            )
        curve = _Curve(np.array([*losses.values()]), checks=np.array([*losses]))
        return {summary.metric: {"out of fold": curve}}, min(losses, key=losses.__getitem__)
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


def _draw(ax: Any, curve: _Curve, index: int, name: str) -> Any:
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
        label += f" ({rounded(reached[0])})"
    return ax.axvline(best, color=_style.GREY, linestyle="--", linewidth=1, label=label)
