"""bnnm: RenderScript's 8-bit product of A (m x k) and B (n x k), scaled in fixed point. It is exact."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from perflab import peers
from perflab.model import Arrays, Case, Operator, Shape
from perflab.operators import arrays, parameters
from perflab.operators.problems import random_array
from perflab.operators.products import shapes
from perflab.operators.products.epilogue import fixed_point
from perflab.operators.products.general import GEMM
from perflab.operators.products.ladder import ladder
from perflab.operators.products.plan import Factors

_INT32 = (-(2**31), 2**31 - 1)


def reference(a: np.ndarray, b: np.ndarray, a_offset: int, b_offset: int, c_offset: int, c_mult: int) -> np.ndarray:
    # float64 is exact below 2**53, and whatever lies beyond that saturates.
    total = (a.astype(np.float64) - a_offset) @ (b.astype(np.float64) - b_offset).T
    return np.clip(np.floor(((total + c_offset) * c_mult + 2**20) / 2**21), 0, 255)


def _spreading(k: int) -> dict[str, int]:
    """Parameters under which random bytes give outputs all over 0..255. Most others give nearly one value."""
    a_offset, b_offset, deviation = 121, 133, 74**2 * max(k, 1) ** 0.5
    c_offset = round(2.5 * deviation - k * (127.5 - a_offset) * (127.5 - b_offset))
    c_mult = round(2**21 * 51 / deviation)
    return {"a_offset": a_offset, "b_offset": b_offset, "c_offset": min(c_offset, _INT32[1]), "c_mult": c_mult}


def _grid(dtype: str, layout: str) -> Iterator[tuple[Shape, dict[str, Any]]]:
    for shape in shapes.GRID:
        spreading = _spreading(shape[2])
        negated = {"c_offset": -spreading["c_offset"], "c_mult": -spreading["c_mult"]}
        yield from ((shape, params) for params in ({}, {"c_mult": 2**21 // (200 * shape[2])}))
        for change in ({}, negated, {"weights": "packed"}, {"a_offset": 0, "b_offset": 255}, {"c_mult": _INT32[1]}):
            yield shape, spreading | change
        yield from ((shape, {"c_offset": offset, "c_mult": 1}) for offset in _INT32)


def _inputs(case: Case, rng: np.random.Generator) -> Arrays:
    m, n, k = case.shape
    return tuple(random_array(case, rng, (rows, k), (0, 255)) for rows in (m, n))


def _factors(case: Case, inputs: Arrays) -> Factors:
    given = case.arguments
    result = fixed_point(given["c_offset"], given["c_mult"])
    return Factors(inputs[0], inputs[1].T, given["a_offset"], given["b_offset"], result)


BNNM = Operator(
    "bnnm",
    reference,
    _inputs,
    shapes.cost,
    kernels=[*ladder(_factors), *peers.bnnm(GEMM)],
    dtypes=("qu8",),
    layouts=("nt",),
    axes=shapes.AXES,
    shape=(196, 64, 480),
    size_axis=("m", 1, 2048),
    parameters=(
        parameters.integer("a_offset", 0, 0, 255, help="subtracted from A"),
        parameters.integer("b_offset", 0, 0, 255, help="subtracted from B"),
        parameters.integer("c_offset", 0, *_INT32, help="added to each sum"),
        parameters.integer("c_mult", 1 << 21, *_INT32, help="the scale, times 2**21"),
        shapes.WEIGHTS,
    ),
    output=shapes.output,
    terms=lambda case: 0,
    pieces=lambda case, inputs, out: (((inputs[0][i], inputs[1][j]), out[i, j]) for i, j in shapes.pieces(case)),
    grid=_grid,
    any_values=True,
    sharper=lambda case: replace(case, params={**case.params, **_spreading(case.shape[2])}),
)


def _pose(a: np.ndarray, b: np.ndarray, *values: Any) -> arrays.Problem:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError(f"bnnm takes an m x k and an n x k array, not shapes {a.shape} and {b.shape}")
    settings = {parameter.name: value for parameter, value in zip(BNNM.parameters, values, strict=False)}
    return shapes.problem(arrays.case_of(BNNM, (a, b), None, (len(a), *b.shape), **settings), n_axis_of_b=0)


def bnnm(
    a: Any,
    b: Any,
    a_offset: int = 0,
    b_offset: int = 0,
    c_offset: int = 0,
    c_mult: int = 1 << 21,
    *,
    out: np.ndarray | None = None,
    threads: int = 1,
) -> np.ndarray:
    """`clip((((a - a_offset) @ (b - b_offset).T + c_offset) * c_mult + 2**20) >> 21, 0, 255)` on uint8, exactly."""
    return arrays.apply(_pose, (a, b), out, threads, (a_offset, b_offset, c_offset, c_mult))
