"""Planted faults that `check` must name, and honest variants that it must pass."""

import numpy as np
import pytest
from numba import njit
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import perflab
from perflab import simd

POOL = "global_average_pool"
FAULTS, HONEST = [], []


def planted(kind, operator, dtype="f32", **options):
    def add(kernel):
        FAULTS.append(pytest.param(kernel, kind, operator, dtype, options, id=kernel.__name__))
        return kernel

    return add


def honest(operator, dtype="f32", **options):
    def add(kernel):
        HONEST.append(pytest.param(kernel, operator, dtype, options, id=f"{kernel.__name__}-{dtype}"))
        return kernel

    return add


def stored(steps, like):
    limits = np.iinfo(like.dtype)
    return np.clip(steps, limits.min, limits.max).astype(like.dtype)


def requantised(total, x, rounding=np.rint, zero_points=(121, 133)):
    return stored(rounding(total / (x.shape[1] * x.shape[2]) - zero_points[0]) + zero_points[1], x)


@planted("dropped tail", "relu")
def whole_vectors_only(x, out):
    whole = x.size // 16 * 16
    out[:whole] = np.maximum(x[:whole], 0)


@planted("dropped tail", "gemm")
def whole_tiles_only(a, b, out):
    whole = b.shape[1] // 8 * 8
    out[:, :whole] = a @ b[:, :whole]


@planted("unwritten output", "relu")
def writes_only_positives(x, out):
    out[~(x < 0)] = x[~(x < 0)]


@planted("unwritten output", "relu", "qs8")
def forgets_to_write(x, out):
    np.maximum(x, 0)


@planted("out-of-bounds write", "relu")
def writes_one_more(x, out):
    out[:] = np.maximum(x, 0)
    as_strided(out, (x.size + 1,))[-1] = 0


@planted("out-of-bounds write", POOL)
def clears_the_gaps(x, out, output_stride):
    as_strided(out, (1 + (len(out) - 1) * out.strides[0] // 4,), (4,))[:] = 0
    out[:] = x.mean((1, 2), np.float64)


@planted("out-of-bounds read", "relu")
def masks_by_multiplying(x, out):
    out[:] = np.maximum(x, 0) + 0 * as_strided(x, (x.size + 1,))[-1]


@planted("accumulates into the output", "gemm")
def adds_to_out(a, b, out):
    out += a @ b


@planted("changed input", "relu")
def in_place(x):
    return np.maximum(x, 0, out=x)


calls = []


@planted("right only on the first call", "relu")
def keeps_state(x, out):
    out[:] = np.maximum(x, 0) + len(calls)
    calls.append(1)


@planted("wrong shape", POOL)
def keeps_dimensions(x):
    return x.mean((1, 2), keepdims=True)


@planted("wrong dtype", "relu")
def returns_float64(x):
    return np.maximum(x.astype(float), 0)


@planted("no result", "relu")
def misnames_out(x, result=None):
    pass


@planted("lost NaN", "relu", "f16")
def compares_with_zero(x):
    return np.where(x > 0, x, 0)


@planted("lost NaN", POOL)
def clamp_drops_nan(x, clamp):
    mean = x.mean((1, 2), np.float64).astype(x.dtype)
    return np.fmin(np.fmax(mean, clamp[0]), clamp[1]) if clamp else mean


@planted("overflowing accumulator", POOL, "qu8", input_quant=(1, 121), output_quant=(1, 133))
def sums_in_16_bits(x, input_quant, output_quant):
    return requantised(x.sum((1, 2), np.uint16), x)


def bnnm_in(accumulator, a, b, a_offset, b_offset, c_offset, c_mult):
    total = ((a.astype(float) - a_offset) @ (b.astype(float) - b_offset).T).astype(np.int64).astype(accumulator)
    return np.clip(((total.astype(object) + c_offset) * c_mult + 2**20) >> 21, 0, 255).astype(np.uint8)


@planted("overflowing accumulator", "bnnm", "qu8")
def sums_in_32_bits(a, b, a_offset, b_offset, c_offset, c_mult):
    return bnnm_in(np.int32, a, b, a_offset, b_offset, c_offset, c_mult)


@planted("imprecise", POOL, "f16")
def sums_in_f16(x):
    return np.cumsum(x.reshape(len(x), -1, x.shape[3]), 1, np.float16)[:, -1] / np.float16(x.shape[1] * x.shape[2])


@planted("truncation for rounding", POOL, "qu8", input_quant=(1, 121), output_quant=(1, 133))
def truncates(x, input_quant, output_quant):
    return requantised(x.sum((1, 2)), x, np.trunc)


@planted("truncation for rounding", POOL, "f16")
def chops_to_f16(x):
    return (x.mean((1, 2), np.float64).astype(np.float32).view(np.uint32) & 0xFFFFE000).view(np.float32).astype(x.dtype)


@planted("swapped axes", "gemm")
def stores_transposed(a, b, out):
    out[:] = (a @ b).T.reshape(out.shape)


@planted("swapped axes", POOL)
def reads_nhwc_as_nchw(x):
    return x.reshape(len(x), x.shape[3], -1).mean(2, np.float64).astype(x.dtype)


@planted("missing term", "gemm")
def drops_the_last_term(a, b):
    return a[:, :-1] @ b[:-1]


@planted("missing term", "gemm")
@planted("missing term", "gemm", "f16")
def drops_one_of_a_long_product(a, b):
    kept = np.arange(len(b)) != 50_000
    return (a[:, kept].astype(np.float32) @ b[kept].astype(np.float32)).astype(a.dtype)


@planted("missing term", POOL)
def drops_one_of_a_long_mean(x):
    pixels = x.reshape(len(x), -1, x.shape[3])
    kept = np.arange(pixels.shape[1]) != 50_000
    return (pixels[:, kept].sum(1, np.float64) / len(kept)).astype(x.dtype)


@planted("wrong values", "relu")
def leaks(x):
    return np.maximum(x, x / 100)


@planted("wrong values", "relu")
def needs_alignment(x, out):
    out[:] = np.maximum(x, 0) + (x.ctypes.data % 64 != 0)


@planted("error", "relu")
def raises_on_odd_sizes(x):
    return np.maximum(x.reshape(-1, 2), 0).ravel()


@honest("gemm")
def blas(a, b, out):
    np.matmul(a, b, out=out)


@honest("gemm")
@njit
def backwards(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = np.float32(0)
            for k in range(len(b) - 1, -1, -1):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@honest("gemm", "f16")
def rounds_once(a, b):
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16)


@honest("bnnm", "qu8")
def sums_in_64_bits(a, b, a_offset, b_offset, c_offset, c_mult):
    return bnnm_in(np.int64, a, b, a_offset, b_offset, c_offset, c_mult)


@honest(POOL)
@honest(POOL, "f16")
def scales_each_term_first(x):
    pixels = x.reshape(len(x), -1, x.shape[3]).astype(np.float32)
    return np.cumsum(pixels * np.float32(1 / pixels.shape[1]), 1)[:, -1].astype(x.dtype)


@honest(POOL)
def in_sorted_order(x):
    pixels = np.sort(x.reshape(len(x), -1, x.shape[3]), 1)
    return np.cumsum(pixels, 1)[:, -1] / np.float32(pixels.shape[1])


@honest(POOL, "qu8", input_quant=(1, 121), output_quant=(1, 133))
def rounds_half_up(x, input_quant, output_quant):
    return requantised(x.sum((1, 2)), x, lambda steps: np.floor(steps + 0.5))


@honest("sum_pool")
def takes_only_a_window(x, window):
    return sliding_window_view(x, window, (1, 2)).sum((4, 5))


@honest("relu")
def keeps_negative_zero(x):
    return np.where(x <= 0, np.float32(-0.0), x)


@pytest.mark.parametrize(("kernel", "kind", "operator", "dtype", "options"), FAULTS)
def test_a_planted_fault_is_named(kernel, kind, operator, dtype, options):
    verdict = perflab.check(kernel, operator, dtype, isolate=False, **options)
    assert not verdict.ok
    assert [failure.kind for failure in verdict.failures] == [kind], verdict


@pytest.mark.parametrize(("kernel", "operator", "dtype", "options"), HONEST)
def test_an_honest_variant_passes(kernel, operator, dtype, options):
    verdict = perflab.check(kernel, operator, dtype, isolate=False, **options)
    assert verdict.ok, verdict
    assert not verdict.skipped


@njit
def loads_a_whole_vector(x, out):
    for i in range(0, x.size, 8):
        values = simd.load(x, i, 8)
        simd.store_first(out, i, min(8, x.size - i), simd.where(values < np.float32(0), np.float32(0), values))


def peeks_before_the_start(x, out):
    as_strided(x, (2,), (-4,)).sum()
    np.maximum(x, 0, out=out)


@pytest.mark.parametrize(
    ("kernel", "side"), [(loads_a_whole_vector, "past the end"), (peeks_before_the_start, "before")]
)
def test_a_read_that_leaves_the_values_right_hits_a_guard_page(kernel, side):
    (failure,) = perflab.check(kernel, "relu").failures
    assert (failure.kind, failure.case) == ("out-of-bounds read", "relu f32 1")
    assert side in failure.message
