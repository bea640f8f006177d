"""gemm: `C = alpha * A @ B + beta * C` on floats, and ONNX's QLinearMatMul on 8 bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from perflab import peers
from perflab.model import DTYPES, QUANTISED, Arrays, Case, Operator, Shape
from perflab.operators import arrays, parameters
from perflab.operators.formats import encoding
from perflab.operators.problems import random_array, saturate
from perflab.operators.products import shapes
from perflab.operators.products.epilogue import Blend
from perflab.operators.products.ladder import float_rungs, ladder
from perflab.operators.products.plan import Factors


def reference(
    a: np.ndarray,
    b: np.ndarray,
    out: Any,
    dtype: str,
    alpha: float,
    beta: float,
    a_quant: Any,
    b_quant: Any,
    output_quant: Any,
) -> np.ndarray:
    a, b = a.astype(np.float64), b.astype(np.float64)
    if dtype in QUANTISED:
        (a_scale, a_zero), (b_scale, b_zero), (scale, zero) = a_quant, b_quant, output_quant
        return saturate((a - a_zero) @ (b - b_zero) * (a_scale * b_scale / scale) + zero, dtype)
    return alpha * (a @ b) + (beta * out.astype(np.float64) if beta else 0)


def _magnitude(
    a: np.ndarray,
    b: np.ndarray,
    out: Any,
    dtype: str,
    alpha: float,
    beta: float,
    a_quant: Any,
    b_quant: Any,
    output_quant: Any,
) -> np.ndarray:
    if dtype in QUANTISED:  # integer sums are exact, so only the scaling rounds
        return np.abs(reference(a, b, out, dtype, alpha, beta, a_quant, b_quant, output_quant) - output_quant[1])
    return reference(
        np.abs(a), np.abs(b), np.abs(out) if beta else None, dtype, abs(alpha), abs(beta), None, None, None
    )


def _inputs(case: Case, rng: np.random.Generator) -> Arrays:
    m, n, k = case.shape
    return tuple(
        random_array(case, rng, shape[::-1], (-1, 1)).T if stored == "t" else random_array(case, rng, shape, (-1, 1))
        for shape, stored in zip(((m, k), (k, n)), case.layout, strict=True)
    )


def _factors(case: Case, inputs: Arrays) -> Factors:
    a, b = inputs
    if case.dtype not in QUANTISED:
        return Factors(a, b, 0, 0, Blend(np.float32(case.arguments["alpha"]), np.float32(case.arguments["beta"])))
    (a_scale, a_zero), (b_scale, b_zero) = case.params["a_quant"], case.params["b_quant"]
    return Factors(a, b, a_zero, b_zero, encoding(case, a_scale * b_scale))


def _grid(dtype: str, layout: str) -> Iterator[tuple[Shape, dict[str, Any]]]:
    variations: list[dict[str, Any]] = [{}, {"weights": "packed"}]
    if dtype in QUANTISED:
        lowest = int(np.iinfo(DTYPES[dtype]).min)
        scales = {"a_quant": 0.02, "b_quant": 0.008, "output_quant": 0.2}
        variations += [{name: (scale, lowest + step)} for name, scale in scales.items() for step in (0, 102, 255)]
    else:
        variations += [{"alpha": -0.5}, {"beta": 1}, {"alpha": 2, "beta": -0.25}]
    yield from ((shape, params) for shape in shapes.GRID for params in variations)


GEMM = Operator(
    "gemm",
    reference,
    _inputs,
    shapes.cost,
    kernels=[*ladder(_factors, between=float_rungs(_factors)), *peers.GEMM],
    dtypes=tuple(DTYPES),
    layouts=("nn", "nt", "tn", "tt"),
    axes=shapes.AXES,
    shape=(196, 64, 480),
    size_axis=("m", 1, 2048),
    parameters=(
        parameters.factor("alpha", 1.0, "multiplies the product"),
        parameters.factor("beta", 0.0, "multiplies the old output"),
        # With uniform inputs these spread the outputs over most of the dtype, for k from tens to thousands.
        parameters.quantisation("a_quant", qu8=(0.02, 121), qs8=(0.02, -7)),
        parameters.quantisation("b_quant", qu8=(0.008, 127), qs8=(0.008, 0)),
        parameters.quantisation("output_quant", qu8=(0.5, 133), qs8=(0.5, 5)),
        shapes.WEIGHTS,
    ),
    validate=parameters.validate_quantisation,
    output=shapes.output,
    reads_output=lambda case: "beta" in case.params,
    terms=lambda case: max(1, case.shape[2] + ("beta" in case.params)),
    magnitude=_magnitude,
    pieces=lambda case, inputs, out: (((inputs[0][i], inputs[1][:, j]), out[i, j]) for i, j in shapes.pieces(case)),
    grid=_grid,
    any_values=True,
)


def _pose(a: np.ndarray, b: np.ndarray, *values: Any) -> arrays.Problem:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"gemm takes an m x k and a k x n array, not shapes {a.shape} and {b.shape}")
    settings = {parameter.name: value for parameter, value in zip(GEMM.parameters, values, strict=False)}
    return shapes.problem(arrays.case_of(GEMM, (a, b), None, (len(a), b.shape[1], len(b)), **settings), n_axis_of_b=1)


def gemm(
    a: Any,
    b: Any,
    alpha: float = 1.0,
    beta: float = 0.0,
    a_quant: tuple[float, int] | None = None,
    b_quant: tuple[float, int] | None = None,
    output_quant: tuple[float, int] | None = None,
    *,
    out: np.ndarray | None = None,
    threads: int = 1,
) -> np.ndarray:
    """`alpha * a @ b + beta * out`. A transposed view such as `b.T` needs no copy; 8-bit arrays need the quants."""
    if out is None and beta:
        raise ValueError(f"beta={beta} scales the old contents of out, so it needs out=")
    return arrays.apply(_pose, (a, b), out, threads, (alpha, beta, a_quant, b_quant, output_quant))
