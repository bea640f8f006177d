"""A case's seeded inputs, and an output for them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from perflab.checks.judge import evaluate, is_array
from perflab.model import DTYPES, Arrays, Case


def problem(case: Case, seed: int = 0) -> tuple[Arrays, np.ndarray]:
    rng = np.random.default_rng(seed)
    inputs = _inputs(case, rng)
    if case.value_range and not case.operator.any_values:
        _impose_range(case, inputs, _inputs(replace(case, value_range=None), np.random.default_rng(seed)), rng)
    out = new_output(case, inputs)
    if case.operator.reads_output(case):
        out[...] = rng.random(out.shape, np.float32) * 2 - 1
    return inputs, out


def _inputs(case: Case, rng: np.random.Generator) -> Arrays:
    made: Any = case.operator.inputs(case, rng)
    return (made,) if is_array(made) else tuple(made)


def _impose_range(case: Case, inputs: Arrays, usual: Arrays, rng: np.random.Generator) -> None:
    """Unless the operator has heeded the range itself, draw its float inputs from it."""
    assert case.value_range
    pairs = [(a, b) for a, b in zip(inputs, usual, strict=True) if is_array(a) and a.dtype.kind == "f"]
    if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        for array, _ in pairs:
            array[...] = rng.uniform(*case.value_range, array.shape)


def new_output(case: Case, inputs: Arrays) -> np.ndarray:
    if case.operator.output:
        return case.operator.output(case)
    result = evaluate(case.operator.reference, case, inputs, None)
    if result.dtype.kind != "f":
        return np.empty(result.shape, result.dtype)
    floats = [each.dtype for each in operands(case, inputs) if each.dtype.kind == "f"]
    is_own_type = case.dtype not in DTYPES or (floats and case.dtype == "f32")  # the default, which says little
    return np.empty(result.shape, next(iter(floats), result.dtype) if is_own_type else DTYPES[case.dtype])


def operands(case: Case, inputs: Arrays) -> list[np.ndarray]:
    """The inputs that hold data, as indices and masks do not: those of the case's dtype, or else floats, or bytes."""
    arrays = list(filter(is_array, inputs))
    for dtype in (DTYPES.get(case.dtype), "float64", "float32", "float16", "uint8", "int8"):
        if found := [each for each in arrays if dtype is not None and each.dtype == dtype]:
            return found
    return []
