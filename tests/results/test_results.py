import pytest
from pytest import approx

from perflab.results import Results
from perflab.views.display import results_table
from perflab.views.terminal import results_text

US = 1e-6


def test_the_table_has_rates_only_for_timed_rows(row):
    table = Results([row("tuned", US, limit_seconds=US / 2), row("mine", status="wrong", message="at 3")]).table
    assert table.loc[0, ["bytes_per_second", "items_per_second", "limit_fraction"]].tolist() == approx(
        [8e9, 1e9, 0.5], rel=0.01
    )
    assert table.loc[1, ["seconds", "bytes_per_second", "ops_per_second", "limit_fraction"]].isna().all()
    assert table["n"].tolist() == [1000, 1000]


def test_no_rows_is_still_a_result():
    results = Results([], {"stopped": True})
    assert results.table.empty and results.passes.empty and results.ratios().empty and "seconds" in results.table
    assert results.verdict == "Nothing was timed. The run was stopped before its end."


def test_a_ratio_is_against_the_peer_that_is_fastest_net_of_its_empty_call(row):
    rows = [
        row("tuned", US, call_seconds=US / 4),
        row("numpy", 4 * US, call_seconds=0.1 * US),
        row("torch", 5 * US, call_seconds=2 * US),
    ]
    ratios = Results(rows).ratios()
    assert ratios.loc[0, ["baseline", "verdict"]].tolist() == ["torch", "faster"]
    assert ratios.loc[0, "speedup"] == approx(3, rel=0.01)
    assert Results(rows).ratios("numpy").loc[0, "speedup"] == approx(3.9, rel=0.01)
    with pytest.raises(ValueError, match="'blas'; choose from tuned, numpy, torch"):
        Results(rows).ratios("blas")


def test_no_claim_where_the_empty_call_is_over_half_the_time(row):
    results = Results([row("tuned", US), row("numpy", 4 * US, call_seconds=2.1 * US)])
    assert results.ratios().loc[0, "verdict"] == "no claim" and results.ratios()["speedup"].isna()[0]
    assert "no ratio is claimed against numpy" in results.verdict


def test_a_peer_that_is_mostly_call_is_ranked_by_the_same_net_time_as_the_others(row):
    def baseline(net):
        rows = [row("tuned", US), row("numpy", 2 * US, call_seconds=0), row("torch", 9 * US + net, call_seconds=9 * US)]
        return Results(rows).ratios().loc[0, ["baseline", "verdict"]].tolist()

    assert (baseline(3 * US), baseline(US)) == (["numpy", "faster"], ["torch", "no claim"])


def test_a_ratio_is_that_of_the_two_times_and_its_interval_spans_what_the_rounds_say(row):
    quick, slow = row("quick", US), row("slow", 4 * US)
    quick.samples[:6] = [3 * US] * 6  # a bad spell, in the only rounds that the slow one ran
    slow.samples = slow.samples[:6]
    found = Results([slow, quick]).ratios().loc[1]
    assert found.speedup == slow.seconds / quick.seconds
    assert found.speedup_low < 4 / 3 < found.speedup <= found.speedup_high


def test_ratios_are_paired(row):
    ours, theirs = row("tuned", US, noise=0.3), row("numpy", US)
    theirs.samples = [1.05 * sample for sample in ours.samples]
    assert Results([ours, theirs]).ratios().loc[0, "verdict"] == "faster"


def network(row, **changes):
    layers = {"conv1": (1, {"ops": 1000, "useful_ops": 500}), "conv2": (3, {"ops": 1000, "count": 2})}
    return [
        row(
            kernel,
            None if kernel in changes and name == "conv2" else factor * time * US,
            point,
            name=name,
            network="net",
            **fields,
            **(changes.get(kernel, {}) if name == "conv2" else {}),
        )
        for point, (name, (time, fields)) in enumerate(layers.items())
        for kernel, factor in (("tuned", 1), ("numpy", 2))
    ]


def test_layers_add_up_to_the_pass(row):
    results = Results(network(row))
    tuned = results.passes.iloc[0]
    assert tuned["seconds"] == approx(results.rows[0].seconds + 2 * results.rows[2].seconds)
    assert tuned["seconds_low"] < tuned["seconds"] < tuned["seconds_high"]
    assert (tuned["layers"], tuned["ops"], tuned["useful_ops"]) == (2, 3000, 2500)
    assert results.verdict == (
        "One pass of net (relu f32, 2 layers) takes tuned 7.00 us: 2.0x as fast as numpy; 83% of its work is useful."
        " Its slowest layer, conv2, takes 86% of that."
    )


@pytest.mark.parametrize(("name", "adds_up"), [("pool1", True), ("conv1", False)])
def test_the_passes_of_different_layers_add_up(row, name, adds_up):
    pooling = row("tuned", 3 * US, 2, noise=0, name=name, network="net", operator="max_pool")
    verdict = Results([*network(row), pooling]).verdict
    assert verdict.startswith("The passes of net, 3 layers in all, add up to 10.0 us for tuned.") == adds_up


@pytest.mark.parametrize("status", ["wrong", "skipped"])
def test_a_pass_that_lacks_a_layer_has_no_time(row, status):
    passes = Results(network(row, tuned={"status": status, "message": "why"})).passes
    assert passes.loc[0, ["status", "message"]].tolist() == [status, "conv2: why"]
    assert passes["seconds"].isna().tolist() == [True, False]


def test_verdict_of_one_case(row):
    rows = [row("auto", 1.5 * US), row("tuned", US, limit_seconds=0.88 * US, bound="L2"), row("numpy", 3.1 * US)]
    assert (
        Results(rows).verdict
        == "tuned takes 1.00 us: 3.1x as fast as numpy, at 88% of L2 bandwidth. Beside tuned, auto takes 1.50x as long."
    )


def test_verdict_of_a_survey_names_the_worst_case(row):
    rows = []
    for point, (peer, factor) in enumerate([("numpy", 8), ("torch", 0.5), ("numpy", 16)]):
        rows += [row("tuned", US, point, 10 + point, noise=0), row(peer, factor * US, point, 10 + point, noise=0)]
    assert Results(rows).verdict == (
        "tuned is 4.0x as fast as the fastest peer (geometric mean of 3 cases, slower in 1):"
        " at best 16x (12), at worst 0.50x (11)."
    )


def test_verdict_of_dtypes_side_by_side(row):
    rows = [row("tuned", size * US, size, dtype=dtype) for dtype, size in (("f32", 4), ("f16", 2), ("qu8", 1))]
    assert "For tuned on the same shape, qu8 is quickest: f16 takes 2.0x as long, f32 4.0x." in Results(rows).verdict


def test_verdict_of_a_race_finds_the_crossover(row):
    rows = [
        row(f, cost(n) * US, n, n)
        for n in (1, 10, 100, 1000)
        for f, cost in (("loop", lambda n: n), ("vector", lambda n: 30 + n / 100))
    ]
    assert "loop leads up to 10, and vector from 100." in Results(rows).verdict


def test_a_failure_leads_the_verdict_and_raises(row):
    results = Results([row("tuned", US), row("mine", status="wrong", message="expected 1, got 2")])
    assert not results.ok and results.verdict.startswith("FAIL: mine is wrong on relu f32 1000.")
    with pytest.raises(AssertionError, match="expected 1, got 2"):
        results.raise_for_failures()
    Results([row("numpy", US, status="inexact"), row("mine", status="skipped")]).raise_for_failures()


def test_no_ratio_rests_on_one_rival_being_called_from_python(row):
    def found(seconds):
        rows = [row("wrapped", seconds + 0.2 * US, call_seconds=0.2 * US), row("bare", seconds, native=True)]
        return Results(rows).ratios().loc[1, "verdict"]

    assert (found(US), found(0.01 * US)) == ("tie", "no claim")


def test_a_net_ratio_is_shown_with_the_time_that_it_comes_from(row):
    results = Results([row("tuned", US, noise=0), row("numpy", 4 * US, noise=0, call_seconds=US)])
    assert "3.0x as fast as numpy (less an empty call)" in results.verdict
    assert all("less call" in text and "3.00 us" in text for text in (results_text(results), results_table(results)))


@pytest.mark.parametrize("cases", [1, 3])
@pytest.mark.parametrize(("fields", "word"), [({"noisy": True}, "noisy"), ({"noise": 0.5}, "unclear")])
def test_a_doubt_is_in_the_sentence_that_gives_the_ratio(row, cases, fields, word):
    rows = [each for n in range(cases) for each in (row("a", US, n, n + 1), row("b", 1.1 * US, n, n + 1, **fields))]
    first = Results(rows).verdict.split(". ")[0]
    assert "as fast as" in first and word in first


@pytest.mark.parametrize(("fraction", "words"), [(2.44, "limit is stale"), (27310.7, "optimised away")])
def test_far_beyond_the_limit_is_nowhere_a_share_of_it(row, fraction, words):
    results = Results([row("mine", US, noise=0, limit_seconds=fraction * US, bound="L2")])
    assert words in results.verdict and results.table.limit_fraction.isna().all()
    assert results.table.bytes_per_second.isna().all() == (words == "optimised away")
    for text in results_text(results), results_table(results), str(results.chart().to_dict()):
        assert f"{fraction:.0%}" not in text and results.table.bound[0] in text
    assert "machine's limit" not in str(results.chart().to_dict())


def test_each_number_of_threads_has_its_verdict_and_the_parallel_kernel_is_named(row):
    one = [row("serial", US, noise=0), row("spread", 3 * US, noise=0, parallel=True)]
    four = [row("serial", US, 1, noise=0, threads=4), row("spread", US / 2, 1, noise=0, threads=4)]
    assert Results(one + four).verdict == (
        "With 4 threads, spread takes 500 ns: 2.0x as fast as serial. "
        "With 1 thread, serial takes 1.00 us: 3.0x as fast as spread. spread is 6.0x as fast with 4 threads as with 1."
    )
    assert "spread can run in parallel but had 1 thread" in Results(one).verdict


def test_times_without_repetitions_give_their_ratio_and_no_interval(row):
    rows = [row(name, None, n, n) for n in (1, 2) for name in ("quick", "slow")]
    for each in rows:
        each.seconds = US if each.kernel == "quick" else 10 * US
    verdict = Results(rows, {"paired": False}).verdict
    assert verdict.startswith(
        "quick is 10x as fast as slow (geometric mean of 2 cases, no repetitions, so no interval)"
    )
