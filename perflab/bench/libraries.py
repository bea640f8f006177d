"""Other libraries in this process: their thread pools, their versions and their BLAS."""

import os
import platform
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from time import monotonic, process_time, sleep, thread_time

import numba
import psutil
from threadpoolctl import ThreadpoolController

MAX_SPIN_SECONDS = 0.25
MIN_HELP_SECONDS = 5e-6
TICK_SECONDS = 0.016  # how stale another thread's CPU time may be


@lru_cache(maxsize=1)
def _pools(_module_count: int) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()


@contextmanager
def thread_count(threads: int) -> Iterator[None]:
    """Hold BLAS, OpenMP and `prange` to so many threads."""
    before = numba.get_num_threads()
    with _pools(len(sys.modules)).limit(limits=threads):
        numba.set_num_threads(min(threads, vars(numba.config)["NUMBA_NUM_THREADS"]))
        try:
            yield
        finally:
            numba.set_num_threads(before)


@contextmanager
def kept_apart(threads: int) -> Iterator[None]:
    """Keep the other threads off this one's core.

    Linux may wake a pool's thread on its caller's core, above all in a virtual machine. Each then spins in wait for
    the other, and a call of microseconds takes milliseconds.
    """
    if sys.platform != "linux" or threads == 1 or len(allowed := os.sched_getaffinity(0)) == 1:
        yield
        return
    mine, before = {psutil.Process().cpu_num()} & allowed or {min(allowed)}, {}
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(OSError):  # it has just ended
            before[thread] = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, mine if thread == threading.get_native_id() else allowed - mine)
    try:
        yield
    finally:
        for thread in map(int, os.listdir("/proc/self/task")):
            with suppress(OSError):
                os.sched_setaffinity(thread, before.get(thread, allowed))


def wait_for_idle_pools() -> None:
    """A pool spins for a while after its work, on cores that the next kernel needs."""
    deadline = monotonic() + MAX_SPIN_SECONDS
    while _another_thread_runs() and monotonic() < deadline:
        sleep(0)


def uses_other_threads(call: Callable[[], object]) -> bool:
    """Whether a call makes another thread work. The pools must be idle beforehand."""
    # Each pair of clocks is read in the order that cannot make this thread's time look like another's.
    own = thread_time()
    before = process_time() - own
    call()
    wait_for_idle_pools()  # a thread's time is counted once it stops
    everyone = process_time()
    return everyone - thread_time() - before > MIN_HELP_SECONDS


def _another_thread_runs() -> bool:
    if sys.platform != "linux":
        before = process_time() - thread_time()
        sleep(TICK_SECONDS)
        return process_time() - thread_time() - before > TICK_SECONDS / 4
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended
            if int(task.name) != threading.get_native_id() and b") R " in (task / "stat").read_bytes():
                return True
    return False


def versions(modules: Iterable[str]) -> dict[str, str]:
    """Of Python, perflab, its compilers, and those of `modules` that have been imported."""
    found = {"python": platform.python_version(), "perflab": _own_version()}
    for name in ("numpy", "numba", "llvmlite", *(module.partition(".")[0] for module in modules)):
        if version := getattr(sys.modules.get(name), "__version__", None):
            found[name] = str(version)
    return found


@lru_cache
def _own_version() -> str:
    try:
        return metadata.version("perflab")
    except metadata.PackageNotFoundError:
        return "not installed"


def blas() -> str:
    """NumPy's BLAS and the kernel that it chose for this CPU, as in "openblas 0.3.31 SkylakeX"."""
    for pool in _pools(len(sys.modules)).select(user_api="blas").info():
        if not {"scipy", "scipy.libs"} & set(Path(pool["filepath"]).parts):  # SciPy's wheels bring their own
            return " ".join(filter(None, (pool["internal_api"], pool["version"], pool.get("architecture"))))
    return sys.modules["numpy"].show_config("dicts")["Build Dependencies"]["blas"]["name"]
