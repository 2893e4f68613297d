"""The declared signatures cover all that the product does."""

import ast
import inspect
import pkgutil
import re
from importlib import import_module

import numpy as np
import pytest

import lumenboost
from lumenboost._runtime import signatures
from lumenboost._runtime.kernels import Kernel, declared_entries
from lumenboost._runtime.signatures import accepts, kind_of, new_signature
from lumenboost._runtime.sums import _sum_by_exponent
from tests.support.every_kernel import jobs
from tests.support.gpus import a_gpu


@pytest.mark.filterwarnings("error")
def test_jobs_that_call_every_kernel_in_every_form_find_it_declared():
    done = [job() for job in jobs()]
    assert len(done) > 100


def test_each_declaration_names_a_kernel_and_reads_back_as_it_was_written():
    entries = declared_entries()
    assert len({signature.symbol for _, signature in entries}) == len(entries) > 100
    for kernel, signature in entries:
        assert isinstance(kernel, Kernel)
        assert new_signature(kernel.name, signature.kinds) == signature


def test_an_undeclared_signature_is_refused(monkeypatch):
    monkeypatch.setattr(signatures, "IS_DECLARING", False)
    with pytest.raises(TypeError, match=r"_sum_by_exponent is not declared for \(array\(int8, 1\)"):
        _sum_by_exponent(np.zeros(3, np.int8), np.zeros((2, 2), np.int64))


@pytest.mark.parametrize(
    ("wider", "narrower"),
    [(1.5, 2), (np.eye(3)[::2], np.eye(3)), ((1.5, None), (np.int8(1), None))],
)
def test_some_kinds_take_others_but_not_the_reverse(wider, narrower):
    assert accepts(kind_of(wider), kind_of(narrower))
    assert not accepts(kind_of(narrower), kind_of(wider))


def test_every_kernel_that_python_code_calls_by_name_is_declared():
    """Finds those on paths that no test takes."""
    called = set()
    for found in pkgutil.walk_packages(lumenboost.__path__, "lumenboost."):
        if re.match(r"lumenboost\.(_compiler|spark|__main__)", found.name):
            continue
        with a_gpu():
            module = import_module(found.name)
        for call in calls_from_python(ast.parse(inspect.getsource(module))):
            if isinstance(callee := vars(module).get(getattr(call.func, "id", "")), Kernel):
                called.add(callee.name)
    assert len(called) > 50
    assert called <= set(signatures.declared_kernels())


def calls_from_python(node):
    if isinstance(node, ast.Call):
        yield node
    for child in ast.iter_child_nodes(node):
        marks = " ".join(map(ast.unparse, getattr(child, "decorator_list", ())))
        if not re.search(r"kernel\b|parallel|unrolled_up_to|RowLoop", marks):
            yield from calls_from_python(child)
