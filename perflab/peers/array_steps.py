"""Variants made of whole-array calls that NumPy and PyTorch spell alike. Every buffer is allocated beforehand."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from perflab.model import Arrays, Call, Case
from perflab.peers.settings import extremes, geometry, is_packed, is_quantised, quants, scalings, spatial_axes
from perflab.peers.variants import Variant, aligned, need


class Steps:
    """Records calls on NumPy arrays, to be made through `library` on `view`s of them."""

    def __init__(self, library: Any, view: Callable[[np.ndarray], Any], copy: Callable[[Any, Any], Any]) -> None:
        self.library, self.view, self.copy_into = library, view, copy
        self.calls: list[Callable[[], Any]] = []

    def add(self, function: str | Callable[..., Any], *args: Any, out: np.ndarray, **keywords: Any) -> None:
        found = getattr(self.library, function) if isinstance(function, str) else function
        viewed = (self.view(arg) if isinstance(arg, np.ndarray) else arg for arg in args)
        self.calls.append(partial(found, *viewed, out=self.view(out), **keywords))

    def copy(self, source: np.ndarray, out: np.ndarray) -> np.ndarray:
        if source is not out:
            self.calls.append(partial(self.copy_into, self.view(out), self.view(source)))
        return out

    def as_f32(self, array: np.ndarray) -> np.ndarray:
        return self.copy(array, f32_like(array))

    def finish(self, case: Case, real: np.ndarray, out: np.ndarray, scale: float = 1, zero_point: int = 0) -> None:
        """Scale, round, clamp and store a float result."""
        if scale != 1:
            self.add("multiply", real, scale, out=real)
        if is_quantised(case):
            self.add("round", real, out=real)
            self.add("add", real, zero_point, out=real)
        if is_quantised(case) or "clamp" in case.params:
            self.add(
                "clip", real, *np.clip(case.params.get("clamp", extremes(case)), *extremes(case)).tolist(), out=real
            )
        self.copy(real, out)

    def call(self) -> Call:
        return Call(self.calls[0]) if len(self.calls) == 1 else Call(run_all, (self.calls,))


def run_all(calls: list[Callable[[], Any]]) -> None:
    for call in calls:
        call()


def f32_like(array: np.ndarray) -> np.ndarray:
    return array if array.dtype == np.float32 else aligned(np.zeros_like(array, np.float32))


def recorded(new_steps: Callable[[], Steps], recipe: Callable[[Steps, Case, Arrays, np.ndarray], None]) -> Variant:
    @wraps(recipe)
    def variant(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        recipe(steps := new_steps(), case, inputs, out)
        return steps.call()

    return variant


def clip_below(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    steps.add("clip", inputs[0], case.params.get("zero_point", 0), None, out=out)


def sum_then_scale(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    total = aligned(np.zeros(out.shape, np.int32)) if is_quantised(case) else f32_like(out)
    need(not is_quantised(case) or case.shape[1] * case.shape[2] * 255 < 2**31)
    steps.add("sum", inputs[0], spatial_axes(case), dtype=steps.view(total).dtype, out=total)
    sums_to_means(steps, case, steps.as_f32(total), out)


def product_with_ones(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    """A sum is a matrix-vector product, and BLAS has better loops for that than `sum` does."""
    images, height, width, channels = case.shape
    positions, total = height * width, f32_like(out)
    need(not is_quantised(case) or positions * 255 < 2**24)
    x = steps.as_f32(inputs[0])
    weights = aligned(np.full(positions, 1 if is_quantised(case) else 1 / positions, np.float32))
    if case.layout == "nchw":
        need(total.flags.c_contiguous)
        steps.add("matmul", x.reshape(-1, positions), weights, out=total.reshape(-1))
    elif images == 1:
        steps.add("matmul", weights[None], x.reshape(positions, channels), out=total)
    else:
        need(total.flags.c_contiguous)
        steps.add("matmul", weights[None], x.reshape(images, positions, channels), out=total[:, None])
    if is_quantised(case):
        sums_to_means(steps, case, total, out)
    else:
        steps.finish(case, total, out)


def sums_to_means(steps: Steps, case: Case, total: np.ndarray, out: np.ndarray) -> None:
    (input_scale, input_zero), (output_scale, output_zero) = quants(case)
    positions = case.shape[1] * case.shape[2]
    if input_zero:
        steps.add("subtract", total, input_zero * positions, out=total)
    steps.finish(case, total, out, input_scale / (positions * output_scale), output_zero)


def shifted_slices(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    """Pool down the columns and then along the rows, with one call for each tap of the window."""
    x, result = (steps.as_f32(inputs[0]), f32_like(out)) if case.dtype == "f16" else (inputs[0], out)
    rows, columns = spatial_axes(case)
    is_max = case.operator.name == "max_pool"
    combine, identity = ("maximum", extremes(case)[0]) if is_max else ("add", 0)
    halfway = aligned(np.zeros((*x.shape[:rows], out.shape[rows], *x.shape[columns:]), x.dtype))
    counts = []
    for axis, source, target, (window, stride, dilation, padding) in zip(
        (rows, columns), (x, halfway), (halfway, result), zip(*geometry(case), strict=True), strict=True
    ):
        source, target = source.swapaxes(0, axis), target.swapaxes(0, axis)
        count, whole, ragged = np.zeros(len(target), np.float32), list[Arrays](), list[Arrays]()
        for offset in range(-padding, window * dilation - padding, dilation):
            first, last = max(0, -(offset // stride)), min(len(target), -((offset - len(source)) // stride))
            if first < last:
                tap = source[first * stride + offset :: stride][: last - first]
                (whole if len(tap) == len(target) else ragged).append((tap, target[first:last]))
                count[first:last] += 1
        if len(whole) > 1:
            steps.add(combine, whole.pop()[0], whole.pop()[0], out=target)
        else:
            steps.copy(whole.pop()[0] if whole else np.array(identity, x.dtype), target)
        for tap, part in whole + ragged:
            steps.add(combine, part, tap, out=part)
        counts.append(count)
    if case.operator.name == "average_pool":
        shares = 1 / np.outer(*counts)
        shares = shares[..., None] if case.layout == "nhwc" else shares
        steps.add("multiply", result, shares if "padding" in case.params else shares.item(0), out=result)
    steps.copy(result, out)


def f32_product(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray, multiply: str = "matmul") -> None:
    """Every dtype goes through BLAS in f32. Packed weights are converted beforehand."""
    (a_scale, a_zero), (b_scale, b_zero), (output_scale, output_zero) = quants(case)
    alpha, beta = scalings(case)
    a, b = centred(steps, case, inputs, (a_zero, b_zero), np.float32)
    product = aligned(np.zeros(out.shape, np.float32)) if beta else f32_like(out)
    steps.add(multiply, a, b, out=product)
    scale = alpha * a_scale * b_scale / output_scale
    if not beta:
        return steps.finish(case, product, out, scale, output_zero)
    need(not is_quantised(case), "has no beta in 8 bits")
    old = steps.as_f32(out)
    for array, factor in ((product, alpha), (old, beta)):
        if factor != 1:
            steps.add("multiply", array, factor, out=array)
    steps.add("add", old, product, out=old)
    steps.copy(old, out)


def product_with_transposed_weights(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    """Packed weights may lie in whichever order BLAS is faster with."""
    need(is_packed(case))
    a, b = inputs
    f32_product(steps, case, (a, aligned(b.copy("F" if b.flags.c_contiguous else "C"))), out)


def centred(steps: Steps, case: Case, operands: Arrays, zero_points: tuple[int, int], dtype: type) -> list[np.ndarray]:
    """The operands in a float dtype, less their zero points."""
    converted = []
    for array, zero_point, beforehand in zip(operands, zero_points, (False, is_packed(case)), strict=True):
        if array.dtype != dtype and beforehand:
            array = aligned(array.astype(dtype) - zero_point)
        elif array.dtype != dtype:
            array = steps.copy(array, aligned(np.zeros_like(array, dtype)))
            if zero_point:
                steps.add("subtract", array, zero_point, out=array)
        converted.append(array)
    return converted


def exact_bnnm(steps: Steps, case: Case, inputs: Arrays, out: np.ndarray) -> None:
    """Floats hold these integers exactly: f32 while the sums stay below 2**24, and f64 for any result in range."""
    arguments, (a, b) = case.arguments, inputs
    dtype = np.float32 if case.shape[2] * 255**2 < 2**24 else np.float64
    a, b = centred(steps, case, (a, b.T), (arguments["a_offset"], arguments["b_offset"]), dtype)
    product = aligned(np.zeros(out.shape, dtype))
    steps.add("matmul", a, b, out=product)
    result = product if dtype is np.float64 else steps.copy(product, aligned(np.zeros(out.shape)))
    steps.add("add", result, arguments["c_offset"], out=result)
    steps.add("multiply", result, arguments["c_mult"] / 2**21, out=result)
    steps.add("add", result, 0.5, out=result)
    steps.add("clip", result, 0, 255, out=result)
    steps.copy(result, out)  # truncates, which is the shift
