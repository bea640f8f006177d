"""ONNX Runtime's variants: a model of a node or three, bound to our buffers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from perflab.model import Arrays, Call, Case, Skip, StandIn
from perflab.peers.separable import separable, whole
from perflab.peers.settings import (
    Geometry,
    Quant,
    extremes,
    flipped,
    geometry,
    is_packed,
    is_quantised,
    quants,
    scalings,
    spatial_axes,
    stored,
)
from perflab.peers.variants import Lazy, Library, aligned, need, need_dense

onnx, onnxruntime = Lazy("onnx"), Lazy("onnxruntime")
ONNXRUNTIME = Library("onnxruntime", "onnxruntime")
CONTRIB = "com.microsoft"
FATAL = 4
# Each session has its own pool. It must stay awake from one call to the next, yet soon leave its cores to the pool of
# a network's next layer.
SPIN_MICROSECONDS = 30


class Graph:
    def __init__(self, case: Case, blocked_layout: bool = True) -> None:
        self.case = case
        self.blocked_layout = blocked_layout
        self.nodes: list[Any] = []
        self.fed: dict[str, np.ndarray] = {}
        self.constants: list[Any] = []

    def feed(self, array: np.ndarray) -> str:
        need_dense(array)
        self.fed[name := f"input{len(self.fed)}"] = array
        return name

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or an array: a constant, which the library may pack beforehand."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(onnx.helper.make_node(operator, names, [name := f"node{len(self.nodes)}"], **attributes))
        return name

    def constant(self, array: Any) -> str:
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(array), name := f"constant{len(self.constants)}"))
        return name

    def call(self, out: np.ndarray) -> Call:
        """Run the graph, with its last node writing to `out`."""
        need_dense(out)
        helper, result = onnx.helper, self.nodes[-1].output[0]
        *fed, output = (
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in (*self.fed.items(), (result, out))
        )
        graph = helper.make_graph(self.nodes, "peer", fed, [output], self.constants)
        opsets = [helper.make_opsetid("", 19), helper.make_opsetid(CONTRIB, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.case.threads, FATAL
        options.add_session_config_entry("session.intra_op.spin_duration_us", str(SPIN_MICROSECONDS))
        if not self.blocked_layout:  # the level above this one adds only the changes of layout
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            raise Skip from None
        binding = session.io_binding()
        for name, array in self.fed.items():
            binding.bind_input(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        binding.bind_output(result, "cpu", 0, out.dtype, out.shape, out.ctypes.data)
        binding.arrays = (self.fed, out)  # it holds only their addresses
        return Call(session.run_with_iobinding, (binding,))

    def clamped_call(self, result: str, out: np.ndarray) -> Call:
        if "clamp" in self.case.params:
            self.node("Clip", result, *np.clip(self.case.params["clamp"], *extremes(self.case)).astype(out.dtype))
        return self.call(out)

    def to_nchw(self, x: np.ndarray) -> str:
        """ONNX's image operators take nchw. The optimiser folds the transposes away where it has an nhwc kernel."""
        return self.feed(x) if self.case.layout == "nchw" else self.node("Transpose", self.feed(x), perm=(0, 3, 1, 2))

    def from_nchw(self, image: str) -> str:
        return image if self.case.layout == "nchw" else self.node("Transpose", image, perm=(0, 2, 3, 1))


def scale_and_zero(quant: Quant, like: np.ndarray) -> tuple[Any, Any]:
    return np.float32(quant[0]), like.dtype.type(quant[1])


def one_pixel(case: Case, out: np.ndarray) -> np.ndarray:
    return np.expand_dims(out, spatial_axes(case))


def relu(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    need(not is_quantised(case))
    graph = Graph(case)
    graph.node("Relu", graph.feed(inputs[0]))
    return graph.call(out)


def maximum(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    graph = Graph(case)
    zero = out.dtype.type(case.params.get("zero_point", 0))
    graph.node("Clip" if is_quantised(case) else "Max", graph.feed(inputs[0]), zero)
    return graph.call(out)


def global_average_pool(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    graph = Graph(case)
    if is_quantised(case):
        constants = [number for quant in quants(case) for number in scale_and_zero(quant, out)]
        layout = {"domain": CONTRIB, "channels_last": int(case.layout == "nhwc")}
        result = graph.node("QLinearGlobalAveragePool", graph.feed(inputs[0]), *constants, **layout)
    else:
        result = graph.from_nchw(graph.node("GlobalAveragePool", graph.to_nchw(inputs[0])))
    return graph.clamped_call(result, one_pixel(case, out))


def reduce_mean(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    need(not is_quantised(case))
    graph = Graph(case)
    result = graph.node("ReduceMean", graph.feed(inputs[0]), np.array(spatial_axes(case), np.int64), keepdims=0)
    return graph.clamped_call(result, out)


def product_with_ones(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    need(case.dtype == "f32" and case.layout == "nhwc")
    need_dense(inputs[0])
    graph, x = Graph(case), inputs[0].reshape(len(out), -1, out.shape[1])
    result = graph.node("MatMul", np.full((1, x.shape[1]), 1 / x.shape[1], out.dtype), graph.feed(x))
    return graph.clamped_call(result, out[:, None])


def window_attributes(each: Geometry) -> dict[str, Any]:
    return {"kernel_shape": each.window, "strides": each.stride, "dilations": each.dilation, "pads": each.padding * 2}


def own_pooling(
    case: Case, inputs: Arrays, out: np.ndarray, passes: Sequence[Geometry], blocked_layout: bool = True
) -> Call:
    window, _, _, padding = geometry(case)
    need(all(np.less(padding, window)), "needs the padding to be smaller than the window")
    graph = Graph(case, blocked_layout)
    operator = "MaxPool" if case.operator.name == "max_pool" else "AveragePool"
    image = graph.to_nchw(inputs[0])
    for each in passes:
        image = graph.node(operator, image, **window_attributes(each))
    graph.from_nchw(image)
    return graph.call(out)


def depthwise_convolution(
    case: Case, inputs: Arrays, out: np.ndarray, passes: Sequence[Geometry], blocked_layout: bool = True
) -> Call:
    is_sum = case.operator.name == "sum_pool"
    need(is_sum or (case.operator.name == "average_pool" and geometry(case).padding == (0, 0) and case.dtype == "f32"))
    graph, channels = Graph(case, blocked_layout), case.shape[3]
    image = graph.to_nchw(inputs[0])
    for each in passes:
        weights = np.full((channels, 1, *each.window), 1 if is_sum else 1 / np.prod(each.window), out.dtype)
        image = graph.node("Conv", image, weights, group=channels, **window_attributes(each))
    graph.from_nchw(image)
    return graph.call(out)


def unblocked_pooling(case: Case, inputs: Arrays, out: np.ndarray, passes: Sequence[Geometry]) -> Call:
    """The optimiser reorders a lone node's arrays into blocks of channels and back, which does not always pay."""
    need(not is_quantised(case))
    return own_pooling(case, inputs, out, passes, blocked_layout=False)


def unblocked_convolution(case: Case, inputs: Arrays, out: np.ndarray, passes: Sequence[Geometry]) -> Call:
    need(case.operator.name == "sum_pool")
    return depthwise_convolution(case, inputs, out, passes, blocked_layout=False)


def operands(graph: Graph, a: np.ndarray, b: np.ndarray) -> tuple[str, Any, dict[str, int]]:
    layout, (stored_a, stored_b) = graph.case.layout, stored(graph.case, a, b)
    packed = is_packed(graph.case)
    transposes = {"transA": int(layout[0] == "t"), "transB": int(layout[1] == "t" and not packed)}
    return graph.feed(stored_a), b if packed else graph.feed(stored_b), transposes


def gemm(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    need(not is_quantised(case))
    graph, (alpha, beta) = Graph(case), scalings(case)
    a, b, transposes = operands(graph, *inputs)
    old = [graph.feed(out)] if beta else []
    graph.node("Gemm", a, b, *old, alpha=alpha, beta=beta, **transposes)
    return graph.call(out)


def quantised_gemm(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    need(is_quantised(case))
    need(scalings(case)[1] == 0, "has no beta in 8 bits")
    graph, (a_quant, b_quant, output_quant) = Graph(case), quants(case)
    a, b, transposes = operands(graph, *inputs)
    first, second = (a, *scale_and_zero(a_quant, inputs[0])), (b, *scale_and_zero(b_quant, inputs[1]))
    attributes = {"domain": CONTRIB, "alpha": scalings(case)[0], **transposes}
    graph.node("QGemm", *first, *second, "", *scale_and_zero(output_quant, out), **attributes)
    return graph.call(out)


def unsigned_by_signed(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    """The fast x86 kernels are uint8 x int8. Flipping the weights' top bit is part of packing them."""
    need(is_quantised(case) and (is_packed(case) or case.dtype == "qs8"))
    (a, b), shifts = inputs, {"b_quant": -128} if case.dtype == "qu8" else {"a_quant": 128, "output_quant": 128}
    moved = {name: (case.params[name][0], case.params[name][1] + shift) for name, shift in shifts.items()}
    mixed = replace(case, params={**case.params, **moved})
    if case.dtype == "qu8":
        return quantised_gemm(mixed, (a, flipped(b)), out)
    call = quantised_gemm(mixed, (flipped(a), b), result := aligned(np.zeros(out.shape, np.uint8)))
    return replace(call, fetch=lambda: flipped(result), stand_in=StandIn("uint8 activations", case, inputs))


RELU = ONNXRUNTIME.kernel(relu, maximum)
GLOBAL_AVERAGE_POOL = ONNXRUNTIME.kernel(global_average_pool, reduce_mean, product_with_ones)
POOLINGS = (whole(own_pooling), separable(own_pooling), whole(unblocked_pooling))
CONVOLUTIONS = (whole(depthwise_convolution), separable(depthwise_convolution), whole(unblocked_convolution))
POOL = ONNXRUNTIME.kernel(*POOLINGS, *CONVOLUTIONS)
GEMM = ONNXRUNTIME.kernel(gemm, unsigned_by_signed, quantised_gemm)
