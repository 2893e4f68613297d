"""Gradient-boosted trees with the interface of XGBoost: `import lumenboost as xgb`."""

# SciPy needs this, and a thread that has outlived the main one cannot import it.
import concurrent.futures.thread  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lumenboost._thread_limits import join_threadpoolctl as _join_threadpoolctl
from lumenboost._version import __version__

if TYPE_CHECKING:
    from lumenboost import collective, interpret
    from lumenboost._patch import patch_xgboost
    from lumenboost.auto import AutoBoostClassifier, AutoBoostRegressor
    from lumenboost.config import config_context, get_config, set_config
    from lumenboost.core import (
        Booster,
        DataIter,
        DMatrix,
        ExtMemQuantileDMatrix,
        QuantileDMatrix,
        build_info,
    )
    from lumenboost.export import export_model
    from lumenboost.plotting import (
        plot_importance,
        plot_learning_curves,
        plot_shap_summary,
        plot_tree,
        plot_waterfall,
        to_graphviz,
    )
    from lumenboost.sklearn import (
        XGBClassifier,
        XGBModel,
        XGBRanker,
        XGBRegressor,
        XGBRFClassifier,
        XGBRFRegressor,
    )
    from lumenboost.tracker import RabitTracker
    from lumenboost.training import cv, train

__all__ = [
    "AutoBoostClassifier",
    "AutoBoostRegressor",
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "RabitTracker",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "__version__",
    "build_info",
    "collective",
    "config_context",
    "cv",
    "export_model",
    "get_config",
    "interpret",
    "patch_xgboost",
    "plot_importance",
    "plot_learning_curves",
    "plot_shap_summary",
    "plot_tree",
    "plot_waterfall",
    "set_config",
    "to_graphviz",
    "train",
]

# Everything is imported on first use: a script that never touches the estimators does not wait
# for scikit-learn.
_MODULES = (
    *("auto", "callback", "collective", "compat", "config", "core", "export", "interpret"),
    *("objective", "plotting", "sklearn", "tracker", "training"),
)
_HOME = {
    **dict.fromkeys(("Booster", "DataIter", "build_info"), "core"),
    **{name: "core" for name in __all__ if name.endswith("DMatrix")},
    **dict.fromkeys(("cv", "train"), "training"),
    **dict.fromkeys(("config_context", "get_config", "set_config"), "config"),
    **{name: "plotting" for name in __all__ if name.startswith(("plot_", "to_graphviz"))},
    **{name: "sklearn" for name in __all__ if name.startswith("XGB")},
    **{name: "auto" for name in __all__ if name.startswith("AutoBoost")},
    "RabitTracker": "tracker",
    "export_model": "export",
    "patch_xgboost": "_patch",
}

_join_threadpoolctl()


def __getattr__(name: str) -> Any:
    if name in _MODULES or name in ("dask", "spark"):  # `dir` leaves out those that need an extra
        return import_module(f"{__name__}.{name}")
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_MODULES})
