import mistune
import numpy as np
import pytest
from pytest import approx
from scipy.stats import mstats

from perflab.results.paired import UNDECIDED, Benchmark, PairedGate, trimmed_mean
from perflab.runner.gating.alternation import MAX_PAIRS


def decided(ratio, deviation, random):
    """Invented pairs, one in ten with a process that is 30% off, until there is a verdict."""
    benchmark = Benchmark("bench", 1.05)
    while benchmark.verdict == UNDECIDED and len(benchmark.before) < MAX_PAIRS:
        luck = random.choice([1, 1.3, 1 / 1.3], p=[0.9, 0.05, 0.05])
        benchmark.before.append(1e-3)
        benchmark.after.append(1e-3 * ratio * luck * np.exp(random.normal(0, deviation)))
    return benchmark.verdict


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "ok"), (1.1, "slower")])
def test_looking_after_every_pair_still_decides_rightly(ratio, verdict):
    random = np.random.default_rng(0)
    assert [decided(ratio, 0.03, random) for _ in range(200)].count(verdict) >= 198


def test_the_interval_is_tukey_and_mclaughlins():
    ratios = [0.7, 0.98, 1.0, 1.01, 1.02, 1.03, 1.05, 1.06, 1.08, 1.6]
    expected = np.exp(mstats.trimmed_mean_ci(np.log(ratios), limits=(0.2, 0.2), alpha=0.05))
    assert trimmed_mean(ratios)[1:] == approx(tuple(expected))


def test_an_undecided_benchmark_is_never_a_pass():
    wide = Benchmark("bench_wide", 1.05, [1.0] * 4, [0.8, 1.3, 0.9, 1.1])
    steady = Benchmark("bench_steady", 1.05, [1.0] * 4, [1.0] * 4)
    gate = PairedGate.of([steady, wide], 0.05, "main")
    assert (gate.status, gate.ok, bool(gate)) == ("INCONCLUSIVE", False, False)
    assert len(gate.reasons) == 1 and gate.reasons[0].startswith("bench_wide: after 4 pairs")
    assert PairedGate.of([steady], 0.05, "main").status == "PASS"
    assert PairedGate.of([Benchmark("bench", 1.05, status="skipped")], 0.05, "main").status == "INCONCLUSIVE"


def test_names_stay_text_in_markdown():
    name = "bench_*a*_|`b` <img src=x> @all\n# [c](d)"
    benchmarks = [
        Benchmark("bench_fine", 1.05, [1.0] * 3, [1.0] * 3),
        Benchmark(name, 1.05, status="error", message=name),
    ]
    html = mistune.html(PairedGate.of(benchmarks, 0.05, "__x__").markdown)
    html = html.replace("\\|", "|")  # as GitHub does in a table, even within code
    as_text = "bench_*a*_|`b` &lt;img src=x&gt; @all # [c](d)"
    assert f"<td><code>{as_text}</code></td>" in html and f"<code>{as_text}: {as_text}</code>" in html
    assert "<code>__x__</code>" in html and html.index("<td><code>bench_*") < html.index("bench_fine")


def test_a_lower_bound_is_never_rounded_up():
    slower = Benchmark("sort", 1.05, [1.0] * 6, [11.0] * 6)
    stated = float(slower.reason.split("at least ")[1].removesuffix("x"))
    assert slower.ratio.low - 0.01 < stated <= slower.ratio.low < 11
