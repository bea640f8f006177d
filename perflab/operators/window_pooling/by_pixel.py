"""Window pooling by runs of neighbouring elements: one pixel's channels, or without a stride, many pixels'."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.formats import narrow
from perflab.operators.window_pooling.tiling import OWN_LOADS, TOGETHER, Tiling, span_of
from perflab.operators.window_pooling.windows import Axis, combine, operand, taps_inside, weigh, whole_windows
from perflab.simd import (
    REGISTER_BYTES,
    address,
    advance,
    lanes,
    load_first,
    local,
    pointer,
    prefetch,
    share,
    splat,
    store,
    store_first,
    unrolled,
)
from perflab.simd.inlining import Constant, inline, separate
from perflab.simd.target import CACHE_LINE


class Taps(NamedTuple):
    """The places to combine: a rectangle of them, with steps in elements."""

    rows: int
    row_step: int
    columns: int
    column_step: int
    fresh_rows: int  # the last of them, which no earlier window has fetched; 0 if the image is in a cache
    fresh_columns: int
    ahead: int  # how far on to prefetch


class Run(NamedTuple):
    """Neighbouring elements, whose taps are each to be combined."""

    source: Any
    taps: Taps
    weight: Any
    target: Any
    length: int


@inline
def combine_row(reduction: Any, total: Any, row: Any, first: int, taps: Taps, count: int, width: Constant) -> Any:
    tap = advance(row, taps.column_step) if first else row
    for column in unrolled(first, OWN_LOADS):
        if column < taps.columns:
            total, tap = combine(reduction, total, load_first(tap, 0, count, width)), advance(tap, taps.column_step)
    for _ in range(OWN_LOADS, taps.columns):
        total, tap = combine(reduction, total, load_first(tap, 0, count, width)), advance(tap, taps.column_step)
    return total


@inline
def combine_taps(reduction: Any, source: Any, taps: Taps, count: int, width: Constant) -> Any:
    total = combine_row(reduction, operand(load_first(source, 0, count, width)), source, 1, taps, count, width)
    for row in unrolled(1, OWN_LOADS):
        if row < taps.rows:
            source = advance(source, taps.row_step)
            total = combine_row(reduction, total, source, 0, taps, count, width)
    for _ in range(OWN_LOADS, taps.rows):
        source = advance(source, taps.row_step)
        total = combine_row(reduction, total, source, 0, taps, count, width)
    return total


@inline
def per_line(x: Any) -> int:
    return lanes(x) * CACHE_LINE // REGISTER_BYTES


@inline
def look_ahead(source: Any, taps: Taps, columns: int, length: int) -> None:
    """For `length` elements of each of the last `columns`. A CPU's own prefetcher loses track of such short streams."""
    for row in range(taps.rows - taps.fresh_rows, taps.rows):
        for column in range(taps.columns - columns, taps.columns):
            for place in range(0, length, per_line(source)):
                prefetch(source, row * taps.row_step + column * taps.column_step + place + taps.ahead)


@inline
def combine_steps(reduction: Any, run: Run, done: int, width: Constant) -> int:
    """Go on from `done`, unless one vector would finish. The last step repeats some work, so it needs no mask."""
    spare = width // TOGETHER if width > lanes(reduction.nothing) else 0
    # A load that straddles two cache lines costs two, so a long run steps back to the start of a register.
    skew = address(run.source, 0) % REGISTER_BYTES * lanes(run.source) // REGISTER_BYTES
    skew = skew if spare and run.length >= 2 * width else 0
    while run.length >= width and run.length - done > spare:
        done = min(done, run.length - width)
        if run.taps.fresh_rows:
            look_ahead(pointer(run.source, done), run.taps, run.taps.fresh_columns, width)
        total = combine_taps(reduction, pointer(run.source, done), run.taps, width, width)
        store(run.target, done, narrow(weigh(reduction, total, run.weight), run.target))
        done, skew = done + width - skew, 0
    return done


@inline
def combine_run(reduction: Any, run: Run) -> None:
    if run.length < lanes(reduction.nothing):
        total = combine_taps(reduction, run.source, run.taps, run.length, lanes(reduction.nothing))
        store_first(run.target, 0, run.length, narrow(weigh(reduction, total, run.weight), run.target))
        return
    done = combine_steps(reduction, run, 0, lanes(reduction.nothing, TOGETHER))
    combine_steps(reduction, run, done, lanes(reduction.nothing))


@inline
def combine_pixels(reduction: Any, run: Run, pixels: int, step: int) -> None:
    """A run for each of at least TOGETHER pixels that lie `step` apart. Each is too short to keep the CPU busy."""
    one, taps = lanes(reduction.nothing), run.taps
    totals, count = local(splat(reduction.nothing, one), TOGETHER), min(one, run.length)
    for first in range(0, pixels, TOGETHER):
        pixel = min(first, pixels - TOGETHER)
        if taps.fresh_rows:
            look_ahead(pointer(run.source, pixel * step), taps, 1, TOGETHER * step)
        for start in range(0, run.length, one):
            done = min(start, run.length - count)
            for each in range(TOGETHER):
                totals[each] = splat(reduction.nothing, one)
            for row in range(taps.rows):
                for column in range(taps.columns):
                    tap = pointer(run.source, pixel * step + done + row * taps.row_step + column * taps.column_step)
                    for each in range(TOGETHER):
                        totals[each] = combine(reduction, totals[each], load_first(tap, each * step, count, one))
            for each in range(TOGETHER):
                result = narrow(weigh(reduction, totals[each], run.weight), run.target)
                store_first(run.target, (pixel + each) * run.length + done, count, result)


@inline
def is_fetch_bound(taps: Taps, step: int) -> bool:
    """Small or scattered windows in memory. Taking several at once would zigzag, and prefetch the gaps between them."""
    return taps.fresh_rows > 0 and (taps.rows * taps.columns <= 4 or step > 2 * taps.columns * taps.column_step)


@separate
def combine_windows(reduction: Any, run: Run, pixels: int, step: int) -> None:
    """The outputs for some pixels, whose windows are alike and lie `step` apart. `run` is the first's."""
    if step == run.length:
        run, pixels = Run(run.source, run.taps, run.weight, run.target, pixels * run.length), 1
    elif pixels >= TOGETHER and run.length < lanes(reduction.nothing, TOGETHER) and not is_fetch_bound(run.taps, step):
        combine_pixels(reduction, run, pixels, step)
        return
    for pixel in range(pixels):
        source, target = pointer(run.source, pixel * step), pointer(run.target, pixel * run.length)
        combine_run(reduction, Run(source, run.taps, run.weight, target, run.length))


@separate
def pool_by_pixel(
    x: Any, out: Any, down: Axis, across: Axis, reduction: Any, tiling: Tiling, line: Any, part: int, parts: int
) -> None:
    channels = tiling.channels
    row_length, tap_step, pixel_step = across.size * channels, across.dilation * channels, across.stride * channels
    first_row, last_row = share(tiling.images * down.outputs, 1, part, parts)
    _, last_whole = whole_windows(across, 0, across.outputs)
    for left in range(0, across.outputs, tiling.columns):
        columns = min(tiling.columns, across.outputs - left)
        _, first, stop = span_of(across, left, columns)
        image, i = divmod(first_row, down.outputs)
        for row in range(first_row, last_row):
            top, rows = taps_inside(down, i)
            source, row_step = pointer(x, (image * down.size + top) * row_length), down.dilation * row_length
            fresh_rows = min(rows, down.stride) if tiling.ahead else 0
            if tiling.uses_line:
                span, length = pointer(source, first * channels), (stop - first) * channels
                combine_run(
                    reduction,
                    Run(span, Taps(rows, row_step, 1, 0, fresh_rows, 1, tiling.ahead), np.float32(1), line, length),
                )
            j = left
            while j < left + columns:
                start, count = taps_inside(across, j)
                pixels = min(left + columns, last_whole) - j if count == across.taps else 1
                weight = np.float32(1) / np.float32(rows * count)
                target = pointer(out, (row * across.outputs + j) * channels)
                if tiling.uses_line:
                    window, taps = pointer(line, (start - first) * channels), Taps(1, 0, count, tap_step, 0, 0, 0)
                    combine_windows(reduction, Run(window, taps, weight, target, channels), pixels, pixel_step)
                else:
                    taps = Taps(rows, row_step, count, tap_step, fresh_rows, min(count, across.stride), tiling.ahead)
                    run = Run(pointer(source, start * channels), taps, weight, target, channels)
                    combine_windows(reduction, run, pixels, pixel_step)
                j += pixels
            image, i = (image, i + 1) if i + 1 < down.outputs else (image + 1, 0)
