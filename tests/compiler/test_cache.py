"""First runs, on a copy of the compiler with two tiny kernels: the real ones take too long."""

import shutil
from pathlib import Path

import pytest

import lumenboost
from tests.support.processes import finish, linux_only, start_python

CALLEE = """
from lumenboost._runtime import kernel

@kernel
def amount():
    return 1
"""
CALLER = """
from lumenboost._runtime import kernel
from lumenboost.callee import amount

@kernel
def answer():
    return 10 * amount()
"""
INTERRUPTED = """
import signal
from llvmlite.binding import JITLibraryBuilder

def interrupt(*arguments, link=JITLibraryBuilder.link):
    JITLibraryBuilder.link = link
    link(*arguments).detach()
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
JITLibraryBuilder.link = interrupt
try:
    raise SystemExit(f"Ctrl-C was lost, and the answer is {answer()}")
except KeyboardInterrupt:
    pass
"""
INTERRUPTED_IMPORT = """
import signal, sys

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "numba.np.arrayobj":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
try:
    raise SystemExit(f"Ctrl-C was lost, and the answer is {answer()}")
except KeyboardInterrupt:
    pass
"""
HOMELESS = """
import os, pwd
del os.environ["XDG_CACHE_HOME"]
os.environ.pop("HOME", None)
pwd.getpwuid = {}.__getitem__
"""
RUN = "from lumenboost.caller import answer\n{}\nprint(answer())"


class Install:
    def __init__(self, folder):
        self.folder, self.package = folder, folder / "lumenboost"
        source = Path(lumenboost.__file__).parent
        without_caches = shutil.ignore_patterns("__pycache__")
        for name in "_runtime", "_compiler":
            shutil.copytree(source / name, self.package / name, ignore=without_caches)
        for name in "_errors.py", "_thread_limits.py", "_types.py", "_version.py":
            shutil.copy(source / name, self.package)
        for name, text in [("__init__", ""), ("callee", CALLEE), ("caller", CALLER)]:
            (self.package / f"{name}.py").write_text(text)

    def start(self, after_import="", chosen=""):
        return start_python(
            RUN.format(after_import),
            self.folder,
            XDG_CACHE_HOME=str(self.folder / "home"),
            LUMENBOOST_CACHE_DIR=chosen,
            LUMENBOOST_DECLARE="1",
            NUMBA_CACHE_DIR="",
            PYTHONDONTWRITEBYTECODE="1",
        )

    def run(self, **options):
        """Return the answer, and whether it had to be compiled."""
        output, self.errors = finish(self.start(**options))
        return int(output), "compiling" in self.errors

    def forbid(self, name):
        """Put a file where a folder is wanted: unlike permissions, that also stops root."""
        (self.folder / name).touch()

    def entries(self, below=""):
        return list((self.folder / below).rglob("*.kernel"))


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_first_runs_at_once_leave_one_good_entry(install):
    runs = [install.start() for _ in range(3)]
    assert [finish(run)[0] for run in runs] == ["10\n"] * 3
    assert list((install.package / "__pycache__").iterdir()) == install.entries()
    assert install.run() == (10, False)


def test_a_read_only_install_keeps_its_code_in_the_users_cache(install):
    install.forbid("lumenboost/__pycache__")
    assert install.run() == (10, True)
    assert install.entries("home")
    assert install.run() == (10, False)


def test_with_nowhere_to_write_it_runs_and_names_the_remedy(install):
    install.forbid("lumenboost/__pycache__")
    install.forbid("home")
    assert install.run() == (10, True)
    assert "LUMENBOOST_CACHE_DIR" in install.errors
    assert install.run(chosen=str(install.folder / "chosen")) == (10, True)
    assert install.entries() == install.entries("chosen") != []


@linux_only
def test_a_user_with_no_home_is_served(install):
    assert install.run(after_import=HOMELESS) == (10, True)
    for entry in install.entries():
        entry.unlink()
    (install.package / "__pycache__").rmdir()
    install.forbid("lumenboost/__pycache__")
    assert install.run(after_import=HOMELESS) == (10, True)
    assert install.entries() == []


def test_a_damaged_entry_is_replaced(install):
    install.run()
    for damage in lambda good: b"", lambda good: good[:99] + bytes([good[99] ^ 1]) + good[100:]:
        for entry in install.entries():
            entry.write_bytes(damage(entry.read_bytes()))
        assert install.run() == (10, True)
    assert install.run() == (10, False)


def test_an_edit_to_a_callee_in_another_file_is_noticed(install):
    assert install.run() == (10, True)
    (install.package / "callee.py").write_text(CALLEE.replace("1", "2"))
    assert install.run() == (20, True)


def test_an_edit_to_the_compiler_is_noticed(install):
    assert install.run() == (10, True)
    with (install.package / "_compiler" / "vectors.py").open("a") as source:
        source.write("# edited\n")
    assert install.run() == (10, True)


def test_an_upgrade_under_a_running_process_does_not_poison_the_cache(install):
    upgrade = f"open('lumenboost/callee.py', 'w').write({CALLEE.replace('1', '2')!r})"
    assert install.run(after_import=upgrade) == (10, True)
    assert install.run()[0] == 20


def test_ctrl_c_while_compiling_or_loading_is_seen_and_harms_nothing(install):
    assert install.run(after_import=INTERRUPTED) == (10, True)
    assert install.run(after_import=INTERRUPTED) == (10, False)


def test_ctrl_c_while_importing_the_compiler_is_seen_and_harms_nothing(install):
    assert install.run(after_import=INTERRUPTED_IMPORT) == (10, True)
