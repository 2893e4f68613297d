"""How large a table may be."""

from lumenboost._errors import XGBoostError

MAX_ROWS = 2**31 - 1  # kernels number rows in 32 bits
MAX_COLUMNS = 2**26  # a schema takes 8 bytes for each


def check_size(n_rows: int, n_columns: int = 0, subject: str = "data") -> None:
    """Call this before reading any value: a view or a sparse matrix may claim any shape."""
    if n_rows > MAX_ROWS:
        raise XGBoostError(f"{subject} has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    if n_columns > MAX_COLUMNS:
        raise XGBoostError(f"{subject} has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
