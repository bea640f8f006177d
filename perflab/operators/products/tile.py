"""The micro-kernel: a few rows of A times one packed panel of B, with every sum in a register.

It works on 32-bit words. A word is one float, or as many neighbouring 8-bit values along k as this CPU can
multiply and add in one instruction.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from perflab.operators.products.lookahead import request
from perflab.simd import (
    DOT_TYPES,
    REGISTERS,
    advance,
    bitcast,
    convert,
    dot,
    fma,
    lanes,
    load,
    load_first,
    local,
    pointer,
    splat,
    store_first,
    sum_lanes,
    unrolled,
)
from perflab.simd.inlining import Constant, by_type, inline, separate
from perflab.simd.target import FREE_MASKS, SPLITS_512_BITS

LANES = lanes(np.float32)
ROWS = 6
TALL = 12  # rows of a tile that is one vector wide: two multipliers that each take 4 cycles need over 8 sums
VECTORS = 4 if REGISTERS == 32 else 2  # 24 sums + 4 of B + 1 of A fit 32 registers; 12 + 2 + 1 fit 16
COLUMNS = VECTORS * LANES
A_LANE, B_LANE = DOT_TYPES
NARROW = LANES // 2  # lanes of the narrowest tile, where whole vectors are slower
TILE_VECTORS = ROWS * VECTORS
POINTERS = TALL // 3  # into A: one and a step address three rows
BURST = 16  # words between requests for what comes next


class Strip(NamedTuple):
    """Rows of A. Steps count values, not words, so that a row of 8-bit values may start anywhere."""

    start: Any
    row_step: int
    word_step: int
    terms: Any  # what each row's sums need added, for the zero points
    shift: np.int32  # 0, or 128 either way if the 8-bit values have yet to be shifted; only tiles of one vector can


class Rows(NamedTuple):
    """Rows of neighbouring words: a panel of B, or a tile of sums."""

    start: Any
    step: int
    width: int


@by_type
def multiply_add(sums: Any, a: Any, b: Any) -> Any:
    if sums.dtype == types.float32:
        return lambda sums, a, b: fma(a, b, sums)
    return lambda sums, a, b: dot(sums, bitcast(a, A_LANE), bitcast(b, B_LANE))


@by_type
def first_sums(a: Any, b: Any, words: Any, row: Any, vector: Any, size: Constant) -> Any:
    """Only 8-bit lanes leave zero points to put right. The terms of a panel's columns follow its last row."""
    if a[0].dtype.bitwidth == 8:
        return lambda a, b, words, row, vector, size: load(b.start, words * b.step + vector * size, size) + a.terms[row]
    return lambda a, b, words, row, vector, size: splat(convert(0, b.start), size)


@by_type
def shifted(words: Any, shift: Any) -> Any:
    if words.dtype == types.int32 and np.dtype(A_LANE).itemsize == 1:
        return lambda words, shift: bitcast(bitcast(words, np.uint8) ^ shift, words)
    return lambda words, shift: words


@inline
def word_at(values: Any, words: Any) -> Any:
    """It may be unaligned, which `load` allows and indexing does not."""
    return sum_lanes(load(bitcast(values, words), 0, 1))


@inline
def multiply_tile(
    a: Strip, b: Rows, words: int, rows: int, vectors: int, size: Constant, tile: Rows, ahead: Any
) -> None:
    """`tile = a @ b`. Callers fix `rows` and `vectors`, so the loops over them unroll and `sums` is registers."""
    sums, from_b = local(first_sums(a, b, words, 0, 0, size), TILE_VECTORS), local(load(b.start, 0, size), VECTORS)
    pointers, words_of_b = local(a.start, POINTERS), b.start
    for row in unrolled(rows):
        pointers[row // 3] = pointer(a.start, row // 3 * 3 * a.row_step)
        for vector in unrolled(vectors):
            sums[row * vectors + vector] = first_sums(a, b, words, row, vector, size)
    for first in range(0, words, BURST):
        request(pointer(ahead, 0))
        request(pointer(ahead, 1))
        for _ in range(min(BURST, words - first)):
            for vector in unrolled(vectors):
                count = b.width - vector * size if FREE_MASKS and vector == vectors - 1 else size
                from_b[vector] = load_first(words_of_b, vector * size, count, size)
            for row in unrolled(rows):
                from_a = splat(word_at(pointer(pointers[row // 3], row % 3 * a.row_step), b.start), size)
                from_a = shifted(from_a, a.shift if vectors == 1 else 0)
                for vector in unrolled(vectors):
                    sums[row * vectors + vector] = multiply_add(sums[row * vectors + vector], from_a, from_b[vector])
            for row in unrolled(0, rows, 3):
                pointers[row // 3] = advance(pointers[row // 3], a.word_step)
            words_of_b = advance(words_of_b, b.step)
    target = tile.start
    for row in unrolled(rows):
        for vector in unrolled(vectors):
            count = tile.width - vector * size if vector == vectors - 1 else size
            store_first(target, vector * size, count, sums[row * vectors + vector])
        target = advance(target, tile.step)


def tiles_in(rows: int, columns: int) -> int:
    return -(-rows // (TALL if columns <= LANES else ROWS)) * -(-columns // COLUMNS)


@inline
def _rows_to_take(left: int, vectors: int) -> int:
    """A tile of one or two rows waits for its loads, so the last rows are shared out more evenly."""
    if vectors == 1 and left >= TALL:
        return TALL
    return ROWS if left > 8 else 4 if left > ROWS else left


@inline
def _down_the_strip(
    a: Strip, b: Rows, words: int, rows: int, vectors: int, size: Constant, sums: Rows, ahead: Any
) -> None:
    while rows:
        taken = _rows_to_take(rows, vectors)
        if vectors == 1 and taken == TALL:
            multiply_tile(a, b, words, TALL, 1, size, sums, ahead)
        elif taken == ROWS:
            multiply_tile(a, b, words, ROWS, vectors, size, sums, ahead)
        elif taken == 5:
            multiply_tile(a, b, words, 5, vectors, size, sums, ahead)
        elif taken == 4:
            multiply_tile(a, b, words, 4, vectors, size, sums, ahead)
        elif taken == 3:
            multiply_tile(a, b, words, 3, vectors, size, sums, ahead)
        elif taken == 2:
            multiply_tile(a, b, words, 2, vectors, size, sums, ahead)
        else:
            multiply_tile(a, b, words, 1, vectors, size, sums, ahead)
        a = Strip(advance(a.start, taken * a.row_step), a.row_step, a.word_step, pointer(a.terms, taken), a.shift)
        sums, rows = Rows(advance(sums.start, taken * sums.step), sums.step, sums.width), rows - taken


@separate
def multiply_strip(a: Strip, b: Rows, words: int, rows: int, sums: Rows, ahead: Any) -> None:
    """Some rows times one panel. Edges get smaller tiles, so that few multiplications are wasted on padding."""
    if SPLITS_512_BITS and b.width <= NARROW:
        _down_the_strip(a, b, words, rows, 1, NARROW, sums, ahead)
    elif b.width <= LANES:
        _down_the_strip(a, b, words, rows, 1, LANES, sums, ahead)
    elif b.width <= 2 * LANES or VECTORS == 2:
        _down_the_strip(a, b, words, rows, 2, LANES, sums, ahead)
    elif b.width <= 3 * LANES:
        _down_the_strip(a, b, words, rows, 3, LANES, sums, ahead)
    else:
        _down_the_strip(a, b, words, rows, 4, LANES, sums, ahead)
