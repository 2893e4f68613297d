"""A checked model from the nested objects that any XGBoost from 1.6 on, or we, wrote."""

import base64
import math
from itertools import pairwise
from typing import Any

import numpy as np

from lumenboost._data.tables.fields import classes_from_json
from lumenboost._data.tables.schema import MAX_COLUMNS, Schema
from lumenboost._errors import XGBoostError, warn
from lumenboost._model.files import json_text, ubjson
from lumenboost._model.files.categories import Categories, read_categories
from lumenboost._model.files.derived import read_derived, read_encodings
from lumenboost._model.files.section import MAX_OUTPUTS, Section
from lumenboost._model.files.trees import read_terms, read_trees
from lumenboost._model.forest import Forest, Round
from lumenboost._model.layout import (
    AUTO_VERSION,
    EXTRAS_ATTRIBUTE,
    EXTRAS_VERSION,
    LAST_WITH_UNSORTED_QUANTILES,
    LINEAR_LEAVES_BOOSTER,
    LINEAR_LEAVES_KEY,
    OBJECTIVE_STATE,
    XGBOOST_VERSION,
)
from lumenboost._model.model import (
    Calibration,
    Intercept,
    LinearModel,
    Model,
    Summary,
    TrainingData,
)
from lumenboost._types import Floats


def read_model(document: Any) -> Model:
    top = Section(document)
    if "Model" in top:  # XGBoost's in-memory snapshot: the model beside its configuration
        top = top.child("Model")
    learner = top.child("learner")
    version = _version(top)
    sizes = learner.child("learner_model_param")
    n_features = sizes.count("num_feature", most=MAX_COLUMNS)
    num_class, num_target = _output_counts(sizes)
    n_outputs = max(num_class, num_target)
    booster, categories = _booster(
        learner.child("gradient_booster"), n_features, n_outputs, version
    )
    attributes = learner.child("attributes", {}).text_fields()
    extras, schema_extras = _extras(attributes.pop(EXTRAS_ATTRIBUTE, None))
    objective = learner.child("objective")
    return Model(
        booster=booster,
        schema=_schema(learner, n_features, categories, schema_extras),
        base_score=_base_score(sizes, n_outputs),
        objective=objective.text("name"),
        num_class=num_class,
        num_target=num_target,
        boost_from_average=bool(sizes.count("boost_from_average", 1, most=1)),
        objective_params=_objective_params(objective, num_class),
        objective_state=_position_bias(objective),
        attributes=attributes,
        unsorted_quantiles=_unsorted_quantiles(objective, n_outputs, version),
        **_typed_extras(extras, n_features),
    )


def _version(top: Section) -> list[int]:
    version = top.integers("version", 3).tolist()
    if tuple(version[:2]) > XGBOOST_VERSION[:2]:
        warn(
            f"This model was written by XGBoost {version[0]}.{version[1]}, and lumenboost knows the"
            f" format up to {XGBOOST_VERSION[0]}.{XGBOOST_VERSION[1]}. Check its predictions."
        )
    return version


def _output_counts(sizes: Section) -> tuple[int, int]:
    num_class = sizes.count("num_class", 0, most=MAX_OUTPUTS)
    num_target = sizes.count("num_target", 1, most=MAX_OUTPUTS) or 1
    if num_class > 1 and num_target > 1:
        raise sizes.fault("num_class", "and num_target cannot both be above 1")
    return num_class, num_target


def _base_score(sizes: Section, n_outputs: int) -> Floats:
    """Before 3.1 this is one number for all outputs; since then, a list in brackets."""
    scores = sizes.floats_in_text("base_score")
    if len(scores) not in (1, n_outputs):
        raise sizes.fault("base_score", f"has {len(scores):,} entries for {n_outputs:,} outputs")
    return np.broadcast_to(scores, n_outputs).copy()


def _objective_params(objective: Section, num_class: int) -> dict[str, dict[str, str]]:
    sections = {key: objective.child(key) for key in objective.fields if key.endswith("_param")}
    for section in sections.values():
        if section.count("num_class", num_class) != num_class:
            raise section.fault("num_class", f"disagrees with the model's {num_class} classes")
    return {key: section.text_fields() for key, section in sections.items()}


def _position_bias(objective: Section) -> dict[str, Floats]:
    if not any(key in objective for key in OBJECTIVE_STATE):
        return {}
    n_positions = len(objective.numbers(OBJECTIVE_STATE[0]))
    return {key: objective.finite_floats(key, n_positions) for key in OBJECTIVE_STATE}


def _unsorted_quantiles(
    objective: Section, n_outputs: int, version: list[int]
) -> tuple[float, ...]:
    is_old = tuple(version[:2]) <= LAST_WITH_UNSORTED_QUANTILES[:2]
    if not (is_old and n_outputs > 1 and "quantile_loss_param" in objective):
        return ()
    return tuple(objective.child("quantile_loss_param").floats_in_text("quantile_alpha").tolist())


def _extras(text: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    if text is None:
        return {}, {}
    path = f"learner.attributes.{EXTRAS_ATTRIBUTE}"
    try:
        fields = json_text.parse(text)
    except XGBoostError as error:
        raise XGBoostError(f"{path} is damaged: {error}") from None
    stored = Section(fields, path)
    if stored.count("version") > EXTRAS_VERSION:
        raise XGBoostError("a later release of lumenboost wrote it; upgrade to load it")
    return stored.child("model", {}).fields, stored.child("schema", {}).fields


def _typed_extras(stored: dict[str, Any], n_features: int) -> dict[str, Any]:
    """Return the extras as `Model`'s fields."""
    rest = dict(stored)
    training = TrainingData(*(rest.pop(name, None) for name in TrainingData._fields))
    fields = {name: rest.pop(name, None) for name in ("params", "command_line")}
    if not isinstance(fields["params"], dict | None):
        raise XGBoostError("the training parameters stored in it are damaged")
    if not isinstance(training.missing, float | None):
        raise XGBoostError("the missing value stored in it is damaged")
    if "classes" in rest:
        fields["classes"] = classes_from_json(rest.pop("classes"))
    try:
        if "auto" in rest and rest["auto"]["version"] <= AUTO_VERSION:
            fields |= _autoboost(rest.pop("auto"), n_features)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise XGBoostError("what it stores for AutoBoost is damaged") from None
    return fields | {"training": training, "later_extras": rest}


def _autoboost(stored: dict[str, Any], n_features: int) -> dict[str, Any]:
    if stored["version"] < 3:
        derived = read_encodings(stored["encodings"])
    else:
        derived = tuple(map(read_derived, stored["derived"]))
    summary = Summary(
        str(stored["metric"]),
        None if stored["score"] is None else float(stored["score"]),
        dict(stored["settings"]),
        {int(rounds): float(loss) for rounds, loss in stored.get("losses", ())},
    )
    intercept = calibration = None
    if stored.get("intercept") is not None:
        intercept = Intercept(*(float(stored["intercept"][key]) for key in Intercept._fields))
        if not 0 < intercept.unit < math.inf:
            raise ValueError
    if (intervals := stored["intervals"]) is not None:
        spread = read_model(ubjson.decode(base64.b64decode(intervals["spread"])))
        ratios = np.array(intervals["ratios"], np.float64)
        ascend = ratios.ndim == 1 and (np.diff(ratios, prepend=0) >= 0).all()
        if not ascend or (spread.n_features, spread.n_outputs) != (n_features + 1, 1):
            raise ValueError
        floor = intervals.get("floor")
        calibration = Calibration(spread, ratios, None if floor is None else float(floor))
    return {
        "derived": derived,
        "summary": summary,
        "intercept": intercept,
        "calibration": calibration,
    }


def _schema(
    learner: Section, n_features: int, categories: Categories, extras: dict[str, Any]
) -> Schema:
    names, types = (
        _per_feature(learner, key, n_features) for key in ("feature_names", "feature_types")
    )
    return Schema.from_stored(n_features, names, types, categories, extras)


def _per_feature(learner: Section, key: str, n_features: int) -> tuple[str, ...] | None:
    texts = learner.texts(key)
    if texts and len(texts) != n_features:
        raise learner.fault(key, f"has {len(texts):,} entries for {n_features:,} features")
    return tuple(texts) or None


def _booster(
    section: Section, n_features: int, n_outputs: int, version: list[int]
) -> tuple[Forest | LinearModel, Categories]:
    name = section.text("name")
    if name == "gblinear":
        return _linear(section.child("model"), n_features, n_outputs), ()
    if name not in ("gbtree", "dart", LINEAR_LEAVES_BOOSTER):
        raise section.fault("name", f"is {name!r:.40}, not gbtree, dart or gblinear")
    is_linear = name == LINEAR_LEAVES_BOOSTER
    gbtree = section.child("gbtree") if name == "dart" else section
    fields = gbtree.child(LINEAR_LEAVES_KEY if is_linear else "model")
    forest = _forest(fields, n_features, n_outputs, is_linear)
    # DART's weights lie beside the trees up to XGBoost 3.3, and among them from 3.4.
    holder = fields if "weight_drop" in fields else section
    if name == "dart" or "weight_drop" in holder:
        forest = forest.reweighted(holder.finite_floats("weight_drop", len(forest.trees)))
    return forest, read_categories(fields.child("cats", {}), n_features, version)


def _linear(fields: Section, n_features: int, n_outputs: int) -> LinearModel:
    table = fields.finite_floats("weights", (n_features + 1) * n_outputs).reshape(-1, n_outputs)
    return LinearModel(table[:-1], table[-1], fields.count("boosted_rounds", 0))


def _forest(fields: Section, n_features: int, n_outputs: int, is_linear: bool) -> Forest:
    declared, sections = fields.child("gbtree_model_param"), fields.children("trees")
    n_trees = declared.count("num_trees")
    if n_trees != len(sections):
        raise declared.fault("num_trees", f"is {n_trees:,}, but {len(sections):,} trees follow")
    num_parallel_tree = declared.count("num_parallel_tree", 1) or 1
    outputs = fields.integers("tree_info", n_trees).astype(np.int64).tolist()
    round_starts = _round_starts(fields, n_trees, n_outputs * num_parallel_tree)
    trees = read_trees(sections, n_features, n_outputs)
    if is_linear:
        trees = [read_terms(*pair, n_features) for pair in zip(sections, trees, strict=True)]
    for index, (tree, output) in enumerate(zip(trees, outputs, strict=True)):
        if not 0 <= output <= n_outputs - tree.values.shape[1]:
            problem = f"gives tree {index} output {output}, out of range for {n_outputs} outputs"
            raise fields.fault("tree_info", problem)
    rounds = [Round(trees[a:b], outputs[a:b]) for a, b in pairwise(round_starts)]
    return Forest(rounds, None, num_parallel_tree)


def _round_starts(fields: Section, n_trees: int, trees_per_round: int) -> list[int]:
    if "iteration_indptr" not in fields:  # before XGBoost 2.0
        if n_trees % trees_per_round:
            raise fields.fault("trees", f"does not make whole rounds of {trees_per_round:,} trees")
        return list(range(0, n_trees + 1, trees_per_round))
    starts = fields.integers("iteration_indptr").astype(np.int64).tolist()
    if starts[:1] != [0] or starts[-1] != n_trees or starts != sorted(set(starts)):
        raise fields.fault("iteration_indptr", f"must ascend from 0 to {n_trees:,}, the tree count")
    return starts
