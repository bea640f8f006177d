import numpy as np
import pytest
from pytest import approx

import perflab
from perflab.bench.timing.statistics import interval
from perflab.results import Results, compare
from perflab.results.pooling import pooled

US = 1e-6


def test_ratios_and_cases_on_one_side_only(row):
    before = Results([row("tuned", US, n, n) for n in (1, 2, 3, 4)])
    after = Results([row("tuned", factor * US, n, n) for n, factor in ((2, 1), (3, 2), (4, 0.25), (5, 1))])
    comparison = compare(before, after)
    assert comparison.table["ratio"].tolist() == approx([1, 2, 0.25], rel=0.01)
    assert comparison.table["verdict"].tolist() == ["tie", "slower", "faster"]
    assert comparison.geometric_mean == approx(0.5 ** (1 / 3), rel=0.01)
    assert (comparison.only_before, comparison.only_after) == (["tuned, relu f32 1"], ["tuned, relu f32 5"])
    assert "The worst is tuned, relu f32 3, at 2.0x" in comparison.verdict


def test_different_machines_are_stated(row, context):
    other = context | {"machine": context["machine"] | {"cpu": "Other CPU"}}
    warmer = context | {"machine": context["machine"] | {"clock_hz": 2.9e9}}
    rows = [row("tuned", US)]
    assert "CPU: Test CPU before, Other CPU after" in compare(Results(rows, context), Results(rows, other)).verdict
    assert "differ" not in compare(Results(rows, context), Results(rows, warmer)).verdict


def test_the_gate_sees_through_the_luck_of_allocations(row):
    def run(slowed=1.0):
        return Results([row("tuned", US * (1 if n else slowed), n, n, luck=0.01) for n in range(20)])

    assert sum(compare(run(), run()).gate("5%").ok for _ in range(40)) >= 38
    assert sum(not compare(run(), run(1.2)).gate("5%").ok for _ in range(40)) >= 38


def slowed(made, rounds, factor):
    samples = np.array(made.samples)
    samples[rounds] *= factor
    made.samples = samples.tolist()
    made.seconds, made.seconds_low, made.seconds_high = interval(made.samples, made.allocations)
    return Results([made])


def test_a_busy_spell_during_most_rounds_is_neither_a_change_nor_a_pass(row):
    quiet, disturbed = Results([row("tuned", US)]), slowed(row("tuned", US), slice(0, 12), 1.3)
    assert compare(quiet, disturbed).table["verdict"].tolist() == ["unclear"]
    assert compare(disturbed, quiet).table["verdict"].tolist() == ["unclear"]
    assert compare(quiet, disturbed).gate().status == "INCONCLUSIVE"
    assert compare(quiet, disturbed).table["seconds_after"].tolist() == disturbed.table["seconds"].tolist()


def test_a_change_that_slows_only_some_calls_is_seen(row):
    before = Results([row("tuned", US)])
    steadily = compare(before, slowed(row("tuned", US), slice(0, None, 4), 5))
    assert steadily.table.loc[0, ["ratio", "mean_ratio"]].tolist() == approx([1, 2], rel=0.01)
    assert steadily.gate().status == "FAIL" and "only some calls are slower" in steadily.verdict
    once = compare(before, slowed(row("tuned", US), [7], 21))
    assert once.gate().status == "INCONCLUSIVE" and "tuned, relu f32 1000 is slower; it shows 2.0x" in once.verdict


def test_the_kernel_that_changed_is_named_first(row):
    def run(factor):
        return Results(row(name, US * (factor if name == "c" else 1), n, n) for n in (1, 2) for name in "abc")

    assert compare(run(1), run(3.4)).verdict.startswith("Slower: c takes 3.4x the time in 2 cases.")
    assert compare(run(2), run(1)).verdict.startswith("Faster: c takes 0.50x the time in 2 cases.")
    assert compare(run(1), run(3.4)).ranked["kernel"].tolist()[:2] == ["c", "c"]


def test_a_kernel_that_became_too_slow_to_run_is_a_regression():
    def in_python(x, out):
        for _ in range(30):
            out[:] = [max(value, 0) for value in x.tolist()]

    cases = perflab.sweep("relu", dtype="f32", shape=1_000_000)
    before, after = (
        perflab.run(cases, {"mine": kernel}, timeout=2, isolate=False, progress=False)
        for kernel in ("numpy", in_python)
    )
    assert after.table["status"].tolist() == ["skipped"]
    assert compare(before, after).gate().status == "FAIL" and "too slow to run" in compare(before, after).verdict


@pytest.mark.parametrize(
    ("setting", "old", "new"),
    [("dtype", "f32", "qs8"), ("layout", "nn", "nt"), ("threads", 1, 2), ("cache", "hot", "cold")],
)
def test_runs_that_differ_in_one_setting_are_paired_by_the_rest(row, setting, old, new):
    def run(value, factor):
        fields = {"operator": "gemm", "params": {"a_quant": (0.5, 1)} if value == "qs8" else {}, setting: value}
        rows = [row(kernel, factor * n * US, n, n, **fields) for n in (1, 2) for kernel in ("tuned", "numpy")]
        for each in rows:
            each.name = " ".join(filter(None, ["gemm", each.dtype, each.layout, str(each.shape[0])]))
        return Results(rows)

    comparison = compare(run(old, 1), run(new, 0.5))
    assert comparison.table["ratio"].tolist() == approx([0.5] * 4, rel=0.01)
    assert set(comparison.table["verdict"]) == {"faster"} and not comparison.only_before + comparison.only_after
    assert comparison.verdict.startswith(f"With the change of {setting} {old} to {new}, times are 0.50x")


def test_runs_that_differ_in_two_settings_are_not_paired(row):
    before = Results([row("tuned", US, params={"window": 2})])
    assert compare(before, Results([row("tuned", US, dtype="f16", params={"window": 3})])).table.empty
    assert compare(before, Results([row("tuned", US, dtype="f16", threads=2, params={"window": 2})])).table.empty


def test_unchanged_peers_show_what_the_machine_did(row, context):
    def gate(ours, theirs, **changes):
        before = Results([row("tuned", US), row("numpy", US)], context)
        return compare(before, Results([row("tuned", ours * US), row("numpy", theirs * US)], context | changes)).gate()

    assert gate(1.03, 1.03).ok and gate(1, 1.1).ok
    assert gate(1.3, 1.3).status == gate(1, 0.7).status == "INCONCLUSIVE"
    assert gate(1.3, 1).status == gate(2, 1.3).status == "FAIL"
    assert not gate(1, 1.3, versions={"numpy": "3"}).ok
    assert not compare(Results([row("numpy", US)]), Results([row("numpy", 1.3 * US)])).gate().ok


def test_a_case_beyond_the_cores_own_cache_needs_a_larger_change(row, context):
    def run(factor):
        return Results([row("tuned", factor * US, n, n) for n in (1000, 1_000_000)], context)

    assert compare(run(1), run(1.12)).table["verdict"].tolist() == ["slower", "unclear"]


def test_a_crowded_core_is_no_slow_down(row):
    comparison = compare(Results([row("tuned", US, slowdown=1.0)]), Results([row("tuned", 1.3 * US, slowdown=1.3)]))
    assert comparison.gate().status == "INCONCLUSIVE" and "unsteady" in comparison.verdict


def test_pooled_runs_outlast_a_busy_one_and_keep_a_failure(row):
    runs = [Results([row("tuned", factor * US), row("mine", US)]) for factor in (1.5, 1, 1)]
    runs[1].rows[1].status = "wrong"
    tuned, mine = pooled(runs).rows
    assert len(tuned.samples) == 60 and len(set(tuned.allocations)) == 15 and mine.status == "wrong"
    assert compare(runs[2], Results([tuned])).table["ratio"].tolist() == approx([1], rel=0.01)
    assert compare(Results(runs[2].rows[:1]), Results([tuned])).gate().ok


def test_the_gate_is_corrected_for_the_number_of_cases(row):
    def run(factor, cases):
        return Results([row("tuned", US * (1 if n else factor), n, n, noise=0) for n in range(cases)])

    assert compare(run(1, 1), run(1.09, 1)).gate(0.05).status == "FAIL"
    assert compare(run(1, 200), run(1.09, 200)).gate(0.05).status == "INCONCLUSIVE"


def test_the_gate_does_not_pass_what_it_cannot_judge(row):
    before, once = Results([row("tuned", US)]), row("tuned", US)
    once.samples, once.allocations, once.seconds_low = [US], [], np.nan
    for after, reason in [
        (Results([row("tuned", status="wrong")]), "tuned, relu f32 1000: wrong"),
        (Results([row("other", US)]), "no case was timed in both"),
        (Results([once]), "without repetitions"),
        (Results(before.rows, {"stopped": True}), "stopped"),
    ]:
        assert reason in compare(before, after).gate().reasons[0]
    two = Results([*before.rows, row("tuned", US, 1, 5)])
    skipped = Results([*before.rows, row("tuned", None, 1, 5, status="skipped", message="no such layout")])
    assert compare(two, before).gate().status == compare(two, skipped).gate().status == "INCONCLUSIVE"
    assert compare(before, two).gate().ok


@pytest.mark.parametrize("threshold", ["5", "-5%", "five", "nan"])
def test_an_unclear_threshold_is_refused(threshold):
    with pytest.raises(ValueError, match="such as 5%"):
        compare(Results([]), Results([])).gate(threshold)


@pytest.mark.parametrize(
    ("change", "words"), [({"fresh": True}, "fresh data"), ({"mean_seconds": 9 * US}, "far slower")]
)
def test_rows_that_were_not_timed_alike_are_in_doubt(row, change, words):
    gate = compare(Results([row("tuned", US)]), Results([row("tuned", US, **change)])).gate("5%")
    assert not gate.failures and words in gate.doubts[0]


def test_pooling_keeps_slow_calls_that_a_later_run_found(row):
    runs = [Results([row("tuned", US)]), Results([row("tuned", US, mean_seconds=9 * US)])]
    assert pooled(runs).rows[0].mean_seconds == 9 * US
