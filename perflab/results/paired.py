"""The paired gate's findings: each benchmark's times in pairs of processes, and what follows from them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from math import exp, floor, inf, log, nan, sqrt
from pathlib import Path
from statistics import fmean, median, stdev

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from perflab.bench.timing.statistics import TIE, Interval
from perflab.checks.pairing import NO_EFFECT
from perflab.results.decision import Gate
from perflab.results.unpaired import CONFIDENCE
from perflab.results.words import counted, times

MIN_PAIRS = 3
TAIL = (1 - CONFIDENCE) / 2
TRIM = 0.2  # now and then a process is unlucky throughout, with where its code or data lies
MIN_DEVIATION = 0.01  # a few pairs may agree more closely than this only by chance
MIN_FIRST_SECONDS = 5e-4  # any first call may take this long, for its cold caches
MIN_FIRST_FACTOR = 10  # over the later calls, for a first call to have done work that they skip
GROSS_FACTOR = 2  # beyond the limit; noise does not do that in every pair
MAX_NAMED = 5
UNDECIDED, SLOWER_AT_FIRST = "undecided", "slower at first"
FAILING = ("slower", "wrong", "error", "crashed", "timeout")
PASSING = ("ok", "faster", "skipped")


def trimmed_mean(ratios: Sequence[float]) -> Interval:
    """The trimmed geometric mean, with Tukey and McLaughlin's interval."""
    logs = sorted(map(log, ratios))
    count = len(logs)
    if count < MIN_PAIRS:
        return Interval(exp(fmean(logs)) if logs else nan, 0.0, inf)
    cut = int(TRIM * count)
    kept = logs[cut : count - cut]
    winsorised = np.clip(logs, kept[0], kept[-1]).tolist()
    error = max(stdev(winsorised), MIN_DEVIATION) * sqrt(count) / len(kept)
    width = stdtrit(len(kept) - 1, 1 - TAIL) * error
    middle = fmean(kept)
    return Interval(exp(middle), exp(middle - width), exp(middle + width))


def _named(paths: Collection[Path]) -> str:
    names = sorted(path.as_posix() for path in paths)
    return ", ".join(names[:MAX_NAMED]) + (f" and {len(names) - MAX_NAMED} more" if names[MAX_NAMED:] else "")


@dataclass
class Benchmark:
    """One `bench_*` function. `before[i]` and `after[i]` are a call's mean seconds in the i-th pair of processes."""

    name: str
    limit: float  # the ratio that must not be exceeded
    before: list[float] = field(default_factory=list)
    after: list[float] = field(default_factory=list)
    status: str = ""  # why it has no time or a wrong one: wrong, error, crashed, timeout, skipped or one side only
    message: str = ""
    unchecked: str = ""  # why its results could not be compared
    has_no_result: bool = False  # on either side, so only its time is judged
    on_one_thread: bool = False
    first_calls: list[list[float]] = field(default_factory=list)  # by pair, the CPU seconds before and after

    def restart_on_one_thread(self) -> None:
        self.on_one_thread = True
        self.before, self.after = [], []

    @property
    def notes(self) -> list[str]:
        """What a reader should know that is no reason to fail."""
        if self.status:
            return [self.reason] if self.status == "skipped" else []
        notes = [f"it {NO_EFFECT}, so only its time was compared"] if self.has_no_result else []
        if self.on_one_thread:
            notes.append(
                "timed with BLAS, OpenMP and prange held to one thread, since the machine was too unsteady for more"
            )
        if self.first_ratios and self.verdict in PASSING:
            _, low, high = trimmed_mean(self.first_ratios)
            notes.append(f"its first call does far more work than those timed, in {low:.2f}x to {high:.2f}x the time")
        return [f"{self.name}: {note}" for note in notes]

    @property
    def first_ratios(self) -> list[float]:
        """Of the first calls, if the working tree's does work that its later calls skip."""
        if not self.first_calls:
            return []
        if median(new for _, new in self.first_calls) < max(MIN_FIRST_SECONDS, MIN_FIRST_FACTOR * median(self.after)):
            return []
        return [max(new, MIN_FIRST_SECONDS) / max(old, MIN_FIRST_SECONDS) for old, new in self.first_calls]

    @property
    def ratio(self) -> Interval:
        return trimmed_mean([new / old for old, new in zip(self.before, self.after, strict=True)])

    @property
    def verdict(self) -> str:
        _, low, high = self.ratio
        if self.status:
            return self.status
        if low > self.limit:
            return "slower"
        if high > self.limit:
            return UNDECIDED
        if (first := self.first_ratios) and max(trimmed_mean(first).low, min(first) / GROSS_FACTOR) > self.limit:
            return SLOWER_AT_FIRST
        if self.unchecked:
            return "unchecked"
        return "faster" if high < 1 / (1 + TIE) else "ok"

    @property
    def reason(self) -> str:
        ratio, low, high = self.ratio
        if self.verdict == "slower":
            return f"{self.name}: {ratio:.2f}x the time, at least {floor(100 * low) / 100:.2f}x"
        if self.verdict == SLOWER_AT_FIRST:
            return (
                f"{self.name}: its first call takes {times(trimmed_mean(self.first_ratios).value)} the time, and later "
                "calls skip that work; reset its state in the function, or call it once in the set-up"
            )
        if self.verdict == UNDECIDED:
            pairs = counted(len(self.before), "pair")
            return (
                f"{self.name}: after {pairs} of processes, anything from {low:.3f}x to {high:.3f}x the time is possible"
            )
        return f"{self.name}: {self.message or self.unchecked}"

    def record(self) -> dict[str, object]:
        ratio, low, high = self.ratio
        before = trimmed_mean(self.before).value
        return {
            "case": self.name,
            "seconds_before": before,
            "seconds_after": before * ratio,
            "ratio": ratio,
            "ratio_low": low or nan,
            "ratio_high": high if low else nan,
            "pairs": len(self.before),
            "verdict": self.verdict,
            "message": self.message or self.unchecked,
        }


@dataclass(frozen=True, repr=False)
class PairedGate(Gate):
    """What `gate` returns. In a notebook it shows its summary."""

    benchmarks: list[Benchmark]
    against: str  # the revision, with its commit
    checked: bool  # whether the results were compared
    borrowed: Collection[Path] = ()  # the working tree's files that the revision opened
    deferred: Collection[Path] = ()  # those that were too large to copy for it

    @classmethod
    def of(
        cls,
        benchmarks: list[Benchmark],
        threshold: float,
        against: str,
        checked: bool = True,
        *,
        borrowed: Collection[Path] = (),
        deferred: Collection[Path] = (),
        stray: str = "",
    ) -> "PairedGate":
        failures = [each.reason for each in benchmarks if each.verdict in FAILING]
        doubts = [each.reason for each in benchmarks if each.verdict not in (*FAILING, *PASSING)]
        if all(each.verdict == "skipped" for each in benchmarks):
            doubts.append("every benchmark was skipped")
        if stray:
            doubts.append(f"a process that {against} started may have run the working tree's code: {stray}")
        return cls(threshold, failures, doubts, benchmarks, against, checked, borrowed, deferred)

    @property
    def verdict(self) -> str:
        verdicts = [each.verdict for each in self.benchmarks if each.verdict in FAILING]
        if not verdicts:
            return super().verdict
        slower, wrong = verdicts.count("slower"), verdicts.count("wrong")
        counts = {
            "gave another result": wrong,
            "did not finish": len(verdicts) - slower - wrong,
            f"became more than {self.percentage} slower": slower,
        }
        causes = [f"{counted(count, 'benchmark')} {what}" for what, count in counts.items() if count]
        return f"FAIL: {', '.join(causes)}."

    @property
    def table(self) -> pd.DataFrame:
        """One row for each benchmark, with its `ratio` (time after over time before) and that ratio's interval."""
        return pd.DataFrame(each.record() for each in self.benchmarks)

    @property
    def notes(self) -> list[str]:
        notes = [note for each in self.benchmarks for note in each.notes]
        if self.borrowed:
            notes.append(f"{self.against} opened files that it had from the working tree: {_named(self.borrowed)}")
        if self.deferred:
            notes.append(
                f"too large to copy, so {self.against} had only the files that Python opened by name: "
                f"{_named(self.deferred)}"
            )
        return notes

    @property
    def markdown(self) -> str:
        """A summary for a pull request."""
        return import_module("perflab.views.gates").summary(self)

    def _assurance(self) -> str:
        judged = counted(sum(each.verdict != "skipped" for each in self.benchmarks), "benchmark")
        without = [each.name for each in self.benchmarks if each.has_no_result]
        is_checked = self.checked and len(without) < sum(each.verdict != "skipped" for each in self.benchmarks)
        results = "the results agree" if is_checked else "no result was checked"
        if is_checked and without:
            results += f" (but {counted(len(without), 'benchmark')} had none to compare)"
        if is_checked and self.borrowed:
            results += f" when both sides use the working tree's {_named(self.borrowed)}"
        calls = "no repeated call" if any(each.first_ratios for each in self.benchmarks) else "nothing"
        return f"in {judged}, {calls} is more than {self.percentage} slower, and {results}"

    def _repr_markdown_(self) -> str:
        return self.markdown
