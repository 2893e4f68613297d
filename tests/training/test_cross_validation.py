import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold

import lumenboost as xgb
from lumenboost.core import XGBoostError
from tests.support import tables
from tests.support.differential import assert_same_error, assert_same_result
from tests.support.fits import BINARY, CLASSES, X, Y, matrix, squared_error

PARAMS = {"max_depth": 2, "nthread": 1, "tree_method": "exact"}
LOGISTIC = {"objective": "binary:logistic"}
ROWS = np.arange(len(Y))


def run(library, params=(), label=Y, rounds=3, fields=None, **arguments):
    data = matrix(library, label, **(fields or {}))
    return library.cv({**PARAMS, **dict(params)}, data, rounds, **arguments)


def rebalanced(dtrain, dtest, params):
    params["scale_pos_weight"] = 1 + dtrain.get_label()[:9].sum()
    return dtrain, dtest, params


def seen_by_a_callback(library):
    seen = []

    class Watcher(library.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            folds = [(f.dtest.num_row(), f.bst.num_boosted_rounds()) for f in model.cvfolds]
            mean, deviation = evals_log["test"]["rmse"][-1]
            seen.append((folds, model.num_boosted_rounds(), float(mean), float(deviation)))

    run(library, callbacks=[Watcher()])
    return seen


CALLS = {
    "plain": run,
    "dict": lambda lib: run(lib, as_pandas=False, nfold=4, seed=5),
    "no rounds": lambda lib: run(lib, rounds=0),
    "in order": lambda lib: run(lib, shuffle=False, fields={"weight": ROWS % 3 + 1}),
    "stratified": lambda lib: run(lib, {"num_class": 3}, CLASSES, stratified=True, seed=2),
    "splitter": lambda lib: run(lib, folds=KFold(2)),
    "rows": lambda lib: run(lib, folds=[(ROWS[:150], ROWS[150:]), (ROWS[50:], ROWS[:20])]),
    "metrics": lambda lib: run(lib, {**LOGISTIC, "eval_metric": "mae"}, BINARY, metrics=["auc"]),
    "metric": lambda lib: run(lib, metrics="mae"),
    "metrics in params": lambda lib: run(lib, {"eval_metric": ["mae", "rmse"]}),
    "custom": lambda lib: run(lib, obj=squared_error, custom_metric=lambda p, d: ("a-b", p.max())),
    "preprocessed": lambda lib: run(lib, LOGISTIC, BINARY, fpreproc=rebalanced),
    "stopped": lambda lib: run(lib, {"eta": 1.9}, rounds=30, early_stopping_rounds=2),
    "not stopped": lambda lib: run(lib, rounds=3, early_stopping_rounds=5, maximize=True),
    "groups": lambda lib: run(
        lib, {"eval_metric": "ndcg@5"}, CLASSES, fields={"group": [10, 30] * 6}, seed=3
    ),
    "callback": seen_by_a_callback,
}


@pytest.mark.parametrize("name", CALLS)
def test_results_are_xgboosts(name):
    assert_same_result(CALLS[name])


@pytest.mark.parametrize(
    "call",
    [
        lambda lib: run(lib, nfold=1),
        lambda lib: run(lib, stratified=True),
        lambda lib: lib.cv({}, lib.QuantileDMatrix(X, Y)),
        lambda lib: run(lib, callbacks=[lib.callback.EarlyStopping(rounds=1, save_best=True)]),
    ],
)
def test_errors_are_xgboosts(call):
    assert_same_error(call)


@pytest.mark.parametrize("show_stdv", [True, False])
def test_the_printed_log_is_xgboosts(show_stdv, capsys):
    def printed(library):
        run(library, verbose_eval=2, show_stdv=show_stdv, rounds=4)
        return capsys.readouterr().out.translate(str.maketrans("123456789", "0" * 9))

    assert_same_result(printed)


def test_numpys_global_generator_is_left_alone():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    run(xgb, seed=9)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_fold_models_and_out_of_fold_predictions_match_the_table():
    result = run(xgb, {"eta": 1.9}, rounds=30, early_stopping_rounds=2, return_models=True)
    assert len(result.history) < 30
    np.testing.assert_array_equal(np.sort(np.concatenate(result.test_rows)), ROWS)
    errors = []
    for model, rows in zip(result.models, result.test_rows, strict=True):
        assert model.num_boosted_rounds() == model.best_iteration + 1 == len(result.history)
        np.testing.assert_array_equal(result.predictions[rows], model.inplace_predict(X[rows]))
        errors.append(np.sqrt(np.mean((result.predictions[rows] - Y[rows]) ** 2)))
    assert np.mean(errors) == pytest.approx(result.history["test-rmse-mean"].iloc[-1], 1e-5)


def test_rows_held_out_never_or_twice():
    params = {"objective": "multi:softprob", "num_class": 3}
    once = run(xgb, params, CLASSES, folds=[(ROWS[:200], ROWS[200:])], return_models=True)
    assert np.isnan(once.predictions[:200]).all()
    np.testing.assert_allclose(once.predictions[200:].sum(axis=1), 1, atol=1e-6)
    twice = run(
        xgb, folds=RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), return_models=True
    )
    folds = zip(twice.models, twice.test_rows, strict=True)
    of_first_row = [model.inplace_predict(X[:1])[0] for model, rows in folds if 0 in rows]
    assert twice.predictions[0] == pytest.approx(np.mean(of_first_row), 1e-6)


@pytest.mark.parametrize("split", [{}, {"folds": GroupKFold(3)}, {"stratified": True}])
@pytest.mark.filterwarnings("error:folds divides")
def test_unsorted_query_groups_stay_whole_and_keep_their_weights(split):
    def check(dtrain, dtest, params):
        assert set(dtrain.get_group()) == set(dtest.get_group()) == {10}
        weights.extend(dtest.get_weight())
        return dtrain, dtest, params

    _, relevance, _ = tables.ranking()
    fields, weights = {"qid": ROWS % 24, "weight": np.arange(1, 25)}, []
    arguments = {"fields": fields, "fpreproc": check, "return_models": True, **split}
    result = run(xgb, {"objective": "rank:ndcg"}, relevance, **arguments)
    assert weights == [qid + 1 for rows in result.test_rows for qid in np.unique(rows % 24)]


def test_stratified_folds_share_out_the_queries_that_have_a_rare_label():
    def test_rows(seed, nfold=3):
        arguments = {"fields": {"qid": ROWS // 10}, "stratified": True, "return_models": True}
        return run(xgb, {"objective": "rank:map"}, rare, nfold=nfold, seed=seed, **arguments)[3]

    rare = (ROWS < 60) & (ROWS % 10 < 3)
    for seed in range(4):
        assert [(len(rows), rare[rows].sum()) for rows in test_rows(seed)] == [(80, 6)] * 3
    np.testing.assert_array_equal(test_rows(0), test_rows(0))
    assert not np.array_equal(test_rows(0), test_rows(1))
    with pytest.raises(XGBoostError, match=r"number of groups \(24\)"):
        test_rows(0, nfold=25)


@pytest.mark.parametrize("folds", [KFold(5), [(ROWS[:45], ROWS[45:])]])
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_own_folds_that_divide_a_query_are_reported(folds):
    with pytest.warns(UserWarning, match="folds divides query groups: in fold 0, test row 4"):
        run(xgb, {"objective": "rank:map"}, BINARY, fields={"qid": ROWS // 10}, folds=folds)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"nfold": 241}, XGBoostError, "number of rows"),
        ({"folds": 3}, TypeError, "folds must be"),
        ({"folds": [ROWS]}, TypeError, "folds must be"),
        ({"folds": []}, XGBoostError, "folds is empty"),
    ],
)
def test_bad_folds_are_refused(arguments, error, words):
    with pytest.raises(error, match=words):
        run(xgb, **arguments)
