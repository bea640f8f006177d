"""The loops around the micro-kernel."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.formats import is_quantised
from perflab.operators.products.epilogue import finish, finish_row
from perflab.operators.products.packing import (
    Operand,
    as_words,
    needs_sums,
    pack_panel,
    pack_rows,
    sum_panel,
    values_in_word,
    words_for,
)
from perflab.operators.products.plan import A_PITCH, A_ROOM, B_ROOM, TURNED_ROWS, Product
from perflab.operators.products.tile import (
    A_LANE,
    B_LANE,
    BURST,
    COLUMNS,
    LANES,
    ROWS,
    Lookahead,
    Rows,
    Strip,
    any_tile,
    rows_to_take,
)
from perflab.simd import address, bitcast, convert, load, local, pointer, share, store
from perflab.simd.inlining import by_type, inline

TILE_WORDS = ROWS * COLUMNS
CACHE_LINE = 64


class Block(NamedTuple):
    """Some columns of B, and some of their depth."""

    left: int
    columns: int
    front: int
    depth: int


@by_type
def as_partial_sums(memory: Any, x: Any) -> Any:
    kind = np.int64 if is_quantised(x) else np.float32
    return lambda memory, x: bitcast(memory, kind)


@inline
def whole_vectors(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@inline
def element(x: Any, how: Operand, line: int, depth: int) -> Any:
    return pointer(x, line * how.line_step + depth * how.depth_step)


@inline
def lies_in_place(product: Product, count: int) -> bool:
    """Whether a panel of `count` columns is read from B itself. The micro-kernel loads whole vectors."""
    return product.b_in_place and count % LANES == 0


@inline
def pack_b(b: Any, product: Product, block: Block, panels: Any) -> None:
    """Panels one after another, each followed by a row of what its columns' sums need added."""
    words = words_for(b, block.depth)
    for column in range(0, block.columns, COLUMNS):
        count, panel = min(COLUMNS, block.columns - column), pointer(panels, column * (words + 1))
        width = whole_vectors(count)
        if not lies_in_place(product, count):
            pack_panel(
                element(b, product.b, block.left + column, block.front), product.b, count, block.depth, panel, width
            )
        if needs_sums(b):
            constant = block.depth * product.a.zero * product.b.zero
            sum_panel(panel, words, width, B_LANE, -product.a.zero, constant, pointer(panel, words * width))


@inline
def packed_panels(packed: Any, b: Any, product: Product, block: Block) -> Any:
    """Where a block lies in weights that were packed beforehand."""
    before = block.front // product.depth * (words_for(b, product.depth) + 1) * whole_vectors(product.n)
    return pointer(as_words(packed, b), before + block.left * (words_for(b, block.depth) + 1))


def pack_weights(b: np.ndarray, product: Product, packed: np.ndarray) -> None:
    start = pointer(b, (0, 0))
    for front in range(0, max(product.k, 1), product.depth):
        block = Block(0, product.n, front, min(product.depth, product.k - front))
        pack_b(start, product, block, packed_panels(pointer(packed, 0), start, product, block))


@inline
def pack_a(a: Any, product: Product, rows: int, depth: int, room: Any, terms: Any) -> Strip:
    how = product.a
    if product.a_in_place:
        return Strip(as_words(a, a), how.line_step, how.depth_step)
    if how.depth_step == 1:
        pack_rows(a, how, rows, depth, room, A_PITCH, -product.b.zero, terms)
        return Strip(room, A_PITCH, 1)
    pack_panel(a, how, rows, depth, room, TURNED_ROWS)
    if needs_sums(a):
        sum_panel(room, words_for(a, depth), whole_vectors(TURNED_ROWS), A_LANE, -product.b.zero, 0, terms)
    return Strip(room, 1, TURNED_ROWS)


class Wanted(NamedTuple):
    """Lines of an operand that come next. Tiles take turns to request a few, each as deep as the tile is."""

    first: Lookahead
    lines: int
    lines_a_turn: int
    turn_step: int  # bytes


@inline
def wanted(x: Any, how: Operand, lines: int, lines_a_turn: int) -> Wanted:
    start, values, size = bitcast(x, np.uint8), BURST * values_in_word(x), address(x, 1) - address(x, 0)
    if how.depth_step == 1:
        step = how.line_step * size
        return Wanted(Lookahead(start, lines_a_turn, step, values * size), lines, lines_a_turn, lines_a_turn * step)
    step = how.depth_step * size
    return Wanted(Lookahead(start, values, step, values * step), lines, CACHE_LINE // size, CACHE_LINE)


@inline
def on_turn(what: Wanted, turn: int) -> Lookahead:
    first, lines = what.first, what.first.lines if turn * what.lines_a_turn < what.lines else 0
    return Lookahead(pointer(first.start, turn * what.turn_step), lines, first.line_step, first.burst_step)


@inline
def write_tile(
    tile: Any, rows: int, width: int, terms: Any, block: Block, product: Product, partial: Any, result: Any, out: Any
) -> None:
    """Correct a tile's sums for the zero points, add those of earlier blocks of k, and after the last, finish them."""
    row_terms, column_terms = terms
    is_first, is_last = block.front == 0, block.front + block.depth == product.k
    if is_first and is_last and width == COLUMNS and product.out_column_step == 1:  # the usual tile, a row at once
        for row in range(rows):
            whole = load(tile, row * COLUMNS, COLUMNS)
            if needs_sums(out):
                whole += load(column_terms, 0, COLUMNS) + row_terms[row]
            finish(whole, result, pointer(out, row * product.out_row_step), COLUMNS, COLUMNS)
        return
    for row in range(rows):
        sums, outputs = pointer(tile, row * COLUMNS), pointer(out, row * product.out_row_step)
        if needs_sums(out):
            for j in range(0, width, LANES):
                store(sums, j, load(sums, j, LANES) + load(column_terms, j, LANES) + row_terms[row])
        if is_first and is_last:
            finish_row(sums, width, result, outputs, product.out_column_step)
            continue
        so_far = pointer(partial, row * product.columns)
        for j in range(0, width, LANES):
            total = convert(load(sums, j, LANES), so_far)
            store(so_far, j, total if is_first else total + load(so_far, j, LANES))
        if is_last:
            finish_row(so_far, width, result, outputs, product.out_column_step)


@inline
def multiply_block(
    a: Any,
    b: Any,
    out: Any,
    product: Product,
    result: Any,
    top: int,
    bottom: int,
    block: Block,
    panels: Any,
    next_b: Wanted,
    room: Any,
) -> None:
    """Rows `top` to `bottom` of A times a block of B: a strip of A stays in L1 while it meets every panel."""
    tile, row_terms = local(room[0], TILE_WORDS), local(room[0], TURNED_ROWS)
    partial_sums, words = as_partial_sums(pointer(room, A_ROOM + B_ROOM), a), words_for(a, block.depth)
    first = top
    b_turn = 0
    while first < bottom:
        rows = rows_to_take(bottom - first) if product.a.depth_step == 1 else min(TURNED_ROWS, bottom - first)
        strip = pack_a(element(a, product.a, first, block.front), product, rows, block.depth, room, row_terms)
        next_a = wanted(
            element(a, product.a, first + rows, block.front), product.a, min(rows, bottom - first - rows), ROWS
        )
        row = a_turn = 0
        while row < rows:
            i, count = first + row, rows_to_take(rows - row)
            some_rows = Strip(pointer(strip.start, row * strip.row_step), strip.row_step, strip.word_step)
            for column in range(0, block.columns, COLUMNS):
                j, width = block.left + column, min(COLUMNS, block.columns - column)
                panel = Rows(pointer(panels, column * (words + 1)), whole_vectors(width))
                if lies_in_place(product, width):
                    panel = Rows(as_words(element(b, product.b, j, block.front), b), product.b.depth_step)
                outputs = pointer(out, i * product.out_row_step + j * product.out_column_step)
                ahead = (on_turn(next_a, a_turn), on_turn(next_b, b_turn))
                a_turn, b_turn = a_turn + 1, b_turn + 1
                if product.out_in_place:
                    in_out = Rows(as_words(outputs, out), product.out_row_step)
                    any_tile(some_rows, panel, words, count, in_out, width, ahead)
                    continue
                any_tile(some_rows, panel, words, count, Rows(tile, COLUMNS), whole_vectors(width), ahead)
                terms = (pointer(row_terms, row), pointer(panel.start, words * panel.step))
                partial = pointer(partial_sums, (i - top) * product.columns + column)
                write_tile(tile, count, width, terms, block, product, partial, result, outputs)
            row += count
        first += rows


@inline
def block_at(product: Product, left: int, front: int, last_column: int) -> Block:
    return Block(left, min(product.columns, last_column - left), front, min(product.depth, product.k - front))


@inline
def wanted_after(block: Block, b: Any, packed: Any, product: Product, last_column: int) -> Wanted:
    """The next block of B: deeper if there is more of k, and otherwise further right."""
    left, front = block.left, block.front + block.depth
    if front == product.k:
        left, front = left + block.columns, 0
    following = block_at(product, left, front, last_column)
    if not product.is_packed:
        return wanted(element(b, product.b, left, front), product.b, following.columns, BURST)
    sweep = Lookahead(
        bitcast(packed_panels(packed, b, product, following), np.uint8), BURST, CACHE_LINE, BURST * CACHE_LINE
    )
    return Wanted(sweep, following.columns, CACHE_LINE // 4, CACHE_LINE * words_for(b, following.depth))


@inline
def multiply_in_blocks(
    a: Any, b: Any, out: Any, product: Product, result: Any, packed: Any, memory: Any, part: int, parts: int
) -> None:
    room = as_words(memory, a)
    first_row, last_row, first_column, last_column = 0, product.m, 0, product.n
    if product.split_rows:
        first_row, last_row = share(product.m, ROWS, part, parts)
    else:
        first_column, last_column = share(product.n, COLUMNS if product.is_packed else LANES, part, parts)
    for top in range(first_row, last_row, product.rows):
        bottom = min(top + product.rows, last_row)
        for left in range(first_column, last_column, product.columns):
            for front in range(0, max(product.k, 1), product.depth):
                block, panels = block_at(product, left, front, last_column), pointer(room, A_ROOM)
                if product.is_packed:
                    panels = packed_panels(packed, b, product, block)
                else:
                    pack_b(b, product, block, panels)
                next_b = wanted_after(block, b, packed, product, last_column)
                multiply_block(a, b, out, product, result, top, bottom, block, panels, next_b, room)
