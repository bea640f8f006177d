"""One case, or one network's pass, from start to finish: prepare, check and time every kernel. Runs in the worker."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import count
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from numba.core.event import install_timer

from perflab import autotune
from perflab.bench import autotuning, libraries
from perflab.bench.hardware import probes, processor
from perflab.bench.row import TIMED, Row
from perflab.bench.timing import fresh, runtime
from perflab.bench.timing.preemption import Monitor
from perflab.bench.timing.sampling import Candidate, Watch, burst_seconds, compete
from perflab.bench.timing.statistics import DISTURBED, NOISY, interval
from perflab.bench.timing.timer import Timer, entry_seconds
from perflab.bench.traffic import reconciled, traffic
from perflab.buffers import place, place_all, touch
from perflab.checks.checker import Checker
from perflab.checks.problems import problem
from perflab.checks.tolerance import ROUNDING_ONLY, Tolerance
from perflab.model import Arrays, Call, Case, Cost, Kernel, Skip
from perflab.worker.errors import explain
from perflab.worker.task import doing

COLD_COPIES = 4  # timed in each turn, where one call is short
MAX_REALLOCATED_BYTES = 32 << 20  # over more pages than this, lucky and unlucky ones even out
MAX_FRESH_COPIES, FRESH_BYTES = 8, 32 << 10  # timed in each turn; together they stay in L1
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
    costs: list[Cost]  # by layer
    versions: dict[str, str]
    blas: str
    busy: bool  # other programs were taking the core


def working_set(cases: Sequence[Case]) -> int:
    return sum(case.cost.working_set_bytes for case in cases)


def culprit(label: str) -> tuple[int, int] | None:
    """The kernel and the layer that a benchmark had named when its process died."""
    kernel, _, layer = label.partition(" ")
    return (int(kernel), int(layer)) if kernel.isdigit() else None


def benchmark_case(
    cases: list[Case], kernels: list[Kernel], rows: list[list[Row]], settings: Settings
) -> Iterator[str | Finished]:
    """Fill in blank rows, saying what is being done meanwhile."""
    benchmark = _Benchmark(cases, kernels, rows, settings)
    yield from benchmark.import_libraries()
    with libraries.thread_count(cases[0].threads), np.errstate(all="ignore"):
        yield from benchmark.skip_the_slow()
        with autotune.under(autotuning.conditions(cases)):
            yield from benchmark.check()
            if any(benchmark.watches):
                yield "timing"
                benchmark.look_for_threads()
                benchmark.agree_on_a_clock()
                benchmark.time()
                if draw := benchmark.look_for_learning():
                    yield "timing on fresh data"
                    benchmark.time(draw)
    versions = libraries.versions(kernel.requires for kernel in kernels)
    yield Finished(rows, benchmark.costs, versions, libraries.blas(), benchmark.busy)


class _Benchmark:
    def __init__(self, cases: list[Case], kernels: list[Kernel], rows: list[list[Row]], settings: Settings) -> None:
        self.cases, self.kernels, self.rows, self.settings = cases, kernels, rows, settings
        self.is_network = bool(rows[0][0].network)
        self.allocations: list[list[Buffers]] = [[]]  # all are kept, or the next would get the same pages
        self.watches: list[dict[int, Timer]] = [{} for _ in kernels]  # for the layers that passed their check
        self.is_race = cases[0].operator.checker is not None
        self.costs = [case.cost for case in cases]
        self.footprint = working_set(cases)
        self.setup_seconds = 0.0
        self.native, self.singly = True, False  # how all but peers are called
        self.busy = False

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
            if self.rows[index][0].status == "ok" and runtime.may_be_long(self.cases, longest):
                yield from self.announce(kernel, "")
                with self.blaming(index, 0, every_layer=True), self.compiling(self.rows[index][0]):
                    if (seconds := runtime.expected_seconds(kernel, self.cases, longest)) > longest:
                        raise Skip(runtime.too_long(seconds, longest, "a pass" if self.is_network else "a call"))

    def check(self) -> Iterator[str]:
        for layer, case in enumerate(self.cases):
            waiting = [index for index, rows in enumerate(self.rows) if rows[layer].status == "ok"]
            if self.is_network:
                yield f"checking layer {layer + 1} of {len(self.cases)}"
            if not waiting:
                self.allocations[0].append(((), np.empty(0)))
                continue
            doing("the operator's inputs or reference")
            started = perf_counter()
            inputs, out = problem(case, self.settings.seed)
            self.setup_seconds = perf_counter() - started
            inputs, out = _placed((inputs, out), case)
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
                        self.watches[index][layer] = Timer(call)
        if counted := [each.call.cost for each in self.rivals().values() if each.call.cost]:
            in_place = any(each.call.reset for each in self.rivals().values())
            self.costs = [reconciled(self.costs[0], min(counted, key=lambda cost: cost.working_set_bytes), in_place)]
            self.footprint = max(self.costs[0].working_set_bytes, traffic(self.allocations[0][0][0]).read)

    def rivals(self) -> dict[int, Timer]:
        """By kernel, those that still stand on the first layer. Peers are left out: they are called their own way."""
        return {
            index: watches[0]
            for index, watches in enumerate(self.watches)
            if 0 in watches and self.rows[index][0].status in TIMED and not self.kernels[index].peer
        }

    def look_for_threads(self) -> None:
        """Mark the user's functions that would use more threads than the one they are held to."""
        case, cores = self.cases[0], processor.cores()
        chosen = [index for index in self.rivals() if self.is_race or self.kernels[index].is_plain_function]
        if case.threads > 1 or cores == 1 or not chosen:
            return
        libraries.wait_for_idle_pools()
        for index in chosen:
            watch, row = self.watches[index][0], self.rows[index][0]
            row.parallel = bool(getattr(watch.call.function, "targetoptions", {}).get("parallel"))
            if not row.parallel:
                # An error on several threads is for a run on several threads to report.
                with self.blaming(index, 0), suppress(Exception), libraries.thread_count(cores):
                    row.parallel = libraries.uses_other_threads(partial(watch, 1))

    def agree_on_a_clock(self) -> None:
        """In a race, what one function needs is done to all."""
        rivals = self.rivals()
        self.singly = any(watch.singly for watch in rivals.values())
        self.native = not self.is_race or all(watch.native for watch in rivals.values())
        if self.singly or not self.native:
            for index in rivals:
                self.watches[index] = {layer: self.watch(index, old.call) for layer, old in self.watches[index].items()}

    def watch(self, index: int, call: Callable[[], object]) -> Timer:
        return Timer(call) if self.kernels[index].peer else Timer(call, self.native, self.singly)

    def look_for_learning(self) -> fresh.Draw | None:
        """A supply of new inputs, if some kernel is quicker on those that it has just seen."""
        suspects = [index for index in self.rivals() if self.rows[index][0].seconds < fresh.MAX_LEARNT_SECONDS]
        if self.is_network or not suspects or self.footprint > fresh.MAX_LEARNT_BYTES:
            return None
        case, ((inputs, _),), seeds = self.cases[0], self.allocations[0], count(self.settings.seed + 1)
        make = (lambda: problem(case, next(seeds))[0]) if self.setup_seconds < fresh.MAX_DRAW_SECONDS else None
        trials: dict[int, list[fresh.Trial]] = {index: [] for index in suspects}
        doing("drawing other inputs")
        if not (draw := fresh.source(inputs, make, np.random.default_rng(self.settings.seed))):
            return None
        try:
            for _ in range(fresh.TRIALS):
                seen, unseen = self.renewed(lambda: inputs), self.renewed(draw)
                for index in suspects:  # even those ruled out, since all must be able to take such inputs
                    doing(f"{index} 0")
                    copies = (partial(_hot, self.prepared(index, each)[0], each[0][0]) for each in (seen, unseen))
                    seconds = self.rows[index][0].seconds
                    trials[index].append(fresh.trial(seconds, self.watches[index][0], *copies))
                if all(map(fresh.is_ruled_out, trials.values())):
                    return None
        except Exception:  # nobody agreed to take other inputs
            return None
        for index in (index for index in suspects if fresh.is_learnt(trials[index])):
            self.rows[index][0].learnt_seconds = self.rows[index][0].seconds
        return draw

    def renewed(self, draw: fresh.Draw) -> list[Buffers]:
        doing("drawing other inputs")
        return [(place_all(draw(), self.cases[0].misalign), self.allocations[0][0][1])]

    def time(self, draw: fresh.Draw | None = None) -> None:
        standing = [index for index, rows in enumerate(self.rows) if any(row.status in TIMED for row in rows)]
        self.candidates = {index: self.candidate(index) for index in standing}
        self.index_of = {id(candidate): index for index, candidate in self.candidates.items()}
        if self.cases[0].cache == "cold":
            self.make_cold()
        if draw:
            self.make_fresh(draw)
        doing("timing a fixed loop")
        self.calibration = probes.calibration(self.settings.ceiling) if self.settings.ceiling else lambda: 1.0
        self.slowdowns: list[float] = []
        libraries.wait_for_idle_pools()
        collecting = gc.isenabled()
        gc.disable()
        try:
            candidates = [candidate for candidate in self.candidates.values() if not candidate.failed]
            compete(candidates, self.turn, self.reallocate, perf_counter, self.settings.budget, len(self.cases))
        finally:
            if collecting:
                gc.enable()
        self.slowdowns.append(self.calibration())
        self.busy = sum(each.preempted for each in candidates) > sum(len(each.samples) for each in candidates) / 10
        for index, candidate in self.candidates.items():
            if not candidate.failed:
                self.summarise(index, candidate)

    def candidate(self, index: int) -> Candidate:
        watches = self.watches[index]
        calls = [self.cases[layer].count if self.is_network else 1 for layer in watches]
        threads = self.cases[0].threads
        layers: list[list[Watch]] = [[watch] for watch in watches.values()]
        return Candidate(
            layers, calls, not self.is_network, monitor=Monitor(threads), burst_seconds=burst_seconds(threads)
        )

    @contextmanager
    def on_behalf_of(self, candidate: Candidate) -> Iterator[int]:
        index = self.index_of[id(candidate)]
        first = next(iter(self.watches[index]))
        with self.blaming(index, first, every_layer=True):
            yield index
        candidate.failed = self.rows[index][first].status not in TIMED

    def turn(self, candidate: Candidate) -> list[float] | None:
        if self.cases[0].threads > 1:
            libraries.wait_for_idle_pools()
        with self.on_behalf_of(candidate), libraries.kept_apart(self.cases[0].threads):
            return candidate.sample()
        return None

    def allocate(self) -> list[Buffers]:
        doing("copying the inputs")
        self.allocations.append([_placed(*each) for each in zip(self.allocations[0], self.cases, strict=True)])
        return self.allocations[-1]

    def prepared(self, index: int, buffers: list[Buffers]) -> list[Timer]:
        calls = (self.kernels[index].prepare(self.cases[layer], *buffers[layer]) for layer in self.watches[index])
        return [self.watch(index, call) for call in calls]

    def reallocate(self, candidates: Sequence[Candidate]) -> None:
        self.slowdowns.append(self.calibration())
        if self.cases[0].cache == "cold" or self.footprint > MAX_REALLOCATED_BYTES:
            return
        buffers = self.allocate()
        for candidate in candidates:
            with self.on_behalf_of(candidate) as index:
                candidate.watches = [[watch] for watch in self.prepared(index, buffers)]

    def make_cold(self) -> None:
        """Rotate through a filler larger than the caches, a spare copy that brings the code back, and timed copies."""
        size, threads = self.footprint, self.cases[0].threads
        doing("emptying the caches")
        evict = probes.evictor(threads)
        copies = 0 if self.is_network or size > MAX_REALLOCATED_BYTES else COLD_COPIES if size < 1 << 20 else 1
        allocations = [self.allocate() for _ in range(copies)]
        for candidate in self.candidates.values():
            with self.on_behalf_of(candidate) as index:
                candidate.repeatable = False
                candidate.before_burst = partial(
                    _flush_cache, evict, candidate.watches[0][0] if copies else None, threads
                )
                if copies:
                    candidate.watches = [[self.prepared(index, buffers)[0] for buffers in allocations]]

    def make_fresh(self, draw: fresh.Draw) -> None:
        """Before each burst, prepare single calls on new values."""
        copies = max(1, min(MAX_FRESH_COPIES, FRESH_BYTES // max(self.footprint, 1)))

        def renew(index: int, candidate: Candidate, before_burst: Callable[[], object] | None) -> None:
            watches = [self.prepared(index, self.renewed(draw))[0] for _ in range(copies)]
            candidate.watches = [[*watches]]
            doing(f"{index} 0")
            if before_burst:
                before_burst()
            else:  # drawing has pushed the kernel's code, and perhaps the new values, out of the caches
                self.watches[index][0](1)
                touch(argument for watch in watches for argument in watch.call.args)

        for index in self.rivals():
            candidate = self.candidates[index]
            candidate.repeatable, self.rows[index][0].fresh = False, True
            candidate.before_burst = partial(renew, index, candidate, candidate.before_burst)

    def summarise(self, index: int, candidate: Candidate) -> None:
        by_layer = zip(self.watches[index].items(), zip(*candidate.samples, strict=True), candidate.calls, strict=True)
        for (layer, watch), samples, calls in by_layer:
            with self.blaming(index, layer):
                row = self.rows[index][layer]
                row.native, row.call_seconds = watch.native, watch.empty_seconds(calls)
                if not (row.native or row.peer) and any(each.native for each in self.rivals().values()):
                    row.call_seconds = max(row.call_seconds, entry_seconds())
                row.samples, row.allocations, row.calls_per_sample = list(samples), candidate.allocations, calls
                row.seconds, row.seconds_low, row.seconds_high = time = interval(samples, candidate.allocations)
                row.slowdown = median(self.slowdowns)
                if row.slowdown > DISTURBED:  # for the whole benchmark, so the samples cannot show it
                    row.seconds_low /= row.slowdown
                row.estimated, row.mean_seconds = candidate.is_estimated, candidate.uneven_mean
                row.noisy = time.spread > NOISY or row.slowdown > DISTURBED or row.estimated


def _hot(watch: Timer, inputs: Arrays, calls: int) -> float:
    touch(watch.call.args or inputs)
    return watch(calls)


def _placed(buffers: Buffers, case: Case) -> Buffers:
    inputs, out = buffers
    return place_all(inputs, case.misalign), place(out, case.misalign)


def _flush_cache(evict: Callable[[], Any], spare: Callable[[int], float] | None, threads: int) -> None:
    evict()
    if threads > 1:
        libraries.wait_for_idle_pools()
    if spare:
        spare(1)
