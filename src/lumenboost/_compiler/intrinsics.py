"""The bodies of intrinsics, in LLVM IR: each is the method that has its declaration's name.

A declaration's annotations say how it is called. An argument with a machine type, such as `Int64`,
is converted and reaches the body as an LLVM value. Any other is left as it is, in an `Operand`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from inspect import signature
from typing import Any, NamedTuple, get_args

import numpy as np
from llvmlite import ir
from numba import from_dtype
from numba.core import cgutils, types
from numba.core.typing.templates import make_intrinsic_template

from lumenboost._compiler.pipeline import COUNT, DATA, INT32, INT64, ITEM_SIZE
from lumenboost._runtime.kernels import Callee, Intrinsic
from lumenboost._runtime.vectors import Constant

Value = Any  # of LLVM

# A task as compiled code: (its packed arguments, task, thread) -> 0, or 1 if it raised.
TASK_FUNCTION = ir.FunctionType(INT64, [INT64, INT64, INT64])

_BYTE_POINTER = ir.IntType(8).as_pointer()
_ORDER = "seq_cst"


class Operand(NamedTuple):
    type: Any  # of Numba
    value: Value


@dataclass
class Code:
    """Where a body writes its instructions."""

    context: Any
    builder: Any
    result_type: Any

    def has_feature(self, name: str) -> Value:
        """Whether the target has one of `targets.FEATURES`. The optimiser drops the other case."""
        return self.call(f"has.{name}", cgutils.bool_t)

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

    def read(self, array: Operand, index: Value, kind: Any) -> Value:
        return self.builder.load(self.address(array, index, kind), align=_item_size(array))

    def write(self, array: Operand, index: Value, value: Value) -> None:
        self.builder.store(value, self.address(array, index, value.type), align=_item_size(array))

    def mark(self, instruction: Value, hint: str) -> Value:
        instruction.set_metadata(hint, self.builder.module.add_metadata([]))
        return instruction


def _item_size(array: Operand) -> int:
    return np.dtype(str(array.type.dtype)).itemsize


class Intrinsics(Code):
    def prefetch(self, array: Operand, index: Value, locality: int = 3) -> None:
        item = self.builder.gep(self.field(array, DATA), [index])
        item, read, data = self.builder.bitcast(item, _BYTE_POINTER), INT32(0), INT32(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), item, read, INT32(locality), data)

    prefetch_far = partialmethod(prefetch, locality=2)

    def fill_zero(self, array: Operand) -> None:
        if array.type.layout != "C":
            raise TypeError("fill_zero takes a contiguous array.")
        cgutils.memset(self.builder, self.field(array, DATA), self.size(array), 0)

    def copy_into(self, target: Operand, source: Operand) -> None:
        layouts = target.type.layout, source.type.layout
        if layouts != ("C", "C") or target.type.dtype != source.type.dtype:
            raise TypeError("copy_into takes contiguous arrays of one type.")
        if self.context.enable_boundscheck:
            limit = self.builder.add(self.field(target, COUNT), INT64(1))
            cgutils.do_boundscheck(self.context, self.builder, self.field(source, COUNT), limit)
        fields = [self.field(source, field) for field in (DATA, COUNT, ITEM_SIZE)]
        cgutils.raw_memmove(self.builder, self.field(target, DATA), *fields)

    def load_word(self, array: Operand, index: Value) -> Value:
        return self.builder.zext(
            self.read(array, index, INT32), INT64
        )  # all targets are little-endian

    def float_bits(self, value: Value) -> Value:
        return self.builder.bitcast(value, self.context.get_value_type(self.result_type))

    bits_float = double_bits = bits_double = float_bits

    def trailing_zeros(self, bits: Value) -> Value:
        return self.builder.cttz(bits, cgutils.false_bit)

    def atomic_load(self, array: Operand, index: Value) -> Value:
        return self.builder.load_atomic(self.address(array, index, INT64), _ORDER, 8)

    def atomic_add(self, array: Operand, index: Value, value: Value, how: str = "add") -> Value:
        return self.builder.atomic_rmw(how, self.address(array, index, INT64), value, _ORDER)

    atomic_max = partialmethod(atomic_add, how="max")

    def compare_and_swap(self, array: Operand, index: Value, old: Value, new: Value) -> Value:
        outcome = self.builder.cmpxchg(self.address(array, index, INT64), old, new, _ORDER)
        return self.builder.extract_value(outcome, 1)

    def spin_hint(self) -> None:
        with self.builder.if_then(self.has_feature("sse2")):
            self.call("llvm.x86.sse2.pause", ir.VoidType())
        with self.builder.if_then(self.has_feature("neon")):
            self.call("llvm.aarch64.hint", ir.VoidType(), INT32(1))  # yield

    def yield_core(self) -> None:
        with self.builder.if_else(self.has_feature("windows")) as systems:
            for system, name in zip(systems, ("SwitchToThread", "sched_yield"), strict=True):
                with system:
                    self.call(name, INT32)

    def acquire_lock(self, address: Value) -> None:
        lock, wait = self.builder.inttoptr(address, _BYTE_POINTER), INT32(1)
        self.call("PyThread_acquire_lock", INT32, lock, wait)

    def release_lock(self, address: Value) -> None:
        lock = self.builder.inttoptr(address, _BYTE_POINTER)
        self.call("PyThread_release_lock", ir.VoidType(), lock)

    def call_task(self, function: Value, *arguments: Value) -> Value:
        pointer = self.builder.inttoptr(function, TASK_FUNCTION.as_pointer())
        return self.builder.call(pointer, arguments)


def returns(result_type: Callable[..., Any]) -> Callable[[Any], Any]:
    """Mark a body whose result is no plain number, but has a type that follows from the others."""

    def mark(body: Any) -> Any:
        body.result_type = result_type
        return body

    return mark


def intrinsic_type(intrinsic: Intrinsic, bodies: type[Code]) -> Any:
    body, declaration = getattr(bodies, intrinsic.py_func.__name__), signature(intrinsic.py_func)
    result = getattr(body, "result_type", None)
    annotations = [parameter.annotation for parameter in declaration.parameters.values()]
    fixed = list(map(_machine_type, annotations))

    def define(_: Any, *given: Any) -> Any:
        taken = [wanted or actual for wanted, actual in zip(fixed, given, strict=True)]
        returned = result(*given) if result else _machine_type(declaration.return_annotation)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Value:
            operands = zip(fixed, given, values, strict=True)
            arguments = [v if is_fixed else Operand(kind, v) for is_fixed, kind, v in operands]
            return body(bodies(context, builder, returned), *arguments)

        return (returned or types.void)(*taken), emit

    # Numba would pack arguments that `define` took with a star into one tuple.
    parameters = [signature(define).parameters["_"], *declaration.parameters.values()]
    define.__signature__ = declaration.replace(parameters=parameters)  # type: ignore[attr-defined]
    return inline_function(intrinsic, define, prefer_literal=Constant in annotations)


def inline_function(callee: Callee, define: Callable[..., Any], **options: bool) -> Any:
    """Return the type of a function for which `define` gives a signature and emits code."""
    name = callee.py_func.__name__
    return types.Function(make_intrinsic_template(define, define, name, **options))


def _machine_type(annotation: Any) -> Any:
    is_number = hasattr(annotation, "__metadata__")
    return from_dtype(np.dtype(get_args(annotation)[1])) if is_number else None
