"""What evaluation asks of a metric."""

import math
from abc import ABC, abstractmethod

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError, warn
from lumenboost._objectives import Objective
from lumenboost._objectives.targets import Domain, labels_of, once_per_targets, single_label
from lumenboost._params import Params
from lumenboost._types import Floats


class Metric(ABC):
    """A score, and all that others need to know of it: nobody else goes by its name."""

    maximize = False  # whether a higher score is better
    best_is_zero = True  # for a loss; if not, even its best value depends on the labels
    sees_only_residuals = False  # so labels and predictions may be shifted together
    takes_argument = False  # the text after "@" in its name
    parameter_names: tuple[str, ...] = ()  # those that it reads
    file_section = ""  # where a saved configuration holds them

    def __init__(self, family: str, argument: str, params: Params) -> None:
        self.name = family  # as logged
        self.params = params
        if self.takes_argument:
            self.read_argument(argument)
        elif argument:
            warn(f"The metric {family} takes no argument, so '@{argument}' is not used.")

    def read_argument(self, argument: str) -> None:
        raise NotImplementedError

    def saved_params(self) -> dict[str, str]:
        """Return the fields of its `file_section`."""
        return {name: self.params.as_text(name) for name in self.parameter_names}

    def evaluate(
        self, margins: Floats, objective: Objective, targets: Targets, n_threads: int
    ) -> float:
        """Judge margins [n_outputs, n_rows], which are left alone, over the rows of all workers."""
        if margins.shape[1] != targets.n_rows:
            raise XGBoostError(
                f"{self.name} was given {margins.shape[1]} predictions for {targets.n_rows} rows."
            )
        return self.measure(self.scores(margins, objective, n_threads), targets, n_threads)

    def scores(self, margins: Floats, objective: Objective, n_threads: int) -> Floats:
        return objective.scores(margins, n_threads)

    @abstractmethod
    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        """Judge predictions [n_outputs, n_rows]."""

    def number_in(self, argument: str, low: float, high: float) -> float:
        """Read a numeric argument, and add it to the name."""
        try:
            value = float(argument)
        except ValueError:
            value = math.nan
        if not (low <= value <= high and math.isfinite(value)):
            bounds = f" from {low:g} to {high:g}" if math.isfinite(low) else ""
            raise XGBoostError(
                f"The metric {self.name} needs a number{bounds} after '@', not {argument!r}."
            )
        self.name += f"@{value:g}"
        return value

    def only_output(self, scores: Floats) -> Floats:
        if len(scores) != 1:
            raise XGBoostError(
                f"The metric {self.name} needs one prediction for each row, "
                f"but the model gives {len(scores)}."
            )
        return scores[0]


@once_per_targets
def required_label(targets: Targets, domain: Domain, user: str) -> Floats:
    """Return the only column of labels, which must lie in the domain."""
    domain.require(labels_of(targets, user), user)
    return single_label(targets, user)


@once_per_targets
def warn_if_outside(targets: Targets, domain: Domain, user: str) -> None:
    domain.expect(labels_of(targets, user), user)
