import pickle

import pytest

import lumenboost
from lumenboost.core import _booster, _self_check


def test_the_known_model_is_made_here():
    assert _self_check.known_digest() == _self_check._EXPECTED


def test_an_untested_platform_that_makes_another_model_gives_no_booster(monkeypatch):
    pickled = pickle.dumps(lumenboost.Booster())
    _self_check.check_platform.cache_clear()
    monkeypatch.setattr(_booster, "IS_TESTED", False)
    monkeypatch.setattr(_self_check, "known_digest", lambda: -1)
    for make in lumenboost.Booster, lambda: pickle.loads(pickled):
        with pytest.raises(ValueError, match="wrong model"):
            make()
