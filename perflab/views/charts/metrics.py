"""The quantities that a chart can show, and each row's value of one."""

from dataclasses import dataclass
from math import isfinite

import pandas as pd

from perflab.model import choose
from perflab.results import Results, words
from perflab.results.plausibility import BEYOND, WORK_MISSING
from perflab.views.charts import style


@dataclass(frozen=True)
class Metric:
    column: str  # of the results table
    name: str
    unit: str = ""
    labels: str = style.COUNT
    divisor: float = 1.0  # from the table's unit to the chart's
    power: int = 0  # the value goes as the time to this power, which gives its interval and its ceiling

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def text(self, value: float) -> str:
        if not isfinite(value):
            return ""
        if self.divisor != 1:
            return f"{words.digits(value)} {self.unit}"
        forms = {TIME: words.duration, SPEEDUP: words.times, ITEMS: lambda rate: words.rate(rate, " elements")}
        return " ".join(forms.get(self, words.digits)(value).split())


BYTES = Metric("bytes_per_second", "Bandwidth", "GB/s", style.PLAIN, 1e9, power=-1)
OPS = Metric("ops_per_second", "Arithmetic", "GOP/s", style.PLAIN, 1e9, power=-1)
ITEMS = Metric("items_per_second", "Throughput", "elements/s", power=-1)
TIME = Metric("seconds", "Time", labels=style.SECONDS, power=1)
SPEEDUP = Metric("speedup", "Speed-up", labels=style.TIMES)
METRICS = {"GB/s": BYTES, "GOP/s": OPS, "elements/s": ITEMS, "time": TIME, "speed-up": SPEEDUP}
ARITHMETIC_HEAVY = 8  # operations for each byte, past which arithmetic tells more than bandwidth


def numeric_columns(table: pd.DataFrame) -> list[str]:
    return [name for name, column in table.select_dtypes("number").items() if (column > 0).any()]


def metric_for(table: pd.DataFrame, y: str | None) -> Metric:
    """The metric named by its unit or its column; by default the most telling one that every timed row has."""
    if y is None:
        timed = table[table.seconds > 0]
        heavy = (table.ops > ARITHMETIC_HEAVY * table.bytes).any()
        rates = (OPS, BYTES, ITEMS) if heavy else (BYTES, OPS, ITEMS)
        return next((metric for metric in rates if timed[metric.column].notna().all()), TIME)
    known = METRICS | {metric.column: metric for metric in METRICS.values()}
    choose("y", y, dict.fromkeys([*known, *numeric_columns(table)]))
    return known.get(y) or Metric(y, y)


def measure(results: Results, metric: Metric, baseline: str | None = None) -> pd.DataFrame:
    """The table, with the metric's `value`, its interval `low` to `high`, and the machine's `ceiling` for it."""
    table = results.table
    if metric is SPEEDUP:
        ratios = results.ratios(baseline)
        added = {"value": ratios.speedup, "low": ratios.speedup_low, "high": ratios.speedup_high}
        return table.assign(**added, against=ratios.baseline, verdict=ratios.verdict, ceiling=float("nan"))
    value = table[metric.column].astype(float) / metric.divisor
    value = value.where((value > 0) & (table.seconds > 0))

    def at(seconds: pd.Series) -> pd.Series:
        return value * (seconds / table.seconds) ** metric.power if metric.power else value * float("nan")

    ends = [at(table.seconds_low), at(table.seconds_high)][:: metric.power or 1]
    # A limit that a kernel is far beyond is not drawn, or the chart would show that as a feat.
    doubted = (table.bound == BEYOND).groupby(table.point).transform("any") | (table.bound == WORK_MISSING)
    limit = table.limit_seconds.groupby(table.point).transform("min").mask(doubted)
    return table.assign(value=value, low=ends[0], high=ends[1], ceiling=at(limit), against="")


def axis_title(metric: Metric, table: pd.DataFrame) -> str:
    if metric is not SPEEDUP:
        return metric.title
    rivals = set(table.against) - {""}
    return f"Speed-up over {rivals.pop() if len(rivals) == 1 else 'the fastest peer'}"


def caveats(table: pd.DataFrame) -> list[str]:
    """What must be said wherever a row's figure is shown."""
    doubts = table.bound.where(table.bound.isin([BEYOND, WORK_MISSING]), "")
    verdicts = table.get("verdict", [""] * len(table))
    return [
        ", ".join(filter(None, ["unclear" * (verdict == "unclear"), "noisy" * noisy, doubt]))
        for verdict, noisy, doubt in zip(verdicts, table.noisy, doubts, strict=True)
    ]


def tips(table: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """What a tooltip says of each row; `TOOLTIP` lays it out."""
    low, high = ([metric.text(value) for value in table[end]] for end in ("low", "high"))
    notes = zip(caveats(table), table.status, table.stand_in, table.fresh, strict=True)
    return pd.DataFrame(
        {
            "kernel": table.kernel,
            "case": table.case,
            "result": [metric.text(value) for value in table.value],
            "interval": [f"{a} to {b}" if a and b else None for a, b in zip(low, high, strict=True)],
            "time": [None if metric is TIME else words.duration(seconds) for seconds in table.seconds],
            "limit": [
                f"{words.percent(fraction)} ({bound})" if isfinite(fraction) else None
                for fraction, bound in zip(table.limit_fraction, table.bound, strict=True)
            ],
            "note": [
                ", ".join(filter(None, [caveat, "inexact" * (status == "inexact"), stand_in, "fresh data" * fresh]))
                or None
                for caveat, status, stand_in, fresh in notes
            ],
        },
        index=table.index,
    )


# One object, so that what a row lacks is left out rather than shown as "undefined".
_SHOWN = ("kernel", "case", "result", "interval", "time", "limit", "note")
TOOLTIP = {"expr": "{" + ", ".join(f"'{name}': datum.{name}" for name in _SHOWN) + "}"}
