"""Products with very few rows, which use each value of B too little for packing to pay."""

from typing import Any

import numpy as np

from perflab.operators.formats import is_quantised, widen
from perflab.operators.products.epilogue import finish_block
from perflab.operators.products.packing import (
    Operand,
    as_values_of_a,
    as_words,
    needs_sums,
    pack_panel,
    pack_rows,
    sum_rows,
    values_in_word,
    words_along,
    words_for,
)
from perflab.operators.products.plan import Product
from perflab.operators.products.routes import THIN, THIN_FOR_DOTS, TOGETHER, TURNED_FROM
from perflab.operators.products.tile import COLUMNS, LANES, Rows, multiply_add
from perflab.simd import (
    advance,
    bitcast,
    convert,
    fma,
    load,
    load_first,
    local,
    pointer,
    prefetch,
    share,
    splat,
    store,
    store_first,
    sum_each,
)
from perflab.simd.counting import unrolled
from perflab.simd.inlining import Constant, by_type, inline, separate

MOST_ROWS = THIN_FOR_DOTS + 1
FOUR_ONES = 0x01010101
CHUNK = 4096  # columns at a time
PITCH = CHUNK + LANES  # not a power of two, or the rows of sums would compete for the same sets of L1
SWATH = COLUMNS  # of every stream at a time, which fills the registers as a tile does
DEPTH = 4096 + LANES  # words of the rows of A that are copied at a time
STREAMS = 6  # of B; with the sums, they fit the 8 ways of L1 even if all fall in one set
AHEAD = 384  # values of each stream
MOST_FACTORS = THIN * STREAMS
DOTS_OF_TWO_ROWS = min(2 * TOGETHER, LANES)  # no more than a vector has lanes


@inline
def _add_scaled_swath(factors: Any, m: int, b: Any, b_step: int, depth: int, count: int, sums: Any) -> None:
    """Each stream has a load of its own. CPUs prefetch by following the stride of each load."""
    rows = local(load(sums, 0, SWATH), STREAMS)
    for p in unrolled(STREAMS):
        rows[p] = widen(load_first(b, 0, count, SWATH)) if p < depth else splat(np.float32(0), SWATH)
        for place in unrolled(AHEAD, AHEAD + SWATH, LANES):
            if m > 1:  # then too few loads are under way at once to keep memory busy
                prefetch(b, place)
        b = advance(b, b_step)
    for _ in range(m):
        total = load(sums, 0, SWATH)
        for p in unrolled(STREAMS):
            total = fma(factors[p], rows[p], total)
        store(sums, 0, total)
        factors, sums = advance(factors, STREAMS), advance(sums, PITCH)


@inline
def add_scaled_rows(a: Any, b: Any, product: Product, width: int, sums: Any) -> None:
    """For B stored by rows: add a few at a time, each times one value of each row of A.

    The rows of a turn lie far apart and the next turn takes the row after each, so B is read as a few long streams.
    """
    m, k, turns, factors = product.m, product.k, (product.k + STREAMS - 1) // STREAMS, local(sums[0], MOST_FACTORS)
    b_step = turns * product.b.depth_step
    least, longer = divmod(k, max(turns, 1))
    for turn in range(turns):
        depth, rows = least + (turn < longer), pointer(b, turn * product.b.depth_step)
        for i in range(m):
            for p in range(STREAMS):
                place = i * product.a.line_step + (turn + p * turns) * product.a.depth_step
                factors[i * STREAMS + p] = widen(a[place]) if p < depth else 0
        whole = width - width % SWATH if depth == STREAMS else 0
        for j in range(0, whole, SWATH):
            if m == 1:  # without a loop or prefetching
                _add_scaled_swath(factors, 1, pointer(rows, j), b_step, STREAMS, SWATH, pointer(sums, j))
            else:
                _add_scaled_swath(factors, m, pointer(rows, j), b_step, STREAMS, SWATH, pointer(sums, j))
        for j in range(whole, width, SWATH):
            _add_scaled_swath(factors, m, pointer(rows, j), b_step, depth, width - j, pointer(sums, j))


@inline
def _add_products(totals: Any, a: Any, rows: int, columns: Any, how: Operand, word: int, depth: int) -> None:
    for each in range(TOGETHER):
        from_b = words_along(pointer(columns[each], word * values_in_word(columns[0])), how, depth)
        for row in range(rows):
            place = row * TOGETHER + each
            totals[place] = multiply_add(totals[place], load(a, row * DEPTH + word, LANES), from_b)


@inline
def _add_dots(a: Any, count: Constant, columns: Any, how: Operand, depth: int, sums: Any, apart: int) -> int:
    """Add to `sums` so many dot products, of rows of A with `columns` of B. Returns the number of rows."""
    zero, group = splat(convert(0, sums), LANES), values_in_word(columns[0])
    totals, dots, rows, word = local(zero, count), local(sums[0], count), count // TOGETHER, 0
    for each in range(count):
        totals[each] = zero
    while (word + LANES) * group <= depth:
        _add_products(totals, a, rows, columns, how, word, LANES * group)
        word += LANES
    if word * group < depth:
        _add_products(totals, a, rows, columns, how, word, depth - word * group)
    store(dots, 0, sum_each(totals, count))
    for row in range(rows):
        for each in range(TOGETHER):
            sums[row * PITCH + each * apart] += dots[row * TOGETHER + each]
    return rows


@inline
def _copy_rows(a: Any, product: Product, depth: int, copies: Any) -> None:
    how, values, pitch = product.a, as_values_of_a(copies, a), DEPTH * values_in_word(a)
    if how.depth_step != 1 and values_in_word(a) == 1 and product.m >= TURNED_FROM:
        pack_panel(a, Operand(how.depth_step, 1, how.shift, how.zero), depth, product.m, copies, DEPTH)
        for i in range(product.m):  # in place of the repeats that end each row
            store_first(copies, i * DEPTH + depth, -depth % LANES, splat(convert(0, copies), LANES))
        return
    gathered = bitcast(pointer(copies, MOST_ROWS * DEPTH), a)
    for i in range(product.m):
        row = pointer(a, i * how.line_step)
        for p in range(0 if how.depth_step == 1 else depth):
            gathered[p] = row[p * how.depth_step]
        pack_rows(row if how.depth_step == 1 else gathered, how, 1, depth, pointer(values, i * pitch), pitch)


@inline
def _correct_for_zeros(copies: Any, product: Product, width: int, sums: Any) -> None:
    """8-bit products are thin only if they are one block deep. The sums of B's columns follow the last row."""
    terms = local(sums[0], THIN_FOR_DOTS)
    sum_rows(copies, product.m, product.k, 4 * DEPTH, -product.b.zero, terms)
    for i in range(product.m):
        for j in range(0, width, LANES):
            column_terms = (load(sums, product.m * PITCH + j, LANES) - product.k * product.b.zero) * product.a.zero
            store(sums, i * PITCH + j, load(sums, i * PITCH + j, LANES) + terms[i] - column_terms)


@separate
def dot_products(a: Any, b: Any, product: Product, width: int, sums: Any) -> None:
    """For B stored by columns: each output is the dot product of two runs of memory."""
    copies, turns = pointer(sums, MOST_ROWS * PITCH), (width + TOGETHER - 1) // TOGETHER  # long streams again
    m, columns = product.m, local(b, TOGETHER)
    rows = m + (needs_sums(a) and product.a.zero != 0)  # a last row of ones gives the sums of B's columns
    for front in range(0, product.k, DEPTH * values_in_word(a)):
        depth = min(DEPTH * values_in_word(a), product.k - front)
        _copy_rows(pointer(a, front * product.a.depth_step), product, depth, copies)
        for word in range(0, words_for(a, depth) if rows > m else 0, LANES):
            store(copies, m * DEPTH + word, splat(convert(FOUR_ONES, sums), LANES))
        for j in range(turns):
            for each in range(TOGETHER):  # those past the last column repeat it
                columns[each] = pointer(b, min(j + each * turns, width - 1) * product.b.line_step + front)
            i = 0
            while i < rows:
                some_rows, their_sums = pointer(copies, i * DEPTH), pointer(sums, i * PITCH + j)
                if (rows - i) * TOGETHER >= LANES:
                    i += _add_dots(some_rows, LANES, columns, product.b, depth, their_sums, turns)
                elif rows - i >= 2:
                    i += _add_dots(some_rows, DOTS_OF_TWO_ROWS, columns, product.b, depth, their_sums, turns)
                else:
                    i += _add_dots(some_rows, TOGETHER, columns, product.b, depth, their_sums, turns)
    if needs_sums(a):
        _correct_for_zeros(as_values_of_a(copies, a), product, width, sums)


@by_type
def _by_rows_of_b(a: Any, b: Any, product: Any, width: Any, sums: Any) -> Any:
    if is_quantised(a):  # never planned: such values would have to be packed into words anyway
        return lambda a, b, product, width, sums: None
    return add_scaled_rows.py_func


@inline
def multiply_thin(a: Any, b: Any, out: Any, product: Product, result: Any, memory: Any, part: int, parts: int) -> None:
    sums = as_words(memory, a)
    first, last = share(product.n, SWATH, part, parts)
    for left in range(first, last, CHUNK):
        width, columns = min(CHUNK, last - left), pointer(b, left * product.b.line_step)
        for i in range(product.m + needs_sums(a)):
            for j in range(0, width, SWATH):
                store(sums, i * PITCH + j, splat(convert(0, sums), SWATH))
        if product.b.depth_step == 1:
            dot_products(a, columns, product, width, sums)
        else:
            _by_rows_of_b(a, columns, product, width, sums)
        outputs = pointer(out, left * product.out_column_step)
        finish_block(
            Rows(sums, PITCH, width), product.m, result, outputs, product.out_row_step, product.out_column_step
        )
