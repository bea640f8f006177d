"""A dtype is how numbers are loaded and stored. These helpers take scalars and vectors alike."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numba import types

from perflab.model import DTYPES, QUANTISED, Case
from perflab.simd import convert, fma, from_half, round_to_int, to_half, where
from perflab.simd.inlining import by_type, inline
from perflab.simd.vector import lane_type

# A factor such as 1/14 is rounded, so 21 * factor misses 1.5. Adding a large even number rounds that error away.
SNAP_32 = 1.5 * 2**9  # float32 numbers within 256 of this are 2**-14 apart
SNAP_64 = 1.5 * 2**16  # float64 numbers near this are 2**-36 apart
WHOLE_64 = 1.5 * 2**52  # and near this, 1 apart
MAX_TIE_NUMERATOR = 511  # the ties of a factor p/q are the odd multiples of p/2, and those beyond 255.5 saturate
MAX_SNAP_32_DENOMINATOR = 2**13  # up to here, no other product lies near enough to a tie to be snapped to it


def is_half(kind: Any) -> bool:
    return lane_type(kind) == types.uint16


def is_quantised(kind: Any) -> bool:
    return lane_type(kind).bitwidth == 8


@by_type
def widen(stored: Any) -> Any:
    """What to add with: float32 for f32 and f16, int32 for 8 bits."""
    if is_quantised(stored):
        return lambda stored: convert(stored, np.int32)
    return (lambda stored: from_half(stored)) if is_half(stored) else (lambda stored: stored)


@by_type
def narrow(value: Any, out: Any) -> Any:
    """A value that fits, as `out` stores it."""
    return (lambda value, out: to_half(value)) if is_half(out) else (lambda value, out: convert(value, out))


@inline
def clamp(value: Any, low: Any, high: Any) -> Any:
    """NaN fails both comparisons, so it stays."""
    value = where(value < low, low, value)
    return where(value > high, high, value)


class Encoding(NamedTuple):
    """From a sum to a stored result: scale it, clamp it, and for 8 bits round it and add the zero point."""

    scale: np.float32
    low: np.float32
    high: np.float32
    zero_point: np.int32 = np.int32(0)
    snap: np.float32 = np.float32(0)  # added to the scaled sum; the three fields above allow for it
    is_wide: bool = False  # the sum is scaled in float64
    wide_scale: float = 0.0


def _tie_denominator(factor: float) -> int:
    """`q`, if the factor is `p / q` to the precision of float64, with a `p` so small that there can be ties; or 0."""
    inverse = Fraction(1 / factor).limit_denominator(MAX_TIE_NUMERATOR)
    return inverse.numerator if abs(inverse * factor - 1) < 2**-50 else 0


def encoding(case: Case, scale: float) -> Encoding:
    low, high = case.params.get("clamp", (-np.inf, np.inf))
    if case.dtype not in QUANTISED:
        with np.errstate(over="ignore"):
            return Encoding(np.float32(scale), np.float32(low), np.float32(high))
    output_scale, zero_point = case.params["output_quant"]
    factor = min(scale / output_scale, 512)  # from there on every sum but 0 saturates, and 0 * inf is NaN
    denominator = _tie_denominator(factor)
    is_wide = denominator > MAX_SNAP_32_DENOMINATOR
    snap = SNAP_32 if denominator and not is_wide else 0
    limits = np.iinfo(DTYPES[case.dtype])
    low, high = (np.clip([low, high], limits.min, limits.max) - zero_point + snap).astype(np.float32)
    return Encoding(
        np.float32(factor), low, high, np.int32(zero_point - snap), np.float32(snap), is_wide, float(factor)
    )


@inline
def _requantise(total: Any, how: Encoding) -> Any:
    """Scale and round, halves to even. Only the factor picks the method, so all kernels give the same bits."""
    if how.is_wide:
        snapped = convert(total, np.float64) * how.wide_scale + SNAP_64
        steps = convert(snapped + (WHOLE_64 - SNAP_64) - WHOLE_64, np.float32)
    else:
        steps = fma(convert(total, np.float32), how.scale, how.snap)
    return round_to_int(clamp(steps, how.low, how.high))


@by_type
def encode(total: Any, how: Any, out: Any) -> Any:
    if is_quantised(out):
        return lambda total, how, out: narrow(_requantise(total, how) + how.zero_point, out)
    return lambda total, how, out: narrow(clamp(convert(total, np.float32) * how.scale, how.low, how.high), out)
