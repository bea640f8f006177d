"""Foresee that a kernel would take far too long, by trying it on smaller versions of the case."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod
from time import perf_counter
from typing import Any

from perflab.bench.libraries import kept_apart
from perflab.bench.timing.preemption import Monitor
from perflab.checks.problems import problem
from perflab.model import Case, Kernel

HARMLESS_WORK = 2e6  # for each second allowed: even a loop in Python is done in time
SMALLEST_WORK = 1e5
GROWTH = 16
TELLING_SECONDS = 0.005  # a call this long is no longer mostly overhead
MARGIN = 20  # by which a kernel may slow down once it leaves the caches


def work(case: Case) -> int:
    return max(case.cost.ops, case.cost.bytes_read + case.cost.bytes_written) or prod(case.shape)


def too_long(seconds: float, longest: float, what: str = "a call") -> str:
    return f"{what} would take about {seconds:,.1f} s, over the limit of {longest:g} s (a tenth of `timeout`)"


def _total_work(cases: Sequence[Case]) -> int:
    return sum(work(case) * case.count for case in cases) if len(cases) > 1 else work(cases[0])


def may_be_long(cases: Sequence[Case], longest: float) -> bool:
    is_race = cases[0].operator.checker is not None  # it has only the sizes that it lists
    return not is_race and _total_work(cases) > HARMLESS_WORK * longest


def expected_seconds(kernel: Kernel, cases: Sequence[Case], longest: float) -> float:
    """An estimate for one pass over the cases; 0 where it is plainly short of `longest`, or cannot be made."""
    estimate = 0.0
    with suppress(Exception):  # the real case will show what the trouble is
        for small in _smaller(max(cases, key=work)):
            call = kernel.prepare(small, *problem(small))
            monitor = Monitor(small.threads)
            with kept_apart(small.threads):
                seconds = min(monitor.read(partial(_seconds, call)).seconds for _ in range(3))
            estimate = seconds * _total_work(cases) / work(small)
            if estimate < longest / MARGIN:
                return 0.0
            if seconds > TELLING_SECONDS:
                break
        return estimate
    return 0.0


def _seconds(call: Callable[[], Any]) -> float:
    started = perf_counter()
    call()
    return perf_counter() - started


def _smaller(case: Case) -> list[Case]:
    """Ever larger cases, up to a quarter of this one's work."""
    found, ceiling = [], work(case) / 4
    while work(case) > SMALLEST_WORK and (halved := _halved(case)):
        case = halved
        if work(case) <= ceiling:
            found.append(case)
            ceiling = work(case) / GROWTH
    return found[::-1]


def _halved(case: Case) -> Case | None:
    """The case with its longest axis halved, or the next longest if the operator refuses that."""
    for axis in sorted(range(len(case.shape)), key=lambda axis: -case.shape[axis]):
        if case.shape[axis] > 1:
            smaller = replace(case, shape=(*case.shape[:axis], case.shape[axis] // 2, *case.shape[axis + 1 :]))
            with suppress(ValueError):
                case.operator.validate(smaller)
                return smaller
    return None
