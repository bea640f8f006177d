"""How often the timer is fooled, and what a point costs: the figures of docs/method.md.

python tests/benchmarks/trust.py [TRIALS]
"""

import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from itertools import combinations
from statistics import median
from time import perf_counter

import numba
import numpy as np

import perflab
from perflab.measure.hardware import processor
from perflab.measure.isolation import worker
from perflab.measure.timing.statistics import paired_ratio

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 100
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
def other_cores_loaded():
    work = "import numpy as np\nx = np.ones(1 << 24)\nwhile True: x += 1"  # also takes L3 and memory bandwidth
    loads = [subprocess.Popen([sys.executable, "-c", work]) for _ in range(max(1, processor.cores() - 1))]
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
        worker.shut_down()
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
cost_of_a_point()
races("idle")
with other_cores_loaded():
    races("other cores loaded")
intervals_between_processes()
beside_peers_on_all_threads()
