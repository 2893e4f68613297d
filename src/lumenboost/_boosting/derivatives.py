"""A round's gradients and hessians, and the checks on those that users compute."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lumenboost._errors import XGBoostError, warn
from lumenboost._types import Floats


class Derivatives(NamedTuple):
    gradients: Floats  # [n_outputs, n_rows]
    hessians: Floats
    # Fewer outputs that stand in for these while splits are chosen.
    summary: "Derivatives | None" = None


# Turns [n_outputs, n_rows] margins, which it leaves alone, into their derivatives.
Differentiate: TypeAlias = Callable[[Floats], Derivatives]


def for_user(margins: Floats) -> Floats:
    """Copy [n_outputs, n_rows] margins into the shape users see: [n_rows, n_outputs], or 1-D."""
    return margins[0].copy() if len(margins) == 1 else np.array(margins.T, order="C")


def from_user(pair: Any, n_outputs: int | None, n_rows: int) -> Derivatives:
    """Check what a custom objective returned, and copy it. None allows any number of outputs."""
    try:
        gradients, hessians = pair
    except (TypeError, ValueError):
        raise TypeError(
            f"A custom objective must return (grad, hess), not {type(pair).__name__}."
        ) from None
    gradients = _checked(gradients, "grad", n_outputs, n_rows)
    return Derivatives(gradients, _checked(hessians, "hess", len(gradients), n_rows))


def _checked(values: Any, name: str, n_outputs: int | None, n_rows: int) -> Floats:
    given = np.asarray(values)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"The custom objective's {name} must hold real numbers, not {given.dtype}.")
    n_outputs = n_outputs or (given.shape[1] if given.ndim == 2 and given.shape[1] else 1)
    shape = (n_rows, n_outputs)
    if given.shape != shape:
        if given.shape not in ((n_rows * n_outputs,), (n_rows * n_outputs, 1)):
            raise XGBoostError(
                f"The custom objective's {name} has shape {given.shape}, but must have shape "
                f"{shape if n_outputs > 1 else (n_rows,)}: one value for each margin."
            )
        if n_outputs > 1:
            warn(f"Return {name} with shape {shape}, not flattened.", FutureWarning)
    with np.errstate(over="ignore"):
        converted = np.array(given.reshape(shape).T, np.float32, order="C")
    if not np.isfinite(converted).all():
        row, output = np.argwhere(~np.isfinite(converted.T))[0]
        raise XGBoostError(
            f"The custom objective's {name} must be finite in float32, "
            f"but is {given.reshape(shape)[row, output]} at row {row}."
        )
    return converted
