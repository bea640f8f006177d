"""Vectors as Numba values. Each primitive means the same on every CPU; only its speed differs."""

from perflab.simd.across import (
    dot,
    keep_first,
    max_lanes,
    min_lanes,
    permute,
    sum_each,
    sum_fours,
    sum_lanes,
    transpose,
)
from perflab.simd.conversions import bitcast, convert, from_half, round_to_int, to_half
from perflab.simd.counting import unrolled
from perflab.simd.inlining import inline
from perflab.simd.lanewise import fma, maximum, minimum, where
from perflab.simd.maths import erf, exp, floor, log, sqrt, tanh
from perflab.simd.memory import (
    address,
    advance,
    fence,
    gather,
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
    "erf",
    "exp",
    "fence",
    "floor",
    "fma",
    "from_half",
    "gather",
    "inline",
    "keep_first",
    "lanes",
    "load",
    "load_first",
    "local",
    "log",
    "max_lanes",
    "maximum",
    "min_lanes",
    "minimum",
    "permute",
    "pointer",
    "prefetch",
    "round_to_int",
    "share",
    "splat",
    "spread",
    "sqrt",
    "store",
    "store_first",
    "stream",
    "sum_each",
    "sum_fours",
    "sum_lanes",
    "tanh",
    "team",
    "to_half",
    "transpose",
    "unrolled",
    "where",
]
