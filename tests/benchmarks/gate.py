"""How often `compare --fail-slower 5%` passes unchanged code, and trips on one kernel made 20% slower in one case.

The two sides never share a worker process. Usage: python tests/benchmarks/gate.py [TRIALS]
"""

import sys
from itertools import pairwise

import numba
import numpy as np

import perflab
from perflab.measure.isolation import worker
from perflab.results.pooling import pooled

SIZES = [4_000, 30_000, 120_000, 1_000_000]  # in L1, in L2, about filling L2, and in L3


@numba.njit(cache=True)
def repeated_relu(x, out, times):
    for _ in range(times):
        for i in range(x.size):
            out[i] = max(x[i], np.float32(0))


def measure(slowed_size=None):
    def prepare(case, inputs, out):
        return perflab.Call(repeated_relu, (*inputs, out, 6 if case.shape == (slowed_size,) else 5))

    cases = perflab.sweep("relu", dtype="f32", shape=SIZES)
    results = perflab.run(cases, ["tuned", "numpy", perflab.Kernel("mine", prepare)], progress=False)
    results.raise_for_failures()
    return results


def in_new_process(slowed_size):
    worker.shut_down()
    return measure(), measure(slowed_size)


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 20
    sizes = [SIZES[trial % len(SIZES)] for trial in range(trials + 1)]
    runs = [list(zip(*(in_new_process(size) for _ in range(3)), strict=True)) for size in sizes]
    for repeat in (1, 3):
        passed = tripped = 0
        sides = [(pooled(same[:repeat]), pooled(slower[:repeat])) for same, slower in runs]
        for size, ((before, _), (same, slower)) in zip(sizes[1:], pairwise(sides), strict=True):
            passed += perflab.compare(before, same).gate("5%").ok
            reasons = perflab.compare(before, slower).gate("5%").reasons
            tripped += any(reason.startswith(f"mine, relu f32 {size}:") for reason in reasons)
        print(f"--repeat {repeat}, of {trials}: unchanged code passed {passed}, the slow-down tripped {tripped}")
