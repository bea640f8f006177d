"""The ladder of global average pooling."""

from typing import Any

import numpy as np

from perflab.model import QUANTISED, Arrays, Call, Case, Kernel
from perflab.operators.formats import Encoding, encode, encoding, widen
from perflab.operators.global_pooling import tuned
from perflab.operators.rungs import NEAR_BYTES, scalar_and_auto, scratch, team_for
from perflab.simd import pointer
from perflab.simd.compiled import specialise

THREAD_BYTES = 512 << 10
FOLDED_WIDTH = 512  # elements: wide enough that the ragged end of a row matters little
MANY_ROWS = {"f": 64, "u": 128, "i": 128}  # at once: floats drift little, and 8-bit sums fit 16 bits
FEW_ROWS = 7  # streams that a prefetcher follows well; with the sums, they fit the 8 ways of one set of L1
FLOAT_RUN = 32  # additions to one float32 sum, so that it drifts little
INTEGER_RUN = 1 << 22  # 8-bit values whose sum, and that of their zero points, fit 32 bits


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
    (x,), (_, height, width, channels) = inputs, case.shape
    positions, steps = height * width, [stride // x.itemsize for stride in x.strides]
    pixel_step, channel_step = (steps[2 if width > 1 else 1], 1) if case.layout == "nhwc" else (1, steps[1])
    if positions == 1 and channel_step == 1:
        pixel_step = channels
    fold = max(1, min(FOLDED_WIDTH // channels, positions // 16)) if pixel_step == channels > 1 else 1
    share_sets = pixel_step * fold * x.itemsize % 1024 == 0  # such rows compete for a few sets of L1
    rows_at_once = FEW_ROWS if share_sets or x.nbytes > NEAR_BYTES else MANY_ROWS[x.dtype.kind]
    float_run = FLOAT_RUN * (tuned.STRIP if pixel_step == 1 else fold * rows_at_once)
    one, run = (np.int32(1), INTEGER_RUN) if case.dtype in QUANTISED else (np.float32(1), float_run)
    offset, how = _arithmetic(case)
    walk = tuned.Walk(positions, channels, pixel_step, channel_step, fold, rows_at_once, run, float(offset), one)
    team = team_for(case, x.nbytes, THREAD_BYTES)
    return specialise(tuned.tuned, x, out, walk, how, scratch(team.size * tuned.PART_BYTES), team, layouts="AA")


KERNELS = (
    *scalar_and_auto(_prepare_loops, loops_nhwc, loops_nchw),
    Kernel("tuned", _prepare_tuned, sources=(tuned.add_strip, tuned.add_rows, tuned.sum_plane, tuned.tuned_part)),
)
