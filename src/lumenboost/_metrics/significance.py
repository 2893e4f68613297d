"""The approximate median significance of the HiggsML challenge."""

import numpy as np

from lumenboost._data.targets import Targets
from lumenboost._metrics.base import Metric
from lumenboost._objectives.labels import single_label, weights_or_ones
from lumenboost._objectives.statistics import counted, require_one_worker
from lumenboost._types import Floats

_BACKGROUND_PRIOR = 10.0


class MedianSignificance(Metric):
    """The argument is the share of rows selected; 0 picks the best threshold."""

    maximize = True
    takes_argument = True

    def read_argument(self, argument: str) -> None:
        self.share = np.float32(self.number_in(argument, 0, 1))

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        require_one_worker(self.name, "it selects rows by their overall rank")
        values = counted(self.only_output(scores), targets)
        order = np.argsort(-values, kind="stable")
        is_signal = counted(single_label(targets, self.name), targets)[order] > 0.5
        weights = counted(weights_or_ones(targets), targets)[order]
        signal = np.cumsum(weights * is_signal, dtype=np.float64)
        background = np.cumsum(weights * ~is_signal, dtype=np.float64) + _BACKGROUND_PRIOR
        n_selected = int(self.share * np.float32(len(order)))
        if 0 < n_selected < len(order):
            ends = np.array([n_selected - 1])
        else:
            ends = np.flatnonzero(np.diff(values[order]))
        signal, background = signal[ends], background[ends]
        squares = 2 * ((signal + background) * np.log1p(signal / background) - signal)
        return float(np.sqrt(squares.max(initial=0)))
