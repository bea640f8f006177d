"""How often the timer is fooled, and what a point costs: the figures of docs/method.md.

python tests/benchmarks/trust.py [TRIALS] [cost] [races] [preemption] [limits] [processes] [peers]
"""

import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from itertools import combinations
from math import ceil
from statistics import median
from time import perf_counter, sleep

import numba
import numpy as np

import perflab
from perflab.bench.hardware import processor
from perflab.bench.row import Row
from perflab.bench.timing.statistics import paired_ratio
from perflab.worker import client

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 100
BUSY_PROCESSES = 5
POOLING = perflab.sweep("global_average_pool", dtype="f32", shape=(1, 7, 7, 1000))
RELU = perflab.sweep("relu", dtype="f32", shape=1024)


@numba.njit
def relu_again_and_again(x, out, times):
    for _ in range(times):
        for i in range(x.size):
            out[i] = max(x[i], np.float32(0))


def repeated(times):
    return perflab.Kernel(f"{times} times", lambda case, x, out: perflab.Call(relu_again_and_again, (*x, out, times)))


@contextmanager
def loaded(processes):
    # They also take L3 and memory bandwidth, and end with this process even if it is killed.
    work = f"import numpy, psutil\nx = numpy.ones(1 << 24)\nwhile psutil.pid_exists({os.getpid()}): x += 1"
    loads = [subprocess.Popen([sys.executable, "-c", work]) for _ in range(processes)]
    sleep(1)
    try:
        yield
    finally:
        for load in loads:
            load.kill()
            load.wait()


def race(title, cases, kernels):
    rows = perflab.run(cases * TRIALS, kernels).rows
    ratios = [paired_ratio(a.samples, b.samples, a.allocations) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    verdicts = dict(Counter(ratio.verdict for ratio in ratios))
    print(f"{title}: {verdicts}, median ratio {median(ratio.value for ratio in ratios):.3f}")


def races(condition):
    race(f"against itself, {condition}", POOLING, {"a": "tuned", "b": "tuned"})
    race(f"against 5% more work, {condition}", RELU, [repeated(40), repeated(42)])


def idle_and_loaded_races():
    races("idle")
    with loaded(max(1, processor.cores() - 1)):
        races("other cores loaded")


def chain(steps):
    total = 0.0
    for _part in numba.prange(2):
        x = 1.0
        for _ in range(steps):
            x = x * 0.999 + 0.5
        total += x
    return total


def short_against_long():
    """A kernel of about 0.2 ms, and one that does 40 times its work; then the same, but asleep for half of that."""
    serial, parallel = numba.njit(chain), numba.njit(parallel=True)(chain)
    pairs = {
        "one thread": (1, lambda n: serial(n), lambda n: serial(40 * n)),
        "two threads": (2, lambda n: parallel(2 * n), lambda n: parallel(80 * n)),
        "half asleep": (1, lambda n: serial(n), lambda n: (sleep(0.004), serial(20 * n))),
    }

    def trials(title, count):
        threads, *functions = pairs[title]
        options = {"args": (65_000,), "threads": threads, "check": False, "progress": False}
        runs = [perflab.race(dict(zip(("short", "long"), functions, strict=True)), **options) for _ in range(count)]
        runs[0].raise_for_failures()
        return np.array([run.ratios("long").speedup[0] for run in runs]), [run.rows for run in runs]

    for title in pairs:
        idle, rows = trials(title, 3)
        truth = median(idle) if title == "half asleep" else 40
        with loaded(BUSY_PROCESSES):
            ratios, loaded_rows = trials(title, TRIALS)
        print(
            f"{rows[0][0].seconds * 1e3:.2f} against {rows[0][1].seconds * 1e3:.1f} ms, {title}: "
            f"idle {median(idle):.1f}x; beside {BUSY_PROCESSES} busy processes {min(ratios):.1f}x to "
            f"{max(ratios):.1f}x, within 10% in {np.sum(abs(ratios / truth - 1) <= 0.1)} of {TRIALS}, "
            f"noisy in {sum(any(row.noisy for row in pair) for pair in loaded_rows)}"
        )


def limits_under_load():
    """Each limit that a record measured beside busy processes gives, over the idle record's."""
    costs = [perflab.Cost(size, size * writes) for size in 2 ** np.arange(12, 28) for writes in (0, 1)]
    costs += [perflab.Cost(ops=10**6, arithmetic=kind) for kind in ("f32", "f64", "int8", "f16")]

    def limits(machine):
        for threads in sorted({1, machine.cores}):
            for cost in costs:
                row = Row(0, "", "", "", "", (), {}, "", threads=threads)
                machine.set_limit(row, cost, cost.working_set_bytes)
                yield row.limit_seconds

    idle = np.array(list(limits(perflab.machine(refresh=True))))
    with loaded(BUSY_PROCESSES):
        ratios = np.array([list(limits(perflab.machine(refresh=True))) / idle for _ in range(ceil(TRIALS / 10))])
    perflab.machine(refresh=True)
    used = ratios[np.isfinite(ratios)]
    print(
        f"limits beside {BUSY_PROCESSES} busy processes: {used.size} of {ratios.size} are used, and "
        f"{np.sum(abs(used - 1) <= 0.15)} of those are within 15% of idle ({used.min():.2f} to {used.max():.2f})"
    )


def cost_of_a_point():
    costs = []
    for _ in range(TRIALS):
        started = perf_counter()
        (row,) = perflab.run(POOLING, "tuned").rows
        costs.append(perf_counter() - started)
    print(f"a whole run of one {row.seconds * 1e6:.1f} us kernel: {median(costs):.3f} s, at most {max(costs):.3f} s")


def intervals_between_processes(runs=10):
    cases = perflab.sweep("relu", dtype="f32", shape=[2**power for power in range(10, 24)])
    by_run = []
    for _ in range(runs):
        client.shut_down()
        by_run.append(perflab.run(cases, "tuned").rows)
    pairs = [pair for rows in zip(*by_run, strict=True) for pair in combinations(rows, 2)]
    for title, some in {"all": pairs, "neither noisy": [(a, b) for a, b in pairs if not (a.noisy or b.noisy)]}.items():
        overlapping = sum(max(a.seconds_low, b.seconds_low) <= min(a.seconds_high, b.seconds_high) for a, b in some)
        middle, far = np.quantile([abs(np.log(a.seconds / b.seconds)) for a, b in some] or [np.nan], [0.5, 0.95])
        print(
            f"one case in two processes, {title}: {overlapping} of {len(some)} intervals overlap; "
            f"times differ by {np.expm1(middle):.1%} (median), {np.expm1(far):.1%} (95th percentile)"
        )


def beside_peers_on_all_threads():
    cases = perflab.sweep("gemm", dtype="f32", shape=(128, 128, 128), threads=processor.cores())
    for title, kernels in {"alone": "tuned", "beside every peer": "tuned,numpy,torch,onnxruntime,litert"}.items():
        rows = [row for row in perflab.run(cases * 7, kernels).rows if row.kernel == "tuned"]
        print(f"tuned gemm on all threads, {title}: {median(row.seconds for row in rows) * 1e6:.1f} us")


perflab.run(POOLING + RELU, "tuned")
started = perf_counter()
print(perflab.machine(refresh=True))
print(f"\nmeasuring the machine: {perf_counter() - started:.1f} s")
PARTS = {
    "cost": cost_of_a_point,
    "races": idle_and_loaded_races,
    "preemption": short_against_long,
    "limits": limits_under_load,
    "processes": intervals_between_processes,
    "peers": beside_peers_on_all_threads,
}
for part in sys.argv[2:] or PARTS:
    PARTS[part]()
