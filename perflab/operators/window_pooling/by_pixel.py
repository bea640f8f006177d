"""Window pooling with many channels: a vector is some channels of one pixel."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.formats import narrow
from perflab.operators.window_pooling.tiling import TOGETHER, Tiling, span_of
from perflab.operators.window_pooling.windows import Axis, combine, operand, taps_inside, weigh
from perflab.simd import lanes, load_first, pointer, share, store, store_first
from perflab.simd.inlining import Constant, inline, separate


class Taps(NamedTuple):
    """The places to combine: a rectangle of them, with steps in elements."""

    rows: int
    row_step: int
    columns: int
    column_step: int


@inline
def combine_taps(reduction: Any, source: Any, taps: Taps, count: int, width: Constant) -> Any:
    total, first = operand(load_first(source, 0, count, width)), 1
    for column in range(taps.columns):
        for row in range(first, taps.rows):
            place = row * taps.row_step + column * taps.column_step
            total = combine(reduction, total, load_first(source, place, count, width))
        first = 0
    return total


@inline
def combine_run(reduction: Any, source: Any, taps: Taps, weight: Any, target: Any, length: int) -> None:
    """Combine the taps of each of `length` neighbouring elements."""
    one, several, done = lanes(reduction.nothing), lanes(reduction.nothing, TOGETHER), 0
    while done + several <= length:
        wide = combine_taps(reduction, pointer(source, done), taps, several, several)
        store(target, done, narrow(weigh(reduction, wide, weight), target))
        done += several
    if length < one:
        total = combine_taps(reduction, source, taps, length, one)
        store_first(target, 0, length, narrow(weigh(reduction, total, weight), target))
        return
    while done < length:
        done = min(done, length - one)  # the last vector steps back and repeats some work, so it needs no mask
        total = combine_taps(reduction, pointer(source, done), taps, one, one)
        store(target, done, narrow(weigh(reduction, total, weight), target))
        done += one


@separate
def pool_by_pixel(
    x: Any, out: Any, down: Axis, across: Axis, reduction: Any, tiling: Tiling, line: Any, part: int, parts: int
) -> None:
    channels = tiling.channels
    row_length, tap_step = across.size * channels, across.dilation * channels
    first_row, last_row = share(tiling.images * down.outputs, 1, part, parts)
    for left in range(0, across.outputs, tiling.columns):
        columns = min(tiling.columns, across.outputs - left)
        _, first, stop = span_of(across, left, columns)
        image, i = divmod(first_row, down.outputs)
        for row in range(first_row, last_row):
            top, rows = taps_inside(down, i)
            source, row_step = pointer(x, (image * down.size + top) * row_length), down.dilation * row_length
            if tiling.uses_line:
                span = pointer(source, first * channels)
                combine_run(reduction, span, Taps(rows, row_step, 1, 0), np.float32(1), line, (stop - first) * channels)
            for j in range(left, left + columns):
                start, count = taps_inside(across, j)
                weight, pixel = (
                    np.float32(1) / np.float32(rows * count),
                    pointer(out, (row * across.outputs + j) * channels),
                )
                if tiling.uses_line:
                    window = pointer(line, (start - first) * channels)
                    combine_run(reduction, window, Taps(count, tap_step, 1, 0), weight, pixel, channels)
                else:
                    taps = Taps(rows, row_step, count, tap_step)
                    combine_run(reduction, pointer(source, start * channels), taps, weight, pixel, channels)
            image, i = (image, i + 1) if i + 1 < down.outputs else (image + 1, 0)
