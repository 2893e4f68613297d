"""Names and numbers of the model format that its reader and its writer share."""

from collections.abc import Iterable

import numpy as np

# The release of XGBoost whose layout we write.
XGBOOST_VERSION = (3, 4, 1)
# Later releases sort each row's quantiles. A model that must not is saved under this version.
LAST_WITH_UNSORTED_QUANTILES = (3, 3, 0)

# One attribute holds, as JSON text, all that XGBoost's format has no place for.
EXTRAS_ATTRIBUTE = "lumenboost_extras"
# Raise this when a reader that ignored a new entry there would predict wrongly.
EXTRAS_VERSION = 1
# Of AutoBoost's entry there. Version 2 brought the `Intercept`, and 3 the typed operations.
AUTO_VERSION = 3

# A forest with linear leaves must not be taken for its constants. XGBoost and our earlier releases
# refuse and quote this name. Tools that skip the name miss their "model", which lies under the key.
LINEAR_LEAVES_BOOSTER = "gbtree with linear leaves (only lumenboost reads these)"
LINEAR_LEAVES_KEY = "linear_leaves_v1"

UNSET_COUNT = "4294967295"  # how XGBoost writes the default lambdarank_num_pair_per_sample
OBJECTIVE_STATE = ("ti+", "tj-")


def float_text(value: float) -> str:
    """Write a float32 with the fewest digits, in the form 2.5E-1."""
    text = np.format_float_scientific(np.float32(value), trim="-", exp_digits=1)
    return text.upper().replace("+", "")


def list_text(values: Iterable[float]) -> str:
    return f"[{','.join(map(float_text, values))}]"
