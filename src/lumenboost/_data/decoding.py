"""A page read as a table of numbers again, for prediction on data that kept only its bins."""

from functools import cached_property

import numpy as np

from lumenboost._data.features import DenseFeatures, Features, SparseFeatures, SparseRows
from lumenboost._data.pages import Coding, DensePage, Page, SparsePage, column_of, read_code
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.arrays import read_only
from lumenboost._types import Floats, Ints, Record

_KEPT_CELLS = 1 << 21  # an evaluation set this small is decoded once, and not every round
_BLOCK = 256


def decode(page: Page) -> Features:
    return _DecodedDense(page) if isinstance(page, DensePage) else _DecodedSparse(page)


class _DecodedDense(DenseFeatures):
    def __init__(self, page: DensePage) -> None:
        self.n_rows, self.n_columns = page.n_rows, len(page.coding.features)
        self._page = page

    def rows(self, start: int, stop: int) -> Floats:
        if self.n_rows * self.n_columns <= _KEPT_CELLS:
            return self._whole[start:stop]
        return self._decode(start, min(stop, self.n_rows), 0, self.n_columns)

    def columns(self, start: int, stop: int) -> Floats:
        block = self._decode(0, self.n_rows, start, min(stop, self.n_columns))
        return read_only(np.ascontiguousarray(block.T))

    @cached_property
    def _whole(self) -> Floats:
        return self._decode(0, self.n_rows, 0, self.n_columns)

    def _decode(self, start: int, stop: int, first_column: int, stop_column: int) -> Floats:
        values = np.empty((stop - start, stop_column - first_column), np.float32)
        _decode_dense(self._page, start, first_column, values)
        return read_only(values)


class _DecodedSparse(SparseFeatures):
    def __init__(self, page: SparsePage) -> None:
        self.n_rows, self.n_columns = page.n_rows, len(page.coding.features)
        self._page = page

    def rows(self, start: int, stop: int) -> SparseRows:
        starts = self._page.row_starts[start : stop + 1]
        cells = self._page.row_cells[starts[0] : starts[-1]]
        columns, values = (table[cells] for table in self._by_cell)
        return SparseRows(*map(read_only, (starts - starts[0], columns, values)))

    @cached_property
    def _by_cell(self) -> tuple[Ints, Floats]:
        """Each cell's column and value."""
        coding = self._page.coding
        values = np.empty(coding.n_cells, np.float32)
        _decode_cells(coding, values)
        columns = np.arange(self.n_columns, dtype=np.int32).repeat(coding.features["n_codes"])
        return columns, values


@inline_kernel
def _value_of(coding: Coding, feature: Record, code: int) -> np.float32:
    if code == feature.missing_code:
        return np.float32(np.nan)
    return np.float32(code) if feature.is_categorical else coding.edges[feature.first_edge + code]


@kernel
def _decode_dense(page: DensePage, first_row: int, first_column: int, values_out: Floats) -> None:
    for start in range(0, len(values_out), _BLOCK):
        for column in range(values_out.shape[1]):
            feature = page.coding.features[first_column + column]
            codes, width = column_of(page, feature), feature.width
            for row in range(start, min(start + _BLOCK, len(values_out))):
                code = read_code(codes, first_row + row, width)
                values_out[row, column] = _value_of(page.coding, feature, code)


@kernel
def _decode_cells(coding: Coding, values_out: Floats) -> None:
    for index in range(len(coding.features)):
        feature = coding.features[index]
        for code in range(feature.n_codes):
            values_out[feature.first_cell + code] = _value_of(coding, feature, code)
