import numpy as np
import pandas as pd
import pytest

import lumenboost as xgb
from lumenboost.core import XGBoostError
from tests.support.differential import assert_same_result
from tests.support.fits import BINARY, TWO_TARGETS, Y, fit, fresh_margins, matrix, squared_error


@pytest.mark.parametrize(
    "convert", [np.asarray, list, pd.Series, lambda a: a[:, None], lambda a: a.astype(">f8")]
)
def test_derivatives_in_any_container_give_the_built_in_model(convert):
    custom = fit(xgb, obj=lambda margins, data: tuple(map(convert, squared_error(margins, data))))
    built_in = fit(xgb, {"base_score": 0.5})
    np.testing.assert_array_equal(fresh_margins(custom), fresh_margins(built_in))


def test_an_objective_may_overwrite_its_margins_and_reuse_its_arrays():
    hessians = np.ones(len(Y), np.float32)

    def in_place(margins, data):
        margins -= data.get_label()
        return margins, hessians

    booster = fit(xgb, {"subsample": 0.5}, obj=in_place)
    assert booster.save_raw() == fit(xgb, {"subsample": 0.5}, obj=squared_error).save_raw()
    assert (hessians == 1).all()


def test_flattened_derivatives_are_read_row_by_row():
    def flat(margins, data):
        return tuple(values.ravel() for values in squared_error(margins, data))

    with pytest.warns(FutureWarning, match="not flattened"):
        booster = fit(xgb, label=TWO_TARGETS, obj=flat)
    assert booster.save_raw() == fit(xgb, label=TWO_TARGETS, obj=squared_error).save_raw()


def spoiled(value):
    values = np.ones(TWO_TARGETS.shape)
    values[17, 1] = value
    return values


@pytest.mark.parametrize(
    ("pair", "words"),
    [
        ((spoiled(np.nan), spoiled(1)), "grad must be finite.*nan at row 17"),
        ((spoiled(1), spoiled(np.inf)), "hess must be finite.*inf at row 17"),
        ((spoiled(1e300), spoiled(1)), "float32.*row 17"),
        ((spoiled(1).T, spoiled(1).T), r"shape \(2, 240\).*\(240, 2\)"),
        ((spoiled(1), 1.0), r"hess has shape \(\)"),
    ],
)
def test_bad_derivatives_are_refused(pair, words):
    with pytest.raises(XGBoostError, match=words):
        fit(xgb, label=TWO_TARGETS, obj=lambda margins, data: pair)


def test_a_custom_metric_gets_margins_only_beside_a_custom_objective():
    def lowest_seen(library):
        logs = [{}, {}]
        for log, obj in zip(logs, (None, squared_error), strict=True):
            data = matrix(library, BINARY)
            arguments = {"evals": [(data, "train")], "evals_result": log, "obj": obj}
            arguments["custom_metric"] = lambda values, _: [("low", values.min()), ("one", 1)]
            fit(library, {"objective": "binary:logistic"}, data=data, **arguments)
        return logs

    assert_same_result(lowest_seen)


def summarising(library, rounds_seen):
    class FirstOutputDecides(library.objective.TreeObjective):
        def __call__(self, iteration, y_pred, dtrain):
            rounds_seen.append(iteration)
            return squared_error(y_pred, dtrain)

        def split_grad(self, iteration, grad, hess):
            return grad[:, :1].copy(), hess[:, :1].copy()

    return FirstOutputDecides()


def test_splits_can_come_from_a_summary_of_the_outputs():
    def predictions(library):
        params, rounds = {"multi_strategy": "multi_output_tree"}, []
        booster = fit(library, params, label=TWO_TARGETS, obj=summarising(library, rounds))
        return fresh_margins(booster), rounds

    assert_same_result(predictions)
    with pytest.raises(XGBoostError, match="split_grad needs multi_strategy"):
        fit(xgb, label=TWO_TARGETS, obj=summarising(xgb, []))


def test_explaining_a_split_needs_the_custom_objective():
    booster, data = fit(xgb, obj=squared_error), matrix(xgb)
    with pytest.raises(XGBoostError, match="pass it as obj"):
        booster.explain_split(2, 0, data)
    expected = fit(xgb, {"base_score": 0.5}).explain_split(2, 0, data)
    assert str(booster.explain_split(2, 0, data, obj=squared_error)) == str(expected)
