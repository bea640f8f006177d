"""The smallest loops that saturate one resource each, and the measuring of the machine with them."""

from collections.abc import Callable
from math import ceil
from time import perf_counter, thread_time
from typing import Any

import numpy as np

from perflab import simd
from perflab.bench import libraries
from perflab.bench.hardware import processor
from perflab.bench.timing.preemption import Monitor
from perflab.bench.timing.sampling import MAX_RETAKEN_SECONDS
from perflab.bench.timing.timer import Timer
from perflab.buffers import PAGE, aligned
from perflab.simd.compiled import specialise
from perflab.worker.task import doing

LANES = simd.lanes(np.int32)
STEP = 4 * LANES
CHAINS = 16 if simd.REGISTERS > 16 else 12  # independent sums: at least the latency times the number of pipes
DOT_A, DOT_B = simd.DOT_TYPES
DOT_LANES = simd.lanes(DOT_A)
READ, WRITE, COPY, READ_FOUR, STREAM_WRITE, STREAM_COPY = range(6)
KINDS = {"read": (READ, READ_FOUR), "write": (WRITE, STREAM_WRITE), "copy": (COPY, STREAM_COPY)}  # any size, large
BURST_BYTES = 8 << 20
SWEEPS = 6
LARGE_EVERY = 3  # sweeps
MAX_BYTES = 1 << 29


@simd.inline
def _move_part(kind: int, data: Any, passes: int, sink: Any, part: int, parts: int) -> None:
    start, stop = simd.share(data.size, PAGE // 2, part, parts)
    half = (stop - start) // 2
    total = simd.splat(np.int32(0), STEP)
    for turn in range(passes):
        at = simd.pointer(data, start + sink[0])  # sink[0] is 0, but LLVM must assume that each pass is different
        value = simd.splat(np.int32(turn + 1), STEP)
        if kind == READ:
            for i in range(0, 2 * half, STEP):
                total += simd.load(at, i, STEP)
        elif kind == READ_FOUR:  # four streams keep more misses in flight than one
            for i in range(0, half // 2, STEP):
                for stream in range(4):
                    total += simd.load(at, stream * (half // 2) + i, STEP)
        elif kind == WRITE:
            for i in range(0, 2 * half, STEP):
                simd.store(at, i, value)
        elif kind == COPY:
            for i in range(0, half, STEP):
                simd.store(at, half + i, simd.load(at, i, STEP) + value)  # the sum keeps it from becoming memcpy
        elif kind == STREAM_WRITE:
            for i in range(0, 2 * half, STEP):
                simd.stream(at, i, value)
        else:
            for i in range(0, half, STEP):
                simd.stream(at, half + i, simd.load(at, i, STEP))
    simd.fence()
    sink[32] = simd.sum_lanes(total)


def _move(team: Any, kind: int, data: Any, passes: int, sink: Any) -> None:
    simd.spread(_move_part, team, (kind, data, passes, sink))


@simd.inline
def _dot_part(steps: int, data: Any, part: int, parts: int) -> None:
    whole = simd.load(data, 0, LANES)
    sums = simd.local(whole, CHAINS)
    b = simd.bitcast(whole, DOT_B)
    for chain in range(CHAINS):
        sums[chain] = simd.load(data, chain, LANES)
    for _ in range(steps):
        for chain in range(CHAINS):
            sums[chain] = simd.dot(sums[chain], simd.bitcast(sums[chain], DOT_A), b)
    for chain in range(CHAINS):
        whole += sums[chain]
    data[-1] = simd.sum_lanes(whole)


def _dot(team: Any, steps: int, data: Any) -> None:
    simd.spread(_dot_part, team, (steps, data))


@simd.inline
def _fma_part(steps: int, data: Any, like: Any, part: int, parts: int) -> None:
    x = simd.bitcast(simd.load(data, 0, LANES), like.dtype)
    sums = simd.local(x, CHAINS)
    for chain in range(CHAINS):
        sums[chain] = simd.bitcast(simd.load(data, chain, LANES), like.dtype)
    for _ in range(steps):
        for chain in range(CHAINS):
            sums[chain] = simd.fma(x, x, sums[chain])  # through the addend, which Arm's instruction overwrites
    for chain in range(CHAINS):
        x += sums[chain]
    like[-1] = simd.sum_lanes(x)


def _fma(team: Any, steps: int, data: Any, like: Any) -> None:
    simd.spread(_fma_part, team, (steps, data, like))


@simd.inline
def _convert_part(steps: int, halves: Any, part: int, parts: int) -> None:
    zero = simd.splat(np.float32(0), LANES)
    sums = simd.local(zero, CHAINS)
    for chain in range(CHAINS):
        sums[chain] = zero
    for step in range(steps):
        row = simd.pointer(halves, (step & 3) * CHAINS * LANES)
        for chain in range(CHAINS):
            sums[chain] += simd.from_half(simd.load(row, chain * LANES, LANES))
    for chain in range(CHAINS):
        zero += sums[chain]
    halves[-1] = simd.to_half(simd.sum_lanes(zero))


def _convert(team: Any, steps: int, halves: Any) -> None:
    simd.spread(_convert_part, team, (steps, halves))


def _count_cycles(steps: int, data: Any) -> None:
    """Each step is two instructions that wait for each other and take one cycle on any CPU."""
    x, a, b = data[0], data[1], data[2]
    for _ in range(steps):
        x = (x ^ a) + b
    data[0] = x


def _ones(size: int) -> np.ndarray:
    data = aligned(size).view(np.int32)
    data[:] = 1
    return data


def mover(threads: int, kind: int, data: np.ndarray, passes: int) -> Timer:
    return Timer(specialise(_move, simd.team(threads), kind, data, passes, np.zeros(64, np.int32)))


def evictor(threads: int) -> Callable[[], Any]:
    """A call after which the caches of so many threads hold nothing else."""
    return mover(threads, READ, _ones(ceil(processor.beyond_caches(threads) / PAGE / 2) * 2 * PAGE), 1).call


def calibration(ceiling: dict[str, Any]) -> Callable[[], float]:
    """A call that says how many times longer a copy in L1 takes now than when the ceiling was measured."""
    size = ceiling["working_sets"][0]
    passes = ceil(BURST_BYTES / size)
    watch = mover(1, COPY, _ones(size), passes)
    return lambda: min(watch(1), watch(1)) * ceiling["copy"][0] / (size * passes)


def _best_rate(amount: float, watch: Timer, samples: int, threads: int = 1) -> float:
    doing("measuring the machine")
    monitor = Monitor(threads)
    return amount / min(_seconds_at_most(watch, monitor) for _ in range(samples))


def _seconds_at_most(watch: Timer, monitor: Monitor) -> float:
    """The best of many would pick out a correction that went too far, so only a sure one is made."""
    started = perf_counter()
    reading = watch.read(1, monitor)
    is_sure = not reading.preempted or (not reading.estimated and reading.seconds > MAX_RETAKEN_SECONDS)
    return reading.seconds if is_sure else perf_counter() - started


def _multiplier(arithmetic: str, threads: int) -> tuple[int, Timer]:
    """A number of operations, a multiply-add counting as two, and a watch on doing them."""
    steps = 10_000 if threads == 1 else 40_000  # starting a team takes microseconds
    data = aligned(PAGE).view(np.int32)
    data[:] = 0
    if arithmetic == "f16":  # values widened to f32 and summed
        call = specialise(_convert, simd.team(threads), steps // 4, data.view(np.uint16))
        return LANES * CHAINS * (steps // 4) * threads, Timer(call)
    if arithmetic == "int8":
        return 2 * DOT_LANES * CHAINS * steps * threads, Timer(specialise(_dot, simd.team(threads), steps, data))
    floats = data.view(np.float32 if arithmetic == "f32" else np.float64)
    call = specialise(_fma, simd.team(threads), steps, data, floats)
    return 2 * simd.lanes(floats.dtype) * CHAINS * steps * threads, Timer(call)


def working_sets(threads: int) -> list[int]:
    """Doubling sizes, with each cache's own size and a point on either side of it, where bandwidth falls."""
    *inner, last = processor.caches().values()
    largest = min(MAX_BYTES, 2 * processor.beyond_caches(threads))
    edges = [size * threads for size in inner] + [last]
    sizes = [edge * quarters // 4 for edge in edges for quarters in (3, 4, 6)]
    sizes += [4 * PAGE * threads << doublings for doublings in range(20)]
    unit = 2 * PAGE * threads
    kept = {size // unit * unit for size in sizes if unit <= size <= largest / 2.5}
    return sorted({*kept, largest // unit * unit})


def _ceiling(threads: int, data: np.ndarray) -> dict[str, Any]:
    """The best rate seen for each resource. The sweeps spread each one's samples out, so no disturbance hits all."""
    sizes, last_cache = working_sets(threads), max(processor.caches().values())
    rates = {name: np.zeros(len(sizes)) for name in KINDS}
    multipliers = {arithmetic: _multiplier(arithmetic, threads) for arithmetic in ("f32", "f64", "int8", "f16")}
    peaks = dict.fromkeys(multipliers, 0.0)
    for sweep in range(SWEEPS):
        for index, size in enumerate(sizes):
            is_large = size > last_cache / 4
            if is_large and index % LARGE_EVERY != sweep % LARGE_EVERY:
                continue
            passes = ceil(BURST_BYTES * (1 if threads == 1 else 4 * threads) / size)
            samples = 1 if size == sizes[-1] else 2 if size > last_cache else 3
            for name, kinds in KINDS.items():
                for kind in kinds if is_large else kinds[:1]:
                    rate = _best_rate(size * passes, mover(threads, kind, data[: size // 4], passes), samples, threads)
                    rates[name][index] = max(rates[name][index], rate)
            peaks = {name: max(peaks[name], _best_rate(*each, 2, threads)) for name, each in multipliers.items()}
    # What a large working set reaches, a smaller one can.
    curves = {name: np.maximum.accumulate(each[::-1])[::-1].tolist() for name, each in rates.items()}
    return {"threads": threads, "working_sets": sizes, **curves, **peaks}


def measure() -> tuple[float, list[dict[str, Any]], bool]:
    """The clock; the ceilings on one thread and on all; and whether other work was competing for the CPU."""
    steps = 50_000
    counter = Timer(specialise(_count_cycles, steps, np.arange(3)))
    ceilings, clock_hz, busy = [], 0.0, False
    with libraries.thread_count(processor.cores()):
        everyone = simd.team(processor.cores()).size
        data = _ones(max(working_sets(everyone)[-1], working_sets(1)[-1]))
        for threads in sorted({1, everyone}):
            started, used = perf_counter(), thread_time()
            mover(threads, READ, data[:PAGE], 1)(1)  # the pool's threads must exist to be moved
            with libraries.kept_apart(threads):
                ceilings.append(_ceiling(threads, data))
            busy |= thread_time() - used < 0.8 * (perf_counter() - started)
            clock_hz = max(clock_hz, _best_rate(2 * steps, counter, 100))
    return clock_hz, ceilings, busy
