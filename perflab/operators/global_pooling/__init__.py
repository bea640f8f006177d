"""global_average_pool: the mean over all positions, for each image and channel."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from perflab import peers
from perflab.model import DTYPES, QUANTISED, Arrays, Case, Cost, Operator, Shape, choose
from perflab.operators import arrays, parameters
from perflab.operators.global_pooling.kernels import KERNELS
from perflab.operators.problems import image_pieces, in_layout_order, logical_shape, random_array, saturate

LAYOUTS = ("nhwc", "nchw")


def reference(x: np.ndarray, layout: str, dtype: str, clamp: Any, input_quant: Any, output_quant: Any) -> np.ndarray:
    mean = x.mean(axis=(1, 2) if layout == "nhwc" else (2, 3), dtype=np.float64)
    if clamp is None:
        clamp = (-np.inf, np.inf)
    if dtype not in QUANTISED:
        return np.clip(mean, *clamp)
    (input_scale, input_zero), (output_scale, output_zero) = input_quant, output_quant
    return saturate(np.clip((mean - input_zero) * input_scale / output_scale + output_zero, *clamp), dtype)


def _magnitude(x: np.ndarray, layout: str, dtype: str, input_quant: Any, output_quant: Any) -> np.ndarray:
    if dtype in QUANTISED:
        return np.abs(reference(x, layout, dtype, None, input_quant, output_quant) - output_quant[1])
    return reference(np.abs(x), layout, dtype, None, None, None)


def _inputs(case: Case, rng: np.random.Generator) -> Arrays:
    *rest, channels = case.shape
    shape = in_layout_order((*rest, case.params.get("input_stride", channels)), case.layout)
    x = random_array(case, rng, shape, (0.1, 1) if case.dtype == "f16" else (0, 1))
    return (x[..., :channels] if case.layout == "nhwc" else x,)


def _output(case: Case) -> np.ndarray:
    batch, *_, channels = case.shape
    return np.empty((batch, case.params.get("output_stride", channels)), DTYPES[case.dtype])[:, :channels]


def _cost(case: Case) -> Cost:
    batch, height, width, channels = case.shape
    size, items = DTYPES[case.dtype].itemsize, math.prod(case.shape)
    pitches = (case.params.get(name, channels) for name in ("input_stride", "output_stride"))
    spanned = batch * (height * width * next(pitches) + next(pitches)) * size
    arithmetic = "f16" if case.dtype == "f16" else None  # converting is slower than reading from L2
    return Cost(items * size, batch * channels * size, items, items, spanned, arithmetic)


def _validate(case: Case) -> None:
    if not all(case.shape[1:]):
        raise ValueError(f"global_average_pool needs at least one position and channel, not N x H x W x C {case.shape}")
    for name in {"input_stride", "output_stride"} & set(case.params):
        if case.params[name] < case.shape[3]:
            raise ValueError(f"{name} {case.params[name]} is below the {case.shape[3]} channels")
    if "input_stride" in case.params and case.layout != "nhwc":
        raise ValueError("input_stride is the distance between pixels, so it needs layout nhwc")
    parameters.validate_quantisation(case)


def _grid(dtype: str, layout: str) -> Iterator[tuple[Shape, dict[str, Any]]]:
    lowest = int(np.iinfo(DTYPES[dtype]).min) if dtype in QUANTISED else 0
    middle = lowest + 128 if dtype in QUANTISED else 0.5
    variations: list[dict[str, Any]] = [{}, {"clamp": (middle, math.inf)}, {"clamp": (-math.inf, middle)}]
    for name, zero_point in (("input_quant", 121), ("output_quant", 133)) if dtype in QUANTISED else ():
        variations += [{name: (0.01 * math.pi**power, lowest + zero_point)} for power in range(9)]
        variations += [{name: (1.0, lowest + step)} for step in range(0, 256, 51)]
    all_channels, widths = (range(1, 92, 15), range(1, 29)) if layout == "nhwc" else (range(1, 20), range(25, 32))
    for channels in all_channels:
        strides = ("input_stride", "output_stride") if layout == "nhwc" else ()
        for width in widths:
            yield from (((1, 1, width, channels), params) for params in variations)
            yield (3, 1, width, channels), {}
            yield from (((3, 1, width, channels), {name: 5 * channels}) for name in strides)


GLOBAL_AVERAGE_POOL = Operator(
    "global_average_pool",
    reference,
    _inputs,
    _cost,
    kernels=[*KERNELS, *peers.GLOBAL_AVERAGE_POOL],
    dtypes=tuple(DTYPES),
    layouts=LAYOUTS,
    axes=("N", "H", "W", "C"),
    shape=(1, 7, 7, 1000),
    size_axis=("C", 16, 65_536),
    parameters=(
        parameters.CLAMP,
        parameters.quantisation("input_quant", qu8=(1.0, 121), qs8=(1.0, -7)),
        parameters.quantisation("output_quant", qu8=(1.0, 133), qs8=(1.0, 5)),
        parameters.integer("input_stride", None, 1, 2**40, help="elements from one pixel to the next"),
        parameters.integer("output_stride", None, 1, 2**40, help="elements from one image's result to the next"),
    ),
    validate=_validate,
    output=_output,
    terms=lambda case: case.shape[1] * case.shape[2],
    magnitude=_magnitude,
    pieces=lambda case, inputs, out: (((x,), out[images, some]) for x, images, some in image_pieces(case, *inputs)),
    grid=_grid,
    any_values=True,
)


def _pose(x: np.ndarray, layout: str, clamp: Any, input_quant: Any, output_quant: Any) -> arrays.Problem:
    if x.ndim != 4:
        raise ValueError(f"global_average_pool takes a 3-D or 4-D array, not shape {x.shape}")
    shape = batch, height, width, channels = logical_shape(x, choose("layout", layout, LAYOUTS))
    settings = {"clamp": clamp, "input_quant": input_quant, "output_quant": output_quant}
    case = arrays.case_of(GLOBAL_AVERAGE_POOL, (x,), layout, shape, **settings)

    def fits(x: np.ndarray) -> bool:
        if layout == "nchw":
            return x[0, 0].flags.c_contiguous
        pixel_stride = x.strides[2 if width > 1 else 1]
        evenly_spaced = 1 in (height, width) or x.strides[1] == width * pixel_stride
        return x[0, 0, 0].flags.c_contiguous and evenly_spaced and pixel_stride >= channels * x.itemsize

    axes = [arrays.FreeAxis((0,), 0), arrays.FreeAxis((layout.index("c"),), 1, least=64 if layout == "nhwc" else 1)]
    return arrays.Problem(case, (batch, channels), fits, lambda out: out[0].flags.c_contiguous, axes)


def global_average_pool(
    x: Any,
    layout: str = "nhwc",
    clamp: tuple[float, float] | None = None,
    input_quant: tuple[float, int] | None = None,
    output_quant: tuple[float, int] | None = None,
    *,
    out: np.ndarray | None = None,
    threads: int = 1,
) -> np.ndarray:
    """The N x C means of N x H x W x C (`nhwc`) or N x C x H x W (`nchw`); a 3-D input has one spatial axis."""
    x = arrays.as_array(x)
    if x.ndim == 3:
        x = x[:, :, None]
    return arrays.apply(_pose, (x,), out, threads, (layout, clamp, input_quant, output_quant))
