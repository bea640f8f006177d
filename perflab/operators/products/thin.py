"""Float products with very few rows. Each value of B is used so little that packing it would cost more than it saves."""

from typing import Any

import numpy as np

from perflab.operators.formats import is_quantised, widen
from perflab.operators.products.blocking import PART_BYTES, Product
from perflab.operators.products.epilogue import finish
from perflab.operators.products.packing import Operand
from perflab.operators.products.tile import LANES
from perflab.simd import bitcast, fma, load, load_first, local, pointer, share, splat, store, sum_lanes
from perflab.simd.inlining import by_type, inline

THIN = 4
CHUNK = 1024  # columns at a time: the sums of all rows stay in L1
STRIP = 4 * LANES
TOGETHER = 4  # dot products at once, which share their loads of A and hide each other's latency


@inline
def _add_scaled_strip(total: Any, a: Any, a_step: int, b: Any, b_step: int, depth: int, count: int) -> Any:
    for p in range(depth):
        total = fma(widen(a[p * a_step]), widen(load_first(b, p * b_step, count, STRIP)), total)
    return total


@inline
def add_scaled_rows(a: Any, a_how: Operand, b: Any, b_how: Operand, rows: int, width: int, k: int, sums: Any) -> None:
    """For B stored by rows: add a few of them at a time, each times one value of A."""
    for i in range(rows):
        for j in range(0, width, STRIP):
            store(sums, i * CHUNK + j, splat(np.float32(0), STRIP))
    at_once = max(8, 2048 // width)
    for front in range(0, k, at_once):
        depth = min(at_once, k - front)
        for i in range(rows):
            values = pointer(a, i * a_how.line_step + front * a_how.depth_step)
            for j in range(0, width, STRIP):
                strip, total = pointer(b, front * b_how.depth_step + j), load(sums, i * CHUNK + j, STRIP)
                if j + STRIP <= width:
                    total = _add_scaled_strip(total, values, a_how.depth_step, strip, b_how.depth_step, depth, STRIP)
                else:
                    total = _add_scaled_strip(
                        total, values, a_how.depth_step, strip, b_how.depth_step, depth, width - j
                    )
                store(sums, i * CHUNK + j, total)


@inline
def _add_products(totals: Any, a: Any, b: Any, b_step: int, last: int, p: int, count: int) -> None:
    from_a = load(a, p, LANES)
    for each in range(TOGETHER):
        totals[each] = fma(from_a, widen(load_first(b, min(each, last) * b_step + p, count, LANES)), totals[each])


@inline
def dot_products(a: Any, a_how: Operand, b: Any, b_how: Operand, rows: int, width: int, k: int, sums: Any) -> None:
    """For B stored by columns: each output is the dot product of two runs of memory."""
    zero, copies = splat(np.float32(0), LANES), pointer(sums, THIN * CHUNK)
    totals = local(zero, TOGETHER)
    for front in range(0, max(k, 1), DEPTH):
        depth = min(DEPTH, k - front)
        whole = depth - depth % LANES
        for i in range(rows):
            values = pointer(a, i * a_how.line_step + front * a_how.depth_step)
            if a_how.depth_step == 1:
                for p in range(0, depth, LANES):
                    store(copies, i * DEPTH + p, widen(load_first(values, p, depth - p, LANES)))
            else:
                store(copies, i * DEPTH + whole, zero)
                for p in range(depth):
                    copies[i * DEPTH + p] = widen(values[p * a_how.depth_step])
        for j in range(0, width, TOGETHER):
            columns = pointer(b, j * b_how.line_step + front)
            for i in range(rows):
                for each in range(TOGETHER):
                    totals[each] = zero
                for p in range(0, whole, LANES):
                    _add_products(totals, pointer(copies, i * DEPTH), columns, b_how.line_step, width - 1 - j, p, LANES)
                if whole < depth:
                    _add_products(
                        totals,
                        pointer(copies, i * DEPTH),
                        columns,
                        b_how.line_step,
                        width - 1 - j,
                        whole,
                        depth - whole,
                    )
                for each in range(TOGETHER):
                    place = i * CHUNK + j + each
                    sums[place] = sum_lanes(totals[each]) + (sums[place] if front else np.float32(0))


DEPTH = 4096 + LANES


@inline
def _thin_part(a: Any, b: Any, out: Any, product: Product, result: Any, memory: Any, part: int, parts: int) -> bool:
    m, n, a_how, b_how = product.m, product.n, product.a, product.b
    row_step, column_step = out.strides[0] // out.itemsize, 1
    if min(m, n) > THIN or (product.is_packed and n > THIN):
        return False
    if n < m:  # the transposed product has few rows
        m, n, a, b, a_how, b_how, row_step, column_step = n, m, b, a, b_how, a_how, column_step, row_step
    sums = bitcast(pointer(memory, part * PART_BYTES), np.float32)
    first, last = share(n, STRIP, part, parts)
    for left in range(first, last, CHUNK):
        width, columns = min(CHUNK, last - left), pointer(b, left * b_how.line_step)
        if b_how.depth_step == 1:
            dot_products(a, a_how, columns, b_how, m, width, product.k, sums)
        else:
            add_scaled_rows(a, a_how, columns, b_how, m, width, product.k, sums)
        for i in range(m):
            outputs = pointer(pointer(out, (0, 0)), i * row_step + left * column_step)
            if column_step == 1:
                for j in range(0, width, LANES):
                    finish(load(sums, i * CHUNK + j, LANES), result, pointer(outputs, j), width - j, LANES)
            else:
                for j in range(width):
                    finish(load(sums, i * CHUNK + j, 1), result, pointer(outputs, j * column_step), 1, 1)
    return True


@by_type
def multiply_if_thin(a: Any, b: Any, out: Any, product: Any, result: Any, memory: Any, part: Any, parts: Any) -> Any:
    """8-bit values must be packed into words anyway."""
    return (lambda a, b, out, product, result, memory, part, parts: False) if is_quantised(a) else _thin_part.py_func
