"""The micro-kernel: a few rows of A times one packed panel of B, with every sum in a register.

It works on 32-bit words. A word is one float, or as many neighbouring 8-bit values along k as this CPU can
multiply and add in one instruction.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from perflab.simd import (
    DOT_TYPES,
    REGISTERS,
    bitcast,
    convert,
    dot,
    fma,
    lanes,
    load,
    local,
    prefetch,
    splat,
    store_first,
)
from perflab.simd.inlining import by_type, inline, separate

LANES = lanes(np.float32)
ROWS = 6
VECTORS = 4 if REGISTERS == 32 else 2  # 24 sums + 4 of B + 1 of A fit 32 registers; 12 + 2 + 1 fit 16
COLUMNS = VECTORS * LANES
A_LANE, B_LANE = DOT_TYPES
TILE_VECTORS = ROWS * VECTORS
BURST = 16  # words between prefetches: one cache line of a row of A


class Strip(NamedTuple):
    """Rows of A, as words."""

    start: Any
    row_step: int
    word_step: int


class Rows(NamedTuple):
    """Rows of neighbouring words: a panel of B, or a tile of sums."""

    start: Any
    step: int


class Lookahead(NamedTuple):
    """Memory that will be needed soon: with each burst, `lines` places `line_step` bytes apart."""

    start: Any
    lines: int
    line_step: int
    burst_step: int


@by_type
def multiply_add(sums: Any, a: Any, b: Any) -> Any:
    if sums.dtype == types.float32:
        return lambda sums, a, b: fma(a, b, sums)
    return lambda sums, a, b: dot(sums, bitcast(a, A_LANE), bitcast(b, B_LANE))


@inline
def request(ahead: Lookahead, burst: int) -> None:
    for line in range(ahead.lines):
        prefetch(ahead.start, burst * ahead.burst_step + line * ahead.line_step)


@inline
def multiply_tile(a: Strip, b: Rows, words: int, rows: int, vectors: int, tile: Rows, width: int, ahead: Any) -> None:
    """`tile = a @ b`. Callers fix `rows` and `vectors`, so the loops over them unroll and `sums` is registers."""
    zero = splat(convert(0, b.start), LANES)
    sums = local(zero, TILE_VECTORS)
    for each in range(TILE_VECTORS):
        sums[each] = zero
    for first in range(0, words, BURST):
        request(ahead[0], first // BURST)
        request(ahead[1], first // BURST)
        for word in range(first, min(first + BURST, words)):
            for row in range(rows):
                from_a = splat(a.start[row * a.row_step + word * a.word_step], LANES)
                for vector in range(vectors):
                    from_b = load(b.start, word * b.step + vector * LANES, LANES)
                    sums[row * VECTORS + vector] = multiply_add(sums[row * VECTORS + vector], from_a, from_b)
    for row in range(rows):
        for vector in range(vectors):
            count = LANES if vector < vectors - 1 else width - vector * LANES
            store_first(tile.start, row * tile.step + vector * LANES, count, sums[row * VECTORS + vector])


@inline
def _any_width(a: Strip, b: Rows, words: int, rows: int, tile: Rows, width: int, ahead: Any) -> None:
    if width <= LANES:
        multiply_tile(a, b, words, rows, 1, tile, width, ahead)
    elif width <= 2 * LANES or VECTORS == 2:
        multiply_tile(a, b, words, rows, 2, tile, width, ahead)
    elif width <= 3 * LANES:
        multiply_tile(a, b, words, rows, 3, tile, width, ahead)
    else:
        multiply_tile(a, b, words, rows, 4, tile, width, ahead)


@inline
def rows_to_take(left: int) -> int:
    """A tile of one or two rows waits for its loads, so the last rows are shared out more evenly."""
    return ROWS if left == ROWS or left > 8 else 4 if left > ROWS else 3 if left == 5 else left


@separate
def any_tile(a: Strip, b: Rows, words: int, rows: int, tile: Rows, width: int, ahead: Any) -> None:
    """Smaller tiles for the edges, so that few multiplications are wasted on padding."""
    if rows == ROWS:
        _any_width(a, b, words, ROWS, tile, width, ahead)
    elif rows == 4:
        _any_width(a, b, words, 4, tile, width, ahead)
    elif rows == 3:
        _any_width(a, b, words, 3, tile, width, ahead)
    elif rows == 2:
        _any_width(a, b, words, 2, tile, width, ahead)
    else:
        _any_width(a, b, words, 1, tile, width, ahead)
