"""Which row of a later run is set against which row of an earlier one."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from perflab.bench.row import Row
from perflab.operators import OPERATORS
from perflab.results.table import grouped
from perflab.results.words import CONDITIONS, case_text, counted, given_name

# What two runs may differ in and still be compared, each with a value that `case_text` leaves out.
SETTINGS = {"dtype": "", "layout": "", **CONDITIONS}


class Pair(NamedTuple):
    before: Row
    after: Row
    setting: str = ""  # the one that they differ in, if any

    @property
    def change(self) -> str:
        """Such as `dtype f32 to f16`."""
        if not self.setting:
            return ""
        return f"{self.setting} {getattr(self.before, self.setting)} to {getattr(self.after, self.setting)}"

    @property
    def case(self) -> str:
        if not self.setting:
            return case_of(self.after)
        return f"{case_of(without(self.setting, self.after))} ({self.change})".strip()

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.after.kernel, self.case]))


@dataclass(frozen=True)
class Matching:
    pairs: list[Pair]
    only_before: list[Row]
    only_after: list[Row]


def is_pass(row: Row) -> bool:
    return bool(row.network) and not row.shape


def case_of(row: Row) -> str:
    return f"{case_text(row)} (pass of {counted(row.count, 'layer')})" if is_pass(row) else case_text(row)


def label(row: Row) -> str:
    return Pair(row, row).label


def without(setting: str, row: Row) -> Row:
    """The row as if it had no such setting. Parameters that only some dtypes have go with the dtype."""
    params = row.params
    if setting == "dtype" and row.operator in OPERATORS:
        by_dtype = {each.name for each in OPERATORS[row.operator].parameters if each.dtypes}
        params = {name: value for name, value in params.items() if name not in by_dtype}
    return replace(row, name=given_name(row), params=params, **{setting: SETTINGS[setting]})  # type: ignore[arg-type]


def keyed(rows: Sequence[Row]) -> dict[Hashable, Row]:
    """By case, kernel, and which of several identical ones it is."""
    seen: Counter[tuple[str, str]] = Counter()
    found: dict[Hashable, Row] = {}
    for row in rows:
        identity = (case_of(row), row.kernel)
        seen[identity] += 1
        found[identity, seen[identity]] = row
    return found


def across(setting: str, before: Sequence[Row], after: Sequence[Row]) -> list[Pair]:
    """Rows that are alike but for one setting, where at least one run has a single value of it."""

    def by_the_rest(rows: Sequence[Row]) -> dict[Hashable, list[Row]]:
        found: dict[Hashable, list[Row]] = {}
        for same in grouped(rows, lambda row: getattr(row, setting)).values():
            for key, row in zip(keyed([without(setting, row) for row in same]), same, strict=True):
                found.setdefault(key, []).append(row)
        return found

    later = by_the_rest(after)
    return [
        Pair(old, new, setting)
        for key, earlier in by_the_rest(before).items()
        if 1 in (len(earlier), len(later.get(key, [])))
        for old in earlier
        for new in later.get(key, [])
        if getattr(old, setting) != getattr(new, setting)
    ]


def match(before: Sequence[Row], after: Sequence[Row]) -> Matching:
    """Pair identical cases first, and then the rest across whichever single setting pairs the most."""
    old, new = keyed(before), keyed(after)
    pairs = [Pair(row, new[key]) for key, row in old.items() if key in new]
    only_before = [row for key, row in old.items() if key not in new]
    only_after = [row for key, row in new.items() if key not in old]
    if only_before and only_after:
        most = max((across(setting, only_before, only_after) for setting in SETTINGS), key=len)
        pairs.extend(most)
    paired_before = {id(pair.before) for pair in pairs}
    paired_after = {id(pair.after) for pair in pairs}
    return Matching(
        pairs,
        [row for row in only_before if id(row) not in paired_before],
        [row for row in only_after if id(row) not in paired_after],
    )
