"""Time a number of calls to one prepared kernel, and as many empty calls."""

from collections.abc import Callable
from functools import partial
from itertools import repeat
from math import ceil
from statistics import median
from time import perf_counter_ns
from typing import Any

import numpy as np

from perflab.bench.timing.preemption import Monitor, Reading
from perflab.model import Call
from perflab.simd.compiled import specialise
from perflab.simd.repeating import Repeat, compiled_for, native_loops

EMPTY_SAMPLES = 5
EMPTY_SAMPLE_SECONDS = 30e-6
ENTRY_CALLS = 50


class Timer:
    """A Numba function is repeated in native code and anything else from Python. It must have been called once.

    So that it can be timed as a rival is, `native=False` calls it from Python, and `singly` reads the clock around
    each call, as is done for one whose arguments must be restored.
    """

    def __init__(self, prepared: Callable[[], Any], native: bool = True, singly: bool = False) -> None:
        self.call = call = prepared if isinstance(prepared, Call) else Call(prepared)
        target = compiled_for(call.function, call.args) if native else None
        self.native = target is not None
        self.singly = singly or call.reset is not None
        if target:
            self._full, self._empty = native_loops(target, call.args)
        else:
            self._full, self._empty = _python_loop(call.function, call.args), _python_loop(_nothing, call.args)
        if call.empty:
            self._empty = _python_loop(call.empty, ())

    def __call__(self, calls: int) -> float:
        """The wall-clock seconds that so many calls take."""
        seconds = self._seconds(calls)
        self._reset()
        return seconds

    def read(self, calls: int, monitor: Monitor) -> Reading:
        """The same, less the time that other programs held the core."""
        reading = monitor.read(partial(self._seconds, calls))
        self._reset()  # outside the reading, or its CPU time would pass for the call's
        return reading

    def _seconds(self, calls: int) -> float:
        if not self.singly:
            return max(self._full(calls), 1) / 1e9
        total = self._full(1)
        for _ in range(calls - 1):
            self._reset()
            total += self._full(1)
        return max(total, 1) / 1e9

    def _reset(self) -> None:
        if self.call.reset:
            self.call.reset()

    def empty_seconds(self, calls: int) -> float:
        """What one call would seem to cost, in a sample of so many, if it did no work."""
        self._empty(1)
        calls = 1 if self.singly else min(calls, ceil(EMPTY_SAMPLE_SECONDS * 1e9 / max(self._empty(1), 1)))
        return median(self._empty(calls) for _ in range(EMPTY_SAMPLES)) / calls / 1e9


def entry_seconds() -> float:
    """What it costs to enter compiled code from Python, which a call in a native loop does not pay."""
    watch = Timer(specialise(_ignore, np.empty(1), np.empty(1)), native=False)
    return min(watch(ENTRY_CALLS) for _ in range(EMPTY_SAMPLES)) / ENTRY_CALLS


def _ignore(x: np.ndarray, out: np.ndarray) -> None:
    pass


def _python_loop(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Repeat:
    def loop(calls: int) -> int:
        turns = repeat(None, calls)
        start = perf_counter_ns()
        for _ in turns:
            function(*arguments)
        return perf_counter_ns() - start

    return loop


def _nothing(*_: Any) -> None:
    pass
