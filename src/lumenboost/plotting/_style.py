"""The look that all pictures share. Text and axes keep the user's matplotlib style."""

import importlib
from collections.abc import Sequence
from typing import Any

# Told apart with any common kind of colour blindness.
BLUE, RED, GREY = "#2a78c2", "#d6483f", "#8a8f98"
LINE_COLORS = (BLUE, "#e58a1f", "#2f9e77", "#a05fb4", RED, GREY)

# Keeps a name such as "cost in $ or US$" from being typeset as a formula.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f'This needs {package}: pip install "lumenboost[plot]"') from error


def axes_or_new(ax: Any, width: float, height: float) -> Any:
    """Return `ax`, or new axes: of this size in inches, unless the user has set a default size."""
    if ax is not None:
        return ax
    matplotlib, pyplot = require("matplotlib"), require("matplotlib.pyplot")
    chosen = list(matplotlib.rcParams["figure.figsize"])
    is_default = chosen == list(matplotlib.rcParamsDefault["figure.figsize"])
    return pyplot.subplots(figsize=(width, height) if is_default else chosen, layout="tight")[1]


def height_for_rows(n_rows: int, inches_each: float) -> float:
    return min(max(1.3 + n_rows * inches_each, 2.5), 60.0)


def tidy(ax: Any, grid_axis: str | None) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    ax.grid(False)
    if grid_axis is not None:
        ax.grid(True, axis=grid_axis, color=GREY, alpha=0.25, linewidth=0.6)


def name_rows(ax: Any, names: Sequence[str]) -> None:
    """Label the rows at 0, 1, 2, ... from the bottom."""
    ax.set_yticks(range(len(names)), names, **PLAIN_TEXT)
    ax.tick_params(axis="y", length=0)


def shorten(text: str, most: int = 36) -> str:
    """Fit text on one line. Names often differ at their ends, so the middle is what goes."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
