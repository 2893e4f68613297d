"""Scripts of the kinds that people write for XGBoost run unchanged, and reach the same figures.

Each takes the library as `xgb`. Most sample rows or bin columns, where the two libraries make
different but equally good choices, so figures are compared loosely and everything else exactly.
"""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import randint, uniform
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import RandomizedSearchCV, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import lumenboost

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore")


def first_tutorial(xgb, folder):
    X, y = load_breast_cancer(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y.astype(float), random_state=7)
    model = xgb.XGBClassifier(n_estimators=20, use_label_encoder=False, eval_metric="logloss")
    model.fit(X_train, y_train)
    predictions = [round(value) for value in model.predict(X_test)]
    joblib.dump(model, folder / "model.dat")
    again = joblib.load(folder / "model.dat").predict(X_test)
    return {"accuracy": accuracy_score(y_test, predictions), "counts": len(np.bincount(again))}


def competition_folds(xgb, folder):
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X["size"] = pd.qcut(X["mean radius"], 5, labels=list("abcde"))
    X.loc[::7, "mean texture"] = None
    params = {"n_estimators": 60, "eta": 0.3, "lambda": 2, "alpha": 0.1, "seed": 1, "nthread": -1}
    params |= {"subsample": 0.8, "colsample_bytree": 0.3, "tree_method": "hist", "device": "cpu"}
    out_of_fold, importances = np.zeros(len(y)), []
    for train, valid in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
        model = xgb.XGBClassifier(
            **params, enable_categorical=True, eval_metric="auc", early_stopping_rounds=10
        )
        pairs = [(X.iloc[train], y.iloc[train]), (X.iloc[valid], y.iloc[valid])]
        model.fit(*pairs[0], eval_set=pairs, verbose=100)
        rounds = (0, model.best_iteration + 1)
        out_of_fold[valid] = model.predict_proba(X.iloc[valid], iteration_range=rounds)[:, 1]
        importances.append(pd.Series(model.feature_importances_, index=model.feature_names_in_))
    return {
        "auc": roc_auc_score(y, out_of_fold),
        "importances": float(pd.concat(importances, axis=1).mean(axis=1).sum()),
        "history": {name: list(scores) for name, scores in model.evals_result().items()},
    }


def rounds_by_native_cv(xgb, folder):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    model = xgb.sklearn.XGBRegressor(
        learning_rate=0.2, max_depth=2, silent=True, nthread=1, seed=27
    )
    table = xgb.cv(
        model.get_xgb_params(),
        xgb.DMatrix(X.values, label=y.values),
        num_boost_round=model.get_num_boosting_rounds(),
        metrics="rmse",
        early_stopping_rounds=5,
    )
    model.set_params(n_estimators=table.shape[0]).fit(X, y)
    top = pd.Series(model.get_booster().get_score(importance_type="total_gain")).nlargest(2)
    return {"rmse": table["test-rmse-mean"].iloc[-1], "top": sorted(top.index)}


def tuning_trial(xgb, folder):
    class Prune(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 6:
                raise TimeoutError(len(evals_log["validation_0"]["mlogloss"]))

    X, y = load_wine(return_X_y=True)
    params = {"verbosity": 0, "objective": "multi:softprob", "num_class": 3, "booster": "dart"}
    params |= {"max_depth": np.int64(3), "gamma": np.float64(1e-6), "grow_policy": "lossguide"}
    params |= {"sample_type": "weighted", "normalize_type": "forest", "rate_drop": 1e-4}
    schedule = xgb.callback.LearningRateScheduler(lambda epoch: 0.5 * 0.9**epoch)
    with pytest.raises(TimeoutError) as pruned:
        xgb.XGBClassifier(**params, callbacks=[schedule, Prune()]).fit(X, y, eval_set=[(X, y)])
    model = xgb.XGBClassifier(**params, callbacks=[schedule], n_estimators=6).fit(X, y)
    return {"pruned": pruned.value.args, "loss": log_loss(y, model.predict_proba(X))}


def search_over_a_pipeline(xgb, folder):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    encode = make_column_transformer(
        (OneHotEncoder(), ["sex", "age"]), remainder="passthrough", sparse_threshold=1
    )
    regressor = xgb.XGBRegressor(objective="reg:linear", n_estimators=15, n_jobs=1)
    model = TransformedTargetRegressor(regressor, func=np.log1p, inverse_func=np.expm1)
    space = {"max_depth": randint(1, 3), "learning_rate": uniform(0.2, 0.1)}
    space = {f"transformedtargetregressor__regressor__{k}": v for k, v in space.items()}
    search = RandomizedSearchCV(make_pipeline(encode, model), space, n_iter=2, cv=2, random_state=0)
    return {"r2": search.fit(X, y).score(X, y)}


def subclass_with_its_own_split(xgb, folder):
    class SelfStopping(xgb.XGBClassifier):
        def __init__(self, *, eval_size=0.3, **kwargs):
            super().__init__(**kwargs)
            self.eval_size = eval_size

        def fit(self, X, y, **kwargs):
            X, X_eval, y, y_eval = train_test_split(X, y, test_size=self.eval_size, random_state=0)
            return super().fit(X, y, eval_set=[(X_eval, y_eval)], verbose=False, **kwargs)

    X, y = load_wine(return_X_y=True)
    stop = xgb.callback.EarlyStopping(rounds=2, min_delta=0.05, save_best=True)
    model = clone(SelfStopping(eval_size=0.4, callbacks=[stop])).fit(X, y)
    extra_rounds = model.get_booster().num_boosted_rounds() - model.best_iteration
    return {"size": model.eval_size, "extra": extra_rounds, "accuracy": model.score(X, y)}


def serving(xgb, folder):
    X, y = load_wine(return_X_y=True, as_frame=True)
    xgb.XGBClassifier(n_estimators=5).fit(X, y).save_model(str(folder / "model.json"))
    model = xgb.XGBClassifier()
    model.load_model(str(folder / "model.json"))
    model.set_params(n_jobs=1, device="cpu")
    booster = model.get_booster()
    request = pd.DataFrame([X.iloc[100].to_dict()])[booster.feature_names]
    reasons = booster.predict(xgb.DMatrix(request), pred_contribs=True)
    learner = json.loads(booster.save_config())["learner"]
    return {
        "label": json.dumps(model.predict(request).tolist()),
        "confidence": float(model.predict_proba(request.values)[0].max()),
        "reasons": reasons.shape,
        "config": (learner["objective"]["name"], learner["learner_model_param"]["num_class"]),
    }


def training_in_batches(xgb, folder):
    X, y = load_diabetes(return_X_y=True)
    model, previous = xgb.XGBRegressor(n_estimators=4, max_depth=2), None
    for rows in np.array_split(np.arange(len(y)), 3):
        previous = model.fit(X[rows], y[rows], xgb_model=previous).get_booster()
    return {"trees": len(previous.get_dump()), "r2": model.score(X, y)}


@pytest.mark.parametrize(
    "script",
    [
        first_tutorial,
        competition_folds,
        rounds_by_native_cv,
        tuning_trial,
        search_over_a_pipeline,
        subclass_with_its_own_split,
        serving,
        training_in_batches,
    ],
)
def test_script(script, tmp_path):
    ours, theirs = script(lumenboost, tmp_path), script(xgboost, tmp_path)
    for name, expected in theirs.items():
        close = pytest.approx(expected, rel=0.03) if isinstance(expected, float) else expected
        assert ours[name] == close, name
