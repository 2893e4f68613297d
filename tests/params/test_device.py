"""Where there is no GPU, asking for one by any route gives a warning and the CPU's model."""

import json
import pickle
import warnings

import pytest

import lumenboost
from tests.support.fits import BINARY, X, fit
from tests.support.gpus import cupy_as


@pytest.fixture(autouse=True)
def no_cupy():
    with cupy_as(None):
        yield


def falls_back():
    return pytest.warns(UserWarning, match="asks for a GPU.*Using the CPU")


def device_of(booster):
    return json.loads(booster.save_config())["learner"]["generic_param"]["device"]


@pytest.mark.parametrize("device", ["cuda", "cuda:0", "gpu", "gpu:3"])
def test_training_warns_once_and_gives_the_same_model(device):
    with falls_back() as caught:
        booster = fit(lumenboost, {"device": device})
    assert [warning.filename.endswith("fits.py") for warning in caught] == [True]
    assert booster.save_raw() == fit(lumenboost, {}).save_raw()
    with warnings.catch_warnings(action="error"):
        assert device_of(pickle.loads(pickle.dumps(booster))) == "cpu"


def test_a_trained_booster_falls_back():
    booster = fit(lumenboost, {})
    with falls_back():
        booster.set_param("device", "cuda")
    with falls_back():
        booster.load_config(booster.save_config().replace('"cpu"', '"cuda:0"'))
    assert device_of(booster) == "cpu"


def test_an_estimator_keeps_the_parameter_that_it_was_given():
    with falls_back():
        model = lumenboost.XGBClassifier(n_estimators=2, device="cuda").fit(X, BINARY)
    model = pickle.loads(pickle.dumps(model))
    assert (model.device, device_of(model.get_booster())) == ("cuda", "cpu")
    with falls_back():
        model.set_params(device="gpu")
    expected = lumenboost.XGBClassifier(n_estimators=2).fit(X, BINARY)
    assert (model.predict_proba(X) == expected.predict_proba(X)).all()


def test_verbosity_silences_the_warning():
    with warnings.catch_warnings(action="error"):
        assert device_of(fit(lumenboost, {"device": "cuda", "verbosity": 0})) == "cpu"
        with lumenboost.config_context(verbosity=0):
            assert device_of(fit(lumenboost, {"device": "cuda"})) == "cpu"
