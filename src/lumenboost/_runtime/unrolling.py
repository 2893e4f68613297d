"""The `@unrolled_up_to` decorator, for a hot loop whose inner loop is short but of any length.

    @unrolled_up_to(16)
    def add_lanes(n_lanes, rows): ...

The body is typed once and inlined once for each value of its first argument, from 1 on. In each
copy that value is a constant, so LLVM unrolls the loops that it bounds. Only kernels can call it.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.core import cgutils, types
from numba.extending import intrinsic

from lumenboost._runtime.intrinsics import INT64
from lumenboost._runtime.kernels import Kernel, inline_kernel

Body = TypeVar("Body", bound=Callable[..., None])


def unrolled_up_to(most: int) -> Callable[[Body], Body]:
    return lambda body: _switch(cast(Kernel, inline_kernel(body)), most)


def _switch(body: Kernel, most: int) -> Any:
    @intrinsic
    def call(_: Any, count: Any, *argument_types: Any) -> Any:
        packed_type = types.StarArgTuple.from_types([types.unliteral(t) for t in argument_types])
        callee = body.callee((types.int64, *packed_type))

        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            context.add_linking_libs([callee.library])
            arguments = cgutils.unpack_tuple(builder, values[1])
            beyond, done = builder.append_basic_block(), builder.append_basic_block()
            switch = builder.switch(values[0], beyond)
            for constant in map(INT64, range(1, most + 1)):
                builder.position_at_end(builder.append_basic_block())
                switch.add_case(constant, builder.block)
                context.call_internal(
                    builder, callee.fndesc, callee.signature, [constant, *arguments]
                )
                builder.branch(done)
            builder.position_at_end(beyond)
            message = f"{body.py_func.__name__} takes a count from 1 to {most}"
            context.call_conv.return_user_exc(builder, ValueError, (message,))
            builder.position_at_end(done)

        return types.void(types.int64, packed_type), emit

    return call
