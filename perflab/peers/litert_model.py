"""Builds and loads small LiteRT models. LiteRT owns its buffers: inputs are copied in before the timed call."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from perflab.model import Call, Skip
from perflab.peers.settings import Quant
from perflab.peers.variants import Lazy, need, need_dense

flatbuffers = Lazy("flatbuffers")
schema, runtime = Lazy("ai_edge_litert.schema_py_generated"), Lazy("ai_edge_litert.interpreter")
ABSENT = -1
XNNPACK_OVERREAD = 128  # XNN_EXTRA_BYTES at most: its kernels may read this far past a constant


class Model:
    def __init__(self, threads: int) -> None:
        self.threads, self.fed = threads, dict[int, np.ndarray]()
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(version=3, buffers=[schema.BufferT()], subgraphs=[self.graph], operatorCodes=[])

    def tensor(self, shape: tuple[int, ...], dtype: np.dtype, quant: Quant | None = None) -> int:
        need(np.prod(shape) < 2**31, "takes fewer than 2**31 elements")
        index = len(self.graph.tensors)
        kind = getattr(schema.TensorType, dtype.name.upper())
        self.graph.tensors.append(tensor := schema.TensorT(name=f"t{index}", shape=list(shape), type=kind))
        if dtype.itemsize == 1:
            scale, zero_point = quant or (1.0, 0)
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])
        return index

    def feed(self, array: np.ndarray, quant: Quant | None = None) -> int:
        need_dense(array)
        self.fed[index := self.tensor(array.shape, array.dtype, quant)] = array
        return index

    def constant(self, array: np.ndarray, quant: Quant | None = None) -> int:
        index = self.tensor(array.shape, array.dtype, quant)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def node(self, operator: str, inputs: list[int], output: int, options: str = "", **settings: Any) -> int:
        code = getattr(schema.BuiltinOperator, operator)
        node = schema.OperatorT(opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=[output])
        if options:
            node.builtinOptions = getattr(schema, options + "T")(**settings)
            node.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        self.model.operatorCodes.append(schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        self.graph.operators.append(node)
        return output

    def transposed(self, source: int, axes: tuple[int, ...], dtype: np.dtype, quant: Quant | None = None) -> int:
        result = self.tensor(tuple(self.graph.tensors[source].shape[axis] for axis in axes), dtype, quant)
        return self.node("TRANSPOSE", [source, self.constant(np.array(axes, np.int32))], result)

    def call(self, out: np.ndarray) -> Call:
        """Run the model; its last node gives the result, which is shaped like `out`."""
        need_dense(out)
        self.graph.inputs, self.graph.outputs = list(self.fed), self.graph.operators[-1].outputs
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        try:
            with native_stderr_muted():
                # The delegate's experimental "latest features" are no faster, and never free a product's workspace.
                content = bytes(builder.Output()) + bytes(XNNPACK_OVERREAD)
                interpreter = runtime.Interpreter(model_content=content, num_threads=self.threads)
                interpreter.allocate_tensors()
                for index, array in self.fed.items():
                    interpreter.set_tensor(index, array)
                interpreter.invoke()
        except RuntimeError as refusal:
            raise Skip(f"refuses it: {str(refusal).partition('Node number')[0]}") from None
        result, shape = self.graph.outputs[0], out.shape
        return Call(interpreter.invoke, fetch=lambda: interpreter.get_tensor(result).reshape(shape))


@contextmanager
def native_stderr_muted() -> Iterator[None]:
    """LiteRT announces XNNPACK on file descriptor 2, and its Python interface has no log level."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
