"""What the decorators promise, whatever stands behind them."""

import numpy as np
import pytest

from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.library import IS_CHECKOUT
from tests.support.processes import finish, start_python

IMPORT_ALL_BUT_THE_COMPILER = """
import importlib, pathlib, sys
import lumenboost
from tests.support import cupy_on_host

sys.modules.update(cupy=cupy_on_host, cupyx=cupy_on_host)
root = pathlib.Path(lumenboost.__file__).parent
for path in root.rglob("*.py"):
    parts = path.relative_to(root.parent).with_suffix("").parts
    if not {"_compiler", "__main__", "site", "spark"} & set(parts):
        importlib.import_module(".".join(parts).removesuffix(".__init__"))
print("lumenboost._trees.hist.grower" in sys.modules, {"numba", "llvmlite"} & set(sys.modules))
print(lumenboost._runtime.random.derive(0, 0), "llvmlite" in sys.modules)
"""


def test_the_compiler_is_imported_only_when_a_checkout_calls_a_kernel():
    output, _ = finish(start_python(IMPORT_ALL_BUT_THE_COMPILER))
    assert output.splitlines() == ["True set()", f"{0xE220A8397B1DCDAF - 2**64} {IS_CHECKOUT}"]


def test_python_cannot_call_an_intrinsic():
    with pytest.raises(TypeError, match="fill_zero can be called only from a kernel"):
        fill_zero(np.ones(3))
