"""`gate`: check and time the working tree against a git revision, in pairs of fresh processes."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, count
from math import ceil, inf
from numbers import Real
from os import PathLike
from pathlib import Path
from statistics import fmean
from time import monotonic

import numpy as np

from perflab.measure.correctness.tolerance import Tolerance
from perflab.measure.revisions.benchmarks import PREFIX, Habits, Session
from perflab.measure.revisions.sides import Failure, Revisions, Side, ask_all, unpacked
from perflab.measure.timing.preemption import Reading
from perflab.measure.timing.rounds import order
from perflab.results.decision import fraction
from perflab.results.paired import MIN_PAIRS, UNDECIDED, Benchmark, PairedGate

MAX_PAIRS = 40
MAX_PARALLEL_PAIRS = 8
MAX_ESTIMATED_SHARE = 0.25  # of the bursts of a parallel benchmark, which lost an unknown time to other programs
BURST_SECONDS = 4e-3  # long beside the switch from one process to the other, short beside a neighbour's moods
ROUNDS_IN_BLOCK = 4  # on the same arrays
# Of timing, for each side of a pair. The first pair shows how much the rounds vary, and so how many the others need.
FIRST_SECONDS, MIN_SECONDS, MAX_SECONDS = 0.12, 0.03, 0.25
PRECISION = 0.015  # of one pair's ratio; processes differ by more than this, however long they are timed
SAME_CALLS_WITHIN = 4  # sides whose times are this close make as many calls, so that any state of theirs stays alike


def gate(
    file: str | PathLike[str],
    against: str = "main",
    fail_slower: float | str = "5%",
    *,
    filter: str | None = None,
    build: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = 60,
    budget: float = 120,
) -> PairedGate:
    """Whether the working tree gives the same results as a git revision, and is no slower than `fail_slower` allows.

    Each `bench_*` function in `file` does its set-up and returns a function and its arguments.
    filter: a regular expression that a benchmark's name must match.
    build: a shell command that compiles the revision's copy in place.
    rtol, atol: how far the results may differ, as in `race`.
    timeout: seconds after which a call, a set-up or an import is given up.
    budget: seconds after which no further pair of processes is started for an undecided benchmark.
    """
    threshold = fraction(fail_slower)
    tolerance = Tolerance.of(rtol, atol, is_final=True)
    for name, seconds in {"timeout": inf if timeout is None else timeout, "budget": budget}.items():
        if not isinstance(seconds, Real) or not seconds > 0:
            raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")
    try:
        pattern = re.compile(filter or "")
    except re.error as error:
        raise ValueError(f"the filter {filter!r} is not a regular expression: {error}") from None
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ValueError(f"there is no file {str(file)!r} to take benchmarks from")
    with unpacked(path, against, build, timeout) as revisions:
        trial = _Trial(revisions, tolerance)
        trial.check(pattern, 1 + threshold)
        trial.time(budget)
    return PairedGate.of(trial.benchmarks, threshold, f"{against} ({revisions.commit[:7]})")


class _Trial:
    def __init__(self, revisions: Revisions, tolerance: Tolerance) -> None:
        self.revisions, self.tolerance = revisions, tolerance
        self.benchmarks: list[Benchmark] = []
        self.habits: dict[str, Habits] = {}
        self.call_seconds: dict[str, list[float]] = {}  # by side
        self.variances: dict[str, list[float]] = defaultdict(list)  # of the rounds' ratios, by pair

    def attempt(self, benchmark: Benchmark, step: Callable[[Benchmark, Side, Side], None], *sides: Side) -> bool:
        """Whether the step went well. If not, the processes may be dead or unlike, and must not be used again."""
        try:
            step(benchmark, *sides)
        except Failure as failure:
            if failure.tree is self.revisions.old and failure.status != "skipped":
                benchmark.status = "no baseline"
            else:
                benchmark.status = failure.status
            benchmark.message = f"{failure.status} in {failure.tree.name}: {failure}"
            return False
        return True

    def check(self, pattern: re.Pattern[str], limit: float) -> None:
        """Compare the results. These processes time nothing, since judging leaves its mark on one side's heap."""
        revisions = self.revisions
        used: set[Path] = set()
        modules: dict[str, Path] = {}
        waiting: list[Benchmark] | None = None
        while waiting != []:
            with revisions.processes(revisions.old, revisions.new, is_watched=True) as (old, new):
                if waiting is None:
                    self.benchmarks = _listed(old, new, pattern, limit)
                    waiting = [each for each in self.benchmarks if not each.status]
                while waiting and self.attempt(waiting.pop(0), self.compare, old, new):
                    pass
                if new.is_alive:
                    revisions.refuse_unbuilt(new)
                if old.is_alive:
                    files, imported = old.ask(Session.code_files)
                    used |= files
                    modules |= imported
        if any(not each.status for each in self.benchmarks):
            revisions.refuse_shared(used, modules)

    def compare(self, benchmark: Benchmark, old: Side, new: Side) -> None:
        difference = self.difference(benchmark, old, new)
        if not difference:
            return
        # Earlier benchmarks may have left the sides unlike, and a set-up may differ from process to process.
        revisions = self.revisions
        with revisions.processes(revisions.old, revisions.old, revisions.new) as (old, twin, new):
            if not (difference := self.difference(benchmark, old, new)):
                return
            twin.ask(Session.set_up, benchmark.name)
            if not old.ask(Session.difference, twin.ask(Session.observe, self.tolerance).pickled):
                benchmark.status = "wrong"
                benchmark.message = f"its result differs from that of {old.tree.name}: {difference}"
                return
            with suppress(Failure):
                old.ask(Session.import_arguments, new.ask(Session.export_arguments))
                old.ask(Session.observe, self.tolerance)
                if not old.ask(Session.difference, new.ask(Session.observe, self.tolerance).pickled):
                    return
            benchmark.unchecked = (
                f"the results differ ({difference}), but so do two runs of {old.tree.name}; seed what is random"
            )

    def difference(self, benchmark: Benchmark, old: Side, new: Side) -> str:
        old_failure = None
        try:
            old.ask(Session.set_up, benchmark.name)
            before = old.ask(Session.observe, self.tolerance)
        except Failure as failure:
            old_failure = failure
        try:
            new.ask(Session.set_up, benchmark.name)
            after = new.ask(Session.observe, self.tolerance)
        except Failure as failure:
            if failure.status == "skipped" and not (old_failure and old_failure.status == "skipped"):
                failure.status = "skipped only"
            raise
        if old_failure:
            raise old_failure
        self.habits[benchmark.name] = before.habits | after.habits
        obstacle = before.obstacle or after.obstacle
        if not obstacle:
            try:
                return old.ask(Session.difference, after.pickled)
            except Failure as failure:
                if failure.status != "error":
                    raise
                obstacle = str(failure)
        benchmark.unchecked = f"its results cannot be compared: {obstacle}"
        return ""

    def time(self, budget: float) -> None:
        """Start pair after pair of processes, for the benchmarks that are still undecided."""
        revisions = self.revisions
        deadline = monotonic() + budget
        for number in count(1):
            most = MAX_PAIRS if monotonic() < deadline else MIN_PAIRS
            waiting = [each for each in self.benchmarks if each.verdict == UNDECIDED and len(each.before) < most]
            if not waiting:
                return
            with revisions.processes(revisions.old, revisions.new, hash_seed=number) as (old, new):
                for benchmark in waiting:
                    if not self.attempt(benchmark, self.alternate, old, new):
                        break

    def alternate(self, benchmark: Benchmark, *sides: Side) -> None:
        """One pair's times: short bursts on each side in turn, so that whatever else goes on slows both alike."""
        name, pairs = benchmark.name, len(benchmark.before)
        ask_all(sides, Session.set_up, name)
        ask_all(sides, Session.prepare, self.habits[name], benchmark.on_one_thread)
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
            return
        before, after = _usable(*readings)
        # Means, unlike medians, show a change that slows only some calls.
        benchmark.before.append(float(before.mean()))
        benchmark.after.append(float(after.mean()))
        self.variances[name].append(float(np.var(after / after.mean() - before / before.mean())))


def _listed(old: Side, new: Side, pattern: re.Pattern[str], limit: float) -> list[Benchmark]:
    names = list(dict.fromkeys([*new.names, *old.names]))
    if not names:
        raise ValueError(f"{new.tree.file.name} has no `{PREFIX}*` function")
    benchmarks = [Benchmark(name, limit) for name in names if pattern.search(name)]
    if not benchmarks:
        raise ValueError(f"no benchmark matches {pattern.pattern!r}; {new.tree.file.name} has {', '.join(names)}")
    for benchmark in benchmarks:
        for side, other in (old, new), (new, old):
            if benchmark.name not in other.names:
                benchmark.status = "one side only"
                benchmark.message = f"it exists only in {side.tree.name}"
    return benchmarks


def _rounds(burst_seconds: float, variances: Sequence[float]) -> int:
    """An even number, so that each side goes first as often as the other."""
    seconds = FIRST_SECONDS
    if variances:
        seconds = min(max(MIN_SECONDS, burst_seconds * fmean(variances) / PRECISION**2), MAX_SECONDS)
    return 2 * ceil(seconds / burst_seconds / 2)


def _usable(old: Sequence[Reading], new: Sequence[Reading]) -> np.ndarray:
    """Each side's seconds, without the rounds that lost an unknown time, if enough others are left."""
    rounds = list(zip(old, new, strict=True))
    exact = [pair for pair in rounds if not any(reading.estimated for reading in pair)]
    kept = exact if len(exact) >= len(rounds) / 4 else rounds
    return np.array([[reading.seconds for reading in pair] for pair in kept]).T
