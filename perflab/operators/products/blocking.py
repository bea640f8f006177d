"""The loops around the micro-kernel."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.formats import is_quantised
from perflab.operators.products.epilogue import finish_block
from perflab.operators.products.lookahead import Lookahead, lookahead
from perflab.operators.products.packing import (
    Operand,
    as_values_of_a,
    as_words,
    needs_sums,
    pack_panel,
    pack_rows,
    sum_panel,
    sum_rows,
    values_in_word,
    words_for,
)
from perflab.operators.products.plan import A_ROOM, B_ROOM, MOST_STRIP, Product
from perflab.operators.products.tile import (
    A_LANE,
    B_LANE,
    BURST,
    COLUMNS,
    LANES,
    ROWS,
    Rows,
    Strip,
    multiply_strip,
    tiles_in,
)
from perflab.simd import bitcast, convert, load, local, pointer, share, store
from perflab.simd.inlining import by_type, inline
from perflab.simd.target import FREE_MASKS

SHORT_ROW = 512  # values; rows of A up to this long are converted as one run if they have no gaps
STRIP_SUMS = MOST_STRIP * COLUMNS + LANES
count_tiles = inline(tiles_in)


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
    """Whether a panel of `count` columns is read from B itself. Where masks cost, the micro-kernel has none."""
    return product.b_in_place and (FREE_MASKS or count % LANES == 0)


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
def pack_a(a: Any, product: Product, rows: int, depth: int, is_last: bool, room: Any, terms: Any) -> Strip:
    how, group, values = product.a, values_in_word(a), as_values_of_a(room, a)
    # What a row's last word takes from beyond it meets the zeros that end B's panel. But it has to be readable.
    if product.a_in_place and not (is_last and depth % group):
        strip = Strip(as_values_of_a(a, a), how.line_step, how.depth_step * group, terms, how.shift)
    elif how.depth_step == 1:
        # Long rows lie an odd number of vectors apart, or they would compete for a few sets of L1.
        pitch = depth if how.line_step == depth <= SHORT_ROW else (whole_vectors(words_for(a, depth)) | LANES) * group
        pack_rows(a, how, rows, depth, values, pitch)
        strip = Strip(values, pitch, group, terms, np.int32(0))
    else:
        pack_panel(a, how, rows, depth, room, whole_vectors(rows))
        if needs_sums(a):
            sum_panel(room, words_for(a, depth), whole_vectors(rows), A_LANE, -product.b.zero, 0, terms)
        return Strip(values, group, whole_vectors(rows) * group, terms, np.int32(0))
    if needs_sums(a) and product.b.zero:
        sum_rows(strip.start, rows, depth, strip.row_step, -product.b.zero, terms)
    return strip


@inline
def wanted(x: Any, how: Operand, lines: int, depth: int, requests: int) -> Lookahead:
    if how.depth_step == 1:
        return lookahead(x, lines, depth, how.line_step, requests)
    return lookahead(x, depth, lines, how.depth_step, requests)


@inline
def rows_in_strip(left: int, product: Product) -> int:
    """One or two last rows would make a slow tile, so they join the strip before if there is room."""
    return left if left <= min(product.strip + 2, MOST_STRIP) else product.strip


@inline
def requests_in(rows: int, x: Any, block: Block) -> int:
    """How often the micro-kernel looks ahead while so many rows meet a block."""
    return count_tiles(rows, block.columns) * -(-words_for(x, block.depth) // BURST)


@inline
def wanted_for_strip(a: Any, out: Any, product: Product, block: Block, top: int, rows: int, requests: int) -> Lookahead:
    if product.prefetches_out:
        outputs = pointer(out, top * product.out_row_step + block.left)
        return lookahead(outputs, rows, block.columns, product.out_row_step, requests)
    return wanted(
        element(a, product.a, top, block.front), product.a, rows * product.prefetches_a, block.depth, requests
    )


@inline
def write_sums(sums: Rows, rows: int, block: Block, product: Product, partial: Any, result: Any, out: Any) -> None:
    """Add the sums of earlier blocks of k, and after the last block, finish them."""
    is_first, is_last = block.front == 0, block.front + block.depth == product.k
    if is_first and is_last:
        finish_block(sums, rows, result, out, product.out_row_step, product.out_column_step)
        return
    for j in range(0, rows * sums.step, LANES):
        total = convert(load(sums.start, j, LANES), partial)
        store(partial, j, total if is_first else total + load(partial, j, LANES))
    if is_last:
        totals = Rows(partial, sums.step, sums.width)
        finish_block(totals, rows, result, out, product.out_row_step, product.out_column_step)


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
    next_b: Lookahead,
    room: Any,
) -> None:
    """Rows `top` to `bottom` of A times a block of B: a strip of A stays near while it meets every panel."""
    sums, row_terms, ahead = local(room[0], STRIP_SUMS), local(room[0], MOST_STRIP), local(next_b, 2)
    partial, words = as_partial_sums(pointer(room, A_ROOM + B_ROOM), a), words_for(a, block.depth)
    for row in range(MOST_STRIP if needs_sums(a) else 0):
        row_terms[row] = 0
    i, ahead[1] = top, next_b
    while i < bottom:
        rows = rows_in_strip(bottom - i, product)
        strip = pack_a(
            element(a, product.a, i, block.front), product, rows, block.depth, i + rows == product.m, room, row_terms
        )
        next_rows, requests = rows_in_strip(bottom - i - rows, product), requests_in(rows, a, block)
        ahead[0] = wanted_for_strip(a, out, product, block, i + rows, next_rows, requests)
        for column in range(0, block.columns, COLUMNS):
            j, width = block.left + column, min(COLUMNS, block.columns - column)
            panel = Rows(pointer(panels, column * (words + 1)), whole_vectors(width), width)
            if lies_in_place(product, width):
                panel = Rows(as_words(element(b, product.b, j, block.front), b), product.b.depth_step, width)
            outputs = pointer(out, i * product.out_row_step + j * product.out_column_step)
            if product.out_in_place:
                multiply_strip(
                    strip, panel, words, rows, Rows(as_words(outputs, out), product.out_row_step, width), ahead
                )
                continue
            # Rows of sums have no gaps: what one stores past its end, the next overwrites.
            multiply_strip(strip, panel, words, rows, Rows(sums, width, whole_vectors(width)), ahead)
            write_sums(Rows(sums, width, width), rows, block, product, partial, result, outputs)
            partial = pointer(partial, whole_vectors(rows * width) if block.depth < product.k else 0)
        i += rows


@inline
def block_at(product: Product, left: int, front: int, last_column: int) -> Block:
    return Block(left, min(product.columns, last_column - left), front, min(product.depth, product.k - front))


@inline
def wanted_after(block: Block, rows: int, b: Any, packed: Any, product: Product, last_column: int) -> Lookahead:
    """The next block of B: deeper if there is more of k, and otherwise further right."""
    left, front = block.left, block.front + block.depth
    if front == product.k:
        left, front = left + block.columns, 0
    following, requests = block_at(product, left, front, last_column), requests_in(rows, b, block)
    columns = following.columns * product.prefetches_b
    if product.is_packed:
        words = words_for(b, following.depth)
        return lookahead(packed_panels(packed, b, product, following), columns, words, words, requests)
    return wanted(element(b, product.b, left, front), product.b, columns, following.depth, requests)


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
                next_b = wanted_after(block, bottom - top, b, packed, product, last_column)
                multiply_block(a, b, out, product, result, top, bottom, block, panels, next_b, room)
