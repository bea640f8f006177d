"""Pool a band: some rows of output whose windows are equally tall, of some images, in several streams at once."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.formats import narrow
from perflab.operators.window_pooling.tiling import OWN_LOADS, STREAM_BYTES, TOGETHER, Tiling
from perflab.operators.window_pooling.windows import Axis, combine, operand, weigh
from perflab.simd import (
    REGISTER_BYTES,
    advance,
    lanes,
    load,
    load_first,
    local,
    permute,
    pointer,
    splat,
    store_first,
    unrolled,
    where,
)
from perflab.simd.inlining import inline, separate


class Streams(NamedTuple):
    """Evenly spaced places. The last may step back and repeat some work, which is simpler than leaving it out."""

    start: Any
    apart: int
    last: int  # the offset of the last


class Band(NamedTuple):
    source: Streams
    outputs: Streams
    images: int
    rows: int
    taps: int  # rows of the image in each window


class Span(NamedTuple):
    """The part of each row that is being pooled, in elements."""

    margin: int  # of padding before it
    length: int
    outputs: int


class Lookup(NamedTuple):
    # For each lane of output, the lane where its window starts. For rows that fit a vector, that is counted from
    # the start of its row, and a second vector says where that is.
    order: Any
    weights: Any  # for each output, one over the width of its window


@inline
def start_of(streams: Streams, stream: int) -> Any:
    return pointer(streams.start, min(stream * streams.apart, streams.last))


@inline
def streams_of_lines(lines: Any) -> Streams:
    """They lie a constant distance apart, which leaves the CPU's few integer registers to the other streams."""
    apart = STREAM_BYTES // REGISTER_BYTES * lanes(lines)
    return Streams(lines, apart, (TOGETHER - 1) * apart)


@inline
def _combine_tap(reduction: Any, source: Streams, count: int, totals: Any) -> None:
    for stream in range(TOGETHER):
        stored = load_first(start_of(source, stream), 0, count, lanes(reduction.nothing))
        totals[stream] = combine(reduction, totals[stream], stored)


@inline
def _moved(streams: Streams, offset: int) -> Streams:
    return Streams(advance(streams.start, offset), streams.apart, streams.last)


@inline
def combine_streams(
    reduction: Any, source: Streams, offset: int, step: int, taps: int, count: int, totals: Any
) -> None:
    """For each stream, combine `taps` vectors that lie `step` apart."""
    source = _moved(source, offset)
    for stream in range(TOGETHER):
        totals[stream] = operand(load_first(start_of(source, stream), 0, count, lanes(reduction.nothing)))
    for tap in unrolled(1, OWN_LOADS):
        if tap < taps:
            source = _moved(source, step)
            _combine_tap(reduction, source, count, totals)
    for _ in range(OWN_LOADS, taps):
        source = _moved(source, step)
        _combine_tap(reduction, source, count, totals)


@inline
def write_streams(reduction: Any, totals: Any, weights: Any, outputs: Streams, offset: int, count: int) -> None:
    for stream in range(TOGETHER):
        result = narrow(weigh(reduction, totals[stream], weights), outputs.start)
        store_first(start_of(outputs, stream), offset, count, result)


@inline
def _into_lines(reduction: Any, band: Band, step: int, offset: int, count: int, lines: Any, place: int) -> None:
    totals = local(splat(reduction.nothing, lanes(reduction.nothing)), TOGETHER)
    combine_streams(reduction, band.source, offset, step, band.taps, count, totals)
    for stream in range(TOGETHER):
        store_first(start_of(streams_of_lines(lines), stream), place, count, totals[stream])


@separate
def combine_down(reduction: Any, band: Band, span: Span, down: Axis, row_length: int, lines: Any, pitch: int) -> None:
    """Make a line of each window's rows."""
    one, rows, length, step = lanes(reduction.nothing), band.rows, span.length, down.dilation * row_length
    if down.stride * row_length == pitch == length:  # rows without gaps fill their vectors better as one
        rows, length = 1, rows * length
    whole = length - length % one
    for image in range(band.images):
        offset, place = image * down.size * row_length, image * band.rows * pitch + span.margin
        for _ in range(rows):
            for done in range(0, whole, one):
                _into_lines(reduction, band, step, offset + done, one, lines, place + done)
            if whole < length:
                _into_lines(reduction, band, step, offset + whole, length - whole, lines, place + whole)
            offset, place = offset + down.stride * row_length, place + pitch


@inline
def _from_lines(reduction: Any, lines: Any, across: Axis, channels: int, order: Any, totals: Any) -> None:
    """With a stride, `order` closes the gaps between the lanes where windows start."""
    combine_streams(
        reduction, streams_of_lines(lines), 0, across.dilation * channels, across.taps, lanes(lines), totals
    )
    if across.stride > 1:
        for stream in range(TOGETHER):
            totals[stream] = permute(totals[stream], order)


@separate
def combine_across(
    reduction: Any, band: Band, span: Span, down: Axis, across: Axis, tiling: Tiling, lines: Any, lookup: Lookup
) -> None:
    """Combine along each line. Where a vector gives fewer outputs than it has lanes, the next corrects the rest."""
    one, channels, row_weight = lanes(reduction.nothing), tiling.channels, np.float32(1) / np.float32(band.taps)
    totals, order = local(splat(reduction.nothing, one), TOGETHER), load(lookup.order, 0, one)
    out_length, given, done = across.outputs * channels, tiling.outputs_in_vector, 0
    for image in range(band.images if span.outputs >= one else 0):
        for row in range(band.rows):
            line = pointer(lines, (image * band.rows + row) * tiling.pitch)
            offset, done = (image * down.outputs + row) * out_length, 0
            while done <= span.outputs - one:
                _from_lines(reduction, line, across, channels, order, totals)
                weights = load(lookup.weights, done, one) * row_weight
                write_streams(reduction, totals, weights, band.outputs, offset + done, one)
                done, line = done + given, pointer(line, given * across.stride)
    while done < span.outputs:  # the ends of all rows have the same mask and weights
        weights, line = load(lookup.weights, done, one) * row_weight, pointer(lines, done * across.stride)
        for image in range(band.images):
            offset = image * down.outputs * out_length + done
            for _ in range(band.rows):
                _from_lines(reduction, line, across, channels, order, totals)
                write_streams(reduction, totals, weights, band.outputs, offset, span.outputs - done)
                line, offset = pointer(line, tiling.pitch), offset + out_length
        done += given


@inline
def _combine_lanes(reduction: Any, lines: Any, across: Axis, channels: int, taps: Any, rows: Any, totals: Any) -> None:
    for stream in range(TOGETHER):
        totals[stream] = splat(reduction.nothing, lanes(reduction.nothing))
    for _ in range(across.taps):
        is_inside = taps < across.size * channels  # they are unsigned, so those before the row are large
        for stream in range(TOGETHER):
            combined = combine(reduction, totals[stream], permute(lines[stream], rows + taps))
            totals[stream] = where(is_inside, combined, totals[stream])
        taps += across.dilation * channels


@separate
def pool_in_registers(reduction: Any, band: Band, down: Axis, across: Axis, tiling: Tiling, lookup: Lookup) -> None:
    """For rows that fit a vector, one or several to each: a tap along the rows is a permutation of its lanes."""
    one, channels, at_once = lanes(reduction.nothing), tiling.channels, tiling.rows_in_vector
    row_length, out_length = across.size * channels, across.outputs * channels
    lines, totals = local(splat(reduction.nothing, one), TOGETHER), local(splat(reduction.nothing, one), TOGETHER)
    weights = load(lookup.weights, 0, one) / np.float32(band.taps)
    first_taps, row_starts = load(lookup.order, 0, one), load(lookup.order, one, one)
    row = 0
    while row < band.rows:  # first the whole vectors, then the last rows: each time with the same masks
        rows = min(at_once, band.rows - row)
        vectors, count = (band.rows - row) // rows, ((rows - 1) * down.stride + 1) * row_length
        for image in range(band.images):
            offset, place = (
                (image * down.size + row * down.stride) * row_length,
                (image * down.outputs + row) * out_length,
            )
            for _ in range(vectors):
                combine_streams(reduction, band.source, offset, down.dilation * row_length, band.taps, count, lines)
                _combine_lanes(reduction, lines, across, channels, first_taps, row_starts, totals)
                write_streams(reduction, totals, weights, band.outputs, place, rows * out_length)
                offset, place = offset + rows * down.stride * row_length, place + rows * out_length
        row += vectors * rows
