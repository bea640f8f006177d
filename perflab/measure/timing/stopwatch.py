"""Time a number of calls to one prepared kernel, and as many empty calls."""

from collections.abc import Callable
from functools import partial
from itertools import repeat
from math import ceil
from statistics import median
from time import perf_counter_ns
from typing import Any

from perflab.measure.timing.preemption import Monitor, Reading
from perflab.model import Call
from perflab.simd.repeating import Repeat, compiled_for, native_loops

EMPTY_SAMPLES = 5
EMPTY_SAMPLE_SECONDS = 30e-6


class Stopwatch:
    """A Numba function is repeated in native code and anything else from Python. It must have been called once."""

    def __init__(self, prepared: Callable[[], Any], native: bool = True) -> None:
        self.call = call = prepared if isinstance(prepared, Call) else Call(prepared)
        if native and (target := compiled_for(call.function, call.args)):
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
        if self.call.reset is None:
            return max(self._full(calls), 1) / 1e9
        total = self._full(1)
        for _ in range(calls - 1):
            self.call.reset()
            total += self._full(1)
        return max(total, 1) / 1e9

    def _reset(self) -> None:
        if self.call.reset:
            self.call.reset()

    def empty_seconds(self, calls: int) -> float:
        """What one call would seem to cost, in a sample of so many, if it did no work."""
        self._empty(1)
        calls = 1 if self.call.reset else min(calls, ceil(EMPTY_SAMPLE_SECONDS * 1e9 / max(self._empty(1), 1)))
        return median(self._empty(calls) for _ in range(EMPTY_SAMPLES)) / calls / 1e9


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
