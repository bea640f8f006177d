"""Several runs of the same cases as one, for times that hold across processes and busy spells."""

from collections.abc import Sequence
from dataclasses import replace
from math import isfinite, nan
from operator import attrgetter

from perflab.bench.row import FAILED, Row
from perflab.bench.timing.statistics import DISTURBED, NOISY, interval
from perflab.results.collection import Results
from perflab.results.table import grouped, is_timed


def pooled(runs: Sequence[Results]) -> Results:
    """A row that failed in any run has failed."""
    rows = grouped((row for run in runs for row in run.rows), attrgetter("point", "kernel"))
    context = {**runs[-1].context, "seconds": sum(run.context.get("seconds", 0) for run in runs), "runs": len(runs)}
    return Results(map(pooled_row, rows.values()), context)


def pooled_row(rows: list[Row]) -> Row:
    timed = list(filter(is_timed, rows))
    if failed := [row for row in rows if row.status in FAILED]:
        return failed[0]
    timed = [row for row in timed if row.fresh] or timed  # a run that missed the learning timed something else
    if len(timed) < 2:
        return (timed or rows)[0]
    # In the order of their place in a run, so that a kernel which left its rounds early still pairs with the others.
    rounds = sorted(
        (place, run, seconds, allocation * len(timed) + run)
        for run, row in enumerate(timed)
        for place, (seconds, allocation) in enumerate(zip(row.samples, row.allocations, strict=True))
    )
    samples, allocations = [each[2] for each in rounds], [each[3] for each in rounds]
    time = interval(samples, allocations)
    slowdown = min(row.slowdown for row in timed)
    return replace(
        timed[0],
        samples=samples,
        allocations=allocations,
        seconds=time.value,
        seconds_low=time.low / (slowdown if slowdown > DISTURBED else 1),
        seconds_high=time.high,
        call_seconds=min(row.call_seconds for row in timed),
        slowdown=slowdown,
        estimated=all(row.estimated for row in timed),
        mean_seconds=max((row.mean_seconds for row in timed if isfinite(row.mean_seconds)), default=nan),
        noisy=time.spread > NOISY or all(row.slowdown > DISTURBED or row.estimated for row in timed),
    )
