"""How many times as fast one kernel is as another, from the rounds in which they were timed together."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, nan
from operator import attrgetter

import pandas as pd

from perflab.bench.row import Row
from perflab.bench.timing.statistics import TIE, paired_ratio
from perflab.model import choose
from perflab.results.table import CASE_COLUMNS, grouped, is_timed, record
from perflab.results.unpaired import CONFIDENCE, Changes, judge

NO_CLAIM = "no claim"


@dataclass(frozen=True)
class Speedup:
    """`verdict` is faster, slower, tie, unclear, baseline, no claim, or empty where either has no time."""

    row: Row
    baseline: Row | None = None
    value: float = nan
    low: float = nan
    high: float = nan
    verdict: str = ""

    @property
    def is_net(self) -> bool:
        """Whether enough was taken off either time that the ratio is visibly not that of the two."""
        if self.baseline is None or not isfinite(self.value):
            return False
        return abs(self.value * self.row.seconds / self.baseline.seconds - 1) > TIE


def overhead(row: Row, rival: Row | None = None) -> float:
    """What is taken off a time, so that no claim against it rests on Python's cost.

    A peer always gets this favour. Another kernel gets it when its rival alone was repeated in native code.
    """
    is_favoured = row.peer or (rival is not None and rival.native and not row.native)
    return row.call_seconds if is_favoured and isfinite(row.call_seconds) else 0.0


def net_seconds(row: Row, rival: Row | None = None) -> float:
    return row.seconds - overhead(row, rival)


def mostly_call(row: Row, rival: Row | None = None) -> bool:
    return overhead(row, rival) > row.seconds / 2


def speedup(row: Row, baseline: Row | None, paired: bool = True) -> Speedup:
    if baseline is None or not is_timed(row):
        return Speedup(row, baseline)
    if row is baseline:
        return Speedup(row, baseline, 1.0, 1.0, 1.0, "baseline")
    if mostly_call(row, baseline) or mostly_call(baseline, row):
        return Speedup(row, baseline, verdict=NO_CLAIM)
    value = net_seconds(baseline, row) / net_seconds(row, baseline)  # so that it agrees with the times beside it
    if not paired or not row.samples or not baseline.samples:
        (low,), (high,) = Changes([row], [baseline]).bounds((1 - CONFIDENCE) / 2)
        low, high = min(low, value), max(high, value)  # both stay NaN where there are no repetitions
        return Speedup(row, baseline, value, low, high, judge(low, high))
    ours = [sample - overhead(row, baseline) for sample in row.samples]
    theirs = [sample - overhead(baseline, row) for sample in baseline.samples]
    return Speedup(row, baseline, *paired_ratio(ours, theirs, row.allocations).stated_as(value))


def baseline_among(rivals: Sequence[Row], name: str | None) -> Row | None:
    """The named kernel; by default the fastest peer or, with no peer, the first kernel."""
    timed = [row for row in rivals if is_timed(row) and name in (None, row.kernel)]
    peers = (row for row in timed if row.peer)
    return min(peers, key=net_seconds, default=next(iter(timed), None))


def speedups(rows: Sequence[Row], baseline: str | None = None, paired: bool = True) -> list[Speedup]:
    if baseline is not None and rows:
        choose("baseline", baseline, dict.fromkeys(row.kernel for row in rows))
    baselines = {
        point: baseline_among(rivals, baseline) for point, rivals in grouped(rows, attrgetter("point")).items()
    }
    return [speedup(row, baselines[row.point], paired) for row in rows]


def net_times(found: Sequence[Speedup]) -> list[float]:
    """For each row, the time behind its ratios where that is visibly not its `seconds`; else NaN."""
    net = {}
    for each in found:
        if each.baseline and each.is_net:
            for row, rival in (each.row, each.baseline), (each.baseline, each.row):
                if overhead(row, rival):
                    net[id(row)] = net_seconds(row, rival)
    return [net.get(id(each.row), nan) for each in found]


def against(found: Speedup) -> str:
    """The baseline, and the verdict where the ratio alone would not tell it."""
    if not found.baseline or found.verdict in ("", "baseline"):
        return ""
    return found.baseline.kernel + f" ({found.verdict})" * (found.verdict not in ("faster", "slower"))


def ratio_frame(found: Sequence[Speedup]) -> pd.DataFrame:
    known = [*CASE_COLUMNS, "working_set_bytes", "point", "case"]
    added = ["baseline", "speedup", "speedup_low", "speedup_high", "verdict"]
    values = [
        (each.baseline.kernel if each.baseline else "", each.value, each.low, each.high, each.verdict) for each in found
    ]
    return pd.DataFrame([record(each.row) for each in found], columns=known).join(pd.DataFrame(values, columns=added))
