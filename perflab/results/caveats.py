"""What a verdict must say of its figures, so that they cannot mislead."""

from collections.abc import Iterable, Iterator, Sequence
from math import isfinite

from perflab.bench.hardware.limits import NO_LIMIT
from perflab.bench.row import Row
from perflab.checks.pairing import NO_EFFECT
from perflab.results.plausibility import BEYOND, WORK_MISSING, bound
from perflab.results.table import grouped, is_timed
from perflab.results.words import counted, duration, first_few, times

MAX_NAMES = 4


def names(rows: Iterable[Row]) -> str:
    *first, last = first_few(list(dict.fromkeys(row.kernel for row in rows)), MAX_NAMES)
    return f"{', '.join(first)} and {last.removeprefix('and ')}" if first else last


def doubts(rows: Iterable[Row | None]) -> str:
    """The end of a sentence whose figures come from these rows; empty if nothing is amiss."""
    used = [row for row in rows if row]
    clauses = []
    if idle := [row for row in used if bound(row) == WORK_MISSING]:
        clauses.append(f"{names(idle)} cannot be doing all the work that was counted")
    if uneven := [row for row in used if isfinite(row.mean_seconds)]:
        worst = max(uneven, key=lambda row: row.mean_seconds / row.seconds)
        clauses.append(f"some calls are far slower ({worst.kernel} takes {duration(worst.mean_seconds)} on average)")
    if noisy := [row for row in used if row.noisy]:
        cases, all_cases = (len({row.point for row in each}) for each in (noisy, used))
        clauses.append("the timing is noisy" + f" in {cases:,} of {counted(all_cases, 'case')}" * (cases < all_cases))
    return f", but {' and '.join(clauses)}" if clauses else ""


def notes(all_rows: Sequence[Row]) -> Iterator[str]:
    """Sentences on limits that do not hold, and on conditions that the user did not choose."""
    rows = list(filter(is_timed, all_rows))
    by_bound = grouped(rows, bound)

    def where(some: list[Row]) -> str:
        return f" in {counted(len({row.point for row in some}), 'case')}" * (len({row.point for row in rows}) > 1)

    if idle := [row for row in all_rows if row.message.startswith(f"it {NO_EFFECT}")]:
        yield f"A function that {NO_EFFECT} can be optimised away; make {names(idle)} return the result."
    if found := by_bound.get(WORK_MISSING):
        yield (
            f"The time of {names(found)} is far too short for this machine{where(found)}: "
            "the work was optimised away, or only part of the arguments is touched."
        )
    if found := by_bound.get(BEYOND):
        yield (
            f"No share of the limit is given for {names(found)}{where(found)}: the time is beyond it, "
            "so the limit is stale (`machine(refresh=True)` measures it again) or less work is done than was counted."
        )
    if found := by_bound.get(NO_LIMIT):
        yield f"No limit is given{where(found)}, since the machine was busy when its limits were measured."
    if learnt := [row for row in rows if isfinite(row.learnt_seconds)]:
        gain = times(max(row.seconds / row.learnt_seconds for row in learnt))
        yield (
            f"Times{where([row for row in rows if row.fresh])} are on fresh data: on a repeated input, which the "
            f"branch predictor learns, {names(learnt)} seemed{' up to' * (len(learnt) > 1)} {gain} as fast."
        )
    threaded = {row.kernel for row in all_rows if row.threads > 1}
    if held := [row for row in rows if row.parallel and row.kernel not in threaded]:
        yield f"{names(held)} can run in parallel but had 1 thread; `threads=` allows more."
