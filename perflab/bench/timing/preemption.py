"""Take the time that other programs held the core out of a wall-clock time, and leave a call's own waiting in it."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import sub
from typing import NamedTuple

MIN_LOST_SECONDS = 20e-6  # less than this is an interrupt, or the reading of the clocks
MIN_LOST_SHARE = 0.01
WAKE_SECONDS = 60e-6  # a thread may queue this long for an idle core, which is a cost of the call that woke it
CPU_TICK_SECONDS = 0.016 if sys.platform == "win32" else 0.0
HAS_SCHEDSTAT = os.path.exists("/proc/self/schedstat")  # only Linux tells a thread's queueing from its sleeping


class Reading(NamedTuple):
    seconds: float
    preempted: bool = False
    estimated: bool = False  # what was lost is not known exactly, so `seconds` may be wrong either way


class Usage(NamedTuple):
    """What the scheduler has counted for one thread."""

    running: float = 0.0
    queued: float = 0.0  # ready to run, while something else had the core
    timeslices: float = 0


class Monitor:
    """Corrects the timings of one call. Until that is seen to wait or to use threads, CPU time is all that it reads."""

    def __init__(self, threads: int = 1) -> None:
        self.waits = threads > 1

    def read(self, timed: Callable[[], float]) -> Reading:
        """Run `timed`, which returns the wall-clock seconds of its work."""
        if not HAS_SCHEDSTAT:
            started = time.process_time()
            seconds = timed()
            doubtful = _matters(seconds - (time.process_time() - started) - CPU_TICK_SECONDS, seconds)
            return Reading(seconds, doubtful, doubtful)
        return self._read_all_threads(timed) if self.waits else self._read_this_thread(timed)

    def _read_this_thread(self, timed: Callable[[], float]) -> Reading:
        sleeps = _voluntary_switches()
        own_before = time.thread_time()
        all_before = time.process_time()
        seconds = timed()
        everyone = time.process_time() - all_before
        own = time.thread_time() - own_before
        if _voluntary_switches() > sleeps or _matters(everyone - own, seconds):
            self.waits = True
            return Reading(seconds, preempted=True, estimated=True)
        return Reading(own, preempted=True) if _matters(seconds - own, seconds) else Reading(seconds)

    def _read_all_threads(self, timed: Callable[[], float]) -> Reading:
        started = time.perf_counter()  # it spans the counters, so no delay is taken off that it did not see
        before = _usage()
        sleeps = _voluntary_switches()
        own_before = time.thread_time()
        seconds = timed()
        own = time.thread_time() - own_before
        slept = _voluntary_switches() > sleeps
        used = {thread: Usage(*map(sub, usage, before.get(thread, Usage()))) for thread, usage in _usage().items()}
        elapsed = time.perf_counter() - started
        caller = used.pop(threading.get_native_id())
        helpers = [usage for usage in used.values() if usage.running]
        return corrected(seconds, elapsed, undisturbed(elapsed, caller) if slept else own, helpers, os.cpu_count() or 1)


def undisturbed(elapsed: float, usage: Usage) -> float:
    """What a thread spent on running and on sleeping of its own accord."""
    lost = max(0.0, usage.queued - WAKE_SECONDS * usage.timeslices)
    return max(elapsed - lost, usage.running)  # a delay is counted when it ends, so it may have begun before


def corrected(seconds: float, elapsed: float, caller: float, helpers: Sequence[Usage], cores: int) -> Reading:
    """The time of a call, from its caller's undisturbed time and the other threads that ran while `elapsed` passed.

    A team is as late as its most delayed thread. Delays at different moments add up, and one that held nobody up
    costs nothing, so with helpers the result is an estimate.
    """
    own = min([caller, *(undisturbed(elapsed, usage) for usage in helpers)])
    own = max(own, sum(usage.running for usage in helpers) / cores)  # too many threads queue behind each other
    if not _matters(seconds - own, seconds):
        return Reading(seconds)
    return Reading(own, preempted=True, estimated=bool(helpers))


def _matters(lost: float, seconds: float) -> bool:
    return lost > max(MIN_LOST_SECONDS, MIN_LOST_SHARE * seconds)


def _voluntary_switches() -> int:
    import resource  # Windows has none

    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _usage() -> dict[int, Usage]:
    found = {}
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(OSError), open(f"/proc/self/task/{thread}/schedstat", "rb", buffering=0) as file:  # it may end
            _, queued, timeslices = map(int, file.read(80).split())
            # The file's own running time lags by a tick. This is the clock that pthread_getcpuclockid would give.
            found[thread] = Usage(time.clock_gettime(~thread << 3 | 6), queued / 1e9, timeslices)
    return found
