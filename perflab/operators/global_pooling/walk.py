"""How the tuned kernel goes through an image, and what its two layouts share."""

import math
from typing import Any, NamedTuple

import numpy as np

from perflab.operators.formats import Encoding, encode, is_half, widen
from perflab.operators.rungs import NEAR_BYTES
from perflab.simd import REGISTER_BYTES, convert, fma, lanes, store_first
from perflab.simd.inlining import by_type, inline

LANES = lanes(np.float32)
CHUNK = 4096  # channels at a time: their sums stay in L1
FOLDED_WIDTH = 512  # elements: wide enough that the ragged end of a row matters little
MANY_ROWS = 10  # to a turn; more streams than this are not prefetched into L1
FEW_ROWS = 6  # streams that a prefetcher follows well; with the sums, they fit the 8 ways of one set of L1
FLOAT_CHAIN = 32  # float32 sums drift little if each is of so many shorter ones
ROWS_IN_16_BITS = 255  # and one more, of spare pixels
VALUES_IN_32_BITS = 1 << 22
FEW_PLANES, LONG_PLANE_BYTES = 16, 512 * REGISTER_BYTES


class Walk(NamedTuple):
    images: int
    channels: int
    positions: int
    offset: float  # added to each sum: the zero points of all its positions, negated
    run: int  # turns, or positions of a plane, that are added before their sum moves on to float64
    pixel_step: int = 1  # elements from one position to the next
    channel_step: int = 1
    fold: int = 1  # so many narrow pixels are taken as one row, which fills the vectors
    turns: int = 1  # each adds some rows in registers
    aligns: bool = False  # the rows of a turn lie whole registers apart
    has_long_planes: bool = False  # they are added one at a time, or else several at once
    piece: int = 0  # vectors of a plane that are added in one chain
    one: np.float32 = np.float32(1)  # which the compiler must not know


def _by_planes(x: np.ndarray, out: np.ndarray, positions: int, channel_step: int, offset: float) -> Walk:
    (images, channels), image_step = out.shape, x.strides[0] // x.itemsize
    if out.flags.c_contiguous and (channels == 1 or image_step == channels * channel_step):
        images, channels, channel_step = 1, images * channels, image_step // channels
    is_long = positions * x.itemsize >= (16 * REGISTER_BYTES if channels < FEW_PLANES else LONG_PLANE_BYTES)
    piece, run = (FLOAT_CHAIN, 4 * FLOAT_CHAIN**2 * LANES) if x.dtype.kind == "f" else (VALUES_IN_32_BITS,) * 2
    return Walk(
        images, channels, positions, offset, run, channel_step=channel_step, has_long_planes=is_long, piece=piece
    )


def _by_pixels(x: np.ndarray, out: np.ndarray, positions: int, pixel_step: int, offset: float) -> Walk:
    images, channels = out.shape
    fold = max(1, min(FOLDED_WIDTH // channels, positions // 16)) if pixel_step == channels else 1
    share_sets = pixel_step * fold * x.itemsize % 512 == 0  # such rows compete for a few sets of L1
    turns = -(-(positions // fold) // (FEW_ROWS if share_sets or x.nbytes > NEAR_BYTES else MANY_ROWS))
    # Rows that lie whole registers apart can all be loaded aligned, which is worth a few more turns.
    period = LANES // math.gcd(LANES, pixel_step * fold)
    aligns = x.itemsize == 4 and channels * fold >= 8 * LANES and -turns % period <= turns // 4
    turns += -turns % period * aligns
    run = FLOAT_CHAIN if x.dtype.kind == "f" else ROWS_IN_16_BITS // -(-(positions // fold) // turns)
    return Walk(images, channels, positions, offset, run, pixel_step=pixel_step, fold=fold, turns=turns, aligns=aligns)


def plan(x: np.ndarray, out: np.ndarray, layout: str, offset: float) -> Walk:
    """`offset` is what to add to each sum."""
    steps = [stride // x.itemsize for stride in x.strides]
    height, width = x.shape[1:3] if layout == "nhwc" else x.shape[2:]
    pixel_step, channel_step = (steps[2 if width > 1 else 1], 1) if layout == "nhwc" else (1, steps[1])
    if height * width == 1 and channel_step == 1:
        pixel_step = out.shape[1]
    if pixel_step == 1:
        return _by_planes(x, out, height * width, channel_step, offset)
    return _by_pixels(x, out, height * width, pixel_step, offset)


@by_type
def add_lanewise(total: Any, stored: Any, one: Any) -> Any:
    if is_half(stored):  # many CPUs convert in the units that add, and have others that multiply and add
        return lambda total, stored, one: fma(widen(stored), one, total)
    return lambda total, stored, one: total + convert(stored, total)


@inline
def write_means(total: Any, walk: Walk, how: Encoding, means: Any, count: int) -> None:
    store_first(means, 0, count, encode(total + convert(walk.offset, total), how, means))
