"""The JSON that any Google Benchmark program writes, as rows."""

import re
from collections import Counter
from math import exp, inf, nan, sqrt
from operator import attrgetter
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator
from scipy.special import stdtrit

from perflab.bench.row import Row
from perflab.bench.timing.statistics import interval
from perflab.results.foreign.rivals import arguments_of, blank_row, number_points
from perflab.results.table import grouped

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
# Parts of a name that say how a benchmark ran, and are none of its arguments.
SETTING = re.compile(r"(min_time|min_warmup_time|iterations|repeats|threads):.*|real_time|manual_time|process_time")
CLOCKS = ("real_time", "manual_time", "process_time")
STATISTICS = ("mean", "median", "stddev", "cv", "BigO", "RMS")
# Before this release, a threaded benchmark's time was divided by its threads.
UNDIVIDED_TIME_SINCE = (1, 9, 0)
# From this release on, its rates are the sum over its threads.
SUMMED_RATES_SINCE = (1, 9, 5)


class Entry(BaseModel):
    """One repetition, or one statistic over them. Any other field that holds a number is a counter."""

    model_config = ConfigDict(extra="allow")
    name: str
    run_name: str = ""
    run_type: Literal["iteration", "aggregate"] = "iteration"
    aggregate_name: str = ""
    family_index: int = 0
    per_family_instance_index: int = 0
    repetitions: int = 1
    repetition_index: int = 0
    threads: int = 0  # early releases have it only in the name
    iterations: int = 0
    real_time: float = nan
    cpu_time: float = nan
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""
    label: str = ""

    @model_validator(mode="after")
    def _name_old_aggregates(self) -> "Entry":
        """Early releases named a statistic only at the end of `name`, and the earliest had no `run_type`."""
        statistic = self.name.rpartition("_")[2]
        if "run_type" not in self.model_fields_set and (self.aggregate_name or statistic in STATISTICS):
            self.run_type = "aggregate"
        if self.run_type == "aggregate":
            self.aggregate_name = self.aggregate_name or statistic
            self.run_name = self.run_name or self.name.removesuffix(f"_{self.aggregate_name}")
        return self

    @property
    def counters(self) -> dict[str, float]:
        return {name: value for name, value in (self.model_extra or {}).items() if type(value) in (int, float)}


class Cache(BaseModel):
    type: str
    level: int
    size: int


class Header(BaseModel):
    """What is kept of the context. The host's name and the program's path are not."""

    json_schema_version: int = 1
    date: str = ""
    num_cpus: int = 0
    mhz_per_cpu: float = 0
    caches: list[Cache] = []
    library_version: str = ""

    @property
    def release(self) -> tuple[int, ...]:
        """Empty for the releases that did not record it, all of which came before 1.9."""
        return tuple(map(int, re.findall(r"\d{1,9}", self.library_version)[:3]))


class Document(BaseModel):
    context: Header = Header()
    benchmarks: list[Entry]

    def contents(self) -> tuple[list[Row], dict[str, Any]]:
        if (schema := self.context.json_schema_version) != 1:
            raise ValueError(f"has Google Benchmark's schema version {schema}, and this perflab reads version 1")
        measured = (entry for entry in self.benchmarks if entry.aggregate_name not in ("BigO", "RMS"))
        runs = grouped(
            measured, lambda entry: (entry.run_name or entry.name, entry.family_index, entry.per_family_instance_index)
        )
        header = self.context
        rows = [row_of(key[0], entries, header.release) for key, entries in runs.items()]
        copies = Counter((row.kernel, arguments_of(row)) for row in rows)
        for (name, *_), row in zip(runs, rows, strict=True):
            if copies[row.kernel, arguments_of(row)] > 1:  # it is registered again, with another clock
                row.kernel = "/".join([row.kernel, *(part for part in name.split("/") if part in CLOCKS)])
        number_points(rows, [None] * len(rows))
        caches = {f"L{cache.level}": cache.size for cache in header.caches if cache.type != "Instruction"}
        return rows, {
            "date": header.date,
            "time_divided_by_threads": header.release < UNDIVIDED_TIME_SINCE,
            "foreign_machine": {"cores": header.num_cpus, "clock_hz": header.mhz_per_cpu * 1e6, "caches": caches},
            "versions": {"Google Benchmark": header.library_version} if header.library_version else {},
        }


def row_of(name: str, entries: list[Entry], release: tuple[int, ...]) -> Row:
    """`BM_copy/aligned/size:64/threads:2` is the kernel `BM_copy/aligned` at the shape (64,), whose axis is `size`."""
    family, *parts = name.split("/")
    arguments = {part: re.fullmatch(r"(?:(.+):)?(-?\d{1,19})", part) for part in parts if not SETTING.fullmatch(part)}
    numbers = [match for part in parts if (match := arguments.get(part))]
    named_threads = re.search(r"/threads:(\d{1,9})$", name)
    row = blank_row(
        "/".join([family, *(part for part, match in arguments.items() if not match)]),
        [(match[1] or f"arg{index}", int(match[2])) for index, match in enumerate(numbers)],
        threads=entries[0].threads or (int(named_threads[1]) if named_threads else 1),
    )
    if stopped := next((entry for entry in entries if entry.error_occurred or entry.skipped), None):
        row.status = "error" if stopped.error_occurred else "skipped"
        row.message = stopped.error_message or stopped.skip_message
        return row
    repeats = [entry for entry in entries if entry.run_type == "iteration"]
    statistics = grouped(entries, attrgetter("aggregate_name"))
    used = repeats or statistics.get("median") or statistics.get("mean")
    if not used or not all(0 <= entry.real_time < inf for entry in used):
        raise ValueError(f"is damaged: {name} has no usable `real_time`")
    seconds = [entry.real_time * SECONDS[entry.time_unit] for entry in used]
    seconds = [each for each in seconds if each] or [nan]  # an optimised-away loop reports no time
    row.samples = seconds if repeats and seconds[0] > 0 else []
    row.seconds, row.seconds_low, row.seconds_high = interval(seconds) if len(seconds) > 1 else (seconds[0], nan, nan)
    if not repeats and "stddev" in statistics:
        factor = uncertainty(used[0], statistics["stddev"][0])
        row.seconds_low, row.seconds_high = row.seconds / factor, row.seconds * factor
    row.calls_per_sample = used[0].iterations if repeats else 0
    row.message = used[0].label
    typical = sorted(used, key=attrgetter("real_time"))[len(used) // 2]
    row.counters = typical.counters
    # Rates are per second of CPU time, unless the name says otherwise.
    clock = typical.real_time if {"real_time", "manual_time"} & set(parts) else typical.cpu_time
    if release >= SUMMED_RATES_SINCE:
        clock /= max(1, row.threads)
    for work in ("bytes", "items"):
        amount = row.counters.get(f"{work}_per_second", 0) * clock * SECONDS[typical.time_unit]
        setattr(row, work, round(amount) if 0 < amount < 2**63 else 0)
    row.working_set_bytes = row.bytes
    return row


def uncertainty(middle: Entry, stddev: Entry) -> float:
    """Student's 95% interval, as a factor either way, for a file that has only aggregates."""
    if middle.repetitions < 2 or not middle.real_time or not 0 <= stddev.real_time < inf:
        return nan
    error = stddev.real_time / middle.real_time / sqrt(middle.repetitions)
    return exp(min(stdtrit(middle.repetitions - 1, 0.975) * error, 100))
