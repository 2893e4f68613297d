"""Gradients and hessians as integers, so that no order of adding them can change a sum.

A row's pair (g, h) becomes a *cell*, in units that are powers of two:

    wide     | g: int64 | h: int64 |     all rows together just fit 62 bits
    narrow   |  g: 32  |  h: 32  |       one int64; the largest value just fits 19 bits

Narrow cells are half the size and take one addition, but only NARROW_RUN of them may be added to a
small sum before its halves could overflow. They are used only when they lose nothing that matters.
Every choice here rests on maxima and integer sums over all workers' rows.

A sum of cells can also tell how many rows it has, so that histograms need no third column. If all
hessians are equal, H does. Otherwise the cells are *counted*: wide, and each rounded to the nearest
pair with h − 2¹⁶·g ≡ 1 (mod 2³²). That costs g and h 16 bits each, and H − 2¹⁶·G is the count.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._runtime import brief_parallel, get_team, inline_kernel, kernel
from lumenboost._runtime.communicator import Reduction, current_communicator
from lumenboost._runtime.intrinsics import atomic_add, atomic_max, float_bits
from lumenboost._trees.sampling import RowSample
from lumenboost._types import Doubles, Flags, Floats, Longs

_NARROW_BITS = 19
_SMALL_BITS = 27
NARROW_RUN = (2**31 - 2**_SMALL_BITS) >> _NARROW_BITS
_WIDE_BITS = 62
_SURVEY_BITS = 24
_COUNT_BITS = 16  # in each half of a counted cell
_COUNT_STEP = 1 << _COUNT_BITS

# Narrow cells save a third of the time in histograms, which smaller data hardly spends there.
# These four constants decide which cells are used, so they change the last bits of results.
FEWEST_NARROW_ROWS = 1 << 15
COARSE = 1 << 5  # a value of fewer units than this is known to no better than 2%
LIGHT = 1 << 9  # a row whose hessian has fewer units has little say in any leaf
_COARSE_SHARE = 1 / 32

_BLOCK = 1 << 14
_INFINITY_BITS = 0x7F800000
_SMALLEST_NARROW_EXPONENT = -100  # below it, the scale would overflow float32


class FixedPoint(NamedTuple):
    # Two views of the same memory, of which one holds the cells. They are 0 in rows left out.
    narrow: Longs  # [n_rows]
    wide: Longs  # [n_outputs, n_rows, 2]
    is_narrow: bool
    units: Doubles  # [n_outputs, 2]: the worth of 1, in a gradient and in a hessian
    totals: Longs  # [n_outputs, 2]: the sums over all workers
    magnitudes: Longs  # [n_outputs, 2]: no sum of rows is larger than this, in absolute value
    rows_per_hessian: float = 0.0  # for `rows_in`; 0 unless all of the first output's are equal


class Quantizer:
    """Makes the cells of one tree after another, in the same memory."""

    def __init__(self, n_rows: int, n_outputs: int, n_threads: int) -> None:
        self._communicator = current_communicator()
        self._n_blocks, self._n_threads = -(-n_rows // _BLOCK), n_threads
        self._all_rows = sum(self._communicator.allgather(n_rows))
        self._words = np.empty((n_outputs, 2 * n_rows), np.int64)
        self.narrow, self.wide = self._words[0, :n_rows], self._words.reshape(n_outputs, -1, 2)
        self._tally = np.zeros(4, np.int64)

    def quantize(self, sample: RowSample, negligible_hessian: float | None = None) -> FixedPoint:
        """Return wide cells, or narrow ones if a sum of hessians too small to matter is named."""
        n_outputs = len(self._words)
        units = np.empty((n_outputs, 2))
        totals, magnitudes = np.empty((2, n_outputs, 2), np.int64)
        for output in range(n_outputs):
            rows = _Rows(sample.gradients[output], sample.hessians[output], sample.kept)
            exponents = self._exponents(rows)
            if n_outputs == 1 and negligible_hessian is not None:
                narrow = self._narrow(rows, exponents, negligible_hessian)
                if narrow is not None:
                    return narrow
            units[output] = wide_units = self._wide_units(rows, exponents)
            scales = 1 / wide_units[0], 1 / wide_units[1]
            totals[output] = self._run(_encode_wide, "sum", rows, scales, self._words[output])[:2]
        magnitudes[:] = (1 << _WIDE_BITS) + self._all_rows
        return FixedPoint(self.narrow, self.wide, False, units, totals, magnitudes)

    def quantize_with_counts(
        self, sample: RowSample, negligible_hessian: float | None = None
    ) -> FixedPoint:
        """Like `quantize`, but `rows_in` holds for any sum of the first output's cells."""
        hessians = sample.hessians[0]
        extremes = np.array([-hessians.min(initial=np.inf), hessians.max(initial=-np.inf)], float)
        self._communicator.allreduce(extremes, "max")
        if -extremes[0] == extremes[1] > 0:
            cells = self.quantize(sample, negligible_hessian)
            return cells._replace(rows_per_hessian=1 / round(extremes[1] / cells.units[0, 1]))
        if self._all_rows >= _COUNT_STEP**2:
            raise XGBoostError(
                "min_child_samples, min_data_per_group and cat_smooth can count at most "
                f"{_COUNT_STEP**2 - 1:,} rows, and the workers have {self._all_rows:,}."
            )
        cells = self.quantize(sample)
        cells.totals[0] = self._run(_round_to_counted, "sum", sample.kept, self._words[0])[:2]
        cells.magnitudes[0] += _COUNT_STEP * self._all_rows
        return cells

    def units_for(self, sample: RowSample, output: int, bits: int) -> tuple[float, float]:
        """Return the units in which all |g| together, and all |h|, just fit so many bits."""
        rows = _Rows(sample.gradients[output], sample.hessians[output], sample.kept)
        g_unit, h_unit = self._wide_units(rows, self._exponents(rows))
        return math.ldexp(g_unit, _WIDE_BITS - bits), math.ldexp(h_unit, _WIDE_BITS - bits)

    def _run(
        self, loop: Callable[..., None], reduction: Reduction, *arguments: object
    ) -> list[int]:
        self._tally.fill(0)
        loop(get_team(self._n_threads), self._n_blocks, *arguments, self._tally)
        self._communicator.allreduce(self._tally, reduction)
        return self._tally.tolist()

    def _exponents(self, rows: "_Rows") -> tuple[int, int]:
        """Return the least powers of two that every |g|, and every |h|, is below."""
        gradient_bits, hessian_bits, *_ = self._run(_find_largest, "max", rows)
        if max(gradient_bits, hessian_bits) >= _INFINITY_BITS:
            raise XGBoostError(
                "A gradient or hessian is not finite. Check the scale of the labels and weights, "
                "or lower learning_rate."
            )
        return (gradient_bits >> 23) - 126, (hessian_bits >> 23) - 126

    def _wide_units(self, rows: "_Rows", exponents: tuple[int, int]) -> list[float]:
        """Size units by the sum of magnitudes: one outlier then costs its own bits and no more."""
        scales = tuple(math.ldexp(1, _SURVEY_BITS - exponent) for exponent in exponents)
        sums = self._run(_sum_magnitudes, "sum", rows, scales)
        return [
            math.ldexp(1 / scale, total.bit_length() - _WIDE_BITS)
            for scale, total in zip(scales, sums, strict=False)
        ]

    def _narrow(
        self, rows: "_Rows", exponents: tuple[int, int], negligible_hessian: float
    ) -> FixedPoint | None:
        if self._all_rows < FEWEST_NARROW_ROWS or min(exponents) < _SMALLEST_NARROW_EXPONENT:
            return None
        units = np.ldexp(1.0, np.array([exponents]) - _NARROW_BITS)
        tally = self._run(_encode_narrow, "sum", rows, tuple(1 / units[0]), self.narrow)
        coarse_gradients, coarse_hessians = tally[2:]
        if coarse_gradients > _COARSE_SHARE * self._all_rows:
            return None
        if coarse_hessians * units[0, 1] > negligible_hessian:
            return None
        magnitudes = np.full((1, 2), self._all_rows << _NARROW_BITS)
        return FixedPoint(self.narrow, self.wide, True, units, np.array([tally[:2]]), magnitudes)


@inline_kernel
def rows_in(gradients: int, hessians: int, rows_per_hessian: float) -> int:
    """Count the rows in a sum of cells from `quantize_with_counts`."""
    if rows_per_hessian:
        return int(hessians * rows_per_hessian + 0.5)
    return (hessians - ((gradients & (_COUNT_STEP - 1)) << _COUNT_BITS)) & (_COUNT_STEP**2 - 1)


@inline_kernel
def unpack_narrow(cell: int) -> tuple[int, int]:
    """Take a sum of narrow cells apart. A negative low half has borrowed from the high one."""
    return (cell + 2**31) >> 32, np.int64(np.int32(cell))  # type: ignore[return-value]


@inline_kernel
def are_small(sums: Longs) -> bool:
    """Tell whether each of these sums of narrow cells has room for another run."""
    in_both_halves, seen = 2**32 + 1, 0
    for i in range(len(sums)):
        seen |= sums[i] + (in_both_halves << _SMALL_BITS)
    return seen & ~(in_both_halves * (2 ** (_SMALL_BITS + 1) - 1)) == 0


class _Rows(NamedTuple):
    gradients: Floats
    hessians: Floats
    kept: Flags


@kernel
def _block_of(rows: _Rows, block: int) -> _Rows:
    span = slice(block * _BLOCK, (block + 1) * _BLOCK)
    return _Rows(rows.gradients[span], rows.hessians[span], rows.kept[span])


@inline_kernel
def _pair(rows: _Rows, i: int) -> tuple[np.float32, np.float32]:
    weight = np.float32(rows.kept[i]) if len(rows.kept) else np.float32(1)
    return rows.gradients[i] * weight, rows.hessians[i] * weight


@brief_parallel
def _find_largest(block: int, _: int, all_rows: _Rows, tally: Longs) -> None:
    rows = _block_of(all_rows, block)
    gradient = hessian = np.int32(0)
    for i in range(len(rows.gradients)):  # as integers, which vectorise and rank NaN highest
        gradient = max(gradient, float_bits(abs(rows.gradients[i])))
        hessian = max(hessian, float_bits(abs(rows.hessians[i])))
    atomic_max(tally, 0, gradient)
    atomic_max(tally, 1, hessian)


@brief_parallel
def _sum_magnitudes(
    block: int, _: int, all_rows: _Rows, scales: tuple[float, float], tally: Longs
) -> None:
    rows = _block_of(all_rows, block)
    gradients = hessians = 0
    for i in range(len(rows.gradients)):
        gradients += int(np.int32(np.ceil(abs(rows.gradients[i]) * scales[0])))
        hessians += int(np.int32(np.ceil(abs(rows.hessians[i]) * scales[1])))
    atomic_add(tally, 0, gradients)
    atomic_add(tally, 1, hessians)


@brief_parallel
def _encode_wide(
    block: int, _: int, all_rows: _Rows, scales: tuple[float, float], cells_out: Longs, tally: Longs
) -> None:
    rows, cells = _block_of(all_rows, block), cells_out[2 * block * _BLOCK :]
    gradients = hessians = 0
    for i in range(len(rows.gradients)):
        gradient, hessian = _pair(rows, i)
        cells[2 * i] = g = int(np.rint(gradient * scales[0]))
        h = int(np.rint(hessian * scales[1]))
        cells[2 * i + 1] = h = 1 if h == 0 and hessian > 0 else h  # never round a weight away
        gradients += g
        hessians += h
    atomic_add(tally, 0, gradients)
    atomic_add(tally, 1, hessians)


@brief_parallel
def _round_to_counted(block: int, _: int, all_kept: Flags, cells_out: Longs, tally: Longs) -> None:
    cells, kept = cells_out[2 * block * _BLOCK :][: 2 * _BLOCK], all_kept[block * _BLOCK :]
    half, gradients, hessians = _COUNT_STEP // 2, 0, 0
    for i in range(len(cells) // 2):
        g, h, is_kept = cells[2 * i], cells[2 * i + 1], kept[i] if len(all_kept) else True
        steps = (h + half) >> _COUNT_BITS if h > 0 else (h - 1) >> _COUNT_BITS  # 0 gains no weight
        cells[2 * i] = g = (g + ((steps - g + half) & (_COUNT_STEP - 1)) - half) * is_kept
        cells[2 * i + 1] = h = ((steps << _COUNT_BITS) + 1) * is_kept
        gradients += g
        hessians += h
    atomic_add(tally, 0, gradients)
    atomic_add(tally, 1, hessians)


@brief_parallel
def _encode_narrow(
    block: int, _: int, all_rows: _Rows, scales: tuple[float, float], cells_out: Longs, tally: Longs
) -> None:
    rows, cells = _block_of(all_rows, block), cells_out[block * _BLOCK :]
    gradient_scale, hessian_scale = np.float32(scales[0]), np.float32(scales[1])
    coarse, light = np.float32(COARSE), np.float32(LIGHT)
    gradients = hessians = coarse_gradients = coarse_hessians = 0
    for i in range(len(rows.gradients)):
        gradient, hessian = _pair(rows, i)
        is_pulled, is_weighed = gradient != np.float32(0), hessian > np.float32(0)
        gradient, hessian = gradient * gradient_scale, hessian * hessian_scale
        g = np.int32(np.rint(gradient))
        h = np.int32(max(np.rint(hessian), np.float32(1)) if is_weighed else np.rint(hessian))
        cells[i] = (np.int64(g) << 32) + h
        gradients += int(g)
        hessians += int(h)
        coarse_gradients += int(is_pulled & (abs(gradient) < coarse) & (hessian >= light))
        coarse_hessians += int(is_weighed & (hessian < coarse))
    atomic_add(tally, 0, gradients)
    atomic_add(tally, 1, hessians)
    atomic_add(tally, 2, coarse_gradients)
    atomic_add(tally, 3, coarse_hessians)
