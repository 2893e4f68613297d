"""The settings of `set_config`, which apply where a booster's own parameters are silent."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from lumenboost._params.table import PARAMETERS
from lumenboost._params.values import Params

_DEFAULTS = MappingProxyType(
    {
        name: PARAMETERS[name].default
        for name in ("nthread", "use_cuda_async_pool", "use_rmm", "verbosity")
    }
)
# Each thread has its own, so that one thread's `config_context` cannot disturb another.
AMBIENT: ContextVar[Mapping[str, Any]] = ContextVar("lumenboost_config", default=_DEFAULTS)


def with_ambient_defaults(params: Params, ambient: Mapping[str, Any]) -> Params:
    changed = {name: value for name, value in ambient.items() if value != _DEFAULTS[name]}
    return Params({**changed, **params.given}) if changed else params
