"""Statistics and the schedule of rounds, on invented durations and a fake clock."""

from collections import Counter

import numpy as np
import pytest

from perflab.bench.timing import sampling
from perflab.bench.timing.preemption import Reading
from perflab.bench.timing.statistics import interval, paired_ratio


def test_interval_is_the_sign_tests():
    assert interval(range(1, 21)) == (10.5, 6, 15)  # ranks 6 and 15 of 20 give 95.9%


def test_interval_covers_the_median_of_skewed_noise():
    rng = np.random.default_rng(0)
    found = [interval(1 + rng.exponential(0.1, 16)) for _ in range(400)]
    assert sum(low <= 1 + 0.1 * np.log(2) <= high for _, low, high in found) >= 380


def test_interval_covers_the_spread_between_allocations():
    rng, allocations = np.random.default_rng(0), np.repeat(range(5), 20)
    runs = [np.exp(rng.normal(0, 0.05, 5)[allocations] + rng.normal(0, 0.001, 100)) for _ in range(200)]

    def covered(*groups):
        return sum(low <= 1 <= high for _, low, high in (interval(run, *groups) for run in runs))

    assert covered() < 150
    assert covered(allocations) >= 180


def test_few_samples_give_a_wide_interval_not_a_confident_one():
    assert interval([1.0]).high == np.inf
    assert interval([1.0, 1.1, 1.2]).low < 1.0
    assert np.isnan(interval([]).value)


@pytest.mark.parametrize(
    ("factor", "noise", "verdict"),
    [(1.05, 0.002, "faster"), (0.95, 0.002, "slower"), (1.01, 0.002, "tie"), (1.0, 0.3, "unclear")],
)
def test_verdict_sees_through_a_drift_that_both_share(factor, noise, verdict):
    rng, drift = np.random.default_rng(1), np.linspace(1, 3, 24)
    assert paired_ratio(drift, drift * factor * rng.lognormal(0, noise, 24)).verdict == verdict


def test_rounds_that_one_kernel_missed_are_left_out():
    assert paired_ratio([1, 1, 1, 9, 9, 9, 9], [2, 2, 2]).value == 2


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_order_is_balanced(count):
    places = Counter(pair for number in range(2 * count) for pair in enumerate(sampling.order(count, number)))
    assert len(places) == count * count
    assert set(places.values()) == {2}


class FakeWatch:
    """`timed(calls)` invents a time, or a whole reading."""

    def __init__(self, timed):
        self.timed = timed

    def __call__(self, calls):
        return self.read(calls, None).seconds

    def read(self, calls, monitor):
        found = self.timed(calls)
        return found if isinstance(found, Reading) else Reading(found)


class FakeMachine:
    def __init__(self, noise=0.0, seed=0):
        self.now, self.noise, self.rng, self.reallocations = 0.0, noise, np.random.default_rng(seed), 0

    def watch(self, seconds):
        def timed(calls):
            taken = calls * seconds * self.rng.lognormal(0, self.noise) * (1 + self.now)  # it slows down steadily
            taken += 0.004 * (self.rng.random() < self.noise)  # and is sometimes preempted
            self.now += taken
            return taken

        return FakeWatch(timed)

    def race(self, *durations, budget=0.03):
        candidates = [sampling.Candidate([[self.watch(seconds)]], [1]) for seconds in durations]
        sampling.compete(candidates, sampling.Candidate.sample, self.reallocate, lambda: self.now, budget)
        return [[sample for (sample,) in candidate.samples] for candidate in candidates]

    def reallocate(self, candidates):
        self.reallocations += 1


def test_stops_once_precise_but_not_before_several_allocations():
    machine = FakeMachine()
    (samples,) = machine.race(1e-6)
    assert np.median(samples) == pytest.approx(1e-6, rel=0.01)
    assert machine.reallocations == sampling.MIN_BLOCKS - 1
    assert machine.now < 0.02


def test_a_noisy_point_ends_near_its_budget():
    machine = FakeMachine(noise=0.1)
    machine.race(1e-6, 1e-6, budget=0.2)
    assert 0.2 < machine.now < 0.5


def test_a_slow_kernel_leaves_early():
    quick, slow = FakeMachine().race(1e-9, 0.3)
    assert len(slow) == sampling.MIN_ROUNDS
    assert len(quick) >= 16


def test_equal_kernels_get_no_winner_and_five_percent_is_found():
    def verdicts(factor):
        return Counter(paired_ratio(*FakeMachine(0.01, seed).race(1e-6, factor * 1e-6)).verdict for seed in range(50))

    assert set(verdicts(1.0)) <= {"tie", "unclear"}
    assert verdicts(1.05)["faster"] >= 48


def test_cold_samples_are_single_calls_after_the_caches_are_emptied():
    log = []
    watch = FakeWatch(lambda calls: log.append(calls) or 1e-6)
    candidate = sampling.Candidate([[watch]], [1], False, lambda: log.append("before_burst"))
    candidate.sample()
    candidate.sample()
    assert log == ["before_burst", 1] * 3


def test_a_short_burst_that_lost_the_core_is_retaken_and_a_long_one_corrected():
    def second_sample(seconds, *readings):
        script = iter([seconds] * 3 + list(readings))  # two bursts for the first sample, then a warm-up
        candidate = sampling.Candidate([[FakeWatch(lambda calls: next(script))]], [1])
        candidate.sample()
        return candidate.sample(), candidate.estimates

    assert second_sample(2e-4, Reading(3e-4, True), Reading(3e-4, True, True), 2e-4) == ([2e-4], 0)
    assert second_sample(8e-3, Reading(8.1e-3, True)) == ([8.1e-3], 0)
    assert second_sample(2e-4, *[Reading(3e-4, True, True)] * (1 + sampling.MAX_RETAKES)) == ([3e-4], 1)
