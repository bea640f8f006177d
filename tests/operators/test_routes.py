"""The tuned kernels choose among several ways by a problem's shape. Here each way meets its own edges."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import perflab
from perflab.checks.checker import Checker
from perflab.checks.guards import AT_END, Arena
from perflab.checks.problems import problem
from perflab.operators import OPERATORS
from perflab.operators.products import plan
from perflab.operators.products.routes import THIN, THIN_FOR_DOTS, Route

LAYOUTS = OPERATORS["gemm"].layouts


def assert_right(case):
    inputs, out = problem(case)
    inputs = tuple(Arena(0xFF).place(x, AT_END) if x.size else x for x in inputs)  # a read past the end crashes
    kernel = next(each for each in case.operator.kernels if each.name == "tuned")
    outcome = Checker(case, inputs, out).verify(kernel, kernel.prepare(case, inputs, out))
    assert outcome.status == "ok", f"{case}: {outcome.message}"


def can_take(route, layout, m, n):
    rows, lies_along_k = (n, layout[0] == "n") if route.is_swapped else (m, layout[1] == "t")
    return not route.is_thin or rows <= (THIN_FOR_DOTS if lies_along_k else THIN)


@pytest.mark.parametrize("dtype", OPERATORS["gemm"].dtypes)
@pytest.mark.parametrize("route", [Route(*each) for each in itertools.product([False, True], repeat=2)], ids=str)
def test_every_route_gives_the_product(route, dtype, monkeypatch):
    monkeypatch.setattr(plan, "cheapest_route", lambda *_: route)
    blend = {"alpha": 2, "beta": -0.5} if dtype.startswith("f") else {}
    shapes = [(1, 130, 49), (2, 70, 5), (3, 17, 131), (7, 99, 20), (16, 65, 9), (21, 66, 70), (29, 7, 23)]
    for (few, many, k), layout in itertools.product(shapes, LAYOUTS):
        m, n = (many, few) if route.is_swapped else (few, many)
        if can_take(route, layout, m, n):
            assert_right(OPERATORS["gemm"].case(dtype, layout, (m, n, k), **(blend if k > 50 else {})))


@pytest.mark.parametrize("route", [Route(True, False), Route(True, True)], ids=str)
@pytest.mark.parametrize("n", [2, 5, 19])
def test_a_turned_output_leaves_gaps_alone_and_keeps_infinity(route, n, monkeypatch):
    monkeypatch.setattr(plan, "cheapest_route", lambda *_: route)
    monkeypatch.setattr(perflab.operators.arrays._plans, "known", {})
    a, b, wider = np.ones((37, 21), np.float32), np.ones((21, n), np.float32), np.full((37, n + 1), 7, np.float32)
    b[-1, 0] = np.inf
    perflab.gemm(a, b, out=wider[:, :n])
    assert_array_equal(wider, np.broadcast_to([np.inf, *[21] * (n - 1), 7], wider.shape))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("step", [1, -1, 0])
def test_rows_of_bytes_are_read_where_they_lie_and_no_further(dtype, step):
    rng, quant = np.random.default_rng(0), {"a_quant": (1, 3), "b_quant": (1, 0), "output_quant": (1, 0)}
    a = Arena(0xFF).place(rng.integers(3, 6, (61, 23), dtype), AT_END)
    a, b = a[::step] if step else np.broadcast_to(a[-1], a.shape), rng.integers(0, 3, (23, 13), dtype)
    assert_array_equal(perflab.gemm(a, b, **quant), (a - 3).astype(int) @ b)


@pytest.mark.parametrize("dtype", OPERATORS["global_average_pool"].dtypes)
def test_planes_of_every_size(dtype):
    for positions, planes in itertools.product([2, 3, 4, 5, 8, 9, 16, 17, 64, 65, 513, 1100], [1, 5, 37]):
        assert_right(OPERATORS["global_average_pool"].case(dtype, "nchw", (2, 1, positions, planes)))


@pytest.mark.parametrize("shape", [(1, 49, 1000), (2, 7, 4112), (1, 170, 4097), (1, 4000, 3)])
def test_where_an_image_lies_changes_no_bit_of_its_means(shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    expected, room = perflab.global_average_pool(x), np.empty(x.size + 16, np.float32)
    assert_allclose(expected, x.mean(axis=1, dtype=float), rtol=1e-6)
    for offset in range(16):
        moved, wider = room[offset:][: x.size].reshape(shape), np.zeros((len(x), shape[2] + 16), np.float32)
        moved[...] = x
        perflab.global_average_pool(moved, out=wider[:, :-16])
        assert_array_equal(wider, np.pad(expected, [(0, 0), (0, 16)]))


@pytest.mark.parametrize(("dtype", "extreme"), [(np.uint8, 255), (np.int8, -128), (np.int8, 127)])
@pytest.mark.parametrize("shape", [(1, 256, 600), (1, 257, 600), (1, 256 * 102 - 1, 5), (1, 256 * 102 + 1, 5)])
def test_sums_in_16_bits_do_not_overflow(dtype, extreme, shape):
    means = perflab.global_average_pool(np.full(shape, extreme, dtype), input_quant=(1, 0), output_quant=(1, 0))
    assert (means == extreme).all()


@pytest.mark.parametrize(("name", "dtype"), [("average_pool", "f32"), ("average_pool", "f16"), ("max_pool", "qs8")])
@pytest.mark.parametrize(
    ("layout", "shape", "params"),
    [
        ("nchw", (3, 9, 5, 43), {"window": 2}),  # several rows to a vector, several images to a band
        ("nchw", (1, 11, 7, 5), {"window": 3, "stride": 2, "padding": 1}),
        ("nchw", (1, 6, 16, 9), {"window": 2, "stride": 2, "padding": 1}),  # a row that fills its vector
        ("nchw", (1, 3, 9, 6), {"window": (1, 301), "padding": (0, 260), "stride": (1, 30)}),  # past a byte's lanes
        ("nchw", (2, 19, 67, 9), {"window": 2}),  # lines without gaps
        ("nhwc", (1, 9, 13, 50), {"window": 3, "stride": 2, "padding": 1}),  # several pixels at once
        ("nhwc", (1, 11, 12, 531), {"window": (4, 5), "stride": 4}),  # past the taps that have loads of their own
        ("nhwc", (1, 5, 700, 3), {"window": 3, "padding": 2}),  # one long run
        ("nchw", (1, 2, 40_100, 1), {"window": 2, "stride": (1, 2), "dilation": (1, 40_000)}),  # too wide for a line
    ],
)
def test_every_way_to_pool_windows(name, dtype, layout, shape, params):
    assert_right(OPERATORS[name].case(dtype, layout, shape, **params))


@pytest.mark.parametrize(("name", "shape"), [("gemm", (5, 0, 8)), ("gemm", (0, 5, 8)), ("sum_pool", (1, 8, 8, 0))])
def test_nothing_to_compute(name, shape):
    assert_right(OPERATORS[name].case("f16", shape=shape))
