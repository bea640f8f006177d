"""A case's parameters in the forms that libraries ask for."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

import numpy as np

from perflab.model import DTYPES, QUANTISED, Case
from perflab.peers.variants import aligned

Pair = tuple[int, int]
Quant = tuple[float, int]


class Geometry(NamedTuple):
    window: Pair
    stride: Pair
    dilation: Pair
    padding: Pair


def is_quantised(case: Case) -> bool:
    return case.dtype in QUANTISED


def is_packed(case: Case) -> bool:
    return case.params.get("weights") == "packed"


def extremes(case: Case) -> tuple[float, float]:
    if is_quantised(case):
        limits = np.iinfo(DTYPES[case.dtype])
        return limits.min, limits.max
    return -inf, inf


def quants(case: Case) -> list[Quant]:
    """The inputs' scales and zero points, then the output's. Floats have scale 1."""
    names = ("a_quant", "b_quant") if "a_quant" in case.arguments else ("input_quant",)
    return [case.params.get(name, (1.0, 0)) for name in (*names, "output_quant")]


def scalings(case: Case) -> tuple[float, float]:
    return float(case.arguments["alpha"]), float(case.arguments["beta"])


def geometry(case: Case) -> Geometry:
    return Geometry(*(case.arguments[name] for name in Geometry._fields))


def spatial_axes(case: Case) -> Pair:
    return (1, 2) if case.layout == "nhwc" else (2, 3)


def stored(case: Case, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """gemm's operands as they lie in memory."""
    return a.T if case.layout[0] == "t" else a, b.T if case.layout[1] == "t" else b


def flipped(array: np.ndarray) -> np.ndarray:
    """uint8 as int8 or the reverse: the same numbers once the zero point has moved by 128."""
    return aligned(array.view(np.uint8) ^ 0x80).view(np.int8 if array.dtype == np.uint8 else np.uint8)
