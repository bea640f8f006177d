"""Window pooling with few channels: a vector is a stretch of a row, and several rows are taken together."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.formats import narrow
from perflab.operators.streams import last_stream
from perflab.operators.window_pooling.tiling import TOGETHER, Tiling, span_of
from perflab.operators.window_pooling.windows import Axis, combine, is_average, operand, taps_inside, weigh
from perflab.simd import (
    bitcast,
    convert,
    keep_first,
    lanes,
    load,
    load_first,
    local,
    permute,
    pointer,
    share,
    splat,
    store,
    store_first,
    where,
)
from perflab.simd.inlining import by_type, inline, separate


class Lines(NamedTuple):
    """Rows that lie `pitch` apart. Those after the `last` repeat it, which is simpler than leaving them out."""

    start: Any
    pitch: int
    last: int


@inline
def place_in(lines: Lines, line: int, offset: int) -> Any:
    return pointer(lines.start, min(line, lines.last) * lines.pitch + offset)


@inline
def combine_lines(reduction: Any, source: Lines, offset: int, step: int, taps: int, count: int, totals: Any) -> None:
    """For each line, combine `taps` vectors that lie `step` apart."""
    one = lanes(reduction.nothing)
    for line in range(TOGETHER):
        totals[line] = operand(load_first(place_in(source, line, offset), 0, count, one))
    for tap in range(1, taps):
        for line in range(TOGETHER):
            stored = load_first(place_in(source, line, offset), tap * step, count, one)
            totals[line] = combine(reduction, totals[line], stored)


@inline
def combine_in_registers(reduction: Any, totals: Any, length: int, order: Any, step: int, taps: int) -> None:
    """Along lines that fit one vector. Windows that start in the padding wrap round to its last, unused, lanes."""
    one = lanes(reduction.nothing)
    is_inside, lines = keep_first(splat(convert(1, order), one), length) != 0, local(totals[0], TOGETHER)
    for line in range(TOGETHER):
        lines[line] = where(is_inside, totals[line], reduction.nothing)
        totals[line] = permute(lines[line], order)
    for _ in range(1, taps):
        order += step
        for line in range(TOGETHER):
            totals[line] = combine(reduction, totals[line], permute(lines[line], order))


@inline
def write_lines(reduction: Any, totals: Any, weights: Any, outputs: Lines, offset: int, count: int) -> None:
    for line in range(TOGETHER):
        result = narrow(weigh(reduction, totals[line], weights), outputs.start)
        store_first(place_in(outputs, line, offset), 0, count, result)


@by_type
def lane_numbers(like: Any) -> Any:
    kind = np.uint8 if like.bitwidth == 8 else np.int32
    return lambda like: local(kind, lanes(like))


@inline
def output_lanes(reduction: Any, across: Axis, channels: int) -> Any:
    """With a stride, the lanes where windows start have gaps between them. This permutation closes the gaps."""
    order, one = lane_numbers(reduction.nothing), lanes(reduction.nothing)
    pixel = c = 0
    for lane in range(one):
        order[lane] = pixel * across.stride * channels + c
        pixel, c = (pixel, c + 1) if c + 1 < channels else (pixel + 1, 0)
    return load(order, 0, one)


@inline
def column_weights(across: Axis, left: int, columns: int, channels: int, weights: Any) -> None:
    for j in range(columns):
        weight = np.float32(1) / np.float32(taps_inside(across, left + j)[1])
        for c in range(0, channels, lanes(weights)):
            store(weights, j * channels + c, splat(weight, lanes(weights)))


@inline
def whole_windows(down: Axis, first: int, last: int) -> tuple[int, int]:
    """The outputs from `first` to `last` whose windows are wholly inside the image."""
    while first < last and taps_inside(down, first)[1] < down.taps:
        first += 1
    while first < last and taps_inside(down, last - 1)[1] < down.taps:
        last -= 1
    return first, last


@separate
def pool_by_row(
    x: Any, out: Any, down: Axis, across: Axis, reduction: Any, tiling: Tiling, memory: Any, part: int, parts: int
) -> None:
    one, channels = lanes(reduction.nothing), tiling.channels
    totals, order = local(splat(reduction.nothing, one), TOGETHER), output_lanes(reduction, across, channels)
    lines, weights = (
        Lines(memory, tiling.pitch, TOGETHER - 1),
        bitcast(pointer(memory, TOGETHER * tiling.pitch), np.float32),
    )
    row_length, out_length = across.size * channels, across.outputs * channels
    row_step, column_step = down.dilation * row_length, across.dilation * channels
    # A vector of the line yields so many elements of output.
    given = ((one - channels) // (across.stride * channels) + 1) * channels if across.stride > 1 else one
    fits_register = tiling.columns == across.outputs and max(row_length + across.padding * channels, out_length) <= one
    # The lines that are taken together lie far apart, so that each is one long stream, which the CPU prefetches.
    first_image, last_image, first_row, last_row = 0, tiling.images, 0, down.outputs
    if tiling.across_images:
        first_image, last_image = share(tiling.images, TOGETHER, part, parts)
        image_turns = (last_image - first_image + TOGETHER - 1) // TOGETHER
        source_pitch, out_pitch = image_turns * down.size * row_length, image_turns * down.outputs * out_length
    else:
        first_row, last_row = share(down.outputs, TOGETHER, part, parts)
    # Padding cuts the windows of the other rows short, each by another amount, so those go alone.
    first_whole, last_whole = whole_windows(down, first_row, last_row)
    row_turns = (last_whole - first_whole + TOGETHER - 1) // TOGETHER
    row_gap = 1 if tiling.is_near else row_turns  # in a near cache, neighbours are better: they share input rows
    if not tiling.across_images:
        image_turns = tiling.images
        source_pitch, out_pitch = row_gap * down.stride * row_length, row_gap * out_length

    for left in range(0, across.outputs, tiling.columns):
        columns = min(tiling.columns, across.outputs - left)
        start, first, stop = span_of(across, left, columns)
        margin, length = (first - start) * channels, (stop - first) * channels
        for place in range(0, TOGETHER * tiling.pitch if across.padding else 0, one):
            store(memory, place, splat(reduction.nothing, one))
        if is_average(reduction):
            column_weights(across, left, columns, channels, weights)

        for image in range(first_image, first_image + image_turns):
            i = first_row
            while i < last_row:
                top, rows = taps_inside(down, i)
                if tiling.across_images:
                    last = last_stream(TOGETHER, image, image_turns, last_image)
                else:
                    last = last_stream(TOGETHER, i, row_gap, last_whole) if first_whole <= i < last_whole else 0
                source = Lines(
                    pointer(x, (image * down.size + top) * row_length + first * channels), source_pitch, last
                )
                outputs = Lines(
                    pointer(out, (image * down.outputs + i) * out_length + left * channels), out_pitch, last
                )
                row_weight = np.float32(1) / np.float32(rows)
                if tiling.across_images:
                    i += 1
                elif tiling.is_near:
                    i += last + 1
                else:
                    i = last_whole if row_turns and i + 1 == first_whole + row_turns else i + 1
                if fits_register:
                    combine_lines(reduction, source, 0, row_step, rows, length, totals)
                    combine_in_registers(reduction, totals, length, order - margin, column_step, across.taps)
                    write_lines(reduction, totals, load(weights, 0, one) * row_weight, outputs, 0, out_length)
                    continue
                whole = length - length % one
                for place in range(0, whole, one):
                    combine_lines(reduction, source, place, row_step, rows, one, totals)
                    for line in range(TOGETHER):
                        store(place_in(lines, line, margin), place, totals[line])
                if whole < length:
                    combine_lines(reduction, source, whole, row_step, rows, length - whole, totals)
                    for line in range(TOGETHER):
                        store_first(place_in(lines, line, margin), whole, length - whole, totals[line])
                for done in range(0, columns * channels, given):
                    combine_lines(reduction, lines, done * across.stride, column_step, across.taps, one, totals)
                    if across.stride > 1:
                        for line in range(TOGETHER):
                            totals[line] = permute(totals[line], order)
                    scale, remaining = load(weights, done, one) * row_weight, columns * channels - done
                    if remaining >= one:  # as a constant, it needs no mask
                        write_lines(reduction, totals, scale, outputs, done, one)
                    else:
                        write_lines(reduction, totals, scale, outputs, done, remaining)
