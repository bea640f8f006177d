"""The ladder of window pooling. To a kernel, `nchw` is `nhwc` with N * C images of one channel."""

from typing import Any

import numpy as np

from perflab.model import Arrays, Call, Case, Kernel
from perflab.operators.formats import narrow
from perflab.operators.rungs import scalar_and_auto, scratch, team_for
from perflab.operators.window_pooling.bands import combine_streams
from perflab.operators.window_pooling.by_pixel import combine_steps, combine_taps, pool_by_pixel
from perflab.operators.window_pooling.by_row import pool_by_row
from perflab.operators.window_pooling.tiling import Tiling, plan
from perflab.operators.window_pooling.windows import Axis, axes_of, combine, reduction_for, taps_inside, weigh
from perflab.simd import bitcast, inline, pointer, spread
from perflab.simd.compiled import specialise
from perflab.simd.threads import Team

THREAD_BYTES = 256 << 10


def loops(x: np.ndarray, out: np.ndarray, down: Axis, across: Axis, reduction: Any, totals: np.ndarray) -> None:
    images, _, _, channels = x.shape
    for n in range(images):
        for i in range(down.outputs):
            top, rows = taps_inside(down, i)
            for j in range(across.outputs):
                left, columns = taps_inside(across, j)
                for c in range(channels):
                    totals[c] = reduction.nothing
                for u in range(rows):
                    for v in range(columns):
                        pixel = pointer(x, (n, top + u * down.dilation, left + v * across.dilation, 0))
                        for c in range(channels):
                            totals[c] = combine(reduction, totals[c], pixel[c])
                for c in range(channels):
                    out[n, i, j, c] = narrow(weigh(reduction, totals[c], np.float32(1 / (rows * columns))), out)


@inline
def tuned_part(
    x: Any, out: Any, down: Axis, across: Axis, reduction: Any, tiling: Tiling, memory: Any, part: int, parts: int
) -> None:
    lines = bitcast(pointer(memory, part * tiling.part_bytes), reduction.nothing)
    if tiling.by_pixel:
        pool_by_pixel(x, out, down, across, reduction, tiling, lines, part, parts)
    else:
        pool_by_row(x, out, down, across, reduction, tiling, lines, part, parts)


def tuned(
    x: np.ndarray, out: np.ndarray, down: Axis, across: Axis, reduction: Any, tiling: Tiling, memory: Any, team: Team
) -> None:
    spread(tuned_part, team, (pointer(x, 0), pointer(out, 0), down, across, reduction, tiling, memory))


def ladder(kind: type) -> tuple[Kernel, ...]:
    def prepare_loops(case: Case, inputs: Arrays, out: np.ndarray, vectorise: bool) -> Call:
        x, reduction = inputs[0], reduction_for(kind, out.dtype)
        if case.layout == "nchw":
            x, out = (each.reshape(-1, *each.shape[2:], 1) for each in (x, out))
        totals = np.empty(x.shape[3], type(reduction.nothing))
        return specialise(loops, x, out, *axes_of(case), reduction, totals, vectorise=vectorise)

    def prepare_tuned(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        (down, across), reduction = axes_of(case), reduction_for(kind, out.dtype)
        tiling = plan(case, down, across, reduction.nothing.dtype)
        team = team_for(case, inputs[0].nbytes + out.nbytes, THREAD_BYTES)
        memory = scratch(team.size * tiling.part_bytes)
        return specialise(tuned, *inputs, out, down, across, reduction, tiling, memory, team)

    return (
        *scalar_and_auto(prepare_loops, loops, combine),
        Kernel(
            "tuned",
            prepare_tuned,
            sources=(combine_taps, combine_steps, pool_by_pixel, combine_streams, pool_by_row),
        ),
    )
