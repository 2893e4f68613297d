"""The one table of parameters. Validation, configurations, help and the reference page read it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lumenboost._params.kinds import (
    Choice,
    Device,
    Directions,
    FeatureGroups,
    Flag,
    Integer,
    Kind,
    NonZero,
    Real,
    Reals,
    Words,
)

OBJECTIVES = (
    *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "reg:expectileerror", "reg:logistic", "reg:gamma", "reg:tweedie"),
    "reg:normal",
    *("binary:logistic", "binary:logitraw", "binary:hinge", "multi:softprob", "multi:softmax"),
    *("count:poisson", "survival:cox", "survival:aft", "rank:ndcg", "rank:map", "rank:pairwise"),
)
GROWERS = {"grow_colmaker": "exact", "grow_histmaker": "approx", "grow_quantile_histmaker": "hist"}
TREE_EDITORS = ("prune", "refresh")
LINEAR_UPDATERS = ("shotgun", "coord_descent")
# These have LightGBM's names. Each is off by default.
BEYOND_XGBOOST = (
    *("min_child_samples", "min_data_per_group", "cat_smooth"),
    *("linear_tree", "linear_lambda", "extra_trees"),
)


class Parameter(NamedTuple):
    """One row of the table."""

    name: str
    aliases: tuple[str, ...]
    kind: Kind
    default: Any
    help: str
    group: str


def _group(title: str) -> Callable[..., Any]:
    def declare(default: Any, kind: Kind, help: str, alias: str = "") -> Parameter:
        return Parameter("", (alias,) if alias else (), kind, default, help, title)

    return declare


LOSSES = "Particular objectives and metrics"
GENERAL, TASK, TREES, SAMPLING = "General", "Learning task", "Trees", "Sampling"
DART, RANKING, LINEAR, NO_EFFECT = "DART", "Ranking", "Linear booster", "No effect on results"
_general, _task, _trees, _sampling = map(_group, (GENERAL, TASK, TREES, SAMPLING))
_loss = _group(LOSSES)
_dart, _ranking, _linear, _no_effect = map(_group, (DART, RANKING, LINEAR, NO_EFFECT))

_SHARE = Real(0, 1)
_INT64_MAX, _UINT64_MAX = 2**63 - 1, 2**64 - 1


class Table:
    """Declares each parameter once, as a typed attribute that `Params` fills with its value."""

    booster: str = _general(
        "gbtree",
        Choice("gbtree", "dart", "gblinear"),
        "Trees or a linear model. dart is gbtree, whose dropout parameters work under either name.",
    )
    device: str = _general(
        "cpu",
        Device(),
        "Where the work is done. The model is the same. With no usable GPU, cuda warns.",
    )
    fail_on_invalid_gpu_id: bool = _general(
        False, Flag(), "Make cuda:N an error, and not a warning, on a machine with fewer GPUs."
    )
    nthread: int = _general(
        0,
        Integer(),
        "Threads; 0 or less means OMP_NUM_THREADS, or all cores. Results do not depend on it.",
        "n_jobs",
    )
    seed: int = _general(
        0, Integer(high=_INT64_MAX), "Decides all sampling and dropout.", "random_state"
    )
    verbosity: int = _general(1, Integer(0, 3), "0 silences warnings and the progress bar.")
    validate_parameters: bool = _general(
        True, Flag(), "Warn about parameters that are unknown, or unused with the other settings."
    )

    objective: str = _task(
        "reg:squarederror",
        Choice(*OBJECTIVES, synonyms={"reg:linear": "reg:squarederror"}),
        "The loss to minimise; multi:softmax if only num_class is given. reg:normal has its own "
        "defaults of gamma, lambda, min_child_weight and max_cat_threshold.",
    )
    num_class: int = _task(0, Integer(0), "Number of classes, for the multi: objectives.")
    num_target: int = _task(1, Integer(1), "Number of label columns; read from the data.")
    base_score: tuple[float, ...] | None = _task(
        None, Reals(Real()), "The prediction before the first round; estimated if not given."
    )
    boost_from_average: bool = _task(
        True, Flag(), "Estimate base_score from the labels; if false it is 0.5."
    )
    eval_metric: tuple[str, ...] = _task(
        (),
        Words("a metric name or a list of them"),
        "Metrics for evaluation sets, in place of the objective's. Early stopping uses the last.",
    )
    disable_default_eval_metric: bool = _task(False, Flag(), "Leave out the objective's metric.")

    scale_pos_weight: float = _loss(1.0, Real(0), "Multiplies the weight of rows labelled 1.")
    huber_slope: float = _loss(
        1.0, NonZero(), "The residual at which pseudo-Huber loss turns from square to linear."
    )
    tweedie_variance_power: float = _loss(
        1.5, Real(1, 2, ends="[)"), "Near 1 is like Poisson, near 2 like gamma."
    )
    quantile_alpha: tuple[float, ...] = _loss(
        (), Reals(_SHARE, ascending=True), "The quantiles that reg:quantileerror predicts."
    )
    expectile_alpha: tuple[float, ...] = _loss(
        (), Reals(_SHARE, ascending=True), "The expectiles that reg:expectileerror predicts."
    )
    aft_loss_distribution: str = _loss(
        "normal", Choice("normal", "logistic", "extreme"), "The noise in log survival time."
    )
    aft_loss_distribution_scale: float = _loss(1.0, Real(0, ends="(]"), "The scale of that noise.")

    learning_rate: float = _trees(
        0.3, Real(0), "Shrinks each step. The default is 0.5 for gblinear.", "eta"
    )
    max_depth: int = _trees(6, Integer(0), "Most splits from root to leaf; 0 for no limit.")
    max_leaves: int = _trees(0, Integer(0), "Most leaves in a tree; 0 for no limit.")
    grow_policy: str = _trees(
        "depthwise", Choice("depthwise", "lossguide"), "Split level by level, or best gain first."
    )
    min_split_loss: float = _trees(0.0, Real(0), "The least gain that justifies a split.", "gamma")
    min_child_weight: float = _trees(1.0, Real(0), "The least sum of hessians in a child.")
    min_child_samples: int = _trees(
        0, Integer(0), "The fewest rows in a child, whatever their weights.", "min_data_in_leaf"
    )
    reg_lambda: float = _trees(
        1.0, Real(0), "L2 penalty on weights. The default is 0 for gblinear.", "lambda"
    )
    reg_alpha: float = _trees(0.0, Real(0), "L1 penalty on weights.", "alpha")
    max_delta_step: float = _trees(
        0.0, Real(0), "Largest leaf weight; 0 for no limit. The default is 0.7 for count:poisson."
    )
    tree_method: str = _trees(
        "auto",
        Choice("auto", "hist", "approx", "exact"),
        "Search bins made once (hist, auto), bins renewed for each tree (approx), or all values.",
    )
    max_bin: int = _trees(256, Integer(2), "Most bins per feature, for hist and approx.")
    num_parallel_tree: int = _trees(1, Integer(1), "Trees per round and output: a random forest.")
    monotone_constraints: tuple[int, ...] = _trees(
        (), Directions(), "Makes the prediction fall (-1) or rise (1) with a feature."
    )
    interaction_constraints: tuple[tuple[int, ...], ...] = _trees(
        (), FeatureGroups(), "Groups of features that may meet on one path from root to leaf."
    )
    max_cat_to_onehot: int = _trees(
        4, Integer(1), "With fewer categories than this, a split takes one against the rest."
    )
    max_cat_threshold: int = _trees(64, Integer(1), "Most categories tried on a side of a split.")
    min_data_per_group: int = _trees(
        0, Integer(0), "The fewest rows of a node that a category needs for its split to name it."
    )
    cat_smooth: float = _trees(
        0.0,
        Real(0, 1e9),
        "Ranks categories as if each had so many more average rows, and leaves out rarer ones.",
    )
    linear_tree: bool = _trees(
        False, Flag(), "Each leaf is a ridge model on the numerical features of its path."
    )
    linear_lambda: float = _trees(0.0, Real(0), "L2 penalty on the slopes of linear leaves.")
    multi_strategy: str = _trees(
        "one_output_per_tree",
        Choice("one_output_per_tree", "multi_output_tree"),
        "A tree for each output, or one tree whose leaves are vectors.",
    )
    default_direction: str = _trees(
        "learn", Choice("learn", "left", "right"), "Where missing values go, for exact."
    )
    process_type: str = _trees(
        "default", Choice("default", "update"), "Grow new trees, or revise those of a given model."
    )
    updater: tuple[str, ...] = _trees(
        (),
        Words(
            f"one or more of {', '.join((*GROWERS, *TREE_EDITORS, *LINEAR_UPDATERS))}",
            *GROWERS,
            *TREE_EDITORS,
            *LINEAR_UPDATERS,
        ),
        "The steps applied to each tree, in place of tree_method's; or the linear solver.",
    )
    opt_dense_col: float = _trees(
        1.0, _SHARE, "exact sends missing values left in columns that are at least this full."
    )
    refresh_leaf: bool = _trees(True, Flag(), "Let the refresh updater change leaf values too.")

    subsample: float = _sampling(1.0, _SHARE, "Share of the rows that each tree sees.")
    sampling_method: str = _sampling(
        "uniform",
        Choice("uniform", "gradient_based"),
        "Draw rows alike, or favour those with large gradients.",
    )
    colsample_bytree: float = _sampling(1.0, _SHARE, "Share of the features that each tree sees.")
    colsample_bylevel: float = _sampling(1.0, _SHARE, "Share of the tree's features, per level.")
    colsample_bynode: float = _sampling(1.0, _SHARE, "Share of the level's features, per node.")
    extra_trees: bool = _sampling(
        False, Flag(), "Try one random threshold for each feature at each node, and not all."
    )

    rate_drop: float = _dart(0.0, _SHARE, "Chance that a tree is left out during a round.")
    skip_drop: float = _dart(0.0, _SHARE, "Chance that a round leaves nothing out.")
    one_drop: bool = _dart(False, Flag(), "Leave out at least one tree.")
    sample_type: str = _dart(
        "uniform", Choice("uniform", "weighted"), "Drop trees alike, or in proportion to weight."
    )
    normalize_type: str = _dart(
        "tree", Choice("tree", "forest"), "A new tree weighs as one dropped tree, or as all."
    )

    lambdarank_pair_method: str = _ranking(
        "topk", Choice("topk", "mean"), "Pair the top ranks with all rows, or draw pairs at random."
    )
    lambdarank_num_pair_per_sample: int = _ranking(
        32, Integer(1), "The k of topk; or pairs per row for mean, where the default is 1."
    )
    lambdarank_normalization: bool = _ranking(True, Flag(), "Even out the gradients of groups.")
    lambdarank_score_normalization: bool = _ranking(
        True, Flag(), "Divide each pair's gradient by its difference in score."
    )
    ndcg_exp_gain: bool = _ranking(True, Flag(), "NDCG gain is 2^label - 1, not the label.")
    lambdarank_unbiased: bool = _ranking(False, Flag(), "Correct click labels for position bias.")
    lambdarank_bias_norm: float = _ranking(1.0, Real(0), "Regularises the estimated bias.")

    feature_selector: str = _linear(
        "cyclic",
        Choice("cyclic", "shuffle", "random", "greedy", "thrifty"),
        "The order in which weights are updated.",
    )
    top_k: int = _linear(0, Integer(0), "Features per round for greedy and thrifty; 0 for all.")
    tolerance: float = _linear(0.0, Real(0), "Stop updating once no weight moves more than this.")

    seed_per_iteration: bool = _no_effect(False, Flag(), "Every round already has its own stream.")
    sparse_threshold: float = _no_effect(0.2, _SHARE, "Storage is chosen from the data.")
    max_cached_hist_node: int = _no_effect(
        65536, Integer(1, _UINT64_MAX), "The histogram cache sizes itself."
    )
    debug_synchronize: bool = _no_effect(False, Flag(), "Workers always grow the same trees.")
    use_rmm: bool = _no_effect(False, Flag(), "A GPU's memory comes from CuPy's allocator.")
    use_cuda_async_pool: bool = _no_effect(False, Flag(), "Likewise.")


PARAMETERS: dict[str, Parameter] = {
    name: row._replace(name=name) for name, row in vars(Table).items() if isinstance(row, Parameter)
}
BY_ANY_NAME: dict[str, Parameter] = {
    name: row for row in PARAMETERS.values() for name in (row.name, *row.aliases)
}
# Defaults that follow from another parameter: its name, a test of its value, and those defaults.
DEPENDENT_DEFAULTS: tuple[tuple[str, Callable[[Any], bool], dict[str, Any]], ...] = (
    ("booster", "gblinear".__eq__, {"learning_rate": 0.5, "reg_lambda": 0.0}),
    ("booster", "gblinear".__eq__, {"updater": ("shotgun",)}),
    ("num_class", lambda count: count > 1, {"objective": "multi:softmax"}),
    ("objective", "count:poisson".__eq__, {"max_delta_step": 0.7}),
    ("objective", "reg:normal".__eq__, {"min_split_loss": 4.0, "max_cat_threshold": 4}),
    ("objective", "reg:normal".__eq__, {"min_child_weight": 3.0, "reg_lambda": 10.0}),
    ("lambdarank_pair_method", "mean".__eq__, {"lambdarank_num_pair_per_sample": 1}),
)


def names_in(*groups: str) -> tuple[str, ...]:
    return tuple(name for name, row in PARAMETERS.items() if row.group in groups)
