"""Global pooling in `nchw`: a vector is some positions of one channel, so each sum ends by adding across lanes."""

from typing import Any

from numba import types

from perflab.operators.formats import Encoding, is_quantised, widen
from perflab.operators.global_pooling.walk import LANES, Walk, add_lanewise, write_means
from perflab.simd import (
    bitcast,
    convert,
    lanes,
    load,
    load_first,
    local,
    pointer,
    splat,
    store,
    sum_each,
    sum_fours,
    sum_lanes,
)
from perflab.simd.inlining import Constant, by_type, inline, separate

STREAMS = 4  # the CPU prefetches each, and their additions hide each other's latency
HALF, QUARTER = LANES // 2, LANES // 4


@by_type
def add_along(total: Any, x: Any, count: Any, one: Any) -> Any:
    """Add the next `values_at_once(x)` of one channel's values, of which `count` exist, to any lanes of `total`."""
    if is_quantised(x):
        return lambda total, x, count, one: total + sum_fours(load_first(x, 0, count, lanes(x)))
    return lambda total, x, count, one: add_lanewise(total, load_first(x, 0, count, LANES), one)


@by_type
def values_at_once(x: Any) -> Any:
    count = 4 * LANES if is_quantised(x) else LANES
    return lambda x: count


@inline
def no_sums(x: Any) -> Any:
    return splat(convert(0, widen(x[0])), LANES)


@inline
def add_streams(sums: Any, starts: Any, place: int, count: int, one: Any) -> None:
    for each in range(STREAMS):
        sums[each] = add_along(sums[each], pointer(starts[each], place), count, one)


@inline
def sum_streams(starts: Any, first: int, stop: int, step: int, walk: Walk) -> Any:
    """For each stream, the sum of the vectors that lie `step` apart. Floats drift less as sums of shorter sums."""
    zero, whole = no_sums(starts[0]), stop - (stop - first) % step
    sums, piece = local(zero, STREAMS), local(zero, STREAMS)
    for each in range(STREAMS):
        sums[each] = zero
    for start in range(first, whole, walk.piece * step):
        for each in range(STREAMS):
            piece[each] = zero
        for place in range(start, min(start + walk.piece * step, whole), step):
            add_streams(piece, starts, place, step, walk.one)
        for each in range(STREAMS):
            sums[each] += piece[each]
    if whole < stop:
        add_streams(sums, starts, whole, stop - whole, walk.one)
    return sum_each(sums, STREAMS)


@inline
def sum_long_plane(x: Any, walk: Walk) -> float:
    """The streams take its vectors in turn."""
    starts, step = local(x, STREAMS), values_at_once(x)
    whole, rest, totals = walk.positions - walk.positions % (STREAMS * step), no_sums(x), splat(0.0, STREAMS)
    for each in range(STREAMS):
        starts[each] = pointer(x, each * step)
    for first in range(0, whole, walk.run):
        totals += convert(sum_streams(starts, first, min(first + walk.run, whole), STREAMS * step, walk), totals)
    for first in range(whole, walk.positions, step):
        rest = add_along(rest, pointer(x, first), walk.positions - first, walk.one)
    return sum_lanes(totals) + sum_lanes(rest)


@separate
def sum_whole_planes(x: Any, width: int, walk: Walk, sums: Any) -> None:
    starts, four, turns = local(x, STREAMS), local(sums[0], STREAMS), (width + STREAMS - 1) // STREAMS
    for turn in range(turns):
        for each in range(STREAMS):  # the last streams step back, and repeat some planes
            starts[each] = pointer(x, (turn + min(each * turns, width - turns)) * walk.channel_step)
        store(four, 0, sum_streams(starts, 0, walk.positions, values_at_once(x), walk))
        for each in range(STREAMS):
            sums[turn + min(each * turns, width - turns)] = four[each]


@by_type
def tiny_plane(x: Any, count: Any, side: Constant, one: Any) -> Any:
    """`side` lanes that add up to the sum of `count` values."""
    if is_quantised(x) and side == types.literal(LANES):
        return lambda x, count, side, one: add_along(no_sums(x), x, count, one)
    return lambda x, count, side, one: widen(load_first(x, 0, count, side))


@inline
def sum_tiny_planes(x: Any, width: int, side: Constant, walk: Walk, sums: Any) -> None:
    """Each fits a vector of `side` lanes, and a square of those is added across at once. There are `side` or more."""
    square = local(tiny_plane(x, 0, side, walk.one), side)
    for start in range(0, width, side):
        first = min(start, width - side)
        for c in range(side):
            square[c] = tiny_plane(pointer(x, (first + c) * walk.channel_step), walk.positions, side, walk.one)
        store(sums, first, sum_each(square))


@separate
def sum_planes(x: Any, width: int, walk: Walk, how: Encoding, totals: Any, memory: Any, means: Any) -> bool:
    """`totals[c] = the sum of channel c`; or, unless the planes are long, write the means and return True."""
    if walk.has_long_planes:
        for c in range(width):
            totals[c] = sum_long_plane(pointer(x, c * walk.channel_step), walk)
        return False
    sums = bitcast(memory, widen(x[0]))
    if walk.positions > values_at_once(x) or width < LANES:
        sum_whole_planes(x, width, walk, sums)
    elif walk.positions > HALF:
        sum_tiny_planes(x, width, LANES, walk, sums)
    elif walk.positions > QUARTER:
        sum_tiny_planes(x, width, HALF, walk, sums)
    else:
        sum_tiny_planes(x, width, QUARTER, walk, sums)
    for c in range(0, width, LANES):
        write_means(load(sums, c, LANES), walk, how, pointer(means, c), width - c)
    return True
