"""Seeded training jobs that run alike on lumenboost and on XGBoost, without any sampling.

To look into one: `job = random_job(17, "hist")`, then `job.train(xgboost).get_dump()`.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse

OBJECTIVES = {
    "reg:squarederror": {},
    "reg:squaredlogerror": {},
    "reg:pseudohubererror": {"huber_slope": 2.0},
    "reg:absoluteerror": {},
    "reg:quantileerror": {"quantile_alpha": 0.7},
    "reg:expectileerror": {"expectile_alpha": 0.3},
    "reg:logistic": {},
    "binary:logistic": {},
    "binary:hinge": {},
    "count:poisson": {},
    "reg:gamma": {},
    "reg:tweedie": {"tweedie_variance_power": 1.3},
    "multi:softprob": {"num_class": 3},
    "survival:cox": {},
    "survival:aft": {},
    "rank:ndcg": {},
    "rank:pairwise": {},
}
PENALTIES = {
    "eta": [0.1, 0.5, 1.0],
    "lambda": [0.0, 0.3, 10.0],
    "alpha": [0.1, 2.0],
    "gamma": [0.05, 1.0, 4.0],
    "min_child_weight": [0.1, 3.3, 12.5],
    "max_delta_step": [0.2, 1.0],
}


@dataclass
class Job:
    params: dict
    X: object
    info: dict  # the other arguments of DMatrix
    rounds: int

    def matrix(self, library):
        return library.DMatrix(self.X, **self.info)

    def train(self, library):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return library.train(self.params, self.matrix(library), self.rounds)

    def margins(self, library):
        return self.train(library).predict(self.matrix(library), output_margin=True)


def disagreeing_seeds(first, second, tree_method, seeds):
    """Return the seeds of the jobs whose training margins differ between two libraries.

    Both add float32 leaves, so equal trees agree to about 1e-6; one other split moves far more.
    """
    jobs = {seed: random_job(seed, tree_method) for seed in seeds}
    return [
        seed
        for seed, job in jobs.items()
        if not np.allclose(job.margins(first), job.margins(second), rtol=1e-4, atol=1e-4)
    ]


def random_job(seed, tree_method):
    rng = np.random.default_rng(seed)
    n_rows, n_features = int(rng.integers(60, 600)), int(rng.integers(2, 8))
    # With at most max_bin distinct values, both libraries have the same cuts.
    most_distinct = n_rows if tree_method == "exact" else 200
    X = np.column_stack([_column(rng, n_rows, most_distinct) for _ in range(n_features)])
    info = {}
    if tree_method != "exact" and rng.random() < 0.3:
        X[:, -1] = rng.integers(0, rng.choice([3, 7, 20]), n_rows)
        info["feature_types"] = ["q"] * (n_features - 1) + ["c"]
    signal = np.sin(X @ rng.normal(size=n_features)) + np.tanh(X[:, 0]) * np.cos(3 * X[:, -1])
    if rng.random() < 0.5:
        absent = rng.random(X.shape) < rng.choice([0.0, 0.1, 0.6], n_features)
        signal += absent[:, 0]
        X[absent] = np.nan

    objective = str(rng.choice(list(OBJECTIVES)))
    params = {"objective": objective, "tree_method": tree_method, "nthread": 1}
    params |= OBJECTIVES[objective] | _tree_params(rng, tree_method, n_features, info)
    info |= _targets(rng, objective, signal + 0.4 * rng.normal(size=n_rows))
    if objective == "reg:pseudohubererror":
        params["base_score"] = 0.5  # the estimates differ on purpose
    if objective == "reg:squarederror" and rng.random() < 0.5:
        info["label"] = np.column_stack([info["label"], rng.normal(size=n_rows) - signal**2])
    several_outputs = objective == "multi:softprob" or np.ndim(info.get("label")) == 2
    if tree_method == "hist" and several_outputs and rng.random() < 0.6:
        params["multi_strategy"] = "multi_output_tree"
    if rng.random() < 0.25:
        present = np.nonzero(~np.isnan(X))
        X = scipy.sparse.csr_matrix((X[present], present), shape=X.shape)
    return Job(params, X, info, rounds=int(rng.integers(1, 6)))


def _column(rng, n_rows, most_distinct):
    n_distinct = rng.choice([2, 5, 30, most_distinct, most_distinct])
    return rng.choice(rng.normal(size=n_distinct), n_rows).astype(np.float32)


def _tree_params(rng, tree_method, n_features, info):
    params = {"max_depth": int(rng.integers(1, 7))}
    params |= {name: float(rng.choice(v)) for name, v in PENALTIES.items() if rng.random() < 0.35}
    if rng.random() < 0.25:
        directions = rng.integers(-1, 2, n_features)
        directions[-1] *= "feature_types" not in info
        params["monotone_constraints"] = tuple(directions.tolist())
    if rng.random() < 0.2:
        groups = [sorted(rng.choice(n_features, 2, replace=False).tolist()) for _ in range(2)]
        params["interaction_constraints"] = str(groups)
    if tree_method == "exact":
        if rng.random() < 0.15:
            params["default_direction"] = str(rng.choice(["left", "right"]))
        if rng.random() < 0.15:
            params["opt_dense_col"] = 0.65
    else:
        if rng.random() < 0.3:
            params["grow_policy"] = "lossguide"
        if rng.random() < 0.3:
            params["max_leaves"] = int(rng.integers(2, 20))
    return params


def _targets(rng, objective, score):
    n_rows, positive = len(score), np.exp(score)
    grades = np.digitize(score, [-0.3, 0.6])
    if objective.startswith("rank:"):
        return {"label": grades, "qid": np.sort(rng.integers(0, n_rows // 15, n_rows))}
    info = {"weight": rng.uniform(0.2, 3, n_rows)} if rng.random() < 0.4 else {}
    if objective == "survival:cox":
        info = {}  # XGBoost leaves weights out of the risk sets
    censored = rng.random(n_rows) < 0.3
    if objective == "survival:aft":
        upper = np.where(censored, np.inf, positive)
        return info | {"label_lower_bound": positive, "label_upper_bound": upper}
    labels = {
        "reg:squaredlogerror": positive,
        "reg:logistic": positive / (1 + positive),
        "binary:logistic": score > 0,
        "binary:hinge": score > 0,
        "count:poisson": rng.poisson(positive),
        "reg:gamma": positive,
        "reg:tweedie": positive * (score > -0.5),
        "multi:softprob": grades,
        "survival:cox": np.where(censored, -positive, positive),
    }
    return info | {"label": labels.get(objective, score).astype(np.float32)}
