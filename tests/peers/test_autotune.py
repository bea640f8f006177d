"""The autotuner, on invented durations."""

import weakref
from collections import Counter

import numpy as np
import pytest

from perflab import autotune
from perflab.autotune import Autotuner, Conditions, under
from perflab.model import Call


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(autotune, "perf_counter", lambda: now[0])
    return now


def winner(clock, candidates, duration):
    """By the default timer, where `duration(candidate)` is what one call takes."""

    def run(candidate):
        clock[0] += duration(candidate)

    return Autotuner().choose("problem", candidates, lambda candidate: Call(run, (candidate,)), pytest.fail)[0]


@pytest.mark.parametrize("seconds", [1e-6, 1e-3, 2.0])
def test_the_fastest_wins_wherever_it_stands(clock, seconds):
    for candidates in ([1, 1.05, 3], [3, 1, 1.05], [1.05, 3, 1]):
        assert winner(clock, candidates, lambda candidate: candidate * seconds) == 1


def test_interruptions_and_drift_do_not_decide(clock):
    random = np.random.default_rng(0)

    def duration(candidate):
        drift = 1 + 0.3 * np.sin(clock[0] * 20)
        return candidate * 200e-6 * drift * random.lognormal(0, 0.02) + 4e-3 * (random.random() < 0.05)

    assert Counter(winner(clock, [1.1, 1], duration) for _ in range(200))[1] >= 198


@pytest.mark.parametrize(
    ("seconds", "calls"), [((1e-3, 2e-3), 3), ((1e-3, 1.01e-3), 11), ((0.1, 0.101), 3), ((2, 3), 1)]
)
def test_only_close_and_quick_candidates_get_many_rounds(clock, seconds, calls):
    made = []
    winner(clock, seconds, lambda candidate: made.append(candidate) or candidate)
    assert Counter(made) == dict.fromkeys(seconds, calls)


def test_a_winner_is_remembered_for_its_problem_and_conditions():
    autotuner, prepared = Autotuner(), []

    def choose(problem, name, seconds):
        prepared.clear()
        with under(Conditions(name, lambda call, spare: lambda: seconds[call()])):
            return autotuner.choose(
                problem, "ab", lambda each: prepared.append(each) or Call(str, (each,)), pytest.fail
            )[0]

    assert choose(1, "hot", {"a": 2, "b": 1}) == "b"
    assert choose(1, "hot", {"a": 1, "b": 2}) == "b"
    assert prepared == ["b"]
    assert choose(1, "cold", {"a": 1, "b": 2}) == "a"
    assert choose(2, "hot", {"a": 1, "b": 2}) == "a"


def test_the_oldest_winner_is_forgotten_first(monkeypatch):
    monkeypatch.setattr(autotune, "MAX_REMEMBERED", 2)
    autotuner = Autotuner()
    for problem in range(5):
        autotuner.choose(problem, "a", lambda _: Call(int), pytest.fail)
    assert [problem for problem, _ in autotuner.winners] == [3, 4]


def test_a_lone_candidate_is_not_timed_and_none_gives_none():
    assert Autotuner().choose(1, "abc", lambda each: Call(pytest.fail) if each == "b" else None, pytest.fail)[0] == "b"
    assert Autotuner().choose(1, "abc", lambda each: None, pytest.fail) is None


def test_at_most_two_candidates_are_held():
    alive, counts = weakref.WeakSet(), []

    def prepare(seconds):
        alive.add(call := Call(float, (seconds,)))
        counts.append(len(alive))
        return call

    with under(Conditions("invented", lambda call, spare: call)):
        Autotuner().choose(1, [3, 4, 2, 5, 1], prepare, pytest.fail)
    assert counts == [1, 2, 2, 2, 2]
