"""A DataFrame's columns on their way to a worker: chosen on the driver, and read from Arrow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as F
from scipy import sparse

from lumenboost._data.tables.features import starts_from_counts
from lumenboost._errors import XGBoostError, did_you_mean
from lumenboost._types import Longs

_DENSE = 1  # a vector's `type`
_SCALARS = (
    *(types.NumericType, types.BooleanType, types.StringType, types.NullType),
    *(types.DateType, types.TimestampType, types.TimestampNTZType, types.DayTimeIntervalType),
)


def is_connect(frame_or_session: Any) -> bool:
    """With Spark Connect this process is only a client, which the executors may not reach."""
    return ".connect." in type(frame_or_session).__module__


def column_of(frame: DataFrame, name: str, argument: str) -> tuple[Column, Any]:
    """Return a column and its type. As in Spark, case counts only where it must."""
    fields = frame.schema.fields
    found = [own for own in fields if own.name == name]
    found = found or [own for own in fields if own.name.lower() == str(name).lower()]
    if not found:
        hint = did_you_mean(str(name), frame.columns)
        raise XGBoostError(f"{argument} names {name!r}, which is not a column.{hint}")
    return F.col("`{}`".format(found[0].name.replace("`", "``"))), found[0].dataType


def field_column(frame: DataFrame, name: str, argument: str) -> Column:
    """Return labels, margins or the like: one value for each row, or an array of numbers."""
    column, kind = column_of(frame, name, argument)
    if isinstance(kind, VectorUDT):
        from pyspark.ml.functions import vector_to_array

        return vector_to_array(column)
    is_decimal = isinstance(kind, types.DecimalType) and argument != "qid_col"
    return column.cast("double") if is_decimal else column


def read_field(column: Any, argument: str) -> np.ndarray:
    if column.null_count:
        raise XGBoostError(f"The column of {argument} is null in some rows. Drop or fill them.")
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return _matrix_of(column.combine_chunks(), f"The column of {argument}", np.float64)
    return column.to_numpy()


@dataclass(frozen=True)
class Layout:
    """How a table's features travel: as the first columns of each batch."""

    kind: Literal["vector", "array", "columns"]
    names: tuple[str, ...]  # of the DataFrame's columns
    timestamps: frozenset[int] = frozenset()  # sent as numbers, since pandas would lose their zone
    stays_sparse: bool = False

    def read(self, batch: pa.Table) -> Any:
        """Return the features: an Arrow table, a NumPy array or a sparse matrix."""
        subject = f"The features column {self.names[0]!r}"
        if self.kind == "array":
            return _matrix_of(batch.column(0).combine_chunks(), subject, np.float32)
        if self.kind == "vector":
            return self._read_vectors(batch, subject)
        columns = batch.columns[: len(self.names)]
        for index in self.timestamps:
            columns[index] = columns[index].cast(pa.int64()).cast(pa.timestamp("us", "UTC"))
        return pa.table(columns, names=list(self.names))

    def _read_vectors(self, batch: pa.Table, subject: str) -> Any:
        kinds, sizes, indices, values = (own.combine_chunks() for own in batch.columns[:4])
        lengths, numbers = _unpacked(values, subject, np.float32)
        is_dense = kinds.to_numpy() == _DENSE
        if is_dense.all():
            matrix = numbers.reshape(len(lengths), _one_width(lengths, subject))
            return sparse.csr_matrix(matrix) if self.stays_sparse else matrix
        width = _one_width(np.where(is_dense, lengths, sizes.to_numpy(False)), subject)
        starts = starts_from_counts(lengths)
        columns = np.arange(len(numbers)) - np.repeat(starts[:-1], lengths)
        columns[np.repeat(~is_dense, lengths)] = indices.flatten().to_numpy(False)
        rows = sparse.csr_matrix((numbers, columns, starts), (len(lengths), width))
        return rows if self.stays_sparse else rows.toarray()

    def join(self, parts: Sequence[Any]) -> Any:
        if self.kind == "columns":
            return pa.concat_tables(parts)
        _one_width(np.array([own.shape[1] for own in parts]), f"The column {self.names[0]!r}")
        return sparse.vstack(parts, "csr") if self.stays_sparse else np.concatenate(parts)


def choose_features(
    frame: DataFrame, features: str | list[str], stays_sparse: bool
) -> tuple[Layout, list[Column]]:
    """Return the layout of one column of vectors or arrays, or of a list, and what to select."""
    names = (features,) if isinstance(features, str) else tuple(features)
    columns, kinds = zip(*(column_of(frame, name, "features_col") for name in names), strict=True)
    if isinstance(features, str) and isinstance(kinds[0], VectorUDT):
        vector = F.unwrap_udt(columns[0])
        # Spark writes a column of null lists to Arrow over ten times slower than empty ones.
        indices = F.coalesce(vector["indices"], F.array().cast("array<int>"))
        parts = [vector["type"], vector["size"], indices, vector["values"]]
        return Layout("vector", names, stays_sparse=stays_sparse), parts
    if stays_sparse:
        raise XGBoostError("enable_sparse_data_optim needs features_col to be a column of vectors.")
    if isinstance(features, str) and isinstance(kinds[0], types.ArrayType):
        if not isinstance(kinds[0].elementType, types.NumericType):
            raise XGBoostError(f"The column {features!r} must hold numbers, not {kinds[0]}.")
        return Layout("array", names), [columns[0].cast("array<float>")]
    timestamps = frozenset(i for i, own in enumerate(kinds) if isinstance(own, types.TimestampType))
    return Layout("columns", names, timestamps), list(map(_scalar, names, columns, kinds))


def _scalar(name: str, column: Column, kind: Any) -> Column:
    if not isinstance(kind, _SCALARS):
        raise XGBoostError(
            f"The column {name!r} has the type {kind.simpleString()}. In a list of features, each "
            "must hold numbers, text or times. Give a column of vectors or arrays by itself."
        )
    if isinstance(kind, types.TimestampType):
        return F.unix_micros(column)
    return column.cast("double") if isinstance(kind, types.DecimalType) else column


def _unpacked(lists: Any, subject: str, dtype: type) -> tuple[Longs, np.ndarray]:
    """Return the length of each list, and all their numbers, with NaN for null."""
    if lists.null_count:
        raise XGBoostError(f"{subject} is null in some rows. Drop them, or fill them in.")
    with np.errstate(over="ignore"):  # an infinity is refused later, by row and column
        numbers = lists.flatten().to_numpy(zero_copy_only=False).astype(dtype)
    return lists.value_lengths().to_numpy().astype(np.int64), numbers


def _matrix_of(lists: Any, subject: str, dtype: type) -> np.ndarray:
    lengths, numbers = _unpacked(lists, subject, dtype)
    return numbers.reshape(len(lengths), _one_width(lengths, subject))


def _one_width(lengths: np.ndarray, subject: str) -> int:
    if len(lengths) and lengths.min() != lengths.max():
        raise XGBoostError(
            f"{subject} has {lengths.min():.0f} values in some rows, and {lengths.max():.0f} in "
            "others."
        )
    return int(lengths.max(initial=0))
