"""A thin product whose B is stored by columns: each output is the dot product of two runs of memory."""

from typing import Any

from perflab.operators.products.packing import Operand, values_in_word, words_along, words_for
from perflab.operators.products.plan import AHEAD, PITCH
from perflab.operators.products.routes import TOGETHER
from perflab.operators.products.tile import LANES, Rows, multiply_add
from perflab.simd import convert, lanes, load_first, local, pointer, prefetch, splat, store, sum_each
from perflab.simd.inlining import Constant, inline, separate

DOTS_OF_TWO_ROWS = min(2 * TOGETHER, LANES)  # no more than a vector has lanes


@inline
def _add_products(totals: Any, a: Rows, rows: int, columns: Any, how: Operand, word: int, depth: int) -> None:
    for each in range(TOGETHER):
        from_b = words_along(pointer(columns[each], word * values_in_word(columns[0])), how, depth)
        for row in range(rows):
            from_a = load_first(a.start, row * a.step + word, words_for(columns[0], depth), LANES)
            totals[row * TOGETHER + each] = multiply_add(totals[row * TOGETHER + each], from_a, from_b)


@inline
def _add_dots(
    a: Rows, count: Constant, columns: Any, how: Operand, depth: int, prefetches: bool, sums: Any, apart: int
) -> int:
    """Add to `sums` so many dot products, of rows of A with `columns` of B. Returns the number of rows."""
    zero, group = splat(convert(0, sums), LANES), values_in_word(columns[0])
    totals, dots, rows, word = local(zero, count), local(sums[0], count), count // TOGETHER, 0
    for each in range(count):
        totals[each] = zero
    while prefetches and (word + LANES) * group <= depth:
        for each in range(TOGETHER):
            prefetch(columns[each], word * group + AHEAD * lanes(columns[0]))
        _add_products(totals, a, rows, columns, how, word, LANES * group)
        word += LANES
    while (word + LANES) * group <= depth:
        _add_products(totals, a, rows, columns, how, word, LANES * group)
        word += LANES
    if word * group < depth:
        _add_products(totals, a, rows, columns, how, word, depth - word * group)
    store(dots, 0, sum_each(totals, count))
    for row in range(rows):
        for each in range(TOGETHER):  # PITCH has room for the repeats past the last column
            sums[row * PITCH + each * apart] += dots[row * TOGETHER + each]
    return rows


@separate
def dot_products(a: Rows, rows: int, b: Any, how: Operand, depth: int, width: int, is_far: bool, sums: Any) -> None:
    columns, turns = local(b, TOGETHER), (width + TOGETHER - 1) // TOGETHER  # each is a long stream
    for j in range(turns):
        for each in range(TOGETHER):  # those past the last column repeat it
            columns[each] = pointer(b, min(j + each * turns, width - 1) * how.line_step)
        i = 0
        while i < rows:
            some_rows, their_sums = Rows(pointer(a.start, i * a.step), a.step, a.width), pointer(sums, i * PITCH + j)
            prefetches = is_far and i == 0  # the first rows fetch B for the rest
            if (rows - i) * TOGETHER >= LANES:
                i += _add_dots(some_rows, LANES, columns, how, depth, prefetches, their_sums, turns)
            elif rows - i >= 2:
                i += _add_dots(some_rows, DOTS_OF_TWO_ROWS, columns, how, depth, prefetches, their_sums, turns)
            else:
                i += _add_dots(some_rows, TOGETHER, columns, how, depth, False, their_sums, turns)
