"""What follows from a product's (m, n, k) alone, for gemm and bnnm alike."""

from collections.abc import Iterator

import numpy as np

from perflab.model import DTYPES, QUANTISED, Case, Cost, Parameter
from perflab.operators import arrays
from perflab.operators.problems import blocks

AXES = ("m", "n", "k")
GRID = (
    (1, 1, 1),
    (1, 70, 33),
    (2, 4, 3),
    (35, 1, 50),
    (5, 7, 11),
    (7, 9, 23),
    (6, 64, 16),
    (13, 17, 65),
    (50, 115, 37),
)
WEIGHTS = Parameter(
    "weights", "plain", str, choices=("plain", "packed"), ignorable=True, help="packed: B is rearranged before timing"
)


def cost(case: Case) -> Cost:
    m, n, k = case.shape
    size, read = DTYPES[case.dtype].itemsize, m * k + k * n
    old_output = m * n if "beta" in case.params else 0
    arithmetic = "int8" if case.dtype in QUANTISED else "f32"
    return Cost((read + old_output) * size, m * n * size, 2 * m * n * k, m * n, (read + m * n) * size, arithmetic)


def output(case: Case) -> np.ndarray:
    return np.empty(case.shape[:2], DTYPES[case.dtype])


def pieces(case: Case) -> Iterator[tuple[slice, slice]]:
    m, n, k = case.shape
    weight = max(k // 2, min(m, n, 1024), 1)
    return ((rows, columns) for rows in blocks(m, weight) for columns in blocks(n, weight))


def problem(case: Case, n_axis_of_b: int) -> arrays.Problem:
    def rows_fit(x: np.ndarray) -> bool:
        return x[:1].flags.c_contiguous

    axes = [arrays.FreeAxis((0, None), 0, least=256), arrays.FreeAxis((None, n_axis_of_b), 1, least=256)]
    return arrays.Problem(case, case.shape[:2], lambda x: rows_fit(x) or rows_fit(x.T), rows_fit, axes)
