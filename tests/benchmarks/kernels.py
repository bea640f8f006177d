"""The tables of docs/performance.md: `python -m tests.benchmarks.kernels [SECTION ...]`, on an idle machine."""

import sys
import timeit
from dataclasses import replace

import numpy as np

import perflab
from perflab import simd
from perflab.cases import workload
from perflab.measure.correctness.agreement import Unchecked
from perflab.measure.hardware import probes
from perflab.operators import OPERATORS
from perflab.results.words import duration
from perflab.simd.compiled import specialise

PEERS = ["numpy", "torch", "onnxruntime", "litert"]
LANES = simd.lanes(np.float32, 4)


def run(cases, kernels, **options):
    results = perflab.run(cases, kernels, **{"budget": 0.3, "progress": False, **options})
    results.raise_for_failures()
    return results


def unchecked(cases):
    """Bare loops are yardsticks: they move or multiply as much as the operator, and compute nothing of use."""
    operator = replace(cases[0].operator, checker=Unchecked, kernels=(), sharper=None, magnitude=None)
    return [replace(case, operator=operator) for case in cases]


def tuned(name, threads=None):
    def prepare(case, inputs, out):
        kernel = next(each for each in OPERATORS[name].kernels if each.name == "tuned")
        return kernel.prepare(replace(case, threads=threads or case.threads), inputs, out)

    return perflab.Kernel("tuned", prepare)


def read(x, sink):
    total = simd.splat(np.int32(0), LANES)
    for i in range(0, x.size // 4 - LANES + 1, LANES):
        total += simd.bitcast(simd.load(x, 4 * i, simd.lanes(x, 4)), np.int32)
    simd.store(sink, 0, simd.bitcast(total, sink))


def convert(x, sink):
    total = simd.splat(np.float32(0), LANES)
    for i in range(0, x.size // 2 - LANES + 1, LANES):
        total = simd.fma(simd.from_half(simd.bitcast(simd.load(x, 2 * i, simd.lanes(x, 2)), np.uint16)), sink[0], total)
    simd.store(sink, LANES, total)


def widen(x, sink):
    total = simd.splat(np.int16(0), simd.lanes(x, 2))
    for i in range(0, x.size - simd.lanes(x, 2) + 1, simd.lanes(x, 2)):
        total += simd.convert(simd.bitcast(simd.load(x, i, simd.lanes(x, 2)), np.int8), np.int16)
    simd.store(sink, 0, simd.bitcast(total, sink))


def bare_read(case, inputs, out):
    return specialise(read, inputs[0].reshape(-1).view(np.uint8), np.ones(2 * LANES, np.float32))


def bare_sum(case, inputs, out):
    loop = {"f32": read, "f16": convert}.get(case.dtype, widen)
    return specialise(loop, inputs[0].reshape(-1).view(np.uint8), np.ones(2 * LANES, np.float32))


def copy(x, out, streams):
    for start in range(0, x.size, LANES):
        i = min(start, x.size - LANES)
        value = simd.load(x, i, LANES) + 1  # or LLVM calls memcpy, which is the other yardstick
        if streams:
            simd.stream(out, i, value)
        else:
            simd.store(out, i, value)
    if streams:
        simd.fence()


def bare_copy(streams):
    return perflab.Kernel("", lambda case, inputs, out: specialise(copy, inputs[0].view("i4"), out.view("i4"), streams))


def share_of_bare(name, cases, yardsticks):
    table = run(unchecked(cases), {"tuned": tuned(name), **yardsticks}).table
    seconds = table.pivot(index="point", columns="kernel", values="seconds")
    return (seconds.drop(columns="tuned").min(axis=1) / seconds["tuned"]).tolist()


def against_peers(cases, *shares):
    results = run(cases, ["tuned", "auto", *PEERS])
    ratios = results.ratios().query("kernel == 'tuned'")
    times = results.table.pivot(index="point", columns="kernel", values="seconds")
    for number, row in enumerate(ratios.itertuples()):
        ours = times.loc[row.point]
        ratio = "no claim" if row.verdict == "no claim" else f"{row.speedup:.2f}x"
        columns = [f"{row.operator} {row.dtype} {row.shape}", duration(ours["tuned"]), row.baseline, ratio]
        columns += [f"{ours['auto'] / ours['tuned']:.2f}x", *(f"{each[number]:.0%}" for each in shares)]
        print("|", " | ".join(columns), "|", flush=True)


def sources():
    print("| Work | `tuned` | Fastest peer | Ratio | Against `auto` | Of the bare loop | Of a bare read |")
    pooling, relu = (list(workload(name).cases) for name in ("global-average-pooling", "relu"))
    loops = ({"bare": perflab.Kernel("", loop)} for loop in (bare_sum, bare_read))
    against_peers(pooling, *(share_of_bare("global_average_pool", pooling, loop) for loop in loops))
    against_peers("sum-pooling")
    copies = {"copy": bare_copy(False), "stream": bare_copy(True), "memcpy": lambda x, out: np.copyto(out, x)}
    against_peers(relu, share_of_bare("relu", relu, copies))


def networks():
    for name in ("googlenet", "googlenet-padded", "googlenet-qs8"):
        passes = run(name, ["tuned", *PEERS], budget=0.05).passes.dropna(subset="seconds")
        columns = ["operator", "kernel", "seconds", "call_seconds", "limit_fraction", "speedup", "noisy"]
        print(name, passes[columns].to_string(), sep="\n", flush=True)


def bare_peak(threads):
    def prepare(case, inputs, out):
        lanes = probes.DOT_LANES if case.cost.arithmetic == "int8" else probes.LANES
        steps = case.cost.ops // (2 * lanes * probes.CHAINS * threads)
        return specialise(probes._multiply, simd.team(threads), lanes > probes.LANES, steps, np.zeros(1024, np.int32))

    return perflab.Kernel("", prepare)


def threads():
    network = workload("googlenet")
    for name in ("gemm", "bnnm"):
        cases = unchecked([case for case in network.cases if case.operator.name == name])
        kernels = {"one": tuned(name, 1), "two": tuned(name, 2), "peak one": bare_peak(1), "peak two": bare_peak(2)}
        for _ in range(5):  # where the host puts two virtual cores changes from second to second
            results = run(replace(network, cases=cases), kernels, threads=2, budget=0.03)
            seconds = results.passes.set_index("kernel").seconds
            gain, peak_gain = seconds["one"] / seconds["two"], seconds["peak one"] / seconds["peak two"]
            print(f"{name}: two threads gain {gain:.2f}x, the bare peak {peak_gain:.2f}x: {gain / peak_gain:.0%}")


def survey(seed):
    ratios = run("survey", None, seed=seed, budget=0.03).ratios().query("kernel == 'tuned'")
    claimed = ratios.dropna(subset="speedup")
    products = claimed.operator.isin(["gemm", "bnnm"])
    groups = {"relu": claimed.operator == "relu", "pooling": ~products & (claimed.operator != "relu")}
    groups |= {"relu and pooling": ~products, "f32 gemm": products & (claimed.dtype == "f32")}
    groups |= {"other products": products & (claimed.dtype != "f32")}
    print(f"seed {seed}: {len(claimed)} of {len(ratios)} cases have a ratio")
    for label, chosen in groups.items():
        speedups = claimed.speedup[chosen]
        mean = np.exp(np.log(speedups).mean())
        counts = f"{(speedups < 1).sum()} | {(speedups < 0.85).sum()}"
        print(f"| {label} | {len(speedups)} | {mean:.2f}x | {counts} | {speedups.min():.2f}x |")
    print(claimed.nsmallest(30, "speedup")[["case", "baseline", "speedup"]].to_string(), flush=True)


def calls():
    image, square = np.ones((1, 2, 2, 4), np.float32), np.ones((2, 2), np.float32)
    for function, args in {
        perflab.relu: (image,),
        perflab.global_average_pool: (image,),
        perflab.sum_pool: (image, 2),
        perflab.gemm: (square, square.copy()),
        perflab.bnnm: (square.astype(np.uint8), square.astype(np.uint8)),
        np.matmul: (square, square),
    }.items():
        names = {"f": function, "out": function(*args), **dict(zip("ab", args, strict=False))}
        statement = f"f({', '.join('ab'[: len(args)])}, out=out)"
        print(
            function.__name__,
            duration(np.median(timeit.repeat(statement, globals=names, number=2000, repeat=51)) / 2000),
        )


if __name__ == "__main__":
    for section in sys.argv[1:] or ["sources", "networks", "threads", "calls", "survey=1"]:
        name, _, argument = section.partition("=")
        globals()[name](*[int(argument)] if argument else [])
