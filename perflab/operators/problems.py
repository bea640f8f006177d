"""What the operators' definitions share: seeded inputs, and cutting a large problem into pieces to check."""

import math
from collections.abc import Iterator

import numpy as np

from perflab.model import DTYPES, QUANTISED, Case, Shape

PIECE = 1 << 20  # elements: 8 MiB as float64
_PERIOD = 1_000_003  # longer inputs repeat, which is far quicker to make; a prime, so no stride hides behind it


def random_array(case: Case, rng: np.random.Generator, shape: Shape, value_range: tuple[float, float]) -> np.ndarray:
    """Floats uniform in the case's range, or else in `value_range`; 8-bit values over the whole dtype."""
    dtype, size = DTYPES[case.dtype], math.prod(shape)
    if case.dtype in QUANTISED:
        values = rng.integers(256, size=min(size, _PERIOD), dtype=np.uint8).view(dtype)
    else:
        low, high = case.value_range or value_range
        values = (rng.random(min(size, _PERIOD), np.float32) * (high - low) + low).astype(dtype)
    return (values if size <= _PERIOD else np.resize(values, size)).reshape(shape)


def blocks(length: int, elements_each: int = 1) -> Iterator[slice]:
    """Slices of an axis that each cover about `PIECE` elements."""
    step = max(1, PIECE // max(1, elements_each))
    return (slice(start, start + step) for start in range(0, length, step))


def in_layout_order(shape: Shape, layout: str) -> Shape:
    batch, height, width, channels = shape
    return shape if layout == "nhwc" else (batch, channels, height, width)


def logical_shape(x: np.ndarray, layout: str) -> Shape:
    return x.shape if layout == "nhwc" else (x.shape[0], *x.shape[2:], x.shape[1])


def image_pieces(case: Case, x: np.ndarray) -> Iterator[tuple[np.ndarray, slice, slice]]:
    """Pooling treats each image and channel by itself: pieces of `x`, with their images and channels."""
    batch, height, width, channels = case.shape
    for images in blocks(batch, height * width * channels):
        for some in blocks(channels, height * width):
            yield x[images, ..., some] if case.layout == "nhwc" else x[images, some], images, some


def saturate(steps: np.ndarray, dtype: str) -> np.ndarray:
    limits = np.iinfo(DTYPES[dtype])
    return np.clip(steps, limits.min, limits.max)
