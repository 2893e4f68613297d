import pytest

from lumenboost._runtime import cores, library

collect_ignore = [] if library.IS_CHECKOUT else ["compiler"]


@pytest.fixture
def many_cores(monkeypatch):
    """Let `nthread` exceed this machine's cores, so that any thread count can be tried."""
    monkeypatch.setattr(cores, "available_cores", lambda: 64)
