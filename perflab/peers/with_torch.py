"""PyTorch's variants. Tensors share our buffers, except quantised ones, which own theirs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from perflab.model import Arrays, Call, Case, StandIn
from perflab.peers import array_steps
from perflab.peers.array_steps import Steps
from perflab.peers.separable import separable, whole
from perflab.peers.settings import (
    Geometry,
    Quant,
    flipped,
    geometry,
    is_packed,
    is_quantised,
    quants,
    scalings,
    spatial_axes,
)
from perflab.peers.variants import Lazy, Library, aligned, need, need_dense
from perflab.peers.with_numpy import MINUS_INFINITY_BITS

torch = Lazy("torch")
TORCH = Library("torch", "torch", lambda threads: torch.set_num_threads(threads), widens_bytes=True)


def tensor(array: np.ndarray) -> Any:
    need(min(array.strides, default=0) >= 0, "takes no reversed arrays")
    if array.flags.c_contiguous:  # give an axis of length 1 its usual stride: `_int_mm` misreads any other
        array = array.reshape(-1).reshape(array.shape)
    return torch.from_numpy(array)


def quantised(array: np.ndarray, quant: Quant) -> Any:
    return torch._make_per_tensor_quantized_tensor(tensor(array), *quant)


def as_nchw(case: Case, array: np.ndarray) -> np.ndarray:
    """PyTorch calls nhwc memory behind nchw axes `channels_last`."""
    return array.transpose(0, 3, 1, 2) if case.layout == "nhwc" else array


def returning(
    function: Callable[..., Any], *args: Any, restore: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Call:
    """For functions without `out=`. They allocate their result in the timed call, as they would for any user."""

    def fetch() -> np.ndarray:
        result = function(*args)
        return restore((result.int_repr() if result.is_quantized else result).numpy())

    return Call(function, args, fetch=fetch)


def returning_image(case: Case, function: Callable[..., Any], *args: Any) -> Call:
    return returning(function, *args, restore=lambda y: y.transpose(0, 2, 3, 1) if case.layout == "nhwc" else y)


def chained(function: Callable[..., Any], x: Any, settings: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    """A function and its arguments, which apply `function` to `x` with one or two settings in turn."""
    if len(settings) == 1:
        return function, x, *settings[0]
    first, second = settings
    return (lambda: function(function(x, *first), *second),)


def has_onednn(case: Case) -> bool:
    return torch.backends.mkldnn.is_available() and (
        case.dtype != "f16" or torch.ops.mkldnn._is_mkldnn_fp16_supported()
    )


recorded = partial(array_steps.recorded, lambda: Steps(torch, tensor, torch.Tensor.copy_))


@recorded
def threshold_the_bits(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    need(case.dtype == "f16")
    steps.add("threshold", inputs[0].view(np.int16), MINUS_INFINITY_BITS, 0, out=out.view(np.int16))


@recorded
def mean(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    need(not is_quantised(case))
    steps.add("mean", inputs[0], spatial_axes(case), out=out)
    steps.finish(case, out, out)


@recorded
def whole_image_window(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    need(not is_quantised(case) and case.layout == "nhwc" and out.flags.c_contiguous)
    steps.add(torch._C._nn.avg_pool2d, as_nchw(case, inputs[0]), case.shape[1:3], out=as_nchw(case, out[:, None, None]))
    steps.finish(case, out, out)


def quantised_mean(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    """PyTorch's 8-bit pooling keeps the input's scale, so it applies only where the output has the same."""
    need(is_quantised(case) and len(set(quants(case))) == 1 and "clamp" not in case.params)
    need_dense(inputs[0], out)
    x = quantised(as_nchw(case, inputs[0]), quants(case)[0])
    return returning(torch._adaptive_avg_pool2d, x, (1, 1), restore=lambda y: y.reshape(out.shape))


def own_pooling(case: Case, inputs: Arrays, out: np.ndarray, passes: Sequence[Geometry]) -> Call:
    window, _, dilation, padding = geometry(case)
    need(all(2 * pad <= size for pad, size in zip(padding, window, strict=True)))
    x = as_nchw(case, inputs[0])
    if case.operator.name == "max_pool":
        image = quantised(x, (1.0, 0)) if is_quantised(case) else tensor(x)
        settings = [(each.window, each.stride, each.padding, each.dilation) for each in passes]
        return returning_image(case, *chained(torch.max_pool2d, image, settings))
    need(dilation == (1, 1))
    divisor = 1 if case.operator.name == "sum_pool" else None
    averages = [(each.window, each.stride, each.padding, False, False, divisor) for each in passes]
    if len(passes) > 1:
        return returning_image(case, *chained(torch._C._nn.avg_pool2d, tensor(x), averages))
    return Call(partial(torch._C._nn.avg_pool2d, out=tensor(as_nchw(case, out))), (tensor(x), *averages[0]))


def depthwise_convolution(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    window, stride, dilation, padding = geometry(case)
    is_sum = case.operator.name == "sum_pool"
    need(is_sum or (case.operator.name == "average_pool" and padding == (0, 0)))
    need(case.dtype == "f32")
    channels = case.shape[3]
    weights = tensor(np.full((channels, 1, *window), 1 if is_sum else 1 / np.prod(window), out.dtype))
    x = tensor(as_nchw(case, inputs[0]))
    return returning_image(case, torch.conv2d, x, weights, None, stride, padding, dilation, channels)


def addmm(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    need(case.dtype == "f32" or (case.dtype == "f16" and (has_onednn(case) or case.shape[0] == 1)))
    alpha, beta = scalings(case)
    if (alpha, beta) == (1, 0):
        return Call(partial(torch.mm, out=tensor(out)), tuple(map(tensor, inputs)))
    return Call(partial(tensor(out).addmm_, alpha=alpha, beta=beta), tuple(map(tensor, inputs)))


def onednn_linear(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    """What `torch.compile` calls. `mm` uses MKL, which is slower on some CPUs."""
    need(not is_quantised(case) and scalings(case) == (1, 0) and has_onednn(case))
    a, weights = tensor(inputs[0]), tensor(inputs[1].T)
    if is_packed(case):
        weights = torch.ops.mkldnn._reorder_linear_weight(weights.contiguous(), len(a))
    return returning(torch.ops.mkldnn._linear_pointwise.default, a, weights, None, "none", [], "")


def unsigned_by_signed(case: Case, inputs: Arrays) -> tuple[np.ndarray, np.ndarray, list[Quant]]:
    """PyTorch's packed products are uint8 x int8. Flipping the weights' top bit is part of packing them."""
    need(is_quantised(case) and is_packed(case) and scalings(case) == (1, 0) and case.layout[0] == "n")
    a, b = inputs
    shifts = (0, -128, 0) if case.dtype == "qu8" else (128, 0, 128)
    moved = [(scale, zero + shift) for (scale, zero), shift in zip(quants(case), shifts, strict=True)]
    a, b = (a, flipped(b)) if case.dtype == "qu8" else (flipped(a), b)
    return a, np.ascontiguousarray(b.T), moved


def unsigned_product(case: Case, inputs: Arrays, function: Callable[..., Any], *args: Any) -> Call:
    if case.dtype == "qu8":
        return returning(function, *args)
    fetch = returning(function, *args, restore=flipped).fetch
    return Call(function, args, fetch=fetch, stand_in=StandIn("uint8 activations", case, inputs))


def fbgemm_linear(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    need(torch.backends.quantized.engine != "none")
    a, weights, (a_quant, b_quant, output_quant) = unsigned_by_signed(case, inputs)
    packed = torch.ops.quantized.linear_prepack(quantised(weights, b_quant))
    return unsigned_product(
        case, inputs, torch.ops.quantized.linear.default, quantised(a, a_quant), packed, *output_quant
    )


def onednn_qlinear(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    a, weights, (a_quant, (b_scale, b_zero), output_quant) = unsigned_by_signed(case, inputs)
    need(b_zero == 0 and has_onednn(case))
    packed = torch.ops.onednn.qlinear_prepack(tensor(weights), a.shape)
    args = (tensor(a), *a_quant, packed, torch.tensor([b_scale]), torch.tensor([0]), None, *output_quant)
    return unsigned_product(case, inputs, torch.ops.onednn.qlinear_pointwise.default, *args, None, "none", [], "")


@recorded
def int8_product(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    """`_int_mm` multiplies int8 and knows no zero points, so sums of rows and columns correct for them."""
    need(is_quantised(case) and not scalings(case)[1] and case.shape[2] * 255**2 < 2**31)
    need(torch.cpu.get_capabilities().get("avx512_vnni"))  # elsewhere it is three plain loops
    (a_scale, a_zero), (b_scale, b_zero), (output_scale, output_zero) = quants(case)
    a, b = inputs
    if case.dtype == "qu8":
        a, b = (aligned(np.zeros_like(array, np.int8)) for array in inputs)
        a_zero, b_zero = a_zero - 128, b_zero - 128
        for source, signed in zip(inputs, (a, b), strict=True):
            steps.add("bitwise_xor", source.view(np.int8), -128, out=signed)
    (m, n, k), product = case.shape, aligned(np.zeros(out.shape, np.int32))
    steps.add("_int_mm", a, b, out=product)
    if a_zero:
        steps.add("_int_mm", np.ones((1, k), np.int8), b, out=(column_sums := np.zeros((1, n), np.int32)))
        steps.add("subtract", column_sums, k * b_zero, out=column_sums)
        steps.add("subtract", product, column_sums, alpha=a_zero, out=product)
    if b_zero:
        steps.add("_int_mm", a, np.ones((k, 1), np.int8), out=(row_sums := np.zeros((m, 1), np.int32)))
        steps.add("subtract", product, row_sums, alpha=b_zero, out=product)
    steps.finish(case, steps.as_f32(product), out, scalings(case)[0] * a_scale * b_scale / output_scale, output_zero)


RELU = TORCH.kernel(recorded(array_steps.clip_below), threshold_the_bits)
GLOBAL_AVERAGE_POOL = TORCH.kernel(
    mean,
    whole_image_window,
    quantised_mean,
    recorded(array_steps.product_with_ones),
    recorded(array_steps.sum_then_scale),
)
POOL = TORCH.kernel(
    whole(own_pooling), separable(own_pooling), depthwise_convolution, recorded(array_steps.shifted_slices)
)
GEMM = TORCH.kernel(
    addmm,
    onednn_linear,
    fbgemm_linear,
    onednn_qlinear,
    int8_product,
    recorded(array_steps.f32_product),
    recorded(array_steps.product_with_transposed_weights),
)
