"""Processor levels; and, when the tests run against a wheel, a library that cannot be used."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lumenboost
from lumenboost._runtime import library
from tests.support.processes import finish, start_python


@pytest.mark.parametrize(
    ("found", "variable", "expected"),
    [
        (["AVX2", "FMA3", "AVX512F", "AVX512_SKX"], "", "avx512"),
        (["X86_V3", "X86_V4"], " AVX2 ", "avx2"),
        (["X86_V3"], "avx512", "avx2"),
        (["AVX2", "FMA3", "AVX512F"], "", "avx2"),
        (["AVX2"], "", "baseline"),
        (["X86_V3"], "baseline", "baseline"),
        (["ASIMDHP", "SVE"], "", "baseline"),
    ],
)
def test_the_level_is_the_highest_that_is_present_and_allowed(
    monkeypatch, found, variable, expected
):
    monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {"found": found}})
    monkeypatch.setenv("LUMENBOOST_CPU", variable)
    assert library.processor_level.__wrapped__() == expected


def test_an_unknown_level_is_refused(monkeypatch):
    monkeypatch.setenv("LUMENBOOST_CPU", "sse9")
    with pytest.raises(ValueError, match="LUMENBOOST_CPU must be one of baseline, avx2, avx512"):
        library.processor_level.__wrapped__()


def test_the_level_agrees_with_what_linux_reports(monkeypatch):
    if not (cpuinfo := Path("/proc/cpuinfo")).exists():
        pytest.skip("needs Linux")
    monkeypatch.delenv("LUMENBOOST_CPU", raising=False)
    flags = set(cpuinfo.read_text().split())
    expected = "avx512" if "avx512vl" in flags else "avx2" if "avx2" in flags else "baseline"
    assert library.processor_level.__wrapped__() == expected


def edit_description(folder, **fingerprint):
    path = folder / library.DESCRIPTION
    description = json.loads(path.read_text())
    description["fingerprint"] |= fingerprint
    path.write_text(json.dumps(description))


def code_in(folder):
    return next(folder.glob("kernels.*"))


def for_another_system(folder):
    code_in(folder).write_bytes(b"MZ" + bytes(5000))
    edit_description(folder, **library.fingerprint(code_in(folder)))


MISHAPS = {
    "is missing": lambda folder: code_in(folder).unlink(),
    "library.json is missing": shutil.rmtree,
    "is damaged": lambda folder: code_in(folder).write_bytes(code_in(folder).read_bytes()[:-999]),
    "library.json is damaged": lambda folder: (folder / library.DESCRIPTION).write_text("[]"),
    "another build, of version 0.0.1": lambda folder: edit_description(folder, version="0.0.1"),
    "another build": lambda folder: edit_description(folder, signatures=1),
    "another system": for_another_system,
}
TRAIN = """
import lumenboost
try:
    lumenboost.train({}, lumenboost.DMatrix([[0], [1]], [0, 1]))
except ImportError as error:
    print(error)
"""


@pytest.mark.skipif(library.IS_CHECKOUT, reason="a checkout has no library")
@pytest.mark.parametrize("complaint", MISHAPS)
def test_a_library_that_cannot_serve_says_how_to_reinstall(tmp_path, complaint):
    shutil.copytree(Path(lumenboost.__file__).parent, tmp_path / "lumenboost")
    MISHAPS[complaint](tmp_path / "lumenboost" / library.FOLDER.name)
    message, _ = finish(start_python(TRAIN, tmp_path))
    assert complaint in message
    assert "--force-reinstall" in message
