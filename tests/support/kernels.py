"""For tests that need the compiler, which a wheel does not hold."""

import pytest

from lumenboost._runtime.library import IS_CHECKOUT

needs_compiler = pytest.mark.skipif(not IS_CHECKOUT, reason="a wheel has no compiler")


def undeclared(kernel):
    """Return a kernel that Python may call with any arguments, as the product itself never does."""
    if not IS_CHECKOUT:
        return lambda *_: pytest.skip("a wheel has no compiler")
    twin = type(kernel)(kernel.py_func, kernel.inlining, kernel.keeps_gil)
    twin.name, twin.must_be_declared = kernel.name, False
    return twin
