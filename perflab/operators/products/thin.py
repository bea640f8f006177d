"""Products with very few rows, which use each value of B too little for packing to pay."""

from typing import Any

from perflab.operators.products.epilogue import finish_block
from perflab.operators.products.packing import (
    GROUP,
    Operand,
    as_values_of_a,
    as_words,
    needs_sums,
    pack_panel,
    pack_rows,
    sum_rows,
    values_in_word,
    words_for,
)
from perflab.operators.products.plan import CHUNK, DEPTH, PITCH, Product
from perflab.operators.products.routes import THIN_FOR_DOTS, TURNED_FROM
from perflab.operators.products.thin_by_columns import dot_products
from perflab.operators.products.thin_by_rows import SWATH, add_scaled_rows
from perflab.operators.products.tile import LANES, Rows
from perflab.simd import bitcast, convert, load, local, pointer, share, splat, store
from perflab.simd.inlining import inline

MOST_ROWS = THIN_FOR_DOTS + 1
FOUR_ONES = 0x01010101


@inline
def _copy_rows(a: Any, product: Product, depth: int, copies: Any) -> None:
    how, values, pitch = product.a, as_values_of_a(copies, a), DEPTH * values_in_word(a)
    if how.depth_step != 1 and values_in_word(a) == 1 and product.m >= TURNED_FROM:
        # With A's columns as the lines, the panel's rows are A's rows.
        pack_panel(a, Operand(how.depth_step, 1, how.shift, how.zero), depth, product.m, copies, DEPTH)
        return
    gathered = bitcast(pointer(copies, MOST_ROWS * DEPTH), a)
    for i in range(product.m):
        row = pointer(a, i * how.line_step)
        for p in range(0 if how.depth_step == 1 else depth):
            store(gathered, p, load(row, p * how.depth_step, 1))
        pack_rows(row if how.depth_step == 1 else gathered, how, 1, depth, pointer(values, i * pitch), pitch)


@inline
def _correct_for_zeros(copies: Any, product: Product, width: int, sums: Any) -> None:
    """8-bit products are thin only if they are one block deep. The sums of B's columns follow the last row."""
    terms = local(sums[0], THIN_FOR_DOTS)
    sum_rows(copies, product.m, product.k, GROUP * DEPTH, -product.b.zero, terms)
    for i in range(product.m):
        for j in range(0, width, LANES):
            column_terms = (load(sums, product.m * PITCH + j, LANES) - product.k * product.b.zero) * product.a.zero
            store(sums, i * PITCH + j, load(sums, i * PITCH + j, LANES) + terms[i] - column_terms)


@inline
def _sum_columns(a: Any, b: Any, product: Product, width: int, sums: Any) -> None:
    m, copies, most = product.m, pointer(sums, MOST_ROWS * PITCH), DEPTH * values_in_word(a)
    rows = m + (needs_sums(a) and product.a.zero != 0)  # a last row of ones gives the sums of B's columns
    for i in range(m + needs_sums(a)):
        for j in range(0, width, SWATH):
            store(sums, i * PITCH + j, splat(convert(0, sums), SWATH))
    for front in range(0, product.k, most):
        depth, some_of_b = min(most, product.k - front), pointer(b, front * product.b.depth_step)
        some_of_a, words = pointer(a, front * product.a.depth_step), words_for(a, depth)
        if product.a_in_place:
            rows_of_a = Rows(as_words(some_of_a, a), product.a.line_step, words)
        else:
            rows_of_a = Rows(copies, DEPTH, words)
            _copy_rows(some_of_a, product, depth, copies)
        for word in range(0, words if rows > m else 0, LANES):
            store(copies, m * DEPTH + word, splat(convert(FOUR_ONES, sums), LANES))
        if product.b.depth_step == 1:
            dot_products(rows_of_a, rows, some_of_b, product.b, depth, width, product.prefetches_b and m > 1, sums)
        else:
            add_scaled_rows(rows_of_a, rows, some_of_b, product.b, depth, width, sums)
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
