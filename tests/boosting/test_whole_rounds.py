"""An interrupt at any line of a round leaves only whole rounds, and training can go on."""

import sys
from itertools import count

import numpy as np
import pytest

import lumenboost as xgb
from lumenboost._boosting import dart, learner, margins, trainer
from lumenboost._model import forest
from lumenboost.core import XGBoostError
from tests.support.fits import CLASSES, TWO_TARGETS, X, Y, fit, fresh_margins, matrix

WATCHED = tuple(module.__file__ for module in (trainer, margins, dart, learner, forest))


def is_interrupted_at(line_number, call):
    """Raise KeyboardInterrupt inside `call`, before the n-th line that it runs of the loop."""
    lines = count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(WATCHED):
            return None
        if event == "line" and next(lines) == line_number:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({}, TWO_TARGETS),
        ({"rate_drop": 0.5, "one_drop": True}, Y),
        ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, CLASSES),
        ({"booster": "gblinear", "max_depth": None}, Y),
    ],
)
def test_an_interrupt_at_any_line(params, label):
    data = matrix(xgb, label)
    start, expected = fit(xgb, params, 1, data=data), fit(xgb, params, 4, data=data).save_raw()
    for line_number in count():
        booster = start.copy()
        booster.update(data, 1)
        if not is_interrupted_at(line_number, lambda booster=booster: booster.update(data, 2)):
            break
        assert booster.num_boosted_rounds() in (2, 3)
        cached = booster.predict(data, output_margin=True)
        np.testing.assert_array_equal(cached, fresh_margins(booster))
        while booster.num_boosted_rounds() < 4:
            booster.update(data, 3)
        assert booster.save_raw() == expected, line_number
    assert line_number > 20


def test_a_failed_revision_keeps_the_trees():
    booster = fit(xgb)
    before = booster.get_dump()
    booster.set_param({"process_type": "update", "updater": "refresh"})
    with pytest.raises(XGBoostError, match="finite"):
        booster.update(matrix(xgb), 0, lambda margins, _: (margins * np.nan, margins))
    assert booster.get_dump() == before


def test_a_refused_setting_can_be_put_right():
    booster = fit(xgb)
    booster.set_param({"booster": "gblinear"})
    with pytest.raises(XGBoostError, match="booster cannot become 'gblinear'"):
        booster.update(matrix(xgb), 4)
    booster.set_param({"booster": "gbtree"})
    booster.update(matrix(xgb), 4)
    assert booster.save_raw() == fit(xgb, rounds=5).save_raw()


def test_scores_so_far_reach_evals_result_when_training_fails():
    def failing(predictions, data):
        calls.append(None)
        return "steps", 1 / (3 - len(calls))

    calls, log = [], {}
    with pytest.raises(ZeroDivisionError):
        fit(xgb, evals=[(matrix(xgb), "train")], custom_metric=failing, evals_result=log)
    assert log["train"]["steps"] == [0.5, 1.0]


@pytest.mark.parametrize(("rows", "words"), [(X[:0], "no rows"), (X[:, :0], "no columns")])
def test_empty_training_data_is_refused(rows, words):
    with pytest.raises(XGBoostError, match=words):
        fit(xgb, data=xgb.DMatrix(rows, Y[: len(rows)]))


def test_a_round_whose_leaves_overflow_is_not_kept():
    data = matrix(xgb)
    booster = fit(xgb, {"eta": 1e30}, 1, data=data)
    with pytest.raises(XGBoostError, match="Round 1 has a leaf too large"):
        booster.update(data, 1)
    assert booster.num_boosted_rounds() == 1
    np.testing.assert_array_equal(booster.predict(data), fresh_margins(booster))
