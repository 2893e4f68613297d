"""NumPy's units of time, converted without overflow: nanoseconds span only 1678 to 2262."""

from collections.abc import Sequence

import numpy as np

TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def in_plain_unit(values: np.ndarray) -> np.ndarray:
    """Return times in native byte order and one of the units of TICKS_A_SECOND."""
    unit, step = np.datetime_data(values.dtype)
    if unit in TICKS_A_SECOND and step == 1 and values.dtype.isnative:
        return values
    if unit not in TICKS_A_SECOND:
        unit = "ns" if unit in ("ps", "fs", "as") else "s"
    return values.astype(f"{values.dtype.kind}8[{unit}]")


def ticks_of(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Return times as integers, and how many of those make a second."""
    values = in_plain_unit(values)
    return values.view(np.int64), TICKS_A_SECOND[np.datetime_data(values.dtype)[0]]


def join_times(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate times, in the finest of their units that holds them all."""
    parts = [in_plain_unit(part) for part in parts]
    if len({part.dtype for part in parts}) == 1:
        return np.concatenate(parts)
    present = [ticks_of(part[~np.isnat(part)]) for part in parts]
    finest = max(rate for _, rate in present)
    seconds = max(int(np.abs(ticks).max(initial=0)) // rate + 1 for ticks, rate in present)
    fitting = (u for u, rate in TICKS_A_SECOND.items() if rate <= min(finest, 2**63 // seconds))
    unit = ["s", *fitting][-1]
    return np.concatenate([part.astype(f"{part.dtype.kind}8[{unit}]") for part in parts])
