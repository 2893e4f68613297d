"""Found in place of XGBoost by the children of a patched process. It gives way to the patch."""

import sys

from lumenboost._patch import patch_xgboost

del sys.modules[__name__]
patch_xgboost()
