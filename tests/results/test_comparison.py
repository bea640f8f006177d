import pytest
from pytest import approx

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


def test_a_busy_neighbour_during_most_rounds_is_no_slow_down(row):
    disturbed = row("tuned", 1.3 * US)
    disturbed.samples[::4] = row("tuned", US).samples[::4]
    assert compare(Results([row("tuned", US)]), Results([disturbed])).table["verdict"].tolist() == ["tie"]


def test_unchanged_peers_show_what_the_machine_did(row, context):
    def gate(ours, theirs, **changes):
        before = Results([row("tuned", US), row("numpy", US)], context)
        return compare(before, Results([row("tuned", ours * US), row("numpy", theirs * US)], context | changes)).gate()

    assert gate(1.3, 1.3).ok and gate(1, 1.3).ok and gate(1, 0.7).ok
    assert not gate(1.3, 1).ok and not gate(1.6, 1.3).ok
    assert not gate(1, 1.3, versions={"numpy": "3"}).ok
    assert not compare(Results([row("numpy", US)]), Results([row("numpy", 1.3 * US)])).gate().ok


def test_a_crowded_core_is_no_slow_down(row):
    comparison = compare(Results([row("tuned", US, slowdown=1.0)]), Results([row("tuned", 1.3 * US, slowdown=1.3)]))
    assert comparison.gate().ok and "unsteady" in comparison.verdict


def test_pooled_runs_outlast_a_busy_one_and_keep_a_failure(row):
    runs = [Results([row("tuned", factor * US), row("mine", US)]) for factor in (1.5, 1, 1)]
    runs[1].rows[1].status = "wrong"
    tuned, mine = pooled(runs).rows
    assert len(tuned.samples) == 60 and len(set(tuned.allocations)) == 15 and mine.status == "wrong"
    assert compare(runs[2], Results([tuned])).table["verdict"].tolist() == ["tie"]


def test_the_gate_is_corrected_for_the_number_of_cases(row):
    def run(factor, cases):
        return Results([row("tuned", US * (1 if n else factor), n, n, noise=0) for n in range(cases)])

    assert not compare(run(1, 1), run(1.09, 1)).gate(0.05).ok
    assert compare(run(1, 200), run(1.09, 200)).gate(0.05).ok


def test_the_gate_does_not_pass_what_it_cannot_judge(row):
    before, once = Results([row("tuned", US)]), row("tuned", US)
    once.samples, once.allocations = [US], []
    for after, reason in [
        (Results([row("tuned", status="wrong")]), "tuned, relu f32 1000: wrong"),
        (Results([row("other", US)]), "no case was timed in both"),
        (Results([once]), "without repetitions"),
        (Results(before.rows, {"stopped": True}), "stopped"),
    ]:
        assert reason in compare(before, after).gate().reasons[0]


@pytest.mark.parametrize("threshold", ["5", "-5%", "five", "nan"])
def test_an_unclear_threshold_is_refused(threshold):
    with pytest.raises(ValueError, match="such as 5%"):
        compare(Results([]), Results([])).gate(threshold)
