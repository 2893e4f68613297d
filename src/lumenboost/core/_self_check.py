"""On a platform where the tests have never run, a known small model is made before any other."""

import os
import sys
import zlib
from functools import cache

import numpy as np

from lumenboost._boosting.learner import Learner
from lumenboost._errors import XGBoostError
from lumenboost._params import Params
from lumenboost._runtime.communicator import ALONE, using_communicator
from lumenboost.core._matrix import DMatrix

IS_TESTED = sys.platform == "linux" and os.uname().machine in ("x86_64", "aarch64")
_EXPECTED = 594326922


@cache
def check_platform() -> None:
    with using_communicator(ALONE):
        digest = known_digest()
    if digest != _EXPECTED:
        raise XGBoostError(
            "lumenboost made a wrong model from its own test data on this platform, so no result "
            "could be trusted. Please report this, with the output of lumenboost.build_info()."
        )


def known_digest() -> int:
    """Bin, train on two threads, predict and explain, with gaps and categories among the values."""
    cells = np.arange(9000 * 4, dtype=np.int64).reshape(-1, 4) ** 2 % 1009 % (1009, 101, 31, 7)
    labels = (cells[:, 0] + 9 * cells[:, 1]) % 700 > 50 * cells[:, 3]
    values = np.where(cells == 4, np.nan, cells)
    dataset = DMatrix(values, labels, feature_types=["q", "q", "q", "c"])._dataset
    settings = {"objective": "binary:logistic", "base_score": 0.5, "subsample": 0.8, "nthread": 2}
    learner = Learner(Params.parse(settings))
    for _ in range(3):
        learner.boost(dataset)
    predictor = learner.predictor()
    effects = predictor.contributions(predictor.align(values[:20]), approximate=True)
    return zlib.crc32(predictor.link(predictor.margins(values)).tobytes() + effects.tobytes())
