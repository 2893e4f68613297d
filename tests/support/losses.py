"""Small cases for every objective, and ways to read gradients and metrics off either library."""

import json
import warnings
from dataclasses import dataclass, field

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._metrics import make_metric
from lumenboost._objectives import make_objective
from lumenboost._params import Params

# Every objective, in each form that takes another path through the code, and its kind of label.
OBJECTIVES = {
    "squared": ({"objective": "reg:squarederror"}, "real"),
    "squared, two targets": ({"objective": "reg:squarederror"}, "two reals"),
    "squared log": ({"objective": "reg:squaredlogerror"}, "positive"),
    "pseudo-Huber": ({"objective": "reg:pseudohubererror", "huber_slope": 1.5}, "real"),
    "absolute": ({"objective": "reg:absoluteerror"}, "real"),
    "absolute, two targets": ({"objective": "reg:absoluteerror"}, "two reals"),
    "quantile": ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.8]}, "real"),
    "expectile": ({"objective": "reg:expectileerror", "expectile_alpha": 0.3}, "real"),
    "expectiles": ({"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.5, 0.9]}, "real"),
    "Poisson": ({"objective": "count:poisson"}, "count"),
    "gamma": ({"objective": "reg:gamma"}, "positive"),
    "Tweedie": ({"objective": "reg:tweedie", "tweedie_variance_power": 1.3}, "count"),
    "logistic": ({"objective": "binary:logistic"}, "binary"),
    "logistic, multi-label": ({"objective": "binary:logistic"}, "two binaries"),
    "logistic, reweighted": ({"objective": "binary:logistic", "scale_pos_weight": 3}, "binary"),
    "logistic regression": ({"objective": "reg:logistic"}, "share"),
    "raw logistic": ({"objective": "binary:logitraw"}, "binary"),
    "hinge": ({"objective": "binary:hinge"}, "binary"),
    "softprob": ({"objective": "multi:softprob", "num_class": 4}, "class"),
    "softmax": ({"objective": "multi:softmax", "num_class": 4}, "class"),
    "Cox": ({"objective": "survival:cox"}, "time"),
    "Cox, tied": ({"objective": "survival:cox"}, "tied time"),
    **{
        f"AFT, {noise}": (
            {
                "objective": "survival:aft",
                "aft_loss_distribution": noise,
                "aft_loss_distribution_scale": 1.4,
            },
            "bounds",
        )
        for noise in ("normal", "logistic", "extreme")
    },
    "pairwise": ({"objective": "rank:pairwise"}, "grade"),
    "NDCG": ({"objective": "rank:ndcg"}, "grade"),
    "NDCG, top 5": ({"objective": "rank:ndcg", "lambdarank_num_pair_per_sample": 5}, "grade"),
    "NDCG, top 70": ({"objective": "rank:ndcg", "lambdarank_num_pair_per_sample": 70}, "grade"),
    "NDCG, plain": (
        {
            "objective": "rank:ndcg",
            "ndcg_exp_gain": False,
            "lambdarank_normalization": False,
            "lambdarank_score_normalization": False,
        },
        "grade",
    ),
    "NDCG, debiased": (
        {
            "objective": "rank:ndcg",
            "lambdarank_unbiased": True,
            "lambdarank_num_pair_per_sample": 8,
        },
        "click",
    ),
    "MAP": ({"objective": "rank:map"}, "click"),
}
RANDOM_PAIRS = {
    "NDCG, random": ({"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}, "grade"),
    "MAP, random and debiased": (
        {"objective": "rank:map", "lambdarank_pair_method": "mean", "lambdarank_unbiased": True},
        "click",
    ),
}

# XGBoost 3.4 lacks this one: see test_normal.py.
DISTRIBUTIONS = {"normal": ({"objective": "reg:normal"}, "real")}

ALL_OBJECTIVES = OBJECTIVES | RANDOM_PAIRS | DISTRIBUTIONS


def is_as_in_xgboost(name, weighted):
    """With ties or weights, XGBoost's Cox gradient is that of no likelihood: see test_cox.py."""
    return not (name == "Cox, tied" or (name == "Cox" and weighted))


@dataclass
class Case:
    """Parameters, and the rest of a DMatrix's arguments in `info`."""

    settings: dict
    features: np.ndarray
    info: dict = field(default_factory=dict)

    @property
    def params(self):
        return Params.parse(self.settings)

    def objective(self):
        return make_objective(self.params)

    def targets(self):
        def floats(name):
            return None if name not in self.info else np.array(self.info[name], np.float32)

        n_rows, labels = len(self.features), floats("label")
        return Targets(
            n_rows,
            labels=None if labels is None else np.ascontiguousarray(np.atleast_2d(labels.T)),
            weights=floats("weight"),
            group_starts=np.cumsum([0, *self.info["group"]]) if "group" in self.info else None,
            lower_bounds=floats("label_lower_bound"),
            upper_bounds=floats("label_upper_bound"),
        )

    def margins(self, seed=0):
        """Return random margins [n_outputs, n_rows] that every loss is defined at."""
        shape = self.objective().n_outputs(self.targets()), len(self.features)
        return np.random.default_rng(seed).uniform(-0.8, 2, shape).astype(np.float32)

    def gradients(self, margins, n_threads=1, round=0):
        return gradients_of(self.objective(), margins, self.targets(), n_threads, round)

    def metric(self, name, margins, n_threads=1):
        metric = make_metric(name, self.params)
        return metric.evaluate(margins, self.objective(), self.targets(), n_threads)

    def take(self, rows, groups=None):
        """Return some rows; for a ranking case, those that make up the given groups."""
        per_group = ("group", "weight") if "group" in self.info else ()
        info = {
            name: values[groups if name in per_group else rows]
            for name, values in self.info.items()
        }
        return Case(self.settings, self.features[rows], info)

    def matrix(self, library, **more):
        return library.DMatrix(self.features, **self.info, **more)


def gradients_of(objective, margins, targets, n_threads=1, round=0):
    gradients, hessians = np.full_like(margins, np.nan), np.full_like(margins, np.nan)
    objective.check(targets)
    objective.gradients(margins, targets, round, gradients, hessians, n_threads)
    return gradients, hessians


def make_case(settings, kind, n_rows=200, *, weighted=False, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n_rows, 4)).astype(np.float32)
    signal = features[:, 0] + np.sin(2 * features[:, 1]) + 0.3 * rng.normal(size=n_rows)
    info = _labels(kind, signal, rng)
    if kind in ("grade", "click"):
        ends = np.cumsum(np.resize([7, 1, 40, 2, 90, 13, 33], n_rows))
        info["group"] = np.diff(ends[ends < n_rows], prepend=0, append=n_rows)
    if weighted:
        info["weight"] = rng.uniform(0.3, 3, len(info.get("group", features))).astype(np.float32)
    return Case(dict(settings), features, info)


def _labels(kind, signal, rng):
    n_rows, times = len(signal), np.exp(signal / 2)
    if kind == "bounds":
        censoring = rng.integers(0, 4, n_rows)  # none, right, left, interval
        return {
            "label_lower_bound": times * np.array([1, 0.8, 0, 0.7])[censoring],
            "label_upper_bound": times * np.array([1, np.inf, 1.3, 1.5])[censoring],
        }
    is_event = np.where(rng.random(n_rows) < 0.7, 1, -1)
    labels = {
        "real": signal,
        "two reals": np.c_[signal, 0.5 + np.abs(signal)],
        "positive": times,
        "count": rng.poisson(times),
        "share": 1 / (1 + np.exp(-signal)),
        "binary": signal > 0.4,
        "two binaries": np.c_[signal > 0.4, np.abs(signal) > 1],
        "class": np.digitize(signal, [-1, 0, 0.6]),
        "time": times * is_event,
        "tied time": np.ceil(4 * times) * is_event,
        "grade": np.digitize(signal, [-0.5, 0.5, 1.2, 2]),
        "click": signal > 0.7,
    }
    return {"label": labels[kind].astype(np.float32)}


def oracle_gradients(xgboost, case, margins):
    """Read XGBoost's derivatives off trees that give each row a leaf, refreshed at the margins."""
    n_outputs, n_rows = margins.shape
    rows = np.arange(n_rows, dtype=np.float32)[:, None]
    matrix = xgboost.DMatrix(rows, base_margin=margins.T, **case.info)
    settings = {**case.settings, "nthread": 1, "eta": 1, "lambda": 0, "min_child_weight": 0}
    by_row = np.repeat(rows, n_outputs, axis=1)
    isolating = {**settings, "max_depth": 12, "max_bin": n_rows + 1, "max_delta_step": 0}
    trees = xgboost.train(isolating, matrix, 1, obj=lambda *_: (by_row, np.ones_like(by_row)))
    # With an enormous lambda a leaf is −g/lambda, so g can be read even where h is 0.
    refreshing = {**settings, "process_type": "update", "updater": "refresh", "lambda": 2.0**40}
    refreshing["max_delta_step"] = case.params.max_delta_step
    with warnings.catch_warnings(action="ignore"):  # about naming an updater
        booster = xgboost.train(refreshing, matrix, 1, xgb_model=trees)
    leaves = booster.predict(matrix, pred_leaf=True).reshape(n_rows, n_outputs).T.astype(int)
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]

    def read(name):
        return np.array(
            [np.take(tree[name], ids) for tree, ids in zip(model["trees"], leaves, strict=True)]
        )

    return -read("split_conditions") * 2.0**40, read("sum_hessian")
