"""Training a model, and cross-validating its parameters."""

from lumenboost.training._cv import CVPack, CVResult, cv
from lumenboost.training._train import train

__all__ = ["CVPack", "CVResult", "cv", "train"]

# Pickles refer to these by module, and must not depend on the private file layout.
for _name in __all__:
    globals()[_name].__module__ = __name__
