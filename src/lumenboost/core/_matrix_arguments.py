"""Checks of the scalar arguments that the matrix classes share."""

import math
import numbers
from typing import Any

from lumenboost._errors import XGBoostError
from lumenboost._params.values import AMBIENT
from lumenboost._runtime import resolve_threads


def read_missing(missing: Any) -> float:
    try:
        return math.nan if missing is None else float(missing)
    except (TypeError, ValueError):
        raise XGBoostError(f"missing must be a number, not {missing!r}.") from None


def count_threads(nthread: int) -> int:
    if not isinstance(nthread, numbers.Real) or not float(nthread).is_integer():
        raise XGBoostError(f"nthread must be an integer, not {nthread!r}.")
    return resolve_threads(int(nthread) if nthread > 0 else AMBIENT.get()["nthread"])


def refuse_column_split(data_split_mode: int) -> None:
    if data_split_mode != 0:
        raise XGBoostError("data_split_mode must be 0: data is split among workers by rows only.")
