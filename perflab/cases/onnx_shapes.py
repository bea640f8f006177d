"""The shape of every tensor in an ONNX model, once its symbolic dimensions are set.

ONNX's own inference loses track where a model computes shapes (Shape, Gather, Concat, Reshape), as exported
transformers do. So this goes node by node, and works out such small arithmetic on the way.
"""

from __future__ import annotations

from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from perflab.model import Shape, choose, whole_number

SMALL = 64  # elements: a shape, a list of axes or of margins
SHAPE_ARITHMETIC = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Min", "Max", "Floor", "Ceil", "ReduceProd", "Equal", "Not", "Where"),
    *("Cast", "Concat", "ConstantOfShape", "Expand", "Gather", "Identity", "Range", "Reshape", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze"),
}


def attributes(node: Any) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def is_standard(node: Any) -> bool:
    return node.domain in ("", "ai.onnx")


class Tensors:
    def __init__(self, model: Any, dims: dict[str, Any]) -> None:
        graph = model.graph
        self.opset = max((each.version for each in model.opset_import if is_standard(each)), default=1)
        self.types: dict[str, Any] = {}
        self.values: dict[str, np.ndarray] = {}  # of small tensors that do not depend on the input's contents
        self.constants: set[str] = set()  # weights, and whatever is computed from them alone
        for tensor in graph.initializer:
            self.add_constant(tensor.name, tensor)
        inputs = [each for each in graph.input if each.name not in self.constants]
        set_dimensions(inputs, [*graph.value_info, *graph.output], dims)
        self.types |= {each.name: each.type for each in inputs}
        declared = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        for node in graph.node:
            # Whatever ONNX raises here leaves a shape unknown, and a layer that needs it is listed as left out.
            with suppress(Exception), np.errstate(all="ignore"):
                self.infer(node)
            for name in node.output:
                if self.shape(name) is None and name in declared:
                    self.types[name] = declared[name]
            if node.input and all(name in self.constants for name in node.input if name):
                self.constants.update(node.output)

    def shape(self, name: str) -> Shape | None:
        if name not in self.types or not (tensor := self.types[name].tensor_type).HasField("shape"):
            return None
        return tuple(dim.dim_value for dim in tensor.shape.dim) if all(map(is_set, tensor.shape.dim)) else None

    def is_small(self, name: str) -> bool:
        return (shape := self.shape(name)) is not None and prod(shape) <= SMALL

    def add_constant(self, name: str, tensor: Any) -> None:
        self.constants.add(name)
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if self.is_small(name) and tensor.data_location != onnx.TensorProto.EXTERNAL:
            self.values[name] = numpy_helper.to_array(tensor)

    def infer(self, node: Any) -> None:
        if not is_standard(node):
            return
        settings, names = attributes(node), [name for name in node.input if name]
        if node.op_type == "Constant":
            (value,) = settings.values()
            if not isinstance(value, onnx.TensorProto):
                value = numpy_helper.from_array(np.array(value, np.float32 if "float" in min(settings) else np.int64))
            return self.add_constant(node.output[0], value)
        known = {name: self.values[name] for name in names if name in self.values}
        self.types |= onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, self.opset),
            node,
            {name: self.types[name] for name in names},
            {name: numpy_helper.from_array(value) for name, value in known.items()},
            opset_imports=[helper.make_opsetid("", self.opset)],
        )
        if any(each.t.data_location == onnx.TensorProto.EXTERNAL for each in node.attribute):
            return  # evaluating it would open another file
        if node.op_type == "Shape" and (shape := self.shape(names[0])) is not None:
            self.values[node.output[0]] = np.array(shape[settings.get("start") : settings.get("end")], np.int64)
        elif node.op_type in SHAPE_ARITHMETIC and set(known) == set(names) and all(map(self.is_small, node.output)):
            ends: Any = ([helper.make_empty_tensor_value_info(name) for name in side] for side in (known, node.output))
            graph = helper.make_graph([node], "step", *ends)  # for a bare node, the evaluator ignores the opset
            results: Any = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, known)
            self.values.update(zip(node.output, map(np.asarray, results), strict=True))


def is_set(dim: Any) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def set_dimensions(inputs: list[Any], others: list[Any], dims: dict[str, Any]) -> None:
    """A dimension without a name goes by its input and axis, as `image_0`."""
    symbolic = [
        (dim.dim_param or f"{each.name}_{axis}", dim)
        for each in (*inputs, *others)
        for axis, dim in enumerate(each.type.tensor_type.shape.dim)
        if not is_set(dim)
    ]
    open_in_inputs = sum(not is_set(dim) for each in inputs for dim in each.type.tensor_type.shape.dim)
    needed = dict(symbolic[:open_in_inputs])
    sizes = {choose("dimension", name, needed): whole_number(name, size, 0) for name, size in dims.items()}
    if unset := [f"{name}=..." for name in needed if name not in sizes]:
        raise ValueError(f"the model has symbolic dimensions; set {', '.join(unset)}")
    for name, dim in symbolic:
        if name in sizes:
            dim.dim_value = sizes[name]
