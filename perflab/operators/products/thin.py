"""Products with very few rows, which use each value of B too little for packing to pay."""

from typing import Any

from perflab.operators.formats import is_quantised, widen
from perflab.operators.products.epilogue import finish_row
from perflab.operators.products.packing import (
    Operand,
    as_words,
    needs_sums,
    pack_rows,
    values_in_word,
    words_along,
    words_for,
)
from perflab.operators.products.plan import THIN_FOR_DOTS, Product
from perflab.operators.products.tile import LANES, multiply_add
from perflab.operators.streams import last_stream
from perflab.simd import convert, fma, load, load_first, local, pointer, share, splat, store, sum_each
from perflab.simd.inlining import by_type, inline

MOST_ROWS = THIN_FOR_DOTS + 1
FOUR_ONES = 0x01010101
CHUNK = 4096  # columns at a time
PITCH = CHUNK + LANES  # not a power of two, or the rows of sums would compete for the same sets of L1
STRIP = 4 * LANES
DEPTH = 4096 + LANES  # words of the rows of A that are copied at a time
STREAMS = 7  # of B; with the sums, they fit the 8 ways of L1 even if all fall in one set
TOGETHER = 4  # dot products at once, which share their loads of A and hide each other's latency
ROWS_TOGETHER = LANES // TOGETHER  # their sums make a square of vectors


@inline
def _add_scaled_strip(total: Any, a: Any, a_step: int, b: Any, b_step: int, depth: int, count: int) -> Any:
    for p in range(depth):
        total = fma(widen(a[p * a_step]), widen(load_first(b, p * b_step, count, STRIP)), total)
    return total


@inline
def add_scaled_rows(a: Any, b: Any, product: Product, width: int, sums: Any) -> None:
    """For B stored by rows: add a few at a time, each times one value of A.

    The rows of a turn lie far apart and the next turn takes the row after each, so B is read as a few long streams.
    """
    a_how, b_how, k = product.a, product.b, product.k
    turns = (k + STREAMS - 1) // STREAMS
    a_step, b_step = turns * a_how.depth_step, turns * b_how.depth_step
    least, longer = divmod(k, max(turns, 1))
    for turn in range(turns):
        depth = least + (turn < longer)
        for i in range(product.m):
            values = pointer(a, i * a_how.line_step + turn * a_how.depth_step)
            for j in range(0, width, STRIP):
                strip, total = pointer(b, turn * b_how.depth_step + j), load(sums, i * PITCH + j, STRIP)
                if j + STRIP <= width:
                    total = _add_scaled_strip(total, values, a_step, strip, b_step, depth, STRIP)
                else:
                    total = _add_scaled_strip(total, values, a_step, strip, b_step, depth, width - j)
                store(sums, i * PITCH + j, total)


@inline
def _add_products(totals: Any, a: Any, rows: int, b: Any, how: Operand, step: int, last: int, depth: int) -> None:
    for each in range(TOGETHER):
        from_b = words_along(pointer(b, min(each, last) * step), how, depth)
        for row in range(rows):
            place = row * TOGETHER + each
            totals[place] = multiply_add(totals[place], load(a, row * DEPTH, LANES), from_b)


@inline
def _add_dots(a: Any, rows: int, b: Any, how: Operand, apart: int, last: int, depth: int, sums: Any) -> None:
    """Add to `sums` the dot products of some rows of A with columns of B. Those after the `last` repeat it."""
    zero, group, step = splat(convert(0, sums), LANES), values_in_word(b), apart * how.line_step
    totals, dots, word = local(zero, LANES), local(sums[0], LANES), 0
    for each in range(LANES):
        totals[each] = zero
    while (word + LANES) * group <= depth:
        _add_products(totals, pointer(a, word), rows, pointer(b, word * group), how, step, last, LANES * group)
        word += LANES
    if word * group < depth:
        _add_products(totals, pointer(a, word), rows, pointer(b, word * group), how, step, last, depth - word * group)
    store(dots, 0, sum_each(totals))
    for each in range(last + 1):
        for row in range(rows):
            sums[row * PITCH + each * apart] += dots[row * TOGETHER + each]


@inline
def dot_products(a: Any, b: Any, product: Product, width: int, sums: Any) -> None:
    """For B stored by columns: each output is the dot product of two runs of memory."""
    copies, turns = pointer(sums, MOST_ROWS * PITCH), (width + TOGETHER - 1) // TOGETHER  # long streams again
    m, how, terms = product.m, product.a, local(sums[0], MOST_ROWS)
    rows = m + (needs_sums(a) and how.zero != 0)  # a last row of ones gives the sums of B's columns
    for front in range(0, product.k, DEPTH * values_in_word(a)):
        depth = min(DEPTH * values_in_word(a), product.k - front)
        if how.depth_step == 1:
            pack_rows(pointer(a, front), how, m, depth, copies, DEPTH, -product.b.zero, terms)
        else:  # only ever floats
            for i in range(m):
                store(copies, i * DEPTH + (depth - 1) // LANES * LANES, splat(convert(0, sums), LANES))
                for p in range(depth):
                    copies[i * DEPTH + p] = widen(a[i * how.line_step + (front + p) * how.depth_step])
        for word in range(0, words_for(a, depth) if rows > m else 0, LANES):
            store(copies, m * DEPTH + word, splat(convert(FOUR_ONES, sums), LANES))
        for j in range(turns):
            columns, i = pointer(b, j * product.b.line_step + front), 0
            last = last_stream(TOGETHER, j, turns, width)
            while i < rows:
                some_rows, their_sums = pointer(copies, i * DEPTH), pointer(sums, i * PITCH + j)
                if rows - i >= ROWS_TOGETHER:
                    _add_dots(some_rows, ROWS_TOGETHER, columns, product.b, turns, last, depth, their_sums)
                    i += ROWS_TOGETHER
                else:
                    _add_dots(some_rows, 1, columns, product.b, turns, last, depth, their_sums)
                    i += 1
        for i in range(m if needs_sums(a) else 0):  # 8-bit products are thin only if they are one block deep
            for j in range(0, width, LANES):
                column_terms = (load(sums, m * PITCH + j, LANES) - depth * product.b.zero) * how.zero
                store(sums, i * PITCH + j, load(sums, i * PITCH + j, LANES) + terms[i] - column_terms)


@by_type
def _by_rows_of_b(a: Any, b: Any, product: Any, width: Any, sums: Any) -> Any:
    if is_quantised(a):  # never planned: such values would have to be packed into words anyway
        return lambda a, b, product, width, sums: None
    return add_scaled_rows.py_func


@inline
def multiply_thin(a: Any, b: Any, out: Any, product: Product, result: Any, memory: Any, part: int, parts: int) -> None:
    sums = as_words(memory, a)
    first, last = share(product.n, STRIP, part, parts)
    for left in range(first, last, CHUNK):
        width, columns = min(CHUNK, last - left), pointer(b, left * product.b.line_step)
        for i in range(product.m + needs_sums(a)):
            for j in range(0, width, STRIP):
                store(sums, i * PITCH + j, splat(convert(0, sums), STRIP))
        if product.b.depth_step == 1:
            dot_products(a, columns, product, width, sums)
        else:
            _by_rows_of_b(a, columns, product, width, sums)
        for i in range(product.m):
            outputs = pointer(out, i * product.out_row_step + left * product.out_column_step)
            finish_row(pointer(sums, i * PITCH), width, result, outputs, product.out_column_step)
