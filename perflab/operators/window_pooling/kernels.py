"""The ladder of window pooling. To a kernel, `nchw` is `nhwc` with N * C images of one channel."""

from typing import Any, NamedTuple

import numpy as np

from perflab.model import Arrays, Call, Case, Kernel
from perflab.operators.formats import narrow
from perflab.operators.rungs import scalar_and_auto, scratch, team_for
from perflab.operators.window_pooling.windows import (
    Average,
    Axis,
    Sum,
    axes_of,
    combine,
    operand,
    reduction_for,
    taps_inside,
    weigh,
)
from perflab.simd import (
    bitcast,
    lanes,
    load,
    load_first,
    local,
    permute,
    pointer,
    share,
    splat,
    spread,
    store,
    store_first,
)
from perflab.simd.compiled import specialise
from perflab.simd.inlining import Constant, by_type, inline
from perflab.simd.threads import Team

LINES_BYTES = 8 << 10  # the lines of a band stay in L1, beside the rows that they are made from
MOST_BAND = 16
THREAD_BYTES = 256 << 10


def loops(x: np.ndarray, out: np.ndarray, down: Axis, across: Axis, reduction: Any, totals: np.ndarray) -> None:
    images, _, _, channels = x.shape
    for n in range(images):
        for i in range(down.outputs):
            top, rows = taps_inside(down, i)
            for j in range(across.outputs):
                left, columns = taps_inside(across, j)
                for c in range(channels):
                    totals[c] = reduction.nothing
                for u in range(rows):
                    for v in range(columns):
                        pixel = pointer(x, (n, top + u * down.dilation, left + v * across.dilation, 0))
                        for c in range(channels):
                            totals[c] = combine(reduction, totals[c], pixel[c])
                for c in range(channels):
                    out[n, i, j, c] = narrow(weigh(reduction, totals[c], np.float32(1 / (rows * columns))), out)


class Tiling(NamedTuple):
    """The tuned kernel first combines a window's rows into a line, then combines along the line:

    a b c d e      rows of the image
    f g h i j
    ---------
    . A B C D E .  a line, with `nothing` for padding
    \\___/          an output

    That is `rows + columns` loads for an output, not `rows * columns`.
    """

    images: int
    channels: int
    columns: int  # of the output, at a time
    pitch: int  # elements from one line to the next
    band: int  # lines are made this many at a time, since a load soon after a store of other bounds must wait
    part_bytes: int


@by_type
def weight_at(weights: Any, offset: Any, lanes: Constant) -> Any:
    """Weights are one number, or a row's factor and a pointer to each element's."""
    if hasattr(weights, "types"):
        return lambda weights, offset, lanes: load(weights[1], offset, lanes) * weights[0]
    return lambda weights, offset, lanes: weights


@inline
def combine_taps(reduction: Any, source: Any, step: int, taps: int, count: int, lanes: Constant) -> Any:
    total = operand(load_first(source, 0, count, lanes))
    for tap in range(1, taps):
        total = combine(reduction, total, load_first(source, tap * step, count, lanes))
    return total


@inline
def combine_run(reduction: Any, source: Any, step: int, taps: int, weights: Any, target: Any, length: int) -> None:
    """`target[i] = source[i] + source[i + step] + ...`, or their maximum, for each i below `length`."""
    one, four = lanes(reduction.nothing), lanes(reduction.nothing, 4)
    done = 0
    while done + four <= length:
        wide = combine_taps(reduction, pointer(source, done), step, taps, four, four)
        store(target, done, narrow(weigh(reduction, wide, weight_at(weights, done, four)), target))
        done += four
    if length < one:
        total = combine_taps(reduction, source, step, taps, length, one)
        store_first(target, 0, length, narrow(weigh(reduction, total, weight_at(weights, 0, one)), target))
        return
    while done < length:
        done = min(done, length - one)  # the last vector steps back and repeats some work, so it needs no mask
        total = combine_taps(reduction, pointer(source, done), step, taps, one, one)
        store(target, done, narrow(weigh(reduction, total, weight_at(weights, done, one)), target))
        done += one


@by_type
def lane_numbers(like: Any) -> Any:
    kind = np.uint8 if like.bitwidth == 8 else np.int32
    return lambda like: local(kind, lanes(like))


@inline
def tuned_part(
    x: Any, out: Any, down: Axis, across: Axis, reduction: Any, tiling: Tiling, memory: Any, part: int, parts: int
) -> None:
    one, channels = lanes(reduction.nothing), tiling.channels
    lines = bitcast(pointer(memory, part * tiling.part_bytes), reduction.nothing)
    weights = bitcast(pointer(lines, tiling.band * tiling.pitch + one), np.float32)
    row_weights = local(np.float32, MOST_BAND)
    row_length, hop, tap_step = across.size * channels, across.stride * channels, across.dilation * channels
    # With a stride and few channels, a vector holds several outputs with gaps between, which a permutation closes.
    group = (one - channels) // hop + 1 if across.stride > 1 else 0
    order = lane_numbers(reduction.nothing)
    for pixel in range(group):
        for c in range(channels):
            order[pixel * channels + c] = pixel * hop + c
    by_pixel = group < 2 and (across.stride > 1 or channels >= 4 * one)

    first_row, last_row = share(tiling.images * down.outputs, 1, part, parts)
    for left in range(0, across.outputs, tiling.columns):
        columns = min(tiling.columns, across.outputs - left)
        start = left * hop - across.padding * channels
        inside = max(start, 0)
        length = min(start + (columns - 1) * hop + (across.taps - 1) * tap_step + channels, row_length) - inside
        if across.padding:
            for i in range(0, tiling.band * tiling.pitch, one):
                store(lines, i, splat(reduction.nothing, one))
        if is_average(reduction):
            repeats = 1 if by_pixel else channels
            for j in range(columns):
                weight = np.float32(1) / np.float32(taps_inside(across, left + j)[1])
                for c in range(0, repeats, lanes(weights)):
                    store(weights, j * repeats + c, splat(weight, lanes(weights)))

        image, i = divmod(first_row, down.outputs)
        for band in range(first_row, last_row, tiling.band):
            count = min(tiling.band, last_row - band)
            for line in range(count):
                top, taps = taps_inside(down, i)
                row_weights[line] = np.float32(1) / np.float32(taps)
                source = pointer(x, (image * down.size + top) * row_length + inside)
                target = pointer(lines, line * tiling.pitch + inside - start)
                combine_run(unweighted(reduction), source, down.dilation * row_length, taps, 0, target, length)
                image, i = (image, i + 1) if i + 1 < down.outputs else (image + 1, 0)
            for line in range(count):
                line_start = pointer(lines, line * tiling.pitch)
                outputs = pointer(out, ((band + line) * across.outputs + left) * channels)
                each = (row_weights[line], weights)
                if by_pixel:
                    for j in range(columns):
                        weight = row_weights[line] * weights[j]
                        pixel_out = pointer(outputs, j * channels)
                        combine_run(
                            reduction, pointer(line_start, j * hop), tap_step, across.taps, weight, pixel_out, channels
                        )
                elif group:
                    for j in range(0, columns, group):
                        total = combine_taps(reduction, pointer(line_start, j * hop), tap_step, across.taps, one, one)
                        total = weigh(
                            reduction, permute(total, load(order, 0, one)), weight_at(each, j * channels, one)
                        )
                        store_first(outputs, j * channels, (columns - j) * channels, narrow(total, out))
                else:
                    combine_run(reduction, line_start, tap_step, across.taps, each, outputs, columns * channels)


@by_type
def is_average(reduction: Any) -> Any:
    answer = reduction.instance_class is Average
    return lambda reduction: answer


@by_type
def unweighted(reduction: Any) -> Any:
    return (
        (lambda reduction: Sum(reduction.nothing))
        if reduction.instance_class is Average
        else (lambda reduction: reduction)
    )


def tuned(
    x: np.ndarray,
    out: np.ndarray,
    down: Axis,
    across: Axis,
    reduction: Any,
    tiling: Tiling,
    memory: np.ndarray,
    team: Team,
) -> None:
    spread(tuned_part, team, (x, out, down, across, reduction, tiling, memory))


def _tiling(case: Case, across: Axis, itemsize: int) -> Tiling:
    batch, _, _, channels = case.shape
    images, channels = (batch, channels) if case.layout == "nhwc" else (batch * channels, 1)
    reach = (across.taps - 1) * across.dilation + 1
    # Neighbouring tiles both combine the columns that they share, so a tile is several windows wide.
    span = max(LINES_BYTES // max(1, channels * itemsize), 8 * (reach - across.stride), reach)
    tiles = -(-across.outputs // ((span - reach) // across.stride + 1))
    columns = -(-across.outputs // tiles)
    line_bytes = -(-((columns - 1) * across.stride + reach) * channels * itemsize // 64) * 64
    band = min(MOST_BAND, max(1, LINES_BYTES // max(64, line_bytes)))
    return Tiling(
        images, channels, columns, line_bytes // itemsize, band, (band + 1) * line_bytes + 4 * columns // 64 * 64 + 512
    )


def ladder(kind: type) -> tuple[Kernel, ...]:
    def prepare_loops(case: Case, inputs: Arrays, out: np.ndarray, vectorise: bool) -> Call:
        x, reduction = inputs[0], reduction_for(kind, out.dtype)
        if case.layout == "nchw":
            x, out = (each.reshape(-1, *each.shape[2:], 1) for each in (x, out))
        totals = np.empty(x.shape[3], type(reduction.nothing))
        return specialise(loops, x, out, *axes_of(case), reduction, totals, vectorise=vectorise, layouts="CCC")

    def prepare_tuned(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        (down, across), reduction = axes_of(case), reduction_for(kind, out.dtype)
        tiling = _tiling(case, across, reduction.nothing.itemsize)
        team = team_for(case, inputs[0].nbytes + out.nbytes, THREAD_BYTES)
        memory = scratch(team.size * tiling.part_bytes)
        return specialise(tuned, *inputs, out, down, across, reduction, tiling, memory, team, layouts="CCC")

    return (
        *scalar_and_auto(prepare_loops, loops, combine),
        Kernel("tuned", prepare_tuned, sources=(combine_taps, combine_run, tuned_part)),
    )
