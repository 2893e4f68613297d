"""A GPU is used only once it has made the CPU's own models from some test data."""

import threading
from typing import Any

import numpy as np

from lumenboost._data.dataset import Reading, build_dataset
from lumenboost._errors import XGBoostError
from lumenboost._params import Params
from lumenboost._runtime.communicator import ALONE, using_communicator
from lumenboost._runtime.gpus import ordinal_of

# Between them they run every file of kernels, on narrow cells and on wide ones.
_JOBS: tuple[tuple[int, dict[str, Any]], ...] = (
    (33_000, {"objective": "binary:logistic", "subsample": 0.8}),
    (3000, {"objective": "multi:softprob", "num_class": 2, "sampling_method": "gradient_based"}),
)

_checking = threading.RLock()
_has_passed: dict[int, bool] = {}  # by device; True also while it is being checked


def require_checked(device: str, learner_type: type) -> None:
    with _checking:
        if (ordinal := ordinal_of(device)) not in _has_passed:
            _has_passed[ordinal] = True
            try:
                with using_communicator(ALONE):
                    results = [
                        [_fit(learner_type, on, *job) for on in ("cpu", device)] for job in _JOBS
                    ]
            except BaseException:
                del _has_passed[ordinal]
                raise
            _has_passed[ordinal] = all(expected == found for expected, found in results)
    if not _has_passed[ordinal]:
        raise XGBoostError(
            f"The GPU cuda:{ordinal} did not make the CPU's model from lumenboost's own test data, "
            "so none of its results could be trusted. Use device='cpu', and please report this, "
            "with the output of lumenboost.build_info() and of cupy.show_config()."
        )


def _fit(learner_type: type, device: str, n_rows: int, settings: dict[str, Any]) -> list[object]:
    """Return the trees, scores and predictions of a job with gaps, categories and weights."""
    cells = np.arange(3 * n_rows, dtype=np.int64).reshape(-1, 3) ** 2 % 100_003 % (100_003, 101, 7)
    reading = Reading(4, 1, types=["q", "q", "c"])
    dataset = build_dataset(cells, reading, copy=True)
    labels = (cells[:, 0] // 100 + 9 * cells[:, 1]) % 700 > 50 * cells[:, 2]
    dataset.set_fields({"label": labels, "weight": cells[:, 1] % 3})
    common = {"device": device, "max_depth": 3, "subsample": 0.5, "verbosity": 0}
    learner = learner_type(Params.parse(common | settings))
    for _ in range(2):
        learner.boost(dataset)
    trees = [[own.tobytes() for own in tree] for tree in learner.model.booster.trees]
    return [trees, learner.evaluate(dataset), learner.predictor().margins(dataset).tobytes()]
