"""A peer is a library with several ways, or variants, to compute an operator. It runs the fastest one for each case."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from importlib import import_module
from inspect import unwrap
from typing import Any

import numpy as np

from perflab.autotune import Autotuner
from perflab.model import DTYPES, QUANTISED, Arrays, Call, Case, Kernel, Skip

Variant = Callable[[Case, Arrays, np.ndarray], Call]
CACHE_LINE = 64
MAX_SATURATION_PROBES = 4096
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
        sources = tuple({unwrap(each): each for each in variants}.values())  # several may wrap one function
        return Kernel(
            self.name, Peer(self, variants), peer=True, requires=self.module, sources=sources, scratch=self.scratch
        )


class Peer:
    """A kernel's `prepare` that autotunes over its variants the first time that it meets a case."""

    def __init__(self, library: Library, variants: Sequence[Variant]) -> None:
        self.library, self.variants = library, variants
        self.autotuner = Autotuner[Variant]()

    def __call__(self, case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        need(all(array.size for array in (*inputs, out)), "an array is empty")
        self.library.use_threads(case.threads)
        reasons: list[str] = []
        failures: list[Exception] = []

        def prepare(variant: Variant) -> Call | None:
            try:
                call = self.usable(variant, case, inputs, out)
                call()  # some fail only now, and the first call may compile and allocate
                return replace(call, empty=empty_call(variant, smallest(case)))
            except Skip as reason:
                reasons.append(str(reason))
            except (AttributeError, RuntimeError) as error:  # not every version and build has every variant
                failures.append(error)
            return None

        offsets = tuple(array.ctypes.data % CACHE_LINE for array in (*inputs, out))
        key = (str(case), case.threads, case.cache, offsets)
        with warnings.catch_warnings(action="ignore"), preserved(out, case.operator.reads_output(case)):
            chosen = self.autotuner.choose(key, self.variants, prepare, lambda variant: variant(case, *problem(case)))
        if chosen:
            return chosen[1]
        if failures:
            raise failures[-1]
        raise Skip(next(filter(None, reasons), f"has no {case.operator.name} in {case.dtype}"))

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


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy of a dense array that starts a cache line, as our own kernels' scratch does. NumPy's seldom do."""
    block = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, block.data, -block.ctypes.data % CACHE_LINE, array.strides)
    copy[...] = array
    return copy


@contextmanager
def preserved(array: np.ndarray, matters: bool) -> Iterator[None]:
    saved = array.copy() if matters else None
    yield
    if saved is not None:
        array[...] = saved


def smallest(case: Case) -> Case:
    """The same operation on next to no data: what is left of its time is the cost of calling the library.

    It must take the same path through the library, in as many calls. So an axis longer than 1 stays so, and a window
    keeps its taps, which NumPy takes one call at a time.
    """
    params = {name: value for name, value in case.params.items() if name not in ("input_stride", "output_stride")}
    shape = tuple(min(size, 2) for size in case.shape)
    if "window" in case.arguments:
        params = {"window": case.arguments["window"]}
        shape = (1, *params["window"], shape[3])
    return Case(case.operator, case.dtype, case.layout, shape, params, threads=case.threads)


def problem(case: Case) -> tuple[Arrays, np.ndarray]:
    assert case.operator.output
    out = case.operator.output(case)
    out[...] = 0
    return case.operator.inputs(case, np.random.default_rng(0)), out


@lru_cache(KEPT_EMPTY_CALLS)
def empty_call(variant: Variant, case: Case) -> Callable[[], object] | None:
    try:
        call = variant(case, *problem(case))
    except Skip:
        return None
    return partial(call.function, *call.args)  # calling a `Call` would add a Python frame, which the real one lacks


def saturates(variant: Variant, case: Case) -> bool:
    return "a_quant" in case.params and extremes_go_wrong(variant, replace(smallest(case), shape=(16, 16, 64)))


@lru_cache(MAX_SATURATION_PROBES)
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
