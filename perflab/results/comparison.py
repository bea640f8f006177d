"""Two runs side by side: how each case's time changed, and whether that should fail a build."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import import_module
from math import inf, nan, sqrt
from os import PathLike
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perflab.bench.row import FAILED, Row
from perflab.results.collection import Results, load
from perflab.results.decision import Gate, fraction
from perflab.results.matching import Pair, is_pass, label, match
from perflab.results.table import CASE_COLUMNS, is_timed, record
from perflab.results.unpaired import CONFIDENCE, UNCHANGED, Changes, mean_time
from perflab.results.words import HARDWARE, counted, duration, first_few, machine_facts, machine_of, times

UNSTEADY = 0.1  # a control that moves further than this was disturbed
UNSEEN = 0.4  # the share of the controls' typical move that counts as a standard error of every case
SHARED_CACHE_ERROR = 0.05
DOUBTFUL = 1.25  # a case that looks slower cannot pass while its interval reaches this
UNKNOWN = 1.5  # nor can any case whose interval reaches this
BEYOND_NOISE = 3.0  # a ratio that counts as a change even between single readings
MAX_NAMED = 3
VERDICTS = {"slower": "slower", "faster": "faster", "tie": f"within {UNCHANGED:.0%}", "unclear": "unclear"}


def compare(before: Results | str | PathLike[str], after: Results | str | PathLike[str]) -> "Comparison":
    """Compare two results, or two results files. A ratio is the time after over the time before."""
    return Comparison(*(side if isinstance(side, Results) else load(side) for side in (before, after)))


class Change(NamedTuple):
    """A ratio with its bounds, which are NaN where a side was read only once."""

    ratio: float
    low: float
    high: float

    def exceeds(self, limit: float) -> bool:
        return self.ratio > BEYOND_NOISE * limit if np.isnan(self.low) else self.low > limit

    def inverse(self) -> "Change":
        return Change(1 / self.ratio, 1 / self.high, 1 / self.low)


def controls(before: Results, after: Results, pairs: Sequence[Pair]) -> np.ndarray:
    """Which rows ran the same code twice: the peers, unless a library was upgraded or there is nothing else."""
    old, new = (results.context.get("versions", {}) for results in (before, after))
    same_versions = all(old[name] == new[name] for name in old.keys() & new.keys())
    usable = same_versions and not all(pair.after.peer for pair in pairs)
    return np.array([usable and pair.after.peer and not pair.setting for pair in pairs], dtype=bool)


def shared_cache_errors(results: Results, rows: Sequence[Row]) -> np.ndarray:
    """Beyond a core's own cache, neighbours move a whole run's times, and the timer's fixed loop does not feel it."""
    own_bytes = machine_of(results.context).get("caches", {}).get("L2", inf) / 2
    is_shared = np.array([row.working_set_bytes > own_bytes or row.cache == "cold" for row in rows], dtype=bool)
    return is_shared * SHARED_CACHE_ERROR / sqrt(results.context.get("runs") or 1)


def exceeded_limit(row: Row) -> float:
    """The seconds that a row was skipped for exceeding, or 0. Saved files have this only in the message."""
    found = re.search(r"over the limit of ([\d.e+-]+) s", row.message)
    return float(found[1]) if found and row.status == "skipped" else 0.0


class Comparison:
    """`table` has the cases timed twice; `only_before`, `only_after`, `too_slow` and `failing` name the rest."""

    def __init__(self, before: Results, after: Results) -> None:
        self.before, self.after = before, after
        matching = match([*before.pass_rows, *before.rows], [*after.pass_rows, *after.rows])
        self._pairs = [pair for pair in matching.pairs if is_timed(pair.before) and is_timed(pair.after)]
        self.failing = [f"{label(row)}: {row.status}" for row in after.failures]
        self.too_slow: list[str] = []
        self._lost = [(row, "the later run lacks it") for row in matching.only_before if is_timed(row)]
        for old, new, _ in matching.pairs:
            if is_timed(old) and exceeded_limit(new) > DOUBTFUL * old.seconds:
                self.too_slow.append(f"{label(new)}: took {duration(old.seconds)}, and now {new.message}")
            elif is_timed(old) and not is_timed(new) and new.status not in FAILED:
                self._lost.append((old, f"the later run skipped it ({new.message or 'no time'})"))
        self.only_before = [label(row) for row, _ in self._lost]
        gained = [*matching.only_after, *(pair.after for pair in matching.pairs if not is_timed(pair.before))]
        self.only_after = [label(row) for row in gained if is_timed(row)]

        sides = [pair.before for pair in self._pairs], [pair.after for pair in self._pairs]
        self._medians = Changes(*sides)
        self._means = Changes(*sides, mean_time)
        self._controls = controls(before, after, self._pairs)
        self._crowding = np.array([new.slowdown / old.slowdown for old, new, _ in self._pairs])
        # Where some cases were disturbed, so may others have been, in ways that no control shows.
        self._moves = np.log(np.where(self._controls, self._medians.ratios, self._crowding))
        unseen = UNSEEN * np.sqrt(np.mean(self._moves**2)) if self._pairs else 0.0
        self._unrest = np.hypot(unseen, np.hypot(*map(shared_cache_errors, (before, after), sides)))
        self.table = self._table()
        # A pass is the sum of its layers, which are counted already.
        ratios = [pair.after.seconds / pair.before.seconds for pair in self._pairs if not is_pass(pair.after)]
        self.geometric_mean = geometric_mean(ratios) if ratios else nan

    def _bounded(self, changes: Changes, tail: float) -> list[Change]:
        """As much of a change as the case's controls or the timer's fixed loop show may be the machine's doing."""
        low, high = changes.bounds(tail, self._unrest)
        of_controls = pd.Series(changes.ratios).where(self._controls)
        drift = of_controls.groupby([pair.case for pair in self._pairs]).transform("median").fillna(1).to_numpy()
        low /= np.maximum(drift, self._crowding).clip(min=1)
        high /= np.minimum(drift, self._crowding).clip(max=1)
        return list(map(Change, changes.ratios, low, high))

    def _sure(self) -> list[tuple[Change, Change]]:
        """Each case's change in median and mean, with bounds that hold for all cases at once (Bonferroni)."""
        tail = (1 - CONFIDENCE) / max(1, (~self._controls).sum())
        return list(zip(self._bounded(self._medians, tail), self._bounded(self._means, tail), strict=True))

    def _table(self) -> pd.DataFrame:
        changes = self._bounded(self._medians, (1 - CONFIDENCE) / 2)
        records = [record(pair.after) for pair in self._pairs]
        return pd.DataFrame(records, columns=[*CASE_COLUMNS, "working_set_bytes"]).assign(
            case=[pair.case for pair in self._pairs],
            seconds_before=self._medians.before,
            seconds_after=self._medians.after,
            ratio=self._medians.ratios,
            ratio_low=[change.low for change in changes],
            ratio_high=[change.high for change in changes],
            mean_ratio=self._means.ratios,
            verdict=[judge(change, *sure) for change, sure in zip(changes, self._sure(), strict=True)],
        )

    @property
    def machine_differences(self) -> list[str]:
        old, new = machine_facts(self.before.context), machine_facts(self.after.context)
        facts = [fact for fact in HARDWARE if fact in old and fact in new]
        return [f"{fact}: {old[fact]} before, {new[fact]} after" for fact in facts if old[fact] != new[fact]]

    @property
    def ranked(self) -> pd.DataFrame:
        """`table` with the sure slow-downs first, then the sure gains, then the rest; the largest changes lead."""
        order = pd.DataFrame(
            {
                "verdict": self.table["verdict"].map({"slower": 0, "faster": 1}).fillna(2),
                "size": -abs(np.log(self.table["ratio"].astype(float))),
            }
        )
        return self.table.loc[order.sort_values(["verdict", "size"]).index]

    @property
    def regressed(self) -> bool:
        """Whether anything fails, can no longer be run, or is surely slower."""
        return bool(self.failing or self.too_slow or (self.table["verdict"] == "slower").any())

    @property
    def verdict(self) -> str:
        return " ".join(self._sentences())

    def _sentences(self) -> Iterator[str]:
        if self.failing:
            yield f"FAIL: the later run fails {counted(len(self.failing), 'case')} ({self.failing[0]})."
        if self.too_slow:
            yield f"Now too slow to run: {counted(len(self.too_slow), 'case')} ({self.too_slow[0]})."
        if differences := self.machine_differences:
            yield f"The machines differ, so these ratios compare hardware as well as code ({'; '.join(differences)})."
        if self._pairs:
            yield from self._about_times()
        elif not self.too_slow:
            yield "No case was timed in both runs."
        for side, cases in ("earlier", self.only_before), ("later", self.only_after):
            if cases:
                yield f"Timed in the {side} run only: {counted(len(cases), 'case')}."

    def _about_times(self) -> Iterator[str]:
        table = self.table.assign(label=[pair.label for pair in self._pairs])
        tally = Counter(table["verdict"])
        counts = ", ".join(f"{tally[verdict]:,} {word}" for verdict, word in VERDICTS.items() if tally[verdict])
        overall = f"are {times(self.geometric_mean)} what they were (geometric mean): {counts}."
        settings = list(dict.fromkeys(pair.change for pair in self._pairs if pair.setting))
        if settings:
            yield f"With the change of {', '.join(first_few(settings, MAX_NAMED))}, times {overall}"
        yield from changed(table, "slower")
        yield from changed(table, "faster")
        sizes = np.fmax(table["ratio"], table["mean_ratio"])[table["verdict"] == "unclear"]
        if (sizes > DOUBTFUL).any():
            yield f"It is unclear whether {table['label'][sizes.idxmax()]} is slower; it shows {times(sizes.max())}."
        if not settings:
            yield f"Times {overall}"
        if single := table["ratio_low"].isna().sum():
            yield f"There is no interval for {counted(single, 'case')} without repetitions."
        if (abs(self._moves) > UNSTEADY).any():
            yield "The machine was unsteady, which may hide a change; measure both with --repeat 3."

    def gate(self, fail_slower: float | str = "5%") -> Gate:
        """Fail for a slow-down whose lower bound, corrected for the number of cases, passes the threshold.

        A kernel that fails or has become too slow to run fails too. Whatever cannot be judged is inconclusive.
        """
        threshold = fraction(fail_slower)
        limit = 1 + threshold
        failures = [*self.failing, *self.too_slow]
        doubts = []
        shown = self._bounded(self._medians, (1 - CONFIDENCE) / 2)
        for pair, change, (median, mean), is_control in zip(
            self._pairs, shown, self._sure(), self._controls, strict=True
        ):
            if is_control:
                continue
            if pair.after.threads > 1 and self._threads_count_differently():
                doubts.append(f"{pair.label}: Google Benchmark divides a time by the threads only before release 1.9")
            elif pair.before.fresh != pair.after.fresh:
                doubts.append(f"{pair.label}: only one of the runs timed it on fresh data")
            elif median.exceeds(limit):
                failures.append(f"{pair.label}: {times(median.ratio)} the time{at_least(median)}")
            elif mean.exceeds(limit):
                failures.append(f"{pair.label}: some calls are slower: {times(mean.ratio)} the mean{at_least(mean)}")
            elif pair.after.mean_seconds > DOUBTFUL * np.fmax(pair.before.seconds, pair.before.mean_seconds):
                doubts.append(
                    f"{pair.label}: some calls are now far slower, {duration(pair.after.mean_seconds)} on average"
                )
            elif reason := doubt(change, median, mean, limit):
                doubts.append(f"{pair.label}: {reason}")
        if not self._pairs and not failures:
            doubts.append("no case was timed in both runs")
        if self.after.stopped:
            doubts.append("the later run was stopped before its end")
        doubts += [f"{label(row)}: {reason}" for row, reason in self._lost if not row.peer]
        doubts += [f"the machines differ ({difference})" for difference in self.machine_differences[:1]]
        return Gate(threshold, failures, doubts)

    def _threads_count_differently(self) -> bool:
        return len({bool(side.context.get("time_divided_by_threads")) for side in (self.before, self.after)}) > 1

    def chart(self) -> Any:
        return import_module("perflab.views.charts").comparison(self)

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}>"

    def _ipython_display_(self) -> None:
        import_module("perflab.views.comparisons").show_comparison(self)


def judge(change: Change, median: Change, mean: Change) -> str:
    """`change` has the case's own interval; `median` and `mean` have the bounds that hold for all cases at once."""
    band = 1 + UNCHANGED
    if median.exceeds(band) or mean.exceeds(band):
        return "slower"
    if mean.ratio > DOUBTFUL:
        return "unclear"
    if median.inverse().exceeds(band):
        return "faster"
    return "tie" if change.low >= 1 / band and change.high <= band else "unclear"


def at_least(change: Change) -> str:
    return ", without repetitions" if np.isnan(change.low) else f", at least {times(change.low)}"


def doubt(change: Change, median: Change, mean: Change, limit: float) -> str:
    """Why a case that is not surely over the limit cannot pass either, if there is a reason."""
    looks = f"{times(change.ratio)} the time"
    if np.isnan(change.low):
        return f"{looks}, which cannot be judged without repetitions (--benchmark_repetitions, --benchmark-min-rounds)"
    too_wide = change.high > max(limit, DOUBTFUL if change.ratio > 1 else UNKNOWN)
    perhaps_over = change.ratio > limit and median.low > 1
    if too_wide or perhaps_over:
        return f"{looks}, but anything from {times(change.low)} to {times(change.high)} is possible"
    if mean.ratio > max(limit, DOUBTFUL):
        return f"some calls look slower: {times(mean.ratio)} the mean, but that may be noise"
    return ""


def changed(table: pd.DataFrame, verdict: str) -> Iterator[str]:
    """The kernels that surely became slower, or faster, with the largest change first; then that case."""
    found = table[table["verdict"] == verdict]
    if found.empty:
        return
    by_mean = (found["mean_ratio"] > found["ratio"] * (1 + UNCHANGED)) & (found["ratio_low"] <= 1 + UNCHANGED)
    found = found.assign(by_mean=by_mean, size=found["ratio"].mask(by_mean, found["mean_ratio"]))
    found = found.sort_values("size", ascending=verdict == "faster")
    clauses = [
        f"{kernel} takes {times(geometric_mean(own['size']))} the time in {counted(len(own), 'case')}"
        for kernel, own in found.groupby("kernel", sort=False)
    ]
    yield f"{verdict.capitalize()}: {'; '.join(first_few(clauses, MAX_NAMED))}."
    first = found.iloc[0]
    detail = f"{duration(first['seconds_before'])} before, {duration(first['seconds_after'])} after"
    if first["by_mean"]:
        detail = f"by the mean, since only some calls are slower; the median is {detail}"
    yield f"The {'worst' if verdict == 'slower' else 'best'} is {first['label']}, at {times(first['size'])} ({detail})."
