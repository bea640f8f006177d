"""The JSON that pytest-benchmark writes for `--benchmark-json` and `--benchmark-save`, as rows."""

from collections import Counter
from math import exp, nan, sqrt
from typing import Annotated, Any

from pydantic import BaseModel, Field, PositiveInt

from perflab.bench.row import Row
from perflab.bench.timing.statistics import interval
from perflab.results.foreign.rivals import blank_row, number_points

BLOCKS = 10  # neighbouring rounds share the machine's state, so an interval spans blocks of them
NOTCH = 1.58  # McGill's 95% interval for a median is so many interquartile ranges over the root of the count
MIN_ROUNDS = 4  # for quartiles to say anything
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Stats(BaseModel):
    """All times are for one call. `--benchmark-save` leaves out `data`, which has every round."""

    median: Seconds
    iqr: Seconds | None = None
    rounds: PositiveInt = 1
    iterations: PositiveInt = 1
    data: list[Seconds] = []


class Entry(BaseModel):
    name: str
    fullname: str = ""
    group: str | int | None = None
    params: dict[str, Any] | None = None
    extra_info: dict[str, Any] = {}
    stats: Stats


class Processor(BaseModel):
    brand_raw: str = ""
    count: int | None = None


class Machine(BaseModel):
    """The host's name is not kept. Nor are the caches, whose sizes are sums over cores on some systems only."""

    cpu: Processor = Processor()
    python_version: str = ""


class Document(BaseModel):
    machine_info: Machine
    benchmarks: list[Entry]
    datetime: str = ""
    version: str = ""

    def contents(self) -> tuple[list[Row], dict[str, Any]]:
        names = Counter(entry.name for entry in self.benchmarks)
        shared = {name.partition("[")[0] for name, count in names.items() if count > 1}
        rows = [row_of(entry, in_full=entry.name.partition("[")[0] in shared) for entry in self.benchmarks]
        number_points(rows, [None if entry.group is None else str(entry.group) for entry in self.benchmarks])
        machine = self.machine_info
        versions = {"pytest-benchmark": self.version, "Python": machine.python_version}
        return rows, {
            "date": self.datetime,
            "foreign_machine": {"cpu": machine.cpu.brand_raw, "cores": machine.cpu.count or 0},
            "versions": {name: version for name, version in versions.items() if version},
        }


def row_of(entry: Entry, in_full: bool) -> Row:
    """`test_sort[radix-1000]`, with the parameter n=1000, is the kernel `test_sort[radix]` at 1000 on the axis `n`."""
    function, _, identifier = entry.name.partition("[")
    if in_full and entry.fullname:  # tests in other files or classes have this name too
        function = entry.fullname.removesuffix(entry.name).replace("/", ".") + function
    sizes = [(name, value) for name, value in (entry.params or {}).items() if type(value) is int and 0 <= value < 2**63]
    parts = identifier.removesuffix("]").split("-")
    for _, size in sizes:
        if str(size) in parts:
            parts.remove(str(size))
    variant = "-".join(parts)
    row = blank_row(f"{function}[{variant}]" if variant else function, sizes)
    row.counters = {name: value for name, value in entry.extra_info.items() if type(value) in (int, float)}

    stats = entry.stats
    row.seconds = stats.median or nan
    row.calls_per_sample = stats.iterations
    if stats.data and all(stats.data):  # a coarse clock reads zero for some rounds
        row.samples = stats.data
        row.allocations = [index * BLOCKS // len(stats.data) for index in range(len(stats.data))]
    if len(row.samples) > 1:
        _, row.seconds_low, row.seconds_high = interval(row.samples, row.allocations)
    elif stats.iqr is not None and stats.rounds >= MIN_ROUNDS:
        factor = exp(min(NOTCH * stats.iqr / sqrt(stats.rounds) / row.seconds, 100))
        row.seconds_low, row.seconds_high = row.seconds / factor, row.seconds * factor
    return row
