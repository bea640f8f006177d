"""Window pooling with few channels: a vector is a stretch of a row. This cuts the images into bands."""

from typing import Any

import numpy as np

from perflab.operators.window_pooling.bands import (
    Band,
    Lookup,
    Span,
    Streams,
    combine_across,
    combine_down,
    pool_in_registers,
    start_of,
    streams_of_lines,
)
from perflab.operators.window_pooling.tiling import TOGETHER, Tiling, span_of
from perflab.operators.window_pooling.windows import Axis, is_average, taps_inside, whole_windows
from perflab.simd import bitcast, lanes, local, pointer, share, splat, store
from perflab.simd.inlining import by_type, inline, separate


@by_type
def lane_number(like: Any) -> Any:
    kind = np.uint8 if like.bitwidth == 8 else np.uint32
    return lambda like: kind(0)


@inline
def fill_order(order: Any, one: int, down: Axis, across: Axis, tiling: Tiling) -> None:
    channels, padding = tiling.channels, across.padding if tiling.rows_in_vector else 0
    row = pixel = c = 0
    for lane in range(one):
        order[lane] = (pixel * across.stride - padding) * channels + c
        order[one + lane] = row * down.stride * across.size * channels
        pixel, c = (pixel, c + 1) if c + 1 < channels else (pixel + 1, 0)
        row, pixel = (row, pixel) if pixel < across.outputs else (row + 1, 0)


@inline
def fill_weights(weights: Any, across: Axis, left: int, columns: int, tiling: Tiling) -> None:
    for row in range(max(1, tiling.rows_in_vector)):
        for j in range(columns):
            weight = np.float32(1) / np.float32(taps_inside(across, left + j)[1])
            for c in range(0, tiling.channels, lanes(weights)):
                store(weights, (row * columns + j) * tiling.channels + c, splat(weight, lanes(weights)))


@inline
def share_of_stream(total: int) -> int:
    return (total + TOGETHER - 1) // TOGETHER


@inline
def streams_over(start: Any, total: int, step: int) -> Streams:
    """Streams that share out `total` things that lie `step` apart. Each is long, so the CPU prefetches it."""
    return Streams(start, share_of_stream(total) * step, (total - share_of_stream(total)) * step)


@separate
def pool_by_row(
    x: Any, out: Any, down: Axis, across: Axis, reduction: Any, tiling: Tiling, memory: Any, part: int, parts: int
) -> None:
    one, channels, lines = lanes(reduction.nothing), tiling.channels, streams_of_lines(memory)
    order = local(lane_number(reduction.nothing), lanes(reduction.nothing, 2))
    weights = bitcast(pointer(memory, TOGETHER * lines.apart), np.float32)
    row_length, out_length = across.size * channels, across.outputs * channels
    fill_order(order, one if across.stride > 1 or tiling.rows_in_vector else 0, down, across, tiling)
    first_image, last_image, first_row, last_row = 0, tiling.images, 0, down.outputs
    if tiling.across_images:
        first_image, last_image = share(tiling.images, TOGETHER, part, parts)
    else:
        first_row, last_row = share(down.outputs, TOGETHER, part, parts)
    images, (first_whole, last_whole) = last_image - first_image, whole_windows(down, first_row, last_row)
    stop_image = first_image + share_of_stream(images) if tiling.across_images else last_image
    band_length = tiling.band_images * tiling.band_rows * tiling.pitch

    for left in range(0, across.outputs, tiling.columns):
        columns = min(tiling.columns, across.outputs - left)
        start, first, stop = span_of(across, left, columns)
        span = Span((first - start) * channels, (stop - first) * channels, columns * channels)
        for place in range(0, band_length if across.padding and not tiling.rows_in_vector else 0, one):
            for stream in range(TOGETHER):
                store(start_of(lines, stream), place, splat(reduction.nothing, one))
        if is_average(reduction):
            fill_weights(weights, across, left, columns, tiling)
        for image in range(first_image, stop_image, tiling.band_images):
            i = first_row
            while i < last_row:
                # Padding cuts the windows of the other rows short, each by another amount, so those go alone.
                rows = min(last_whole - i, tiling.shared_rows) if first_whole <= i < last_whole else 1
                each = rows if tiling.across_images else share_of_stream(rows)
                for row in range(i, i + each, tiling.band_rows):
                    top, taps = taps_inside(down, row)
                    source = pointer(x, (image * down.size + top) * row_length + first * channels)
                    target = pointer(out, (image * down.outputs + row) * out_length + left * channels)
                    if tiling.across_images:
                        sources = streams_over(source, images, down.size * row_length)
                        outputs = streams_over(target, images, down.outputs * out_length)
                    else:
                        sources = streams_over(source, rows, down.stride * row_length)
                        outputs = streams_over(target, rows, out_length)
                    band = Band(
                        sources,
                        outputs,
                        min(tiling.band_images, stop_image - image),
                        min(tiling.band_rows, i + each - row),
                        taps,
                    )
                    if tiling.rows_in_vector:
                        pool_in_registers(reduction, band, down, across, tiling, Lookup(order, weights))
                    else:
                        combine_down(reduction, band, span, down, row_length, memory, tiling.pitch)
                        combine_across(reduction, band, span, down, across, tiling, memory, Lookup(order, weights))
                i += rows
