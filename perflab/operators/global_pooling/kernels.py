"""The ladder of global average pooling."""

from typing import Any, NamedTuple

import numpy as np

from perflab.model import QUANTISED, Arrays, Call, Case, Kernel
from perflab.operators.formats import Encoding, encode, encoding, is_quantised, widen
from perflab.operators.rungs import scalar_and_auto, scratch, team_for
from perflab.simd import (
    bitcast,
    convert,
    lanes,
    load,
    load_first,
    pointer,
    share,
    splat,
    spread,
    store,
    store_first,
    sum_lanes,
)
from perflab.simd.compiled import specialise
from perflab.simd.inlining import Constant, by_type, inline
from perflab.simd.threads import Team

LANES = lanes(np.float32)
STRIP = 4 * LANES  # four independent sums keep the adders busy while each waits for its last result
CHUNK = 2048  # channels at a time: their sums stay in L1
RUN = 32  # additions before a sum moves on to float64: integers cannot overflow, and floats drift little
THREAD_BYTES = 512 << 10


def loops_nhwc(x: np.ndarray, out: np.ndarray, sums: np.ndarray, start: Any, how: Encoding) -> None:
    batch, height, width, channels = x.shape
    for n in range(batch):
        for c in range(channels):
            sums[c] = start
        for h in range(height):
            for w in range(width):
                pixel = pointer(x, (n, h, w, 0))
                for c in range(channels):
                    sums[c] += widen(pixel[c])
        means = pointer(out, (n, 0))
        for c in range(channels):
            means[c] = encode(sums[c], how, out)


def loops_nchw(x: np.ndarray, out: np.ndarray, sums: np.ndarray, start: Any, how: Encoding) -> None:
    batch, channels, height, width = x.shape
    for n in range(batch):
        for c in range(channels):
            plane, total = pointer(x, (n, c, 0, 0)), start
            for position in range(height * width):
                total += widen(plane[position])
            out[n, c] = encode(total, how, out)


class Walk(NamedTuple):
    """How the tuned kernel goes through an image."""

    positions: int
    channels: int
    pixel_step: int  # elements from one position to the next
    channel_step: int
    fold: int  # so many narrow pixels are taken as one row, which fills the vectors
    rows_at_once: int
    offset: float  # added to each sum: the zero points of all its positions, negated


@by_type
def addend(stored: Any) -> Any:
    """8-bit values are added in 16 bits, which is twice as many to a register as in 32."""
    return (lambda stored: convert(stored, np.int16)) if is_quantised(stored) else (lambda stored: widen(stored))


@inline
def add_strip(x: Any, step: int, rows: int, count: int) -> Any:
    """The sum of `rows` vectors that lie `step` apart."""
    total = addend(load_first(x, 0, count, STRIP))
    for row in range(1, rows):
        total += addend(load_first(x, row * step, count, STRIP))
    return total


@inline
def add_rows(x: Any, step: int, rows: int, width: int, readable: int, sums: Any) -> None:
    """Add `rows` rows to `sums`. Lanes past `width` are never used, so they need no mask while they are `readable`."""
    for c in range(0, width, STRIP):
        if c + STRIP <= readable:
            total = add_strip(pointer(x, c), step, rows, STRIP)
        else:
            total = add_strip(pointer(x, c), step, rows, width - c)
        store(sums, c, load(sums, c, STRIP) + convert(total, sums))


@inline
def fill(sums: Any, width: int, value: Any) -> None:
    for c in range(0, width, STRIP):
        store(sums, c, splat(convert(value, sums), STRIP))


@inline
def sum_pixels(x: Any, positions: int, width: int, walk: Walk, sums: Any) -> None:
    """`sums[c] = the sum of channel c` over some positions, row after row as they lie in memory."""
    step, row_width = walk.pixel_step * walk.fold, width * walk.fold
    rows, spare = positions // walk.fold, positions % walk.fold
    end = (positions - 1) * walk.pixel_step + width
    fill(sums, row_width, 0)
    for first in range(0, rows, walk.rows_at_once):
        count = min(walk.rows_at_once, rows - first)
        add_rows(pointer(x, first * step), step, count, row_width, end - (first + count - 1) * step, sums)
    add_rows(pointer(x, rows * step), step, 1, spare * width, spare * width, sums)
    if walk.fold > 1:
        for c in range(0, width, LANES):
            total = load(sums, c, LANES)
            for pixel in range(1, walk.fold):
                total += load(sums, pixel * width + c, LANES)
            store_first(sums, c, width - c, total)


@inline
def sum_plane(x: Any, positions: int, sums: Any, step: Constant, one: Constant) -> Any:
    whole = positions - positions % step
    total = convert(addend(load_first(x, whole, positions - whole, one)), sums)
    for position in range(whole + one, positions, one):
        total += convert(addend(load_first(x, position, positions - position, one)), sums)
    if whole:
        wide = convert(addend(load(x, 0, step)), sums)
        for position in range(step, whole, step):
            wide += convert(addend(load(x, position, step)), sums)
        return sum_lanes(total) + sum_lanes(wide)
    return sum_lanes(total)


@inline
def sum_planes(x: Any, positions: int, width: int, walk: Walk, sums: Any) -> None:
    """The same where each channel's positions lie side by side: add along a vector's lanes, then across them."""
    for c in range(width):
        sums[c] = sum_plane(pointer(x, c * walk.channel_step), positions, sums, STRIP, LANES)


@inline
def tuned_part(x: Any, out: Any, walk: Walk, how: Encoding, zero: Any, memory: Any, part: int, parts: int) -> None:
    totals = bitcast(pointer(memory, part * PART_BYTES), np.float64)
    sums = bitcast(pointer(totals, CHUNK), zero)
    run = RUN * (STRIP if walk.pixel_step == 1 else walk.fold * walk.rows_at_once)
    # Threads share out images if there are enough, and otherwise channels. Neither changes a sum's order.
    first_image, last_image, first, last = 0, len(out), 0, walk.channels
    if len(out) >= 4 * parts or walk.fold > 1 or len(out) % parts == 0:
        first_image, last_image = share(len(out), 1, part, parts)
    else:
        first, last = share(walk.channels, 1 if walk.pixel_step == 1 else STRIP, part, parts)
    for n in range(first_image, last_image):
        for chunk in range(first, last, CHUNK):
            width = min(CHUNK, last - chunk)
            for position in range(0, walk.positions, run):
                start = pointer(pointer(x, (n, 0, 0, 0)), chunk * walk.channel_step + position * walk.pixel_step)
                if walk.pixel_step == 1:
                    sum_planes(start, min(run, walk.positions - position), width, walk, sums)
                else:
                    sum_pixels(start, min(run, walk.positions - position), width, walk, sums)
                if walk.positions > run:
                    for c in range(width):
                        totals[c] = sums[c] + (totals[c] if position else walk.offset)
            for c in range(0, width, LANES):
                if walk.positions > run:
                    total = convert(load(totals, c, LANES), np.float32)
                else:
                    total = convert(load(sums, c, LANES) + convert(walk.offset, sums), np.float32)
                store_first(out, (n, chunk + c), width - c, encode(total, how, out))


PART_BYTES = CHUNK * 8 + (CHUNK + STRIP) * 4


def tuned(x: np.ndarray, out: np.ndarray, walk: Walk, how: Encoding, zero: Any, memory: np.ndarray, team: Team) -> None:
    spread(tuned_part, team, (x, out, walk, how, zero, memory))


def _arithmetic(case: Case) -> tuple[int, Encoding]:
    """What to add to a channel's sum, and how to make its mean of that."""
    positions = case.shape[1] * case.shape[2]
    scale, zero_point = case.params.get("input_quant", (1, 0))
    return -positions * zero_point, encoding(case, scale / positions)


def _prepare_loops(case: Case, inputs: Arrays, out: np.ndarray, vectorise: bool) -> Call:
    offset, how = _arithmetic(case)
    sums = np.empty(case.shape[3], np.int64 if case.dtype in QUANTISED else np.float32)
    loops = loops_nhwc if case.layout == "nhwc" else loops_nchw
    return specialise(loops, *inputs, out, sums, sums.dtype.type(offset), how, vectorise=vectorise, layouts="AAC")


def _prepare_tuned(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    (x,), (_, height, width, channels) = inputs, case.shape
    positions, steps = height * width, [stride // x.itemsize for stride in x.strides]
    pixel_step, channel_step = (steps[2 if width > 1 else 1], 1) if case.layout == "nhwc" else (1, steps[1])
    if positions == 1 and channel_step == 1:
        pixel_step = channels
    fold = max(1, min(512 // channels, positions // 16)) if pixel_step == channels > 1 else 1
    offset, how = _arithmetic(case)
    rows_at_once = 64 if case.dtype in QUANTISED else 16
    walk = Walk(positions, channels, pixel_step, channel_step, fold, rows_at_once, float(offset))
    zero = np.int32(0) if case.dtype in QUANTISED else np.float32(0)
    team = team_for(case, x.nbytes, THREAD_BYTES)
    return specialise(tuned, x, out, walk, how, zero, scratch(team.size * PART_BYTES), team, layouts="AAC")


KERNELS = (
    *scalar_and_auto(_prepare_loops, loops_nhwc, loops_nchw),
    Kernel("tuned", _prepare_tuned, sources=(add_strip, add_rows, sum_pixels, sum_plane, tuned_part)),
)
