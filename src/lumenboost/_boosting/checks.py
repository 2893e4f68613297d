"""Rules about parameters taken together: which cannot be combined, and which would go unused."""

from collections.abc import Iterable, Iterator

from lumenboost._errors import XGBoostError, did_you_mean, warn
from lumenboost._objectives import objective_class
from lumenboost._params import Params
from lumenboost._params.table import (
    BY_ANY_NAME,
    DART,
    GROWERS,
    LINEAR,
    LINEAR_UPDATERS,
    LOSSES,
    RANKING,
    SAMPLING,
    TREE_EDITORS,
    TREES,
    Parameter,
)

_SHARED_WITH_LINEAR = ("learning_rate", "reg_lambda", "reg_alpha", "updater")
_EXACT_ONLY = ("default_direction", "opt_dense_col")
_HISTOGRAMS_ONLY = ("max_leaves", "grow_policy", "max_bin", "cat_smooth", "min_data_per_group")
_GROWTH_ONLY = ("min_child_samples", "extra_trees", "cat_smooth", "min_data_per_group")
# Arguments of other calls that are often put among the parameters by mistake.
_BELONGS_ELSEWHERE = {
    "n_estimators": "Pass num_boost_round to train().",
    "num_boost_round": "Pass it to train() itself.",
    "early_stopping_rounds": "Pass it to train() itself.",
    "enable_categorical": "Pass it to DMatrix().",
    "missing": "Pass it to DMatrix().",
    "silent": "Use verbosity.",
}


def check_params(params: Params, new_names: Iterable[str] = ()) -> None:
    """Refuse settings that cannot work together, and warn if any of `new_names` has no effect."""
    if params.num_class > 1 and params.num_target > 1:
        raise XGBoostError("num_class and num_target cannot both be above 1.")
    conflicts = _linear_conflicts if params.booster == "gblinear" else _tree_conflicts
    for first, second in conflicts(params):
        raise XGBoostError(f"{_show(params, first)} cannot be used with {_show(params, second)}.")
    if params.validate_parameters and params.verbosity > 0:
        _warn_of_unused(params, new_names)


def _linear_conflicts(params: Params) -> Iterator[tuple[str, str]]:
    if len(params.updater) > 1 or params.updater[0] not in LINEAR_UPDATERS:
        yield "updater", "booster"
    if params.updater == ("shotgun",) and params.feature_selector not in ("cyclic", "shuffle"):
        yield "feature_selector", "updater"
    if params.process_type == "update":
        yield "process_type", "booster"
    if len(set(params.base_score or ())) > 1:  # all of its outputs start from the same margin
        yield "base_score", "booster"


def _tree_conflicts(params: Params) -> Iterator[tuple[str, str]]:
    updating = params.process_type == "update"
    first, *later = params.updater
    if any(step in LINEAR_UPDATERS for step in params.updater):
        yield "updater", "booster"
    if first not in (TREE_EDITORS if updating else GROWERS) or set(later) - set(TREE_EDITORS):
        yield "updater", "process_type"
    if "refresh" in params.updater and params.monotone_constraints:
        yield "updater", "monotone_constraints"
    if params.linear_tree and params.monotone_constraints:
        yield "linear_tree", "monotone_constraints"
    if params.linear_tree and updating:
        yield "linear_tree", "process_type"
    if params.multi_strategy == "multi_output_tree" and params.tree_method == "exact":
        yield "multi_strategy", "tree_method"
    if params.tree_method == "exact" and not updating:
        if params.max_depth == 0:
            yield "max_depth", "tree_method"
        if params.sampling_method == "gradient_based":
            yield "sampling_method", "tree_method"


def _show(params: Params, name: str) -> str:
    value = getattr(params, name)
    return f"{name}={','.join(value) if name == 'updater' else value!r}"


def _warn_of_unused(params: Params, names: Iterable[str]) -> None:
    """Issue one warning about those of `names` that will have no effect."""
    remarks = {name: remark for name in names if (remark := _remark(params, name))}
    if remarks:
        listed = ", ".join(f'"{name}"' for name in remarks)
        # Users' warning filters match the first sentence, so it has the form XGBoost gives it.
        warn(f"Parameters: {{ {listed} }} are not used. {' '.join(remarks.values())}")


def _remark(params: Params, name: str) -> str:
    row = BY_ANY_NAME.get(name)
    if row is None:
        advice = _BELONGS_ELSEWHERE.get(name)
        hint = f" {advice}" if advice else did_you_mean(name, BY_ANY_NAME)
        return f"{name} is not a parameter.{hint}"
    if params.given.get(row.name, row.default) == row.default:
        return ""
    cause = _disabled_by(params, row) or _switched_off_by(params, row)
    return cause and f"{name} has no effect with {_show(params, cause)}."


def _disabled_by(params: Params, row: Parameter) -> str:
    """Return the name of the parameter whose value leaves `row` unread, or ""."""
    if row.name in objective_class(params.objective).parameter_names:
        return ""
    if row.group in (LOSSES, RANKING):
        from lumenboost._metrics import built_in_metric

        metrics = filter(None, map(built_in_metric, params.eval_metric))
        return "" if any(row.name in metric.parameter_names for metric in metrics) else "objective"
    if params.booster == "gblinear":
        for_trees = row.group in (TREES, SAMPLING, DART) and row.name not in _SHARED_WITH_LINEAR
        return "booster" if for_trees else ""
    if row.group == LINEAR:
        return "booster"
    if row.name == "tree_method":
        return "" if params.given["tree_method"] == params.tree_method else "updater"
    other_methods = _HISTOGRAMS_ONLY if params.tree_method == "exact" else _EXACT_ONLY
    return "tree_method" if row.name in other_methods else ""


def _switched_off_by(params: Params, row: Parameter) -> str:
    """Like `_disabled_by`, for a parameter that only tunes what another one turns on."""
    if row.name == "sampling_method" and params.subsample == 1:
        return "subsample"
    if row.name == "refresh_leaf" and "refresh" not in params.updater:
        return "updater"
    if row.name == "linear_lambda" and not params.linear_tree:
        return "linear_tree"
    if row.name in _GROWTH_ONLY and params.process_type == "update":
        return "process_type"
    if row.name == "top_k" and params.feature_selector not in ("greedy", "thrifty"):
        return "feature_selector"
    if row.name == "lambdarank_bias_norm" and not params.lambdarank_unbiased:
        return "lambdarank_unbiased"
    if row.group == DART and not (params.rate_drop or params.one_drop):
        return "rate_drop"
    return ""
