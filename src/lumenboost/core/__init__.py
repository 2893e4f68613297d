"""The data matrices and the Booster."""

from lumenboost._errors import XGBoostError
from lumenboost.core._booster import Booster
from lumenboost.core._build_info import build_info
from lumenboost.core._iterator import Categories, DataIter
from lumenboost.core._matrix import DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix

__all__ = [
    "Booster",
    "Categories",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
    "build_info",
]

# Pickles refer to these by module, and must not depend on the private file layout.
for _name in __all__:
    globals()[_name].__module__ = __name__
