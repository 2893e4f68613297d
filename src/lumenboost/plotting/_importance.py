"""A bar for each feature's importance."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from lumenboost._keywords import tolerates_positional
from lumenboost._model.feature_map import feature_map
from lumenboost.plotting import _style
from lumenboost.plotting._models import checked_predictor
from lumenboost.plotting._wording import rounded

_PLAIN_VALUE = "{v}"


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
        the sum of their sizes. AutoBoost's statistics count towards the columns they come from.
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
    names, scores = _ranked(booster, importance_type, fmap, max_num_features)
    ax = _style.axes_or_new(ax, 7.0, _style.height_for_rows(len(names), 0.28))
    if not {"color", "facecolor", "fc"} & kwargs.keys():
        kwargs["color"] = _style.BLUE
    bars = ax.barh(range(len(names)), scores, height=height, **kwargs)
    if show_values:
        is_plain = values_format == _PLAIN_VALUE
        labels = [rounded(v) if is_plain else values_format.format(v=v) for v in scores]
        ax.bar_label(bars, labels, padding=4, fontsize="small", **_style.PLAIN_TEXT)
    _style.name_rows(ax, names)
    _style.tidy(ax, "x" if grid else None)
    ax.set_xlim(_room_for_labels(scores) if xlim is None else xlim)
    ax.set_ylim((-1, len(names)) if ylim is None else ylim)
    captions = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    ax.set(**{key: text for key, text in captions.items() if text is not None})
    return ax


def _ranked(
    model: Any, importance_type: str, fmap: str | os.PathLike[str], most: int | None
) -> tuple[list[str], list[float]]:
    """Return names and scores, from the least important to the most."""
    if most is not None and most < 1:
        raise ValueError(f"max_num_features must be at least 1, not {most}.")
    if not isinstance(model, Mapping):
        predictor = checked_predictor(model, "booster")
        features, values = (
            feature_map(predictor.schema, fmap),
            predictor.importances(importance_type),
        )
        is_linear = values.ndim == 2  # whose every weight is shown
        used = np.arange(len(values)) if is_linear else predictor.importances("weight").nonzero()[0]
        model = {features.name(index): values[index].squeeze() for index in used.tolist()}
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
