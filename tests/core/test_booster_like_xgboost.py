"""The same calls on both libraries give the same shapes, dtypes, values and exception types."""

import copy
import json
import pickle

import numpy as np
import pytest

import lumenboost
from tests.support.differential import assert_same_error, assert_same_result
from tests.support.fits import (
    BINARY,
    CLASSES,
    NAMES,
    TWO_TARGETS,
    X,
    Y,
    fit,
    matrix,
    squared_error,
)

MODELS = {
    "regression": ({}, Y),
    "logistic": ({"objective": "binary:logistic"}, BINARY),
    "softprob": ({"objective": "multi:softprob", "num_class": 3}, CLASSES),
    "softmax": ({"num_class": 3}, CLASSES),
    "two targets": ({}, TWO_TARGETS),
    "forest": ({"num_parallel_tree": 2}, TWO_TARGETS),
    "exact": ({"tree_method": "exact", "base_score": 0.25}, Y),
}
LINEAR = {"booster": "gblinear", "updater": "coord_descent", "max_depth": None}


@pytest.mark.parametrize("model", MODELS)
def test_predictions(model):
    params, label = MODELS[model]

    def predictions(xgb):
        booster, data = fit(xgb, params, label=label), matrix(xgb, label)
        results = []
        for strict in (False, True):
            for kind in ("training", "output_margin", "pred_leaf", "pred_contribs"):
                for rounds in ((0, 0), (0, 1)):
                    arguments = {kind: True, "iteration_range": rounds, "strict_shape": strict}
                    results.append(booster.predict(data, **arguments))
            results.append(booster.predict(data, pred_interactions=True, strict_shape=strict))
            for kind in ("value", "margin"):
                for rows in (X, X[:1]):
                    arguments = {"predict_type": kind, "strict_shape": strict}
                    results.append(booster.inplace_predict(rows, **arguments))
        return results + [
            booster.predict(data, iteration_range=r) for r in ((1, 3), (2, 0), (2, 2))
        ]

    assert_same_result(predictions)


def changed(booster, change):
    change(booster)
    return booster


def boosted_by_hand(xgb):
    data = matrix(xgb)
    booster = fit(xgb, rounds=1, data=data)
    for round in range(1, 4):
        gradients, hessians = squared_error(booster.predict(data, output_margin=True), data)
        booster.boost(data, round, grad=gradients, hess=hessians)
    booster.update(data, 4)
    booster.boost(data, 5, fobj=squared_error)
    return booster.predict(data)


def with_base_margin(xgb):
    offsets = np.linspace(-1, 1, 3 * len(X)).reshape(-1, 3)
    data = matrix(xgb, CLASSES, base_margin=offsets)
    booster = fit(xgb, MODELS["softprob"][0], data=data)
    return booster.predict(data), booster.inplace_predict(X, base_margin=offsets)


def revised(xgb, params, rounds):
    data = xgb.DMatrix(X[::2], Y[::2] + 1)
    params = {"process_type": "update", **params}
    booster = fit(xgb, params, rounds, data=data, xgb_model=fit(xgb, {"tree_method": "exact"}))
    return booster.num_boosted_rounds(), booster.predict(matrix(xgb))


def parsed(line):
    head, *fields = line.split("\t")
    pairs = [field.split(":") for field in fields]
    return head, [(name, len(number), float(number)) for name, number in pairs]


CALLS = {
    "no rounds": lambda xgb: fit(xgb, rounds=0).predict(matrix(xgb)),
    "no rounds, leaves": lambda xgb: fit(xgb, rounds=0).predict(matrix(xgb), pred_leaf=True),
    "no params": lambda xgb: xgb.train(None, matrix(xgb), 1).num_features(),
    "pairs": lambda xgb: xgb.train([("eta", 1), ("max_depth", 1)], matrix(xgb), 1).get_fscore(),
    "an empty booster": lambda xgb: (xgb.Booster().attributes(), xgb.Booster().feature_names),
    "names from the cache": lambda xgb: (
        xgb.Booster({}, [matrix(xgb, feature_names=NAMES)]).feature_names
    ),
    "names from later data": lambda xgb: (
        fit(xgb, data=matrix(xgb, feature_names=NAMES), xgb_model=fit(xgb)).feature_names
    ),
    "renamed": lambda xgb: changed(
        fit(xgb), lambda booster: setattr(booster, "feature_names", NAMES)
    ).get_score(importance_type="gain"),
    "attributes": lambda xgb: changed(
        fit(xgb), lambda b: b.set_attr(z=1, y=None, x="é")
    ).attributes(),
    "slices": lambda xgb: [
        fit(xgb)[index].predict(matrix(xgb))
        for index in (1, np.int64(3), slice(1, 3), slice(0, 4, 2), slice(0, 0), ...)
    ],
    "iteration": lambda xgb: [part.predict(matrix(xgb)) for part in fit(xgb)],
    "copies": lambda xgb: [
        duplicate(fit(xgb)).predict(matrix(xgb))
        for duplicate in (copy.copy, copy.deepcopy, lambda b: pickle.loads(pickle.dumps(b)))
    ],
    "raw bytes": lambda xgb: (type(fit(xgb).save_raw()), bytes(fit(xgb).save_raw("json")[:11])),
    "eval": lambda xgb: parsed(fit(xgb).eval(matrix(xgb))),
    "eval_set": lambda xgb: parsed(
        fit(xgb, {"eval_metric": ["mae", "rmse"]}).eval_set(
            [(matrix(xgb), "a"), (matrix(xgb), "b")], 3, lambda p, d: ("top", p.max())
        )
    ),
    "by position": lambda xgb: fit(xgb, *MODELS["logistic"][:1], label=BINARY).predict(
        matrix(xgb), True
    ),
    "by hand": boosted_by_hand,
    "base margin": with_base_margin,
    "custom objective": lambda xgb: fit(xgb, label=TWO_TARGETS, obj=squared_error).predict(
        matrix(xgb)
    ),
    "custom classes": lambda xgb: fit(
        xgb, {"objective": "reg:squarederror", "num_class": 3}, obj=lambda m, d: (m, m * 0 + 1)
    ).predict(matrix(xgb)),
    "continued": lambda xgb: fit(xgb, label=-Y, xgb_model=fit(xgb, {"eta": 1})).predict(
        matrix(xgb)
    ),
    "new base_score": lambda xgb: fit(xgb, {"base_score": 9}, xgb_model=fit(xgb)).predict(
        matrix(xgb)
    ),
    "everything dropped": lambda xgb: [
        fit(xgb, {"rate_drop": 1, "normalize_type": kind, **more}, label=y).predict(matrix(xgb))
        for kind in ("tree", "forest")
        for y, more in ((Y, {}), (TWO_TARGETS, {"num_parallel_tree": 2}))
    ],
    "vector leaves": lambda xgb: fit(
        xgb, {"multi_strategy": "multi_output_tree"}, label=TWO_TARGETS
    ).predict(matrix(xgb)),
    "refreshed": lambda xgb: revised(xgb, {"updater": "refresh"}, 4),
    "pruned and cut short": lambda xgb: revised(xgb, {"updater": "prune", "gamma": 20}, 2),
    "linear, two targets": lambda xgb: fit(xgb, LINEAR, label=TWO_TARGETS).predict(matrix(xgb)),
    "linear": lambda xgb: fit(xgb, LINEAR).predict(matrix(xgb), iteration_range=(0, 1)),
}


@pytest.mark.parametrize("name", CALLS)
def test_results(name):
    assert_same_result(CALLS[name])


def named(xgb):
    return fit(xgb, data=matrix(xgb, feature_names=NAMES))


MISTAKES = {
    "no model": lambda xgb: xgb.Booster().predict(matrix(xgb)),
    "no model to save": lambda xgb: xgb.Booster().save_raw(),
    "no model to count": lambda xgb: xgb.Booster().num_boosted_rounds(),
    "cache of arrays": lambda xgb: xgb.Booster({}, [X]),
    "model of the wrong type": lambda xgb: xgb.Booster(model_file=3),
    "absent file": lambda xgb: xgb.Booster(model_file="no such model.json"),
    "path of the wrong type": lambda xgb: fit(xgb).save_model(3),
    "raw format": lambda xgb: fit(xgb).save_raw("deprecated"),
    "fractional rounds": lambda xgb: fit(xgb, rounds=2.0),
    "training on an array": lambda xgb: xgb.train({}, X),
    "no labels": lambda xgb: fit(xgb, label=None),
    "evals of arrays": lambda xgb: fit(xgb, evals=[(X, "a")]),
    "evals without labels": lambda xgb: fit(xgb, evals=[(xgb.DMatrix(X), "a")]),
    "evals with other bins": lambda xgb: fit(xgb, evals=[(xgb.QuantileDMatrix(X[:9], Y[:9]), "a")]),
    "unknown metric": lambda xgb: fit(xgb, {"eval_metric": "nope"}),
    "unknown objective": lambda xgb: fit(xgb, {"objective": "nope"}),
    "classes in regression": lambda xgb: fit(xgb, {"num_class": 3, "objective": "reg:logistic"}),
    "targets that are absent": lambda xgb: fit(xgb, {"num_target": 3}),
    "more classes later": lambda xgb: fit(
        xgb, {"num_class": 4}, label=CLASSES, xgb_model=fit(xgb, {"num_class": 3}, label=CLASSES)
    ),
    "more targets later": lambda xgb: fit(xgb).update(matrix(xgb, TWO_TARGETS), 4),
    "fewer columns later": lambda xgb: fit(xgb).update(xgb.DMatrix(X[:, :2], Y), 4),
    "no names later": lambda xgb: named(xgb).update(matrix(xgb), 4),
    "short gradients": lambda xgb: fit(xgb, obj=lambda m, d: (m[:3], m[:3])),
    "wide gradients": lambda xgb: fit(xgb, obj=lambda m, d: (TWO_TARGETS, TWO_TARGETS)),
    "no gradients": lambda xgb: fit(xgb, obj=lambda m, d: None),
    "boost with nothing": lambda xgb: fit(xgb).boost(matrix(xgb), 0),
    "boost with both": lambda xgb: fit(xgb).boost(matrix(xgb), 0, grad=Y, hess=Y, fobj=print),
    "too many rounds revised": lambda xgb: revised(xgb, {"updater": "refresh"}, 5),
    "nothing to revise": lambda xgb: fit(xgb, {"process_type": "update", "updater": "refresh"}),
    "round past the end": lambda xgb: fit(xgb)[4],
    "slice past the end": lambda xgb: fit(xgb)[1:9],
    "negative round": lambda xgb: fit(xgb)[-1],
    "empty slice": lambda xgb: fit(xgb)[2:2],
    "backward slice": lambda xgb: fit(xgb)[3:1],
    "two axes": lambda xgb: fit(xgb)[1, 2],
    "text index": lambda xgb: fit(xgb)["a"],
    "linear slice": lambda xgb: fit(xgb, LINEAR)[0:1],
    "linear leaves": lambda xgb: fit(xgb, LINEAR).predict(matrix(xgb), pred_leaf=True),
    "linear range": lambda xgb: fit(xgb, LINEAR).predict(matrix(xgb), iteration_range=(1, 2)),
    "predicting an array": lambda xgb: fit(xgb).predict(X),
    "range past the end": lambda xgb: fit(xgb).predict(matrix(xgb), iteration_range=(0, 9)),
    "backward range": lambda xgb: fit(xgb).predict(matrix(xgb), iteration_range=(3, 1)),
    "no range": lambda xgb: fit(xgb).predict(matrix(xgb), iteration_range=None),
    "late leaves": lambda xgb: fit(xgb).predict(
        matrix(xgb), pred_leaf=True, iteration_range=(1, 3)
    ),
    "two kinds": lambda xgb: fit(xgb).predict(matrix(xgb), pred_leaf=True, output_margin=True),
    "more columns": lambda xgb: fit(xgb).predict(xgb.DMatrix(np.hstack([X, X]))),
    "no names": lambda xgb: named(xgb).predict(matrix(xgb)),
    "other names": lambda xgb: named(xgb).predict(matrix(xgb, feature_names=list("abcd"))),
    "wide base margin": lambda xgb: fit(xgb).predict(matrix(xgb, base_margin=TWO_TARGETS)),
    "short base margin": lambda xgb: fit(xgb).inplace_predict(X, base_margin=Y[:3]),
    "one dimension": lambda xgb: fit(xgb).inplace_predict(X[0]),
    "fewer columns in place": lambda xgb: fit(xgb).inplace_predict(X[:, :2]),
    "a matrix in place": lambda xgb: fit(xgb).inplace_predict(matrix(xgb)),
    "no best round": lambda xgb: fit(xgb).best_iteration,
    "a name without a value": lambda xgb: fit(xgb).set_param("eta"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_errors(name):
    assert_same_error(MISTAKES[name])


CONFIGURATIONS = [
    {"objective": "count:poisson", "eta": 0.1, "monotone_constraints": (1, 0), "seed": 7},
    {"tree_method": "exact", "eval_metric": ["mae", "rmse"], "rate_drop": 0.5, "base_score": 2},
    {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"},
    {**LINEAR, "tolerance": 0.25},
    {"eval_metric": ["mphe", "ndcg@3"], "huber_slope": 2, "ndcg_exp_gain": False},
    {"eval_metric": "pre@2"},
    {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
    {"eval_metric": "expectile", "expectile_alpha": 0.3},
]


def fields_of(section, path=""):
    if not isinstance(section, dict | list):
        return {path: section}
    items = section.items() if isinstance(section, dict) else enumerate(section)
    return {k: v for key, value in items for k, v in fields_of(value, f"{path}/{key}").items()}


@pytest.mark.parametrize("params", CONFIGURATIONS)
@pytest.mark.filterwarnings("ignore")
def test_configurations_agree_and_load_both_ways(params):
    xgboost = pytest.importorskip("xgboost")
    ours, theirs = (fit(xgb, params, 2, CLASSES) for xgb in (lumenboost, xgboost))
    our_fields, their_fields = (fields_of(json.loads(b.save_config())) for b in (ours, theirs))
    # XGBoost's internals, and numbers that are written with other digits or left unset.
    unlike = ("max_cached_hist_node", "sparse_threshold")
    unlike += ("rng_state", "base_score", "lambdarank_num_pair_per_sample")
    for path, value in their_fields.items():
        if not path.endswith(unlike):
            assert our_fields[path] == value, path

    expected = dict(ours._params.given)
    for text in (ours.save_config(), theirs.save_config()):
        loaded = lumenboost.Booster()
        loaded.load_config(text)
        assert all(loaded._params.as_text(name) == ours._params.as_text(name) for name in expected)
    theirs.load_config(ours.save_config())
    theirs.update(matrix(xgboost, CLASSES), 2)
    assert theirs.num_boosted_rounds() == 3


def test_the_configuration_of_a_survival_model_holds_the_metrics_parameters():
    xgboost = pytest.importorskip("xgboost")
    params = {"objective": "survival:aft", "eval_metric": "aft-nloglik"}
    params |= {"aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 2}
    bounds = {"label_lower_bound": np.exp(Y), "label_upper_bound": np.exp(Y)}
    ours, theirs = (xgb.train(params, xgb.DMatrix(X, **bounds), 1) for xgb in (lumenboost, xgboost))
    mine, wanted = (json.loads(b.save_config())["learner"] for b in (ours, theirs))
    assert (mine["metrics"], mine["objective"]) == (wanted["metrics"], wanted["objective"])
    theirs.load_config(ours.save_config())


@pytest.mark.parametrize("rounds", [0, 2])
def test_position_biases_are_in_the_configuration_and_the_model(rounds):
    xgboost = pytest.importorskip("xgboost")
    params = {"objective": "rank:ndcg", "lambdarank_unbiased": True}
    params["lambdarank_num_pair_per_sample"] = 3
    ours, theirs = (
        xgb.train(params, xgb.DMatrix(X, CLASSES > 0, qid=np.arange(len(X)) // 10), rounds)
        for xgb in (lumenboost, xgboost)
    )
    wanted = json.loads(theirs.save_config())["learner"]["objective"]
    for text in ours.save_config(), ours.save_raw("json"), ours.to_xgboost().save_config():
        for key in "ti+", "tj-":
            found = json.loads(text)["learner"]["objective"][key]
            assert found == pytest.approx(wanted[key], rel=1e-4)
    theirs.load_config(ours.save_config())


def test_the_filler_in_a_ranking_metrics_section_sets_no_parameter():
    params = {"objective": "rank:ndcg", "eval_metric": "ndcg@4"}
    for xgb in lumenboost, pytest.importorskip("xgboost"):
        loaded = lumenboost.Booster()
        loaded.load_config(fit(xgb, params, 1, CLASSES).save_config())
        assert loaded._params.lambdarank_num_pair_per_sample == 32
        linear_gain = {"eval_metric": ["ndcg", "pre"], "ndcg_exp_gain": False}
        loaded.load_config(fit(xgb, linear_gain, 1, CLASSES).save_config())
        assert not loaded._params.ndcg_exp_gain


def test_to_xgboost_predicts_and_trains_on_alike():
    xgboost = pytest.importorskip("xgboost")
    params = {"eta": 0.1, "eval_metric": ["mae", "rmse"], "monotone_constraints": {"east": 1}}
    ours = fit(lumenboost, params, data=matrix(lumenboost, feature_names=NAMES))
    theirs = ours.to_xgboost()
    assert type(theirs) is xgboost.Booster
    ours.update(matrix(lumenboost, feature_names=NAMES), 4)
    theirs.update(matrix(xgboost, feature_names=NAMES), 4)
    np.testing.assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-5)
