"""The gate's second stage: time both revisions in turn, in pair after pair of fresh processes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count
from math import ceil
from statistics import fmean, median
from time import monotonic

import numpy as np

from perflab.bench.revisions.benchmarks import Habits, Session
from perflab.bench.revisions.sides import Revisions, Side, ask_all
from perflab.bench.timing.preemption import Reading
from perflab.bench.timing.sampling import order
from perflab.results.paired import MIN_PAIRS, UNDECIDED, Benchmark
from perflab.runner.gating.failures import attempt

MAX_PAIRS = 40
MAX_PARALLEL_PAIRS = 8
MAX_ESTIMATED_SHARE = 0.25  # of the bursts of a parallel benchmark, which lost an unknown time to other programs
BURST_SECONDS = 4e-3  # long beside the switch from one process to the other, short beside a neighbour's moods
ROUNDS_IN_BLOCK = 4  # on the same arrays
# Of timing, for each side of a pair. The first pair shows how much the rounds vary, and so how many the others need.
FIRST_SECONDS, MIN_SECONDS, MAX_SECONDS = 0.12, 0.03, 0.25
PRECISION = 0.015  # of one pair's ratio; processes differ by more than this, however long they are timed
SAME_CALLS_WITHIN = 4  # sides whose times are this close make as many calls, so that any state of theirs stays alike


class Alternation:
    def __init__(self, revisions: Revisions, habits: Mapping[str, Habits]) -> None:
        self.revisions, self.habits = revisions, habits
        self.call_seconds: dict[str, list[float]] = {}  # by side
        self.variances: dict[str, list[float]] = defaultdict(list)  # of the rounds' ratios, by pair

    def run(self, benchmarks: Sequence[Benchmark], budget: float) -> None:
        """Start pair after pair of processes, for the benchmarks that are still undecided."""
        revisions = self.revisions
        deadline = monotonic() + budget
        for number in count(1):
            most = MAX_PAIRS if monotonic() < deadline else MIN_PAIRS
            waiting = [each for each in benchmarks if each.verdict == UNDECIDED and len(each.before) < most]
            if not waiting:
                return
            with revisions.processes(revisions.old, revisions.new, hash_seed=number) as (old, new):
                for benchmark in waiting:
                    if not attempt(self.alternate, benchmark, old, new):
                        break

    def alternate(self, benchmark: Benchmark, *sides: Side) -> None:
        """One pair's times: short bursts on each side in turn, so that whatever else goes on slows both alike."""
        name, pairs = benchmark.name, len(benchmark.before)
        ask_all(sides, Session.set_up, name)
        first_calls = ask_all(sides, Session.prepare, self.habits[name], benchmark.on_one_thread)
        if name not in self.call_seconds:
            self.call_seconds[name] = [side.ask(Session.calibrate) for side in sides]
        slowest = max(self.call_seconds[name])
        calls = [
            ceil(BURST_SECONDS / (slowest if slowest < SAME_CALLS_WITHIN * own else own))
            for own in self.call_seconds[name]
        ]
        rounds = _rounds(max(BURST_SECONDS, slowest * min(calls)), self.variances[name])
        if slowest < MIN_SECONDS:
            for side, number in zip(sides, calls, strict=True):
                side.ask(Session.sample, number)  # a warm-up
        readings: list[list[Reading]] = [[], []]
        for number in range(rounds):
            if number and not number % ROUNDS_IN_BLOCK:
                ask_all(sides, Session.reallocate)
            for index in order(len(sides), number + 2 * pairs):
                readings[index].append(sides[index].ask(Session.sample, calls[index]))
        is_disturbed = fmean(reading.estimated for reading in chain(*readings)) > MAX_ESTIMATED_SHARE
        is_hopeless = not benchmark.on_one_thread and (is_disturbed or pairs == MAX_PARALLEL_PAIRS)
        if is_hopeless and all(ask_all(sides, Session.is_parallel)):
            # Threads that spin for each other on busy cores measure the scheduler. Their work can still be compared.
            benchmark.restart_on_one_thread()
            del self.call_seconds[name], self.variances[name]
            self.alternate(benchmark, *sides)
            benchmark.first_calls[-1] = first_calls  # those of the second try were not the first
            return
        # Means of all the rounds, unlike medians, show a change that slows only some calls.
        before, after = np.array([[reading.seconds for reading in side] for side in readings])
        benchmark.first_calls.append(first_calls)
        benchmark.before.append(float(before.mean()))
        benchmark.after.append(float(after.mean()))
        self.variances[name].append(float(np.var(after / after.mean() - before / before.mean())))


def _rounds(burst_seconds: float, variances: Sequence[float]) -> int:
    """An even number, so that each side goes first as often as the other."""
    seconds = FIRST_SECONDS
    if variances:
        seconds = min(max(MIN_SECONDS, burst_seconds * median(variances) / PRECISION**2), MAX_SECONDS)
    return 2 * ceil(seconds / burst_seconds / 2)
