"""The figures of docs/performance.md and of the README, as Markdown in the order of those pages.

Run `python -m tests.benchmarks.kernels [SECTION ...]` on an idle machine.
"""

import argparse
import os
import subprocess
import sys
import timeit
from dataclasses import replace
from time import perf_counter

import numpy as np
import pandas as pd
from scipy.stats import gmean

import perflab
from perflab.cases import workload
from perflab.checks.race_checker import Unchecked
from perflab.operators import OPERATORS
from perflab.results import words
from tests.benchmarks.bare_loops import bare_copy, bare_peak, bare_read, bare_sum

PEERS = {"numpy": "NumPy", "torch": "PyTorch", "onnxruntime": "ONNX Runtime", "litert": "LiteRT"}
LOSS = 0.85
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c,+bmi,+bmi2",
    "OPENBLAS_CORETYPE": "Haswell",
}
headlines = {}  # the README's rows, from the sections that have run


def run(cases, kernels, budget, **options):
    results = perflab.run(cases, kernels, budget=budget, progress=False, **options)
    results.raise_for_failures()
    return results


def duration(seconds):
    return words.duration(seconds).replace(" us", " \u00b5s")


def line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names):
    print()
    line(*names)
    line(*["---"] * len(names))


def ratio(row):
    return f"{row.speedup:.2f}x" if row.speedup > 0 else "no claim"


def unchecked(cases):
    """Bare loops are yardsticks: they move or multiply as much as the operator, and compute nothing of use."""
    operator = replace(cases[0].operator, checker=Unchecked, kernels=(), sharper=None, magnitude=None)
    return [replace(case, operator=operator) for case in cases]


def tuned(name, threads=None):
    def prepare(case, inputs, out):
        kernel = next(each for each in OPERATORS[name].kernels if each.name == "tuned")
        return kernel.prepare(replace(case, threads=threads or case.threads), inputs, out)

    return perflab.Kernel("tuned", prepare)


def share_of_bare(name, cases, yardsticks):
    table = run(unchecked(cases), {"tuned": tuned(name), **yardsticks}, 0.3).table
    seconds = table.pivot(index="point", columns="kernel", values="seconds")
    return [f"{share:.0%}" for share in seconds.drop(columns="tuned").min(axis=1) / seconds["tuned"]]


def against_peers(title, cases, bare=None, read=None):
    results = run(cases, ["tuned", "auto", *PEERS], 0.3)
    rows = results.table.set_index(["point", "kernel"])
    for number, row in enumerate(results.ratios().query("kernel == 'tuned'").itertuples()):
        point = rows.loc[row.point]
        stand_in = point.stand_in[row.baseline]
        line(
            f"{title} {row.dtype}, {row.shape}",
            duration(point.seconds["tuned"]),
            PEERS[row.baseline] + (f" ({stand_in})" if stand_in else ""),
            ratio(row),
            f"{point.seconds['auto'] / point.seconds['tuned']:.2f}x",
            *(shares[number] if shares else "" for shares in (bare, read)),
        )


def machine(options):
    found = perflab.machine(refresh=True)
    context = run(perflab.sweep("relu", "f32", shape=1000), list(PEERS), 0.001).context
    print(f"\n{found}\n\nIt reads {found.bandwidth(found.caches['L2'] / 2) / 1e9:.0f} GB/s from L2", end=" ")
    print(f"and {found.bandwidth(np.inf) / 1e9:.0f} GB/s from memory, and converts", end=" ")
    print(f"{found.peak('f16') / 1e9:.0f} billion f16 values a second.\n{context['versions']}, {context['blas']}")


def sources(options):
    header("Work", "`tuned`", "Fastest peer", "Ratio", "Against `auto`", "Of the bare loop", "Of a bare read")
    pooling, relu = (list(workload(name).cases) for name in ("global-average-pooling", "relu"))
    loops = ({"bare": perflab.Kernel("", loop)} for loop in (bare_sum, bare_read))
    shares = [share_of_bare("global_average_pool", pooling, loop) for loop in loops]
    against_peers("Global average pool", pooling, *shares)
    against_peers("Sum pool", "sum-pooling")
    # As a peer, it does not make the others be called from Python too.
    memcpy = replace(perflab.Kernel.of(lambda x, out: np.copyto(out, x)), peer=True)
    copies = {"copy": bare_copy(False), "stream": bare_copy(True), "memcpy": memcpy}
    against_peers("ReLU", relu, share_of_bare("relu", relu, copies))


def networks(options):
    plain, padded, packed = (
        run(name, ["tuned", *PEERS], 0.05) for name in ("googlenet", "googlenet-padded", "googlenet-qs8")
    )
    header("Work", "`tuned`", "Fastest peer", "Ratio")

    def show(label, results, operator):
        (row,) = results.passes.query(f"kernel == 'tuned' and operator == '{operator}'").itertuples()
        line(label, duration(row.seconds), PEERS[row.baseline], ratio(row) + " (noisy)" * row.noisy)
        return row

    f32 = show("f32, packing included", plain, "gemm")
    show("The same, padded", padded, "gemm")
    bnnm = show("`bnnm`, packing included", plain, "bnnm")
    unsigned = plain.passes.query("operator == 'bnnm' and kernel in ('onnxruntime', 'litert')")
    net_seconds = unsigned.set_index("kernel").eval("seconds - call_seconds")
    name = PEERS[net_seconds.idxmin()]
    line("", "", f"{name}, the fastest uint8 x uint8", f"{net_seconds.min() / bnnm.seconds:.2f}x")
    show("The same, padded", padded, "bnnm")
    qs8 = show("qs8, packed weights", packed, "gemm")

    layers = plain.table.query("kernel == 'tuned' and operator == 'gemm'")
    at_peak = layers.ops / perflab.machine().peak("f32")
    peak_share = at_peak.sum() / layers.seconds.sum()
    gaps = layers.seconds - at_peak
    vectors = gaps[["1" in shape.split("x")[:2] for shape in layers["shape"]]]
    print(f"\nThe f32 pass runs at {peak_share:.0%} of the peak.", end=" ")
    print(f"The {len(vectors)} matrix-vector products make {vectors.sum() / gaps.sum():.0%} of the gap.")
    headlines["GoogLeNet's matrix products in f32"] = f"{ratio(f32)}, at {peak_share:.0%} of the core's peak"
    headlines["The same in 8 bits: `bnnm`; int8 with packed weights"] = f"{ratio(bnnm)}; {ratio(qs8)}"


def threads(options):
    header(f"Two threads, {options.trials} runs", "Gain over one", "Share of what the bare peak gains")
    network = workload("googlenet")
    for label, name in {"f32": "gemm", "`bnnm`": "bnnm"}.items():
        cases = unchecked([case for case in network.cases if case.operator.name == name])
        kernels = {"one": tuned(name, 1), "two": tuned(name, 2), "peak one": bare_peak(1), "peak two": bare_peak(2)}
        seconds = pd.DataFrame(  # where the host puts two virtual cores changes from second to second
            run(replace(network, cases=cases), kernels, 0.03, threads=2).passes.set_index("kernel").seconds
            for _ in range(options.trials)
        )
        gains = seconds["one"] / seconds["two"]
        shares = gains / (seconds["peak one"] / seconds["peak two"])
        spread = f"{shares.median():.0%} ({shares.min():.0%} to {shares.max():.0%})"
        line(label, f"{gains.min():.2f}x to {gains.max():.2f}x", spread)


def kind(row):
    if row.operator in ("gemm", "bnnm"):
        return "f32 `gemm`" if row["dtype"] == "f32" else "Other products"
    return "ReLU" if row.operator == "relu" else "Pooling"


def survey(options):
    draws = [run("survey", None, 0.03, seed=seed).ratios().assign(seed=seed) for seed in options.seeds]
    ratios = pd.concat(draws, ignore_index=True).query("kernel == 'tuned'")
    claimed = ratios.dropna(subset="speedup")
    groups = dict(list(claimed.groupby(claimed.apply(kind, axis=1))))
    print(f"\nEach draw has {len(ratios) // len(draws)} cases. In these {len(draws)}, {len(claimed)} have a ratio.")
    header("Cases", "Number", "Geometric mean of each draw", "Under 1x", f"Under {LOSS}x", "Worst")
    for label in ("ReLU", "Pooling", "f32 `gemm`", "Other products"):
        speedups = groups[label].speedup
        means = ", ".join(f"{gmean(draw):.2f}x" for _, draw in speedups.groupby(groups[label].seed))
        line(label, len(speedups), means, (speedups < 1).sum(), (speedups < LOSS).sum(), f"{speedups.min():.2f}x")
    print(f"\n{(claimed.speedup < LOSS).mean():.1%} are under {LOSS}x. The worst:")
    header("Case", "Fastest peer", "Ratio")
    for row in claimed.nsmallest(30, "speedup").itertuples():
        line(row.case, PEERS[row.baseline], ratio(row))
    for label in ("Pooling", "f32 `gemm`", "ReLU"):
        headlines[f"{label}, on random shapes (geometric mean)"] = f"{gmean(groups[label].speedup):.2f}x"
    headlines[f"Random shapes under {LOSS}x"] = f"{(claimed.speedup < LOSS).mean():.1%}"


def losses(options):
    """The page's examples of each kind of loss, timed alone."""
    aligned = [
        *perflab.sweep("gemm", "qs8", "nt", (1, 2481, 80), weights="packed"),
        *perflab.sweep("gemm", "qs8", "nt", (842, 24, 512)),
        *perflab.sweep("gemm", "f32", "nt", (16, 67, 512)),
        *perflab.sweep("average_pool", "f32", "nhwc", (50, 7, 7, 32), window=7),
    ]
    misaligned = [
        *perflab.sweep("gemm", "qs8", "tt", (17, 33, 1767)),
        *perflab.sweep("average_pool", "f32", "nhwc", (1, 19, 19, 128), window=3, stride=2),
        *perflab.sweep("global_average_pool", "f32", "nhwc", (3, 1024, 1024, 1)),
    ]
    cases = [*aligned, *(replace(case, misalign=4) for case in misaligned)]
    header("Example", "Fastest peer", "Ratio")
    for row in run(cases, ["tuned", *PEERS], 0.3).ratios().query("kernel == 'tuned'").itertuples():
        line(row.case, PEERS[row.baseline], ratio(row))


def calls(options):
    image, square = np.ones((1, 2, 2, 4), np.float32), np.ones((2, 2), np.float32)
    header("Repeated call with `out=`", "Time")
    for label, function, args in [
        ("relu", perflab.relu, (image,)),
        ("relu of a view", perflab.relu, (image[:],)),
        ("global_average_pool", perflab.global_average_pool, (image,)),
        ("sum_pool", perflab.sum_pool, (image, 2)),
        ("sum_pool with a list", perflab.sum_pool, (image, [2, 2])),
        ("gemm", perflab.gemm, (square, square.copy())),
        ("bnnm", perflab.bnnm, (square.astype(np.uint8), square.astype(np.uint8))),
        ("numpy.matmul", np.matmul, (square, square)),
    ]:
        names = {"f": function, "out": function(*args), **dict(zip("ab", args, strict=False))}
        statement = f"f({', '.join('ab'[: len(args)])}, out=out)"
        line(label, duration(np.median(timeit.repeat(statement, globals=names, number=2000, repeat=51)) / 2000))
    rows = iter([np.ones((m, 2), np.float32) for m in range(3, 54)])
    first_calls = timeit.repeat(lambda: perflab.gemm(next(rows), square), number=1, repeat=51)
    line("gemm, the first call with a new shape", duration(np.median(first_calls)))


def starting(options):
    def seconds(*arguments):
        command = [sys.executable, *arguments]
        waits = timeit.repeat(lambda: subprocess.check_output(command), number=1, repeat=options.trials + 1)
        return f"{np.median(waits[1:]):.2f} s"  # the first may compile

    header("Wait, with kernels cached", "Time")
    line(
        "`import perflab`; `perflab --help`", f"{seconds('-c', 'import perflab')}; {seconds('-m', 'perflab', '--help')}"
    )
    first_call = "import numpy, perflab; perflab.relu(numpy.ones(8, 'f4'))"
    line("A new process, to its first `perflab.relu`", seconds("-c", first_call))


def avx2(options):
    code = """if True:
        import perflab
        passes = perflab.run("googlenet", ["tuned", "numpy"], filter="gemm", progress=False).passes
        print(passes.set_index("kernel").speedup["tuned"])"""
    speedup = float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | AVX2))
    print(f"\nCompiled for AVX2, f32 GoogLeNet is {speedup:.2f}x OpenBLAS's Haswell kernel.")


def main():
    sections = {
        each.__name__: each for each in (machine, sources, networks, threads, survey, losses, calls, starting, avx2)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(sections)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[85, 86], help="of the survey's draws")
    parser.add_argument("--trials", type=int, default=5, help="for the threads and for starting")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no such section: {', '.join(unknown)}")
    if {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
        parser.error("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE, which keep NumPy from its best kernels")
    for name in options.sections or sections:
        started = perf_counter()
        sections[name](options)
        print(f"[{name} took {perf_counter() - started:.0f} s]", file=sys.stderr, flush=True)
    if headlines:
        header("For the README", "Against the fastest peer")
        for cells in headlines.items():
            line(*cells)


if __name__ == "__main__":
    main()
