"""The parent's side of the worker: one long-lived process in which kernels may crash, hang or be stopped.

It is a plain subprocess. Forking is unsafe once OpenMP has run, and multiprocessing's spawn re-runs the user's script.
"""

import atexit
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any

import psutil

from perflab.measure.hardware import memory
from perflab.measure.isolation import task, travel
from perflab.measure.isolation.task import Board, Stopped, doing
from perflab.measure.isolation.user_code import user_files

__all__ = ["Died", "Stopped", "doing", "shut_down", "stream"]

POLL_SECONDS = 0.05
GRACE_SECONDS = 0.1  # for a task to stop by itself, which keeps the worker and all that it has compiled
SERVE = "import sys; sys.path[:] = sys.argv[1:]; from perflab.measure.isolation.task import serve; serve()"
# A worker stuck in native code cannot notice that its parent has gone, so a second, idle process does.
GUARD = "import os, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), 9)"
# Idle pools spin for about a millisecond: enough to stay awake between calls, and soon waited out between kernels.
BRIEF_SPINNING = {"OPENBLAS_THREAD_TIMEOUT": "21", "GOMP_SPINCOUNT": "50000", "KMP_BLOCKTIME": "1"}


class Died(RuntimeError):
    """The worker is gone. `status` is "crashed" or "timeout"; `label` is what the task last said it was `doing`."""

    def __init__(self, status: str, message: str, label: str) -> None:
        super().__init__(message)
        self.status, self.label = status, label


class _Worker:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self.files: dict[str, int] = {}
        self.busy = False
        # The worker's standard error is a file that opens with the board.
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.log.write(bytes(Board.SIZE))
        self.board = Board(self.log.fileno())
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", SERVE, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**BRIEF_SPINNING, **os.environ},
            start_new_session=True,  # Ctrl-C is for the parent alone
        )
        self.guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", GUARD, str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.usage = psutil.Process(self.process.pid)
        self.requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        for carry in (self._carry_requests, self._carry_replies):
            threading.Thread(target=carry, daemon=True, name="perflab worker").start()

    def _carry_requests(self) -> None:
        with suppress(OSError), self.process.stdin as pipe:
            for request in iter(self.requests.get, None):
                pickle.dump(request, pipe)
                pipe.flush()

    def _carry_replies(self) -> None:
        with suppress(EOFError, pickle.UnpicklingError), self.process.stdout as pipe:
            while True:
                self.replies.put(pickle.load(pipe))
        self.replies.put(("died", b""))

    def is_current(self, files: dict[str, int]) -> bool:
        """Whether it is alive and idle, and no module that it may have imported has been edited since."""
        unedited = all(self.files.setdefault(file, edited) == edited for file, edited in files.items())
        return self.owner == os.getpid() and self.process.poll() is None and unedited and not self.busy

    def perform(self, request: bytes, timeout: float | None, stopped: Callable[[], bool]) -> Generator[Any, None, None]:
        most_memory = self._memory() + 0.9 * memory.free_bytes()
        self.log_start = os.fstat(self.log.fileno()).st_size
        self.board.write("", patient=True)
        self.board.ask_to_stop(False)
        self.busy = True
        self.requests.put(request)
        seen, since = 0, monotonic()
        while not stopped():
            try:
                kind, payload = self.replies.get(timeout=POLL_SECONDS)
            except queue.Empty:
                changes, patient, _ = self.board.read()
                if patient or changes != seen:
                    seen, since = changes, monotonic()
                elif timeout is not None and monotonic() - since > timeout:
                    raise self._died("timeout", f"no answer within the timeout of {timeout:g} s") from None
                if (used := self._memory()) > most_memory:
                    raise self._died("crashed", f"ran out of memory at {memory.gigabytes(used)}") from None
                continue
            if kind == "died":
                raise self._died("crashed", self._cause_of_death())
            self.busy = kind == "event"
            if kind == "error":
                raise pickle.loads(payload)
            if kind == "end":
                return
            yield pickle.loads(payload)
            since = monotonic()
        raise Stopped

    def _memory(self) -> int:
        with suppress(psutil.Error):
            return self.usage.memory_info().rss
        return 0

    def _died(self, status: str, message: str) -> Died:
        label = self.board.read()[2]
        self.kill()
        return Died(status, message, label)

    def _cause_of_death(self) -> str:
        code = self.process.wait()
        cause = f"the process exited with code {code:#x}" if code > 255 else f"the process exited with code {code}"
        if code < 0:
            hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
            cause = f"{signal.strsignal(-code)} ({signal.Signals(-code).name}){hint}"
        self.log.seek(max(self.log_start, self.log.seek(0, os.SEEK_END) - 300))
        return ": ".join([cause, *self.log.read().decode(errors="replace").strip().splitlines()[-1:]])

    def abandon_task(self) -> None:
        if not self.busy:
            return
        self.board.ask_to_stop()
        deadline = monotonic() + GRACE_SECONDS
        try:
            with suppress(queue.Empty):
                while self.busy and (left := deadline - monotonic()) > 0:
                    self.busy = self.replies.get(timeout=left)[0] not in ("end", "error")
        finally:
            if self.busy:
                self.kill()

    def kill(self) -> None:
        if self.owner == os.getpid() and not self.log.closed:
            self.busy = False
            self.guard.kill()
            self.process.kill()
            self.requests.put(None)
            self.guard.communicate()
            self.process.wait()
            self.log.close()


_worker: _Worker | None = None
_turn = threading.RLock()  # one task at a time: two would spoil each other's times


def stream(
    function: Callable[..., Iterable[Any]],
    *arguments: Any,
    isolate: bool = True,
    timeout: float | None = None,
    stop: threading.Event | None = None,
) -> Generator[Any, None, None]:
    """Run a generator function in the worker (here, without `isolate`) and yield what it yields.

    Raises what it raises; `Stopped` once `stop` is set; and `Died` if it crashes, or goes `timeout` seconds without
    yielding or calling `doing`. Time spent in Numba's compiler is not counted. Closing the stream ends the task.
    """
    stopped = (stop or threading.Event()).is_set
    while not _turn.acquire(timeout=POLL_SECONDS):
        if stopped():
            raise Stopped
    try:
        if isolate:
            request = travel.dumps((function, arguments))
            worker = _ready()
            try:
                yield from worker.perform(request, timeout, stopped)
            finally:
                worker.abandon_task()
        else:
            task.current.should_stop = stopped
            for event in function(*arguments):
                yield event
                if stopped():
                    raise Stopped
    finally:
        task.current.should_stop = lambda: False
        _turn.release()


def _ready() -> _Worker:
    global _worker
    files = user_files()
    if _worker is None or not _worker.is_current(files):
        shut_down()
        _worker = _Worker()
        _worker.files = files
    return _worker


def start_if_idle() -> None:
    """Let the worker boot while the caller goes on."""
    if _turn.acquire(blocking=False):
        try:
            _ready()
        finally:
            _turn.release()


@atexit.register
def shut_down() -> None:
    if _worker is not None:
        _worker.kill()
