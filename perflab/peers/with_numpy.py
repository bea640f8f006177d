"""NumPy's variants."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from perflab.model import Arrays, Case
from perflab.peers import array_steps
from perflab.peers.array_steps import Steps
from perflab.peers.settings import extremes, spatial_axes
from perflab.peers.variants import Library, aligned, need

MINUS_INFINITY_BITS = -1024  # f16 as int16: every other negative number is below this, and every NaN above


@cache
def blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


NUMPY = Library("numpy", "", lambda threads: blas().limit(limits=threads), widens_bytes=True)
recorded = partial(array_steps.recorded, partial(Steps, np, np.asarray, partial(np.copyto, casting="unsafe")))


@recorded
def maximum_with_scalar(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    need(case.dtype != "f16")
    steps.add("maximum", inputs[0], out.dtype.type(case.params.get("zero_point", 0)), out=out)


@recorded
def maximum_with_array(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    """NumPy's vector loop for `maximum` needs two arrays. One short row of zeros, repeated, stays in cache."""
    need(case.dtype != "f16" and inputs[0].flags.c_contiguous and out.flags.c_contiguous)
    zeros = aligned(np.full(min(out.size, 8192), case.params.get("zero_point", 0), out.dtype))
    whole = out.size - out.size % zeros.size
    steps.add("maximum", inputs[0][:whole].reshape(-1, zeros.size), zeros, out=out[:whole].reshape(-1, zeros.size))
    if whole < out.size:
        steps.add("maximum", inputs[0][whole:], zeros[: out.size - whole], out=out[whole:])


@recorded
def clip_both_sides(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    """With two scalar bounds `clip` has a loop of its own. With one it calls `maximum`."""
    need(case.dtype != "f16")
    bounds = map(out.dtype.type, (case.params.get("zero_point", 0), extremes(case)[1]))
    steps.add(np.ndarray.clip, inputs[0], *bounds, out=out)


@recorded
def mask_the_bits(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    """NumPy has no vector loops for f16, but it does for int16."""
    need(case.dtype == "f16")
    bits, keep = inputs[0].view(np.int16), aligned(np.zeros(out.shape, bool))
    steps.add("greater", bits, MINUS_INFINITY_BITS, out=keep)
    steps.add("multiply", bits, keep.view(np.int8), out=out.view(np.int16))


@recorded
def einsum_then_scale(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    need(case.dtype == "f32")
    steps.add("einsum", inputs[0], range(4), [axis for axis in range(4) if axis not in spatial_axes(case)], out=out)
    array_steps.sums_to_means(steps, case, out, out)


@recorded
def dot(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    """It costs less to call than `matmul`, but clears its output first."""
    need(out.flags.c_contiguous)
    array_steps.f32_product(steps, case, inputs, out, "dot")


RELU = NUMPY.kernel(maximum_with_array, maximum_with_scalar, clip_both_sides, mask_the_bits)
GLOBAL_AVERAGE_POOL = NUMPY.kernel(
    recorded(array_steps.product_with_ones), recorded(array_steps.sum_then_scale), einsum_then_scale
)
POOL = NUMPY.kernel(recorded(array_steps.shifted_slices))
GEMM = NUMPY.kernel(recorded(array_steps.f32_product), dot, recorded(array_steps.product_with_transposed_weights))
# An output is held as both f32 and f64.
BNNM = replace(NUMPY.kernel(recorded(array_steps.exact_bnnm)), scratch=lambda case: 12 * case.cost.working_set_bytes)
