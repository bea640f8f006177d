"""Ask for the operands that come next, a few cache lines at a time, while the micro-kernel multiplies."""

from typing import Any, NamedTuple

import numpy as np

from perflab.simd import address, bitcast, pointer, prefetch
from perflab.simd.inlining import inline
from perflab.simd.target import CACHE_LINE

MOST_PACE = 32  # more requests at once would wait for each other, and stall the multiplying


class Lookahead(NamedTuple):
    """Runs of memory that have not been asked for yet. Sizes are in bytes."""

    start: Any
    done: int  # of the first run
    runs: int
    length: int
    step: int
    # A request is for so many pieces, each this long: several whole runs, or a part of one.
    pieces: int
    piece: int


@inline
def lookahead(x: Any, runs: int, length: int, step: int, requests: int) -> Lookahead:
    """`runs` runs of `length` elements that lie `step` apart, spread over so many requests."""
    if runs <= 0 or length <= 0:
        return Lookahead(bitcast(x, np.uint8), 0, 0, 0, 0, 0, 0)
    size = address(x, 1) - address(x, 0)
    length, step = length * size, step * size
    if length == step:
        runs, length = 1, runs * length
    elif (address(x, 0) | step) % CACHE_LINE:
        length += CACHE_LINE
    lines, requests = -(-length // CACHE_LINE), max(requests, 1)
    lines = -(-lines // max(requests // runs, -(-lines // MOST_PACE)))
    pieces = min(-(-runs // requests), MOST_PACE // lines)
    return Lookahead(bitcast(x, np.uint8), 0, runs, length, step, pieces, lines * CACHE_LINE)


@inline
def request(ahead: Any) -> None:
    """Move on the `Lookahead` that `ahead` points to."""
    start, done, runs, length, step, pieces, piece = ahead[0]
    if runs > 0:
        for _ in range(pieces):
            for place in range(done, done + piece, CACHE_LINE):
                prefetch(start, place)
            done += piece
            if done >= length:
                start, done, runs = pointer(start, step), 0, runs - 1
        ahead[0] = Lookahead(start, done, runs, length, step, pieces, piece)
