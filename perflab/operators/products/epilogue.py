"""From finished sums to the output: the only step in which the three kinds of product differ."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.formats import Encoding, clamp, encode, narrow, widen
from perflab.operators.products.tile import COLUMNS, LANES, Rows
from perflab.simd import convert, load, load_first, local, permute, pointer, splat, store, store_first, transpose
from perflab.simd.inlining import Constant, by_type, inline, separate


class Blend(NamedTuple):
    alpha: np.float32
    beta: np.float32


class FixedPoint(NamedTuple):
    offset: int
    multiplier: np.int32
    bound: np.int32  # a sum this far from zero saturates, and up to here its product fits 32 bits


SATURATES = 1 << 29  # 256 << 21
HALF, QUARTER = LANES // 2, LANES // 4


def fixed_point(offset: int, multiplier: int) -> FixedPoint:
    multiplier = max(-SATURATES, min(SATURATES, multiplier))
    return FixedPoint(offset, np.int32(multiplier), np.int32(-(-SATURATES // max(1, abs(multiplier)))))


@inline
def _blend(total: Any, how: Blend, out: Any, count: int, lanes: Constant) -> Any:
    result = total * how.alpha
    if how.beta:
        result += widen(load_first(out, 0, count, lanes)) * how.beta
    return narrow(result, out)


@inline
def _scale_exactly(total: Any, how: FixedPoint, out: Any) -> Any:
    bounded = convert(clamp(total, -how.bound, how.bound), np.int32)
    return narrow(clamp((bounded * how.multiplier + (1 << 20)) >> 21, 0, 255), out)


@by_type
def _result(total: Any, how: Any, out: Any, count: Any, lanes: Constant) -> Any:
    if how.instance_class is Blend:
        return lambda total, how, out, count, lanes: _blend(total, how, out, count, lanes)
    if how.instance_class is Encoding:
        return lambda total, how, out, count, lanes: encode(total, how, out)
    # A 32-bit total is one block's, below SATURATES in size, so a larger offset saturates whatever it is.
    most = 2 * SATURATES if total.dtype.bitwidth == 32 else 1 << 31
    return lambda total, how, out, count, lanes: _scale_exactly(total + clamp(how.offset, -most, most), how, out)


@inline
def finish(total: Any, how: Any, out: Any, count: int, lanes: Constant) -> None:
    """Write the outputs for the first `count` of a vector of sums."""
    store_first(out, 0, count, _result(total, how, out, count, lanes))


@inline
def _finish_row(sums: Any, width: int, how: Any, out: Any) -> None:
    whole = width - width % COLUMNS
    for j in range(0, whole, COLUMNS):
        finish(load(sums, j, COLUMNS), how, pointer(out, j), COLUMNS, COLUMNS)
    for j in range(whole, width, LANES):
        finish(load(sums, j, LANES), how, pointer(out, j), width - j, LANES)


@inline
def _finish_turned(sums: Rows, rows: int, how: Any, out: Any, step: int, side: Constant) -> None:
    """Write each column of up to `side` rows as a row of `out`. If `side` is under LANES, those must have no gaps."""
    vectors, order = local(load(sums.start, 0, LANES), side), local(np.int32, LANES)
    columns = LANES // side  # to a turned vector
    store(order, 0, splat(np.int32(0), LANES))
    for column in range(columns):
        for row in range(side):
            order[column * rows + row] = column * side + row
    gapless = load(order, 0, LANES)
    for first in range(0, sums.width, LANES):
        for row in range(side):
            vectors[row] = load(sums.start, min(row, rows - 1) * sums.step + first, LANES)
        transpose(vectors, side)
        for each in range(side):
            j = first + each * columns
            total = vectors[each] if side == LANES else permute(vectors[each], gapless)
            finish(total, how, pointer(out, j * step), min(columns, sums.width - j) * rows, LANES)


@separate
def finish_block(sums: Rows, rows: int, how: Any, out: Any, row_step: int, column_step: int) -> None:
    """Write the outputs for some rows of sums. One of the two steps is 1."""
    if column_step == 1:
        if sums.step == sums.width == row_step:  # narrow rows without gaps fill their vectors better as one
            sums, rows = Rows(sums.start, 0, rows * sums.width), 1
        for row in range(rows):
            _finish_row(pointer(sums.start, row * sums.step), sums.width, how, pointer(out, row * row_step))
    elif rows == column_step <= QUARTER:
        _finish_turned(sums, rows, how, out, column_step, QUARTER)
    elif rows == column_step <= HALF:
        _finish_turned(sums, rows, how, out, column_step, HALF)
    else:
        for row in range(0, rows, LANES):
            some = Rows(pointer(sums.start, row * sums.step), sums.step, sums.width)
            _finish_turned(some, min(LANES, rows - row), how, pointer(out, row), column_step, LANES)
