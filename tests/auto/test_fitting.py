"""What a fit gives, on ordinary tables and on awkward ones."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss, root_mean_squared_error

from lumenboost import AutoBoostClassifier, AutoBoostRegressor, XGBRegressor
from lumenboost.auto import _bagging, _recipe, _training
from lumenboost.auto._bagging import Bag
from lumenboost.auto._recipe import PILOT, REGRESSION_OBJECTIVES
from lumenboost.auto._ridge import Ridge
from lumenboost.core import Booster, DMatrix
from tests.support.auto import table_of
from tests.support.shops import grades, shops

X, Y = shops(300)
NEW_X, NEW_Y = shops(3000, seed=1)


def fitted(X=X, y=Y, fit=None, **params):
    return AutoBoostRegressor(**{"n_jobs": 1} | params).fit(X, y, **fit or {})


def test_it_beats_the_defaults_and_knows_its_own_loss(regressor):
    loss = root_mean_squared_error(NEW_Y, regressor.predict(NEW_X))
    plain = XGBRegressor(n_jobs=1).fit(*shops(1500))
    assert loss < 0.95 * root_mean_squared_error(NEW_Y, plain.predict(NEW_X))
    own = root_mean_squared_error(shops(1500)[1], regressor.oof_predictions_)
    assert (regressor.oof_metric_, regressor.oof_score_) == ("rmse", pytest.approx(own, 1e-5))
    assert regressor.oof_score_ == pytest.approx(loss, rel=0.1)
    assert regressor.settings_["encoded"] == ["shop"]


def test_classes_keep_their_labels(classifier):
    assert classifier.classes_.tolist() == ["fair", "good", "poor"]
    assert classifier.score(NEW_X, grades(NEW_Y)) > 0.7
    own = log_loss(grades(shops()[1]), classifier.oof_predictions_)
    assert classifier.oof_score_ == pytest.approx(own, rel=1e-4)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(
    ("few_rows", "n_linear", "options"),
    [(2000, 5, {}), (100, 3, {"linear_tree": True, "multi_strategy": "multi_output_tree"})],
)
def test_the_one_model_is_the_mean_of_its_members(
    monkeypatch, n_classes, few_rows, n_linear, options
):
    monkeypatch.setattr(_recipe, "_FEW_ROWS", few_rows)
    labels = np.searchsorted([1, 3], Y) if n_classes else Y
    settings = {"objective": "multi:softprob", "num_class": 3} if n_classes else {}
    dataset = DMatrix(X.drop(columns="shop"))._dataset
    table = table_of(X.drop(columns="shop"), labels, settings)
    bag = Bag(table, table.problem.validation.few_folds)
    ridge = Ridge(bag)
    ridge.apply(6.0)
    assert sum(np.ptp(member.start[0]) > 0 for member in bag.members) == n_linear
    recipe = PILOT._replace(most_rounds=5, tree_options=options)
    list(bag.grow(bag.members, recipe, _recipe.Deadline()))
    model = bag.model(ridge.trees() + bag.mean_trees(), table.positions, dataset.schema)
    booster = Booster._holding(model)
    expected = np.mean([member.margins.T for member in bag.members], axis=0)
    found = booster._predictor().margins(dataset)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("n_ids", [100, 10**9])
def test_a_column_of_random_ids_changes_nothing(n_ids, few_rounds, few_folds):
    ids = np.random.default_rng(7).integers(n_ids, size=len(X))
    with_ids = X.assign(id=[f"#{number:x}" for number in ids])
    with pytest.warns(UserWarning, match="leaves out 1 column.*'id'"):
        model = fitted(with_ids)
    assert model.settings_["unused"] == ["id"]
    assert np.array_equal(model.predict(with_ids), fitted().predict(X))


def test_shap_values_and_importances_are_for_the_original_columns(regressor, classifier):
    rows = NEW_X[:40]
    values = regressor.shap_values(rows)
    assert values.shape == (40, 6)
    np.testing.assert_allclose(values.sum(axis=1), regressor.predict(rows), atol=1e-4)
    for sizes in np.abs(values[:, :-1]).mean(axis=0), regressor.feature_importances_:
        assert regressor.feature_names_in_[[sizes.argmax(), sizes.argmin()]].tolist() == [
            "shop",
            "day",
        ]
    margins = classifier.shap_values(rows).sum(axis=2)
    np.testing.assert_allclose(softmax(margins, 1), classifier.predict_proba(rows), atol=1e-4)


def test_columns_are_matched_by_name_and_new_categories_are_missing(regressor):
    rows = NEW_X[:5]
    assert np.array_equal(regressor.predict(rows[rows.columns[::-1]]), regressor.predict(rows))
    with pytest.warns(UserWarning, match="brand new"):
        strange = regressor.predict(rows.assign(shop="brand new"))
    assert np.array_equal(strange, regressor.predict(rows.assign(shop=None)))
    with pytest.raises(ValueError, match="'shop'"):
        regressor.predict(rows.drop(columns="shop"))


def test_the_model_depends_on_the_seed_but_not_on_threads(monkeypatch, few_rounds):
    monkeypatch.setattr(_bagging, "_FEWEST_CELLS_TO_SHARE", 0)
    table, y = shops(900)
    one, three = (fitted(table, y, n_jobs=n).predict_interval(X) for n in (1, 3))
    assert np.array_equal(one, three)
    assert not np.array_equal(fitted(random_state=1).predict(X), fitted().predict(X))


def test_only_the_proportions_of_weights_matter_and_zero_leaves_a_row_out(few_rounds, few_folds):
    weights = np.arange(len(X)) % 3
    numbers, kept = X[["size", "age"]], weights > 0
    model = fitted(numbers, np.where(kept, Y, 1e6), {"sample_weight": weights})
    twin = fitted(numbers[kept], Y[kept], {"sample_weight": weights[kept] / 1024})
    assert np.array_equal(model.predict(numbers), twin.predict(numbers))
    assert np.array_equal(np.isnan(model.oof_predictions_), ~kept)


def test_groups_keep_the_score_honest_for_new_groups():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(60), 6)
    traits, y = rng.normal(size=(60, 3))[person], rng.normal(size=60)[person]
    assert fitted(traits, y).oof_score_ < 0.5 * y.std()
    assert fitted(traits, y, {"groups": person.astype(str)}).oof_score_ > 0.9 * y.std()


def test_time_is_checked_forwards_and_the_latest_rows_are_still_learned():
    day = np.random.default_rng(0).permutation(600)
    table = np.column_stack([day, day % 7])
    y = 3.0 * (day % 7 == 3) + 2.0 * (day >= 570)
    model = fitted(table, y, {"time": day.astype("datetime64[D]")})
    assert np.array_equal(np.isnan(model.oof_predictions_), day < 320)
    assert np.abs(model.oof_predictions_ - y)[day >= 570].mean() > 1.5
    assert np.abs(model.predict(table) - y)[day >= 570].mean() < 0.5


@pytest.mark.parametrize("n_rows", [1, 2, 3, 7, 20])
def test_tiny_tables(n_rows, few_rounds):
    model = fitted(X[:n_rows], Y[:n_rows])
    assert np.abs(model.predict(X[:n_rows]) - Y[:n_rows].mean()).max() <= np.ptp(Y[:n_rows]) + 1e-6
    assert np.isnan(model.oof_score_) == (n_rows == 1)


def test_tables_with_nothing_to_learn():
    ids = X[[]].assign(id="row " + X.index.astype(str))
    with pytest.warns(UserWarning, match="'id'"):
        np.testing.assert_allclose(fitted(ids).predict(ids), Y.mean(), atol=0.05)
    assert (fitted(y=np.full(len(X), 7)).predict_interval(X) == 7).all()


@pytest.mark.parametrize("common", [["a"], ["a", "b"]])
def test_a_class_of_one_row(common):
    labels = np.array(["rare", *np.resize(common, len(X) - 1)])
    model = AutoBoostClassifier(n_jobs=1).fit(X, labels)
    chances = model.predict_proba(NEW_X)[:, -1]
    assert chances.min() > 0
    assert chances.mean() < 0.02


@pytest.mark.parametrize("objective", [o for o in REGRESSION_OBJECTIVES if "quantile" not in o])
def test_each_objective_learns_at_any_scale(objective, few_rounds, few_folds):
    for scale in 1, 1e4:
        model = fitted(y=scale * np.exp(Y / 3), objective=objective)
        assert model.score(NEW_X, scale * np.exp(NEW_Y / 3)) > 0.55
    assert objective.endswith("error") or model.predict_interval(NEW_X, 0.99).min() >= 0


def test_constraints_name_the_original_columns(few_folds):
    table = X[["shop", "colour", "age", "size"]]
    groups = [["shop", "size"], ["age", "colour"]]
    model = fitted(table, monotone_constraints={"age": 1}, interaction_constraints=groups)
    sweeps = np.array([model.predict(table.assign(age=age)) for age in np.linspace(0, 1, 12)])
    assert np.diff(sweeps, axis=0).min() >= 0
    assert np.ptp(fitted(table, -Y, monotone_constraints={"age": 1}).shap_values(table)[:, 2]) > 0.5
    free = fitted(table, interaction_constraints=groups)
    effect = free.predict(table.assign(age=0.25)) - free.predict(table.assign(age=0.75))
    assert effect.mean() > 0.5
    assert np.ptp(effect[table["colour"] == "red"]) < 1e-4


@pytest.mark.parametrize("fit", [{}, {"time": np.arange(len(X))}])
def test_a_time_limit_cuts_the_work_short(monkeypatch, fit):
    unhurried = fitted(fit=fit).settings_
    clock = itertools.count()  # each look at it takes a second
    for module in _recipe, _training:
        monkeypatch.setattr(module, "monotonic", lambda: next(clock))
    model = fitted(fit=fit, time_limit=40)
    assert next(clock) <= 45
    assert model.settings_["folds"] == min(unhurried["folds"], 5)
    assert model.settings_["rounds"] <= unhurried["rounds"]
    assert model.settings_["learning_rate"] > unhurried["learning_rate"]
    assert np.isfinite(fitted(fit=fit, time_limit=1e-9).predict_interval(X)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time_limit": 0}, "time_limit must be"),
        ({"objective": "rank:ndcg"}, "objective must be one of"),
        ({"objective": "count:poisson"}, "count:poisson"),
        ({"monotone_constraints": {"shop": 1}}, "column 'shop'"),
        ({"monotone_constraints": {"sise": 1}}, "Did you mean 'size'"),
        ({"n_jobs": "many"}, "n_jobs|nthread"),
        ({"fit": {"groups": [1, 2]}}, "groups has shape"),
        ({"fit": {"groups": np.ones(300)}}, "groups leaves no rows"),
        ({"fit": {"time": X["age"]}}, "time is missing in row"),
        ({"fit": {"time": "dya"}}, "time='dya' is not a column of X. Did you mean 'day'"),
        ({"fit": {"time": "colour"}}, "alphabetical order"),
        ({"fit": {"base_margin": np.ones((300, 2))}}, "base_margin has 2 column"),
        ({"cv": 1}, "cv must be"),
        ({"cv": [([0, 1], [1, 2])]}, "Fold 0 of cv trains on row 1"),
        ({"cv": [([0], [300])]}, "Fold 0 of cv is not a pair"),
        ({"cv": iter([])}, "cv gives no folds"),
        ({"eval_metric": ["mae", "rmse"]}, "a single metric"),
        ({"eval_metric": "mea"}, "mea"),
        ({"quantile_alpha": 0.9}, "needs objective"),
        ({"objective": "reg:quantileerror"}, "quantile_alpha"),
        ({"compact": "yes"}, "compact must be True or False"),
        ({"compact": True, "linear_leaves": True}, "does not go with"),
        ({"linear_leaves": True, "monotone_constraints": {"age": 1}}, "cannot keep to"),
        ({"fit": {"sample_weight": 0 * Y}}, "zero in every row"),
        ({"y": np.column_stack([Y, Y])}, "one column"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fitted(**arguments)


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_a_generator_decides_the_folds(generator, few_folds, few_rounds):
    for estimator, y in (AutoBoostRegressor, Y), (AutoBoostClassifier, grades(Y)):
        first, same, other = (
            estimator(random_state=generator(seed), n_jobs=1).fit(X, y).oof_score_
            for seed in (1, 1, 2)
        )
        assert first == same != other
