"""The accuracy and the speed of `simd`'s elementary functions.

`python -m tests.benchmarks.maths accuracy [--stride 1] [--samples 100000] [--target avx2] [FUNCTION ...]`
`python -m tests.benchmarks.maths speed [--trials 15] [--size 16384] [--target avx2] [FUNCTION ...]`

Accuracy takes every `stride`th float32, and a sample of float64. Speed is on one thread, in cache, with the cost of
the call from Python included for all; `--target` does not hold NumPy or PyTorch to that CPU.
"""

import argparse
import os
from functools import partial
from statistics import median
from timeit import timeit

import numpy as np

from tests.conftest import TARGETS

CHUNK = 1 << 13
CALLS = 100


def float32_chunks(stride):
    steps = np.arange(CHUNK, dtype=np.uint32) * np.uint32(stride)
    for start in range(0, 1 << 32, CHUNK * stride):
        yield (steps + np.uint32(start)).view(np.float32)


def report_accuracy(accuracy, name, options):
    loops = [accuracy.vector_loop(name), accuracy.plain_loop(name)]
    doubles = accuracy.inputs(np.float64, options.samples // 64 * 64, seed=1)
    for dtype, chunks in (("float32", float32_chunks(options.stride)), ("float64", [doubles])):
        errors = [accuracy.ulps(name, x, accuracy.results_of(loops, x)).max(axis=1) for x in chunks]
        vector, plain = np.max(errors, axis=0)
        print(f"{name:6}{dtype}  vectors {vector:.3f}  plain loop {plain:.3f}  bound {accuracy.MAX_ULPS[name]} ULP")


def report_speed(accuracy, name, options):
    import torch

    torch.set_num_threads(1)
    for dtype in (np.float32, np.float64):
        # PyTorch aligns its arrays to a cache line.
        tensor, result = torch.empty((2, options.size), dtype=getattr(torch, dtype.__name__))
        x, out = tensor.numpy(), result.numpy()
        x[:] = np.random.default_rng(0).uniform(0.01 if name in ("sqrt", "log") else -4, 4, x.size)
        calls = {
            "vectors": partial(accuracy.vector_loop(name, registers=2), x, out),
            "plain loop": partial(accuracy.plain_loop(name), x, out),
            "SciPy" if name == "erf" else "NumPy": partial(accuracy.LIBRARY[name], x, out),
            "PyTorch": partial(getattr(torch, name), tensor, out=result),
        }
        for call in calls.values():
            call()
        trials = [[timeit(call, number=CALLS) for call in calls.values()] for _ in range(options.trials)]
        rates = (CALLS * x.size / median(seconds) / 1e9 for seconds in zip(*trials, strict=True))
        columns = (f"{label} {rate:5.2f}" for label, rate in zip(calls, rates, strict=True))
        print(f"{name:6}{dtype.__name__}", *columns, "G elements/s", sep="  ")


def main():
    reports = {"accuracy": report_accuracy, "speed": report_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", choices=reports)
    parser.add_argument("functions", nargs="*")
    parser.add_argument("--target", choices=TARGETS)
    for option, default in {"--stride": 1, "--samples": 100_000, "--trials": 15, "--size": 16384}.items():
        parser.add_argument(option, type=int, default=default)
    options = parser.parse_intermixed_args()
    if options.size % 64:
        parser.error("the size must be a multiple of 64")
    if options.target:
        cpu, features = TARGETS[options.target]
        os.environ.update(NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=",".join(f"+{each}" for each in features.split()))
    from tests.simd import accuracy  # Numba reads its target as it loads

    for name in options.functions or accuracy.MAX_ULPS:
        reports[options.report](accuracy, name, options)


if __name__ == "__main__":
    main()
