"""Loops that move or multiply as much as an operator does, and compute nothing of use."""

import numpy as np

import perflab
from perflab import simd
from perflab.bench.hardware import probes
from perflab.simd.compiled import specialise

LANES = simd.lanes(np.float32, 4)


def read(x, sink):
    total = simd.splat(np.int32(0), LANES)
    for i in range(0, x.size // 4 - LANES + 1, LANES):
        total += simd.bitcast(simd.load(x, 4 * i, simd.lanes(x, 4)), np.int32)
    simd.store(sink, 0, simd.bitcast(total, sink))


def convert(x, sink):
    total = simd.splat(np.float32(0), LANES)
    for i in range(0, x.size // 2 - LANES + 1, LANES):
        total = simd.fma(simd.from_half(simd.bitcast(simd.load(x, 2 * i, simd.lanes(x, 2)), np.uint16)), sink[0], total)
    simd.store(sink, LANES, total)


def widen(x, sink):
    total = simd.splat(np.int16(0), simd.lanes(x, 2))
    for i in range(0, x.size - simd.lanes(x, 2) + 1, simd.lanes(x, 2)):
        total += simd.convert(simd.bitcast(simd.load(x, i, simd.lanes(x, 2)), np.int8), np.int16)
    simd.store(sink, 0, simd.bitcast(total, sink))


def bare_read(case, inputs, out):
    return specialise(read, inputs[0].reshape(-1).view(np.uint8), np.ones(2 * LANES, np.float32))


def bare_sum(case, inputs, out):
    loop = {"f32": read, "f16": convert}.get(case.dtype, widen)
    return specialise(loop, inputs[0].reshape(-1).view(np.uint8), np.ones(2 * LANES, np.float32))


def copy(x, out, streams):
    for start in range(0, x.size, LANES):
        i = min(start, x.size - LANES)
        value = simd.load(x, i, LANES) + 1  # or LLVM calls memcpy, which is raced beside it
        if streams:
            simd.stream(out, i, value)
        else:
            simd.store(out, i, value)
    if streams:
        simd.fence()


def bare_copy(streams):
    return perflab.Kernel("", lambda case, inputs, out: specialise(copy, inputs[0].view("i4"), out.view("i4"), streams))


def bare_peak(threads):
    def prepare(case, inputs, out):
        lanes = probes.DOT_LANES if case.cost.arithmetic == "int8" else probes.LANES
        steps = case.cost.ops // (2 * lanes * probes.CHAINS * threads)
        data = np.zeros(1024, np.int32)
        if case.cost.arithmetic == "int8":
            return specialise(probes._dot, simd.team(threads), steps, data)
        return specialise(probes._fma, simd.team(threads), steps, data, data.view(np.float32))

    return perflab.Kernel("", prepare)
