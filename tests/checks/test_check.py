"""What `check` reports, and a user's own operator."""

import ctypes

import numpy as np
import pytest

import perflab


def drops_the_tail(x, out):
    whole = x.size // 64 * 64
    out[:whole] = np.maximum(x[:whole], 0)


def test_the_report_has_the_smallest_case_and_a_telling_picture():
    drops_the_tail.__name__ = "<b>mine"
    verdict = perflab.check(drops_the_tail, "relu", isolate=False)
    (failure,) = verdict.failures
    assert (failure.kind, failure.case) == ("dropped tail", "relu f32 1")
    assert "." * 32 + "X" in repr(verdict)
    assert "<b>mine" not in verdict._repr_html_() and "&lt;b&gt;mine" in verdict._repr_html_()
    with pytest.raises(AssertionError, match="dropped tail"):
        verdict.raise_for_failures()


def test_truncation_is_not_blamed_for_larger_errors():
    def neither_rounds_nor_clips(a, b, a_offset, b_offset, c_offset, c_mult):
        total = (a.astype(np.int64) - a_offset) @ (b.astype(np.int64) - b_offset).T
        return ((total + c_offset) * c_mult >> 21).astype(np.uint8)

    failures = perflab.check(neither_rounds_nor_clips, "bnnm", isolate=False).failures
    assert any(failure.kind != "truncation for rounding" for failure in failures)


def crashes(x, out):
    out[:] = np.maximum(x, 0) + (ctypes.string_at(0)[0] if x.size > 20 else 0)


def hangs(x, out):
    while x.size > 20:
        pass
    np.maximum(x, 0, out=out)


@pytest.mark.parametrize(("kernel", "kind"), [(crashes, "crashed"), (hangs, "timeout")])
def test_a_crash_or_a_hang_is_a_failure_with_its_case(kernel, kind):
    (failure,) = perflab.check(kernel, "relu", timeout=1).failures
    assert (failure.kind, failure.case) == (kind, "relu f32 21")


def test_a_kernel_that_skips_everything_has_not_passed():
    verdict = perflab.check(lambda x, out: None, "sum_pool", isolate=False)
    assert not verdict.ok and "takes no `window`" in repr(verdict)


def test_shapes_and_parameters_can_be_fixed():
    def two_by_two(x, window):
        return x[:, :-1, :-1] + x[:, 1:, :-1] + x[:, :-1, 1:] + x[:, 1:, 1:]

    assert perflab.check(two_by_two, "sum_pool", window=2, shape=[(1, 4, 5, 3)], isolate=False).ok
    assert not perflab.check(two_by_two, "sum_pool", isolate=False).ok


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"dtype": "f64"}, "f32"), ({"window": 3}, "window"), ({"shape": 10**10}, "up to"), ({"threads": 0}, "threads")],
)
def test_bad_input_is_refused(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        perflab.check("tuned", "relu", **options)


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def operator_of(reference, dtype="f32"):
    def inputs(case, rng):
        return (rng.standard_normal(case.shape).astype(perflab.model.DTYPES[case.dtype]),)

    return perflab.Operator("mine", reference, inputs, lambda case: perflab.Cost(), axes=("rows", "n"), dtypes=(dtype,))


def sequential_softmax(x):
    powers = np.exp(x.astype(np.float32) - x.max(axis=1, keepdims=True))
    return (powers / np.cumsum(powers, 1)[:, -1:]).astype(x.dtype)


def normalised(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-3)


@pytest.mark.parametrize(
    ("reference", "kernel", "dtype", "ok"),
    [
        (softmax, sequential_softmax, "f32", True),
        (softmax, sequential_softmax, "f16", True),
        (softmax, lambda x: softmax(x.T).T, "f32", False),
        (softmax, lambda x: softmax(x) * np.float32(1.001), "f32", False),
        (normalised, normalised, "f32", True),
        (lambda x: x.sum(1), lambda x: np.cumsum(x, 1)[:, -1], "f32", True),
        (lambda x: x.sum(1), lambda x: x[:, :65_538].sum(1), "f32", False),
        (lambda x: x.sum(), lambda x: float(x.sum()), "f32", True),
        (lambda x: x.argmax(1), lambda x: x.argmax(1), "f32", True),
        (lambda x: x > 0, lambda x: x > 0, "f32", True),
        (lambda x: x > 0, lambda x: x > 0.1, "f32", False),
    ],
)
def test_an_operator_needs_only_a_reference_inputs_and_a_cost(reference, kernel, dtype, ok):
    verdict = perflab.check(kernel, operator_of(reference, dtype), isolate=False)
    assert verdict.ok == ok, verdict


def test_a_broken_reference_is_not_blamed_on_the_kernel():
    with pytest.raises(RuntimeError, match="the reference failed"):
        perflab.check(softmax, operator_of(lambda x: x.missing), isolate=False)


@pytest.mark.parametrize(("kernel", "name"), [(lambda x, y: None, "y"), (lambda out, x: None, "x")])
def test_a_misnamed_or_misplaced_output_is_explained(kernel, name):
    (failure,) = perflab.check(kernel, "relu", isolate=False).failures
    assert f"nothing to pass as `{name}`" in failure.message and "named `out`" in failure.message


def test_a_skipped_column_is_blamed_on_the_operand_that_it_belongs_to():
    def short(a, b, out):
        np.matmul(a, b, out=out)
        out[:, -1] = 0

    (failure,) = perflab.check(short, "gemm", shape=(5, 7, 9), isolate=False).failures
    assert failure.evidence.endswith("input 1 at [:, -1]")
