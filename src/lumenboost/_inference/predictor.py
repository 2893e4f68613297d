"""`Predictor`: from raw rows to an answer, for every front end.

align columns to the schema → derive columns → margins → link → labels or intervals
"""

import math
import operator
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.adapters import adapt, open_table
from lumenboost._data.tables.columns import Column, Frame, take_rows
from lumenboost._data.tables.encoding import match_frame, read_columns
from lumenboost._data.tables.features import (
    ArrayFeatures,
    DenseFeatures,
    Features,
    SparseFeatures,
    dense_rows,
    select_rows,
    with_last_column,
)
from lumenboost._data.tables.fields import read_base_margin
from lumenboost._errors import XGBoostError, warn
from lumenboost._inference.margins import add_margins, leaf_indices, prepare
from lumenboost._inference.rows import check_shapes
from lumenboost._inference.single_row import SingleRows
from lumenboost._model.derived import (
    Origins,
    credit_to_origins,
    original_schema,
    origins_of,
    raw_inputs,
    with_derived_columns,
)
from lumenboost._model.forest import Forest
from lumenboost._model.model import LinearModel, Model, TrainingData
from lumenboost._objectives import Objective, make_objective
from lumenboost._objectives.links import LOG
from lumenboost._params import Params
from lumenboost._runtime import resolve_threads
from lumenboost._types import Floats, Longs

if TYPE_CHECKING:
    from lumenboost._inference.shap import Background

_ROWS_EXAMINED = 256  # for signs that data is read otherwise than in training
_CSR = ("csr_matrix", "csr_array")


class Rows(NamedTuple):
    """The user's data, aligned with a predictor's `schema`."""

    features: Features
    base_margin: Floats | None = None  # [n_outputs, n_rows]
    weights: Floats | None = None  # which count only in a background
    raw: Mapping[int, Column] = {}  # the texts and dates that columns are derived from

    def take(self, rows: Longs) -> "Rows":
        features, base_margin, weights, raw = self
        if isinstance(features, SparseFeatures):
            features = select_rows(features, rows)
        else:
            features = ArrayFeatures(dense_rows(features)[rows])
        base_margin = None if base_margin is None else base_margin[:, rows]
        raw = {index: take_rows(column, rows) for index, column in raw.items()}
        return Rows(features, base_margin, None if weights is None else weights[rows], raw)


class Predictor:
    """Answers for some rounds of one model. It never changes, and threads may share it.

    Without `derives` it is the booster alone, as XGBoost would see it: derived columns are features
    of their own, which the caller may supply, and the intercept is only the last tree.

    Margins and predictions are [n_rows, n_outputs]: float32, or float64 under an `Intercept`.
    """

    def __init__(
        self, model: Model, params: Params, rounds: range | None = None, derives: bool = False
    ) -> None:
        self.model, self.params, self.n_threads = model, params, resolve_threads(params.nthread)
        self.objective = make_objective(params).for_model(model)
        self.rounds = range(model.n_rounds) if rounds is None else rounds
        if derives and "auto" in model.later_extras:
            raise XGBoostError("A later release of lumenboost made this model. Upgrade to load it.")
        self.derived = model.derived if derives else ()
        self.intercept = model.intercept if derives else None
        self.schema = original_schema(model.schema, self.derived)
        self._raw_inputs = raw_inputs(self.derived)
        if self.intercept is not None:
            _require_intercept_tree(model.booster, self.intercept.value)
            self.rounds = self.rounds[:-1]
        self.intercepts = intercepts_of(model, self.objective)
        self._start = self.intercepts[None]
        # The shapes of rows that can go straight to the trees, with nothing to convert or check.
        training, schema = model.training, self.schema
        may_warn = training.base_margin or training.marker is not None
        is_plain = not (may_warn or schema.clocks or schema.renumbered or self.derived)
        shape = (1, schema.n_features) if is_plain and self.intercept is None else None
        self._bare_dense = None if training.sparse else shape
        self._bare_sparse = None if training.sparse is False else shape

    def align(
        self, data: Any, missing: float = math.nan, by_name: bool = True, base_margin: Any = None
    ) -> Rows:
        """Read any table. A `Dataset` brings its own `missing`, `base_margin` and weights."""
        if self.model.derived and not isinstance(data, Dataset):
            text_allowed = bool(self.schema.encoded)
            data = open_table(data, missing, self.n_threads, text_allowed=text_allowed)
        if self.model.derived and not self.derived and self._lacks_derived_columns(data):
            rows = self._deriving.align(data, missing, by_name, base_margin)
            return rows._replace(features=self._deriving.derive(rows))
        if isinstance(data, Dataset):
            if self.model.has_linear_leaves:
                data.require_values()
            features, targets = data.features_for(self.schema, by_name), data.targets
            rows = Rows(features, targets.base_margin, targets.row_weights())
            missing, is_sparse = data.missing, data.was_sparse
        else:
            features, _ = adapt(data, missing, self.schema, by_name, self.n_threads)
            if base_margin is not None:
                base_margin = read_base_margin(base_margin, features.n_rows)
            rows, is_sparse = Rows(features, base_margin), isinstance(features, SparseFeatures)
        if self.params.verbosity:
            warn_of_missing_values(self.model.training, rows.features, is_sparse, missing)
        return rows._replace(raw=self._raw_columns(data, by_name)) if self._raw_inputs else rows

    def derive(self, rows: Rows) -> Features:
        """Return the features that the booster reads."""
        if not self.derived:
            return rows.features
        numbers = dense_rows(rows.features)
        return ArrayFeatures(with_derived_columns(numbers, rows.raw, self.schema, self.derived))

    @cached_property
    def origins(self) -> list[Origins]:
        """The columns of `schema` behind each of the booster's features."""
        return origins_of(self.schema.n_features, self.derived)

    def margins(
        self, data: Any, missing: float = math.nan, by_name: bool = True, base_margin: Any = None
    ) -> np.ndarray:
        """Return the margins of `Rows`, or of whatever `align` takes."""
        if missing != missing and base_margin is None:
            if type(data) is np.ndarray:
                trees = self._single_rows if data.shape == self._bare_dense else None
                if trees and trees.add_dense(data, margins := self._start.copy()):
                    return margins
            elif type(data).__name__ in _CSR and data.shape == self._bare_sparse:
                trees = self._single_rows
                if trees and trees.add_sparse(data, margins := self._start.copy()):
                    return margins
        rows = data if type(data) is Rows else self.align(data, missing, by_name, base_margin)
        return self._with_intercept(self._sums(self.derive(rows), rows.base_margin))

    def baseline(self) -> np.ndarray:
        """Return the [1, n_outputs] margins from before the first round."""
        return self._with_intercept(self._start.copy())

    def link(self, margins: Any) -> np.ndarray:
        """Turn margins, which may be overwritten, into the objective's predictions."""
        if self.intercept is None:
            return self.objective.transform(margins, self.n_threads)
        return np.exp(margins) if self.objective.link_function is LOG else np.sort(margins)

    def probabilities(self, margins: Any) -> Floats:
        """Like `link`, with a column for each class; or for each label, if there are several."""
        values = self.objective.probabilities(margins, self.n_threads)
        return np.concatenate([1 - values, values], axis=1) if values.shape[1] == 1 else values

    def class_codes(self, probabilities: Floats) -> Longs:
        """Return each row's likeliest class; or [n_rows, n_labels], if there are several labels."""
        if self.model.num_target > 1:
            return (probabilities > 0.5).astype(np.int64)
        return probabilities.argmax(axis=1)

    def intervals(self, rows: Rows, coverage: float) -> np.ndarray:
        """Return [n_rows, 2] conformal bounds: the expected error, times a past ratio to it."""
        check_coverage(coverage, "coverage")
        if self.model.n_outputs > 1:
            raise XGBoostError("A model of several quantiles has no intervals but those quantiles.")
        features, calibration = self.derive(rows), self.model.calibration
        sums = self._sums(features, rows.base_margin)
        if math.isfinite(ratio := self.error_ratio(coverage)):
            sizes = np.exp(self.spread.margins(Rows(with_last_column(features, sums[:, 0]))))
            reach = sizes * np.float32(ratio)
        else:
            count = 0 if calibration is None else len(calibration.ratios)
            warn(
                f"The model's {count:,} recorded errors support a coverage of at most "
                f"{count / (count + 1):.4g}, so the intervals are unbounded."
            )
            reach = np.full_like(sums, np.inf)
        centres = self.link(self._with_intercept(sums)).clip(min=self.lowest_bound)
        return np.hstack([(centres - reach).clip(min=self.lowest_bound), centres + reach])

    def error_ratio(self, coverage: float) -> float:
        """Return the conformal quantile of past errors over their expected sizes. It may be inf."""
        ratios = () if self.model.calibration is None else self.model.calibration.ratios
        rank = math.ceil(round(coverage * (len(ratios) + 1), 9)) or 1
        return float(ratios[rank - 1]) if rank <= len(ratios) else math.inf

    @cached_property
    def spread(self) -> "Predictor":
        """Its margin is the logarithm of a row's expected error."""
        assert self.model.calibration is not None
        model = self.model.calibration.spread
        return Predictor(
            model, Params.parse({"objective": model.objective, "nthread": self.n_threads})
        )

    @property
    def lowest_bound(self) -> float:
        calibration = self.model.calibration
        if calibration is not None and calibration.floor is not None:
            return calibration.floor
        return 0.0 if self.objective.link_function is LOG else -math.inf

    @cached_property
    def class_labels(self) -> list[Any] | None:
        """As plain values of one type; None unless the model gives each row one class."""
        if self.objective.task != "classification" or self.model.num_target > 1:
            return None
        labels = self.model.class_labels().tolist()
        is_plain = all(type(label) is type(labels[0]) for label in labels)
        is_plain = is_plain and isinstance(labels[0], str | int | float)
        return labels if is_plain else list(map(str, labels))

    @cached_property
    def output_names(self) -> list[str]:
        """The classes, the objective's own names, the quantiles, or else numbers from 1."""
        if (labels := self.class_labels) is not None:
            return [str(each).lower() if isinstance(each, bool) else str(each) for each in labels]
        objective, count = self.objective, self.model.n_outputs
        names = [*objective.output_names] or [f"{level:g}" for level in objective.levels]
        return names if len(set(names)) == count else [str(index + 1) for index in range(count)]

    def contributions(
        self, rows: Rows, approximate: bool = False, interactions: bool = False
    ) -> np.ndarray:
        """Return SHAP values as [n_rows, n_outputs, columns + 1], the bias last.

        Interactions, which only the booster alone has, repeat the last axis.
        """
        from lumenboost._inference import shap

        self._require_first_round()
        features = self.derive(rows)
        start = self._starting_margins(rows.base_margin, features.n_rows)
        arguments = self.model.booster, features, start, self.rounds, self.n_threads
        if interactions:
            return shap.interactions(*arguments, approximate)
        values: np.ndarray = shap.contributions(*arguments, approximate)
        return self._credited(values, self.origins)

    def background(self, rows: Rows) -> "Background":
        """Digest a table for `shap_values`. Its base margins play no part."""
        from lumenboost._inference.shap import Background

        model, n_rows = self.model, rows.features.n_rows
        shares = np.ones(n_rows) if rows.weights is None else rows.weights.astype(np.float64)
        if not shares.any():
            problem = "every row has a weight of 0" if n_rows else "it has no rows"
            raise XGBoostError(f"There is nothing to compare with: {problem}.")
        shares /= shares.sum()
        numbers = {origins: number for number, origins in enumerate(self._players)}
        sources = np.array([numbers[origins] for origins in self.origins], np.int64)
        arguments = self.derive(rows), shares, sources, model.n_outputs, self.rounds
        return Background(model.booster, *arguments, self.n_threads)

    def shap_values(self, rows: Rows, background: "Background | None") -> np.ndarray:
        """Return `contributions` or, given a background, interventional values in their form."""
        if background is None:
            return self.contributions(rows)
        self._require_first_round()
        start = self._starting_margins(rows.base_margin, rows.features.n_rows)
        values = background.contributions(self.derive(rows), start)
        return self._credited(values, self._players)

    def leaves(self, rows: Rows) -> Floats:
        """Return the id of the leaf that each row reaches in each tree: [n_rows, n_trees]."""
        self._require_first_round()
        forest = self.model.booster
        if not isinstance(forest, Forest):
            raise XGBoostError("pred_leaf needs trees, and a gblinear model has none.")
        trees = forest.trees[: forest.round_starts[self.rounds.stop]]
        return leaf_indices(trees, self.derive(rows), self.n_threads).astype(np.float32)

    @cached_property
    def _deriving(self) -> "Predictor":
        return Predictor(self.model, self.params, derives=True)

    def _lacks_derived_columns(self, table: Dataset | Frame | Features) -> bool:
        if isinstance(table, Dataset):
            names, width = table.schema.names, table.schema.n_features
        else:
            names, width = table.names if isinstance(table, Frame) else None, table.n_columns
        if names and self.schema.names and set(names) & set(self.schema.names):
            return self.schema.names[-1] not in names
        return width == self._deriving.schema.n_features

    def _raw_columns(self, table: Dataset | Frame | Features, by_name: bool) -> dict[int, Column]:
        if isinstance(table, Dataset) and table.provenance.typed:
            return table.source_columns(self.schema, self._raw_inputs, by_name)
        if not isinstance(table, Frame):
            raise XGBoostError(
                f"The model reads {self.schema.describe(self._raw_inputs[0])} as text or dates, "
                "which an array of numbers cannot stand for. Pass a dataframe."
            )
        positions = match_frame(table, table.names, self.schema, by_name)
        columns = read_columns(table, [positions[index] for index in self._raw_inputs])
        return dict(zip(self._raw_inputs, columns, strict=True))

    @cached_property
    def _players(self) -> list[Origins]:
        """Against a background, features of the same origins are known or unknown together."""
        return list(dict.fromkeys(self.origins))

    def _credited(self, values: np.ndarray, origins: list[Origins]) -> np.ndarray:
        """Give SHAP values by the user's columns, with any `Intercept` in the bias."""
        if not self.derived and self.intercept is None:
            return values
        bias = self._with_intercept(values[..., -1:])
        effects = credit_to_origins(values[..., :-1].astype(bias.dtype), origins)
        return np.concatenate([effects, bias], axis=-1)

    def _sums(self, features: Features, base_margin: Floats | None) -> Floats:
        """Return the margins, short of any `Intercept`."""
        margins = self._starting_margins(base_margin, features.n_rows)
        is_one_row = features.n_rows == 1 and isinstance(features, DenseFeatures)
        if is_one_row and features.n_columns == self.model.n_features and self._single_rows:
            self._single_rows.add_dense(dense_rows(features), margins)
        else:
            add_margins(self.model.booster, features, margins, self.rounds, self.n_threads)
        return margins

    @cached_property
    def _single_rows(self) -> SingleRows | None:
        model = self.model
        trees = prepare(model.booster, self.rounds) if type(model.booster) is Forest else None
        if trees is None:
            return None
        row = ArrayFeatures(np.empty((1, model.n_features), np.float32))
        check_shapes(row, trees.packed.n_features, self._start, trees.packed.n_outputs)
        return trees.single_rows

    def _starting_margins(self, base_margin: Floats | None, n_rows: int) -> Floats:
        if base_margin is None and self.params.verbosity:
            warn_of_absent_base_margin(self.model.training)
        return starting_margins(base_margin, self._start[0], n_rows)

    def _with_intercept(self, sums: Floats) -> np.ndarray:
        return sums if self.intercept is None else sums.astype(np.float64) + self.intercept.value

    def _require_first_round(self) -> None:
        if self.rounds.start:
            raise XGBoostError(
                "iteration_range must start at 0 for leaves and SHAP values. "
                "Slice the booster to look at later rounds alone."
            )


def check_coverage(coverage: Any, argument: str) -> None:
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise XGBoostError(f"{argument} must be a number between 0 and 1, not {coverage!r}.")


def check_takes_base_margin(model: Model) -> None:
    """It replaces `base_score`, which holds AutoBoost's intercept unless its fit had one."""
    if model.summary is not None and not model.training.base_margin:
        raise XGBoostError("base_margin was not given to fit, so the model cannot take one.")


def _require_intercept_tree(booster: Forest | LinearModel, value: float) -> None:
    last = booster.trees[-1:] if isinstance(booster, Forest) else []
    if [tree.values.tolist() for tree in last] != [[[np.float32(value)]]]:
        raise XGBoostError("The model is damaged: its last tree does not hold its intercept.")


def rounds_in(iteration_range: Any, model: Model, stops_at_best: bool) -> range:
    """Read a user's (start, stop). A stop of 0 is the last round, or else the best."""
    try:
        start, stop = map(operator.index, iteration_range)
    except (TypeError, ValueError):
        raise TypeError(f"iteration_range must be two integers, not {iteration_range!r}.") from None
    n_rounds = model.n_rounds
    if isinstance(model.booster, LinearModel):
        if start:
            raise XGBoostError("iteration_range must start at 0: gblinear keeps no earlier rounds.")
        return range(n_rounds)
    if stops_at_best and not stop and (best := model.attributes.get("best_iteration")):
        if not best.removeprefix("-").isdecimal():
            raise XGBoostError(f"The model's best_iteration is {best!r}, which is not a round.")
        stop = min(int(best) + 1, n_rounds)
    stop = stop or n_rounds
    if not 0 <= start <= stop <= n_rounds:
        raise XGBoostError(
            f"iteration_range={start, stop} is not a range within the model's {n_rounds} rounds."
        )
    return range(start, stop)


def intercepts_of(model: Model, objective: Objective) -> Floats:
    """Return each output's `base_score` as a margin."""
    intercepts = objective.link(model.base_score)
    if isinstance(model.booster, LinearModel):
        # In XGBoost's files, the biases are measured from the first output's intercept.
        return np.full_like(intercepts, intercepts[0])
    return intercepts


def starting_margins(base_margin: Floats | None, intercepts: Floats, n_rows: int) -> Floats:
    """Return new [n_rows, n_outputs] margins: `base_margin` if given, else the intercepts."""
    margins = np.empty((n_rows, len(intercepts)), np.float32)
    if base_margin is None:
        margins[:] = intercepts
    elif base_margin.T.shape == margins.shape:
        margins[:] = base_margin.T
    else:
        raise XGBoostError(
            f"base_margin has shape {base_margin.T.shape}, but {margins.shape} is needed: "
            "one value for each row and each output of the model."
        )
    return margins


def warn_of_missing_values(
    training: TrainingData, features: Features, is_sparse: bool, missing: float
) -> None:
    """Warn if the values of one table would be the missing values of the other."""
    marker = training.marker
    if marker is not None and marker != missing and _holds(features, marker):
        warn(
            f"The model was trained with missing={marker:g}, but in this data that is an ordinary "
            f"value. Pass missing={marker:g} here too."
        )
    if training.sparse in (None, is_sparse):
        return
    if training.sparse and missing != 0 and _holds(features, 0):
        warn(
            "The model was trained on sparse data, where an absent entry is missing, but this data "
            "is dense, where a zero is a value. Pass a sparse matrix, or missing=0."
        )
    elif is_sparse and marker != 0 and _lacks_entries(features):
        warn(
            "The model was trained on dense data, where a zero is a value, but this data is "
            "sparse, where an absent entry is missing. If absent means zero, pass it dense."
        )


def warn_of_absent_base_margin(training: TrainingData) -> None:
    """Call this when margins are about to start from the intercept."""
    if training.base_margin:
        warn(
            "The model was trained with base_margin, but this data has none, so its predictions "
            "start from base_score instead. Pass base_margin here too (zeros for no offset)."
        )


def _holds(features: Features, value: float) -> bool:
    n_rows = min(features.n_rows, _ROWS_EXAMINED)
    return isinstance(features, DenseFeatures) and value in features.rows(0, n_rows)


def _lacks_entries(features: Features) -> bool:
    if not isinstance(features, SparseFeatures):
        return True
    n_rows = min(features.n_rows, _ROWS_EXAMINED)
    return len(features.rows(0, n_rows).values) < n_rows * features.n_columns
