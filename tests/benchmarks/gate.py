"""How often `compare --fail-slower 5%` passes unchanged code, and trips on one kernel made 20% slower in one case.

Every run has a worker process of its own. Usage: python tests/benchmarks/gate.py [TRIALS] [FOLDER TO KEEP RUNS IN]
"""

import sys
from pathlib import Path

import numba
import numpy as np

import perflab
from perflab.measure import worker

SIZES = [4_000, 30_000, 120_000, 1_000_000]  # in L1, in L2, about filling L2, and in L3


@numba.njit(cache=True)
def repeated_relu(x, out, times):
    for _ in range(times):
        for i in range(x.size):
            out[i] = max(x[i], np.float32(0))


def measure(slowed_size=None):
    def prepare(case, inputs, out):
        return perflab.Call(repeated_relu, (*inputs, out, 6 if case.shape == (slowed_size,) else 5))

    worker.shut_down()
    cases = perflab.sweep("relu", dtype="f32", shape=SIZES)
    results = perflab.run(cases, ["tuned", "numpy", perflab.Kernel("mine", prepare)], progress=False)
    results.raise_for_failures()
    return results


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    passed = tripped = 0
    before = measure()
    for trial in range(trials):
        same, slower = measure(), measure(SIZES[trial % len(SIZES)])
        passed += perflab.compare(before, same).gate("5%").ok
        size = SIZES[trial % len(SIZES)]
        reasons = perflab.compare(same, slower).gate("5%").reasons
        tripped += any(reason.startswith(f"mine, relu f32 {size}:") for reason in reasons)
        for folder in sys.argv[2:]:
            same.save(Path(folder, f"same-{trial}.json"))
            slower.save(Path(folder, f"slower-{trial}.json"))
        before = same
    print(f"unchanged code passed {passed} of {trials}; a 20% slow-down tripped the gate in {tripped} of {trials}")
