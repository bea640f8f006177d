"""How the tuned kernel cuts up an image.

It has two ways to fill its vectors: with the channels of one pixel where there are many, and otherwise with a
stretch of a row. Either way it can first combine a window's rows into a line, and then combine along the line. That
takes `rows + columns` loads for an output, not `rows * columns`:

      a b c d e      rows of the image
      f g h i j
    . A B C D E .    a line, with `nothing` for padding
    [---]            an output
"""

from typing import NamedTuple

import numpy as np

from perflab.model import Case
from perflab.operators.rungs import NEAR_BYTES
from perflab.operators.window_pooling.windows import Axis
from perflab.simd import inline, lanes

TOGETHER = 4  # independent results at once, so that none waits for its last step and the loops are paid for once
LINES_BYTES = 16 << 10  # lines stay in L1, beside the rows that they are made from
TALL = 64  # rows of output from which one image has enough for its edges not to matter


class Tiling(NamedTuple):
    images: int
    channels: int
    columns: int  # of the output, at a time
    pitch: int  # elements from one line to the next
    by_pixel: bool
    uses_line: bool  # by pixel; not where windows hardly overlap
    across_images: bool  # by row, the lines taken together are one row of several images, or else several rows of one
    is_near: bool
    part_bytes: int


@inline
def span_of(across: Axis, left: int, columns: int) -> tuple[int, int, int]:
    """Where the windows of some outputs start, and the part of their span that is inside the image, in pixels."""
    start = left * across.stride - across.padding
    stop = start + (columns - 1) * across.stride + (across.taps - 1) * across.dilation + 1
    return start, max(start, 0), min(stop, across.size)


def plan(case: Case, down: Axis, across: Axis, kept: np.dtype) -> Tiling:
    """`kept` is the dtype of a line."""
    batch, _, _, channels = case.shape
    images, channels = (batch, channels) if case.layout == "nhwc" else (batch * channels, 1)
    by_pixel = channels >= lanes(kept, TOGETHER) or (across.stride > 1 and channels > lanes(kept))
    reach = (across.taps - 1) * across.dilation + 1
    # Count the loads for a row of outputs either way, and a store to the line as two.
    span = min(across.size, (across.outputs - 1) * across.stride + reach)
    uses_line = span * (down.taps + 2) + across.outputs * across.taps < across.outputs * down.taps * across.taps
    # Neighbouring tiles both combine the columns that they share, so a tile is several windows wide.
    room = LINES_BYTES // (max(1, channels) * kept.itemsize * (1 if by_pixel else TOGETHER))
    tiles = -(-across.outputs // ((max(room, 8 * (reach - across.stride), reach) - reach) // across.stride + 1))
    columns = -(-across.outputs // tiles)
    width = (columns - 1) * across.stride + reach
    line_bytes = ((min(width, across.size) if by_pixel else width) * channels * kept.itemsize // 64 + 2) * 64
    part_bytes = line_bytes * (uses_line if by_pixel else TOGETHER + 4 // kept.itemsize)
    across_images = images >= TOGETHER and down.outputs < TALL
    columns = across.outputs if by_pixel and not uses_line else columns
    pitch, is_near = line_bytes // kept.itemsize, case.cost.working_set_bytes <= NEAR_BYTES
    return Tiling(images, channels, columns, pitch, by_pixel, uses_line, across_images, is_near, part_bytes)
