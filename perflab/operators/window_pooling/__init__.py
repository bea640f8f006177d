"""sum_pool, average_pool and max_pool: one number from each window. Positions outside the image are left out."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from perflab import peers
from perflab.model import DTYPES, Arrays, Case, Cost, Kernel, Operator, Shape, choose
from perflab.operators import arrays, parameters
from perflab.operators.problems import image_pieces, in_layout_order, logical_shape, random_array
from perflab.operators.window_pooling.kernels import ladder
from perflab.operators.window_pooling.windows import Average, Maximum, Sum, axes_of, output_shape

LAYOUTS = ("nhwc", "nchw")
MOST_PADDING = 1024
Pair = tuple[int, int]


def pooled(
    combine: np.ufunc, x: np.ndarray, layout: str, window: Pair, stride: Pair, dilation: Pair, padding: Pair
) -> np.ndarray:
    """A window is a rectangle, so combine down the rows and then along the columns."""
    outside = -np.inf if combine is np.maximum else 0
    result = x.astype(np.float64)
    for axis, taps, step, gap, pad in zip(
        (1, 2) if layout == "nhwc" else (2, 3), window, stride, dilation, padding, strict=True
    ):
        widths = [(pad, pad) if each == axis else (0, 0) for each in range(4)]
        padded = (np.pad(result, widths, constant_values=outside) if pad else result).swapaxes(0, axis)
        starts = len(padded) - (taps - 1) * gap
        total = padded[:starts:step].copy(order="K")
        for tap in range(1, taps):
            combine(total, padded[tap * gap : tap * gap + starts : step], out=total)
        result = total.swapaxes(0, axis)
    return result


def averaged(x: np.ndarray, layout: str, window: Pair, stride: Pair, dilation: Pair, padding: Pair) -> np.ndarray:
    ones = np.ones_like(x[:1, :, :, :1] if layout == "nhwc" else x[:1, :1])
    total, inside = (pooled(np.add, each, layout, window, stride, dilation, padding) for each in (x, ones))
    return total / inside


def _validate(case: Case) -> None:
    if max(case.arguments["padding"]) > MOST_PADDING:
        raise ValueError(f"padding {case.params['padding']} is above the limit of {MOST_PADDING}")
    for name, axis in zip(("height", "width"), axes_of(case), strict=True):
        reach = axis.reach
        if reach > axis.size + 2 * axis.padding:
            raise ValueError(
                f"window {case.params['window']} spans {reach}, more than the padded {name} of "
                f"{axis.size + 2 * axis.padding}; use a smaller window or dilation, or more padding"
            )
        # A window can only miss the image if it starts before it, or is the last.
        starts = [
            *range(-axis.padding, 0, axis.stride)[: axis.outputs],
            (axis.outputs - 1) * axis.stride - axis.padding,
        ]
        if any(start + reach <= 0 or max(start, start % axis.dilation) >= axis.size for start in starts):
            raise ValueError(
                f"a window lies wholly outside the {name} of {axis.size}; use less padding than {axis.padding}"
            )


def _cost(case: Case) -> Cost:
    size, outputs = DTYPES[case.dtype].itemsize, math.prod(output_shape(case))
    # Windows that are further apart than they are tall skip whole rows; skipped columns mostly share cache lines.
    down, across = axes_of(case)
    rows = min(down.size, down.outputs * down.taps)
    columns = (
        across.size
        if case.layout == "nchw" or case.shape[3] * size < 64
        else min(across.size, across.outputs * across.taps)
    )
    read, held = case.shape[0] * rows * columns * case.shape[3], math.prod(case.shape)
    return Cost(read * size, outputs * size, outputs * down.taps * across.taps, held, (held + outputs) * size, None)


def _pieces(case: Case, inputs: Arrays, out: np.ndarray) -> Iterator[tuple[Arrays, np.ndarray]]:
    for x, images, some in image_pieces(case, *inputs):
        yield (x,), out[images, ..., some] if case.layout == "nhwc" else out[images, some]


def _grid(dtype: str, layout: str) -> Iterator[tuple[Shape, dict[str, Any]]]:
    settings: list[dict[str, Any]] = [{"window": window} for window in (1, 2, 3, 4, (2, 5), (7, 1))]
    settings += [{"window": 3, name: value} for name in ("stride", "dilation") for value in (2, 3, (1, 2), (2, 1))]
    settings += [{"window": 3, "padding": value} for value in (1, 2, (0, 1), (1, 0))]
    settings += [{"window": (3, 4), "stride": (2, 3), "dilation": (2, 1), "padding": (2, 1)}]
    for shape in ((1, 7, 8, 1), (2, 9, 37, 3), (1, 8, 11, 16), (3, 10, 7, 21), (1, 7, 9, 70)):
        yield from ((shape, params) for params in settings)


def _operator(
    name: str, reference: Callable[..., np.ndarray], kind: type, dtypes: tuple[str, ...], others: tuple[Kernel, ...]
) -> Operator:
    def magnitude(x: np.ndarray, layout: str, window: Pair, stride: Pair, dilation: Pair, padding: Pair) -> np.ndarray:
        return reference(np.abs(x), layout, window, stride, dilation, padding)

    return Operator(
        name,
        reference,
        inputs=lambda case, rng: (random_array(case, rng, in_layout_order(case.shape, case.layout), (-1, 1)),),
        cost=_cost,
        kernels=[*ladder(kind), *others],
        dtypes=dtypes,
        layouts=LAYOUTS,
        axes=("N", "H", "W", "C"),
        shape=(1, 32, 32, 16),
        size_axis=("C", 4, 4096),
        parameters=(
            parameters.pair("window", None, 1, required=dict.fromkeys(dtypes, (4, 4)), help="rows x columns"),
            parameters.pair("stride", 1, 1, help="from one window to the next"),
            parameters.pair("dilation", 1, 1, help="between a window's positions"),
            parameters.pair("padding", 0, 0, help="on each side"),
        ),
        validate=_validate,
        output=lambda case: np.empty(output_shape(case), DTYPES[case.dtype]),
        terms=lambda case: 0 if kind is Maximum else math.prod(case.params["window"]),
        magnitude=None if kind is Maximum else magnitude,
        pieces=_pieces,
        grid=_grid,
        any_values=True,
    )


AVERAGE_POOL = _operator("average_pool", averaged, Average, parameters.FLOATS, peers.AVERAGE_POOL)
SUM_POOL = _operator("sum_pool", partial(pooled, np.add), Sum, parameters.FLOATS, peers.sum_pool(AVERAGE_POOL))
MAX_POOL = _operator("max_pool", partial(pooled, np.maximum), Maximum, tuple(DTYPES), peers.MAX_POOL)


def _array_function(operator: Operator, summary: str) -> Callable[..., np.ndarray]:
    def pose(x: np.ndarray, layout: str, *values: Any) -> arrays.Problem:
        if x.ndim != 4:
            raise ValueError(f"{operator.name} takes a 4-D array, not shape {x.shape}")
        settings = {parameter.name: value for parameter, value in zip(operator.parameters, values, strict=True)}
        case = arrays.case_of(operator, (x,), layout, logical_shape(x, choose("layout", layout, LAYOUTS)), **settings)
        channels = arrays.FreeAxis((1,), 1) if layout == "nchw" else arrays.FreeAxis((3,), 3, least=64)
        axes = [arrays.FreeAxis((0,), 0), channels]
        return arrays.Problem(case, output_shape(case), arrays.is_contiguous, arrays.is_contiguous, axes)

    def pool(
        x: Any,
        window: int | Pair,
        stride: int | Pair = 1,
        dilation: int | Pair = 1,
        padding: int | Pair = 0,
        layout: str = "nhwc",
        *,
        out: np.ndarray | None = None,
        threads: int = 1,
    ) -> np.ndarray:
        return arrays.apply(pose, (x,), out, threads, (layout, window, stride, dilation, padding))

    pool.__name__ = pool.__qualname__ = operator.name
    pool.__doc__ = f"{summary} of a 4-D array. Positions outside the image are left out."
    return pool


sum_pool = _array_function(SUM_POOL, "The sum over each window")
average_pool = _array_function(AVERAGE_POOL, "The mean over each window")
max_pool = _array_function(MAX_POOL, "The largest value (or NaN) in each window")
