"""Keeps older calls working where an argument has become keyword-only."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from lumenboost._errors import warn

Function = TypeVar("Function", bound=Callable[..., Any])


def accepts_positional(function: Function) -> Function:
    """Take keyword-only arguments by position too, with a FutureWarning, as XGBoost does."""
    parameters = inspect.signature(function).parameters.values()
    n_positional = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
    keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not n_positional < len(args) <= n_positional + len(keywords):
            return function(*args, **kwargs)
        late = dict(zip(keywords, args[n_positional:], strict=False))
        names = ", ".join(f"`{name}`" for name in late)
        warn(f"Give {names} by keyword, not by position.", FutureWarning)
        return function(*args[:n_positional], **late, **kwargs)

    return cast(Function, call)
