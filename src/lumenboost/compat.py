"""The helpers that other libraries import from `xgboost.compat`."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse as scipy_sparse
from sklearn.base import BaseEstimator as XGBModelBase
from sklearn.base import ClassifierMixin as XGBClassifierBase
from sklearn.base import RegressorMixin as XGBRegressorBase
from sklearn.model_selection import StratifiedKFold as XGBStratifiedKFold

from lumenboost._data.tables.adapters import frame_reader

__all__ = [
    "SKLEARN_INSTALLED",
    "XGBClassifierBase",
    "XGBModelBase",
    "XGBRegressorBase",
    "XGBStratifiedKFold",
    "concat",
    "import_pandas",
    "import_polars",
    "import_pyarrow",
    "is_dataframe",
    "is_pandas_available",
    "is_pyarrow_available",
    "lazy_isinstance",
    "py_str",
]

SKLEARN_INSTALLED = True  # it is a dependency


def py_str(x: bytes) -> str:
    """Decode UTF-8."""
    return x.decode()


def lazy_isinstance(instance: Any, module: str, name: str) -> bool:
    """Tell whether an object's own class is `module.name`, without importing that module."""
    return (instance.__class__.__module__, instance.__class__.__name__) == (module, name)


def is_dataframe(data: Any) -> bool:
    """Tell whether `data` is a dataframe or series that lumenboost reads."""
    return frame_reader(data.__class__) is not None


def concat(value: Sequence[Any]) -> Any:
    """Stack the rows of NumPy arrays, of SciPy sparse matrices, or of pandas objects."""
    first = value[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(value)
    if scipy_sparse.issparse(first):
        return scipy_sparse.vstack(value, format="csc" if first.format == "csc" else "csr")
    if hasattr(first, "iloc"):
        return import_pandas().concat(value)
    raise TypeError(f"concat takes NumPy, SciPy or pandas objects, not {type(first).__name__}.")


def is_pandas_available() -> bool:
    """Tell whether pandas is installed."""
    return find_spec("pandas") is not None


def is_pyarrow_available() -> bool:
    """Tell whether PyArrow is installed."""
    return find_spec("pyarrow") is not None


def import_pandas() -> ModuleType:
    """Return the module `pandas`."""
    return import_module("pandas")


def import_polars() -> ModuleType:
    """Return the module `polars`."""
    return import_module("polars")


def import_pyarrow() -> ModuleType:
    """Return the module `pyarrow`."""
    return import_module("pyarrow")
