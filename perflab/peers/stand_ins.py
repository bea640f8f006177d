"""Near equivalents, for libraries that lack an operator. Each is labelled, and checked against its own definition."""

from __future__ import annotations

from dataclasses import replace
from functools import wraps

import numpy as np

from perflab.model import Arrays, Call, Case, Kernel, Operator, StandIn
from perflab.peers.variants import Variant, need


def average_for_sum(variant: Variant, average_pool: Operator) -> Variant:
    @wraps(variant)
    def averaging(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        average = replace(case, operator=average_pool)
        return replace(variant(average, inputs, out), stand_in=StandIn("average pooling", average, inputs))

    return averaging


def gemm_for_bnnm(kernel: Kernel, gemm: Operator) -> Kernel:
    """QLinearMatMul does the same products, but rounds through a float scale and offsets by whole output steps."""

    def prepare(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        arguments, (a, b) = case.arguments, inputs
        scale = arguments["c_mult"] / 2**21
        need(scale > 0, "its stand-in, QLinearMatMul, needs a positive c_mult")
        params = {
            "a_quant": (1.0, arguments["a_offset"]),
            "b_quant": (scale, arguments["b_offset"]),
            "output_quant": (1.0, min(max(round(arguments["c_offset"] * scale), 0), 255)),
            "weights": arguments["weights"],
        }
        product = replace(gemm.case("qu8", "nt", case.shape, **params), threads=case.threads)
        call = kernel.prepare(product, (a, b.T), out)
        assert isinstance(call, Call)
        return replace(call, stand_in=StandIn("QLinearMatMul", product, (a, b.T)))

    return replace(kernel, prepare=prepare)
