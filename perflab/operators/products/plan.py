"""Decide how to cut a product into blocks that stay in the caches, and what to pack."""

from typing import Any, NamedTuple

import numpy as np

from perflab.operators.products.epilogue import Blend
from perflab.operators.products.packing import GROUP, Operand, operand
from perflab.operators.products.routes import FEW_ROWS, MOST_INTEGER_DEPTH, SOME_ROWS, cheapest_route, packing_pays
from perflab.operators.products.tile import A_LANE, B_LANE, COLUMNS, LANES, ROWS
from perflab.operators.rungs import NEAR_BYTES
from perflab.simd.target import CACHE_LINE

# Block sizes. Depths are in words.
LARGE_L2 = LANES == 16  # CPUs with AVX-512 have about 1 MiB; others as little as a quarter of that
MOST_DEPTH = 2048 if LARGE_L2 else 1024  # most products are then one block deep, and keep no partial sums
B_WORDS = (128 if LARGE_L2 else 64) << 10  # a packed block of B stays in L2 while every row of A passes it
SMALL_B_WORDS = B_WORDS // 4  # leaves room in L2 for the next block, which is prefetched while this one is multiplied
MOST_COLUMNS = 4096  # each has a word of room for its zero points
PARTIAL_SUMS = 256 << 10  # kept between blocks of k; B is packed again for each such block of rows
NARROW_COLUMNS, REREAD_WORDS = 64, 8 * B_WORDS  # if A is cheap to read again, narrow blocks of B are prefetched better
STRIP = 2 * ROWS  # rows of A that stay near while they meet every panel
MOST_STRIP = 48  # whole vectors and whole tiles; for an A that has to be turned, and for shallow tiles
SHALLOW = 64  # words; up to here a panel stays in L1, and a few tiles do not pay for their call
L1_BYTES = 32 << 10  # an operand that takes half stays there wherever it lies, so packing gains nothing
FAR_BYTES = 12 << 20  # likely to be in memory, not in a cache
LEAST_STREAM_BYTES = 8 << 10  # a CPU takes about so long to start prefetching

# Thin products copy the rows of A, and keep a row of sums for each.
DEPTH = 4096 + LANES  # words of the rows of A that are copied at a time
CHUNK = 4096  # columns at a time
PITCH = CHUNK + LANES  # not a power of two, or the rows of sums would compete for the same sets of L1
AHEAD = 24  # registers of each stream of B that are prefetched

A_ROOM = MOST_STRIP * (MOST_DEPTH + LANES)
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
    # The size of a block. Only `depth` affects the order of the additions, and it does not depend on the threads.
    rows: int
    columns: int
    depth: int
    strip: int
    prefetches_a: bool
    prefetches_b: bool
    prefetches_out: bool  # in place of A, where the output is much the larger
    split_rows: bool  # threads share out rows, or else columns
    is_swapped: bool  # all of the above describes the transposed product, B.T @ A.T
    is_thin: bool
    is_packed: bool  # B has been packed beforehand
    # What needs no conversion, the micro-kernel can use where it lies.
    a_in_place: bool
    b_in_place: bool
    out_in_place: bool


def _evenly(total: int, most: int, unit: int) -> int:
    """The size of the fewest equal blocks, in multiples of `unit`, of at most `most`."""
    most = max(unit, most - most % unit)
    return max(1, -(-total // (max(1, -(-total // most)) * unit))) * unit


def _block_of_b(m: int, n: int, words: int, a: Operand, b: Operand, is_f32: bool, is_packed: bool) -> tuple[int, int]:
    """Its most words and columns. Deep blocks keep no partial sums, and wide ones read or turn A less often."""
    streams_b = is_f32 and m <= FEW_ROWS  # where it lies, if it is stored by rows
    if m <= SOME_ROWS and not is_packed and n * words > (B_WORDS if streams_b else SMALL_B_WORDS):
        if b.depth_step == 1:
            return MOST_DEPTH, COLUMNS if a.depth_step == 1 else SMALL_B_WORDS // min(words, MOST_DEPTH)
        depth = max(32 if streams_b else 128, SMALL_B_WORDS // n)  # long pieces of rows come from memory soonest
        return depth, SMALL_B_WORDS // depth
    if a.depth_step != 1 and n > COLUMNS:  # A is turned again for each block
        return MOST_DEPTH // 4, MOST_COLUMNS
    if is_f32 and m > FEW_ROWS and words >= 256 and m * min(words, MOST_DEPTH) <= REREAD_WORDS:
        return MOST_DEPTH // 4 if m <= 4 * SOME_ROWS else MOST_DEPTH, NARROW_COLUMNS
    return MOST_DEPTH, MOST_COLUMNS


def _splits_rows(m: int, n: int, unit: int, parts: int) -> bool:
    """Splitting rows has every thread pack all of B; splitting columns has every thread read all of A."""
    imbalance = -(-n // (unit * parts)) * unit * parts / max(n, 1)
    return m > 2 * n or (m >= ROWS * parts and imbalance > 1 + 16 * parts / m)


def _strip(words: int, n: int, a: Operand, out: np.ndarray) -> int:
    if words > SHALLOW:
        return STRIP if a.depth_step == 1 else MOST_STRIP
    if out.nbytes > FAR_BYTES:
        return STRIP
    if n > 4 * COLUMNS and out.strides[0] % 1024 == 0:  # the rows of a tall strip would crowd a few sets of L1
        return ROWS if out.dtype == np.float32 or out.strides[0] % 4096 == 0 else STRIP
    return MOST_STRIP


def _prefetches(m: int, n: int, row_bytes: int, has_short_rows: bool, b: Operand, is_packed: bool) -> tuple[bool, bool]:
    """For A and for B. A prefetch takes the place of a load, and tiles of few columns or rows have none to spare."""
    a_is_far = m * row_bytes > (L1_BYTES // 2 if n > 2 * LANES else NEAR_BYTES // 2 if n > LANES else FAR_BYTES)
    b_is_far = n * row_bytes > (2 * L1_BYTES if m > FEW_ROWS else NEAR_BYTES // 2 if b.depth_step == 1 else NEAR_BYTES)
    # What is read in one sweep, the CPU prefetches better by itself.
    return a_is_far and not has_short_rows, b_is_far and not (is_packed and m <= MOST_STRIP)


def _reads_a_in_place(m: int, n: int, k: int, a: Operand, b: Operand, dtype: np.dtype, is_thin: bool) -> bool:
    if is_thin:  # an aligned copy pays once many columns read it
        return dtype == np.float32 and a.depth_step == 1 and n <= COLUMNS
    if dtype == np.float32:
        return a.depth_step == 1 or n <= COLUMNS or 4 * m * k <= L1_BYTES // 2
    lies_in_words = dtype.itemsize == 1 and GROUP == 4 and a.depth_step == 1 and a.line_step >= GROUP
    return lies_in_words and (not a.shift or (n <= LANES and not b.zero))  # then the tile can shift it


def plan(factors: Factors, out: np.ndarray, parts: int, packs_weights: bool) -> Product:
    (m, k), n, size = factors.a.shape, out.shape[1], out.itemsize
    is_float, is_f32 = out.dtype.kind == "f", out.dtype == np.float32
    sides, out_steps = [(factors.a, factors.a_zero), (factors.b.T, factors.b_zero)], [out.strides[0] // size, 1]
    is_swapped, is_thin = cheapest_route(factors.a, factors.b, packs_weights)
    if is_swapped:
        m, n, sides, out_steps = n, m, sides[::-1], out_steps[::-1]
    a, b = operand(*sides[0], A_LANE), operand(*sides[1], B_LANE)
    is_packed = packs_weights and not (is_swapped or is_thin)  # the other routes use the weights as they lie

    group = 1 if is_float else GROUP
    deepest, widest = _block_of_b(m, n, -(-k // group), a, b, is_f32, is_packed)
    depth = _evenly(k, group * min(deepest, MOST_DEPTH if is_float else MOST_INTEGER_DEPTH), LANES * group)
    split_rows = _splits_rows(m, n, COLUMNS if is_packed else LANES, parts)
    columns = _evenly(n if split_rows else -(-n // parts), min(widest, B_WORDS * group // depth), COLUMNS)
    has_short_rows = a.depth_step == 1 and abs(a.line_step) * size <= 2 * CACHE_LINE
    prefetches_a, prefetches_b = _prefetches(m, n, k * size, has_short_rows, b, is_packed)
    reads_b_seldom = not packing_pays(m, b.depth_step * size) or (depth <= SHALLOW and m <= MOST_STRIP)

    return Product(
        *(m, n, k, a, b, out_steps[0], out_steps[1]),
        rows=max(m, 1) if k <= depth else _evenly(m, PARTIAL_SUMS // columns, MOST_STRIP),
        columns=columns,
        depth=depth,
        strip=_strip(depth // group, n, a, out),
        prefetches_a=prefetches_a,
        prefetches_b=prefetches_b,
        prefetches_out=out.nbytes > FAR_BYTES and depth // group <= SHALLOW and 2 * k < n and not is_swapped,
        split_rows=split_rows,
        is_swapped=is_swapped,
        is_thin=is_thin,
        is_packed=is_packed,
        a_in_place=_reads_a_in_place(m, n, k, a, b, out.dtype, is_thin),
        b_in_place=is_f32 and b.depth_step != 1 and not is_packed and (reads_b_seldom or n * k * size <= L1_BYTES // 2),
        out_in_place=is_f32 and factors.result == Blend(np.float32(1), np.float32(0)) and k <= depth and not is_swapped,
    )


def useful_parts(product: Product, itemsize: int, offered: int) -> int:
    """Threads that share out a thin product cut B's rows into pieces. From memory, short pieces come no sooner."""
    is_far = product.n * product.k * itemsize > 2 * NEAR_BYTES
    has_streams = product.is_thin and product.b.depth_step != 1 and is_far
    return min(offered, product.n * itemsize // LEAST_STREAM_BYTES if has_streams else product.m * product.n)
