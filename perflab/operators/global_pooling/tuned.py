"""Global average pooling at the speed of reading the image."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.formats import Encoding, encode, is_quantised, widen
from perflab.simd import (
    bitcast,
    convert,
    fma,
    lanes,
    load,
    load_first,
    local,
    pointer,
    share,
    splat,
    spread,
    store,
    store_first,
    sum_each,
    sum_fours,
    sum_lanes,
)
from perflab.simd.inlining import by_type, inline
from perflab.simd.threads import Team

LANES = lanes(np.float32)
STRIP = 4 * LANES  # four independent sums keep the adders busy while each waits for its last result
CHUNK = 4096  # channels at a time: their sums stay in L1
PART_BYTES = CHUNK * 8 + (CHUNK + 2 * STRIP) * 4


class Walk(NamedTuple):
    """How to go through an image."""

    positions: int
    channels: int
    pixel_step: int  # elements from one position to the next
    channel_step: int
    fold: int  # so many narrow pixels are taken as one row, which fills the vectors
    rows_at_once: int
    run: int  # so many positions are added in 32 bits before their sum moves on to float64
    offset: float  # added to each sum: the zero points of all its positions, negated
    one: Any  # 1, in the type of the sums


@by_type
def add_lanewise(total: Any, stored: Any, one: Any) -> Any:
    if is_quantised(stored):  # in 16 bits, which is twice as many to a register as in 32
        return lambda total, stored, one: total + convert(stored, total)
    # Many CPUs convert f16 in the units that add, and have others that multiply and add.
    return lambda total, stored, one: fma(widen(stored), one, total)


@by_type
def short_zero(x: Any) -> Any:
    return (lambda x: np.int16(0)) if is_quantised(x) else (lambda x: np.float32(0))


@inline
def add_strip(x: Any, step: int, rows: int, count: int, one: Any) -> Any:
    """The sum of `rows` vectors that lie `step` apart."""
    strip = lanes(short_zero(x), 4)
    total = splat(short_zero(x), strip)
    for row in range(rows):
        total = add_lanewise(total, load_first(x, row * step, count, strip), one)
    return total


@inline
def write_means(total: Any, walk: Walk, how: Encoding, means: Any, count: int) -> None:
    store_first(means, 0, count, encode(total + convert(walk.offset, total), how, means))


@inline
def add_rows(
    x: Any, step: int, rows: int, width: int, readable: int, walk: Walk, sums: Any, is_first: bool, ending: Any
) -> None:
    """Add `rows` rows to `sums`. Lanes past `width` are never used, so they need no mask while they are `readable`."""
    is_last, how, means = ending
    strip = lanes(short_zero(x), 4)
    for c in range(0, width, strip):
        if c + strip <= readable:
            total = convert(add_strip(pointer(x, c), step, rows, strip, walk.one), sums)
        else:
            total = convert(add_strip(pointer(x, c), step, rows, width - c, walk.one), sums)
        if not is_first:
            total += load(sums, c, strip)
        if is_last:
            write_means(total, walk, how, pointer(means, c), width - c)
        else:
            store(sums, c, total)


@inline
def sum_pixels(x: Any, positions: int, width: int, walk: Walk, sums: Any, ending: Any) -> None:
    """`sums[c] = the sum of channel c` over some positions.

    Each turn adds several rows in registers. They lie far apart and the next turn takes the row after each, so
    memory is read as a few long streams, which the CPU prefetches. Neighbouring rows come at half that speed.

    If `ending` starts with True, the means are written instead, while the last rows are still arriving.
    """
    (writes, how, means), step = ending, walk.pixel_step * walk.fold
    rows, spare = divmod(positions, walk.fold) if walk.fold > 1 else (positions, 0)
    end = (positions - 1) * walk.pixel_step + width
    turns = max(1, (rows + walk.rows_at_once - 1) // walk.rows_at_once)
    least, longer = divmod(rows, turns)
    for turn in range(turns):
        count = least + (turn < longer)
        readable, now = end - (turn + (count - 1) * turns) * step, (writes and turn == turns - 1, how, means)
        add_rows(pointer(x, turn * step), turns * step, count, width * walk.fold, readable, walk, sums, turn == 0, now)
    if walk.fold > 1:
        add_rows(pointer(x, rows * step), 0, 1, spare * width, spare * width, walk, sums, False, (False, how, means))
        for c in range(0, width, LANES):
            total = convert(load(sums, c, LANES), np.float64)
            for pixel in range(1, walk.fold):
                total += convert(load(sums, pixel * width + c, LANES), np.float64)
            store_first(sums, c, width - c, convert(total, sums))


@by_type
def add_along(total: Any, x: Any, count: Any, one: Any) -> Any:
    """Add the next `values_at_once(x)` of one channel's values, of which `count` exist, to any lanes of `total`."""
    if is_quantised(x):
        return lambda total, x, count, one: total + sum_fours(load_first(x, 0, count, STRIP))
    return lambda total, x, count, one: add_lanewise(total, load_first(x, 0, count, LANES), one)


@by_type
def values_at_once(x: Any) -> Any:
    count = STRIP if is_quantised(x) else LANES
    return lambda x: count


@inline
def sum_plane(x: Any, positions: int, one: Any) -> Any:
    """A vector whose lanes add up to the sum of `x[:positions]`."""
    step, done = values_at_once(x), 0
    total = splat(convert(0, one), LANES)
    if positions >= 4 * step:
        second = third = fourth = total
        while done + 4 * step <= positions:
            total = add_along(total, pointer(x, done), step, one)
            second = add_along(second, pointer(x, done + step), step, one)
            third = add_along(third, pointer(x, done + 2 * step), step, one)
            fourth = add_along(fourth, pointer(x, done + 3 * step), step, one)
            done += 4 * step
        total = (total + second) + (third + fourth)
    while done + step < positions:
        total = add_along(total, pointer(x, done), step, one)
        done += step
    return add_along(total, pointer(x, done), positions - done, one)


@inline
def sum_short_planes(x: Any, width: int, walk: Walk, sums: Any) -> None:
    """Adding across a vector's lanes is slow, so it is done for a square of them at once."""
    zero = splat(convert(0, sums), LANES)
    square = local(zero, LANES)
    for first in range(0, width, LANES):
        if walk.positions <= values_at_once(x):
            for c in range(LANES):
                plane = pointer(x, min(first + c, width - 1) * walk.channel_step)
                square[c] = add_along(zero, plane, walk.positions, walk.one)
        else:
            for c in range(min(LANES, width - first)):
                square[c] = sum_plane(pointer(x, (first + c) * walk.channel_step), walk.positions, walk.one)
        store(sums, first, sum_each(square))


@inline
def sum_in_runs(x: Any, width: int, walk: Walk, sums: Any, totals: Any, ending: Any) -> None:
    for c in range(width):
        totals[c] = 0
    if walk.pixel_step == 1:
        for c in range(width):
            for first in range(0, walk.positions, walk.run):
                count = min(walk.run, walk.positions - first)
                totals[c] += sum_lanes(sum_plane(pointer(x, c * walk.channel_step + first), count, walk.one))
        return
    for first in range(0, walk.positions, walk.run):
        sum_pixels(
            pointer(x, first * walk.pixel_step), min(walk.run, walk.positions - first), width, walk, sums, ending
        )
        for c in range(width):
            totals[c] += sums[c]


@inline
def tuned_part(x: Any, out: Any, walk: Walk, how: Encoding, memory: Any, part: int, parts: int) -> None:
    totals = bitcast(pointer(memory, part * PART_BYTES), np.float64)
    sums = bitcast(pointer(totals, CHUNK), walk.one)
    is_planar, is_long = walk.pixel_step == 1, walk.positions > walk.run
    # Threads share out images if there are enough, and otherwise channels. Neither changes a sum's order.
    first_image, last_image, first, last = 0, len(out), 0, walk.channels
    if len(out) >= 4 * parts or walk.fold > 1 or parts == 1:
        first_image, last_image = share(len(out), 1, part, parts)
    else:
        first, last = share(walk.channels, 1 if is_planar else STRIP, part, parts)
    for n in range(first_image, last_image):
        for chunk in range(first, last, CHUNK):
            width, start = min(CHUNK, last - chunk), pointer(pointer(x, (n, 0, 0, 0)), chunk * walk.channel_step)
            means = pointer(out, (n, chunk))
            if is_long:
                sum_in_runs(start, width, walk, sums, totals, (False, how, means))
                for c in range(0, width, LANES):
                    write_means(load(totals, c, LANES), walk, how, pointer(means, c), width - c)
                continue
            if is_planar:
                sum_short_planes(start, width, walk, sums)
            else:
                sum_pixels(start, walk.positions, width, walk, sums, (walk.fold == 1, how, means))
            for c in range(0, width if is_planar or walk.fold > 1 else 0, LANES):
                write_means(load(sums, c, LANES), walk, how, pointer(means, c), width - c)


def tuned(x: np.ndarray, out: np.ndarray, walk: Walk, how: Encoding, memory: np.ndarray, team: Team) -> None:
    spread(tuned_part, team, (x, out, walk, how, memory))
