"""Global pooling in `nhwc`: a vector is some channels of one pixel, so sums never cross lanes."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from perflab.operators.formats import Encoding, is_quantised
from perflab.operators.global_pooling.walk import LANES, MANY_ROWS, Walk, add_lanewise, write_means
from perflab.simd import (
    REGISTER_BYTES,
    address,
    advance,
    bitcast,
    convert,
    lanes,
    load,
    load_first,
    pointer,
    splat,
    store,
    unrolled,
)
from perflab.simd.inlining import Constant, by_type, inline


class Turn(NamedTuple):
    """Rows that are added in registers."""

    start: Any
    rows: int
    step: int
    readable: int  # elements from the start of the last row
    is_first: bool
    writes_means: bool


@by_type
def as_short_sums(memory: Any, x: Any) -> Any:
    """8-bit values are added in 16 bits, which is twice as many to a register as in 32."""
    kind = (np.int16 if x.dtype.signed else np.uint16) if is_quantised(x) else np.float32
    return lambda memory, x: bitcast(memory, kind)


@by_type
def in_32_bits(total: Any) -> Any:
    kind = np.float32 if total.dtype == types.float32 else np.int32
    return lambda total: convert(total, kind)


@inline
def add_strip(x: Any, turn: Turn, count: int, strip: Constant, one: Any, sums: Any) -> Any:
    """Each row has a load of its own. CPUs prefetch by following the stride of each load."""
    total = splat(convert(0, sums), strip)
    for row in unrolled(MANY_ROWS):
        if row < turn.rows:
            total, x = add_lanewise(total, load_first(x, 0, count, strip), one), advance(x, turn.step)
    return total


@inline
def add_channels(turn: Turn, c: int, width: int, strip: Constant, walk: Walk, how: Any, sums: Any, means: Any) -> None:
    """Lanes past `width` are never used, so they need no mask while they are readable."""
    if c + strip <= turn.readable:
        total = add_strip(pointer(turn.start, c), turn, strip, strip, walk.one, sums)
    else:
        total = add_strip(pointer(turn.start, c), turn, width - c, strip, walk.one, sums)
    if not turn.is_first:
        total += load(sums, c, strip)
    if turn.writes_means:
        write_means(in_32_bits(total), walk, how, pointer(means, c), width - c)
    else:
        store(sums, c, total)


@inline
def add_rows(turn: Turn, width: int, walk: Walk, how: Encoding, sums: Any, means: Any) -> None:
    # A load that straddles two cache lines costs two, so first reach the start of one.
    c = -address(turn.start, 0) % REGISTER_BYTES * lanes(turn.start) // REGISTER_BYTES if walk.aligns else 0
    if c:
        masked = Turn(turn.start, turn.rows, turn.step, 0, turn.is_first, turn.writes_means)
        add_channels(masked, 0, min(c, width), lanes(sums), walk, how, sums, means)
    while width - c > lanes(turn.start, 2) - lanes(sums):
        add_channels(turn, c, width, lanes(turn.start, 2), walk, how, sums, means)
        c += lanes(turn.start, 2)
    while c < width:
        add_channels(turn, c, width, lanes(sums), walk, how, sums, means)
        c += lanes(sums)


@by_type
def wide_zero(sums: Any) -> Any:
    return (lambda sums: 0.0) if sums.dtype == types.float32 else (lambda sums: np.int32(0))


@inline
def move_on(sums: Any, width: int, fold: int, totals: Any, is_first: bool) -> None:
    """Add the short sums, of every pixel of a row, to the totals."""
    for c in range(0, width, LANES):
        total = splat(wide_zero(sums), LANES)
        for pixel in range(fold):
            total += convert(load(sums, pixel * width + c, LANES), total)
        store(totals, c, convert(total, totals) + (splat(0.0, LANES) if is_first else load(totals, c, LANES)))


@inline
def sum_pixels(x: Any, width: int, walk: Walk, how: Encoding, totals: Any, memory: Any, means: Any) -> bool:
    """`totals[c] = the sum of channel c`; or, where the short sums are enough, write the means and return True.

    A row is `walk.fold` pixels. The rows of a turn lie far apart and the next turn takes the row after each, so
    memory is read as a few long streams, which the CPU prefetches. Neighbouring rows come at half that speed.
    """
    sums, step, turns = as_short_sums(memory, x), walk.pixel_step * walk.fold, walk.turns
    end, writes = (walk.positions - 1) * walk.pixel_step + width, walk.fold == 1 and turns <= walk.run
    # Dividing by 1 would take a good part of the time of a small image.
    rows, spare = divmod(walk.positions, walk.fold) if walk.fold > 1 else (walk.positions, 0)
    least, longer = divmod(rows, turns) if turns > 1 else (rows, 0)
    for first in range(0, turns, walk.run):
        for number in range(first, min(first + walk.run, turns)):
            count = least + (number < longer)
            readable, is_last = end - (number + (count - 1) * turns) * step, number == turns - 1
            turn = Turn(pointer(x, number * step), count, turns * step, readable, number == first, writes and is_last)
            add_rows(turn, width * walk.fold, walk, how, sums, means)
        for c in range(0, 0 if first else spare * width, LANES):
            rest = load_first(x, rows * step + c, spare * width - c, LANES)
            store(sums, c, add_lanewise(load(sums, c, LANES), rest, walk.one))
        if not writes:
            move_on(sums, width, walk.fold, totals, first == 0)
    return writes
