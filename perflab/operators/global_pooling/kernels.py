"""The ladder of global average pooling."""

from typing import Any

import numpy as np

from perflab.model import QUANTISED, Arrays, Call, Case, Kernel
from perflab.operators.formats import Encoding, encode, encoding, widen
from perflab.operators.global_pooling import by_pixels, by_planes, tuned
from perflab.operators.global_pooling.walk import plan
from perflab.operators.rungs import scalar_and_auto, scratch, team_for
from perflab.simd import pointer
from perflab.simd.compiled import specialise

THREAD_BYTES = 512 << 10


def loops_nhwc(x: np.ndarray, out: np.ndarray, sums: np.ndarray, start: Any, how: Encoding) -> None:
    batch, height, width, channels = x.shape
    for n in range(batch):
        for c in range(channels):
            sums[c] = start
        for h in range(height):
            for w in range(width):
                pixel = pointer(x, (n, h, w, 0))
                for c in range(channels):
                    sums[c] += widen(pixel[c])
        means = pointer(out, (n, 0))
        for c in range(channels):
            means[c] = encode(sums[c], how, out)


def loops_nchw(x: np.ndarray, out: np.ndarray, sums: np.ndarray, start: Any, how: Encoding) -> None:
    batch, channels, height, width = x.shape
    for n in range(batch):
        for c in range(channels):
            plane, total = pointer(x, (n, c, 0, 0)), start
            for position in range(height * width):
                total += widen(plane[position])
            out[n, c] = encode(total, how, out)


def _arithmetic(case: Case) -> tuple[int, Encoding]:
    """What to add to a channel's sum, and how to make its mean of that."""
    positions = case.shape[1] * case.shape[2]
    scale, zero_point = case.params.get("input_quant", (1, 0))
    return -positions * zero_point, encoding(case, scale / positions)


def _prepare_loops(case: Case, inputs: Arrays, out: np.ndarray, vectorise: bool) -> Call:
    offset, how = _arithmetic(case)
    sums = np.empty(case.shape[3], np.int64 if case.dtype in QUANTISED else np.float32)
    loops = loops_nhwc if case.layout == "nhwc" else loops_nchw
    return specialise(loops, *inputs, out, sums, sums.dtype.type(offset), how, vectorise=vectorise, layouts="AA")


def _prepare_tuned(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    (x,), (offset, how) = inputs, _arithmetic(case)
    walk = plan(x, out, case.layout, float(offset))
    team = team_for(case, x.nbytes, THREAD_BYTES)
    return specialise(tuned.tuned, x, out, walk, how, scratch(team.size * tuned.PART_BYTES), team, layouts="AA")


KERNELS = (
    *scalar_and_auto(_prepare_loops, loops_nhwc, loops_nchw),
    Kernel(
        "tuned",
        _prepare_tuned,
        sources=(by_pixels.add_strip, by_pixels.sum_pixels, by_planes.add_streams, tuned.tuned_part),
    ),
)
