"""Training parameters: one table, and the immutable set of values read against it."""

from lumenboost._params.table import BY_ANY_NAME, PARAMETERS, Parameter
from lumenboost._params.values import Params, Settings

__all__ = ["BY_ANY_NAME", "PARAMETERS", "Parameter", "Params", "Settings"]
