"""`check`: is a kernel right?"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

from perflab.cases.sweeps import CASE_FIELDS, values_of
from perflab.checks.conformance import Failure, Finished, death, examine
from perflab.checks.tolerance import Tolerance
from perflab.checks.trials import MAX_TRIAL_BYTES, trials
from perflab.checks.verdict import Verdict
from perflab.model import Kernel, Operator, parameter_names
from perflab.operators import find
from perflab.runner.selection import choose_kernels
from perflab.worker import client


def check(
    kernel: str | Kernel | Callable[..., Any],
    operator: str | Operator,
    dtype: str | list[str] | None = None,
    layout: str | list[str] | None = None,
    shape: Any = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    value_range: tuple[float, float] | None = None,
    threads: int = 1,
    seed: int = 0,
    isolate: bool = True,
    guard_pages: bool | None = None,
    timeout: float = 10.0,
    **params: Any,
) -> Verdict:
    """Run a kernel on the operator's conformance grid and its edges, and name any fault.

    `shape` (one, or a list) replaces those shapes, and `params` fix parameters, for a kernel that is written for no
    others. Guard pages turn a stray read into a crash, so by default they are used only with `isolate`. `timeout` is
    for one call, in seconds, compilation aside. `rtol` and `atol` allow the error of an approximation that is meant,
    beside rounding. With a `value_range`, floats are drawn from there alone.
    """
    started = perf_counter()
    operator = find(operator)
    (chosen,) = choose_kernels(operator, [kernel])
    names = None if isinstance(kernel, str | Kernel) else parameter_names(kernel)
    shapes = [] if shape is None else values_of("shape", shape)
    threads = CASE_FIELDS["threads"](threads)
    tolerance = Tolerance.of(rtol, atol)
    bounds = None if value_range is None else CASE_FIELDS["value_range"](value_range)
    planned = [
        replace(trial, case=replace(trial.case, threads=threads))
        for each_dtype in values_of("dtype", dtype or operator.dtypes[0])
        for each_layout in values_of("layout", layout or operator.layouts[0])
        for trial in trials(operator, each_dtype, each_layout, names, shapes, params, bounds)
    ]
    if shapes and (largest := max(trial.case.cost.working_set_bytes for trial in planned)) > MAX_TRIAL_BYTES:
        raise ValueError(f"`check` takes cases up to {MAX_TRIAL_BYTES:,} bytes, not {largest:,}; `run` checks any size")
    guard_pages = isolate if guard_pages is None else guard_pages
    events: list[Finished | Failure] = []
    try:
        task = (examine, chosen, planned, seed, guard_pages, tolerance)
        for event in client.stream(*task, isolate=isolate, timeout=timeout):
            events.append(event)  # one by one, to keep those from before a crash
    except client.Died as died:
        events.append(death(planned, died))
    kinds = dict.fromkeys(f"{trial.case.dtype} {trial.case.layout}".strip() for trial in planned)
    subject = f"{operator.name} {', '.join(kinds)}"
    given = {"rtol": rtol, "atol": atol, "value_range": bounds}
    if settings := [f"{name}={value}" for name, value in given.items() if value is not None]:
        subject += f" with {', '.join(settings)}"
    return Verdict.of(chosen.name, subject, events, guard_pages, perf_counter() - started)
