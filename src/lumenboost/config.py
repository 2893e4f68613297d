"""Settings that apply to every booster in the current thread, unless its parameters differ."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lumenboost._errors import XGBoostError, did_you_mean
from lumenboost._params import Params
from lumenboost._params.values import AMBIENT

__all__ = ["config_context", "get_config", "set_config"]


def set_config(**new_config: Any) -> None:
    """Change the settings of the current thread. A value of None leaves a setting as it is.

    `verbosity` (0 to 3; 0 silences warnings about parameters and the progress bar) and `nthread`
    are defaults for the parameters of the same names. `use_rmm` and `use_cuda_async_pool` are only
    remembered: a GPU's memory comes from CuPy's allocator.
    """
    current = AMBIENT.get()
    for name in new_config:
        if name not in current:
            raise XGBoostError(
                f"{name!r} is not a global setting; they are {', '.join(current)}."
                + did_you_mean(name, current)
            )
    AMBIENT.set({**current, **Params.parse(new_config).given})


def get_config() -> dict[str, Any]:
    """Return the settings of the current thread, in a dict that `set_config` accepts."""
    return dict(AMBIENT.get())


@contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """Apply the settings of `set_config` inside a `with` block, and restore them all after it."""
    before = AMBIENT.get()
    set_config(**new_config)
    try:
        yield
    finally:
        AMBIENT.set(before)
