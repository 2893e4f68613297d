"""Asymmetric squared error. Expectiles never cross: each is the one before plus a positive gap.

q₀ = m₀        qₖ = qₖ₋₁ + ε + softplus(mₖ)
"""

import math

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import warn
from lumenboost._objectives.blocks import map_values
from lumenboost._objectives.elementary import EPSILON, Single, sigmoid, softplus
from lumenboost._objectives.pointwise import Derivatives
from lumenboost._objectives.robust import LevelsObjective
from lumenboost._objectives.targets import single_label, weighted_mean
from lumenboost._runtime import inline_kernel
from lumenboost._types import Floats

# A gap's hessian is its square, so trees cannot adjust narrower ones; nor can any fall below ε.
_NARROWEST_GAP = 0.01


@inline_kernel
def _asymmetric_square(expectile: Single, label: Single, level: float) -> tuple[Single, Single]:
    """Derivatives in q of ½·a·(q − y)², where a is 1 − α above the label and α below."""
    side_weight = np.float32(1.0 - level) if expectile >= label else np.float32(level)
    return side_weight * (expectile - label), side_weight


class Expectile(LevelsObjective):
    default_metric = "expectile"
    parameter_names = ("expectile_alpha",)
    file_section = "expectile_loss_param"

    def derivatives(self, targets: Targets, output: int, *_: object) -> Derivatives:
        return _asymmetric_square, (self.levels[output],)

    @np.errstate(over="ignore", invalid="ignore")  # the last line reports these
    def gradients(
        self,
        margins: Floats,
        targets: Targets,
        round: int,
        gradients_out: Floats,
        hessians_out: Floats,
        n_threads: int,
    ) -> None:
        """By the chain rule: mₖ moves qₖ and all later expectiles. Hessians are Gauss-Newton's."""
        expectiles = self.scores(margins, n_threads)
        super().gradients(expectiles, targets, round, gradients_out, hessians_out, n_threads)
        if len(margins) == 1:
            return
        for k in range(len(margins) - 1, 0, -1):
            gradients_out[k - 1] += gradients_out[k]
            hessians_out[k - 1] += hessians_out[k]
            slopes = map_values(sigmoid, margins[k], n_threads)
            gradients_out[k] *= slopes
            hessians_out[k] *= slopes * slopes
        self.require_finite(margins, gradients_out[:1], hessians_out[:1])

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        """Take one Newton step from the mean for each level."""
        labels = single_label(targets, self.name).astype(np.float64)
        mean = weighted_mean(labels, targets)
        scores = []
        for level in self.levels:
            side_weights = np.where(mean >= labels, 1 - level, level)
            hessian = weighted_mean(side_weights, targets)
            gradient = weighted_mean(side_weights * (mean - labels), targets)
            scores.append(mean - gradient / hessian if hessian > 0 else mean)
        if 0 < max(scores) - min(scores) < _NARROWEST_GAP:
            warn(
                "These labels vary too little to fit several expectile_alpha values well at once. "
                "Scale the labels up, or fit one level at a time."
            )
        return np.maximum.accumulate(scores).astype(np.float32)

    def link(self, base_score: Floats) -> Floats:
        gaps = np.maximum(np.diff(base_score) - EPSILON, EPSILON).tolist()
        inverses = [gap + math.log(-math.expm1(-gap)) for gap in gaps]
        return np.array([base_score[0], *inverses], np.float32)

    def transform(self, margins: Floats, n_threads: int) -> Floats:
        if margins.shape[1] > 1:
            margins[:] = self.scores(margins.T, n_threads).T
        return margins

    def scores(self, margins: Floats, n_threads: int) -> Floats:
        if len(margins) == 1:
            return margins
        expectiles = np.empty(margins.shape, np.float32)
        expectiles[0] = margins[0]
        for k, gaps in enumerate(map_values(softplus, margins[1:], n_threads), start=1):
            np.add(expectiles[k - 1], EPSILON + gaps, out=expectiles[k])
        return expectiles
