"""Ways to look inside a matrix, and to build the same table in each dataframe library."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import lumenboost
from lumenboost._data.tables.adapters import adapt

FRAME_LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas-nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas-arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}


def cells_of(matrix):
    """Return a matrix's values as a dense array, with NaN where they are missing."""
    stored = matrix.get_data().tocoo()
    cells = np.full(stored.shape, np.nan, dtype=np.float32)
    cells[stored.row, stored.col] = stored.data
    return cells


def schema_of(data, **options):
    return lumenboost.DMatrix(data, **options)._dataset.schema


def read_under(schema, data, route, **options):
    """Return the numbers that a model with this schema sees, by either way into prediction."""
    if route == "in place":
        features, _ = adapt(data, schema=schema, **options)
    else:
        features = lumenboost.DMatrix(data, **options)._dataset.features_for(schema)
    return features.rows(0, features.n_rows)


class Batches(lumenboost.DataIter):
    """Hands over a list of `input_data` keywords."""

    def __init__(self, batches, **options):
        super().__init__(**options)
        self.batches, self.position = batches, 0

    def reset(self):
        self.position = 0

    def next(self, input_data):
        if self.position == len(self.batches):
            return False
        input_data(**self.batches[self.position])
        self.position += 1
        return True
