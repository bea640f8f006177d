"""Two runs side by side: how each case's time changed, and whether that should fail a build."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from math import nan
from os import PathLike
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd

from perflab.measure.row import FAILED, Row
from perflab.results.collection import Results, load
from perflab.results.table import CASE_COLUMNS, is_timed, record
from perflab.results.unpaired import CONFIDENCE, UNCHANGED, Changes, judge
from perflab.results.words import HARDWARE, case_text, counted, machine_facts, times

UNSTEADY = 0.1  # a control that moves further than this was disturbed
Key = tuple[str, str, int]  # the case, the kernel, and which of several identical ones


def compare(before: Results | str | PathLike[str], after: Results | str | PathLike[str]) -> "Comparison":
    """Compare two results, or two results files. A ratio is the time after over the time before."""
    return Comparison(*(side if isinstance(side, Results) else load(side) for side in (before, after)))


def keyed(results: Results) -> dict[Key, Row]:
    seen: Counter[tuple[str, str]] = Counter()
    rows = {}
    for row in (*results.pass_rows, *results.rows):
        if row.status != "skipped":
            label = f"{case_text(row)} (pass of {counted(row.count, 'layer')})" if is_pass(row) else case_text(row)
            seen[label, row.kernel] += 1
            rows[label, row.kernel, seen[label, row.kernel]] = row
    return rows


def is_pass(row: Row) -> bool:
    return bool(row.network) and not row.shape


def controls(before: Results, after: Results, rows: Sequence[Row]) -> np.ndarray:
    """Which rows ran the same code twice: the peers, unless a library was upgraded or there is nothing else."""
    old, new = (results.context.get("versions", {}) for results in (before, after))
    usable = all(old[name] == new[name] for name in old.keys() & new.keys()) and not all(row.peer for row in rows)
    return np.array([usable and row.peer for row in rows], dtype=bool)


def label(key: Key) -> str:
    return f"{key[1]}, {key[0]}" if key[0] else key[1]


def fraction(threshold: float | str) -> float:
    """`"5%"` or `0.05`. A bare 5 could mean either 5% or 500%, so it is refused."""
    match = re.fullmatch(r"(\d*\.?\d+)\s*(%?)", str(threshold).strip())
    if not match or (not match[2] and float(match[1]) >= 1):
        raise ValueError(
            f"a threshold is a percentage such as 5% or a fraction below 1 such as 0.05, not {threshold!r}"
        )
    return float(match[1]) / (100 if match[2] else 1)


@dataclass(frozen=True)
class Gate:
    reasons: list[str]

    @property
    def ok(self) -> bool:
        return not self.reasons

    def __bool__(self) -> bool:
        return self.ok


class Comparison:
    """`table` has the cases timed on both sides; `only_before`, `only_after` and `failing` name the rest."""

    def __init__(self, before: Results, after: Results) -> None:
        self.before, self.after = before, after
        old, new = keyed(before), keyed(after)
        self._keys = [key for key in old if key in new and is_timed(old[key]) and is_timed(new[key])]
        self.failing = [
            f"{label(key)}: {row.status}" for key, row in new.items() if row.status in FAILED and not is_pass(row)
        ]
        self.only_before = [label(key) for key, row in old.items() if is_timed(row) and key not in new]
        self.only_after = [
            label(key) for key, row in new.items() if is_timed(row) and not (key in old and is_timed(old[key]))
        ]
        self._changes = Changes([old[key] for key in self._keys], [new[key] for key in self._keys])
        self._controls = controls(before, after, [new[key] for key in self._keys])
        self._crowding = np.array([new[key].slowdown / old[key].slowdown for key in self._keys])
        self.table = self._table([new[key] for key in self._keys])
        # A pass is the sum of its layers, which are counted already.
        ratios = [ratio for key, ratio in zip(self._keys, self._changes.ratios, strict=True) if not is_pass(new[key])]
        self.geometric_mean = geometric_mean(ratios) if ratios else nan

    def _bounds(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """As much of a change as the case's controls or the timer's fixed loop show may be the machine's doing."""
        low, high = self._changes.bounds(tail)
        of_controls = pd.Series(self._changes.ratios).where(self._controls)
        drift = of_controls.groupby([f"{case} {copy}" for case, _, copy in self._keys]).transform("median").fillna(1)
        crowding = np.where(abs(np.log(self._crowding)) > UNSTEADY, self._crowding, 1)
        return low / np.maximum(drift.to_numpy(), crowding).clip(min=1), high / np.minimum(
            drift.to_numpy(), crowding
        ).clip(max=1)

    def _table(self, rows: Sequence[Row]) -> pd.DataFrame:
        low, high = self._bounds((1 - CONFIDENCE) / 2)
        return pd.DataFrame(map(record, rows), columns=[*CASE_COLUMNS, "working_set_bytes"]).assign(
            case=[key[0] for key in self._keys],
            seconds_before=self._changes.before,
            seconds_after=self._changes.after,
            ratio=self._changes.ratios,
            ratio_low=low,
            ratio_high=high,
            verdict=[judge(1 / top, 1 / bottom) for bottom, top in zip(low, high, strict=True)],
        )

    @property
    def machine_differences(self) -> list[str]:
        old, new = machine_facts(self.before.context), machine_facts(self.after.context)
        facts = [fact for fact in HARDWARE if fact in old and fact in new]
        return [f"{fact}: {old[fact]} before, {new[fact]} after" for fact in facts if old[fact] != new[fact]]

    @property
    def verdict(self) -> str:
        sentences = []
        if self.failing:
            sentences.append(f"FAIL: the later run fails {counted(len(self.failing), 'case')} ({self.failing[0]}).")
        if differences := self.machine_differences:
            sentences.append(
                f"The machines differ, so these ratios compare hardware as well as code ({'; '.join(differences)})."
            )
        if self._keys:
            tally = Counter(self.table["verdict"])
            words = {"slower": "slower", "faster": "faster", "tie": f"within {UNCHANGED:.0%}", "unclear": "unclear"}
            counts = ", ".join(f"{tally[verdict]:,} {word}" for verdict, word in words.items() if tally[verdict])
            sentences.append(f"Times are {times(self.geometric_mean)} what they were (geometric mean): {counts}.")
            if tally["slower"]:
                worst = self.table["ratio"].where(self.table["verdict"] == "slower").idxmax()
                sentences.append(f"The worst is {label(self._keys[worst])}, at {times(self.table['ratio'][worst])}.")
            moved = np.where(self._controls, self._changes.ratios, self._crowding)
            if (abs(np.log(moved)) > UNSTEADY).any():
                sentences.append("The machine was unsteady, which may hide a change; measure both with --repeat 3.")
        else:
            sentences.append("No case was timed in both runs.")
        for side, cases in ("earlier", self.only_before), ("later", self.only_after):
            if cases:
                sentences.append(f"Timed in the {side} run only: {counted(len(cases), 'case')}.")
        return " ".join(sentences)

    def gate(self, fail_slower: float | str = "5%") -> Gate:
        """Fail for a slow-down whose lower bound, corrected for the number of cases, passes the threshold.

        A failing kernel fails too, and so does whatever would make a pass meaningless.
        """
        limit = 1 + fraction(fail_slower)
        low, _ = self._bounds((1 - CONFIDENCE) / max(1, (~self._controls).sum()))
        low[self._controls] = 1
        reasons = [
            f"{label(key)}: {times(ratio)} the time, at least {times(bound)}"
            for key, ratio, bound in zip(self._keys, self._changes.ratios, low, strict=True)
            if bound > limit
        ]
        if not self._keys:
            reasons.append("no case was timed in both runs")
        if unknown := int(np.isnan(low).sum()):
            reasons.append(f"{counted(unknown, 'case')} cannot be judged without repetitions (--benchmark_repetitions)")
        if self.after.stopped:
            reasons.append("the later run was stopped before its end")
        return Gate([*self.failing, *reasons])

    def chart(self) -> Any:
        return import_module("perflab.views.charts").comparison(self)

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}>"

    def _ipython_display_(self) -> None:
        import_module("perflab.views.comparisons").show_comparison(self)
