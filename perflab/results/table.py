"""Rows as a DataFrame, and a network's layers summed into its passes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from math import nan
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from perflab.bench.row import FAILED, TIMED, Row
from perflab.bench.timing.statistics import interval
from perflab.results import plausibility
from perflab.results.words import case_text, given_name, params_text, shape_text

Item = TypeVar("Item")
CASE_COLUMNS = ["name", "operator", "dtype", "layout", "shape", "params", "kernel", "threads", "cache", "misalign"]
RATES = {f"{work}_per_second": work for work in ("bytes", "items", "ops", "useful_ops")}
COLUMNS = [
    *CASE_COLUMNS,
    *("status", "message", "seconds", "seconds_low", "seconds_high", "call_seconds", "working_set_bytes"),
    *RATES,
    *(
        "max_error",
        "max_ulps",
        "limit_fraction",
        "bound",
        "noisy",
        "fresh",
        "slowdown",
        "compile_seconds",
        "limit_seconds",
    ),
    *RATES.values(),
    *("peer", "stand_in", "network", "count", "point", "case", "value_range", "mean_seconds"),
]
_DERIVED = {*RATES, "shape", "params", "limit_fraction", "bound", "case"}
_COPIED = [column for column in COLUMNS if column not in _DERIVED]
pass_of = attrgetter("network", "operator", "dtype", "threads", "cache", "misalign")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    """Groups in the order of their first members."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def is_timed(row: Row) -> bool:
    return row.status in TIMED and row.seconds > 0


def record(row: Row) -> dict[str, Any]:
    bound = plausibility.bound(row)
    seconds = row.seconds if is_timed(row) and bound != plausibility.WORK_MISSING else nan  # for rates
    return {
        **dict(zip(row.axes, row.shape, strict=False)),
        **{column: getattr(row, column) for column in _COPIED},
        **{column: (getattr(row, work) or nan) / seconds for column, work in RATES.items()},
        "useful_ops_per_second": (row.useful_ops or row.ops or nan) / seconds,
        "shape": shape_text(row),
        "params": params_text(row),
        "limit_fraction": plausibility.limit_fraction(row) if is_timed(row) else nan,
        "bound": bound,
        "case": case_text(row),
    }


def frame(rows: Sequence[Row]) -> pd.DataFrame:
    """The fixed columns, then one for each axis of the shapes, and for each counter of a foreign file."""
    records = []
    for row in rows:
        own = record(row)
        counters = {
            name if name in RATES or name not in own else f"{name}_counter": value
            for name, value in row.counters.items()
        }
        records.append(own | counters)
    return pd.DataFrame(records, columns=list(dict.fromkeys([*COLUMNS, *(name for each in records for name in each)])))


def pass_rows(rows: Sequence[Row]) -> list[Row]:
    """One row for each network's pass and kernel, whose `count` is the number of layers."""
    passes = []
    for point, members in enumerate(grouped((row for row in rows if row.network), pass_of).values()):
        by_kernel = grouped(members, attrgetter("kernel")).values()
        expected = max(map(len, by_kernel))
        passes += [whole_pass(layers, expected, point) for layers in by_kernel]
    return passes


def whole_pass(layers: list[Row], expected: int, point: int) -> Row:
    def total(field: str) -> Any:
        return sum(getattr(layer, field) * layer.count for layer in layers)

    first = layers[0]
    whole = Row(
        **{
            field: getattr(first, field)
            for field in ("operator", "dtype", "kernel", "threads", "cache", "misalign", "peer", "native")
        },
        **{work: total(work) for work in ("bytes", "items", "ops")},
        point=point,
        name=first.network,
        network=first.network,
        layout=first.layout if all(layer.layout == first.layout for layer in layers) else "",
        shape=(),
        params={},
        count=len(layers),
        stand_in=next((layer.stand_in for layer in layers if layer.stand_in), ""),
        working_set_bytes=sum(layer.working_set_bytes for layer in layers),
        useful_ops=sum((layer.useful_ops or layer.ops) * layer.count for layer in layers),
        max_error=float(np.fmax.reduce([layer.max_error for layer in layers])),
        max_ulps=float(np.fmax.reduce([layer.max_ulps for layer in layers])),
        compile_seconds=sum(layer.compile_seconds for layer in layers),
    )
    # A pass that lacks a layer has no time: it would look faster than it is.
    if untimed := [layer for layer in layers if not is_timed(layer)]:
        worst = next((layer for layer in untimed if layer.status in FAILED), untimed[0])
        return replace(whole, status=worst.status, message=f"{given_name(worst) or shape_text(worst)}: {worst.message}")
    if len(layers) < expected:
        return replace(whole, status="skipped", message=f"ran only {len(layers)} of {expected} layers")

    rounds = min(len(layer.samples) for layer in layers)
    samples = np.sum([np.multiply(layer.samples[:rounds], layer.count) for layer in layers], axis=0)
    seconds = total("seconds")
    middle, low, high = interval(samples.tolist(), first.allocations)
    bounds = {
        bound: sum(layer.seconds * layer.count for layer in group)
        for bound, group in grouped(layers, attrgetter("bound")).items()
    }
    inexact = next((layer for layer in layers if layer.status == "inexact"), first)
    return replace(
        whole,
        status=inexact.status,
        message=inexact.message if inexact.status == "inexact" else "",
        samples=samples.tolist(),
        allocations=first.allocations[:rounds],
        seconds=seconds,  # the layers' medians, so that they add up; the rounds' totals give the interval's width
        seconds_low=seconds * low / middle,
        seconds_high=seconds * high / middle,
        call_seconds=total("call_seconds"),
        noisy=sum(layer.seconds * layer.count for layer in layers if layer.noisy) > seconds / 2,
        slowdown=first.slowdown,
        limit_seconds=total("limit_seconds"),
        bound=max(bounds, key=bounds.__getitem__),
    )
