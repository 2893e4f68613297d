"""Pictures of models. They need the `plot` extra: pip install "lumenboost[plot]".

Each `plot_` function draws on the `ax` it is given, or on a new figure, and returns the axes.
"""

from lumenboost.plotting._charts import plot_importance, plot_learning_curves
from lumenboost.plotting._shap import plot_shap_summary, plot_waterfall
from lumenboost.plotting._tree import plot_tree, to_graphviz

__all__ = [
    "plot_importance",
    "plot_learning_curves",
    "plot_shap_summary",
    "plot_tree",
    "plot_waterfall",
    "to_graphviz",
]
