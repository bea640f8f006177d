"""Each primitive against NumPy's scalar meaning, lane by lane."""

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError
from numpy.testing import assert_array_equal

from perflab import simd
from perflab.checks.guards import AT_END, Arena
from perflab.simd.compiled import specialise

RNG = np.random.default_rng(0)
LANES = simd.lanes(np.float32)
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, 3.4e38]
ALL_HALVES = np.arange(1 << 16, dtype=np.uint16)


def sample(dtype, size=256):
    if np.dtype(dtype).kind == "f":
        return RNG.permutation(np.r_[np.tile(SPECIAL, 8), RNG.normal(size=size - 64) * 100]).astype(dtype)
    limits = np.iinfo(dtype)
    values = RNG.integers(limits.min, limits.max, size, dtype, endpoint=True)
    values[RNG.choice(size, 32, replace=False)] = [limits.min, limits.max] * 16
    return values


def arithmetic(x, y, out):
    width = simd.lanes(x)
    for i in range(0, x.size, width):
        a, b = simd.load(x, i, width), simd.load(y, i, width)
        total = a
        total += 3
        results = (a + b, a - b, a * b, total, 2 - a, simd.maximum(a, b), simd.minimum(a, b), simd.fma(a, 2, b))
        for row, result in enumerate(results):
            simd.store(out, (row, i), result)
        for row, mask in enumerate((a < b, a <= b, a == b, a != b, a >= b, a > b)):
            simd.store(out, (8 + row, i), simd.where(mask, a, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8, np.int8])
@np.errstate(all="ignore")
def test_arithmetic_and_comparisons(dtype):
    x, y, out = sample(dtype), sample(dtype), np.empty((14, 256), dtype)
    y[::5] = x[::5]
    specialise(arithmetic, x, y, out)()
    fused = (x.astype(np.float64) * 2 + y).astype(dtype) if dtype is np.float32 else x * 2 + y
    masks = (x < y, x <= y, x == y, x != y, x >= y, x > y)
    expected = [x + y, x - y, x * y, x + 3, 2 - x, np.maximum(x, y), np.minimum(x, y), fused]
    overflows = np.isinf(x * 2) & np.isfinite(x)  # only there do one rounding and two differ
    out[7, overflows] = fused[overflows]
    assert_array_equal(out, [*expected, *(np.where(mask, x, 1) for mask in masks)])


def bitwise(x, y, out):
    for i in range(0, x.size, 16):
        a, b = simd.load(x, i, 16), simd.load(y, i, 16)
        for row, result in enumerate((a & b, a | b, a ^ b, a << 3, a >> 3)):
            simd.store(out, (row, i), result)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_bitwise(dtype):
    x, y, out = sample(dtype), sample(dtype), np.empty((5, 256), dtype)
    specialise(bitwise, x, y, out)()
    assert_array_equal(out, [x & y, x | y, x ^ y, x << 3, x >> 3])


def unary(x, out):
    for i in range(0, x.size, 16):
        a = simd.load(x, i, 16)
        simd.store(out, (0, i), -a)
        simd.store(out, (1, i), abs(a))
        simd.store(out, (2, i), simd.where(~(a > 1), a, 1))
        simd.store(out, (3, i), simd.bitcast(~simd.bitcast(a, np.uint8), x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint16])
def test_negation_abs_and_not(dtype):
    x, out = sample(dtype), np.empty((4, 256), dtype)
    specialise(unary, x, out)()
    expected = np.array([-x, abs(x), np.where(~(x > 1), x, 1), (~x.view(np.uint8)).view(dtype)])
    assert_array_equal(out.view(np.uint8), expected.view(np.uint8))


def floats(x, y, quotients, rounded, bits):
    for i in range(0, x.size, LANES):
        simd.store(quotients, i, simd.load(x, i, LANES) / simd.load(y, i, LANES))
        simd.store(rounded, i, simd.round_to_int(simd.load(x, i, LANES)))
        simd.store(bits, 4 * i, simd.bitcast(simd.load(y, i, LANES), np.uint8))


@np.errstate(all="ignore")
def test_division_rounding_and_bitcast():
    x, y = np.r_[np.arange(-127, 127) / 4, 2**22, -(2**22)].astype(np.float32), sample(np.float32)
    quotients, rounded, bits = np.empty_like(x), np.empty(256, np.int32), np.empty(1024, np.uint8)
    specialise(floats, x, y, quotients, rounded, bits)()
    assert_array_equal(quotients, x / y)
    assert_array_equal(rounded, np.rint(x))
    assert_array_equal(bits, y.view(np.uint8))


def from_doubles(x, rounded, narrowed):
    for i in range(0, x.size, 4):
        simd.store(rounded, (0, i), simd.round_to_int(simd.load(x, i, 4)))
        simd.store(narrowed, (0, i), simd.to_half(simd.load(x, i, 4)))
    for i in range(x.size):
        rounded[1, i] = simd.round_to_int(x[i])
        narrowed[1, i] = simd.to_half(x[i])


@np.errstate(all="ignore")
def test_float64_is_rounded_once():
    exact = ALL_HALVES.view(np.float16).astype(np.float64)
    ties = np.r_[(exact[:-1] + exact[1:]) / 2, 65520, 2**51 - 0.5, 1.5 - 2**51, 1e300, -1e-300]
    x = np.r_[ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf), SPECIAL]
    rounded, narrowed = np.empty((2, x.size), np.int64), np.empty((2, x.size), np.float16)
    specialise(from_doubles, x, rounded, narrowed)()
    assert_array_equal(narrowed, [x.astype(np.float16)] * 2)
    in_range = abs(x) <= 2**51
    assert_array_equal(rounded[:, in_range], [np.rint(x[in_range])] * 2)


def converting(x, out):
    for i in range(0, x.size - LANES, LANES):
        simd.store(out, i, simd.convert(simd.load(x, i, LANES), out))
    for i in range(x.size - LANES, x.size):
        out[i] = simd.convert(x[i], out)


@pytest.mark.parametrize(
    ("old", "new"), [("u1", "i4"), ("i1", "i2"), ("i4", "u1"), ("i4", "f4"), ("f4", "f8"), ("f4", "i1")]
)
def test_convert(old, new):
    x, out = sample(np.dtype(old)), np.empty(256, new)
    specialise(converting, x, out)()
    assert_array_equal(out, (np.clip(np.nan_to_num(x), -128, 127) if (old, new) == ("f4", "i1") else x).astype(new))


def halves(bits, widened, singles, narrowed):
    for i in range(0, bits.size, LANES):
        simd.store(widened, (0, i), simd.from_half(simd.load(bits, i, LANES)))
    for i in range(bits.size):
        widened[1, i] = simd.from_half(bits[i])
    for i in range(0, singles.size, LANES):
        simd.store(narrowed, (0, i), simd.to_half(simd.load(singles, i, LANES)))
    for i in range(singles.size):
        narrowed[1, i] = simd.to_half(singles[i])


@np.errstate(all="ignore")
def test_every_half_and_every_tie_between_two():
    exact = ALL_HALVES.view(np.float16).astype(np.float32)
    ties = np.r_[(exact[:-1] + exact[1:]) / 2, 65520].astype(np.float32)
    singles = np.r_[exact, ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf), sample(np.float32)]
    widened, narrowed = np.empty((2, exact.size), np.float32), np.empty((2, singles.size), np.float16)
    specialise(halves, ALL_HALVES, widened, singles, narrowed)()
    assert_array_equal(widened, [exact] * 2)
    assert_array_equal(narrowed, [singles.astype(np.float16)] * 2)
    numbers = ~np.isnan(singles)
    assert_array_equal(np.signbit(narrowed[0, numbers]), np.signbit(singles[numbers]))


def partial(x, count, loaded, stored, kept, filled):
    width = simd.lanes(x, 2)
    simd.store(filled, (0, 0), simd.load_first(x, 0, count, width, fill=200))
    simd.store(filled, (1, 0), simd.keep_first(simd.load_first(x, 0, count, width), count, 200))
    simd.store(loaded, 0, simd.load_first(x, 0, count, width))
    simd.store_first(stored, 0, count, simd.splat(simd.convert(7, x), width))
    simd.store(kept, 0, simd.keep_first(simd.splat(simd.convert(7, x), width), count))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint16, np.uint8])
def test_partial_vectors_touch_nothing_else(dtype):
    width, arenas = simd.lanes(dtype, 2), (Arena(0), Arena(0))
    for count in (-(2**40), -1, *range(width + 2), 2**40):
        size = min(max(count, 0), width)
        x, stored = (arena.place(np.arange(1, size + 1, dtype=dtype), AT_END) for arena in arenas)
        loaded, kept = np.ones((2, width), dtype)
        filled = np.ones((2, width), dtype)
        specialise(partial, x, count, loaded, stored, kept, filled)()
        assert_array_equal(filled, [np.pad(x, (0, width - size), constant_values=200)] * 2)
        assert_array_equal(loaded, np.pad(x, (0, width - size)))
        assert_array_equal(stored, [7] * size)
        assert_array_equal(kept, [7] * size + [0] * (width - size))


@simd.inline
def every_third(x, out):
    for i in simd.unrolled(40):
        out[i], x = x[0], simd.advance(x, 3)


def thirds(x, out):
    every_third(simd.pointer(x, 0), simd.pointer(out, 0))


def test_an_unrolled_loop_advances_a_pointer():
    x, out = np.arange(120, dtype=np.int64), np.zeros(40, np.int64)
    specialise(thirds, x, out)()
    assert_array_equal(out, x[::3])


def streaming(x, out):
    for i in range(0, x.size, LANES):
        simd.prefetch(x, i + (1 << 40))
        simd.stream(out, i, simd.load(simd.pointer(x, i), 0, LANES))
    simd.fence()
    return simd.address(out, 1)


def test_stream_at_every_alignment():
    x = sample(np.float32)
    for offset in range(LANES):
        out = np.zeros(256 + LANES, np.float32)[offset:][:256]
        assert specialise(streaming, x, out)() == out.ctypes.data + 4
        assert_array_equal(out, x)


def rearranging(x, order, out):
    width = simd.lanes(x)
    simd.store(out, 0, simd.permute(simd.load(x, 0, width), simd.load(order, 0, width)))
    return simd.sum_lanes(simd.load(x, 0, simd.lanes(x, 2)))


@pytest.mark.parametrize(("dtype", "index"), [(np.float32, np.int32), (np.float64, np.int64), (np.int8, np.uint8)])
def test_permute_and_sum_lanes(dtype, index):
    width = simd.lanes(dtype)
    x, order, out = RNG.integers(-99, 99, 2 * width).astype(dtype), sample(index)[:width], np.empty(width, dtype)
    assert specialise(rearranging, x, order, out)() == x.sum(dtype=dtype)
    assert_array_equal(out, x[order % width])


def picking(x, out):
    for row in range(len(x)):
        vector = simd.load(x, (row, 0), 16)
        out[0, row] = simd.max_lanes(vector)
        out[1, row] = simd.min_lanes(vector)
        out[2, row] = simd.max_lanes(vector > 0)
        out[3, row] = simd.min_lanes(vector > 0)
        out[4, row] = vector[row]
        out[5, row] = vector[-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint32])
def test_extremes_and_single_lanes(dtype):
    special = np.ones((32, 16), dtype)
    special[range(16), range(16)] = np.nan if np.dtype(dtype).kind == "f" else 0
    special[16:] = np.nan_to_num(sample(dtype)).reshape(16, 16)
    x, out = np.r_[special, np.ones((1, 16), dtype), np.zeros((1, 16), dtype)], np.empty((6, 34), dtype)
    specialise(picking, x, out)()
    rows = np.arange(34)
    assert_array_equal(out, [x.max(1), x.min(1), (x > 0).any(1), (x > 0).all(1), x[rows, rows % 16], x[:, -1]])


def gathering(x, offsets, out):
    for i in range(0, offsets.size, LANES):
        simd.store(out, i, simd.gather(x, (1, 0), simd.load(offsets, i, LANES)))


@pytest.mark.parametrize(("dtype", "offset"), [("f4", "i4"), ("f8", "i8"), ("u1", "i1"), ("i2", "u1")])
def test_gather(dtype, offset):
    x, out = sample(np.dtype(dtype), 512), np.empty(256, dtype)
    offsets = RNG.permutation(np.arange(-128, 128)).astype(offset)
    specialise(gathering, x.reshape(2, 256), offsets, out)()
    assert_array_equal(out, x[256 + offsets.astype(int)])


def transposing(x, sums):
    width = simd.lanes(x)
    square = simd.local(simd.load(x, 0, width), width)
    for row in range(width):
        square[row] = simd.load(x, (row, 0), width)
    simd.store(sums, 0, simd.sum_each(square))
    simd.transpose(square)
    for row in range(width):
        simd.store(x, (row, 0), square[row])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transpose_and_sum_each(dtype):
    width = simd.lanes(dtype)
    x, sums = RNG.integers(999, size=(width, width)).astype(dtype), np.empty(width, dtype)
    before = x.copy()
    specialise(transposing, x, sums)()
    assert_array_equal(x, before.T)
    assert_array_equal(sums, before.sum(axis=1))


def few_vectors(x, sums):
    rows = simd.local(simd.load(x, 0, LANES), 2)
    rows[0], rows[1] = simd.load(x, 0, LANES), simd.load(x, LANES, LANES)
    simd.store(sums, 0, simd.sum_each(rows, 2))
    sums[2], sums[3] = simd.sum_lanes(rows[0]), simd.sum_lanes(rows[1])
    simd.transpose(rows, 2)
    simd.store(x, 0, rows[0])
    simd.store(x, LANES, rows[1])


def test_transpose_and_sum_each_of_fewer_vectors_than_lanes():
    x, sums = RNG.random((2, LANES), np.float32), np.empty(4, np.float32)
    before = x.copy()
    specialise(few_vectors, x, sums)()
    assert_array_equal(x.ravel(), before.T.ravel())
    assert_array_equal(sums[:2], sums[2:])
    np.testing.assert_allclose(sums[:2], before.sum(axis=1), rtol=1e-6)


def dotting(sums, a, b):
    group = simd.lanes(a) // LANES
    for i in range(0, sums.size, LANES):
        x, y = simd.load(a, i * group, simd.lanes(a)), simd.load(b, i * group, simd.lanes(b))
        simd.store(sums, i, simd.dot(simd.load(sums, i, LANES), x, y))


@pytest.mark.parametrize("pair", [("u1", "i1"), ("i1", "i1"), ("u1", "u1"), ("i2", "i2"), ("i4", "i4")])
def test_dot_is_exact_at_the_extremes(pair):
    a, b = (sample(np.dtype(each)) for each in pair)
    a[:8], b[:4], b[4:8] = np.iinfo(a.dtype).max, np.iinfo(b.dtype).max, np.iinfo(b.dtype).min
    sums = sample(np.int32)[: a.nbytes // 4]
    expected = sums + (a.astype(np.int64) * b).reshape(sums.size, -1).sum(axis=1)
    specialise(dotting, sums, a, b)()
    assert_array_equal(sums, expected.astype(np.int32))


def summing_fours(x, out):
    for i in range(0, x.size, simd.lanes(x)):
        simd.store(out, i // 4, simd.sum_fours(simd.load(x, i, simd.lanes(x))))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_sum_fours(dtype):
    x, out = sample(dtype), np.empty(64, np.int32)
    x[:4], x[4:8] = np.iinfo(dtype).min, np.iinfo(dtype).max
    specialise(summing_fours, x, out)()
    assert_array_equal(out, x.reshape(-1, 4).sum(axis=1))


@simd.inline
def count_share(counts, part, parts):
    start, stop = simd.share(counts.size, 8, part, parts)
    for i in range(start, stop):
        counts[i] += 1 + part


def spreading(counts, team):
    simd.spread(count_share, team, (counts,))


@pytest.mark.parametrize("threads", [1, 2])
def test_spread_covers_each_element_once(threads):
    counts, team = np.zeros(61, np.int64), simd.team(threads)
    specialise(spreading, counts, team)()
    assert counts.tolist() == [1] * 32 + [team.size] * 29


def test_whole_registers_are_emitted():
    kernel = njit(converting)
    kernel(sample(np.int32), np.empty(256, np.float32))
    code = kernel.inspect_asm(kernel.signatures[0])
    register = {64: "%zmm", 32: "%ymm", 16: "%xmm"}[simd.REGISTER_BYTES]
    packed = [line for line in code.splitlines() if "cvtdq2ps" in line or "scvtf" in line]
    assert any(register in line or ".4s" in line for line in packed)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: simd.load(x, 0, 12), "power of two"),
        (lambda x: simd.load(x, 0, x.size), "known at compile time"),
        (lambda x: simd.load(x, 0, 2 * x.size), "known at compile time"),
        (lambda x: simd.load(x, 0, 3 * LANES), "power of two"),
        (lambda x: simd.load(x, 0, LANES // 0), "by zero"),
        (lambda x: simd.gather(x, 0, simd.load(x, 0, 4)), "integer offsets"),
        (lambda x: simd.keep_first(simd.splat(1, 4), 2, np.inf), "cannot fill"),
        (lambda x: simd.max_lanes(x), "expected a vector"),
        (lambda x: simd.load(x[::2], 0, 4), "contiguous"),
        (lambda x: simd.load(x, 0, 4) + simd.load(x, 0, 8), "cannot mix"),
        (lambda x: simd.store(x, 0, simd.splat(1, 4)), "cannot store"),
    ],
)
def test_misuse_is_refused_when_compiling(body, message):
    with pytest.raises(TypingError, match=message):
        njit(body)(np.zeros(16, np.float32))
