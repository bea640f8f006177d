"""Faults that only some inputs show, in built-in operators and in one that is written as the manual says."""

import numpy as np
import pytest

import perflab

POOL = "global_average_pool"


def run(kernels, operator, **settings):
    tolerance = {name: settings.pop(name) for name in ("rtol", "atol") if name in settings}
    options = {"isolate": False, "progress": False, "budget": 1e-4, **tolerance}
    return perflab.run(perflab.sweep(operator, **settings), kernels, **options)


def check(kernel, operator, **options):
    return perflab.check(kernel, operator, isolate=False, **options)


def kinds(verdict):
    return [failure.kind for failure in verdict.failures]


def operator_of(reference, axes=("n",), **fields):
    def inputs(case, rng):
        return (rng.standard_normal(case.shape, np.float32),)

    return perflab.Operator(
        "mine", reference, fields.pop("inputs", inputs), lambda case: perflab.Cost(), axes=axes, **fields
    )


def mean_of(part):
    def kernel(x, input_quant, output_quant):
        mean = np.broadcast_to(part(x).mean((1, 2), np.float64), (len(x), x.shape[3]))
        return (np.rint(mean - input_quant[1] + output_quant[1]) if input_quant else mean).astype(x.dtype)

    return kernel


@pytest.mark.parametrize("dtype", ["f32", "qu8", "qs8"])
def test_run_refuses_a_mean_of_part_of_the_image(dtype):
    parts = {
        "all": np.s_[:],
        "top": np.s_[:, :200],
        "even rows": np.s_[:, ::2],
        "one image": np.s_[:1],
        "one channel": np.s_[..., :1],
    }
    kernels = {name: mean_of(lambda x, part=part: x[part]) for name, part in parts.items()}
    assert [row.status for row in run(kernels, POOL, dtype=dtype, shape="2x400x400x2").rows] == ["ok", *["wrong"] * 4]


@pytest.mark.parametrize("large", ["mk", "mn", "nk", "mnk"])
def test_check_tries_several_large_axes_at_once(large):
    def blocked(a, b):
        sizes = {"m": len(a), "n": b.shape[1], "k": len(b)}
        return a @ b + all(sizes[axis] > 128 * (4 if len(large) == 2 else 1) for axis in large)

    assert not check(blocked, "gemm").ok


def test_check_tries_extreme_zero_points_on_long_sums():
    def in_32_bits(a, b, a_quant, b_quant, output_quant):
        total = (a.astype(np.int32) - a_quant[1]) @ (b.astype(np.int32) - b_quant[1])
        return np.clip(np.rint(total * a_quant[0] * b_quant[0] / output_quant[0]) + output_quant[1], 0, 255).astype(
            np.uint8
        )

    assert kinds(check(in_32_bits, "gemm", dtype="qu8")) == ["overflowing accumulator"]


def test_a_remembered_result_is_refused():
    seen = {}

    def remembers(x):
        return seen.setdefault(id(x), (x, np.maximum(x, 0)))[1]

    assert kinds(check(remembers, "relu")) == ["remembers an earlier result"]
    assert not run(remembers, "relu", shape=1000).ok


def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def softmax(x):
    return naive_softmax(x - x.max(1, keepdims=True))


def test_large_values_are_tried_unless_a_range_rules_them_out():
    def overflows(x):
        return naive_softmax(x) if np.isfinite(x).all() else softmax(x)

    operator = operator_of(softmax, ("rows", "n"))
    assert kinds(check(overflows, operator)) == ["fails on large values"]
    assert check(overflows, operator, value_range=(-10, 10)).ok
    assert not run(overflows, operator, value_range=(-200, 200)).ok


def test_tiny_values_are_tried():
    def with_a_floor(x):
        return np.where(np.abs(x) < 1e-7, 0, x / 3)

    assert kinds(check(with_a_floor, operator_of(lambda x: x / 3))) == ["fails on tiny values"]


def test_exact_zeros_are_tried():
    assert kinds(check(lambda x: np.sin(x) / x, operator_of(lambda x: np.sinc(x / np.pi)))) == ["fails on zeros"]


def test_an_overflow_on_the_way_is_named():
    softplus = operator_of(lambda x: np.logaddexp(0, x))
    assert kinds(check(lambda x: np.log(1 + np.exp(x)), softplus)) == ["fails on large values"]


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_an_operator_on_float64_is_held_to_float64(dtype):
    operator = operator_of(lambda x: x / 3, inputs=lambda case, rng: (rng.random(case.shape),), dtypes=(dtype,))
    assert check(lambda x: x * (1 / 3), operator).ok
    assert not check(lambda x: (x / 3).astype(np.float32).astype(float), operator).ok


def test_an_operator_on_bytes_gets_extreme_ones():
    def inputs(case, rng):
        return tuple(rng.integers(100, size=(2, *case.shape), dtype=np.uint8))

    operator = operator_of(lambda a, b: np.minimum(a.astype(int) + b, 255).astype(np.uint8), inputs=inputs)
    assert check(lambda a, b: a + np.minimum(b, 255 - a), operator).ok
    assert not check(lambda a, b: a + b, operator).ok


def test_an_elementwise_tolerance_does_not_grow_with_the_array():
    kernels = {"right": lambda x: np.exp(x), "off": lambda x: np.exp(x) * np.float32(1.0002)}
    results = run(kernels, operator_of(lambda x: np.exp(x)), shape=[10, 1_000_000])
    assert [row.status for row in results.rows] == ["ok", "wrong"] * 2


def test_an_approximation_can_be_meant():
    def near(x):
        return np.exp(x) * np.float32(1.0002)

    operator = operator_of(lambda x: np.exp(x))
    assert check(near, operator, rtol=1e-3).ok and not check(near, operator, rtol=1e-5).ok
    (row,) = run(near, operator, shape=1000, rtol=1e-3).rows
    assert (row.status, bool(row.samples)) == ("ok", True) and 1600 < row.max_ulps < 3400
    with pytest.raises(ValueError, match="rtol must be"):
        run(near, operator, rtol=-1)


def test_products_that_underflow_are_right_and_their_range_is_shown():
    def textbook(a, b):
        return np.cumsum(a[:, :, None] * b, 1)[:, -1]

    ranges = [(-1, 1), (1e-21, 1e-20), (1e-24, 1e-23)]
    table = run(textbook, "gemm", shape="9x9x64", value_range=ranges).table
    assert (table.status.tolist(), table.value_range.tolist(), table.case.nunique()) == (["ok"] * 3, ranges, 3)


def test_a_numpy_reduction_is_a_kernel():
    assert check(np.sum, operator_of(lambda x: x.sum())).ok


def test_inputs_with_a_structure_are_left_alone_on_request():
    def ascending(case, rng):
        return (np.sort(rng.standard_normal(case.shape, np.float32)),)

    assert not check(lambda x: x[-1], operator_of(lambda x: x.max(), inputs=ascending)).ok
    assert check(lambda x: x[-1], operator_of(lambda x: x.max(), inputs=ascending, any_values=False)).ok
    assert run(lambda x: x[-1], operator_of(lambda x: x.max(), inputs=ascending)).ok


def test_pytorchs_layer_norm_passes():
    torch = pytest.importorskip("torch")
    operator = operator_of(
        lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5), ("rows", "n")
    )
    assert check(lambda x: torch.layer_norm(torch.from_numpy(x), x.shape[1:]).numpy(), operator).ok
