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

STREAMS = 4  # they lie far apart, so the CPU prefetches each; and their additions hide each other's latency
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
def add_streams(sums: Any, starts: Any, first: int, stop: int, one: Any) -> None:
    step = values_at_once(starts[0])
    whole = first + (stop - first - 1) // step * step
    for place in range(first, whole, step):
        for each in range(STREAMS):
            sums[each] = add_along(sums[each], pointer(starts[each], place), step, one)
    for each in range(STREAMS):
        sums[each] = add_along(sums[each], pointer(starts[each], whole), stop - whole, one)


@inline
def sum_streams(starts: Any, first: int, stop: int, walk: Walk) -> Any:
    """For each stream, the sum of its values from `first` to `stop`. Floats drift less as sums of shorter sums."""
    zero, run = no_sums(starts[0]), walk.piece
    sums, piece = local(zero, STREAMS), local(zero, STREAMS)
    for each in range(STREAMS):
        sums[each] = zero
    add_streams(sums, starts, first, min(first + run, stop), walk.one)
    for start in range(first + run, stop, run):
        for each in range(STREAMS):
            piece[each] = zero
        add_streams(piece, starts, start, min(start + run, stop), walk.one)
        for each in range(STREAMS):
            sums[each] += piece[each]
    return sum_each(sums, STREAMS)


@inline
def sum_cut_plane(x: Any, walk: Walk) -> float:
    starts, step = local(x, STREAMS), values_at_once(x)
    vectors, rest, totals = walk.positions // (STREAMS * step), no_sums(x), splat(0.0, STREAMS)
    part = (vectors - 7 if vectors % 512 == 0 else vectors) * step  # else the streams compete for the caches' sets
    for each in range(STREAMS):
        starts[each] = pointer(x, each * part)
    for first in range(0, part, walk.run):
        totals += convert(sum_streams(starts, first, min(first + walk.run, part), walk), totals)
    for first in range(STREAMS * part, walk.positions, step):
        rest = add_along(rest, pointer(x, first), walk.positions - first, walk.one)
    return sum_lanes(totals) + sum_lanes(rest)


@separate
def sum_whole_planes(x: Any, width: int, walk: Walk, sums: Any) -> None:
    starts, four, turns = local(x, STREAMS), local(sums[0], STREAMS), (width + STREAMS - 1) // STREAMS
    for turn in range(turns):
        for each in range(STREAMS):  # the last streams step back, and repeat some planes
            starts[each] = pointer(x, (turn + min(each * turns, width - turns)) * walk.channel_step)
        store(four, 0, sum_streams(starts, 0, walk.positions, walk))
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
    """`totals[c] = the sum of channel c`; or, if the planes are not cut, write the means themselves and return True."""
    if walk.cuts_planes:
        for c in range(width):
            totals[c] = sum_cut_plane(pointer(x, c * walk.channel_step), walk)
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
