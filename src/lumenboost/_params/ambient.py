"""The settings of `set_config`, which apply where a booster's own parameters are silent."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from lumenboost._params.table import PARAMETERS

_DEFAULTS = MappingProxyType(
    {
        name: PARAMETERS[name].default
        for name in ("nthread", "use_cuda_async_pool", "use_rmm", "verbosity")
    }
)
# Each thread has its own, so that one thread's `config_context` cannot disturb another.
AMBIENT: ContextVar[Mapping[str, Any]] = ContextVar("lumenboost_config", default=_DEFAULTS)


def changed_ambient_settings() -> dict[str, Any]:
    """Return the current thread's settings that are not at their defaults."""
    return {name: value for name, value in AMBIENT.get().items() if value != _DEFAULTS[name]}
