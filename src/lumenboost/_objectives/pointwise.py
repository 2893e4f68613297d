"""Losses in which each margin answers to one label, and the loop that they share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._objectives.base import Objective
from lumenboost._objectives.blocks import BLOCK, block_weights, count_blocks
from lumenboost._objectives.elementary import ONE, ZERO, is_finite
from lumenboost._objectives.targets import labels_of, weighted_means
from lumenboost._params import Params
from lumenboost._runtime import brief_parallel, get_team, kernel_factory
from lumenboost._types import Flags, Floats

# An inline kernel, (margin, label, *constants) -> (gradient, hessian), for a row of weight 1.
Formula: TypeAlias = Callable[..., tuple[Any, Any]]
Derivatives: TypeAlias = tuple[Formula, tuple[float, ...]]  # a formula and its constants


class PointwiseObjective(Objective):
    """One output for each column of labels. Unless overridden, the intercept is their mean."""

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        reads_it = "scale_pos_weight" in self.parameter_names
        self.positive_weight = params.scale_pos_weight if reads_it else 1.0

    @abstractmethod
    def derivatives(
        self, targets: Targets, output: int, margins: Floats, n_threads: int
    ) -> Derivatives:
        """Return the formula for one output, given its margins this round."""

    def n_outputs(self, targets: Targets) -> int:
        return self.params.num_target if targets.labels is None else len(targets.labels)

    def check_labels(self, targets: Targets) -> None:
        self.domain.require(labels_of(targets, self.name), self.name)

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        if self.positive_weight != 1:
            return self.step_from_zero(targets, n_threads)
        return weighted_means(labels_of(targets, self.name), targets)

    def gradients(
        self,
        margins: Floats,
        targets: Targets,
        round: int,
        gradients_out: Floats,
        hessians_out: Floats,
        n_threads: int,
    ) -> None:
        labels = labels_of(targets, self.name)
        self.check_shapes(targets, margins, gradients_out, hessians_out)
        overflowed = np.zeros(1, np.bool_)
        for output in range(len(margins)):
            formula, constants = self.derivatives(targets, output, margins[output], n_threads)
            _gradient_loop(formula)(
                get_team(n_threads),
                count_blocks(targets.n_rows),
                margins[output],
                labels[output % len(labels)],  # quantiles and expectiles share one column
                *block_weights(targets),
                self.positive_weight,
                constants,
                gradients_out[output],
                hessians_out[output],
                overflowed,
            )
        if overflowed[0]:
            self.require_finite(margins, gradients_out, hessians_out)


@kernel_factory
def _gradient_loop(formula: Formula) -> Callable[..., None]:
    @brief_parallel
    def write_gradients(
        block: int,
        thread: int,
        margins: Floats,
        labels: Floats,
        weights: Floats,
        is_weighted: bool,
        positive_weight: float,
        constants: tuple[float, ...],
        gradients_out: Floats,
        hessians_out: Floats,
        overflowed_out: Flags,
    ) -> None:
        start = block * BLOCK
        first_weight = start if is_weighted else 0
        all_finite = True
        for i in range(min(BLOCK, len(margins) - start)):
            label = labels[start + i]
            gradient, hessian = formula(margins[start + i], label, *constants)
            factor = np.float32(positive_weight) if label == ONE else ONE
            weight = weights[first_weight + i] * factor
            gradient = np.float32(gradient * weight) if weight > ZERO else ZERO
            hessian = np.float32(hessian * weight) if weight > ZERO else ZERO
            all_finite &= is_finite(gradient) & is_finite(hessian)
            gradients_out[start + i] = gradient
            hessians_out[start + i] = hessian
        if not all_finite:
            overflowed_out[0] = True

    return write_gradients
