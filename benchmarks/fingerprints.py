"""A digest of the model and the predictions of each of many seeded jobs, by the public interface.

    python -m benchmarks.fingerprints [GROUP ...] > digests.txt

Two builds that print the same lines make the same models, so `diff` compares commits, processor
levels or platforms. The tables are made from integers, to be the same everywhere.
"""

import hashlib
import sys
import tempfile
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

import lumenboost as xgb

OBJECTIVES = {
    **dict.fromkeys(
        ["reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror"], ("real", {})
    ),
    **dict.fromkeys(
        ["reg:squaredlogerror", "count:poisson", "reg:gamma", "reg:tweedie", "survival:cox"],
        ("positive", {}),
    ),
    **dict.fromkeys(
        ["binary:logistic", "reg:logistic", "binary:logitraw", "binary:hinge"], ("flag", {})
    ),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], ("class", {"num_class": 5})),
    **dict.fromkeys(["rank:ndcg", "rank:pairwise"], ("class", {})),
    "rank:map": ("flag", {"lambdarank_pair_method": "mean", "lambdarank_unbiased": True}),
    "reg:quantileerror": ("real", {"quantile_alpha": [0.1, 0.5, 0.9]}),
    "reg:expectileerror": ("real", {"expectile_alpha": [0.2, 0.8]}),
    "reg:normal": ("real", {}),
    "survival:aft": ("positive", {"aft_loss_distribution": "logistic"}),
}
SETTINGS = {
    "default": {},
    "exact": {"tree_method": "exact"},
    "approx": {"tree_method": "approx"},
    "leaf-wise": {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0},
    "sampled": {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.6, "seed": 3},
    "by gradient": {"subsample": 0.4, "sampling_method": "gradient_based"},
    "constrained": {"monotone_constraints": "(1,-1)", "interaction_constraints": "[[0,1],[2,3]]"},
    "dart": {"rate_drop": 0.3, "skip_drop": 0.3},
    "forest": {"num_parallel_tree": 3, "subsample": 0.6},
    "vector leaves": {"multi_strategy": "multi_output_tree"},
    "refreshed": {"updater": "grow_quantile_histmaker,refresh,prune", "gamma": 0.5},
    "many bins": {"max_bin": 1000},
    "counted rows": {"min_child_samples": 15, "cat_smooth": 4},
    "extra trees": {"extra_trees": True},
    "linear leaves": {"linear_tree": True},
    "linear": {"booster": "gblinear", "alpha": 0.001},
}

Results = Iterator[tuple[str, list]]


def table(n_rows: int, layout: str = "dense") -> tuple:
    """Return features, the labels of each kind, and options for the matrix."""
    rng = np.random.default_rng(n_rows)
    X = rng.integers(-2000, 2000, (n_rows, 10)) / 1024
    X[:, 8:] = rng.integers(0, [3, 40], (n_rows, 2))
    real = X[:, 0] - X[:, 1] * X[:, 2] + X[:, 9] % 3 + rng.integers(-99, 99, n_rows) / 128
    labels = {"real": real, "positive": np.ceil(np.abs(real) * 4) + 1, "flag": real > 1}
    labels["class"] = np.digitize(real, [-1, 0, 1, 3])
    X[rng.integers(0, 10, X.shape) < {"dense": 0, "sparse": 6}.get(layout, 1)] = np.nan
    if layout == "sparse":
        from scipy.sparse import csr_array

        return csr_array(np.nan_to_num(X)), labels, {}
    types = {"feature_types": ["q"] * 8 + ["c"] * 2} if layout == "categories" else {}
    return X, labels, types | {"weight": rng.integers(0, 4, n_rows) if types else None}


def fit(name: str, settings: dict, n_rows: int, layout: str) -> list:
    (kind, own), (X, labels, options) = OBJECTIVES[name], table(n_rows, layout)
    if name.startswith("rank:"):
        options |= {"qid": np.arange(n_rows) // 20, "weight": None}
    if name == "survival:aft":
        options |= {"label_lower_bound": labels[kind], "label_upper_bound": labels[kind] * 2}
    matrix, params = xgb.DMatrix(X, labels[kind], **options), {"objective": name} | own | settings
    history: dict = {}
    watch = {"evals": [(matrix, "all")], "evals_result": history, "verbose_eval": False}
    booster = xgb.train(params, matrix, 4, **watch)
    booster = xgb.train({}, matrix, 2, xgb_model=booster.save_raw())
    scores = np.float32(list(history["all"].values()))
    asked = "pred_leaf" if "linear_tree" in settings else "pred_contribs"
    explained = booster.predict(matrix.slice(range(50), allow_groups=True), **{asked: True})
    predictions = [booster.inplace_predict(X), booster.inplace_predict(X[:1]), explained, scores]
    return [booster.save_raw(), booster.save_config().encode(), *predictions]


def objectives() -> Results:
    for name, layout in product(OBJECTIVES, ["dense", "categories"]):
        yield f"{name}, {layout}", fit(name, {}, 600, layout)


def trees() -> Results:
    layouts, names = ["dense", "missing", "categories", "sparse"], ["reg:gamma", "multi:softprob"]
    for title, layout, name, n_rows in product(SETTINGS, layouts, names, [600, 40_000]):
        is_refused = layout == "categories" and title in ("exact", "linear")
        if not is_refused:
            yield f"{title}, {layout}, {name}, {n_rows}", fit(name, SETTINGS[title], n_rows, layout)


def estimators() -> Results:
    X, labels, _ = table(900, "missing")
    words, qid = np.array(list("edcba"))[labels["class"]], np.arange(900) // 15
    for booster in ("gbtree", "dart", "gblinear"):
        options = {"booster": booster, "n_estimators": 30, "validation_fraction": 0.2}
        options |= {"early_stopping_rounds": 2} | ({"rate_drop": 0.2} if booster == "dart" else {})
        for model in (
            xgb.XGBRegressor(**options).fit(X, labels["real"]),
            xgb.XGBClassifier(**options, class_weight="balanced").fit(X, words),
            xgb.XGBClassifier(**options).fit(X, labels["flag"]),
            xgb.XGBRanker(**options).fit(X, labels["class"], qid=qid),
        ):
            results = [model.get_booster().save_raw(), model.predict(X), model.feature_importances_]
            yield f"{type(model).__name__}, {booster}", results
    for stratified, groups in product([False, True], [None, qid]):
        matrix = xgb.DMatrix(X, labels["flag"], qid=groups)
        result = xgb.cv({}, matrix, 4, stratified=stratified, return_models=True)
        yield f"cv, {stratified=}", [result.predictions, *(m.save_raw() for m in result.models)]


def frame(n_rows: int) -> tuple:
    import polars as pl

    X, labels, _ = table(n_rows)
    words = {"shop": [f"shop {code:g}" for code in X[:, 9]]}
    return pl.DataFrame({f"x{column}": X[:, column] for column in range(4)} | words), labels


def autoboost() -> Results:
    X, labels = frame(700)
    for title, objective, y, keys in (
        ("rows", "reg:squarederror", labels["real"], {}),
        ("far from zero", "reg:squarederror", labels["real"] + 1.7e9, {}),
        ("groups", "count:poisson", labels["positive"], {"groups": np.arange(700) // 7}),
        ("time", "reg:absoluteerror", labels["real"], {"time": np.arange(700)}),
    ):
        model = xgb.AutoBoostRegressor(objective=objective).fit(X, y, **keys)
        results = [model.predict(X), model.predict_interval(X), model.shap_values(X[:50])]
        yield f"auto, {title}", [model.get_booster().save_raw(), model.oof_predictions_, *results]
    for kind in ("flag", "class"):
        model = xgb.AutoBoostClassifier().fit(X, labels[kind])
        results = [model.predict_proba(X), model.oof_predictions_, model.feature_importances_]
        yield f"auto, {kind}", [model.get_booster().save_raw(), *results]


def commands() -> Results:
    import subprocess

    X, labels = frame(500)
    with tempfile.TemporaryDirectory() as folder:
        for kind, flags in product(["real", "class"], ["", "--auto"]):
            X.with_columns(y=labels[kind]).write_csv(Path(folder, "t.csv"))
            for line in (f"train t.csv -t y -o m.ubj {flags}", "explain m.ubj t.csv -o p.csv"):
                command = [sys.executable, "-m", "lumenboost", *line.split()]
                subprocess.run(command, cwd=folder, check=True, capture_output=True)
            results = [Path(folder, name).read_bytes() for name in ("m.ubj", "p.csv")]
            yield f"command line, {kind} {flags}", results


GROUPS = {each.__name__: each for each in (objectives, trees, estimators, autoboost, commands)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for group in sys.argv[1:] or GROUPS:
        for title, results in GROUPS[group]():
            parts = (np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x for x in results)
            print(*(hashlib.sha256(part).hexdigest()[:8] for part in parts), title, flush=True)
