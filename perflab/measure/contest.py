"""One case, or one network's pass, from start to finish: prepare, check and time every kernel. Runs in the worker."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from numba.core.event import install_timer

from perflab.measure import libraries
from perflab.measure.buffers import place
from perflab.measure.correctness.checks import Checker, problem
from perflab.measure.correctness.tolerance import ROUNDING_ONLY, Tolerance
from perflab.measure.errors import explain
from perflab.measure.hardware import probes
from perflab.measure.isolation.task import doing
from perflab.measure.row import TIMED, Row
from perflab.measure.timing import foresight
from perflab.measure.timing.rounds import Entrant, compete
from perflab.measure.timing.statistics import NOISY, interval
from perflab.measure.timing.stopwatch import Stopwatch
from perflab.model import Arrays, Call, Case, Kernel, Skip

DISTURBED = 1.1  # a core that is slower than its best by this factor is being shared or throttled
COLD_COPIES = 4  # timed in each turn, where one call is short
MOST_REALLOCATED_BYTES = 32 << 20  # over more pages than this, lucky and unlucky ones even out
Buffers = tuple[Arrays, np.ndarray]
_compiled: set[tuple[Any, ...]] = set()


@dataclass(frozen=True)
class Settings:
    seed: int
    budget: float
    longest: float  # a kernel that is expected to need more seconds than this for one call or pass is skipped
    ceiling: dict[str, Any] | None = None  # the machine's, for one thread
    tolerance: Tolerance = ROUNDING_ONLY


@dataclass(frozen=True)
class Finished:
    rows: list[list[Row]]  # by kernel, then layer
    versions: dict[str, str]
    blas: str


def working_set(cases: Sequence[Case]) -> int:
    return sum(case.cost.working_set_bytes for case in cases)


def culprit(label: str) -> tuple[int, int] | None:
    """The kernel and the layer that a contest had named when its process died."""
    kernel, _, layer = label.partition(" ")
    return (int(kernel), int(layer)) if kernel.isdigit() else None


def conduct(
    cases: list[Case], kernels: list[Kernel], rows: list[list[Row]], settings: Settings
) -> Iterator[str | Finished]:
    """Fill in blank rows, saying what is being done meanwhile."""
    contest = _Contest(cases, kernels, rows, settings)
    yield from contest.import_libraries()
    with libraries.thread_count(cases[0].threads), np.errstate(all="ignore"):
        yield from contest.skip_the_slow()
        yield from contest.check()
        if any(contest.watches):
            yield "timing"
            contest.time()
    yield Finished(rows, libraries.versions(kernel.requires for kernel in kernels), libraries.blas())


class _Contest:
    def __init__(self, cases: list[Case], kernels: list[Kernel], rows: list[list[Row]], settings: Settings) -> None:
        self.cases, self.kernels, self.rows, self.settings = cases, kernels, rows, settings
        self.is_network = bool(rows[0][0].network)
        self.allocations: list[list[Buffers]] = [[]]  # all are kept, or the next would get the same pages
        self.watches: list[dict[int, Stopwatch]] = [{} for _ in kernels]  # for the layers that passed their check

    @contextmanager
    def blaming(self, kernel: int, layer: int, every_layer: bool = False) -> Iterator[None]:
        """Whatever goes wrong in here, a crash included, is this kernel's."""
        doing(f"{kernel} {layer}")
        try:
            yield
        except (Exception, SystemExit) as error:
            status = "skipped" if isinstance(error, Skip) else "crashed" if isinstance(error, MemoryError) else "error"
            for row in self.rows[kernel] if every_layer else [self.rows[kernel][layer]]:
                row.status, row.message = status, str(error) if status == "skipped" else explain(error)

    @contextmanager
    def compiling(self, row: Row) -> Iterator[None]:
        with install_timer("numba:compiler_lock", lambda s: setattr(row, "compile_seconds", row.compile_seconds + s)):
            yield

    def announce(self, kernel: Kernel, otherwise: str) -> Iterator[str]:
        case = self.cases[0]
        key = (kernel.name, case.operator.name, case.dtype, case.layout)
        has_no_code = any(getattr(source, "signatures", None) == [] for source in kernel.sources)
        if not kernel.peer and (key not in _compiled or has_no_code):
            yield f"compiling {kernel.name}"
        elif otherwise:
            yield f"{otherwise} {kernel.name}"
        _compiled.add(key)

    def import_libraries(self) -> Iterator[str]:
        for index, kernel in enumerate(self.kernels):
            if kernel.requires and kernel.requires not in sys.modules:
                yield f"loading {kernel.name}"
                with self.blaming(index, 0, every_layer=True):
                    doing(f"{index} 0", patient=True)
                    import_module(kernel.requires)

    def skip_the_slow(self) -> Iterator[str]:
        longest = self.settings.longest
        for index, kernel in enumerate(self.kernels):
            if self.rows[index][0].status == "ok" and foresight.may_be_long(self.cases, longest):
                yield from self.announce(kernel, "")
                with self.blaming(index, 0, every_layer=True), self.compiling(self.rows[index][0]):
                    if (seconds := foresight.expected_seconds(kernel, self.cases, longest)) > longest:
                        raise Skip(foresight.too_long(seconds, longest, "a pass" if self.is_network else "a call"))

    def check(self) -> Iterator[str]:
        for layer, case in enumerate(self.cases):
            waiting = [index for index, rows in enumerate(self.rows) if rows[layer].status == "ok"]
            if self.is_network:
                yield f"checking layer {layer + 1} of {len(self.cases)}"
            if not waiting:
                self.allocations[0].append(((), np.empty(0)))
                continue
            doing("the operator's inputs or reference")
            inputs, out = _placed(problem(case, self.settings.seed), case)
            self.allocations[0].append((inputs, out))
            checker = (case.operator.checker or partial(Checker, tolerance=self.settings.tolerance))(case, inputs, out)
            for index in waiting:
                kernel, row = self.kernels[index], self.rows[index][layer]
                yield from self.announce(kernel, "" if self.is_network else "checking")
                with self.blaming(index, layer), self.compiling(row):
                    call = kernel.prepare(case, inputs, out)
                    outcome = checker.verify(kernel, call)
                    row.status, row.message = outcome.status, outcome.message
                    row.max_error, row.max_ulps = outcome.max_error, outcome.max_ulps
                    row.stand_in = call.stand_in.label if isinstance(call, Call) and call.stand_in else ""
                    if row.status in TIMED:
                        self.watches[index][layer] = Stopwatch(call)

    def time(self) -> None:
        self.entrants = {index: self.entrant(index) for index, watches in enumerate(self.watches) if watches}
        self.index_of = {id(entrant): index for index, entrant in self.entrants.items()}
        if self.cases[0].cache == "cold":
            self.make_cold()
        doing("timing a fixed loop")
        self.yardstick = probes.yardstick(self.settings.ceiling) if self.settings.ceiling else lambda: 1.0
        self.slowdowns: list[float] = []
        libraries.wait_for_idle_pools()
        collecting = gc.isenabled()
        gc.disable()
        try:
            entrants = [entrant for entrant in self.entrants.values() if not entrant.failed]
            compete(entrants, self.turn, self.reallocate, perf_counter, self.settings.budget, len(self.cases))
        finally:
            if collecting:
                gc.enable()
        self.slowdowns.append(self.yardstick())
        for index, entrant in self.entrants.items():
            if not entrant.failed:
                self.summarise(index, entrant)

    def entrant(self, index: int) -> Entrant:
        watches = self.watches[index]
        calls = [self.cases[layer].count if self.is_network else 1 for layer in watches]
        return Entrant([[watch] for watch in watches.values()], calls, repeatable=not self.is_network)

    @contextmanager
    def on_behalf_of(self, entrant: Entrant) -> Iterator[int]:
        index = self.index_of[id(entrant)]
        first = next(iter(self.watches[index]))
        with self.blaming(index, first, every_layer=True):
            yield index
        entrant.failed = self.rows[index][first].status not in TIMED

    def turn(self, entrant: Entrant) -> list[float] | None:
        if self.cases[0].threads > 1:
            libraries.wait_for_idle_pools()
        with self.on_behalf_of(entrant), libraries.kept_apart(self.cases[0].threads):
            return entrant.sample()
        return None

    def allocate(self) -> list[Buffers]:
        doing("copying the inputs")
        self.allocations.append([_placed(*each) for each in zip(self.allocations[0], self.cases, strict=True)])
        return self.allocations[-1]

    def prepared(self, index: int, buffers: list[Buffers]) -> list[Stopwatch]:
        calls = (self.kernels[index].prepare(self.cases[layer], *buffers[layer]) for layer in self.watches[index])
        return [Stopwatch(call) for call in calls]

    def reallocate(self, entrants: Sequence[Entrant]) -> None:
        self.slowdowns.append(self.yardstick())
        if self.cases[0].cache == "cold" or working_set(self.cases) > MOST_REALLOCATED_BYTES:
            return
        buffers = self.allocate()
        for entrant in entrants:
            with self.on_behalf_of(entrant) as index:
                entrant.watches = [[watch] for watch in self.prepared(index, buffers)]

    def make_cold(self) -> None:
        """Rotate through a filler larger than the caches, a spare copy that brings the code back, and timed copies."""
        size, threads = working_set(self.cases), self.cases[0].threads
        doing("emptying the caches")
        evict = probes.evictor(threads)
        copies = 0 if self.is_network or size > MOST_REALLOCATED_BYTES else COLD_COPIES if size < 1 << 20 else 1
        allocations = [self.allocate() for _ in range(copies)]
        for entrant in self.entrants.values():
            with self.on_behalf_of(entrant) as index:
                entrant.repeatable = False
                entrant.chill = partial(_chill, evict, entrant.watches[0][0] if copies else None, threads)
                if copies:
                    entrant.watches = [[self.prepared(index, buffers)[0] for buffers in allocations]]

    def summarise(self, index: int, entrant: Entrant) -> None:
        by_layer = zip(self.watches[index].items(), zip(*entrant.samples, strict=True), entrant.calls, strict=True)
        for (layer, watch), samples, calls in by_layer:
            with self.blaming(index, layer):
                row = self.rows[index][layer]
                row.call_seconds = watch.empty_seconds(calls)
                row.samples, row.allocations, row.calls_per_sample = list(samples), entrant.allocations, calls
                row.seconds, row.seconds_low, row.seconds_high = time = interval(samples, entrant.allocations)
                row.slowdown = median(self.slowdowns)
                if row.slowdown > DISTURBED:  # for the whole contest, so the samples cannot show it
                    row.seconds_low /= row.slowdown
                row.noisy = time.spread > NOISY or row.slowdown > DISTURBED


def _placed(buffers: Buffers, case: Case) -> Buffers:
    inputs, out = buffers
    return tuple(place(each, case.misalign) for each in inputs), place(out, case.misalign)


def _chill(evict: Callable[[], Any], spare: Callable[[int], float] | None, threads: int) -> None:
    evict()
    if threads > 1:
        libraries.wait_for_idle_pools()
    if spare:
        spare(1)
