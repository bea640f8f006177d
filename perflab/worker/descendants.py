"""End a worker together with every process that its kernels started."""

import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil


def family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [*process.children(recursive=True), process]
    return []


def kill_tree(pid: int, known: Iterable[psutil.Process]) -> None:
    """Kill the group that `pid` leads, which holds orphans too, and the families of `known`, which may have left it."""
    for process in [member for each in known for member in family(each)]:
        if process.pid != os.getpid():
            with suppress(psutil.Error):
                process.kill()
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
            os.killpg(pid, signal.SIGKILL)


def kill_worker(pid: int) -> None:
    """For the guard, and for the worker itself, once the parent is gone."""
    known = []
    with suppress(psutil.Error):
        known.append(psutil.Process(pid))
    kill_tree(pid, known)
