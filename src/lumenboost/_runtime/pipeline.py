"""Our changes to Numba's compiler: unsigned indexing, views as results, and callees that stay as LLVM IR."""

import os
from typing import Any

from numba.core import compiler, ir, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites, NopythonTypeInference

CHECK_BOUNDS = os.environ.get("LUMENBOOST_BOUNDSCHECK") == "1"

ENTRY_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "boundscheck": CHECK_BOUNDS,
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no reference counts, whose atomic updates make threads contend
}


@register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedIndices(FunctionPass):
    """Retype array indices as unsigned: the test for a negative one stops vectorisation."""

    _name = "lumenboost_unsigned_indices"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for node, signature in list(state.calltypes.items()):
            reads = isinstance(node, ir.Expr) and node.op == "getitem"
            if (reads or isinstance(node, ir.SetItem)) and _indexes_array(signature):
                array, index, *value = signature.args
                del state.calltypes[node]
                state.calltypes[node] = signature.replace(args=(array, _unsigned(index), *value))
        return True


def _indexes_array(signature: Any) -> bool:
    return signature is not None and isinstance(signature.args[0], types.Array)


def _unsigned(index: Any) -> Any:
    if isinstance(index, types.BaseTuple):
        return types.BaseTuple.from_types([_unsigned(part) for part in index])
    return types.uintp if isinstance(index, types.Integer) else index


@register_pass(mutates_CFG=True, analysis_only=False)
class _TypeInference(NopythonTypeInference):
    """Let a callee return a view. Numba forbids that without reference counts, for Python's sake."""

    _name = "lumenboost_type_inference"

    def run_pass(self, state: Any) -> bool:
        context = state.targetctx
        state.targetctx = context.subtarget(enable_nrt=state.flags.no_cpython_wrapper)
        try:
            return super().run_pass(state)
        finally:
            state.targetctx = context


class KernelCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_UnsignedIndices, NopythonRewrites)
        passes.passes = [
            (_TypeInference if step is NopythonTypeInference else step, description)
            for step, description in passes.passes
        ]
        passes.finalize()
        return [passes]


class _CalleeLibrary(JITCodeLibrary):
    """LLVM IR that is only ever linked into an entry, and optimised there."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compile_callee(function: Any, argument_types: tuple[Any, ...], always_inline: bool) -> Any:
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, ENTRY_OPTIONS)
    flags.no_compile = flags.no_cpython_wrapper = True
    flags.forceinline = always_inline
    context = cpu_target.target_context
    return compiler.compile_extra(
        cpu_target.typing_context,
        context,
        function,
        argument_types,
        return_type=None,
        flags=flags,
        locals={},
        library=_CalleeLibrary(context.codegen(), function.__qualname__),
        pipeline_class=KernelCompiler,
    )
