"""A peer is a library with several ways, or variants, to compute an operator. It runs the fastest one for each case."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from math import inf
from time import perf_counter
from typing import Any

import numpy as np

from perflab.model import DTYPES, QUANTISED, Arrays, Call, Case, Kernel, Skip

Variant = Callable[[Case, Arrays, np.ndarray], Call]
TRIALS = 8
TRIAL_SECONDS = 0.005  # three trials that take this long are enough
SLOW_SECONDS = 0.05  # and so are two that take this long
REMEMBERED = 4096
KEPT_EMPTY_CALLS = 64  # each may hold a model and its threads


class Lazy:
    """A module that is imported on first use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # inspection and pickling must not import it
            raise AttributeError(name)
        try:
            return getattr(import_module(self._name), name)
        except ModuleNotFoundError as missing:
            raise Skip(f"{missing.name} is not installed") from None


@dataclass(frozen=True)
class Library:
    name: str
    module: str
    use_threads: Callable[[int], Any] = lambda threads: None  # where the count is global rather than the variant's
    widens_bytes: bool = False  # it computes on 8-bit values as floats
    owns_buffers: bool = False

    def scratch(self, case: Case) -> int:
        """About the most that a variant holds: a copy of every array, as f32 where it cannot compute in the dtype."""
        size, itemsize = case.cost.working_set_bytes, DTYPES[case.dtype].itemsize
        if case.operator.name == "relu":
            return size if self.owns_buffers else 0
        return size * 4 // itemsize if case.dtype == "f16" or self.widens_bytes else size

    def kernel(self, *variants: Variant) -> Kernel:
        return Kernel(
            self.name, Peer(self, variants), peer=True, requires=self.module, sources=variants, scratch=self.scratch
        )


class Peer:
    """A kernel's `prepare` that races its variants the first time that it meets a case."""

    def __init__(self, library: Library, variants: Sequence[Variant]) -> None:
        self.library, self.variants = library, variants
        self.winners: dict[tuple[str, int], Variant] = {}

    def __call__(self, case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        need(all(array.size for array in (*inputs, out)), "an array is empty")
        self.library.use_threads(case.threads)
        key = (str(case), case.threads)
        with warnings.catch_warnings(action="ignore"):
            if key in self.winners:
                call = self.winners[key](case, inputs, out)
            else:
                if len(self.winners) >= REMEMBERED:
                    self.winners.clear()
                self.winners[key], call = self.race(case, inputs, out)
            return replace(call, empty=empty_call(self.winners[key], smallest(case)))

    def race(self, case: Case, inputs: Arrays, out: np.ndarray) -> tuple[Variant, Call]:
        best, winner, reasons, failure = inf, None, [], None
        with preserved(out, case.operator.reads_output(case)):
            for variant in self.variants:
                try:
                    call = self.usable(variant, case, inputs, out)
                    if (seconds := best_time(call, best)) < best:
                        best, winner = seconds, (variant, call)
                except Skip as reason:
                    reasons.append(str(reason))
                except (AttributeError, RuntimeError) as error:  # not every version and build has every variant
                    failure = error
        if winner is None:
            raise failure or Skip(next(filter(None, reasons), f"has no {case.operator.name} in {case.dtype}"))
        return winner

    @staticmethod
    def usable(variant: Variant, case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        call = variant(case, inputs, out)
        need(not saturates(variant, case), "its 8-bit products saturate on this CPU")
        return call


def need(condition: Any, reason: str = "") -> None:
    """Leave the case to another variant. Give no reason where this one is simply for another dtype or layout."""
    if not condition:
        raise Skip(reason)


def need_dense(*arrays: np.ndarray) -> None:
    need(all(array.flags.c_contiguous for array in arrays), "takes only contiguous arrays")


@contextmanager
def preserved(array: np.ndarray, matters: bool) -> Iterator[None]:
    saved = array.copy() if matters else None
    yield
    if saved is not None:
        array[...] = saved


def best_time(call: Call, to_beat: float) -> float:
    """The least of a few trials. The first may compile and allocate, and any one may be interrupted."""
    best, spent = inf, 0.0
    for trial in range(TRIALS):
        start = perf_counter()
        call()
        seconds = perf_counter() - start
        best, spent = min(best, seconds), spent + (seconds if trial else 0)
        if (trial >= 1 and (best > 4 * to_beat or spent > SLOW_SECONDS)) or (trial >= 2 and spent > TRIAL_SECONDS):
            break
    return best


def smallest(case: Case) -> Case:
    """The same operation on next to no data: what is left of its time is the cost of calling the library."""
    params = {name: value for name, value in case.params.items() if name not in ("input_stride", "output_stride")}
    shape = (1,) * len(case.shape)
    if "window" in case.arguments:
        params = {"window": (2, 2)}
        shape = (1, 2, 2, 1)
    return Case(case.operator, case.dtype, case.layout, shape, params, threads=case.threads)


def problem(case: Case) -> tuple[Arrays, np.ndarray]:
    assert case.operator.output
    out = case.operator.output(case)
    out[...] = 0
    return case.operator.inputs(case, np.random.default_rng(0)), out


@lru_cache(KEPT_EMPTY_CALLS)
def empty_call(variant: Variant, case: Case) -> Call | None:
    try:
        return variant(case, *problem(case))
    except Skip:
        return None


def saturates(variant: Variant, case: Case) -> bool:
    return "a_quant" in case.params and extremes_go_wrong(variant, replace(smallest(case), shape=(16, 16, 64)))


@lru_cache(REMEMBERED)
def extremes_go_wrong(variant: Variant, case: Case) -> bool:
    """Without VNNI, x86 libraries add pairs of 8-bit products in 16 bits. The largest inputs show it."""
    assert case.dtype in QUANTISED
    top, k = np.iinfo(DTYPES[case.dtype]).max, case.shape[2]
    quants = {"a_quant": (1.0, top - 255), "b_quant": (1.0, top - 127), "output_quant": (255 * 127 * k / 100, 0)}
    probe = replace(case, params={**case.params, **quants, "alpha": 1.0, "beta": 0.0})
    inputs, out = problem(probe)
    for array in inputs:
        array[...] = top
    call = variant(probe, inputs, out)
    call()
    return bool(np.any((call.fetch() if call.fetch else out) != 100))
