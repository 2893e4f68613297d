"""Saving, loading, pickling and resuming."""

import copy
import json
import pickle
import pickletools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lumenboost as xgb
from lumenboost.core import XGBoostError
from tests.support.fits import CLASSES, TWO_TARGETS, X, Y, fit, held_out, matrix

SAMPLED = {"subsample": 0.6, "colsample_bynode": 0.5, "seed": 11, "eta": 0.123456789}
RUNS = {
    "sampled": (SAMPLED, Y),
    "exact": ({**SAMPLED, "tree_method": "exact", "monotone_constraints": (1, 0, 1)}, Y),
    "dart": ({**SAMPLED, "rate_drop": 0.3, "one_drop": True, "sample_type": "weighted"}, Y),
    "forest of classes": ({**SAMPLED, "num_class": 3, "num_parallel_tree": 2}, CLASSES),
    "vector leaves": ({**SAMPLED, "multi_strategy": "multi_output_tree"}, TWO_TARGETS),
    "tweedie": ({"objective": "reg:tweedie", "tweedie_variance_power": 1.23456789012}, CLASSES),
    "debiased ranking": ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, CLASSES),
    "drawn pairs": ({"objective": "rank:pairwise", "lambdarank_pair_method": "mean"}, CLASSES),
    "linear": ({"booster": "gblinear", "feature_selector": "shuffle", "max_depth": None}, Y),
}


@pytest.mark.parametrize("name", RUNS)
def test_resuming_equals_an_unbroken_run(name, tmp_path):
    params, label = RUNS[name]
    unbroken, first = fit(xgb, params, 6, label).save_raw(), fit(xgb, params, 3, label)
    first.save_model(tmp_path / "model.json")
    before = first.save_raw()
    for start in (first, before, tmp_path / "model.json", pickle.loads(pickle.dumps(first))):
        assert xgb.train({}, matrix(xgb, label), 3, xgb_model=start).save_raw() == unbroken
    assert first.save_raw() == before


def test_a_file_does_not_depend_on_threads_or_verbosity():
    quiet = {"nthread": 2, "verbosity": 0, "eta": 0.5, "gamma": 1}
    assert fit(xgb, quiet).save_raw() == fit(xgb, {"gamma": 1, "learning_rate": 0.5}).save_raw()


def test_files_and_pickles_keep_the_missing_value():
    booster = fit(xgb, data=matrix(xgb, missing=-999))
    for loaded in (xgb.Booster(model_file=booster.save_raw()), pickle.loads(pickle.dumps(booster))):
        assert loaded._model.training.missing == -999
        assert loaded.attributes() == {}


def test_metrics_named_on_resuming_replace_those_of_the_file():
    saved, log = fit(xgb, {"eval_metric": "mae"}).save_raw(), {}
    evals = [(held_out(xgb), "valid")]
    fit(xgb, {"eval_metric": ["rmse", "mae"]}, xgb_model=saved, evals=evals, evals_result=log)
    assert list(log["valid"]) == ["rmse", "mae"]


def test_a_revised_model_grows_new_trees_after_loading():
    revised = fit(xgb, {"process_type": "update", "updater": "refresh"}, xgb_model=fit(xgb))
    assert fit(xgb, rounds=2, xgb_model=revised.save_raw()).num_boosted_rounds() == 6


def test_loading_keeps_settings_made_for_it_but_not_those_of_a_replaced_model():
    saved = fit(xgb, {"eta": 0.5}).save_raw()
    new, used = xgb.Booster({"eta": 0.25, "objective": "reg:gamma"}), fit(xgb, {"gamma": 3})
    for booster in (new, used):
        booster.load_model(saved)
    assert (new._params.learning_rate, new._params.objective) == (0.25, "reg:squarederror")
    assert (used._params.min_split_loss, used._params.nthread) == (0, 1)


def edited(booster, edit):
    document = json.loads(booster.save_raw("json"))
    edit(document["learner"])
    return bytearray(json.dumps(document).encode())


def stored_params(text):
    extras = f'{{"version": 1, "model": {{"params": {text}}}}}'
    return lambda learner: learner["attributes"].update(lumenboost_extras=extras)


@pytest.mark.parametrize(
    "edit",
    [
        lambda learner: learner["objective"].update(name="nope"),
        lambda learner: learner["objective"].update(name="multi:softprob"),
        lambda learner: learner["objective"]["reg_loss_param"].update(scale_pos_weight="x"),
        stored_params("[]"),
        stored_params('{"max_depth": {}}'),
        stored_params('{"num_class": 3}'),
    ],
)
def test_a_damaged_file_is_refused_and_the_old_model_kept(edit):
    booster = fit(xgb)
    before = booster.save_raw()
    with pytest.raises(XGBoostError):
        booster.load_model(edited(fit(xgb, rounds=1), edit))
    assert booster.save_raw() == before


def test_an_objective_changed_by_another_program_beats_the_stored_parameters():
    def reweight(learner):
        learner["objective"]["reg_loss_param"]["scale_pos_weight"] = "5"

    saved = edited(fit(xgb, {"scale_pos_weight": 2}), reweight)
    assert xgb.Booster(model_file=saved)._params.scale_pos_weight == 5


def old_quantile_model(order):
    """Return a model whose quantiles cross, and its file as XGBoost 3.3 would have it."""
    levels = np.array([0.45, 0.5, 0.55])
    booster = fit(xgb, {"objective": "reg:quantileerror", "quantile_alpha": levels, "eta": 2})
    document = json.loads(booster.save_raw("json"))
    learner, document["version"] = document["learner"], [3, 3, 0]
    model, sizes = learner["gradient_booster"]["model"], learner["learner_model_param"]
    model["tree_info"] = [order.index(output) for output in model["tree_info"]]
    sizes["base_score"] = str(np.take(json.loads(sizes["base_score"]), order).tolist())
    learner["objective"]["quantile_loss_param"]["quantile_alpha"] = str(levels[order].tolist())
    learner["attributes"] = {}
    assert (np.diff(booster.inplace_predict(X, predict_type="margin")) < 0).any()
    return booster, xgb.Booster(model_file=bytearray(json.dumps(document).encode()))


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_quantiles_of_an_old_release_are_predicted_as_they_were(order):
    booster, old = old_quantile_model(order)
    wanted = booster.inplace_predict(X, predict_type="margin")[:, order]
    configured = old.copy()
    configured.load_config(old.save_config())
    reloaded = [xgb.Booster(model_file=old.save_raw(kind)) for kind in ("json", "ubj")]
    for each in old, old[:], pickle.loads(pickle.dumps(old)), configured, *reloaded:
        np.testing.assert_array_equal(each.inplace_predict(X), wanted)
        np.testing.assert_array_equal(each.inplace_predict(X[:1]), wanted[:1])
        np.testing.assert_array_equal(each.predict(matrix(xgb)), wanted)


def test_each_output_of_an_old_quantile_model_is_trained_and_scored_at_its_own_level():
    order, data = [2, 0, 1], matrix(xgb)
    booster, old = old_quantile_model(order)
    old.set_param({**booster._params.given})
    for each in booster, old:
        each.update(data, 4)
    predictions = old.predict(data)
    np.testing.assert_array_equal(predictions, booster.predict(data, output_margin=True)[:, order])
    errors, levels = data.get_label()[:, None] - predictions, np.array([0.55, 0.45, 0.5])
    pinball = np.maximum(levels * errors, (levels - 1) * errors).mean()
    assert float(old.eval(data).rpartition(":")[2]) == pytest.approx(pinball, rel=1e-5)


def test_converting_an_old_quantile_model_warns_that_xgboost_will_sort_it():
    pytest.importorskip("xgboost")
    booster, old = old_quantile_model([2, 0, 1])
    with pytest.warns(UserWarning, match="sorts each row"):
        converted = old.to_xgboost()
    margins = [each.inplace_predict(X, predict_type="margin") for each in (converted, booster)]
    np.testing.assert_allclose(*margins, atol=1e-5)


def test_a_pickle_of_the_first_format_still_loads():
    booster = pickle.loads((Path(__file__).parent / "fixtures" / "booster-1.pkl").read_bytes())
    np.testing.assert_array_equal(booster.inplace_predict(np.array([[0.0], [3.0]])), [3, 5])
    assert (booster._params.learning_rate, booster._params.nthread) == (0.5, 1)
    assert (booster.attributes(), booster.feature_names) == ({"note": "kept"}, ["size"])


def test_a_pickle_names_only_the_public_class():
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(fit(xgb))) if text]
    assert [text for text in texts if str(text).startswith("lumenboost.")] == ["lumenboost.core"]


def test_a_pickle_from_a_later_release_is_refused():
    state = fit(xgb).__getstate__()
    state["lumenboost_booster"]["version"] += 1
    with pytest.raises(XGBoostError, match="later release"):
        xgb.Booster().__setstate__(state)


def test_xgboosts_pickled_state_is_understood():
    theirs = fit(pytest.importorskip("xgboost"), {"eta": 0.25})
    ours = xgb.Booster()
    ours.__setstate__(theirs.__getstate__())
    assert ours._params.learning_rate == 0.25
    np.testing.assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-6)


def test_an_untrained_booster_and_a_users_fields_survive_copying():
    booster = xgb.Booster({"eta": 0.5})
    booster.set_attr(note="kept")
    booster.history = [1]
    for twin in (copy.deepcopy(booster), pickle.loads(pickle.dumps(booster))):
        assert (twin._params.learning_rate, twin.attr("note"), twin.history) == (0.5, "kept", [1])
        assert twin.history is not booster.history


def test_training_a_copy_leaves_the_original_alone():
    booster = fit(xgb)
    before, twin = booster.save_raw(), booster.copy()
    twin.set_attr(note="new")
    twin.update(matrix(xgb), 4)
    assert booster.save_raw() == before


@pytest.mark.parametrize("text", ["{", "{}", "[]", '{"learner": 3}'])
def test_a_damaged_configuration_is_refused(text):
    with pytest.raises(XGBoostError, match="save_config"):
        xgb.Booster().load_config(text)


def test_many_threads_can_predict_at_once():
    data = matrix(xgb, CLASSES)
    booster = fit(xgb, {"objective": "multi:softprob", "num_class": 3}, 8, data=data)
    expected = [booster.copy().predict(data, iteration_range=(0, stop)) for stop in range(9)]
    booster.eval(data)  # so that some threads find cached margins
    booster.set_param("nthread", 2)  # and the first ones find the booster unconfigured

    def agrees(job):
        rounds = (0, job % 9)
        from_matrix = booster.predict(data, iteration_range=rounds)
        in_place = booster.inplace_predict(X[job:], iteration_range=rounds)
        return (from_matrix == expected[job % 9]).all() and (in_place == from_matrix[job:]).all()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(agrees, range(200)))


@pytest.mark.parametrize("name", RUNS)
def test_one_row_is_predicted_as_in_a_batch(name):
    params, label = RUNS[name]
    booster, rows = fit(xgb, params, label=label), np.where(X > 1, np.nan, X)[:6]
    for batch in (rows, rows.astype(np.float32), np.asfortranarray(rows), (X[:6] * 2).astype(int)):
        singly = [booster.inplace_predict(batch[row : row + 1]) for row in range(len(batch))]
        np.testing.assert_array_equal(np.concatenate(singly), booster.inplace_predict(batch))
