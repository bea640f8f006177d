"""The tuned kernels on users' arrays, against definitions written here in the plainest way."""

import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal

import perflab
from perflab.operators import OPERATORS, arrays

DTYPES = [np.float32, np.float16, np.uint8, np.int8]
FORMS = ["plain", "unaligned", "strided", "padded", "reversed", "transposed", "swapped", "odd strides"]
forms, seeds = st.sampled_from(FORMS), st.integers(0, 999)
input_forms = st.sampled_from([*FORMS, "read-only", "broadcast"])
sizes = st.integers(1, 20) | st.integers(1, 150)


def numbers(seed, shape, dtype):
    """Small whole numbers for floats, so that every sum is exact."""
    low, high = (-4, 4) if np.dtype(dtype).kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.random.default_rng(seed).integers(low, high, shape, endpoint=True).astype(dtype)


def stored(x, form):
    """The same values, lying another way in memory."""
    if form == "broadcast":
        return np.broadcast_to(x[:1], x.shape)
    view = {
        "unaligned": lambda: np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape),
        "strided": lambda: np.empty((*x.shape, 2), x.dtype)[..., 0],
        "padded": lambda: np.empty((*x.shape[:-1], x.shape[-1] + 5), x.dtype)[..., : x.shape[-1]],
        "reversed": lambda: np.empty_like(x)[::-1],
        "transposed": lambda: np.empty(x.shape, x.dtype, order="F"),
        "swapped": lambda: np.empty(x.shape, x.dtype.newbyteorder()),
        "odd strides": lambda: np.empty(x.shape, [("value", x.dtype), ("tag", "u1")])["value"],
    }.get(form, lambda: np.empty_like(x))()
    view[...] = x
    view.flags.writeable = form != "read-only"
    return view


def assert_gives(expected, function, dtype, out_form, steps=0, **tolerances):
    """With and without `out`, and twice, since a repeated call takes a shorter path."""
    out = stored(np.ones(expected.shape, dtype), out_form)
    for destination in (None, None, out, out):
        out[...] = 1
        result = function(out=destination)
        assert destination is None or result is out
        assert result.dtype.newbyteorder("=") == dtype
        assert_allclose(result.astype(float), expected, **{"rtol": 0, "atol": steps, **tolerances})


@pytest.mark.parametrize("dtype", DTYPES)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=3), input_forms, forms, st.integers(0, 127), seeds)
def test_relu(dtype, shape, form, out_form, zero_point, seed):
    x, zero_point = stored(numbers(seed, shape, dtype), form), zero_point * (np.dtype(dtype).kind != "f")
    assert_gives(np.maximum(x, zero_point), lambda out: perflab.relu(x, zero_point, out=out), dtype, out_form)


def test_relu_is_compiled_once_for_any_number_of_axes():
    perflab.relu(np.ones(3, np.float32))
    with event.install_recorder("numba:compile") as compiles:
        for shape in ((), (2, 1, 2, 1, 2)):
            assert_array_equal(perflab.relu(np.full(shape, -1, np.float32)), np.zeros(shape))
    assert not compiles.buffer


@pytest.mark.parametrize("size", [300_001, 4_200_001])
def test_relu_beyond_the_caches(size):
    x = np.resize(np.float32([-1, 2, np.nan, -3, 4]), size)
    assert_array_equal(perflab.relu(x, out=np.ones(size + 1, np.float32)[1:], threads=2), np.maximum(x, 0))


@pytest.mark.parametrize("form", FORMS)
def test_relu_in_place(form):
    for seed in range(2):
        x = stored(numbers(seed, (9, 33), np.float32), form)
        expected = np.maximum(x, 0)
        perflab.relu(x, out=x[...] if seed else x)
        assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@given(st.tuples(st.integers(0, 3), sizes, st.integers(1, 9), sizes), st.booleans(), input_forms, forms, seeds)
def test_global_average_pool(dtype, shape, nhwc, form, out_form, seed):
    x = stored(numbers(seed, shape, dtype), form)
    layout, mean = "nhwc" if nhwc else "nchw", x.mean(axis=(1, 2) if nhwc else (2, 3), dtype=float)
    if np.dtype(dtype).kind == "f":
        quants, bound = (), {"rtol": np.finfo(dtype).eps}
    else:
        quants, bound, mean = ((0.75, 100), (1.25, 20)), {"steps": 0.501}, (mean - 100) * 0.6 + 20
    low = 1 if dtype is np.uint8 else -100
    pool = lambda out: perflab.global_average_pool(x, layout, (low, 99), *quants, out=out)  # noqa: E731
    assert_gives(np.clip(mean, low, 99), pool, dtype, out_form, **bound)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_mean_of_millions_neither_drifts_nor_overflows(layout, channels):
    shape = (1, 9_000_000, channels) if layout == "nhwc" else (1, channels, 9_000_000)
    assert_allclose(perflab.global_average_pool(np.full(shape, 0.1, np.float32), layout), 0.1, rtol=1e-6)
    assert (perflab.global_average_pool(np.full(shape, 255, np.uint8), layout, None, (1, 0), (1, 0)) == 255).all()


def test_halves_round_to_even_before_the_zero_point_is_added():
    x = np.uint8([[[0, 1, 2, 3], [1, 2, 3, 4]]])
    assert perflab.global_average_pool(x, input_quant=(1, 0), output_quant=(1, 1)).tolist() == [[1, 3, 3, 5]]


def ladder_results(name, dtype, layout, shape, inputs, **params):
    operator = OPERATORS[name]
    case = operator.case(dtype, layout, shape, **params)
    for kernel in operator.kernels:
        if kernel.name in ("scalar", "auto", "loop-order", "tuned"):
            out = operator.output(case)
            kernel.prepare(case, inputs, out)()
            yield out


def exactly(sums, factor):
    return np.reshape([round(int(total) * factor) for total in sums.flat], sums.shape)  # a Fraction's tie goes to even


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("positions", [6, 14, 28, 30, 196, 3002, 8190, 8191, 65_534, 400_006])
def test_every_kernel_rounds_a_mean_at_or_beside_a_tie_exactly(layout, positions):
    levels = np.arange(0, 255, 1 if positions < 4000 else 23, dtype=np.uint8)
    x = np.tile(levels, (3, 1, positions, 1))
    for image in range(3):
        x[image, :, : positions // 2 + image - 1] += 1
    expected = exactly(x.sum((1, 2)), Fraction(1, positions))
    inputs = (x if layout == "nhwc" else x.transpose(0, 3, 1, 2).copy(),)
    quants = {"input_quant": (0.1, 0), "output_quant": (0.1, 0)}
    for out in ladder_results("global_average_pool", "qu8", layout, x.shape, inputs, **quants):
        assert_array_equal(out, expected)


@pytest.mark.parametrize(("k", "weight"), [(1, 7), (3, 7), (41, 1), (15, 3), (1027, 251), (9001, 255)])
def test_every_kernel_rounds_the_ties_of_a_product_to_even(k, weight):
    a = np.arange(256, dtype=np.uint8).repeat(k).reshape(256, k)
    b = np.full((k, 19), weight, np.uint8)
    quants = {"a_quant": (1, 30), "b_quant": (1, 0), "output_quant": (2 * k * weight, 51)}
    expected = np.rint((np.arange(256) - 30) / 2).repeat(19).reshape(256, 19) + 51
    for out in ladder_results("gemm", "qu8", "nn", (256, 19, k), (a, b), **quants):
        assert_array_equal(out, expected)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.mark.parametrize(
    ("name", "dtype"), [*itertools.product(["sum", "average"], DTYPES[:2]), *itertools.product(["max"], DTYPES)]
)
@given(st.tuples(st.integers(0, 2), st.integers(1, 9), st.integers(1, 40), st.integers(1, 4) | sizes), st.data())
def test_window_pooling(name, dtype, shape, data):
    window, stride, dilation, padding = data.draw(st.tuples(pairs(1, 5), pairs(1, 4), pairs(1, 2), pairs(0, 2)))
    inside = [
        [
            [place for place in range(start, start + taps * gap, gap) if 0 <= place < size]
            for start in range(-pad, size + pad - (taps - 1) * gap, step)
        ]
        for size, taps, step, gap, pad in zip(shape[1:3], window, stride, dilation, padding, strict=True)
    ]
    layout, order = data.draw(st.sampled_from([("nhwc", (0, 1, 2, 3)), ("nchw", (0, 3, 1, 2))]))
    x = stored(numbers(data.draw(seeds), shape, dtype).transpose(order).copy(), data.draw(input_forms))
    pool = lambda out: getattr(perflab, f"{name}_pool")(x, window, stride, dilation, padding, layout, out=out)  # noqa: E731
    if not all(places and all(places) for places in inside):
        with pytest.raises(ValueError, match="window"):
            pool(None)
        assume(False)
    image, reduce = (
        x.transpose(np.argsort(order)).astype(float),
        {"sum": np.sum, "average": np.mean, "max": np.max}[name],
    )
    expected = np.array([[reduce(image[:, i][:, :, j], axis=(1, 2)) for j in inside[1]] for i in inside[0]])
    rounding = 2 * np.finfo(dtype).eps if name == "average" else 0
    assert_gives(expected.transpose(2, 0, 1, 3).transpose(order), pool, dtype, data.draw(forms), rtol=rounding)


@pytest.mark.parametrize(
    "shape", [(1, 203, 700, 1), (1, 211, 250, 3), (7, 150, 150, 1), (9, 61, 30, 9), (1, 30, 33, 300)]
)
@pytest.mark.parametrize("settings", [((3, 2), (1, 1), (1, 1), (2, 1)), ((5, 7), (2, 2), (2, 1), (3, 3))])
def test_window_pooling_beyond_the_near_caches(shape, settings):
    x = numbers(0, shape, np.float32).repeat(4, axis=1)
    expected = OPERATORS["sum_pool"].reference(x, "nhwc", *settings)
    assert_array_equal(perflab.sum_pool(x, *settings, threads=2), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(50, 700, 2100), (700, 7, 4500), (13, 4200, 300), (2, 4200, 90), (2100, 130, 2049)])
def test_gemm_of_several_blocks(shape, dtype):
    m, n, k = shape
    a, b = numbers(0, (m, k), dtype), numbers(1, (k, n), dtype)
    expected = (a.astype(np.float32) @ b.astype(np.float32)).astype(dtype)
    for left, right in ((a, b), (a, stored(b, "transposed")), (stored(a, "transposed"), b)):
        assert_array_equal(perflab.gemm(left, right), expected)


products = st.tuples(st.integers(0, 8) | sizes, st.integers(0, 8) | sizes, st.integers(0, 8) | sizes)


@pytest.mark.parametrize("dtype", DTYPES)
@given(products, input_forms, input_forms, forms, seeds)
def test_gemm(dtype, shape, a_form, b_form, out_form, seed):
    m, n, k = shape
    a, b = stored(numbers(seed, (m, k), dtype), a_form), stored(numbers(seed + 1, (k, n), dtype), b_form)
    if np.dtype(dtype).kind == "f":
        expected = a.astype(float) @ b.astype(float)
        assert_gives(expected / 2, lambda out: perflab.gemm(a, b, 0.5, out=out), dtype, out_form)
        old = stored(numbers(seed, (m, n), dtype), out_form)
        assert_array_equal(expected - 2 * old, perflab.gemm(a, b, beta=-2, out=old))
    else:
        limits, quants = np.iinfo(dtype), {"a_quant": (0.5, 90), "b_quant": (0.01, 3), "output_quant": (40, 7)}
        expected = np.clip((a - 90.0) @ (b - 3.0) / 8000 + 7, limits.min, limits.max)
        assert_gives(expected, lambda out: perflab.gemm(a, b, **quants, out=out), dtype, out_form, steps=0.501)


int32s = st.integers(-(2**31), 2**31 - 1) | st.integers(-9999, 9999)


@given(products, pairs(0, 255), int32s, int32s, input_forms, seeds)
def test_bnnm_as_if_in_unbounded_integers(shape, offsets, c_offset, c_mult, form, seed):
    m, n, k = shape
    a, b = (stored(numbers(seed + rows, (rows, k), np.uint8), form) for rows in (m, n))
    total = ((a.astype(int) - offsets[0]) @ (b.astype(int) - offsets[1]).T).astype(object)
    expected = np.clip(((total + c_offset) * c_mult + 2**20) >> 21, 0, 255)
    assert_array_equal(perflab.bnnm(a, b, *offsets, c_offset, c_mult), expected.astype(np.uint8))


@pytest.mark.parametrize(
    "shape", [(1, 70, 64), (3, 4101, 200), (33, 9, 1000), (16, 21, 1024), (5, 6, 4096), (2, 3, 4097)]
)
@pytest.mark.parametrize("offsets", [(0, 128), (255, 3), (121, 133)])
def test_bnnm_of_few_rows_or_columns(shape, offsets):
    m, n, k = shape
    a, b = (numbers(rows, (rows, k), np.uint8) for rows in (m, n))
    sums = (a.astype(int) - offsets[0]) @ (b.astype(int) - offsets[1]).T
    settings = (*offsets, -int(sums.min()), 2**29 // int(np.ptp(sums)))
    assert_array_equal(perflab.bnnm(a, b, *settings), OPERATORS["bnnm"].reference(a, b, *settings))


def test_sums_past_32_bits_do_not_overflow():
    a = np.full((2, 70_000), 255, np.uint8)  # each sum is 4.55e9
    assert (perflab.bnnm(a, a, c_offset=-(2**31), c_mult=1) == 255).all()
    assert (perflab.bnnm(a[:, :36_000], a[:, :36_000], c_offset=-(2**31), c_mult=1) == 92).all()
    assert (perflab.gemm(a, a.T, a_quant=(1, 0), b_quant=(1, 0), output_quant=(255 * 255 * 700, 0)) == 100).all()


def large_calls():
    rng = np.random.default_rng(0)
    images, a, b = (rng.random(shape, np.float32) - 0.5 for shape in ((1, 41, 43, 517), (301, 1100), (1100, 333)))
    bytes_ = rng.integers(256, size=(211, 4500), dtype=np.uint8)
    return [
        lambda **how: perflab.relu(images, **how),
        lambda **how: perflab.global_average_pool(images, **how),
        lambda **how: perflab.global_average_pool(images, "nchw", **how),
        lambda **how: perflab.average_pool(images, 3, 2, padding=1, **how),
        lambda **how: perflab.sum_pool(a.reshape(1, 301, 550, 2), (5, 2), padding=1, **how),
        lambda **how: perflab.gemm(a[:9], a.T, **how),
        lambda **how: perflab.gemm(a, b, **how),
        lambda **how: perflab.gemm(b.T, a[:40].T, **how),
        lambda **how: perflab.gemm(a[:2], b, **how),
        lambda **how: perflab.bnnm(bytes_, bytes_[:150], 127, 128, 1 << 20, 250, **how),
    ]


def test_threads_change_no_bit_even_when_several_callers_share_them():
    calls = large_calls()
    alone = [call() for call in calls]
    with ThreadPoolExecutor(3) as callers:
        together = list(callers.map(lambda call: call(threads=2), calls * 3))
    for result, expected in zip([call(threads=2) for call in calls] + together, alone * 4, strict=True):
        assert_array_equal(result, expected)


def test_a_call_with_out_allocates_no_array():
    for call in large_calls():
        out = call()
        tracemalloc.start()
        call(out=out)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 30_000


@pytest.mark.parametrize("form", ["strided", "swapped"])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (perflab.relu, [(3, 1001, 1000)]),
        (perflab.global_average_pool, [(3, 41, 40, 601)]),
        (lambda x, out=None: perflab.max_pool(x, 2, layout="nchw", out=out), [(3, 601, 41, 40)]),
        (lambda x, out=None: perflab.sum_pool(x, 2, out=out), [(1, 41, 40, 1801)]),
        (perflab.gemm, [(4001, 900), (900, 5)]),
        (perflab.gemm, [(5, 900), (900, 4001)]),
        (perflab.gemm, [(1601, 2), (2, 1700)]),
    ],
)
def test_arrays_that_need_a_copy_are_copied_in_bounded_pieces(function, shapes, form):
    inputs = [numbers(0, shape, np.float32) for shape in shapes]
    expected = function(*inputs)
    *inputs, out = (stored(x, form) for x in (*inputs, np.ones_like(expected)))
    tracemalloc.start()
    function(*inputs, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_array_equal(out, expected)
    assert peak < 5 << 20


def test_a_list_means_what_a_tuple_does():
    x = numbers(0, (1, 5, 6, 2), np.float32)
    for window in ([2, 3], [3, 2], [2, 3]):
        assert_array_equal(perflab.sum_pool(x, window), perflab.sum_pool(x, tuple(window)))


IMAGE, BYTES, SQUARE = np.ones((1, 4, 4, 2), np.float32), np.ones((1, 4, 4, 2), np.uint8), np.ones((4, 4), np.float32)
UNIT = (1.0, 0)


class Cell:
    """Hashed by identity, like a tensor."""

    def __init__(self, values):
        self.values = values

    def __setitem__(self, place, value):
        self.values[place] = value

    def __float__(self):
        return self.values[0]


def tensor(values):
    return pytest.importorskip("torch").tensor(values)


@pytest.mark.parametrize(
    ("holder", "as_clamp"),
    [
        (tensor, lambda held: (0, held)),
        (tensor, lambda held: [0, held[0]]),
        (np.array, lambda held: (0, held[0, ...])),
        (Cell, lambda held: (0, held)),
    ],
)
def test_a_parameter_changed_in_place_gets_no_old_plan(holder, as_clamp):
    held = holder([6.0])
    clamp = as_clamp(held)
    for top in (6.0, 6.0, 3.0, 6.0):
        held[0] = top
        assert (perflab.global_average_pool(IMAGE * 9, clamp=clamp) == top).all()


def test_a_plan_is_for_all_of_its_inputs():
    def pose(*inputs):
        raise LookupError

    first, middle, last, out = (np.ones(4, np.float32) for _ in range(4))
    described = (first.dtype, first.shape, first.strides)
    problem = arrays.Problem(None, (4,), None, None, ())
    arrays._plans.known[(pose, (), 1, *described * 4, True, np.ndarray)] = (lambda *given: None, (), problem)
    assert arrays.apply(pose, (first, middle, last), out, 1, ()) is out
    with pytest.raises(LookupError):
        arrays.apply(pose, (first, middle[:2], last), out, 1, ())
    with pytest.raises(ValueError, match="overlaps"):
        arrays.apply(pose, (first, out[:], last), out, 1, ())


class Metres(np.ndarray):
    unit = "m"


class Modular(np.ndarray):
    def __array_ufunc__(self, *args, **keywords):
        return NotImplemented


@pytest.mark.parametrize(("kind", "lost"), [(np.ma.MaskedArray, "mask"), (Metres, "unit"), (Modular, "arithmetic")])
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (perflab.relu, IMAGE),
        (perflab.global_average_pool, IMAGE),
        (lambda x, **out: perflab.max_pool(x, 2, **out), IMAGE),
        (lambda x, **out: perflab.gemm(SQUARE, x, **out), SQUARE),
        (lambda x, **out: perflab.bnnm(x, BYTES[0, 0], **out), BYTES[0, 0]),
    ],
)
def test_an_array_that_means_more_than_its_values_is_refused(function, x, kind, lost):
    out = function(x, out=function(x))
    for source, destination in ((x.view(kind), None), (list(x.view(kind)), None), (x, out.view(kind))):
        with pytest.raises(ValueError, match=lost):
            function(source, out=destination)


def test_other_kinds_of_array_are_taken(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=(4, 4))
    for x in (SQUARE.view(np.recarray), pytest.importorskip("pandas").DataFrame(SQUARE), list(SQUARE)):
        assert_array_equal(perflab.gemm(x, x, out=mapped), 4 * SQUARE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: perflab.relu(np.ones(3)), "float32, float16, uint8, int8, not float64"),
        (lambda: perflab.relu(BYTES, -1), "0 to 255, not -1"),
        (lambda: perflab.relu(IMAGE, 3), "zero_point"),
        (lambda: perflab.relu(IMAGE, threads=0), "threads must be one whole number from 1"),
        (lambda: perflab.relu(IMAGE, out=[]), "not list"),
        (lambda: perflab.relu(IMAGE, out=BYTES), "out must be a float32 array"),
        (lambda: perflab.relu(IMAGE, out=stored(IMAGE, "read-only")), "read-only"),
        (lambda: perflab.relu(SQUARE[0, 1:], out=SQUARE[0, :-1]), "overlaps"),
        (lambda: perflab.relu(SQUARE, out=SQUARE.T), "overlaps"),
        (lambda: perflab.relu(SQUARE, out=np.ndarray((4, 4), "f4", bytearray(16), 0, (0, 4))), "elements overlap"),
        (lambda: perflab.global_average_pool(SQUARE), "3-D or 4-D"),
        (lambda: perflab.global_average_pool(IMAGE, "hwcn"), "nhwc, nchw"),
        (lambda: perflab.global_average_pool(IMAGE[:, :0]), "at least one position"),
        (lambda: perflab.global_average_pool(IMAGE, clamp=(1, 0)), "above its high bound"),
        (lambda: perflab.global_average_pool(IMAGE, clamp=(np.nan, 0)), "NaN"),
        (lambda: perflab.global_average_pool(BYTES), "needs input_quant"),
        (lambda: perflab.global_average_pool(BYTES, "nhwc", None, (1e-40, 0), UNIT), "positive normal"),
        (lambda: perflab.global_average_pool(BYTES, "nhwc", None, UNIT, (1, 256)), "0 to 255, not 256"),
        (lambda: perflab.sum_pool(BYTES, 2), "float32, float16, not uint8"),
        (lambda: perflab.sum_pool(IMAGE, 7, padding=1), "padded height of 6"),
        (lambda: perflab.max_pool(IMAGE, 2, padding=2), "wholly outside"),
        (lambda: perflab.max_pool(IMAGE, 2, stride=0), "stride must be"),
        (lambda: perflab.max_pool(IMAGE, 1, out=IMAGE), "overlaps"),
        (lambda: perflab.gemm(SQUARE, SQUARE[:3]), r"\(4, 4\) and \(3, 4\)"),
        (lambda: perflab.gemm(SQUARE, SQUARE.astype("f2")), "float32 and float16"),
        (lambda: perflab.gemm(SQUARE, SQUARE, beta=1), "needs out="),
        (lambda: perflab.gemm(SQUARE, SQUARE, out=SQUARE), "overlaps"),
        (lambda: perflab.gemm(BYTES[0, 0], BYTES[0, 0].T), "needs a_quant"),
        (lambda: perflab.bnnm(BYTES[0, 0], BYTES[0, 0], 256), "0 to 255, not 256"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_repeated_call_still_refuses_bad_arrays():
    out = perflab.gemm(SQUARE, SQUARE, out=np.empty_like(SQUARE))
    with pytest.raises(ValueError, match="overlaps"):
        perflab.gemm(SQUARE, SQUARE, out=SQUARE)
    for view in (out.T, np.frombuffer(out, np.float32).reshape(4, 4), np.lib.stride_tricks.as_strided(out)):
        perflab.gemm(SQUARE, view, out=SQUARE.copy())
        with pytest.raises(ValueError, match="overlaps"):
            perflab.gemm(SQUARE, view, out=out[:])
    with pytest.raises(ValueError, match="shapes"):
        perflab.gemm(SQUARE, SQUARE[:3], out=out)
