"""The gate's first stage: find the benchmarks, and see that both revisions give the same results."""

import re
from contextlib import suppress
from pathlib import Path

from perflab.bench.revisions import observing
from perflab.bench.revisions.benchmarks import PREFIX, Habits, Session
from perflab.bench.revisions.sides import Failure, Revisions, Side
from perflab.checks.tolerance import Tolerance
from perflab.results.paired import Benchmark
from perflab.runner.gating.failures import ONE_SIDE, attempt


class Equivalence:
    """Without `check`, it only finds out which benchmarks run, and their habits."""

    def __init__(self, revisions: Revisions, tolerance: Tolerance, check: bool) -> None:
        self.revisions, self.tolerance, self.check = revisions, tolerance, check
        self.benchmarks: list[Benchmark] = []
        self.habits: dict[str, Habits] = {}
        self.borrowed: set[Path] = set()  # the working tree's files that the revision opened
        self.stray = ""  # why a process that the revision started may have run the working tree's code

    def run(self, pattern: re.Pattern[str], limit: float) -> None:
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
                can_go_on = True
                while waiting and can_go_on:
                    can_go_on = attempt(self.compare, waiting.pop(0), old, new)
                    if old.is_alive:  # each time, since the next benchmark may end it
                        files, imported = old.ask(Session.code_files)
                        used |= files
                        modules |= imported
                        borrowed, stray = old.ask(Session.traces)
                        self.borrowed |= borrowed
                        self.stray = self.stray or stray
                if new.is_alive:
                    revisions.refuse_unbuilt(new)
        if any(not each.status for each in self.benchmarks):
            revisions.refuse_shared(used, modules)

    def compare(self, benchmark: Benchmark, old: Side, new: Side) -> None:
        difference = self.difference(benchmark, old, new)
        if not difference:
            return
        # Earlier benchmarks may have left the sides unlike, and a set-up may differ from process to process.
        revisions = self.revisions
        with revisions.processes(revisions.old, revisions.old, revisions.new) as (old, twin, new):
            if not (again := self.difference(benchmark, old, new)):
                benchmark.unchecked = f"the results differed ({difference}), but not when tried again"
                return
            difference = again
            twin.ask(Session.set_up, benchmark.name)
            if not old.ask(observing.difference, twin.ask(observing.observe, self.tolerance).pickled):
                benchmark.status = "wrong"
                benchmark.message = f"its result differs from that of {old.tree.name}: {difference}"
                return
            with suppress(Failure):
                old.ask(observing.import_arguments, new.ask(observing.export_arguments))
                old.ask(observing.observe, self.tolerance)
                if not old.ask(observing.difference, new.ask(observing.observe, self.tolerance).pickled):
                    return
            benchmark.unchecked = (
                f"the results differ ({difference}), but so do two runs of {old.tree.name}; seed what is random"
            )

    def difference(self, benchmark: Benchmark, old: Side, new: Side) -> str:
        old_failure = None
        try:
            old.ask(Session.set_up, benchmark.name)
            before = old.ask(observing.observe, self.tolerance)
        except Failure as failure:
            old_failure = failure
        try:
            new.ask(Session.set_up, benchmark.name)
            after = new.ask(observing.observe, self.tolerance)
        except Failure as failure:
            if failure.status == "skipped" and not (old_failure and old_failure.status == "skipped"):
                failure.status = ONE_SIDE
            raise
        if old_failure:
            raise old_failure
        self.habits[benchmark.name] = before.habits | after.habits
        if not self.check:
            return ""
        obstacle = before.obstacle or after.obstacle
        benchmark.has_no_result = not (obstacle or before.has_effect or after.has_effect)
        if not obstacle:
            try:
                return old.ask(observing.difference, after.pickled)
            except Failure as failure:
                if failure.status != "error":
                    raise
                obstacle = str(failure)
        benchmark.unchecked = f"its results were not compared: {obstacle}"
        return ""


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
                benchmark.status = ONE_SIDE
                benchmark.message = f"it exists only in {side.tree.name}"
    return benchmarks
