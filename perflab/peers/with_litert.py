"""LiteRT's variants. It hands what it can to XNNPACK."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from perflab.model import Arrays, Call, Case
from perflab.peers.litert_model import ABSENT, Model, schema
from perflab.peers.settings import (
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
from perflab.peers.variants import Library, need, need_dense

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


def windowed(case: Case, x: np.ndarray, out: np.ndarray, fill: float | None, add_node: Callable[..., Any]) -> Call:
    """LiteRT's windows take nhwc, and either no padding or the one that it calls SAME. Anything else is more nodes."""
    need_dense(x)
    model, (window, stride, dilation, padding) = Model(case.threads), map(np.array, geometry(case))

    image, (images, *size, channels) = model.feed(x), case.shape
    if case.layout == "nchw":
        image = model.transposed(image, (0, 2, 3, 1), x.dtype)
    pooled = [out.shape[axis] for axis in spatial_axes(case)]
    overhang = np.maximum((np.array(pooled) - 1) * stride + (window - 1) * dilation + 1 - size, 0)
    same = padding.any() and all(pooled == -(-np.array(size) // stride)) and all(overhang // 2 == padding)
    if padding.any() and not same:
        need(fill is not None, "has only the padding that it calls SAME")
        value = [model.constant(np.array(fill, x.dtype))] if fill else []
        margins = model.constant(np.array([(0, 0), *zip(padding, padding, strict=True), (0, 0)], np.int32))
        padded = model.tensor((images, *(size + 2 * padding), channels), x.dtype)
        image = model.node("PADV2" if value else "PAD", [image, margins, *value], padded)
    result = model.tensor((images, *pooled, channels), x.dtype)
    mode = schema.Padding.SAME if same else schema.Padding.VALID
    add_node(model, image, result, padding=mode, strideH=int(stride[0]), strideW=int(stride[1]))
    if case.layout == "nchw":
        model.transposed(result, (0, 3, 1, 2), x.dtype)
    return model.call(out)


def own_pooling(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    (height, width), _, dilation, _ = geometry(case)
    need(dilation == (1, 1), "has no dilated pooling")
    operator, fill = (
        ("MAX_POOL_2D", extremes(case)[0]) if case.operator.name == "max_pool" else ("AVERAGE_POOL_2D", None)
    )

    def pool(model: Model, image: int, result: int, **options: Any) -> None:
        model.node(operator, [image], result, "Pool2DOptions", filterHeight=height, filterWidth=width, **options)

    return windowed(case, inputs[0], out, fill, pool)


def depthwise_convolution(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    window, _, dilation, padding = geometry(case)
    is_sum, channels = case.operator.name == "sum_pool", case.shape[3]
    need(is_sum or (case.operator.name == "average_pool" and padding == (0, 0)))
    weights = np.full((1, *window, channels), 1 if is_sum else 1 / np.prod(window), out.dtype)

    def convolve(model: Model, image: int, result: int, **options: Any) -> None:
        operands = [image, model.constant(weights), model.constant(np.zeros(channels, out.dtype))]
        options |= {"depthMultiplier": 1, "dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        model.node("DEPTHWISE_CONV_2D", operands, result, "DepthwiseConv2DOptions", **options)

    return windowed(case, inputs[0], out, 0, convolve)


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
POOL = LITERT.kernel(own_pooling, depthwise_convolution)
GEMM = LITERT.kernel(fully_connected, batch_matmul)
