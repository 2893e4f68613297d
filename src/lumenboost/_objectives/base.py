"""What the boosting loop, the metrics and prediction ask of a loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError, warn
from lumenboost._model.model import Model
from lumenboost._objectives.links import IDENTITY, LOG, Link
from lumenboost._objectives.targets import (
    ANY,
    Domain,
    count_rows,
    labels_of,
    single_label,
    total,
    total_weight,
)
from lumenboost._params import PARAMETERS, Params
from lumenboost._types import Doubles, Floats

Problem: TypeAlias = Literal["regression", "classification", "ranking"]


class Objective(ABC):
    """A loss, and all that others need to know of it: nobody else goes by its name.

    In training, margins, gradients and hessians are float32 [n_outputs, n_rows], C-contiguous.
    """

    task: Problem = "regression"
    is_multiclass = False  # with one output for each class
    levels: Sequence[float] = ()  # the quantile or expectile that each output aims at
    output_names: tuple[str, ...] = ()  # if the outputs differ in kind
    predicts_distribution = False  # whose parameters are the outputs, the mean first

    link_function: Link = IDENTITY
    margin_name = "prediction"  # what trees add up to, and SHAP values too
    predicts_class_codes = False  # so `transform` gives no probabilities
    estimates_probabilities = True  # if not, `probabilities` gives only 0 and 1
    predicts_labels = True  # on their own scale, which a hazard or a ranking score is not

    domain: Domain = ANY
    needs_bounds = False  # in place of labels
    default_metric: str
    usual_metrics: tuple[str, ...] = ("rmse", "mae")  # what people look for beside that
    has_constant_hessian = False  # so `approx` needs no new cuts for each tree
    sees_label_ratios = False  # and not their unit, when telling a gain from rounding noise

    parameter_names: tuple[str, ...] = ()  # those that it reads
    file_section = "reg_loss_param"  # where a model file holds them

    def __init__(self, params: Params) -> None:
        self.name = params.objective
        self.params = params
        self.state: Mapping[str, Floats] = {}  # what the loss itself learns, saved with the model

    def for_model(self, model: Model) -> "Objective":
        """Return the form of this loss that the model was begun with."""
        return self

    def n_outputs(self, targets: Targets) -> int:
        return 1

    def check(self, targets: Targets) -> None:
        """Refuse targets that this loss cannot be trained on, naming the row at fault."""
        self.check_labels(targets)
        n_classes = self.params.num_class
        if n_classes > 1 and not self.is_multiclass:
            raise XGBoostError(
                f"num_class={n_classes} cannot be used with objective={self.name!r}: "
                "use multi:softprob, or leave num_class out."
            )
        starts_at_zero = 0 in (self.params.base_score or ()) and targets.base_margin is None
        if self.link_function is LOG and starts_at_zero:
            raise XGBoostError(f"base_score must be above 0 for {self.name}.")
        self.check_weights(targets)

    def check_weights(self, targets: Targets) -> None:
        weight, needed = total_weight(targets), 2 * self.params.min_child_weight
        if weight < min(needed, count_rows(targets) / 2) and self.params.booster == "gbtree":
            warn(
                f"The weights sum to only {weight:.3g}, so min_child_weight and lambda, which are "
                "in the same unit, may prevent every split. Scale the weights to a mean near 1."
            )

    def check_labels(self, targets: Targets) -> None:
        single_label(targets, self.name)
        self.domain.require(labels_of(targets, self.name), self.name)

    @abstractmethod
    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        """Return the intercept of each output, before the link."""

    def link(self, base_score: Floats) -> Floats:
        """Return the starting margin of each output."""
        margins = [self.link_function.to_margin(score) for score in np.ravel(base_score).tolist()]
        return np.array(margins, np.float32)

    @abstractmethod
    def gradients(
        self,
        margins: Floats,
        targets: Targets,
        round: int,
        gradients_out: Floats,
        hessians_out: Floats,
        n_threads: int,
    ) -> Floats | None:
        """Write each row's weighted derivatives: all finite, and zero where the weight is.

        A loss may differentiate in each margin divided by a unit, and then returns the units.
        """

    def transform(self, margins: Floats, n_threads: int) -> Floats:
        """Turn margins [n_rows, n_outputs], which may be overwritten, into predictions."""
        return self.link_function.to_predictions(margins, n_threads)

    def probabilities(self, margins: Floats, n_threads: int) -> Floats:
        """Like `transform`, for labels of 0 and 1. An estimate of their mean can overshoot."""
        return self.transform(margins, n_threads).clip(0, 1)

    def scores(self, margins: Floats, n_threads: int) -> Floats:
        """Turn margins [n_outputs, n_rows], which are left alone, into what metrics judge."""
        return self.link_function.to_predictions(margins, n_threads)

    def quantiles(self, predictions: Floats, levels: Sequence[float]) -> Doubles:
        """Return [n_rows, n_levels] quantiles of the distributions that `transform` describes."""
        raise XGBoostError(
            f"A model of {self.name} predicts no distribution to take quantiles or intervals from. "
            "Fit with objective='reg:normal'."
        )

    def saved_params(self) -> dict[str, dict[str, str]]:
        """Return its section of a model file, if it has one."""
        fields = {name: self._saved_text(name) for name in self.parameter_names}
        return {self.file_section: fields} if fields else {}

    def _saved_text(self, name: str) -> str:
        return PARAMETERS[name].kind.to_text(getattr(self.params, name))

    def newton_step(self, start: Floats, targets: Targets, n_threads: int) -> Floats:
        """Return the constant margins that one Newton step reaches from those at `start`."""
        total_weight(targets)
        margins = np.repeat(np.asarray(start, np.float32)[:, None], targets.n_rows, axis=1)
        gradients, hessians = np.empty_like(margins), np.empty_like(margins)
        self.gradients(margins, targets, 0, gradients, hessians, n_threads)
        sums = [(total(g), total(h)) for g, h in zip(gradients, hessians, strict=True)]
        return (start + np.array([-g / h if h > 0 else 0.0 for g, h in sums])).astype(np.float32)

    def step_from_zero(self, targets: Targets, n_threads: int) -> Floats:
        """Return the intercept of a loss that has no better estimate."""
        zeros = np.zeros(self.n_outputs(targets), np.float32)
        return self.transform(self.newton_step(zeros, targets, n_threads)[None], n_threads)[0]

    def check_shapes(self, targets: Targets, *arrays: Floats) -> None:
        """Stand between a caller's mistake and kernels that do not check bounds."""
        expected = (self.n_outputs(targets), targets.n_rows)
        for array in arrays:
            if array.shape != expected:
                raise XGBoostError(
                    f"{self.name} needs {expected[0]} output(s) for each of {expected[1]} rows of "
                    f"these labels, but the model gives {len(array)} for {array.shape[1]}."
                )

    def require_finite(self, margins: Floats, gradients: Floats, hessians: Floats) -> None:
        """Name the first row whose derivatives are not finite. Fast loops call this on a hint."""
        is_finite = np.isfinite(gradients) & np.isfinite(hessians)
        if not is_finite.all():
            output, row = np.unravel_index(np.argmin(is_finite), is_finite.shape)
            raise XGBoostError(
                f"The gradient of {self.name} is not finite in float32 at row {row}, whose margin "
                f"is {margins[output, row]:g}. Rescale the labels, weights or base_margin; or, if "
                "the fit has diverged, lower learning_rate or set max_delta_step."
            )
