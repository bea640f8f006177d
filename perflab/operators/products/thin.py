"""Float products with very few rows, which use each value of B too little for packing to pay."""

from typing import Any

import numpy as np

from perflab.operators.formats import is_quantised, widen
from perflab.operators.products.epilogue import finish_row
from perflab.operators.products.packing import Operand
from perflab.operators.products.plan import THIN_FOR_DOTS, Product
from perflab.operators.products.tile import LANES
from perflab.simd import bitcast, fma, load, load_first, local, pointer, share, splat, store, sum_each
from perflab.simd.inlining import by_type, inline

CHUNK = 4096  # columns at a time
PITCH = CHUNK + LANES  # not a power of two, or the rows of sums would compete for the same sets of L1
STRIP = 4 * LANES
DEPTH = 4096 + LANES  # of the rows of A that are copied at a time
STREAMS = 7  # of B; with the sums, they fit the 8 ways of L1 even if all fall in one set
TOGETHER = 4  # dot products at once, which share their loads of A and hide each other's latency
ROWS_TOGETHER = LANES // TOGETHER  # their sums make a square of vectors


@inline
def _add_scaled_strip(total: Any, a: Any, a_step: int, b: Any, b_step: int, depth: int, count: int) -> Any:
    for p in range(depth):
        total = fma(widen(a[p * a_step]), widen(load_first(b, p * b_step, count, STRIP)), total)
    return total


@inline
def add_scaled_rows(a: Any, a_how: Operand, b: Any, b_how: Operand, rows: int, width: int, k: int, sums: Any) -> None:
    """For B stored by rows: add a few at a time, each times one value of A.

    The rows of a turn lie far apart and the next turn takes the row after each, so B is read as a few long streams.
    """
    turns = (k + STREAMS - 1) // STREAMS
    a_step, b_step = turns * a_how.depth_step, turns * b_how.depth_step
    least, longer = divmod(k, max(turns, 1))
    for turn in range(turns):
        depth = least + (turn < longer)
        for i in range(rows):
            values = pointer(a, i * a_how.line_step + turn * a_how.depth_step)
            for j in range(0, width, STRIP):
                strip, total = pointer(b, turn * b_how.depth_step + j), load(sums, i * PITCH + j, STRIP)
                if j + STRIP <= width:
                    total = _add_scaled_strip(total, values, a_step, strip, b_step, depth, STRIP)
                else:
                    total = _add_scaled_strip(total, values, a_step, strip, b_step, depth, width - j)
                store(sums, i * PITCH + j, total)


@inline
def _add_products(totals: Any, a: Any, rows: int, b: Any, b_step: int, last: int, p: int, count: int) -> None:
    for each in range(TOGETHER):
        from_b = widen(load_first(b, min(each, last) * b_step + p, count, LANES))
        for row in range(rows):
            totals[row * TOGETHER + each] = fma(load(a, row * DEPTH + p, LANES), from_b, totals[row * TOGETHER + each])


@inline
def _add_dots(a: Any, rows: int, b: Any, b_step: int, last: int, depth: int, sums: Any, sums_step: int) -> None:
    """Add to `sums` the dot products of some rows of A with columns of B. Those after the `last` repeat it."""
    zero, whole = splat(np.float32(0), LANES), depth - depth % LANES
    totals, dots = local(zero, LANES), local(np.float32, LANES)
    for each in range(LANES):
        totals[each] = zero
    for p in range(0, whole, LANES):
        _add_products(totals, a, rows, b, b_step, last, p, LANES)
    if whole < depth:
        _add_products(totals, a, rows, b, b_step, last, whole, depth - whole)
    store(dots, 0, sum_each(totals))
    for each in range(last + 1):
        for row in range(rows):
            sums[row * PITCH + each * sums_step] += dots[row * TOGETHER + each]


@inline
def dot_products(a: Any, a_how: Operand, b: Any, b_how: Operand, rows: int, width: int, k: int, sums: Any) -> None:
    """For B stored by columns: each output is the dot product of two runs of memory."""
    copies, turns = pointer(sums, THIN_FOR_DOTS * PITCH), (width + TOGETHER - 1) // TOGETHER  # long streams again
    for front in range(0, k, DEPTH):
        depth = min(DEPTH, k - front)
        for i in range(rows):
            values = pointer(a, i * a_how.line_step + front * a_how.depth_step)
            if a_how.depth_step == 1:
                for p in range(0, depth, LANES):
                    store(copies, i * DEPTH + p, widen(load_first(values, p, depth - p, LANES)))
            else:
                store(copies, i * DEPTH + depth - depth % LANES, splat(np.float32(0), LANES))
                for p in range(depth):
                    copies[i * DEPTH + p] = widen(values[p * a_how.depth_step])
        for j in range(turns):
            columns, step, last = pointer(b, j * b_how.line_step + front), turns * b_how.line_step, TOGETHER - 1
            while j + last * turns >= width:
                last -= 1
            i = 0
            while i < rows:
                some_rows, their_sums = pointer(copies, i * DEPTH), pointer(sums, i * PITCH + j)
                if rows - i >= ROWS_TOGETHER:
                    _add_dots(some_rows, ROWS_TOGETHER, columns, step, last, depth, their_sums, turns)
                    i += ROWS_TOGETHER
                else:
                    _add_dots(some_rows, 1, columns, step, last, depth, their_sums, turns)
                    i += 1


@inline
def _multiply_thin(a: Any, b: Any, out: Any, product: Product, result: Any, memory: Any, part: int, parts: int) -> None:
    sums = bitcast(memory, np.float32)
    first, last = share(product.n, STRIP, part, parts)
    for left in range(first, last, CHUNK):
        width, columns = min(CHUNK, last - left), pointer(b, left * product.b.line_step)
        for i in range(product.m):
            for j in range(0, width, STRIP):
                store(sums, i * PITCH + j, splat(np.float32(0), STRIP))
        if product.b.depth_step == 1:
            dot_products(a, product.a, columns, product.b, product.m, width, product.k, sums)
        else:
            add_scaled_rows(a, product.a, columns, product.b, product.m, width, product.k, sums)
        for i in range(product.m):
            outputs = pointer(out, i * product.out_row_step + left * product.out_column_step)
            finish_row(pointer(sums, i * PITCH), width, result, outputs, product.out_column_step)


@by_type
def multiply_thin(a: Any, b: Any, out: Any, product: Any, result: Any, memory: Any, part: Any, parts: Any) -> Any:
    """No 8-bit product is thin: its values must be packed into words anyway."""
    return (lambda a, b, out, product, result, memory, part, parts: None) if is_quantised(a) else _multiply_thin.py_func
