"""Entry points: C functions that unpack Python's arguments, call a kernel and return its result.

They use only Python's stable ABI, and the fields of an array that NumPy's own ABI fixes. So one
build serves every Python from 3.11 and every NumPy. `_runtime.library` says what their state holds.
"""

from itertools import count
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.np.arrayobj import populate_array

from lumenboost._compiler.arguments import type_for
from lumenboost._compiler.calls import compile_kernel
from lumenboost._compiler.intrinsics import Code, Value
from lumenboost._compiler.pipeline import INT32, INT64, Library
from lumenboost._runtime.kernels import Kernel, Loop
from lumenboost._runtime.library import ADDRESS_NAME, GUARDS, NONE, OTHERWISE, RAISE
from lumenboost._runtime.signatures import ArrayKind, Kind, Signature, StructKind, TupleKind

_OBJECT = ir.IntType(8).as_pointer()
# Offsets in bytes: in any object, and in an array.
_TYPE, _DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = 8, 16, 24, 32, 40, 56, 64
_C_CONTIGUOUS, _PY_EQ = INT32(1), INT32(2)
# By NumPy's letter for a kind of number: the function that reads one, and the type that it gives.
_READERS = {
    "b": ("PyObject_IsTrue", types.int32),
    "i": ("PyLong_AsLongLong", types.int64),
    "u": ("PyLong_AsUnsignedLongLongMask", types.uint64),
    "f": ("PyFloat_AsDouble", types.float64),
}
_WRITERS = {
    types.boolean: "PyBool_FromLong",
    types.int64: "PyLong_FromLongLong",
    types.uint64: "PyLong_FromUnsignedLongLong",
    types.float64: "PyFloat_FromDouble",
}


def bitcode_of(kernel: Kernel, signature: Signature) -> bytes:
    """Return LLVM IR that defines `signature.symbol`, and all that it calls."""
    with global_compiler_lock:
        context = cpu_target.target_context
        context.refresh()
        compiled = compile_kernel(kernel, tuple(map(type_for, signature.kinds)))
        module = context.create_module(signature.symbol)
        function = ir.Function(module, ir.FunctionType(_OBJECT, [_OBJECT] * 2), signature.symbol)
        builder = ir.IRBuilder(function.append_basic_block())
        library = Library(context.codegen(), signature.symbol)
        with context.push_code_library(library):
            _Entry(compiled.target_context, builder, None).define(kernel, signature, compiled)
        library.add_ir_module(module)
        library.add_linking_library(compiled.library)
        library.finalize()
        return library._final_module.as_bitcode()


class _Entry(Code):
    def define(self, kernel: Kernel, signature: Signature, compiled: Any) -> None:
        builder = self.builder
        self._state, arguments = builder.function.args
        self._guards = self.call("PyBytes_AsString", _OBJECT, self._item(self._state, GUARDS))
        self._offsets = count(8, 8)  # after the type of `arguments`
        self._mismatch = builder.append_basic_block("mismatch")
        with builder.goto_block(self._mismatch):
            otherwise = self._item(self._state, OTHERWISE)
            builder.ret(self.call("PyObject_CallObject", _OBJECT, otherwise, arguments))
        values = self._items(signature.kinds, arguments)
        if isinstance(kernel, Loop):
            values[2:] = [self.context.make_tuple(builder, compiled.signature.args[2], values[2:])]
        thread = None if kernel.keeps_gil else self.call("PyEval_SaveThread", _OBJECT)
        status, result = self.context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, values
        )
        if thread is not None:
            self.call("PyEval_RestoreThread", ir.VoidType(), thread)
        with cgutils.if_unlikely(builder, status.is_error):
            pickled = builder.load(status.excinfoptr)
            address = builder.ptrtoint(builder.extract_value(pickled, 0), INT64)
            size = builder.zext(builder.extract_value(pickled, 1), INT64)
            where = self._box(
                types.UniTuple(types.int64, 2), cgutils.pack_array(builder, [address, size])
            )
            self.call("PyObject_CallObject", _OBJECT, self._item(self._state, RAISE), where)
            self.call("Py_DecRef", ir.VoidType(), where)
            builder.ret(_OBJECT(None))
        builder.ret(self._box(compiled.signature.return_type, result))

    def _item(self, items: Value, index: int) -> Value:
        return self.call("PyTuple_GetItem", _OBJECT, items, INT64(index))

    def _at(self, base: Value, offset: int, kind: Any = _OBJECT) -> Value:
        pointer = self.builder.gep(base, [INT64(offset)])
        return self.builder.load(self.builder.bitcast(pointer, kind.as_pointer()))

    def _guard(self, kind: Any = _OBJECT) -> Value:
        """Return the next thing to compare with."""
        return self._at(self._guards, next(self._offsets), kind)

    def _require(self, found: Value, expected: Value) -> None:
        matches = self.builder.append_basic_block()
        self.builder.cbranch(
            self.builder.icmp_signed("==", found, expected), matches, self._mismatch
        )
        self.builder.position_at_end(matches)

    def _items(self, kinds: tuple[Kind, ...], items: Value) -> list[Value]:
        self._require(self.call("PyTuple_Size", INT64, items), INT64(len(kinds)))
        return [self._unbox(kind, self._item(items, index)) for index, kind in enumerate(kinds)]

    def _unbox(self, kind: Kind, value: Value) -> Value:
        """Check a Python object, and return it as a kernel takes it."""
        self._require(self._at(value, _TYPE), self._guard())
        match kind:
            case ArrayKind():
                return self._array(kind, value)
            case TupleKind(_, kinds):
                items = self._items(kinds, value)
                return self.context.make_tuple(self.builder, type_for(kind), items)
            case StructKind():
                name = self._item(self._state, ADDRESS_NAME)
                number = self.call("PyObject_GetAttr", _OBJECT, value, name)
                address = self.call("PyLong_AsVoidPtr", _OBJECT, number)
                self.call("Py_DecRef", ir.VoidType(), number)
                self._require(self._at(address, 0), self._guard())
                return address
        if kind is type(None):
            return self.context.get_dummy_value()
        return self._number(kind, value)

    def _array(self, kind: ArrayKind, value: Value) -> Value:
        builder, array_type = self.builder, type_for(kind)
        self._require(self._at(value, _NDIM, INT32), INT32(kind.ndim))
        dtypes = self._at(value, _DTYPE), self._guard()
        self._require(self.call("PyObject_RichCompareBool", INT32, *dtypes, _PY_EQ), INT32(1))
        is_contiguous = builder.and_(self._at(value, _FLAGS, INT32), _C_CONTIGUOUS)
        self._require(is_contiguous, self._guard(INT32))
        shape, strides = (
            [self._at(self._at(value, field), 8 * axis, INT64) for axis in range(kind.ndim)]
            for field in (_SHAPE, _STRIDES)
        )
        array = self.context.make_array(array_type)(self.context, builder)
        data = builder.bitcast(self._at(value, _DATA), array.data.type)
        populate_array(array, data, shape, strides, INT64(kind.dtype.itemsize), None)
        return array._getvalue()

    def _number(self, kind: Any, value: Value) -> Value:
        builder, (function, read_as) = self.builder, _READERS[np.dtype(kind).kind]
        number = self.call(function, self.context.get_value_type(read_as), value)
        compare = builder.fcmp_ordered if read_as == types.float64 else builder.icmp_signed
        with cgutils.if_unlikely(builder, compare("==", number, number.type(-1))):
            has_failed = cgutils.is_not_null(builder, self.call("PyErr_Occurred", _OBJECT))
            with builder.if_then(has_failed):
                builder.ret(_OBJECT(None))
        return self.context.cast(builder, number, read_as, type_for(kind))

    def _box(self, kind: Any, value: Value) -> Value:
        """Return a new Python object for a number, None, or a tuple of those."""
        builder, kind = self.builder, types.unliteral(kind)
        if isinstance(kind, types.BaseTuple):
            items = self.call("PyTuple_New", _OBJECT, INT64(len(kind)))
            with builder.if_then(cgutils.is_null(builder, items)):
                builder.ret(items)
            for index, item in enumerate(cgutils.unpack_tuple(builder, value, len(kind))):
                self.call(
                    "PyTuple_SetItem", INT32, items, INT64(index), self._box(kind[index], item)
                )
            return items
        if kind == types.none:
            none = self._item(self._state, NONE)
            self.call("Py_IncRef", ir.VoidType(), none)
            return none
        wide = types.float64 if isinstance(kind, types.Float) else types.int64
        function = _WRITERS.get(kind) or _WRITERS[wide]
        return self.call(function, _OBJECT, self.context.cast(builder, value, kind, wide))
