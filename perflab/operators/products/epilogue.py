"""From finished sums to the output: the only step in which the three kinds of product differ."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.formats import Encoding, clamp, encode, narrow, widen
from perflab.operators.products.tile import LANES
from perflab.simd import convert, load, load_first, local, pointer, store_first
from perflab.simd.inlining import Constant, by_type, inline


class Blend(NamedTuple):
    alpha: np.float32
    beta: np.float32


class FixedPoint(NamedTuple):
    offset: int
    multiplier: np.int32
    bound: np.int32  # a sum this far from zero saturates, and up to here its product fits 32 bits


SATURATES = 1 << 29  # 256 << 21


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
def finish_row(sums: Any, count: int, how: Any, out: Any, step: int) -> None:
    """Write the outputs for a row of sums, `step` apart."""
    if step == 1:
        for j in range(0, count, LANES):
            finish(load(sums, j, LANES), how, pointer(out, j), count - j, LANES)
        return
    staged = local(out[0], LANES)
    for first in range(0, count, LANES):
        for j in range(min(LANES, count - first) if reads_output(how) else 0):
            staged[j] = out[(first + j) * step]
        finish(load(sums, first, LANES), how, staged, LANES, LANES)
        for j in range(min(LANES, count - first)):
            out[(first + j) * step] = staged[j]


@by_type
def reads_output(how: Any) -> Any:
    return (lambda how: how.beta != 0) if how.instance_class is Blend else (lambda how: False)
