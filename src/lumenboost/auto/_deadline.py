"""When a fit must be done."""

import math
from numbers import Real
from time import monotonic
from typing import Any, NamedTuple

from lumenboost._errors import XGBoostError


class Deadline(NamedTuple):
    at: float = math.inf

    @classmethod
    def after(cls, seconds: Any) -> "Deadline":
        if seconds is None:
            return cls()
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not float(seconds) > 0:
            raise XGBoostError(f"time_limit must be a number of seconds above 0, not {seconds!r}.")
        return cls(monotonic() + float(seconds))

    @property
    def seconds_left(self) -> float:
        return max(self.at - monotonic(), 0.0)

    def part(self, share: float) -> "Deadline":
        """Return the deadline of a stage that may take this share of the time that is left."""
        return Deadline(monotonic() + share * self.seconds_left)
