"""A dtype is how numbers are loaded and stored. These helpers take scalars and vectors alike."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from perflab.model import DTYPES, QUANTISED, Case
from perflab.simd import convert, from_half, round_to_int, to_half, where
from perflab.simd.inlining import by_type, inline
from perflab.simd.vector import lane_type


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
    zero_point: np.int32


def encoding(case: Case, scale: float) -> Encoding:
    low, high = case.params.get("clamp", (-np.inf, np.inf))
    zero_point = 0
    if case.dtype in QUANTISED:
        output_scale, zero_point = case.params["output_quant"]
        limits = np.iinfo(DTYPES[case.dtype])
        low, high = np.clip([low, high], limits.min, limits.max) - zero_point
        scale = min(scale / output_scale, 512)  # from there on every sum but 0 saturates, and 0 * inf is NaN
    with np.errstate(over="ignore"):
        return Encoding(np.float32(scale), np.float32(low), np.float32(high), np.int32(zero_point))


@inline
def _scaled(total: Any, how: Encoding) -> Any:
    return clamp(convert(total, np.float32) * how.scale, how.low, how.high)


@by_type
def encode(total: Any, how: Any, out: Any) -> Any:
    if is_quantised(out):
        return lambda total, how, out: narrow(round_to_int(_scaled(total, how)) + how.zero_point, out)
    return lambda total, how, out: narrow(_scaled(total, how), out)
