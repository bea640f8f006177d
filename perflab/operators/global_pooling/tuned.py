"""Global average pooling at the speed of reading the image."""

from typing import Any

import numpy as np

from perflab.operators.formats import Encoding
from perflab.operators.global_pooling.by_pixels import sum_pixels
from perflab.operators.global_pooling.by_planes import sum_planes
from perflab.operators.global_pooling.walk import CHUNK, LANES, Walk, write_means
from perflab.simd import bitcast, load, pointer, share, spread
from perflab.simd.inlining import inline
from perflab.simd.threads import Team

PART_BYTES = CHUNK * 8 + (CHUNK + 8 * LANES) * 4  # totals in float64, then shorter sums


@inline
def tuned_part(x: Any, out: Any, walk: Walk, how: Encoding, memory: Any, part: int, parts: int) -> None:
    totals = bitcast(pointer(memory, part * PART_BYTES), np.float64)
    sums, is_planar = pointer(totals, CHUNK), walk.pixel_step == 1
    # Threads share out images, or if there are few, channels that are not folded. Neither changes a sum's order.
    first_image, last_image, first, last = 0, walk.images, 0, walk.channels
    if walk.images >= 4 * parts or walk.fold > 1 or parts == 1:
        first_image, last_image = share(walk.images, 1, part, parts)
    else:
        first, last = share(walk.channels, 1 if is_planar else 4 * LANES, part, parts)
    for n in range(first_image, last_image):
        for chunk in range(first, last, CHUNK):
            width, start = min(CHUNK, last - chunk), pointer(pointer(x, (n, 0, 0, 0)), chunk * walk.channel_step)
            means = pointer(pointer(out, (n, 0)), chunk)
            if is_planar:
                is_written = sum_planes(start, width, walk, how, totals, sums, means)
            else:
                is_written = sum_pixels(start, width, walk, how, totals, sums, means)
            for c in range(0, 0 if is_written else width, LANES):
                write_means(load(totals, c, LANES), walk, how, pointer(means, c), width - c)


def tuned(x: np.ndarray, out: np.ndarray, walk: Walk, how: Encoding, memory: np.ndarray, team: Team) -> None:
    spread(tuned_part, team, (x, out, walk, how, memory))
