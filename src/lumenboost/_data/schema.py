"""Where a `Categories` that release 0.1 pickled looks for its classes."""

from lumenboost._data.tables.schema import Clock, Schema

__all__ = ["Clock", "Schema"]
