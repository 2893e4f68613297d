"""Numba's compiler, cut down to what kernels need, since users wait for it on their first run.

    bytecode → Numba's IR → types → LLVM IR

It goes no further. Stock Numba optimises and assembles a function again for every level of calls
above it, which would double our first run. `targets` does that once, for a whole entry point.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils, compiler, typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.np.arrayobj import load_item, store_item

from lumenboost._compiler.targets import CHECK_BOUNDS

INT32, INT64 = ir.IntType(32), ir.IntType(64)
COUNT, ITEM_SIZE, DATA, _SHAPE, _STRIDES = range(2, 7)  # the fields of an array, after its owners

_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",
    "boundscheck": CHECK_BOUNDS,
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no reference counts, whose atomic updates make threads contend
}


# ---- Indexing ------------------------------------------------------------------------------------
#
# Numba's general indexing allows negative indices, and the test for them stops vectorisation. It
# also emits dozens of instructions for each subscript, which LLVM must then optimise away.


class _Indexing(Lower):
    # Without reference counts, the end of a variable's life needs no code.
    def delvar(self, name: str) -> None:
        pass

    def incref(self, kind: Any, value: Any) -> None:
        pass

    def decref(self, kind: Any, value: Any) -> None:
        pass

    def lower_getitem(self, result: Any, expr: Any, base: Any, index: Any, signature: Any) -> Any:
        array_type, index_type = self.typeof(base.name), self.typeof(index.name)
        kinds = _subscript_kinds(array_type, index_type)
        if kinds is None:
            return super().lower_getitem(result, expr, base, index, signature)
        array, indices = self.loadvar(base.name), self._subscripts(index, kinds)
        if isinstance(signature.return_type, types.Array):
            value = self._view(array_type, array, indices, signature.return_type)
        else:
            pointer = self._pointer(array_type, array, indices, len(indices))
            value = load_item(self.context, self.builder, array_type, pointer)
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        array_type = self.typeof(target.name)
        kinds = _subscript_kinds(array_type, self.typeof(index.name))
        if kinds is None or len(kinds) < array_type.ndim or kinds[-1] == types.slice2_type:
            return super().lower_setitem(target, index, value, signature)
        array, indices = self.loadvar(target.name), self._subscripts(index, kinds)
        pointer = self._pointer(array_type, array, indices, len(indices))
        item = self._cast_var(value, array_type.dtype)
        return store_item(self.context, self.builder, array_type, item, pointer)

    def _subscripts(self, index: Any, kinds: list[Any]) -> list[Any]:
        value = self.loadvar(index.name)
        is_tuple = isinstance(self.typeof(index.name), types.BaseTuple)
        parts = cgutils.unpack_tuple(self.builder, value, len(kinds)) if is_tuple else [value]
        return [
            self.context.cast(self.builder, part, kind, types.int64)
            if isinstance(kind, types.Integer)
            else part
            for part, kind in zip(parts, kinds, strict=True)
        ]

    def _pointer(self, array_type: Any, array: Any, indices: list[Any], checked: int) -> Any:
        """Return the address at leading indices, of which the first `checked` must be in range."""
        builder, offset = self.builder, None
        if array_type.layout != "C":
            fields = self.context.make_array(array_type)(self.context, builder, array)
            return cgutils.get_item_pointer(
                self.context,
                builder,
                array_type,
                fields,
                indices,
                False,
                self.context.enable_boundscheck,
            )
        for axis in range(array_type.ndim):
            if axis == 0 and not self.context.enable_boundscheck:
                offset = indices[0]
                continue
            size = builder.extract_value(array, [_SHAPE, axis])
            offset = builder.mul(offset, size, flags=["nsw"]) if axis else INT64(0)
            if axis < len(indices):
                if self.context.enable_boundscheck and axis < checked:
                    cgutils.do_boundscheck(self.context, builder, indices[axis], size, axis)
                offset = builder.add(offset, indices[axis], flags=["nsw"])
        return builder.gep(builder.extract_value(array, DATA), [offset])

    def _view(self, array_type: Any, array: Any, indices: list[Any], view_type: Any) -> Any:
        builder, n_dropped = self.builder, array_type.ndim - view_type.ndim
        axes = range(n_dropped, array_type.ndim)
        shape = [builder.extract_value(array, [_SHAPE, axis]) for axis in axes]
        strides = [builder.extract_value(array, [_STRIDES, axis]) for axis in axes]
        if len(indices) > n_dropped:
            start, stop = (self._slice_end(indices[-1], end, shape[0]) for end in range(2))
            indices, shape[0] = (
                [*indices[:-1], start],
                self._greater(builder.sub(stop, start), INT64(0)),
            )
        count = shape[0]
        for size in shape[1:]:
            count = builder.mul(count, size)
        fields = {
            COUNT: count,
            ITEM_SIZE: builder.extract_value(array, ITEM_SIZE),
            DATA: self._pointer(array_type, array, indices, checked=n_dropped),
            _SHAPE: cgutils.pack_array(builder, shape),
            _STRIDES: cgutils.pack_array(builder, strides),
        }
        view = cgutils.get_null_value(self.context.get_value_type(view_type))
        for position, field in fields.items():
            view = builder.insert_value(view, field, position)
        return view

    def _slice_end(self, span: Any, end: int, size: Any) -> Any:
        """Clip a slice's start or stop as Python does."""
        builder = self.builder
        given = builder.extract_value(span, end)
        from_back = self._greater(builder.add(given, size), INT64(0))
        from_front = builder.select(builder.icmp_signed("<", given, size), given, size)
        return builder.select(builder.icmp_signed("<", given, INT64(0)), from_back, from_front)

    def _greater(self, first: Any, second: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed(">", first, second), first, second)


def _subscript_kinds(array: Any, index: Any) -> list[Any] | None:
    """Return the types of the subscripts: integers, then at most one slice. Else return None."""
    if not isinstance(array, types.Array):
        return None
    kinds = list(index) if isinstance(index, types.BaseTuple) else [index]
    if any(isinstance(kind, types.IntegerLiteral) and kind.literal_value < 0 for kind in kinds):
        return None
    kinds = [types.unliteral(kind) for kind in kinds]
    integers = kinds[:-1] if kinds[-1:] == [types.slice2_type] else kinds
    is_plain = array.layout == "C" or len(integers) == array.ndim
    return (
        kinds
        if kinds and is_plain and all(isinstance(k, types.Integer) for k in integers)
        else None
    )


# ---- Passes --------------------------------------------------------------------------------------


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
        # Numba would not let a kernel return a view that has no reference count.
        state.targetctx = state.targetctx.subtarget(enable_nrt=True)
        try:
            return super().run_pass(state)
        finally:
            state.typingctx, state.targetctx = contexts


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.BaseNativeLowering):
    _name = "lumenboost_lowering"
    lowering_class = _Indexing

    def run_pass(self, state: Any) -> bool:
        state.library = Library(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().run_pass(state)


class _KernelCompiler(compiler.CompilerBase):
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


class Library(JITCodeLibrary):
    """LLVM IR that is only ever linked into an entry point."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compile_callee(function: Any, argument_types: tuple[Any, ...], inlining: str | None) -> Any:
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, _OPTIONS)
    flags.no_compile = flags.no_cpython_wrapper = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    result = compiler.compile_extra(
        *contexts, function, argument_types, None, flags, {}, pipeline_class=_KernelCompiler
    )
    if inlining is not None:
        attribute = {"always": "alwaysinline", "never": "noinline"}[inlining]
        result.library.get_function(result.fndesc.mangled_name).add_function_attribute(attribute)
    return result
