"""The waits in docs/kernels.md, from a warm worker: python tests/benchmarks/own_kernels.py"""

from time import perf_counter

import numpy as np
from numba import njit

import perflab
from perflab.checks.checker import Checker
from perflab.checks.problems import problem


def report(what, action):
    started = perf_counter()
    result = action()
    print(f"{perf_counter() - started:9.4f} s  {what}")
    return result


@njit
def my_relu(x, out):
    for i in range(x.size):
        out[i] = 0 if x[i] < 0 else x[i]


def verdict_and_chart(kernel):
    assert perflab.check(kernel, "relu").ok
    cases = perflab.sweep("relu", shape=[int(n) for n in np.geomspace(1e3, 1e6, 10)])
    perflab.run(cases, kernels=[kernel], progress=False).chart().to_dict()


def check_before_timing(case):
    inputs, out = problem(case)
    kernel = next(each for each in case.operator.kernels if each.name == "tuned")
    call = kernel.prepare(case, inputs, out)
    outcome = report(f"the check before timing {case}", lambda: Checker(case, inputs, out).verify(kernel, call))
    assert outcome.status == "ok"


verdict_and_chart("tuned")
report("a new kernel: compilation, check and a ten-point chart", lambda: verdict_and_chart(my_relu))
for operator, dtype in [
    ("relu", "f32"),
    ("sum_pool", "f32"),
    ("gemm", "f32"),
    ("bnnm", "qu8"),
    ("global_average_pool", "f32"),
    ("global_average_pool", "qu8"),
]:
    perflab.check("tuned", operator, dtype)
    verdict = perflab.check("tuned", operator, dtype)
    print(f"{verdict.seconds:9.4f} s  {verdict.headline}")
report("assembly of my_relu", lambda: perflab.assembly(my_relu, "relu"))
report("assembly of tuned gemm", lambda: perflab.assembly("tuned", "gemm"))
check_before_timing(perflab.sweep("global_average_pool", shape="1x7x7x1000")[0])
check_before_timing(perflab.sweep("relu", dtype="f16", shape=10**8)[0])
