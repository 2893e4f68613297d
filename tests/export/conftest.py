from functools import partial

import pytest

from lumenboost import export_model
from tests.support import engines

SUFFIXES = {"python": ".py", "c": ".c", "onnx": ".onnx"}


@pytest.fixture(scope="session")
def postgresql():
    with engines.postgresql_server() as connection:
        yield connection


@pytest.fixture(params=["python", "c", "onnx", "sqlite", "duckdb", "postgresql"])
def form(request):
    return request.param


@pytest.fixture
def score(form, request, tmp_path):
    """Export a model in the form under test, and return its outputs for a frame."""
    run = getattr(engines, f"run_{form}")
    if form == "postgresql":
        run = partial(run, request.getfixturevalue("postgresql"))
    path = tmp_path / f"model{SUFFIXES.get(form, '.sql')}"

    def exported(model, frame, **options):
        export_model(model, path, dialect=None if form in SUFFIXES else form, **options)
        return run(
            path, frame, **{key: options[key] for key in ("table", "prefix") if key in options}
        )

    return exported
