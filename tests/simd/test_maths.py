"""The elementary functions against their true values, lane by lane."""

import re

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError
from numpy.testing import assert_array_equal

from perflab import simd
from perflab.simd.target import X86
from tests.simd.accuracy import MAX_ULPS, inputs, plain_loop, results_of, ulps, vector_loop

SAMPLES = {np.float32: 1 << 16, np.float64: 640}
EXACTLY = {
    "exp": {0: 1, -np.inf: 0, -800: 0, -1418: 0, 1418: np.inf},
    "log": {1: 0},
    "tanh": {0: 0, np.inf: 1, -np.inf: -1},
    "erf": {0: 0, np.inf: 1, -np.inf: -1},
}
PACKED = re.compile(r"^\s+(v?(mul|sqrt|round|rndscale|add|fmadd\d+)p[sd]\s|f(mul|mla|sqrt|rintm)\b.*\.(4s|2d))", re.M)


def kernel_assembly(loop):
    """Without the wrappers that Python calls, which follow it."""
    return re.split(r"(?m)^_+ZN7cpython", loop.inspect_asm(loop.signatures[0]))[0]


@pytest.mark.parametrize("dtype", SAMPLES)
@pytest.mark.parametrize("name", MAX_ULPS)
def test_vectors_and_plain_loops_keep_the_bound_in_vector_instructions(name, dtype):
    loops = [vector_loop(name, registers=2), plain_loop(name)]
    x, exactly = inputs(dtype, SAMPLES[dtype]), EXACTLY.get(name, {4: 2 if name == "sqrt" else 4})
    x[-len(exactly) :] = list(exactly)
    results = results_of(loops, x)
    one_by_one = [results_of(loops[1:], x[i : i + 1]).item() for i in range(256)]  # too short for the vector loop

    errors = ulps(name, x, results).max(axis=0)
    assert errors.max() <= MAX_ULPS[name], f"at {x[errors.argmax()]!r}"
    assert_array_equal(one_by_one, results[1, :256])
    assert_array_equal(results[:, -len(exactly) :], [list(exactly.values())] * 2)
    if name in ("tanh", "erf"):
        assert np.nanmax(np.abs(results)) == 1
    if name == "sqrt" and X86 and "avx" not in simd.FEATURES:
        loops.pop()  # there LLVM judges a plain loop of nothing but square roots not worth vectorising
    for code in map(kernel_assembly, loops):
        assert PACKED.search(code)
        assert not re.search(rf"\b_?(simd\.)?{name}f?\b", code)  # no call, to the C library or to the formula


def test_fastmath_leaves_the_functions_alone():
    x = inputs(np.float32, 4096)
    x = x[(x > 0) & (x < 80)]
    for name in ("exp", "sqrt"):  # it would cancel the one's rounding, and estimate the other
        assert ulps(name, x, results_of([plain_loop(name, fastmath=True)], x)).max() <= MAX_ULPS[name]


@njit
def short_vectors(x, out):
    for i in range(0, x.size, 2):
        simd.store(out, i, simd.erf(simd.log(simd.exp(simd.load(x, i, 2)))))
    return simd.erf(simd.log(simd.exp(x[1]))), simd.sqrt(x.size)


def test_short_vectors_and_scalars_agree_and_an_integer_counts_as_float64():
    x, out = np.array([0.3, -1.7], np.float32), np.empty(2, np.float32)
    assert short_vectors(x, out) == (out[1], np.sqrt(2))


def test_integer_vectors_are_refused():
    with pytest.raises(TypingError, match="`exp` needs a float or a vector of floats, not int32x4"):
        njit(lambda x: simd.exp(simd.load(x, 0, 4)))(np.zeros(4, np.int32))


@pytest.mark.parametrize("dtype", SAMPLES)
def test_the_judge_counts_ulps_and_refuses_wrong_special_values(dtype):
    x = np.array([4, 0.0, -1, np.inf, 9], dtype)
    wrong = np.array([[2 + 6 * np.finfo(dtype).eps, -0.0, 1, 1e30, np.nan]], dtype)
    assert ulps("sqrt", x, wrong).tolist() == [[3, np.inf, np.inf, np.inf, np.inf]]
