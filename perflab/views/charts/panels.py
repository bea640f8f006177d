"""How cases are arranged: what runs along the x axis, and what gets a panel of its own."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

from perflab.model import choose
from perflab.results import Results
from perflab.results.words import CONDITIONS, given_name
from perflab.views.charts.metrics import numeric_columns

SIZE = "working_set_bytes"
KINDS = ("operator", "dtype", "layout")
MAX_PANELS = 16
MIN_POINTS = 3  # for a line


@dataclass(frozen=True)
class Arrangement:
    x: str  # a column of the table; empty where cases have no size
    panels: pd.Series  # each row's panel
    lines: bool  # within a panel, the cases are one problem growing


def facts(results: Results) -> pd.DataFrame:
    """Whatever tells cases apart besides their shapes, as the words for it."""
    return pd.DataFrame(
        [
            {
                **{kind: getattr(row, kind) for kind in KINDS},
                **{name: f"{name}={getattr(row, name)}" for name in CONDITIONS},
                **{name: f"{name}={value}" for name, value in row.params.items()},
            }
            for row in results.rows
        ]
    ).fillna("")


def labels(words: pd.DataFrame) -> pd.Series:
    """Join the words that differ, leaving out those that follow from earlier ones, as a scale does from a dtype."""
    label = pd.Series("", index=words.index)
    for name, column in words.items():
        longer = (label + " " + column).str.strip()
        if longer.nunique() > label.nunique() or (name in KINDS and column.nunique() > 1):
            label = longer
    return label


def growing(shapes: Iterable[tuple[int, ...]]) -> bool:
    steps = pairwise(sorted(set(shapes)))
    return all(len(a) == len(b) and all(i <= j for i, j in zip(a, b, strict=True)) for a, b in steps)


def bunched(table: pd.DataFrame, axis: str) -> bool:
    """Whether the working set hardly follows the one axis that grows, as where a large operand stays the same."""
    if not axis or table["shape"].nunique() != table[axis].nunique() or not table[axis].min() > 0:
        return False
    return bool((table[SIZE].max() / table[SIZE].min()) ** 1.5 < table[axis].max() / table[axis].min())


def arrange(results: Results, x: str | None) -> Arrangement:
    """Rows that have no time count too, so that a chart keeps its form while it fills in."""
    table, sizes = results.table, numeric_columns(results.table)
    axes = [axis for axis in dict.fromkeys(axis for row in results.rows for axis in row.axes) if axis in sizes]
    lead = max(axes, key=lambda axis: table[axis].nunique(), default="")
    if x is not None:
        choose("x", x, sizes)
    along = x or (SIZE if (table[SIZE] > 0).all() and not bunched(table, lead) else lead)
    words = facts(results).drop(columns=along, errors="ignore")
    panels = labels(words)
    if not along:
        return Arrangement(along, panels, lines=False)

    shapes = pd.Series([row.shape for row in results.rows])
    if along in CONDITIONS:
        panels = labels(words.assign(shape=table["shape"]))
    elif not all(growing(filter(None, group)) for _, group in shapes.groupby(panels)):
        # A grid of shapes: one axis runs along, and the others choose the panel.
        others = [axis for axis in axes if axis != (along if along in axes else lead)]
        split = labels(words.assign(**{axis: table[axis].map(f"{axis}={{:g}}".format) for axis in others}))
        if split.nunique() > MAX_PANELS or table[along].groupby(split).nunique().median() < MIN_POINTS:
            return Arrangement(along, labels(words[list(KINDS)]), lines=False)
        panels = split
    if panels.nunique() > MAX_PANELS:
        return Arrangement(along, labels(words[list(KINDS)]), lines=False)
    return Arrangement(along, panels, lines=bool(x) or table[along].groupby(panels).nunique().median() >= MIN_POINTS)


def short_names(results: Results) -> pd.Series:
    """Each row's case, in the words that set it apart from the others."""
    table, words = results.table, facts(results)
    given = pd.Series(map(given_name, results.rows))
    ordered = [given, *(words.pop(kind) for kind in KINDS), table["shape"], words]
    names = labels(pd.concat(ordered, axis=1))
    return names.where(names != "", table.case)
