"""Vectors as Numba values. Each primitive means the same on every CPU; only its speed differs."""

from perflab.simd.across import dot, keep_first, permute, sum_each, sum_fours, sum_lanes, transpose
from perflab.simd.conversions import bitcast, convert, from_half, round_to_int, to_half
from perflab.simd.counting import unrolled
from perflab.simd.inlining import inline
from perflab.simd.lanewise import fma, maximum, minimum, where
from perflab.simd.memory import (
    address,
    advance,
    fence,
    load,
    load_first,
    local,
    pointer,
    prefetch,
    store,
    store_first,
    stream,
)
from perflab.simd.target import DOT_TYPES, FEATURES, REGISTER_BYTES, REGISTERS
from perflab.simd.threads import share, spread, team
from perflab.simd.vector import Vector, lanes, splat

__all__ = [
    "DOT_TYPES",
    "FEATURES",
    "REGISTERS",
    "REGISTER_BYTES",
    "Vector",
    "address",
    "advance",
    "bitcast",
    "convert",
    "dot",
    "fence",
    "fma",
    "from_half",
    "inline",
    "keep_first",
    "lanes",
    "load",
    "load_first",
    "local",
    "maximum",
    "minimum",
    "permute",
    "pointer",
    "prefetch",
    "round_to_int",
    "share",
    "splat",
    "spread",
    "store",
    "store_first",
    "stream",
    "sum_each",
    "sum_fours",
    "sum_lanes",
    "team",
    "to_half",
    "transpose",
    "unrolled",
    "where",
]
