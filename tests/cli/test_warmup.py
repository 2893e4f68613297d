from tests.support.processes import finish, start_python

SCRIPT = """
import sys
from lumenboost._runtime import kernels
from lumenboost.cli import main

# A few will do: in a checkout, all of them would take minutes to compile.
entries = [each for each in kernels.declared_entries() if "random" in each[0].name]
kernels.declared_entries = lambda: entries
assert main(["warmup"]) == 0
compiler = sys.modules.get("lumenboost._compiler.jit")
assert entries and (compiler is None or len(compiler._addresses) == len(entries))
"""


def test_warmup_loads_the_declared_kernels():
    assert finish(start_python(SCRIPT))[0].startswith("Everything is compiled")
