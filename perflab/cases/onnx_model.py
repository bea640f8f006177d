"""An ONNX model's layers as a network of cases."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from perflab.cases.collection import Workload
from perflab.cases.limits import MAX_CASES, MAX_MODEL_BYTES, read_bytes, refuse_above
from perflab.cases.onnx_shapes import Tensors, attributes, is_standard
from perflab.cases.sweeps import find_operator, make_case
from perflab.model import DTYPES, Case, Shape

Settings = dict[str, Any]
DTYPE_OF = {onnx.helper.np_dtype_to_tensor_dtype(dtype): name for name, dtype in DTYPES.items()}


def read_onnx(path: Path, dtype: str | None, dims: dict[str, Any]) -> Workload:
    try:
        model = onnx.load_model_from_string(read_bytes(path, MAX_MODEL_BYTES))
    except DecodeError:
        raise ValueError("not an ONNX model, or a truncated one, or one nested over 100 levels deep") from None
    require(model.HasField("graph"), "not an ONNX model: it holds no graph")
    refuse_above(MAX_CASES, len(model.graph.node), "nodes")
    tensors = Tensors(model, dims)
    sizes = ", ".join(f"{name}={size}" for name, size in dims.items())
    workload = Workload(path.stem, f"The layers of {path.name}" + (sizes and f" with {sizes}"), network=True)
    others = Counter[str]()
    for number, node in enumerate(model.graph.node, 1):
        if not is_standard(node) or node.op_type not in LAYERS:
            others[node.op_type] += node.op_type != "Constant"
            continue
        name = node.name or f"{node.op_type} {number}"
        try:
            workload.cases.append(Layer(node, tensors).case(name, dtype))
        except ValueError as reason:
            if node.op_type == "ReduceMean":  # mostly a part of layer normalisation, and no pooling
                others[node.op_type] += 1
            else:
                workload.left_out.append(f"{name} ({node.op_type}): {reason}")
        else:
            others["the bias of Conv and Gemm"] += node.op_type in ("Conv", "Gemm") and any(node.input[2:])
    workload.left_out += [f"{kind} ({count} x): no counterpart" for kind, count in (+others).most_common()]
    return workload


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


class Layer:
    """One node. Each kind's method gives its case's settings, or raises ValueError with why there are none."""

    def __init__(self, node: Any, tensors: Tensors) -> None:
        self.node, self.tensors, self.attributes = node, tensors, attributes(node)

    def case(self, name: str, dtype: str | None) -> Case:
        settings = LAYERS[self.node.op_type](self)
        element = self.tensors.types[self.node.input[0]].tensor_type.elem_type
        require(dtype or element in DTYPE_OF, f"its elements are {onnx.TensorProto.DataType.Name(element)}")
        return make_case(
            find_operator(settings.pop("operator")), dtype=dtype or DTYPE_OF[element], name=name, **settings
        )

    def shape(self, index: int = 0, output: bool = False) -> Shape:
        names = self.node.output if output else self.node.input
        if index >= len(names) or (shape := self.tensors.shape(names[index])) is None:
            raise ValueError("its shape could not be worked out")
        return shape

    def product(self, m: int, n: int, k: int, **settings: Any) -> Settings:
        weights = "packed" if self.node.input[1] in self.tensors.constants else "plain"
        return {"operator": "gemm", "layout": "nn", "shape": (m, n, k), "weights": weights, **settings}

    def conv(self) -> Settings:
        require(self.attributes.get("group", 1) == 1, "grouped convolution")
        (images, _, *positions), (filters, *taps) = self.shape(output=True), self.shape(1)
        return self.product(images * prod(positions), filters, prod(taps))

    def gemm(self) -> Settings:
        layout = "".join("t" if self.attributes.get(flag) else "n" for flag in ("transA", "transB"))
        (m, n), (rows, columns) = self.shape(output=True), self.shape()
        return self.product(
            m, n, rows if layout[0] == "t" else columns, layout=layout, alpha=self.attributes.get("alpha")
        )

    def matmul(self) -> Settings:
        a, b = self.shape(0), self.shape(1)
        require(a and b, "an operand is a scalar")
        k, n = b[-2:] if len(b) > 1 else (b[0], 1)
        if len(b) <= 2:  # one matrix for the whole batch, whose rows then make one product
            return self.product(prod(a[:-1]), n, k)
        return self.product(prod(a[-2:-1]), n, k, count=prod(np.broadcast_shapes(a[:-2], b[:-2])))

    def relu(self) -> Settings:
        return {"operator": "relu", "shape": prod(self.shape())}

    def image(self, operator: str) -> Settings:
        require(len(self.shape()) in (3, 4), "pooling over more than two axes")
        images, channels, *size = self.shape()
        return {"operator": operator, "layout": "nchw", "shape": (images, *pair(size, 1), channels)}

    def reduce_mean(self) -> Settings:
        axes = self.attributes.get("axes", self.tensors.values.get(self.node.input[-1], ()))
        require(len(self.shape()) == 4 and sorted(axis % 4 for axis in axes) == [2, 3], "not over an image")
        return self.image("global_average_pool")

    def pool(self, operator: str) -> Settings:
        settings, get, size = self.image(operator), self.attributes.get, self.shape()[2:]
        require(not get("ceil_mode"), "ceil_mode")
        require(not any(self.node.output[1:]), "it also returns indices")
        stride, dilation = pair(get("strides", ()), 1), pair(get("dilations", ()), 1)
        window = pair(get("kernel_shape", size), 1)
        pads = get("pads", ())
        before, after = pair(pads[: len(size)], 0), pair(pads[len(size) :], 0)
        if get("auto_pad", b"").startswith(b"SAME"):
            pooled = np.array(pair(self.shape(output=True)[2:], 1))
            total = np.maximum((pooled - 1) * stride + (np.array(window) - 1) * dilation + 1 - pair(size, 1), 0)
            before, after = tuple(total // 2), tuple(total - total // 2)
        require(before == after, "uneven padding")
        require(not (get("count_include_pad") and any(before)), "count_include_pad")
        return {**settings, "window": window, "stride": stride, "dilation": dilation, "padding": before}


def pair(numbers: Any, fill: int) -> tuple[int, ...]:
    """One spatial axis is an image of one row."""
    return (fill, fill, *numbers)[-2:]


LAYERS: dict[str, Callable[[Layer], Settings]] = {
    "Conv": Layer.conv,
    "Gemm": Layer.gemm,
    "MatMul": Layer.matmul,
    "Relu": Layer.relu,
    "MaxPool": lambda layer: layer.pool("max_pool"),
    "GlobalMaxPool": lambda layer: layer.pool("max_pool"),
    "AveragePool": lambda layer: layer.pool("average_pool"),
    "GlobalAveragePool": lambda layer: layer.image("global_average_pool"),
    "ReduceMean": Layer.reduce_mean,
}
