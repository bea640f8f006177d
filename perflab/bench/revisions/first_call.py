"""Time a first call, which is the only one that does the work where code keeps its results."""

import sys
from collections.abc import Callable
from threading import get_ident
from time import perf_counter, thread_time
from typing import Any

from numba.core import event

AFTERMATH = 0.02  # of the time spent loading code: dispatch and cold caches, which are no work of the call's either
_clock = perf_counter if sys.platform == "win32" else thread_time  # Windows counts CPU time in ticks of 16 ms


class _Loading(event.Listener):
    """The CPU time that this thread spends importing or in Numba's compiler, either of which may start the other."""

    def __init__(self) -> None:
        self.seconds, self._depth, self._thread = 0.0, 0, get_ident()

    def on_start(self, _: object = None) -> None:
        if get_ident() == self._thread:
            self.seconds -= 0 if self._depth else _clock()
            self._depth += 1

    def on_end(self, _: object = None) -> None:
        if get_ident() == self._thread:
            self._depth -= 1
            self.seconds += 0 if self._depth else _clock()


def working_seconds(call: Callable[[], object]) -> float:
    """The CPU time of a call, less what went on importing and compiling."""
    loading = _Loading()
    machinery = vars(sys.modules["importlib._bootstrap"])
    find_and_load = machinery["_find_and_load"]  # both `import` and `import_module` go through it

    def timed_import(*arguments: Any) -> Any:
        loading.on_start()
        try:
            return find_and_load(*arguments)
        finally:
            loading.on_end()

    machinery["_find_and_load"] = timed_import
    try:
        with event.install_listener("numba:compiler_lock", loading):
            started = _clock()
            call()
            return _clock() - started - (1 + AFTERMATH) * loading.seconds
    finally:
        machinery["_find_and_load"] = find_and_load
