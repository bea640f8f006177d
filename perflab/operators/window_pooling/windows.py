"""Where windows lie, and the little in which sum, average and maximum differ."""

from typing import Any, NamedTuple

import numpy as np

from perflab.model import Case, Shape
from perflab.operators.formats import is_quantised, widen
from perflab.operators.problems import in_layout_order
from perflab.simd import maximum
from perflab.simd.inlining import by_type, inline


class Axis(NamedTuple):
    size: int
    taps: int
    stride: int
    dilation: int
    padding: int
    outputs: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1


def axes_of(case: Case) -> list[Axis]:
    settings = (case.arguments[name] for name in ("window", "stride", "dilation", "padding"))
    return [
        Axis(size, taps, stride, dilation, padding, (size + 2 * padding - (taps - 1) * dilation - 1) // stride + 1)
        for size, taps, stride, dilation, padding in zip(case.shape[1:3], *settings, strict=True)
    ]


def output_shape(case: Case) -> Shape:
    down, across = axes_of(case)
    return in_layout_order((case.shape[0], down.outputs, across.outputs, case.shape[3]), case.layout)


@inline
def taps_inside(axis: Axis, output: int) -> tuple[int, int]:
    """The first position of an output's window that is inside the image, and how many are."""
    first, taps = output * axis.stride - axis.padding, axis.taps
    while first < 0:
        first, taps = first + axis.dilation, taps - 1
    while first + (taps - 1) * axis.dilation >= axis.size:
        taps -= 1
    return first, taps


@inline
def whole_windows(axis: Axis, first: int, last: int) -> tuple[int, int]:
    """The outputs from `first` to `last` whose windows are wholly inside the image."""
    while first < last and taps_inside(axis, first)[1] < axis.taps:
        first += 1
    while first < last and taps_inside(axis, last - 1)[1] < axis.taps:
        last -= 1
    return first, last


# Each reduction is a type, so that a kernel is compiled for it. `nothing` is the value that changes no result.
class Sum(NamedTuple):
    nothing: Any


class Average(NamedTuple):
    nothing: Any


class Maximum(NamedTuple):
    nothing: Any


def reduction_for(kind: type, dtype: np.dtype) -> Any:
    if dtype.kind != "f":
        return kind(dtype.type(np.iinfo(dtype).min))
    return kind(np.float32(-np.inf if kind is Maximum else 0))


@by_type
def combine(reduction: Any, total: Any, stored: Any) -> Any:
    if reduction.instance_class is Maximum:
        return lambda reduction, total, stored: maximum(total, operand(stored))
    return lambda reduction, total, stored: total + operand(stored)


@by_type
def operand(stored: Any) -> Any:
    """The largest of 8-bit values fits 8 bits."""
    return (lambda stored: stored) if is_quantised(stored) else (lambda stored: widen(stored))


@by_type
def weigh(reduction: Any, total: Any, weight: Any) -> Any:
    """Only an average has a weight: one over the number of positions."""
    if reduction.instance_class is Average:
        return lambda reduction, total, weight: total * weight
    return lambda reduction, total, weight: total


@by_type
def is_average(reduction: Any) -> Any:
    answer = reduction.instance_class is Average
    return lambda reduction: answer
