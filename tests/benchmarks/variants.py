"""How often a peer picks a slow variant.

`python -m tests.benchmarks.variants [--trials 5] [--busy 2] [CONDITION ...]`

The truth is a run of all its variants against each other, without the busy processes.
"""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from statistics import geometric_mean
from time import perf_counter

import perflab
from perflab.peers.variants import Peer
from perflab.worker.process import BRIEF_SPINNING

SLOW = 1.1
CASES = [
    *perflab.sweep("relu", ["f32", "f16"], shape=[10_000, 300_000]),
    *perflab.sweep("global_average_pool", ["f32", "f16"], "nhwc", (1, 13, 13, 1000)),
    *perflab.sweep("sum_pool", "f32", "nhwc", (1, 32, 32, 16), window=4),
    *perflab.sweep("gemm", ["f32", "qs8"], "nn", [(49, 128, 832), (784, 192, 1152)], weights="packed"),
]
CONDITIONS = {"hot": {}, "misaligned": {"misalign": 4}, "cold": {"cache": "cold"}, "threads": {"threads": 2}}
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
    """The variant that a new peer settles on."""
    fresh = with_variants(kernel, kernel.prepare.variants)
    run(case, [fresh], 0.001)
    *_, winner = fresh.prepare.autotuner.winners.values()  # those before it are for smaller trial cases
    return winner.__name__


def main(conditions, trials, busy):
    for name in conditions:
        cases = [replace(case, **CONDITIONS[name]) for case in CASES]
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
        mean = geometric_mean(loss for loss, _ in losses)
        worst, where = max(losses)
        print(
            f"{name}: {slow} of {len(losses)} choices are over {SLOW}x the best; the mean is {mean:.3f}x and the worst "
            f"{worst:.2f}x, {where} ({perf_counter() - started:.0f} s)",
            flush=True,
        )


if __name__ == "__main__":
    # The kernels run in this process, so that their choices can be seen. It must start as the worker does.
    if not set(BRIEF_SPINNING) <= set(os.environ):
        sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]], env=BRIEF_SPINNING | os.environ))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="*", default=list(CONDITIONS))
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--busy", type=int, default=0, help="so many busy processes run beside the choosing")
    main(**vars(parser.parse_args()))
