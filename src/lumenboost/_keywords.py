"""Keyword-only arguments that older scripts still pass by position."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from lumenboost._errors import warn

Function = TypeVar("Function", bound=Callable[..., Any])


def tolerates_positional(function: Function) -> Function:
    """Let keyword-only arguments come by position, with a FutureWarning, as XGBoost does."""
    parameters = inspect.signature(function).parameters.values()
    n_positional = sum(item.kind is item.POSITIONAL_OR_KEYWORD for item in parameters)
    keywords = [item.name for item in parameters if item.kind is item.KEYWORD_ONLY]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not n_positional < len(args) <= n_positional + len(keywords):
            return function(*args, **kwargs)
        by_position = dict(zip(keywords, args[n_positional:], strict=False))
        warn(f"Pass `{', '.join(by_position)}` as keyword args.", FutureWarning)
        return function(*args[:n_positional], **by_position, **kwargs)

    return cast(Function, call)
