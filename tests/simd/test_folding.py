"""Constant expressions as arguments. They are the same on every CPU."""

import numpy as np
import pytest
from numba import int64, njit, prange
from numpy.testing import assert_array_equal

from perflab import simd
from perflab.simd.inlining import Constant

LANES = simd.lanes(np.float32)


@simd.inline
def sum_twice(x, width: Constant):
    return simd.sum_lanes(simd.load(x, 0, width + width))


def constant_expressions(x, out):
    half = LANES // 2
    out[0] = simd.sum_lanes(simd.load(x, 0, 2 * LANES))
    out[1] = simd.sum_lanes(simd.load_first(x, 0, x.size - 1, lanes=(half << 3) - half * 4))
    out[2] = simd.sum_lanes(simd.splat(x[0], simd.lanes(x, half // half + 1) * 2))
    out[3] = sum_twice(x, half * 2)
    for i in prange(4, 6):
        out[i] = simd.sum_lanes(simd.load(x, 0, 4 * half))


@pytest.mark.parametrize("parallel", [False, True])
def test_a_number_of_lanes_may_be_a_constant_expression(parallel):
    out = np.zeros(6)
    njit(parallel=parallel)(constant_expressions)(np.ones(8 * LANES, np.float32), out)
    assert_array_equal(out / LANES, [2, 2, 4, 2, 2, 2])


@simd.inline
def tenfold(number: Constant):
    return 10 * number


def test_an_expression_that_varies_is_still_computed():
    @njit
    def total(stop):
        result, i = 0, 0
        while i < stop:
            result += tenfold(2 * i + 1)
            i = i + 1
        return result

    assert total(4) == 160


def test_other_arithmetic_keeps_its_types():
    doubled = njit(lambda: 2 * LANES)
    doubled()
    assert doubled.nopython_signatures[0].return_type == int64
