"""The parent's side of a worker: a process in which kernels may crash, hang or be stopped.

It is a plain subprocess. Forking is unsafe once OpenMP has run, and multiprocessing's spawn re-runs the user's script.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Self

import psutil
from numba.core import config

from perflab import memory
from perflab.worker import shipping
from perflab.worker.descendants import family, kill_tree
from perflab.worker.output import Output
from perflab.worker.task import Board, Stopped

POLL_SECONDS = 0.05
GRACE_SECONDS = 0.1  # for a task to stop by itself, which keeps the worker and all that it has compiled
SERVE = "import sys; sys.path[:] = sys.argv[4:]; from perflab.worker.task import serve; serve(sys.argv[1:4])"
# A worker stuck in native code cannot notice that its parent has gone, so a second, idle process does.
GUARD = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.stdin.read(); sys.path[:] = sys.argv[2:]; "
    "from perflab.worker.descendants import kill_worker; kill_worker(int(sys.argv[1]))"
)
# Idle pools spin for about a millisecond: enough to stay awake between calls, and soon waited out between kernels.
BRIEF_SPINNING = {"OPENBLAS_THREAD_TIMEOUT": "21", "GOMP_SPINCOUNT": "50000", "KMP_BLOCKTIME": "1"}


class Died(RuntimeError):
    """The worker is gone. `status` is "crashed" or "timeout"; `label` is what the task last said it was `doing`."""

    def __init__(self, status: str, message: str, label: str) -> None:
        super().__init__(message)
        self.status, self.label = status, label


def current_environment() -> dict[str, str]:
    """The variables, with those of Numba's compiler settings that can also be changed through `numba.config`."""
    config.reload_config()
    settings = {name: getattr(config, name) for name in ("BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE")}
    return {**os.environ, **{f"NUMBA_{name}": str(int(value)) for name, value in settings.items() if value is not None}}


def _inheriting(descriptors: list[int]) -> tuple[list[int], dict[str, Any]]:
    """The numbers by which a child knows these files, and the options of Popen that hand them on."""
    if sys.platform == "win32":
        import msvcrt

        handles = [msvcrt.get_osfhandle(each) for each in descriptors]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        return handles, {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})}
    return descriptors, {"pass_fds": descriptors}


class Worker:
    """A fresh process that runs one task after another. It boots while the caller goes on; `with` kills it at the end.

    Given a `path` (its `sys.path`) or a `folder`, it imports the user's modules from there, and takes none of their
    state from the caller. Its perflab is always the caller's. `environment` replaces the caller's variables.
    """

    def __init__(
        self,
        path: Sequence[str | os.PathLike[str]] | None = None,
        folder: str | os.PathLike[str] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._place = None
        if path is not None or folder is not None:
            entries = [os.fspath(entry) for entry in (sys.path if path is None else path)]
            self._place = shipping.Place(os.path.abspath(folder or "."), entries)
        self.environment = current_environment() if environment is None else dict(environment)
        self.busy = False
        self._owner = os.getpid()
        self._board_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._board_file.write(bytes(Board.SIZE))
        self._board = Board(self._board_file.fileno())
        (its_requests, requests), (replies, its_replies) = os.pipe(), os.pipe()
        numbers, options = _inheriting([its_requests, its_replies, self._board_file.fileno()])
        boot_path = [os.path.abspath(entry) for entry in sys.path]
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", SERVE, *map(str, numbers), *boot_path],  # -u unbuffers C's streams too
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env={**BRIEF_SPINNING, **self.environment},
                start_new_session=True,  # Ctrl-C is for the parent alone
                **options,
            )
        finally:
            os.close(its_requests)
            os.close(its_replies)
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", GUARD, str(self.process.pid), *boot_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._root = self._interpreter = psutil.Process(self.process.pid)
        self._children: list[psutil.Process] = []
        assert self.process.stdout and self.process.stderr
        self._output = Output(self.process.stdout, self.process.stderr)
        self._requests: queue.SimpleQueue[shipping.Request | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        for carry, descriptor in ((self._carry_requests, requests), (self._carry_replies, replies)):
            threading.Thread(target=carry, args=(descriptor,), daemon=True, name="perflab worker").start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _carry_requests(self, descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "wb") as pipe:
            for request in iter(self._requests.get, None):
                pickle.dump(request, pipe, protocol=5)
                pipe.flush()
                del request  # it holds the caller's arrays

    def _carry_replies(self, descriptor: int) -> None:
        with suppress(EOFError, pickle.UnpicklingError), open(descriptor, "rb") as pipe:
            while True:
                kind, payload = pickle.load(pipe)
                with suppress(psutil.Error):
                    if kind == "started":  # on Windows the process that we started is only a launcher
                        self._interpreter = psutil.Process(pickle.loads(payload))
                    elif kind == "child":
                        child = psutil.Process(pickle.loads(payload))
                        self._children = [*filter(psutil.Process.is_running, self._children), child]
                    else:
                        self._replies.put((kind, payload))
        self._replies.put(("died", b""))

    def is_idle(self) -> bool:
        return self._owner == os.getpid() and self.process.poll() is None and not self.busy

    def stream(
        self,
        function: Callable[..., Iterable[Any]],
        *arguments: Any,
        timeout: float | None = None,
        stop: threading.Event | None = None,
    ) -> Generator[Any, None, None]:
        """As `client.stream`, but it raises `shipping.Stale` where that would start a new process."""
        request = shipping.dumps((function, arguments), place=self._place)
        return self.perform(request, timeout, (stop or threading.Event()).is_set)

    def perform(
        self, request: shipping.Request, timeout: float | None, stopped: Callable[[], bool]
    ) -> Generator[Any, None, None]:
        if self.busy or self._board_file.closed:
            raise RuntimeError("this worker is " + ("still running a task" if self.busy else "dead"))
        self._board.write("", patient=True)
        self._board.ask_to_stop(False)
        self._output.begin_task()
        self.busy = True
        try:
            self._requests.put(request)
            yield from self._events(timeout, stopped)
        finally:
            self._abandon_task()
            self._output.end_task(died=self._board_file.closed)

    def _events(self, timeout: float | None, stopped: Callable[[], bool]) -> Generator[Any, None, None]:
        max_memory = self._memory() + 0.9 * memory.free_bytes()
        seen, since = 0, monotonic()
        has_exited = False
        while not stopped():
            self._output.show_first_lines()
            try:
                kind, payload = self._replies.get(timeout=POLL_SECONDS)
            except queue.Empty:
                if has_exited:  # a forked child keeps the pipe open
                    raise self._died("crashed") from None
                has_exited = self.process.poll() is not None
                changes, patient, _ = self._board.read()
                if patient or changes != seen:
                    seen, since = changes, monotonic()
                elif timeout is not None and monotonic() - since > timeout:
                    raise self._died("timeout", f"no answer within the timeout of {timeout:g} s") from None
                if (used := self._memory()) > max_memory:
                    raise self._died("crashed", f"ran out of memory at {memory.gigabytes(used)}") from None
                continue
            if kind == "died":
                raise self._died("crashed")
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
            return self._interpreter.memory_info().rss
        return 0

    def _died(self, status: str, message: str = "") -> Died:
        if not message:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
        label = self._board.read()[2]
        self.kill()
        self._output.end_task(died=True)
        return Died(status, message or self._cause_of_death(), label)

    def _cause_of_death(self) -> str:
        code = self.process.returncode
        cause = f"the process exited with code {code:#x}" if code > 255 else f"the process exited with code {code}"
        if code < 0:
            hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
            cause = f"{signal.strsignal(-code)} ({signal.Signals(-code).name}){hint}"
        return f"{cause}: {self._output.last_error}".removesuffix(": ")

    def _abandon_task(self) -> None:
        if not self.busy:
            return
        self._board.ask_to_stop()
        deadline = monotonic() + GRACE_SECONDS
        try:
            with suppress(queue.Empty):
                while self.busy and (left := deadline - monotonic()) > 0:
                    self.busy = self._replies.get(timeout=left)[0] not in ("end", "error")
        finally:
            if self.busy or len(family(self._interpreter)) > 1:
                self.kill()

    def kill(self) -> None:
        """End the process and all that it has started."""
        if self._owner == os.getpid() and not self._board_file.closed:
            self.busy = False
            kill_tree(self.process.pid, [self._root, *self._children])
            self._guard.kill()
            self._requests.put(None)
            self._guard.communicate()
            self.process.wait()
            self._board_file.close()
