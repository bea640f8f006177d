"""The paired gate's findings: each benchmark's times in pairs of processes, and what follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from math import exp, inf, log, nan, sqrt
from statistics import fmean, stdev

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from perflab.bench.timing.statistics import TIE, Interval
from perflab.results.decision import Gate
from perflab.results.unpaired import CONFIDENCE
from perflab.results.words import counted, times

MIN_PAIRS = 3
TAIL = (1 - CONFIDENCE) / 2
TRIM = 0.2  # now and then a process is unlucky throughout, with where its code or data lies
MIN_DEVIATION = 0.01  # a few pairs may agree more closely than this only by chance
UNDECIDED = "undecided"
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
    on_one_thread: bool = False

    def restart_on_one_thread(self) -> None:
        self.on_one_thread = True
        self.before, self.after = [], []

    @property
    def note(self) -> str:
        """What a reader should know that is no reason to fail."""
        if self.status:
            return self.reason if self.status == "skipped" else ""
        held = "timed with BLAS, OpenMP and prange held to one thread, since the machine was too unsteady for more"
        return f"{self.name}: {held}" if self.on_one_thread else ""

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
        if self.unchecked:
            return "unchecked"
        return "faster" if high < 1 / (1 + TIE) else "ok"

    @property
    def reason(self) -> str:
        ratio, low, high = self.ratio
        if self.verdict == "slower":
            return f"{self.name}: {times(ratio)} the time, at least {times(low)}"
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

    @classmethod
    def of(cls, benchmarks: list[Benchmark], threshold: float, against: str, checked: bool = True) -> "PairedGate":
        failures = [each.reason for each in benchmarks if each.verdict in FAILING]
        doubts = [each.reason for each in benchmarks if each.verdict not in (*FAILING, *PASSING)]
        if all(each.verdict == "skipped" for each in benchmarks):
            doubts.append("every benchmark was skipped")
        return cls(threshold, failures, doubts, benchmarks, against, checked)

    @property
    def table(self) -> pd.DataFrame:
        """One row for each benchmark, with its `ratio` (time after over time before) and that ratio's interval."""
        return pd.DataFrame(each.record() for each in self.benchmarks)

    @property
    def notes(self) -> list[str]:
        return [each.note for each in self.benchmarks if each.note]

    @property
    def markdown(self) -> str:
        """A summary for a pull request."""
        return import_module("perflab.views.gates").summary(self)

    def _assurance(self) -> str:
        judged = counted(sum(each.verdict != "skipped" for each in self.benchmarks), "benchmark")
        results = "the results agree" if self.checked else "no result was checked"
        return f"in {judged}, nothing is more than {self.percentage} slower, and {results}"

    def _repr_markdown_(self) -> str:
        return self.markdown
