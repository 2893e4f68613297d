"""The `@kernel` decorator: Numba's `njit` with this project's rules built in.

A kernel releases the GIL, takes positional arguments, and cannot allocate, recurse or nest a
function. Its computed indices do not wrap around. Its arithmetic is strict IEEE, so every CPU
gives the same bits.

Called from Python, a kernel is an *entry*: optimised, turned into machine code and cached. Called
from another kernel it is a *callee*, translated to LLVM IR and no further. Stock Numba optimises
and assembles a function again for every level of calls above it, which would double our first run.
"""

import os
from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate

from lumenboost._runtime.cache import KernelCache
from lumenboost._runtime.pipeline import ENTRY_OPTIONS, KernelCompiler, compile_callee

Function = TypeVar("Function", bound=Callable[..., Any])

if hasattr(os, "register_at_fork"):
    # A child would wait for ever on a thread that was compiling or loading a kernel.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class Kernel(CPUDispatcher):
    """A compiled function that Python and other kernels can call."""

    def __init__(self, function: Any, attribute: str | None = None, nogil: bool = True) -> None:
        _name_after_closure(function)
        options = {**ENTRY_OPTIONS, "nogil": nogil}
        super().__init__(function, targetoptions=options, pipeline_class=KernelCompiler)
        self._cache = KernelCache(function)
        self._attribute = attribute  # for LLVM's inliner
        self._callees: dict[tuple[Any, ...], Any] = {}

    def callee(self, argument_types: tuple[Any, ...]) -> Any:
        """Return Numba's compile result for a call from another kernel."""
        if argument_types not in self._callees:
            result = compile_callee(self.py_func, argument_types, self._attribute)
            self.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])
            self._callees[argument_types] = result
        return self._callees[argument_types]

    @cached_property
    def _numba_type_(self) -> Any:
        """How a kernel that names this one sees it."""
        owner = self

        class Call(AbstractTemplate):
            key = owner.py_func

            def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
                return None if keywords else owner.callee(_plain(arguments)).signature

            def get_impl_key(self, signature: Any) -> Any:
                return owner.callee(signature.args).fndesc

        return types.Function(Call)


def kernel(function: Function) -> Function:
    """Compile `function` on first use."""
    return cast(Function, Kernel(function))


def brief_kernel(function: Function) -> Function:
    """Like `kernel`, but keeps the GIL: winning it back from another thread would take longer."""
    return cast(Function, Kernel(function, nogil=False))


def inline_kernel(function: Function) -> Function:
    """Like `kernel`, but always inlined: for a formula inside a loop that must vectorise."""
    return cast(Function, Kernel(function, "alwaysinline"))


def loop_kernel(function: Function) -> Function:
    """Like `kernel`, but never inlined: for a hot loop, which needs the registers to itself."""
    return cast(Function, Kernel(function, "noinline"))


def by_first_argument(implementations: dict[type, Callable[..., Any]]) -> Callable[..., Any]:
    """Make a callee that picks a kernel, at compile time, by the class of its first argument."""

    class Choice(Kernel):
        def callee(self, argument_types: tuple[Any, ...]) -> Any:
            chosen = implementations[getattr(argument_types[0], "instance_class", np.ndarray)]
            return cast(Kernel, chosen).callee(argument_types)

    return Choice(lambda: None)


def _plain(argument_types: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(types.unliteral(argument) for argument in argument_types)


def _name_after_closure(function: FunctionType) -> None:
    """Tell apart the kernels that one factory makes: their symbols and cache files need it."""
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    names = [
        f"{value.__module__}.{value.__qualname__}" if callable(value) else repr(value)
        for value in captured
    ]
    if names:
        function.__qualname__ += f"[{','.join(names)}]"
