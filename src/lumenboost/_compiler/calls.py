"""How a kernel calls each sort of callee."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate
from numba.extending import typeof_impl

from lumenboost._compiler.intrinsics import TASK_FUNCTION, inline_function, intrinsic_type
from lumenboost._compiler.pipeline import INT64, compile_callee
from lumenboost._compiler.vectors import Vectors
from lumenboost._runtime import kernels
from lumenboost._runtime.threads import run_loop


def compile_kernel(kernel: kernels.Kernel, argument_types: tuple[Any, ...]) -> Any:
    """Return Numba's compile result for a call from Python."""
    if not isinstance(kernel, kernels.Loop):
        return compile_callee(kernel.py_func, argument_types, None)
    packed = types.StarArgTuple.from_types(argument_types[2:])
    return compile_callee(_whole_loop(kernel), (*argument_types[:2], packed), None)


@typeof_impl.register(kernels.Callee)
def _type_of_callee(callee: kernels.Callee, _: Any) -> Any:
    return _function_type(callee)


@cache
def _function_type(callee: kernels.Callee) -> Any:
    """Return how a kernel that names this callee sees it."""
    match callee:
        case kernels.Intrinsic():
            return intrinsic_type(callee, Vectors)
        case kernels.Loop():
            return _fork_and_join(callee, holds_gil=False)
        case kernels.Unrolled():
            return _switch(callee)

    class Call(AbstractTemplate):
        key = callee

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return None if keywords else _compiled(callee, _plain(arguments)).signature

        def get_impl_key(self, signature: Any) -> Any:
            return _compiled(callee, signature.args).fndesc

    return types.Function(Call)


@cache
def _compiled(callee: Any, argument_types: tuple[Any, ...]) -> Any:
    """Return Numba's compile result for a call from another kernel."""
    if isinstance(callee, kernels.Choice):
        first_class = getattr(argument_types[0], "instance_class", np.ndarray)
        return _compiled(callee.by_class[first_class], argument_types)
    inlining = "always" if isinstance(callee, kernels.Unrolled) else callee.inlining
    result = compile_callee(callee.py_func, argument_types, inlining)
    cpu_target.target_context.insert_user_function(result.fndesc, result.fndesc, [result.library])
    return result


def _plain(argument_types: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(types.unliteral, argument_types))


def _switch(body: kernels.Unrolled) -> Any:
    """Inline the body once for each count, and jump to the copy that is asked for."""

    def define(_: Any, count: Any, *argument_types: Any) -> Any:
        packed_type = types.StarArgTuple.from_types(_plain(argument_types))
        callee = _compiled(body, (types.int64, *packed_type))

        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            context.add_linking_libs([callee.library])
            arguments = cgutils.unpack_tuple(builder, values[1])
            beyond, done = builder.append_basic_block(), builder.append_basic_block()
            switch = builder.switch(values[0], beyond)
            for constant in map(INT64, range(1, body.most + 1)):
                builder.position_at_end(builder.append_basic_block())
                switch.add_case(constant, builder.block)
                context.call_internal(
                    builder, callee.fndesc, callee.signature, [constant, *arguments]
                )
                builder.branch(done)
            builder.position_at_end(beyond)
            message = f"{body.py_func.__name__} takes a count from 1 to {body.most}"
            context.call_conv.return_user_exc(builder, ValueError, (message,))
            builder.position_at_end(done)

        return types.void(types.int64, packed_type), emit

    return inline_function(body, define)


# ---- Parallel loops ------------------------------------------------------------------------------


def _whole_loop(body: kernels.Loop) -> Callable[..., None]:
    fork_and_join: Any = SimpleNamespace(_numba_type_=_fork_and_join(body, body.keeps_gil))

    def loop(team: Any, n_tasks: int, *arguments: Any) -> None:
        fork_and_join(team, n_tasks, *arguments)

    loop.__qualname__ = f"loop[{body.py_func.__module__}.{body.py_func.__qualname__}]"  # its symbol
    return loop


def _fork_and_join(body: kernels.Loop, holds_gil: bool) -> Any:
    def define(_: Any, team: Any, n_tasks: Any, *argument_types: Any) -> Any:
        packed_type = types.StarArgTuple.from_types(_plain(argument_types))
        task = _compiled(body, (types.int64, types.int64, *packed_type))
        runner = _compiled(run_loop, (team, types.int64, types.int64, types.int64))

        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            context.add_linking_libs([task.library, runner.library])
            packed = cgutils.alloca_once_value(builder, values[2])
            function = _task_function(context, builder.module, task, packed.type)
            addresses = [builder.ptrtoint(pointer, INT64) for pointer in (function, packed)]
            is_long = builder.icmp_signed(">", values[1], INT64(1))
            with _without_gil(context, builder, is_long) if holds_gil else nullcontext():
                failed = context.call_internal(
                    builder, runner.fndesc, runner.signature, [*values[:2], *addresses]
                )
            with cgutils.if_unlikely(builder, failed):
                message = f"a task of {body.py_func.__name__} failed"
                context.call_conv.return_user_exc(builder, RuntimeError, (message,))

        return types.void(team, types.int64, packed_type), emit

    return inline_function(body, define)


def _task_function(context: Any, module: Any, task: Any, packed_pointer_type: Any) -> Any:
    """Emit a function that any thread can call by address: it unpacks arguments and runs a task."""
    function = ir.Function(module, TASK_FUNCTION, module.get_unique_name("task"))
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    address, task_index, thread = function.args
    packed = builder.load(builder.inttoptr(address, packed_pointer_type))
    arguments = [task_index, thread, *cgutils.unpack_tuple(builder, packed)]
    status, _ = context.call_internal_no_propagate(builder, task.fndesc, task.signature, arguments)
    builder.ret(builder.zext(status.is_error, INT64))
    return function


@contextmanager
def _without_gil(context: Any, builder: Any, condition: Any) -> Iterator[None]:
    python = context.get_python_api(builder)
    thread_state = cgutils.alloca_once(builder, python.voidptr)
    with builder.if_then(condition):
        builder.store(python.save_thread(), thread_state)
    yield
    with builder.if_then(condition):
        python.restore_thread(builder.load(thread_state))
