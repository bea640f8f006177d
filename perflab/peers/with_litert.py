"""LiteRT's variants. It hands what it can to XNNPACK."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from perflab.model import Arrays, Call, Case
from perflab.peers.litert_model import ABSENT, Model, schema
from perflab.peers.separable import separable, whole
from perflab.peers.settings import (
    Geometry,
    Quant,
    extremes,
    geometry,
    is_packed,
    is_quantised,
    quants,
    scalings,
    spatial_axes,
    stored,
)
from perflab.peers.variants import Library, need

LITERT = Library("litert", "ai_edge_litert", owns_buffers=True)


def relu(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    model, quant = Model(case.threads), (1.0, case.params.get("zero_point", 0))
    model.node("RELU", [model.feed(inputs[0], quant)], model.tensor(out.shape, out.dtype, quant))
    return model.call(out)


def maximum(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    model, zero = Model(case.threads), np.array([case.params.get("zero_point", 0)], out.dtype)
    model.node("MAXIMUM", [model.feed(inputs[0]), model.constant(zero)], model.tensor(out.shape, out.dtype))
    return model.call(out)


def clamped_call(case: Case, model: Model, result: int, out: np.ndarray) -> Call:
    if "clamp" in case.params:
        quant, shape = quants(case)[-1], model.graph.tensors[result].shape
        bounds = np.clip(case.params["clamp"], *extremes(case)).astype(out.dtype)[:, None]
        for operator, bound in zip(("MAXIMUM", "MINIMUM"), bounds, strict=True):
            result = model.node(operator, [result, model.constant(bound, quant)], model.tensor(shape, out.dtype, quant))
    return model.call(out)


def mean(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    model, (input_quant, output_quant) = Model(case.threads), quants(case)
    operands = [model.feed(inputs[0], input_quant), model.constant(np.array(spatial_axes(case), np.int32))]
    result = model.node("MEAN", operands, model.tensor(out.shape, out.dtype, output_quant), "ReducerOptions")
    return clamped_call(case, model, result, out)


def whole_image_window(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    need(case.layout == "nhwc" and not is_quantised(case))
    model, (_, height, width, _) = Model(case.threads), case.shape
    options = {
        "padding": schema.Padding.VALID,
        "strideH": 1,
        "strideW": 1,
        "filterHeight": height,
        "filterWidth": width,
    }
    result = model.tensor(out[:, None, None].shape, out.dtype)
    model.node("AVERAGE_POOL_2D", [model.feed(inputs[0])], result, "Pool2DOptions", **options)
    return clamped_call(case, model, result, out)


def windowed(
    case: Case,
    inputs: Arrays,
    out: np.ndarray,
    passes: Sequence[Geometry],
    fill: float | None,
    add_node: Callable[..., None],
) -> Call:
    """LiteRT's windows take nhwc, and either no padding or the one that it calls SAME. Anything else is more nodes."""
    model, (images, *size, channels) = Model(case.threads), case.shape
    image = model.feed(inputs[0])
    if case.layout == "nchw":
        image = model.transposed(image, (0, 2, 3, 1), out.dtype)
    for each in passes:
        window, stride, dilation, padding = map(np.array, each)
        extent = (window - 1) * dilation + 1
        pooled = (size + 2 * padding - extent) // stride + 1
        overhang = np.maximum((pooled - 1) * stride + extent - size, 0)
        same = padding.any() and all(pooled == -(-np.array(size) // stride)) and all(overhang // 2 == padding)
        if padding.any() and not same:
            need(fill is not None, "has only the padding that it calls SAME")
            value = [model.constant(np.array(fill, out.dtype))] if fill else []
            margins = model.constant(np.array([(0, 0), *zip(padding, padding, strict=True), (0, 0)], np.int32))
            padded = model.tensor((images, *(size + 2 * padding), channels), out.dtype)
            image = model.node("PADV2" if value else "PAD", [image, margins, *value], padded)
        size = pooled.tolist()
        result = model.tensor((images, *size, channels), out.dtype)
        mode = schema.Padding.SAME if same else schema.Padding.VALID
        add_node(model, each, image, result, padding=mode, strideH=each.stride[0], strideW=each.stride[1])
        image = result
    if case.layout == "nchw":
        model.transposed(image, (0, 3, 1, 2), out.dtype)
    return model.call(out)


def own_pooling(case: Case, inputs: Arrays, out: np.ndarray, passes: Sequence[Geometry]) -> Call:
    need(geometry(case).dilation == (1, 1), "has no dilated pooling")
    operator, fill = (
        ("MAX_POOL_2D", extremes(case)[0]) if case.operator.name == "max_pool" else ("AVERAGE_POOL_2D", None)
    )

    def pool(model: Model, each: Geometry, image: int, result: int, **options: Any) -> None:
        height, width = each.window
        model.node(operator, [image], result, "Pool2DOptions", filterHeight=height, filterWidth=width, **options)

    return windowed(case, inputs, out, passes, fill, pool)


def depthwise_convolution(case: Case, inputs: Arrays, out: np.ndarray, passes: Sequence[Geometry]) -> Call:
    is_sum, channels = case.operator.name == "sum_pool", case.shape[3]
    need(is_sum or (case.operator.name == "average_pool" and geometry(case).padding == (0, 0)))

    def convolve(model: Model, each: Geometry, image: int, result: int, **options: Any) -> None:
        weights = np.full((1, *each.window, channels), 1 if is_sum else 1 / np.prod(each.window), out.dtype)
        operands = [image, model.constant(weights), model.constant(np.zeros(channels, out.dtype))]
        options |= {"depthMultiplier": 1, "dilationHFactor": each.dilation[0], "dilationWFactor": each.dilation[1]}
        model.node("DEPTHWISE_CONV_2D", operands, result, "DepthwiseConv2DOptions", **options)

    return windowed(case, inputs, out, passes, 0, convolve)


def fully_connected(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    need(scalings(case) == (1, 0), "has no alpha or beta")
    model, (a, b), (a_quant, b_quant, output_quant) = Model(case.threads), inputs, quants(case)
    need(case.dtype != "qs8" or b_quant[1] == 0, "needs int8 weights to have a zero point of 0")

    def along_k(array: np.ndarray, quant: Quant) -> int:
        if array.flags.c_contiguous:
            return model.feed(array, quant)
        return model.transposed(model.feed(array.T, quant), (1, 0), array.dtype, quant)

    operands = [along_k(a, a_quant), (model.constant if is_packed(case) else along_k)(b.T, b_quant), ABSENT]
    model.node("FULLY_CONNECTED", operands, model.tensor(out.shape, out.dtype, output_quant), "FullyConnectedOptions")
    return model.call(out)


def batch_matmul(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    need(scalings(case) == (1, 0) and case.dtype != "qu8")
    model, (a, b), (a_quant, b_quant, output_quant) = Model(case.threads), stored(case, *inputs), quants(case)
    operands = [model.feed(a, a_quant), (model.constant if is_packed(case) else model.feed)(b, b_quant)]
    transposes = {"adjX": case.layout[0] == "t", "adjY": case.layout[1] == "t"}
    result = model.tensor(out.shape, out.dtype, output_quant)
    model.node("BATCH_MATMUL", operands, result, "BatchMatMulOptions", **transposes)
    return model.call(out)


RELU = LITERT.kernel(relu, maximum)
GLOBAL_AVERAGE_POOL = LITERT.kernel(mean, whole_image_window)
POOLINGS = (whole(own_pooling), separable(own_pooling))
CONVOLUTIONS = (whole(depthwise_convolution), separable(depthwise_convolution))
POOL = LITERT.kernel(*POOLINGS, *CONVOLUTIONS)
GEMM = LITERT.kernel(fully_connected, batch_matmul)
