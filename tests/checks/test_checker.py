"""The check that precedes every timing."""

import tracemalloc

import numpy as np
import pytest

import perflab
from perflab.checks.checker import Checker
from perflab.checks.problems import problem
from perflab.model import Call, Kernel, StandIn


def verify(function, case, peer=False):
    inputs, out = problem(case)
    before = [each.copy() for each in inputs]
    kernel = Kernel(**{**vars(Kernel.of(function)), "peer": peer})
    outcome = Checker(case, inputs, out).verify(kernel, kernel.prepare(case, inputs, out))
    assert all(map(np.array_equal, inputs, before))
    return outcome


def case_of(operator, dtype, shape, **params):
    return perflab.sweep(operator, dtype=dtype, shape=[shape], **params)[0]


def test_a_wrong_element_in_a_later_piece_is_located():
    def spoiled(x, out):
        np.maximum(x, 0, out=out)
        out[2_500_000] = -1

    case = case_of("relu", "f32", 3_000_000)
    expected = max(problem(case)[0][0][2_500_000], 0)
    outcome = verify(spoiled, case)
    assert outcome.status == "wrong"
    assert outcome.message == f"at [2500000]: expected {expected:.9g}, got -1, tolerance 0 (1 of 3,000,000 beyond it)"


def test_a_large_output_is_never_all_in_float64():
    case = case_of("relu", "qu8", 30_000_000)
    tracemalloc.start()
    inputs, out = problem(case)
    kernel = Kernel.of(lambda x, out: np.maximum(x, 0, out=out))
    outcome = Checker(case, inputs, out).verify(kernel, kernel.prepare(case, inputs, out))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome.status == "ok" and peak < 5 * out.size  # the input, its copy, the output and a piece


def test_one_kernel_cannot_pass_on_the_output_of_the_one_before():
    case = case_of("relu", "f32", 100)
    inputs, out = problem(case)
    checker = Checker(case, inputs, out)
    kernels = [Kernel.of(lambda x, out: np.maximum(x, 0, out=out)), Kernel.of(lambda x, out: None)]
    assert [checker.verify(each, each.prepare(case, inputs, out)).status for each in kernels] == ["ok", "wrong"]


def test_a_changed_input_is_reported_and_undone():
    assert "changed input 0" in verify(lambda x: np.maximum(x, 0, out=x), case_of("relu", "f32", 100_000)).message


def sums_in_f16(x):
    return np.cumsum(x.reshape(1, -1, x.shape[3]), 1)[:, -1] / np.float16(169)


@pytest.mark.parametrize(
    ("function", "peer", "status"),
    [(sums_in_f16, True, "inexact"), (sums_in_f16, False, "inexact"), (lambda x: x[:, 0, 0], True, "wrong")],
)
def test_a_kernel_may_be_inexact_but_only_by_rounding(function, peer, status):
    outcome = verify(function, case_of("global_average_pool", "f16", (1, 13, 13, 100)), peer)
    assert outcome.status == status and outcome.max_error > 1e-3


@pytest.mark.parametrize(("divisor", "status"), [(16, "ok"), (1, "wrong")])
def test_a_stand_in_is_held_to_its_own_definition(divisor, status):
    summing, averaging = (case_of(name, "f32", (1, 4, 4, 3), window=4) for name in ("sum_pool", "average_pool"))

    def prepare(case, inputs, out):
        total = inputs[0].sum((1, 2), keepdims=True)
        return Call(lambda: total / divisor, returns=True, stand_in=StandIn("average", averaging, inputs))

    assert verify(Kernel("library", prepare), summing, peer=True).status == status


def test_parameters_that_squash_the_output_do_not_hide_a_fault():
    case = case_of("bnnm", "qu8", (4, 4, 8), a_offset=1, b_offset=1, c_offset=1, c_mult=1)
    outcome = verify(lambda a, b, out, a_offset, b_offset, c_offset, c_mult: out.fill(0), case)
    assert outcome.status == "wrong" and outcome.message.startswith("with a_offset=")


@pytest.mark.parametrize(("dropped", "status"), [(0, "ok"), (1, "wrong")])
def test_a_long_sum_does_not_hide_a_missing_term(dropped, status):
    def mean(x):
        return np.cumsum(x.reshape(1, -1, 4)[:, dropped:], 1)[:, -1] / np.float32(224 * 224)

    assert verify(mean, case_of("global_average_pool", "f32", (1, 224, 224, 4))).status == status


@pytest.mark.parametrize(("factor", "status"), [(1, "ok"), (0, "wrong")])
def test_the_old_output_counts_with_beta(factor, status):
    def product(a, b, out, beta):
        out[:] = a @ b + factor * beta * out

    assert verify(product, case_of("gemm", "f32", (5, 6, 7), beta=0.5)).status == status


def test_a_large_products_reference_is_not_kept_whole():
    case = perflab.sweep("gemm", dtype="qu8", shape=(5000, 5000, 64))[0]
    inputs, out = problem(case)
    out[...] = 0
    judge = Checker(case, inputs, out).judge
    tracemalloc.start()
    try:
        assert judge(out).status == "wrong"
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * out.size  # half of one float64 copy


@pytest.mark.parametrize("dtype", ["f32", "qs8"])
def test_an_element_that_still_holds_poison_is_said_to(dtype):
    def short(x, out):
        out[:-1] = np.maximum(x[:-1], 0)

    case = perflab.sweep("relu", dtype=dtype, shape=100)[0]
    assert "may be unwritten" in verify(short, case).message
    assert "may be unwritten" not in verify(lambda x: x, case).message
