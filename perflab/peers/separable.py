"""Separable pooling: down the columns and then along the rows, so that a window costs h + w taps and not h * w."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps

import numpy as np

from perflab.model import Arrays, Call, Case
from perflab.peers.settings import Geometry, geometry
from perflab.peers.variants import Variant, need

Pooling = Callable[[Case, Arrays, np.ndarray, Sequence[Geometry]], Call]  # it pools with each geometry in turn


def whole(pooling: Pooling) -> Variant:
    @wraps(pooling)
    def variant(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        return pooling(case, inputs, out, [geometry(case)])

    return variant


def separable(pooling: Pooling) -> Variant:
    @wraps(pooling)
    def variant(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        window, stride, dilation, padding = geometry(case)
        need(window[0] + window[1] < window[0] * window[1])
        need(case.operator.name == "max_pool" or case.dtype == "f32")  # f16 sums would be rounded halfway
        down = Geometry((window[0], 1), (stride[0], 1), (dilation[0], 1), (padding[0], 0))
        across = Geometry((1, window[1]), (1, stride[1]), (1, dilation[1]), (0, padding[1]))
        return pooling(case, inputs, out, [down, across])

    variant.__name__ = f"separable_{pooling.__name__}"
    return variant
