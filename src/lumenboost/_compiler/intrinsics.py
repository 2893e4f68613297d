"""The bodies of intrinsics, in LLVM IR.

A declaration's annotations say how it is called. An argument with a machine type, such as `Int64`,
is converted and reaches the body as an LLVM value. Any other is left as it is, in an `Operand`.
"""

import sys
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any, NamedTuple, get_args

import numpy as np
from llvmlite import ir
from numba import from_dtype
from numba.core import cgutils, types
from numba.core.typing.templates import make_intrinsic_template

from lumenboost._compiler.pipeline import COUNT, DATA, INT32, INT64, ITEM_SIZE, PORTABLE
from lumenboost._runtime import intrinsics as declared
from lumenboost._runtime.kernels import Callee, Intrinsic
from lumenboost._runtime.vectors import Constant

Value = Any  # of LLVM
Body = Callable[..., Value]

# A task as compiled code: (its packed arguments, task, thread) -> 0, or 1 if it raised.
TASK_FUNCTION = ir.FunctionType(INT64, [INT64, INT64, INT64])

_BYTE_POINTER = ir.IntType(8).as_pointer()
_ORDER = "seq_cst"
_BODIES: dict[Any, tuple[Body, Callable[..., Any] | None]] = {}


class Operand(NamedTuple):
    type: Any  # of Numba
    value: Value


class Code(NamedTuple):
    """Where a body writes its instructions."""

    context: Any
    builder: Any
    result_type: Any

    def has_feature(self, name: str) -> bool:
        """Whether kernels may use an instruction set, as LLVM names it ("avx2")."""
        return not PORTABLE and f"+{name}" in self.context.codegen().magic_tuple()[2].split(",")

    def call(self, name: str, result: Any, *arguments: Value) -> Value:
        """Call an LLVM intrinsic or a C function."""
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)

    def field(self, array: Operand, field: int) -> Value:
        return self.builder.extract_value(array.value, field)

    def size(self, array: Operand) -> Value:
        return self.builder.mul(self.field(array, COUNT), self.field(array, ITEM_SIZE))

    def address(self, array: Operand, index: Value, kind: Any) -> Value:
        """Point at a value of an LLVM type, which begins at an index of an array."""
        builder = self.builder
        if self.context.enable_boundscheck:
            count = self.context.get_abi_sizeof(kind) // _item_size(array)
            for position in (index, builder.add(index, INT64(count - 1))):
                cgutils.do_boundscheck(self.context, builder, position, self.field(array, COUNT))
        item = builder.gep(self.field(array, DATA), [index], inbounds=True)
        return builder.bitcast(item, kind.as_pointer())

    def load(self, array: Operand, index: Value, kind: Any) -> Value:
        return self.builder.load(self.address(array, index, kind), align=_item_size(array))

    def store(self, array: Operand, index: Value, value: Value) -> None:
        self.builder.store(value, self.address(array, index, value.type), align=_item_size(array))

    def mark(self, instruction: Value, hint: str) -> Value:
        instruction.set_metadata(hint, self.builder.module.add_metadata([]))
        return instruction


def _item_size(array: Operand) -> int:
    return np.dtype(str(array.type.dtype)).itemsize


def implements(intrinsic: Any, result: Callable[..., Any] | None = None) -> Callable[[Body], Body]:
    """Register a body. Unless the result is a number, `result` gives its type from the others'."""
    return lambda body: _BODIES.setdefault(intrinsic, (body, result))[0]


def intrinsic_type(intrinsic: Intrinsic) -> Any:
    (body, result), declaration = _BODIES[intrinsic], signature(intrinsic.py_func)
    annotations = [parameter.annotation for parameter in declaration.parameters.values()]
    fixed = list(map(_machine_type, annotations))

    def define(_: Any, *given: Any) -> Any:
        taken = [wanted or actual for wanted, actual in zip(fixed, given, strict=True)]
        returned = result(*given) if result else _machine_type(declaration.return_annotation)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Value:
            operands = zip(fixed, given, values, strict=True)
            arguments = [v if is_fixed else Operand(kind, v) for is_fixed, kind, v in operands]
            return body(Code(context, builder, returned), *arguments)

        return (returned or types.void)(*taken), emit

    # Numba would pack arguments that `define` took with a star into one tuple.
    context = next(iter(signature(define).parameters.values()))
    parameters = [context, *declaration.parameters.values()]
    define.__signature__ = declaration.replace(parameters=parameters)  # type: ignore[attr-defined]
    return inline_function(intrinsic, define, prefer_literal=Constant in annotations)


def inline_function(callee: Callee, define: Callable[..., Any], **options: bool) -> Any:
    """Return the type of a function for which `define` gives a signature and emits code."""
    name = callee.py_func.__name__
    return types.Function(make_intrinsic_template(define, define, name, **options))


def _machine_type(annotation: Any) -> Any:
    is_number = hasattr(annotation, "__metadata__")
    return from_dtype(np.dtype(get_args(annotation)[1])) if is_number else None


# ---- Memory --------------------------------------------------------------------------------------


def _prefetch(code: Code, array: Operand, index: Value, locality: int) -> None:
    item = code.builder.bitcast(code.builder.gep(code.field(array, DATA), [index]), _BYTE_POINTER)
    read, data = INT32(0), INT32(1)
    code.call("llvm.prefetch.p0", ir.VoidType(), item, read, INT32(locality), data)


implements(declared.prefetch)(partial(_prefetch, locality=3))
implements(declared.prefetch_far)(partial(_prefetch, locality=2))


@implements(declared.fill_zero)
def _fill_zero(code: Code, array: Operand) -> None:
    if array.type.layout != "C":
        raise TypeError("fill_zero takes a contiguous array.")
    cgutils.memset(code.builder, code.field(array, DATA), code.size(array), 0)


@implements(declared.copy_into)
def _copy_into(code: Code, target: Operand, source: Operand) -> None:
    if {target.type.layout, source.type.layout} != {"C"} or target.type.dtype != source.type.dtype:
        raise TypeError("copy_into takes contiguous arrays of one type.")
    if code.context.enable_boundscheck:
        limit = code.builder.add(code.field(target, COUNT), INT64(1))
        cgutils.do_boundscheck(code.context, code.builder, code.field(source, COUNT), limit)
    fields = [code.field(source, field) for field in (DATA, COUNT, ITEM_SIZE)]
    cgutils.raw_memmove(code.builder, code.field(target, DATA), *fields)


@implements(declared.load_word)
def _load_word(code: Code, array: Operand, index: Value) -> Value:
    word = code.load(array, index, INT32)
    return code.builder.zext(code.builder.bswap(word) if sys.byteorder == "big" else word, INT64)


# ---- Bits ----------------------------------------------------------------------------------------


@implements(declared.float_bits)
@implements(declared.bits_float)
@implements(declared.double_bits)
@implements(declared.bits_double)
def _reinterpret(code: Code, value: Value) -> Value:
    return code.builder.bitcast(value, code.context.get_value_type(code.result_type))


@implements(declared.trailing_zeros)
def _trailing_zeros(code: Code, bits: Value) -> Value:
    return code.builder.cttz(bits, cgutils.false_bit)


# ---- Threads -------------------------------------------------------------------------------------


@implements(declared.atomic_load)
def _atomic_load(code: Code, array: Operand, index: Value) -> Value:
    return code.builder.load_atomic(code.address(array, index, INT64), _ORDER, 8)


def _update(operation: str, code: Code, array: Operand, index: Value, value: Value) -> Value:
    return code.builder.atomic_rmw(operation, code.address(array, index, INT64), value, _ORDER)


implements(declared.atomic_add)(partial(_update, "add"))
implements(declared.atomic_max)(partial(_update, "max"))


@implements(declared.compare_and_swap)
def _compare_and_swap(code: Code, array: Operand, index: Value, old: Value, new: Value) -> Value:
    outcome = code.builder.cmpxchg(code.address(array, index, INT64), old, new, _ORDER)
    return code.builder.extract_value(outcome, 1)


@implements(declared.spin_hint)
def _spin_hint(code: Code) -> None:
    if code.has_feature("sse2"):
        code.call("llvm.x86.sse2.pause", ir.VoidType())


@implements(declared.yield_core)
def _yield_core(code: Code) -> None:
    code.call("SwitchToThread" if sys.platform == "win32" else "sched_yield", INT32)


@implements(declared.acquire_lock)
def _acquire_lock(code: Code, address: Value) -> None:
    lock, wait = code.builder.inttoptr(address, _BYTE_POINTER), INT32(1)
    code.call("PyThread_acquire_lock", INT32, lock, wait)


@implements(declared.release_lock)
def _release_lock(code: Code, address: Value) -> None:
    code.call("PyThread_release_lock", ir.VoidType(), code.builder.inttoptr(address, _BYTE_POINTER))


@implements(declared.call_task)
def _call_task(code: Code, function: Value, *arguments: Value) -> Value:
    return code.builder.call(code.builder.inttoptr(function, TASK_FUNCTION.as_pointer()), arguments)
