"""`run`: check and time kernels on cases, one group after another, whatever happens to the worker."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from math import inf
from numbers import Integral, Real
from time import monotonic
from typing import TYPE_CHECKING, Any

from perflab.bench import benchmark
from perflab.bench.hardware import limits
from perflab.bench.row import MAX_LIMIT_FRACTION, Row
from perflab.bench.timing import runtime
from perflab.cases import workload
from perflab.checks.tolerance import Tolerance
from perflab.model import Cost, Kernel, Skip, whole_number
from perflab.runner.planning import Group, on_all_threads, plan
from perflab.runner.progress import Progress, Reporter
from perflab.runner.provenance import ask_git
from perflab.worker import client, shipping
from perflab.worker.errors import explain

if TYPE_CHECKING:
    from perflab.results import Results

OUTDATED = 0.92  # a slowdown below this shows that the ceilings were measured at a bad moment
MAX_REPEAT = 1000
under_way = threading.Event()


def run(
    cases: Any,
    kernels: Any = None,
    *,
    threads: Any = None,
    cache: Any = None,
    misalign: Any = None,
    seed: int = 0,
    filter: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    isolate: bool = True,
    timeout: float | None = 30.0,
    budget: float = 0.03,
    repeat: int = 1,
    progress: bool = True,
    on_event: Callable[[Row | Progress], Any] | None = None,
    stop: threading.Event | None = None,
) -> Results:
    """Check each kernel on each case, then time those that pass. A kernel's failure is a row, never an exception.

    cases: from `sweep`; or a workload's name, a path or a DataFrame.
    kernels: names, functions, Kernels or "file.py:function", in a list or a dict by label.
    threads, cache ("hot" or "cold"), misalign (bytes): one value or a list to sweep; None keeps each case's own.
    filter: a regular expression; only cases whose name or description holds a match are run.
    rtol, atol: the error of an approximation that is meant, allowed beside rounding as in `np.isclose`.
    isolate: False runs kernels in this process, where a crash is fatal and `timeout` cannot end a call.
    timeout: seconds after which a call is given up. One that is expected to need a tenth of this is skipped.
    budget: roughly the most seconds to spend on timing one quick kernel on one case.
    repeat: pool so many runs, each in a new worker, for times that hold across processes.
    on_event: gets each `Row` as it is finished, and `Progress`.
    stop: set it, or press Ctrl-C, to end the run at once with the rows so far.
    """
    started = monotonic()
    for name, seconds in {"timeout": inf if timeout is None else timeout, "budget": budget}.items():
        if not isinstance(seconds, Real) or not seconds > 0 or (name == "budget" and seconds == inf):
            raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
    repeat = whole_number("repeat", repeat, 1, MAX_REPEAT)
    settings = benchmark.Settings(int(seed), budget, (timeout or inf) / 10, tolerance=Tolerance.of(rtol, atol))
    if isolate:
        client.start_if_idle()
    git = ask_git()
    if not isolate:
        git.result()  # or its thread would pass for a kernel's
    source = workload(cases, seed=seed)
    groups = plan(source, kernels, {"threads": threads, "cache": cache, "misalign": misalign}, filter)
    if isolate:
        for kernel in {id(kernel): kernel for group in groups for kernel in group.kernels}.values():
            shipping.dumps(kernel, f"the kernel {kernel.name}")

    from perflab.results import Results  # here, because the worker has no use for pandas
    from perflab.results.pooling import pooled

    context = {
        "workload": source.name,
        "description": source.description,
        "seed": int(seed),
        **{name: float(value) for name, value in {"rtol": rtol, "atol": atol}.items() if value is not None},
        "left_out": list(source.left_out),
    }
    is_race = groups[0].cases[0].operator.checker is not None
    reporter = Reporter(repeat * sum(len(group.cases) * len(group.kernels) for group in groups), progress, on_event)
    runs: list[Results] = []
    under_way.set()
    try:
        while len(runs) < repeat and all(each.ok and not each.stopped for each in runs):
            if runs and isolate:
                client.shut_down()
            state = _Run(settings, reporter, isolate, timeout, stop)
            facts = state.complete(groups, also_on_all_threads=is_race and threads is None)
            runs.append(Results(state.rows, {**context, **git.result(), **facts, "seconds": monotonic() - started}))
            started = monotonic()
    finally:
        reporter.close()
        under_way.clear()
    return pooled(runs) if len(runs) > 1 else runs[0]


class _Run:
    def __init__(
        self,
        settings: benchmark.Settings,
        reporter: Reporter,
        isolate: bool,
        timeout: float | None,
        stop: threading.Event | None,
    ) -> None:
        self.settings, self.reporter, self.isolate, self.timeout, self.stop = settings, reporter, isolate, timeout, stop
        self.machine = limits.remembered()
        self.rows: list[Row] = []
        self.measured: list[tuple[Group, list[list[Row]], list[Cost]]] = []
        self.versions: dict[str, str] = {}
        self.blas = ""
        self.busy = False
        self.slow: dict[tuple[Any, ...], tuple[int, Row]] = {}  # each kernel's latest slow row, and that row's work

    def complete(self, groups: list[Group], also_on_all_threads: bool) -> dict[str, Any]:
        """Measure every group, and give what the context says of that."""
        stopped = False
        try:
            for group in groups:
                self.measure(group)
            parallel = {row.point for row in self.rows if row.parallel and also_on_all_threads}
            for group, wider in zip(groups, on_all_threads(groups), strict=True) if parallel else ():
                if group.points[0] in parallel:
                    self.reporter.expect(len(wider.kernels))
                    self.measure(wider)
            self.finish()
        except (client.Stopped, KeyboardInterrupt):
            stopped = True
        return {
            "machine": self.machine.to_dict(),
            "versions": self.versions,
            "blas": self.blas,
            "date": datetime.now().astimezone().isoformat(timespec="seconds"),
            "stopped": stopped,
        }

    def measure(self, group: Group) -> None:
        costs = [case.cost for case in group.cases]
        by_kernel = [group.blank_rows(kernel) for kernel in group.kernels]
        for kernel, rows in zip(group.kernels, by_kernel, strict=True):
            self.skip_if_known_slow(group, kernel, rows[0])
            _skip_if_crowded(rows, self.machine.cores)
        while waiting := [index for index, rows in enumerate(by_kernel) if rows[0].status == "ok"]:
            if finished := self.attempt(group, [group.kernels[i] for i in waiting], [by_kernel[i] for i in waiting]):
                for index, rows in zip(waiting, finished.rows, strict=True):
                    by_kernel[index] = rows
                self.versions.update(finished.versions)
                self.blas, costs = finished.blas, finished.costs
                self.busy |= finished.busy
                break
        for kernel, (row, *_) in zip(group.kernels, by_kernel, strict=True):
            if row.status == "timeout" or row.seconds > runtime.TELLING_SECONDS:
                self.slow[_series(group, kernel)] = (runtime.work(group.cases[0]), row)
        for rows in by_kernel:
            for row, cost in zip(rows, costs, strict=True):
                row.bytes = row.bytes or cost.bytes_read + cost.bytes_written
                row.working_set_bytes, row.arithmetic = cost.working_set_bytes, cost.arithmetic or ""
        self.set_limits(group, by_kernel, costs)
        self.measured.append((group, by_kernel, costs))
        rows = [row for layer in zip(*by_kernel, strict=True) for row in layer]
        self.rows += rows
        self.reporter.deliver(rows)
        if not self.machine.ceilings and len(self.measured) == 1:  # only now, so that the first point does not wait
            self.measure_machine()

    def finish(self) -> None:
        """Measure the machine again if the rows show that its record is stale."""
        is_beaten = any(row.limit_seconds > MAX_LIMIT_FRACTION * row.seconds for row in self.rows)
        is_wanting = not self.busy and any(row.bound == limits.NO_LIMIT for row in self.rows)
        is_outdated = any(row.slowdown < OUTDATED for row in self.rows)
        may_improve = (self.machine.busy or not self.busy) and not limits.is_recent(self.machine)
        if is_outdated or ((is_beaten or is_wanting) and may_improve):
            self.measure_machine()

    def measure_machine(self) -> None:
        self.reporter.say("measuring this machine's limits")
        try:
            if self.machine.ceilings:
                self.machine = limits.improved(self.machine, self.isolate, self.stop)
            else:
                self.machine = limits.machine(isolate=self.isolate, stop=self.stop)
        except (MemoryError, client.Died) as error:
            warnings.warn(f"measuring the machine's limits failed: {error}", stacklevel=4)
        for measured in self.measured:
            self.set_limits(*measured)

    def attempt(self, group: Group, kernels: list[Kernel], rows: list[list[Row]]) -> benchmark.Finished | None:
        """The finished rows; or None, with the rows of whatever was to blame marked as failed."""
        settings = replace(self.settings, ceiling=next(iter(self.machine.ceilings), None))
        task = (benchmark.benchmark_case, group.cases, kernels, rows, settings)
        finished = None
        with closing(client.stream(*task, isolate=self.isolate, timeout=self.timeout, stop=self.stop)) as events:
            while True:
                try:
                    event = next(events)
                except StopIteration:
                    return finished
                except shipping.CannotTravel:
                    raise
                except Exception as error:
                    _blame(error, rows)
                    return None
                if isinstance(event, str):
                    self.reporter.say(f"{event}: {group}")
                else:
                    finished = event

    def skip_if_known_slow(self, group: Group, kernel: Kernel, row: Row) -> None:
        if group.network or _series(group, kernel) not in self.slow:
            return
        work, earlier = self.slow[_series(group, kernel)]
        growth = runtime.work(group.cases[0]) / max(work, 1)
        if earlier.status == "timeout" and growth >= 1:
            row.status, row.message = "skipped", f"it timed out on {earlier.name}, which is no larger"
        elif earlier.seconds * growth > self.settings.longest:
            row.status, row.message = "skipped", runtime.too_long(earlier.seconds * growth, self.settings.longest)

    def set_limits(self, group: Group, by_kernel: list[list[Row]], costs: list[Cost]) -> None:
        whole = inf if group.cases[0].cache == "cold" else sum(cost.working_set_bytes for cost in costs)
        for rows in by_kernel:
            for row, cost in zip(rows, costs, strict=True):
                repeats_itself = group.network and row.count > 1
                self.machine.set_limit(row, cost, cost.working_set_bytes if repeats_itself else whole)


def _skip_if_crowded(rows: list[Row], cores: int) -> None:
    """Our kernels start no more threads than there are cores. A peer would, and lose for that alone."""
    for row in rows:
        if row.peer and row.threads > cores:
            row.status, row.message = "skipped", f"its {row.threads} threads would outnumber the cores ({cores})"


def _series(group: Group, kernel: Kernel) -> tuple[Any, ...]:
    case = group.cases[0]
    return case.operator, case.dtype, case.layout, case.threads, kernel.name


def _blame(error: Exception, rows: list[list[Row]]) -> None:
    if isinstance(error, client.Died) and (found := benchmark.culprit(error.label)):
        kernel, layer = found
        for row in rows[kernel]:
            row.status, row.message = "skipped", f"it failed on {rows[kernel][layer].name}"
        rows[kernel][layer].status, rows[kernel][layer].message = error.status, str(error)
        return
    if isinstance(error, client.Died):
        status, message = error.status, f"{error.label or 'starting the worker'}: {error}"
    elif isinstance(error, Skip):
        status, message = "skipped", str(error)
    else:
        status = "crashed" if isinstance(error, MemoryError) else "error"
        message = f"setting up the case: {explain(error)}"
    for row in (row for each in rows for row in each):
        row.status, row.message = status, message
