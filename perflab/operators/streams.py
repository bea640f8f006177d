"""Kernels read several far-apart rows together, so that each is one long stream, which the CPU prefetches."""

from perflab.simd import inline


@inline
def last_stream(streams: int, first: int, step: int, stop: int) -> int:
    """Of so many rows, `step` apart from `first`, the number of the last that lies before `stop`."""
    last = streams - 1
    while first + last * step >= stop:
        last -= 1
    return last
