"""What is taken off a time and what stays in it, under an invented scheduler."""

import threading
import time

import pytest

from perflab.bench.timing import preemption
from perflab.bench.timing.preemption import Monitor, Usage
from perflab.bench.timing.sampler import Sampler

MS = 1e-3


class FakeScheduler:
    """Stands in for the clocks and for Linux's counters."""

    def __init__(self, monkeypatch):
        self.now, self.sleeps, self.threads = 0.0, 0, {}
        self.caller = threading.get_native_id()
        monkeypatch.setattr(preemption, "time", self)
        monkeypatch.setattr(preemption, "HAS_SCHEDSTAT", True)
        monkeypatch.setattr(preemption, "CPU_TICK_SECONDS", 0)
        monkeypatch.setattr(preemption, "_usage", lambda: dict(self.threads))
        monkeypatch.setattr(preemption, "_voluntary_switches", lambda: self.sleeps)
        monkeypatch.setattr(preemption.os, "cpu_count", lambda: 2)

    def perf_counter(self):
        return self.now

    def thread_time(self):
        return self.threads.get(self.caller, Usage()).running

    def process_time(self):
        return sum(usage.running for usage in self.threads.values())

    def call(self, running, queued=0, asleep=0, helpers=(), timeslices=1):
        """Milliseconds of the caller's; each helper is a pair, running and queued."""

        def timed():
            for thread, (ran, waited) in {self.caller: (running, queued), **dict(enumerate(helpers))}.items():
                old = self.threads.get(thread, Usage())
                self.threads[thread] = Usage(old.running + ran * MS, old.queued + waited * MS, old[2] + timeslices)
            self.sleeps += asleep > 0
            self.now += (running + queued + asleep) * MS
            return (running + queued + asleep) * MS

        return timed


@pytest.mark.parametrize(
    ("call", "milliseconds", "preempted", "estimated"),
    [
        ({"running": 8}, 8, False, False),
        ({"running": 8, "queued": 20}, 8, True, False),
        ({"running": 1, "asleep": 7}, 8, False, False),
        ({"running": 1, "asleep": 7, "queued": 20}, 8, True, False),
        ({"running": 1, "asleep": 5, "queued": 2, "timeslices": 100}, 8, False, False),  # its own wake-ups
        ({"running": 8, "helpers": [(8, 0)]}, 8, False, False),
        ({"running": 20, "helpers": [(8, 12)]}, 8, True, True),  # the caller spins for a helper that lost its core
        ({"running": 20, "helpers": [(8, 19)]}, 8, True, True),  # part of that delay came before the call
        ({"running": 0, "asleep": 8, "helpers": [(2, 6)] * 8}, 8, False, False),  # its threads crowd each other
    ],
)
def test_only_time_that_others_took_is_taken_off(monkeypatch, call, milliseconds, preempted, estimated):
    timed, monitor = FakeScheduler(monkeypatch).call(**call), Monitor()
    first = monitor.read(timed)
    if "asleep" in call or "helpers" in call:  # only now is it known to need every thread's counters
        assert first.estimated
    else:
        assert first == (pytest.approx(milliseconds * MS), preempted, False)
    assert monitor.read(timed) == (pytest.approx(milliseconds * MS, rel=0.01), preempted, estimated)


def test_without_the_counters_nothing_is_taken_off_and_the_doubt_is_passed_on(monkeypatch):
    scheduler = FakeScheduler(monkeypatch)
    monkeypatch.setattr(preemption, "HAS_SCHEDSTAT", False)
    assert Monitor().read(scheduler.call(8)) == (8 * MS, False, False)
    assert Monitor().read(scheduler.call(8, queued=20)) == (28 * MS, True, True)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_real_sleep_stays_in_the_sample(threads):
    sampler = Sampler(lambda: time.sleep(3 * MS), threads)
    assert min(sampler.sample().seconds for _ in range(3)) > 2.9 * MS
