"""Choose how to compute a product: as it is or transposed, and by tiles or thin.

Vectors run along n, so a narrow product wastes lanes. Transposed it does not, but its output has to be turned. Dot
products waste none, but each ends by adding across a vector. Each way is priced in vector multiply-adds.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from perflab.operators.products.packing import GROUP
from perflab.operators.products.tile import COLUMNS, LANES, ROWS, VECTORS, tiles_in
from perflab.operators.rungs import NEAR_BYTES

THIN = 16  # rows up to which a product streams a B that is stored by rows
FEW_ROWS = 3 * ROWS  # up to here, fetching B takes most of the time
SOME_ROWS = 64  # and up to here a good part of it
THIN_FOR_DOTS = 32  # rows for which dot products have room
TOGETHER = 4  # dot products at once, which share their loads of A and hide each other's latency
TURNED_FROM = 4  # rows of a transposed float A from which dot products turn it in vectors, not value by value
MOST_INTEGER_DEPTH = 1024  # words; an 8-bit sum this long fits 29 bits
NEAR_WORDS = 8 << 10  # so many words of copied rows stay in L1

# Prices, for one vector unless stated, fitted to the times of every route on thousands of random shapes.
LEAST_STEP = 8  # one word of a tile, however small: a sum waits for its last result
LOAD_B, LOAD_TALL = 2.2, 4.7  # for each word of a tile; a tall one has more loads than multiply-adds
CONVERT = 5.1  # a row of A
PACK = 6.7  # an operand that lies across k
IN_PLACE, FAR_IN_PLACE = 0.83, 2.6  # or read it where it lies
TURN_FLOATS, TURN_BYTES = 9.3, 13  # a B that lies along k
TURN_OUTPUT = 13
FETCH_FAR = 1.3
STREAM, STREAM_ROW = 1.6, 1.45  # B in a thin product, if it is stored by rows; and more for each row of A
DOTS, F32_DOTS = 3.6, 4.2  # or if it lies along k, for each four rows
FAR_ROW, FAR_COLUMN = 0.42, 2.6  # more for each row that is not in L1, and for a B that is not in L2
KEEP_SUMS = 7  # of a thin product, which are not in registers
ADD_ACROSS = 5.8  # for each dot product
GATHER = 1  # for each value


class Route(NamedTuple):
    is_swapped: bool  # compute B.T @ A.T
    is_thin: bool


def lies_along_k(lines: np.ndarray) -> bool:
    return lines.strides[1] == lines.itemsize


def packing_pays(m: int, row_bytes: int) -> bool:
    """For an f32 B whose rows lie so far apart. Some distances put a whole panel in a few sets of L1."""
    return m > (FEW_ROWS if COLUMNS < 64 else SOME_ROWS if row_bytes % 2048 == 0 else 4 * SOME_ROWS)


def _groups(count: int, size: int) -> int:
    return -(-count // size)


def _vectors(count: int) -> int:
    return _groups(count, LANES)


def _words(lines: np.ndarray) -> int:
    return _groups(lines.shape[1], 1 if lines.dtype.kind == "f" else GROUP)


def _price_of_tiles(rows: np.ndarray, columns: np.ndarray, is_packed: bool) -> float:
    m, vectors, words, is_f32 = len(rows), _vectors(len(columns)), _words(rows), rows.dtype == np.float32
    tiles = tiles_in(m, len(columns))
    price = (max(m * vectors, LEAST_STEP * tiles) + (LOAD_TALL if vectors == 1 else LOAD_B) * tiles) * words
    if not lies_along_k(rows):
        in_place = is_f32 and len(columns) <= COLUMNS
        price += (FAR_IN_PLACE * (rows.nbytes > NEAR_BYTES) if in_place else PACK) * _vectors(m) * words
    elif not is_f32:
        price += CONVERT * m * _vectors(words)
    is_far = columns.nbytes > NEAR_BYTES
    if is_packed:  # as f32, which doubles what f16 has to fetch
        preparing = (FAR_IN_PLACE if is_far else FETCH_FAR) * (rows.dtype == np.float16)
    elif lies_along_k(columns):
        preparing = (TURN_FLOATS if rows.dtype.kind == "f" else TURN_BYTES) * LANES * _vectors(words) / max(words, 1)
    elif is_f32 and not packing_pays(m, columns.strides[1]):
        preparing = FAR_IN_PLACE if is_far else IN_PLACE
    else:
        preparing = PACK
    return price + (preparing + FETCH_FAR * is_far) * vectors * words


def _price_of_thin(rows: np.ndarray, columns: np.ndarray) -> float:
    (m, k), n, words, is_float = rows.shape, len(columns), _words(rows), rows.dtype.kind == "f"
    if m > (THIN_FOR_DOTS if lies_along_k(columns) else THIN) or (not is_float and words > MOST_INTEGER_DEPTH):
        return inf
    lines = m if is_float else m + 1
    price = CONVERT * m * _vectors(words) + KEEP_SUMS * lines * _vectors(n)
    if not lies_along_k(rows):
        price += GATHER * (min(m, TURNED_FROM) if is_float else m) * k
    if not lies_along_k(columns):
        vectors = _groups(n, COLUMNS) * VECTORS
        return price + (STREAM + STREAM_ROW * lines) * vectors * words + GATHER * lines * k
    multiplying = (F32_DOTS if rows.dtype == np.float32 else DOTS) * _groups(lines, 4)
    multiplying += FAR_ROW * lines * (lines * words > NEAR_WORDS)
    multiplying += FAR_COLUMN * (columns.nbytes > NEAR_BYTES and rows.dtype != np.float16)  # converting hides it
    return price + (multiplying * _vectors(words) + ADD_ACROSS * lines) * _groups(n, TOGETHER) * TOGETHER


def cheapest_route(a: np.ndarray, b: np.ndarray, packs_weights: bool) -> Route:
    (m, _), (_, n) = a.shape, b.shape
    # `finish_block` turns a quarter, a half or all of a square.
    side = max(LANES // 4, 1 << (n - 1).bit_length()) if n <= LANES else _vectors(n) * LANES
    turning = TURN_OUTPUT * side * _vectors(m) if n > 1 else 0
    prices = {
        Route(False, False): _price_of_tiles(a, b.T, packs_weights),
        Route(False, True): _price_of_thin(a, b.T),
        Route(True, False): _price_of_tiles(b.T, a, False) + turning,
        Route(True, True): _price_of_thin(b.T, a) + turning,
    }
    return min(prices, key=prices.__getitem__)
