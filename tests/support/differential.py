"""Makes the same call on lumenboost and on XGBoost, and requires the same outcome."""

import warnings

import numpy as np
import pandas as pd
import pytest

import lumenboost


def assert_same_result(call, tolerance=2e-5):
    """`call` takes a library. The tolerance allows for float32 sums taken in another order."""
    xgboost = pytest.importorskip("xgboost")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_alike(call(lumenboost), call(xgboost), tolerance)


def assert_same_error(call):
    """Whatever catches XGBoost's exception must catch ours."""
    xgboost = pytest.importorskip("xgboost")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with pytest.raises((ValueError, TypeError, LookupError, AttributeError)) as theirs:
            call(xgboost)
        is_own = theirs.type is xgboost.core.XGBoostError
        with pytest.raises(lumenboost.core.XGBoostError if is_own else theirs.type):
            call(lumenboost)


def assert_alike(ours, theirs, tolerance):
    assert type(ours) is type(theirs)
    if isinstance(theirs, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, rtol=tolerance, atol=tolerance)
    elif isinstance(theirs, np.ndarray | float):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
    elif isinstance(theirs, dict):
        assert_alike(list(ours.items()), list(theirs.items()), tolerance)
    elif isinstance(theirs, list | tuple):
        for our_item, their_item in zip(ours, theirs, strict=True):
            assert_alike(our_item, their_item, tolerance)
    else:
        assert ours == theirs
