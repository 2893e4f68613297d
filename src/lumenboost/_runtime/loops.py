"""The `@parallel` decorator, which turns the body of a loop into the loop.

    @parallel
    def scale(task, thread, values, factor): ...

    scale(team, n_tasks, values, factor)     # from Python or from a kernel

`thread` is below `team_size(team)` and indexes per-thread scratch. Loops do not nest.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, cast

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from lumenboost._runtime.atomics import TASK_FUNCTION
from lumenboost._runtime.intrinsics import INT64
from lumenboost._runtime.kernels import Kernel
from lumenboost._runtime.team import Team, run_loop

Arguments = ParamSpec("Arguments")


class _Loop(Kernel):
    def __init__(self, body: Kernel, is_brief: bool = False) -> None:
        fork_and_join = _fork_and_join(body, holds_gil=is_brief)

        def loop(team: Team, n_tasks: int, *arguments: Any) -> None:
            fork_and_join(team, n_tasks, *arguments)

        loop.__name__, loop.__doc__ = body.py_func.__name__, body.py_func.__doc__
        super().__init__(loop, nogil=not is_brief)
        self._fork_and_join = _fork_and_join(body, holds_gil=False)  # for calls from kernels

    @cached_property
    def _numba_type_(self) -> Any:
        self.typingctx.refresh()
        return self.typingctx.resolve_value_type(self._fork_and_join)


def parallel(
    body: Callable[Concatenate[int, int, Arguments], None],
) -> Callable[Concatenate[Team, int, Arguments], None]:
    return cast(Callable[..., None], _Loop(Kernel(body)))


def brief_parallel(
    body: Callable[Concatenate[int, int, Arguments], None],
) -> Callable[Concatenate[Team, int, Arguments], None]:
    """Like `parallel`, for tasks of microseconds. A lone task is run as a `brief_kernel`."""
    return cast(Callable[..., None], _Loop(Kernel(body), is_brief=True))


@contextmanager
def _without_gil(context: Any, builder: Any, condition: Any) -> Iterator[None]:
    python = context.get_python_api(builder)
    thread_state = cgutils.alloca_once(builder, python.voidptr)
    with builder.if_then(condition):
        builder.store(python.save_thread(), thread_state)
    yield
    with builder.if_then(condition):
        python.restore_thread(builder.load(thread_state))


def _fork_and_join(body: Kernel, holds_gil: bool) -> Any:
    @intrinsic
    def launch(_: Any, team: Any, n_tasks: Any, *argument_types: Any) -> Any:
        packed_type = types.StarArgTuple.from_types([types.unliteral(t) for t in argument_types])
        task = body.callee((types.int64, types.int64, *packed_type))
        runner = cast(Kernel, run_loop).callee((team, types.int64, types.int64, types.int64))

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

    # What the cache needs to know of a function: its name and where its source is.
    launch.__module__, launch.__qualname__ = body.py_func.__module__, body.py_func.__qualname__
    launch.py_func = body.py_func
    return launch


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
