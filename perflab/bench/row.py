"""What is known about one kernel on one case: plain data, which becomes one row of the results table."""

from dataclasses import dataclass, field
from math import nan
from typing import Any

TIMED = ("ok", "inexact")
FAILED = ("wrong", "error", "crashed", "timeout")
MAX_LIMIT_FRACTION = 1.2  # two measurements of a shared cache's ceiling can differ by nearly this much


@dataclass
class Row:
    # The case and its conditions. Rows with the same `point` were timed together, round by round.
    point: int
    name: str
    operator: str
    dtype: str
    layout: str
    shape: tuple[int, ...]
    params: dict[str, Any]
    kernel: str
    axes: tuple[str, ...] = ()
    count: int = 1  # calls in a network's pass; `seconds` is for one of them
    threads: int = 1
    cache: str = "hot"
    misalign: int = 0
    value_range: tuple[float, float] | None = None
    network: str = ""  # the network in whose pass this layer was timed
    peer: bool = False
    stand_in: str = ""
    # The work of one call.
    working_set_bytes: int = 0
    bytes: int = 0
    items: int = 0
    ops: int = 0
    useful_ops: int = 0  # below `ops` where a workload pads its shapes
    arithmetic: str = ""  # the peak that bounds `ops`
    # The check.
    status: str = "ok"
    message: str = ""
    max_error: float = nan
    max_ulps: float = nan
    # The time of one call. `samples[i]` is from round i, for every row of the point (or of the network's pass).
    samples: list[float] = field(default_factory=list)
    allocations: list[int] = field(default_factory=list)  # each round's block; small cases get new buffers for each
    calls_per_sample: int = 0
    seconds: float = nan
    seconds_low: float = nan
    seconds_high: float = nan
    mean_seconds: float = nan  # only where a few slow calls make it far longer than the median
    call_seconds: float = nan
    compile_seconds: float = 0.0
    native: bool = False  # repeated in compiled code, not from Python
    fresh: bool = False  # timed on new values for every call, because it or a rival had learnt a repeated input
    learnt_seconds: float = nan  # its time on the repeated input, if it had learnt that
    parallel: bool = False  # held to one thread, though it would use more
    noisy: bool = False
    estimated: bool = False  # other programs took a part of its time that is not known exactly
    slowdown: float = 1.0  # how much longer than at its best a fixed loop took meanwhile, as on a shared or hot core
    # The machine's limit for this case.
    limit_seconds: float = nan
    bound: str = ""
    # Only from another program's file.
    counters: dict[str, float] = field(default_factory=dict)
