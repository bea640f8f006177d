"""What a run costs in memory and in waiting: the figures of docs/method.md.

python tests/benchmarks/footprint.py
"""

import threading
from contextlib import suppress
from time import perf_counter, sleep

import numba
import numpy as np
import psutil

import perflab
from perflab.worker import client


def worker_bytes():
    return sum(child.memory_info().rss for child in psutil.Process().children())


def peak_megabytes(cases, kernels):
    """Of a new worker, beyond what it holds after one tiny case."""
    client.shut_down()
    perflab.run(perflab.sweep("relu", dtype="f32", shape=10), kernels)

    idle = peak = worker_bytes()
    run = threading.Thread(target=perflab.run, args=(cases, kernels), kwargs={"budget": 0.003})
    run.start()
    while run.is_alive():
        peak = max(peak, worker_bytes())
        sleep(0.002)
    return round((peak - idle) / 1e6)


@numba.njit
def endless(x, out):
    while x[0] == x[0]:
        out[0] += 1


def seconds_to_stop(cases, kernels):
    stop = threading.Event()
    run = threading.Thread(target=perflab.run, args=(cases, kernels), kwargs={"stop": stop})
    run.start()
    sleep(2)
    started = perf_counter()
    stop.set()
    run.join()
    return perf_counter() - started


def growth_by_batch(peer):
    """The worker's megabytes after each batch of 30 products of new shapes."""
    client.shut_down()
    random = np.random.default_rng(0)
    for _ in range(8):
        cases = perflab.sweep("gemm", shape=random.integers(200, 600, (30, 3)).tolist())
        perflab.run(cases, peer, budget=0.002, progress=False)
        yield round(worker_bytes() / 1e6)


def relu(*sizes):
    return perflab.sweep("relu", dtype="f32", shape=list(sizes))


for count in (10, 100):
    print(f"{count} cases of 8 MB: {peak_megabytes(relu(*range(10**6, 10**6 + count)), 'tuned')} MB")
print(f"one case of 400 MB: {peak_megabytes(relu(5 * 10**7), 'tuned')} MB")
print(f"the same with every peer: {peak_megabytes(relu(5 * 10**7), 'tuned,numpy,torch,onnxruntime,litert')} MB")
for name in ("numpy", "torch", "onnxruntime", "litert"):
    print(f"{name}, after every 30 new products: {', '.join(map(str, growth_by_batch(name)))} MB")
started = perf_counter()
with suppress(ValueError):
    perflab.run(relu(10**13))
print(f"refusing a case of 80 TB: {perf_counter() - started:.3f} s")
print(f"Stop in a sweep: {seconds_to_stop(relu(*range(1000, 2000)), 'tuned'):.2f} s")
print(f"Stop in an endless loop: {seconds_to_stop(relu(10), endless):.2f} s")
