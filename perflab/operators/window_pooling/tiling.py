"""How the tuned kernel cuts up an image.

It has two ways to keep several vectors busy: with a run of neighbouring elements, which is a pixel of many channels
or a long row without a stride; and otherwise with a stretch of several rows. Either way it can first combine a
window's rows into a line, and then combine along the line. That takes `rows + columns` loads for an output, not
`rows * columns`:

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
OWN_LOADS = 3  # taps each way that have a load of their own; CPUs prefetch by following the stride of each load
LINES_BYTES = 16 << 10  # lines stay in L1, beside the rows that they are made from
# The lines of one stream's band. A load that straddles two stores still on their way waits, so several lines are made
# before the first is read; but fewer from a distant image, whose fetching pauses while they are.
NEAR_BAND_BYTES, FAR_BAND_BYTES = LINES_BYTES // TOGETHER, 1 << 10
STREAM_BYTES = (37 << 10) + 64  # room for those lines; far from a power of two, or streams would compete for L1's sets
FAR_BYTES = 6 << 20  # likely to come from memory, where prefetching pays
MOST_AHEAD_BYTES = 64 << 10
AHEAD = 1 << 10  # elements, where the next row is further than that
STORE = 0.5  # to a line, counted in loads
NARROW, NARROW_STRIDED, NARROW_AT_EDGES = 3, 0.75, 0.25  # vectors; such a pixel is quicker pooled by row
LONG_RUN = 10  # vectors, from which one run of pixels is quicker than several rows at once
TALL = 64  # rows of output from which one image has enough for its edges not to matter


class Tiling(NamedTuple):
    images: int
    channels: int
    columns: int  # of the output, at a time
    part_bytes: int
    by_pixel: bool = False
    ahead: int = 0  # elements; how far on to prefetch, if at all
    uses_line: bool = False  # by pixel; not where windows hardly overlap
    # The rest is for pooling by row.
    across_images: bool = False  # the streams are in several images, or else in one
    shared_rows: int = 0  # of the output, shared out at a time among the streams in one image
    band_rows: int = 0
    band_images: int = 0
    pitch: int = 0  # elements from one line to the next
    outputs_in_vector: int = 0  # made of one vector of a line
    rows_in_vector: int = 0  # of the output; 0 if a row does not fit, and so needs a line


@inline
def span_of(across: Axis, left: int, columns: int) -> tuple[int, int, int]:
    """Where the windows of some outputs start, and the part of their span that is inside the image, in pixels."""
    start = left * across.stride - across.padding
    stop = start + (columns - 1) * across.stride + (across.taps - 1) * across.dilation + 1
    return start, max(start, 0), min(stop, across.size)


def _tile(across: Axis, room: int) -> tuple[int, int]:
    """A tile's outputs and pixels, with `room` for so many. Tiles overlap, so each is several windows wide."""
    most = (max(room, 8 * (across.reach - across.stride), across.reach) - across.reach) // across.stride + 1
    tiles = -(-across.outputs // most)
    columns = -(-across.outputs // tiles)
    return columns, (columns - 1) * across.stride + across.reach


def _by_pixel(images: int, channels: int, down: Axis, across: Axis, kept: np.dtype, size: int) -> Tiling:
    next_row = down.stride * across.size * channels  # the same place there is sure to be wanted
    ahead = (next_row if next_row * kept.itemsize <= MOST_AHEAD_BYTES else AHEAD) * (size > FAR_BYTES)
    # Count the loads for a row of outputs either way. With a stride, only the line fills the last vector of a pixel.
    span = min(across.size, (across.outputs - 1) * across.stride + across.reach)
    filled = channels / (channels + -channels % lanes(kept)) if across.stride > 1 else 1
    is_one_chain = across.outputs < TOGETHER and channels < TOGETHER * lanes(kept)  # each tap waits for the last
    directly = across.outputs * down.taps * across.taps * (1.5 if is_one_chain else 1)
    if span * filled * (down.taps + STORE) + across.outputs * across.taps >= directly:
        return Tiling(images, channels, across.outputs, 0, by_pixel=True, ahead=ahead)
    room = LINES_BYTES if size <= NEAR_BYTES else 8 * LINES_BYTES  # from further away, long pieces of rows matter more
    columns, pixels = _tile(across, room // (channels * kept.itemsize))
    line_bytes = (min(pixels, across.size) * channels * kept.itemsize // 64 + 2) * 64
    return Tiling(images, channels, columns, line_bytes, by_pixel=True, ahead=ahead, uses_line=True)


def _rows_in_vector(channels: int, down: Axis, across: Axis, one: int) -> int:
    row_length, out_length = across.size * channels, across.outputs * channels
    if max(row_length, out_length) > one or row_length + across.padding * channels > 256:  # lane numbers may be bytes
        return 0
    return min((one // row_length - 1) // down.stride + 1, one // out_length)


def _by_row(images: int, channels: int, down: Axis, across: Axis, kept: np.dtype, is_near: bool) -> Tiling:
    one, row_length = lanes(kept), across.size * channels
    rows_in_vector = _rows_in_vector(channels, down, across, one)
    columns, pixels = _tile(across, NEAR_BAND_BYTES // (channels * kept.itemsize))
    columns = across.outputs if rows_in_vector else columns
    is_gapless = rows_in_vector or (columns == across.outputs and down.stride == 1 and not across.padding)
    pitch = row_length if is_gapless else -(-pixels * channels // one) * one
    lines = max(1, (NEAR_BAND_BYTES if is_near else FAR_BAND_BYTES) // (pitch * kept.itemsize))
    band_rows = down.outputs if rows_in_vector else min(lines, down.outputs)
    across_images = images >= TOGETHER * (1 if down.outputs < TALL else 4)
    # Streams that lie close together share rows of the image; those that lie far apart are prefetched better.
    lie_close = not across_images and (is_near or down.taps > down.stride + 1)
    return Tiling(
        *(images, channels, columns),
        part_bytes=TOGETHER * STREAM_BYTES + ((columns * channels + 2 * one) // 16 + 1) * 64,  # and the weights
        across_images=across_images,
        shared_rows=TOGETHER * band_rows if lie_close else down.outputs,
        band_rows=band_rows,
        band_images=min(max(1, lines // band_rows), -(-images // TOGETHER)),
        pitch=pitch,
        outputs_in_vector=((one - channels) // (across.stride * channels) + 1) * channels if across.stride > 1 else one,
        rows_in_vector=rows_in_vector,
    )


def plan(case: Case, down: Axis, across: Axis, kept: np.dtype) -> Tiling:
    """`kept` is the dtype of a line."""
    batch, _, _, channels = case.shape
    images, channels = (batch, channels) if case.layout == "nhwc" else (batch * channels, 1)
    size = case.cost.working_set_bytes
    if not channels:
        return Tiling(0, channels, 1, 0, by_pixel=True)
    # By row, a stride wastes lanes, and the rows at the edges of a lone image waste streams.
    is_mostly_edges = down.padding and images < TOGETHER and down.outputs < 4 * TOGETHER
    most_vectors = NARROW_AT_EDGES if is_mostly_edges else NARROW_STRIDED if across.stride > 1 else NARROW
    is_long_run = across.stride == 1 and across.outputs * channels >= lanes(kept) * (LONG_RUN + 2 * across.padding)
    if channels < lanes(kept) * most_vectors and not is_long_run:
        tiling = _by_row(images, channels, down, across, kept, size <= NEAR_BYTES)
        if (tiling.pitch + 2 * lanes(kept)) * kept.itemsize <= STREAM_BYTES:
            return tiling
    return _by_pixel(images, channels, down, across, kept, size)
