"""Decide how to cut a product into blocks that stay in the caches, and what to pack."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.products.epilogue import Blend
from perflab.operators.products.packing import GROUP, Operand, operand
from perflab.operators.products.tile import A_LANE, B_LANE, COLUMNS, LANES, ROWS
from perflab.operators.rungs import NEAR_BYTES

# Block sizes, in words.
LARGE_L2 = LANES == 16  # CPUs with AVX-512 have about 1 MiB; others as little as a quarter of that
MOST_DEPTH = 2048 if LARGE_L2 else 1024  # most products are then one block deep, and keep no partial sums
MOST_INTEGER_DEPTH = 1024  # an 8-bit sum this long fits 29 bits
B_WORDS = (128 if LARGE_L2 else 64) << 10  # a packed block of B stays in L2 while every row of A passes it
# If A is cheap to read again, narrow blocks are better: each is prefetched while the one before is multiplied.
NARROW_COLUMNS, REREAD_WORDS = 64, 8 * B_WORDS
MOST_COLUMNS = 1024
PARTIAL_SUMS = 256 << 10  # kept between blocks of k; B is packed again for each such block of rows
TURNED_ROWS = 48  # of a transposed A, packed at once: whole vectors and whole tiles
L1_WORDS = 4 << 10  # an operand this small stays in L1 wherever it lies, so packing gains nothing
L2_WORDS = 256 << 10  # nor does it for one this small, if only a few tiles read each panel
THIN = 4  # rows up to which a float product streams B once, without tiles
THIN_FOR_DOTS = 16  # and up to which any product does if B lies along a long k: packing would have to turn B
LEAST_STREAM_BYTES = 8 << 10

A_PITCH = MOST_DEPTH + LANES  # not a power of two, or the rows would compete for the same sets of L1
A_ROOM = TURNED_ROWS * MOST_DEPTH
B_ROOM = B_WORDS + MOST_COLUMNS
PART_BYTES = 4 * (A_ROOM + B_ROOM) + 8 * PARTIAL_SUMS


class Factors(NamedTuple):
    """A product as the kernels see it."""

    a: np.ndarray  # m x k
    b: np.ndarray  # k x n
    a_zero: int
    b_zero: int
    result: Any  # a Blend, an Encoding or a FixedPoint


class Product(NamedTuple):
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    out_row_step: int
    out_column_step: int
    # The size of a block. Only `depth` affects the order of the additions, and it depends on k alone.
    rows: int
    columns: int
    depth: int
    split_rows: bool  # threads share out rows, or else columns
    is_swapped: bool  # all of the above describes the transposed product, B.T @ A.T
    is_thin: bool
    is_packed: bool  # B has been packed beforehand
    # f32 needs no conversion, so the micro-kernel can use these where they lie.
    a_in_place: bool
    b_in_place: bool
    out_in_place: bool


def _evenly(total: int, most: int, unit: int) -> int:
    """The size of the fewest equal blocks, in multiples of `unit`, of at most `most`."""
    most = max(unit, most - most % unit)
    return max(1, -(-total // (max(1, -(-total // most)) * unit))) * unit


def _is_thin(rows: np.ndarray, columns: np.ndarray) -> bool:
    """Both operands are given as lines x depth."""
    (m, k), is_float = rows.shape, rows.dtype.kind == "f"
    a_along, b_along = (each.strides[1] == each.itemsize for each in (rows, columns))
    if is_float:
        suits_dots = b_along and (a_along or len(columns) >= 4 * COLUMNS) and k >= LANES * m
    else:
        suits_dots = b_along and a_along and GROUP * LANES * m <= k <= GROUP * MOST_INTEGER_DEPTH
    return m <= min(len(columns), THIN_FOR_DOTS if suits_dots else THIN * is_float)


def _swapping_pays(m: int, n: int, words: int, a_lies_along_k: bool) -> bool:
    """Vectors run along n, so a narrow product wastes lanes. Transposed it does not, but writes outputs one by one."""
    turning = 6 if a_lies_along_k else 0  # vector operations to pack one vector
    return n < m and (n + turning) * -(-m // LANES) * words + 2 * m * n < m * -(-n // LANES) * words * 0.9


def plan(factors: Factors, out: np.ndarray, parts: int, packs_weights: bool) -> Product:
    (m, k), n, is_float = factors.a.shape, out.shape[1], out.dtype.kind == "f"
    group = 1 if is_float else GROUP
    sides, out_steps = [(factors.a, factors.a_zero), (factors.b.T, factors.b_zero)], [out.strides[0] // out.itemsize, 1]
    lines = [side for side, _ in sides]
    is_thin, is_thin_swapped = _is_thin(*lines) and not packs_weights, n < m and _is_thin(*lines[::-1])
    if is_swapped := is_thin_swapped or _swapping_pays(m, n, -(-k // group), factors.a.strides[1] == out.itemsize):
        m, n, sides, out_steps = n, m, sides[::-1], out_steps[::-1]
    a, b = operand(*sides[0], A_LANE), operand(*sides[1], B_LANE)
    is_packed = packs_weights and not is_swapped  # swapped, the weights are the few rows, and are used as they lie

    depth = _evenly(k, MOST_DEPTH if is_float else MOST_INTEGER_DEPTH * group, LANES * group)
    # Splitting rows has every thread pack all of B; splitting columns has every thread read all of A.
    unit = COLUMNS if is_packed else LANES
    imbalance = -(-n // (unit * parts)) * unit * parts / max(n, 1)
    split_rows = m > 2 * n or (m >= ROWS * parts and imbalance > 1 + 16 * parts / m)
    is_f32 = out.dtype == np.float32
    rereads_a = is_f32 and a.depth_step == 1 and 3 * ROWS < m <= REREAD_WORDS // depth and depth >= 256
    widest = min(B_WORDS * group // depth, NARROW_COLUMNS if rereads_a else MOST_COLUMNS)
    columns = _evenly(n if split_rows else -(-n // parts), widest, COLUMNS)
    rows = max(m, 1) if k <= depth else _evenly(m, PARTIAL_SUMS // columns, TURNED_ROWS)

    return Product(
        *(m, n, k, a, b, out_steps[0], out_steps[1], rows, columns, depth, split_rows, is_swapped),
        is_thin=is_thin or is_thin_swapped,
        is_packed=is_packed,
        a_in_place=is_f32 and (a.depth_step == 1 or n <= COLUMNS or m * k <= L1_WORDS),
        b_in_place=is_f32
        and b.depth_step != 1
        and not is_packed
        and n * k <= (L2_WORDS if m <= 3 * ROWS else L1_WORDS),
        out_in_place=is_f32 and factors.result == Blend(np.float32(1), np.float32(0)) and k <= depth and not is_swapped,
    )


def useful_parts(product: Product, itemsize: int, offered: int) -> int:
    """Threads that share out a thin product cut B's rows into pieces. From memory, short pieces come no sooner."""
    is_far = product.n * product.k * itemsize > 2 * NEAR_BYTES
    has_streams = product.is_thin and product.b.depth_step != 1 and is_far
    return min(offered, product.n * itemsize // LEAST_STREAM_BYTES if has_streams else product.m * product.n)
