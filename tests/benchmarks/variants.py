"""How often a peer picks a slow variant: `python -m tests.benchmarks.variants [TRIALS] [BUSY_PROCESSES]`.

The truth is a run of all its variants against each other, without the busy processes.
"""

import os
import subprocess
import sys
from dataclasses import replace
from time import perf_counter

from perflab.measure.isolation.worker import BRIEF_SPINNING

os.environ.update(BRIEF_SPINNING)  # the kernels run in this process, so that their choices can be seen

import perflab
from perflab.peers.variants import Peer

SLOW = 1.1
CASES = [
    *perflab.sweep("relu", ["f32", "f16"], shape=[10_000, 300_000]),
    *perflab.sweep("global_average_pool", ["f32", "f16"], "nhwc", (1, 13, 13, 1000)),
    *perflab.sweep("sum_pool", "f32", "nhwc", (1, 32, 32, 16), window=4),
    *perflab.sweep("gemm", ["f32", "qs8"], "nn", [(49, 128, 832), (784, 192, 1152)], weights="packed"),
]
CONDITIONS = [{}, {"misalign": 4}, {"cache": "cold"}, {"threads": 2}]
BUSY = "import psutil\nparent = psutil.Process().parent()\nwhile parent.is_running(): sum(range(10**6))"


def run(case, kernels, budget):
    return perflab.run([case], kernels, budget=budget, progress=False, isolate=False).table


def with_variants(kernel, variants):
    return replace(kernel, prepare=Peer(kernel.prepare.library, variants))


def truth(case, kernel):
    """Each variant's time over the fastest one's."""
    alone = {each.__name__: with_variants(kernel, [each]) for each in kernel.prepare.variants}
    seconds = run(case, alone, 0.05).set_index("kernel").seconds.dropna()
    return seconds / seconds.min()


def choice(case, kernel):
    """The variant that a new peer times: the last that it prepares for the case."""
    prepared = []

    def watched(variant):
        def prepare(asked, inputs, out):
            if asked.shape == case.shape:
                prepared.append(variant.__name__)
            return variant(asked, inputs, out)

        return prepare

    run(case, [with_variants(kernel, [watched(each) for each in kernel.prepare.variants])], 0.001)
    return prepared[-1]


def main(trials=5, busy=0):
    for conditions in CONDITIONS:
        cases = [replace(case, **conditions) for case in CASES]
        points = [(case, each, truth(case, each)) for case in cases for each in case.operator.kernels if each.peer]
        points = [point for point in points if point[2].max() > SLOW]
        load = [subprocess.Popen([sys.executable, "-c", BUSY]) for _ in range(busy)]
        started = perf_counter()
        try:
            losses = [
                (slowdowns[choice(case, kernel)], f"{kernel.name} on {case}")
                for case, kernel, slowdowns in points
                for _ in range(trials)
            ]
        finally:
            for process in load:
                process.kill()
                process.wait()
        slow = sum(loss > SLOW for loss, _ in losses)
        worst, where = max(losses)
        print(
            f"{conditions or 'hot'}: {slow} of {len(losses)} choices are over {SLOW}x the best; the worst is "
            f"{worst:.2f}x, {where} ({perf_counter() - started:.0f} s)",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
