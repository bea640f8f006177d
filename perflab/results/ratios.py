"""How many times as fast one kernel is as another, from the rounds in which they were timed together."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, nan
from operator import attrgetter

import pandas as pd

from perflab.measure.row import Row
from perflab.measure.timing.statistics import paired_ratio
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


def overhead(row: Row) -> float:
    """What is taken off a time. Only peers get this favour, so that no claim against them rests on Python's cost."""
    return row.call_seconds if row.peer and isfinite(row.call_seconds) else 0.0


def net_seconds(row: Row) -> float:
    return row.seconds - overhead(row)


def mostly_call(row: Row) -> bool:
    return overhead(row) > row.seconds / 2


def speedup(row: Row, baseline: Row | None, paired: bool = True) -> Speedup:
    if baseline is None or not is_timed(row):
        return Speedup(row, baseline)
    if row is baseline:
        return Speedup(row, baseline, 1.0, 1.0, 1.0, "baseline")
    if mostly_call(row) or mostly_call(baseline):
        return Speedup(row, baseline, verdict=NO_CLAIM)
    value = net_seconds(baseline) / net_seconds(row)  # so that it agrees with the times beside it
    if not paired or not row.samples or not baseline.samples:
        (low,), (high,) = Changes([row], [baseline]).bounds((1 - CONFIDENCE) / 2)
        low, high = min(low, value), max(high, value)  # both stay NaN where there are no repetitions
        return Speedup(row, baseline, value, low, high, judge(low, high))
    ours, theirs = ([sample - cost for sample in each.samples] for each in (row, baseline) for cost in [overhead(each)])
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


def ratio_frame(found: Sequence[Speedup]) -> pd.DataFrame:
    known = [*CASE_COLUMNS, "working_set_bytes", "point", "case"]
    added = ["baseline", "speedup", "speedup_low", "speedup_high", "verdict"]
    values = [
        (each.baseline.kernel if each.baseline else "", each.value, each.low, each.high, each.verdict) for each in found
    ]
    return pd.DataFrame([record(each.row) for each in found], columns=known).join(pd.DataFrame(values, columns=added))
