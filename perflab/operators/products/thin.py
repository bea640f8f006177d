"""Products with very few rows, which use each value of B too little for packing to pay."""

from typing import Any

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
    words_across,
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
    lanes,
    load,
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
from perflab.simd.inlining import Constant, inline, separate

MOST_ROWS = THIN_FOR_DOTS + 1
FOUR_ONES = 0x01010101
CHUNK = 4096  # columns at a time
PITCH = CHUNK + LANES  # not a power of two, or the rows of sums would compete for the same sets of L1
SWATH = COLUMNS  # of every stream at a time, which fills the registers as a tile does
DEPTH = 4096 + LANES  # words of the rows of A that are copied at a time
STREAMS = 6  # of B; with the sums, they fit the 8 ways of L1 even if all fall in one set
SWATHS = STREAMS * SWATH
AHEAD = 24  # registers of each stream
MOST_FACTORS = (THIN + 1) * STREAMS
DOTS_OF_TWO_ROWS = min(2 * TOGETHER, LANES)  # no more than a vector has lanes


@inline
def _streams(b: Any) -> int:
    return words_for(b, STREAMS) * values_in_word(b)


@inline
def _add_scaled_swath(factors: Any, rows: int, b: Any, how: Operand, depth: int, count: int, sums: Any) -> None:
    """Each stream has a load of its own. CPUs prefetch by following the stride of each load."""
    from_b, words, group = local(sums[0], SWATHS), words_for(b, STREAMS), values_in_word(b)
    if rows > 1:  # with more to multiply, too few loads are under way at once
        ahead = pointer(b, AHEAD * lanes(b))
        for p in unrolled(_streams(b)):
            for place in unrolled(0, SWATH, lanes(b)):
                prefetch(ahead, place)
            ahead = advance(ahead, how.depth_step if p + 1 < depth else 0)
    for word in unrolled(words):
        store(from_b, word * SWATH, splat(convert(0, sums), SWATH))
        if word * group < depth:
            words_across(b, how, count, depth - word * group, pointer(from_b, word * SWATH))
        b = advance(b, group * how.depth_step)
    for _ in range(rows):
        for j in unrolled(0, SWATH, LANES):
            total = load(sums, j, LANES)
            for word in unrolled(words):
                total = multiply_add(total, splat(factors[word], LANES), load(from_b, word * SWATH + j, LANES))
            store(sums, j, total)
        factors, sums = advance(factors, words), advance(sums, PITCH)


@separate
def add_scaled_rows(copies: Any, rows: int, b: Any, how: Operand, k: int, width: int, sums: Any) -> None:
    """For B stored by rows: add a few at a time, each times one value of each row of A.

    The rows of a turn lie far apart and the next turn takes the row after each, so B is read as a few long streams.
    """
    factors, streams, values = local(sums[0], MOST_FACTORS), _streams(b), as_values_of_a(copies, b)
    turns = (k + streams - 1) // streams
    far_apart, (least, longer) = Operand(1, turns * how.depth_step, how.shift, how.zero), divmod(k, turns)
    for turn in range(turns):
        depth, start = least + (turn < longer), pointer(b, turn * how.depth_step)
        for i in range(rows):
            for p in range(streams):
                value = values[i * DEPTH * values_in_word(b) + turn + p * turns] if p < depth else convert(0, values)
                as_values_of_a(factors, b)[i * streams + p] = value
        whole = width - width % SWATH if depth == streams else 0
        for j in range(0, whole, SWATH):
            if rows == 1:  # without a loop or prefetching
                _add_scaled_swath(factors, 1, pointer(start, j), far_apart, streams, SWATH, pointer(sums, j))
            else:
                _add_scaled_swath(factors, rows, pointer(start, j), far_apart, streams, SWATH, pointer(sums, j))
        for j in range(whole, width, SWATH):
            _add_scaled_swath(
                factors, rows, pointer(start, j), far_apart, depth, min(SWATH, width - j), pointer(sums, j)
            )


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
def dot_products(copies: Any, rows: int, b: Any, how: Operand, depth: int, width: int, sums: Any) -> None:
    """For B stored by columns: each output is the dot product of two runs of memory."""
    columns, turns = local(b, TOGETHER), (width + TOGETHER - 1) // TOGETHER  # long streams again
    for j in range(turns):
        for each in range(TOGETHER):  # those past the last column repeat it
            columns[each] = pointer(b, min(j + each * turns, width - 1) * how.line_step)
        i = 0
        while i < rows:
            some_rows, their_sums = pointer(copies, i * DEPTH), pointer(sums, i * PITCH + j)
            if (rows - i) * TOGETHER >= LANES:
                i += _add_dots(some_rows, LANES, columns, how, depth, their_sums, turns)
            elif rows - i >= 2:
                i += _add_dots(some_rows, DOTS_OF_TWO_ROWS, columns, how, depth, their_sums, turns)
            else:
                i += _add_dots(some_rows, TOGETHER, columns, how, depth, their_sums, turns)


@inline
def _sum_columns(a: Any, b: Any, product: Product, width: int, sums: Any) -> None:
    m, copies, most = product.m, pointer(sums, MOST_ROWS * PITCH), DEPTH * values_in_word(a)
    rows = m + (needs_sums(a) and product.a.zero != 0)  # a last row of ones gives the sums of B's columns
    for i in range(m + needs_sums(a)):
        for j in range(0, width, SWATH):
            store(sums, i * PITCH + j, splat(convert(0, sums), SWATH))
    for front in range(0, product.k, most):
        depth, some_of_b = min(most, product.k - front), pointer(b, front * product.b.depth_step)
        _copy_rows(pointer(a, front * product.a.depth_step), product, depth, copies)
        for word in range(0, words_for(a, depth) if rows > m else 0, LANES):
            store(copies, m * DEPTH + word, splat(convert(FOUR_ONES, sums), LANES))
        if product.b.depth_step == 1:
            dot_products(copies, rows, some_of_b, product.b, depth, width, sums)
        else:
            add_scaled_rows(copies, rows, some_of_b, product.b, depth, width, sums)
    if needs_sums(a):
        _correct_for_zeros(as_values_of_a(copies, a), product, width, sums)


@inline
def multiply_thin(a: Any, b: Any, out: Any, product: Product, result: Any, memory: Any, part: int, parts: int) -> None:
    sums = as_words(memory, a)
    first, last = share(product.n, SWATH, part, parts)
    for left in range(first, last, CHUNK):
        width, outputs = min(CHUNK, last - left), pointer(out, left * product.out_column_step)
        _sum_columns(a, pointer(b, left * product.b.line_step), product, width, sums)
        finish_block(
            Rows(sums, PITCH, width), product.m, result, outputs, product.out_row_step, product.out_column_step
        )
