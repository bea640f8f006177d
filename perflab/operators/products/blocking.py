"""The loops around the micro-kernel, which cut a product into blocks that stay in the caches."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from perflab.operators.formats import is_quantised
from perflab.operators.products.epilogue import finish
from perflab.operators.products.packing import (
    Operand,
    needs_sums,
    pack_panel,
    pack_rows,
    sum_panel,
    values_in_word,
    words_for,
)
from perflab.operators.products.tile import BURST, COLUMNS, LANES, ROWS, Lookahead, Strip, any_tile, rows_to_take
from perflab.simd import bitcast, convert, load, local, pointer, share, store
from perflab.simd.inlining import by_type, inline

# Block sizes, in words.
MOST_DEPTH = 1024  # six rows of A this long fit L1, and an 8-bit sum this long fits 29 bits
B_WORDS = 64 << 10  # a packed block of B, 256 KiB, stays in L2 while every row of A passes it
MOST_COLUMNS = 1024
PARTIAL_SUMS = 256 << 10  # kept between blocks of k; B is packed again for each such block of rows
TURNED_ROWS = 48  # of a transposed A, packed at once: whole vectors and whole tiles

A_PITCH = MOST_DEPTH + LANES  # not a power of two, or the rows would compete for the same sets of L1
A_WORDS = TURNED_ROWS * MOST_DEPTH
B_ROOM = B_WORDS + MOST_COLUMNS
PART_BYTES = 4 * (A_WORDS + B_ROOM) + 8 * PARTIAL_SUMS
TILE_WORDS = ROWS * COLUMNS


class Product(NamedTuple):
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    # The size of a block. Only `depth` affects the order of the additions, and it depends on k alone.
    rows: int
    columns: int
    depth: int
    split_rows: bool  # threads share out rows, or else columns
    is_packed: bool  # B has been packed beforehand


def _evenly(total: int, most: int, unit: int) -> int:
    """The size of the fewest equal blocks, in multiples of `unit`, of at most `most`."""
    most = max(unit, most - most % unit)
    return max(1, -(-total // (max(1, -(-total // most)) * unit))) * unit


def plan(m: int, n: int, k: int, a: Operand, b: Operand, group: int, parts: int, is_packed: bool) -> Product:
    depth = _evenly(k, MOST_DEPTH * group, LANES * group)
    # Splitting rows has every thread pack all of B; splitting columns has every thread read all of A.
    panels = -(-n // COLUMNS)
    waste = -(-panels // parts) * COLUMNS * parts / max(n, 1)
    split_rows = m > 2 * n or (m >= ROWS * parts and waste > 1 + 16 * parts / m)
    columns = _evenly(n if split_rows else -(-n // parts), min(B_WORDS * group // depth, MOST_COLUMNS), COLUMNS)
    rows = max(m, 1) if k <= depth else _evenly(m, PARTIAL_SUMS // columns, TURNED_ROWS)
    return Product(m, n, k, a, b, rows, columns, depth, split_rows, is_packed)


@by_type
def as_words(memory: Any, x: Any) -> Any:
    kind = np.int32 if is_quantised(x) else np.float32
    return lambda memory, x: bitcast(memory, kind)


@by_type
def as_partial_sums(memory: Any, x: Any) -> Any:
    kind = np.int64 if is_quantised(x) else np.float32
    return lambda memory, x: bitcast(memory, kind)


@by_type
def is_words_already(x: Any) -> Any:
    answer = x.dtype == types.float32
    return lambda x: answer


@inline
def whole_vectors(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@inline
def pack_b(b: Any, product: Product, left: int, columns: int, front: int, depth: int, block: Any) -> None:
    """Panels one after another, each followed by a row of what its columns' sums need added."""
    words, how = words_for(b, depth), product.b
    for column in range(0, columns, COLUMNS):
        count, panel = min(COLUMNS, columns - column), pointer(block, column * (words + 1))
        width = whole_vectors(count)
        pack_panel(
            pointer(b, (left + column) * how.line_step + front * how.depth_step), how, count, depth, panel, width
        )
        if needs_sums(b):
            constant = depth * product.a.zero * how.zero
            sum_panel(panel, words, width, False, -product.a.zero, constant, pointer(panel, words * width))


@inline
def packed_block(packed: Any, b: Any, product: Product, left: int, front: int) -> Any:
    """Where a block lies in weights that were packed beforehand."""
    blocks_before = front // product.depth * (words_for(b, product.depth) + 1) * whole_vectors(product.n)
    words = words_for(b, min(product.depth, product.k - front))
    return pointer(as_words(pointer(packed, 0), b), blocks_before + left * (words + 1))


def pack_weights(b: np.ndarray, product: Product, packed: np.ndarray) -> None:
    start = pointer(b, (0, 0))
    for front in range(0, max(product.k, 1), product.depth):
        depth = min(product.depth, product.k - front)
        pack_b(start, product, 0, product.n, front, depth, packed_block(packed, start, product, 0, front))


@inline
def pack_a(a: Any, product: Product, rows: int, depth: int, room: Any, terms: Any) -> Strip:
    how = product.a
    if how.depth_step != 1:
        pack_panel(a, how, rows, depth, room, TURNED_ROWS)
        if needs_sums(a):
            sum_panel(room, words_for(a, depth), TURNED_ROWS, True, -product.b.zero, 0, terms)
        return Strip(room, 1, TURNED_ROWS)
    if is_words_already(a):
        return Strip(bitcast(a, room), how.line_step, 1)
    pack_rows(a, how, rows, depth, room, A_PITCH, -product.b.zero, terms)
    return Strip(room, A_PITCH, 1)


@inline
def lines_ahead(x: Any, how: Operand, itemsize: int, lines: int) -> Lookahead:
    """For a tile's bursts to request the next few lines of an operand, as deep as the tile is."""
    values = BURST * values_in_word(x)
    if how.depth_step == 1:
        return Lookahead(bitcast(x, np.uint8), lines, how.line_step * itemsize, values * itemsize)
    step = how.depth_step * itemsize
    return Lookahead(bitcast(x, np.uint8), values if lines > 0 else 0, step, values * step)


@inline
def multiply_part(
    a: Any, b: Any, out: Any, product: Product, result: Any, packed: Any, memory: Any, part: int, parts: int
) -> None:
    size, k = out.itemsize, product.k
    a_room = as_words(pointer(memory, part * PART_BYTES), a)
    b_room = pointer(a_room, A_WORDS)
    partial_sums = as_partial_sums(pointer(b_room, B_ROOM), a)
    tile, row_terms = local(a_room[0], TILE_WORDS), local(a_room[0], TURNED_ROWS)
    first_row, last_row, first_column, last_column = 0, product.m, 0, product.n
    if product.split_rows:
        first_row, last_row = share(product.m, ROWS, part, parts)
    else:
        first_column, last_column = share(product.n, COLUMNS, part, parts)
    rows_at_once = ROWS if product.a.depth_step == 1 else TURNED_ROWS
    b_lines = 16 if product.b.depth_step == 1 else 64 // size

    for top in range(first_row, last_row, product.rows):
        bottom = min(top + product.rows, last_row)
        for left in range(first_column, last_column, product.columns):
            columns = min(product.columns, last_column - left)
            for front in range(0, max(k, 1), product.depth):
                depth = min(product.depth, k - front)
                words, is_first, is_last = words_for(a, depth), front == 0, front + depth == k
                next_left, next_front = (left + columns, 0) if is_last else (left, front + depth)
                next_columns = min(product.columns, last_column - next_left)
                if product.is_packed:
                    block = packed_block(packed, b, product, left, front)
                else:
                    block = b_room
                    pack_b(b, product, left, columns, front, depth, block)
                requested = 0
                for i in range(top, bottom, rows_at_once):
                    rows = min(rows_at_once, bottom - i)
                    corner = pointer(a, i * product.a.line_step + front * product.a.depth_step)
                    strip = pack_a(corner, product, rows, depth, a_room, row_terms)
                    a_requested = 0
                    row = 0
                    while row < rows:
                        count = rows_to_take(rows - row)
                        some = Strip(pointer(strip.start, row * strip.row_step), strip.row_step, strip.word_step)
                        for column in range(0, columns, COLUMNS):
                            width = min(COLUMNS, columns - column)
                            panel = pointer(block, column * (words + 1))
                            next_a = pointer(corner, (rows + a_requested) * product.a.line_step)
                            a_ahead = lines_ahead(
                                next_a, product.a, size, min(ROWS, min(rows_at_once, bottom - i - rows) - a_requested)
                            )
                            a_requested += ROWS if product.a.depth_step == 1 else 64 // size
                            if product.is_packed:
                                next_b = pointer(
                                    packed_block(packed, b, product, next_left, next_front), requested * (words + 1)
                                )
                                b_ahead = Lookahead(
                                    bitcast(next_b, np.uint8), 16 if requested < next_columns else 0, 64, 1024
                                )
                                requested += 16
                            else:
                                next_x = pointer(
                                    b, (next_left + requested) * product.b.line_step + next_front * product.b.depth_step
                                )
                                b_ahead = lines_ahead(next_x, product.b, size, min(b_lines, next_columns - requested))
                                requested += b_lines
                            any_tile(some, panel, words, count, whole_vectors(width) // LANES, tile, (a_ahead, b_ahead))
                            column_terms = pointer(panel, words * whole_vectors(width))
                            for r in range(count):
                                outputs = pointer(out, (i + row + r, left + column))
                                partial = pointer(partial_sums, (i + row + r - top) * product.columns + column)
                                for j in range(0, width, LANES):
                                    total = load(tile, r * COLUMNS + j, LANES)
                                    if needs_sums(a):
                                        total += load(column_terms, j, LANES) + row_terms[row + r]
                                    if is_first and is_last:
                                        finish(total, result, pointer(outputs, j), width - j, LANES)
                                        continue
                                    so_far = convert(total, partial)
                                    if not is_first:
                                        so_far += load(partial, j, LANES)
                                    if is_last:
                                        finish(so_far, result, pointer(outputs, j), width - j, LANES)
                                    else:
                                        store(partial, j, so_far)
                        row += count
