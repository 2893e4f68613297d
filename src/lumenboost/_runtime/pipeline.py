"""Numba's compiler, cut down to what kernels need, since users wait for it on their first run."""

import gc
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.registry import cpu_target

from lumenboost._runtime.lowering import KernelLowering

CHECK_BOUNDS = os.environ.get("LUMENBOOST_BOUNDSCHECK") == "1"

ENTRY_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "boundscheck": CHECK_BOUNDS,
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no reference counts, whose atomic updates make threads contend
}


class _RememberingContext:
    """A typing context that resolves each call once; Numba tries dozens of overloads every time."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        return _resolve_call(function, tuple(arguments), tuple(dict(keywords).items()))


@cache
def _resolve_call(function: Any, arguments: Any, keywords: Any) -> Any:
    return cpu_target.typing_context.resolve_function_type(function, arguments, dict(keywords))


@register_pass(mutates_CFG=True, analysis_only=False)
class _TypeInference(typed_passes.NopythonTypeInference):
    _name = "lumenboost_type_inference"

    def run_pass(self, state: Any) -> bool:
        contexts = state.typingctx, state.targetctx
        state.typingctx = _RememberingContext()
        # Only Python must not be handed a view that has no reference count; a kernel may be.
        state.targetctx = state.targetctx.subtarget(enable_nrt=state.flags.no_cpython_wrapper)
        try:
            return super().run_pass(state)
        finally:
            state.typingctx, state.targetctx = contexts


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.BaseNativeLowering):
    _name = "lumenboost_lowering"
    lowering_class = KernelLowering

    def run_pass(self, state: Any) -> bool:
        kind = _CalleeLibrary if state.flags.no_cpython_wrapper else _EntryLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().run_pass(state)


class KernelCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = PassManager("lumenboost")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.DeadBranchPrune,  # removes `if argument is None` before it is typed
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            _TypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.InlineOverloads,
            typed_passes.AnnotateTypes,
            _Lowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]

    def _compile_core(self) -> Any:
        with _without_garbage_collection():
            return super()._compile_core()


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def holding_interrupts() -> Iterator[None]:
    """Put off Ctrl-C. LLVM calls back into Python for machine code, and would swallow it there."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


class _EntryLibrary(JITCodeLibrary):
    """An entry and all its callees, optimised once, as a whole."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)

    def _finalize_specific(self) -> None:
        with holding_interrupts():
            super()._finalize_specific()


class _CalleeLibrary(_EntryLibrary):
    """LLVM IR that is only ever linked into an entry."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compile_callee(function: Any, argument_types: tuple[Any, ...], attribute: str | None) -> Any:
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, ENTRY_OPTIONS)
    flags.no_compile = flags.no_cpython_wrapper = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    result = compiler.compile_extra(
        *contexts, function, argument_types, None, flags, {}, pipeline_class=KernelCompiler
    )
    if attribute is not None:
        result.library.get_function(result.fndesc.mangled_name).add_function_attribute(attribute)
    return result
