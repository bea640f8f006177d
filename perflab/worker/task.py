"""The worker's side: it runs one task after another, and keeps the parent told of what it is doing."""

import io
import mmap
import os
import pickle
import signal
import struct
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any


class Stopped(BaseException):
    """The user asked to stop. Like KeyboardInterrupt, it passes through `except Exception`."""


class Board:
    """A few bytes shared with the parent. Writing them wakes nobody, and they can be read after a crash."""

    NOTE = struct.Struct("Q?200p")  # a count of changes, whether the timeout is suspended, a label
    SIZE = NOTE.size + 1  # the last byte asks the task to stop

    def __init__(self, descriptor: int = -1) -> None:
        self.memory = mmap.mmap(descriptor, self.SIZE)

    def read(self) -> tuple[int, bool, str]:
        changes, patient, label = self.NOTE.unpack_from(self.memory)
        return changes, patient, label.decode(errors="replace")

    def write(self, label: str, patient: bool) -> None:
        self.NOTE.pack_into(self.memory, 0, self.NOTE.unpack_from(self.memory)[0] + 1, patient, label.encode())

    def ask_to_stop(self, stop: bool = True) -> None:
        self.memory[-1] = stop

    def should_stop(self) -> bool:
        return bool(self.memory[-1])


class _Current(threading.local):
    """The task on this thread, which is in the user's own process under `isolate=False`."""

    def __init__(self) -> None:
        self.board = Board()
        self.should_stop: Callable[[], bool] = lambda: False


current = _Current()


def doing(label: str, patient: bool = False) -> None:
    """Name what is about to run, to be blamed for a crash; restart the timeout, or suspend it; heed Stop."""
    if current.should_stop():
        raise Stopped
    current.board.write(label, patient)


def restart_timeout() -> None:
    """Between calls of the same thing, since the timeout is for one call."""
    doing(current.board.read()[2])


@contextmanager
def _patient_while_compiling(board: Board) -> Iterator[None]:
    from numba.core import event

    class Compiling(event.Listener):
        def __init__(self) -> None:
            self.before: list[bool] = []

        def on_start(self, _: Any) -> None:
            _, patient, label = board.read()
            self.before.append(patient)
            board.write(label, True)

        def on_end(self, _: Any) -> None:
            board.write(board.read()[2], self.before.pop())

    with event.install_listener("numba:compiler_lock", Compiling()):
        yield


def _descriptor(number: str) -> int:
    descriptor = int(number)
    if sys.platform == "win32":
        import msvcrt

        descriptor = msvcrt.open_osfhandle(descriptor, 0)
    os.set_inheritable(descriptor, False)
    return descriptor


def _report_children(report: Callable[[int], None]) -> None:
    """After a crash, nothing else tells of a child that has left our process group."""
    start = subprocess.Popen.__init__
    worker = os.getpid()

    @wraps(start)
    def start_and_report(self: subprocess.Popen[Any], *arguments: Any, **options: Any) -> None:
        start(self, *arguments, **options)
        if os.getpid() == worker:
            report(self.pid)

    subprocess.Popen.__init__ = start_and_report  # type: ignore[method-assign]


def serve(inherited: list[str]) -> None:
    """Read tasks from one pipe and write their events to another, until the first ends. The third file is the board."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    from_parent, to_parent, board_file = map(_descriptor, inherited)
    requests, replies = os.fdopen(from_parent, "rb"), os.fdopen(to_parent, "wb")
    board = current.board = Board(board_file)
    current.should_stop = board.should_stop
    outputs = [os.dup(1), os.dup(2)]  # a kernel may close or redirect the originals
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    streams = sys.stdout, sys.stderr
    replying = threading.Lock()

    import cloudpickle

    from perflab.worker import descendants, errors, output, shipping

    def reply(kind: str, value: Any = None) -> None:
        message = pickle.dumps((kind, cloudpickle.dumps(value)))
        if kind in ("end", "error"):
            sys.stdout, sys.stderr = streams
            for descriptor in outputs:
                os.write(descriptor, output.END_OF_TASK + b"\n")
        with replying:
            replies.write(message)
            replies.flush()

    reply("started", os.getpid())
    _report_children(partial(reply, "child"))

    def perform(request: shipping.Request, cleanup: ExitStack) -> None:
        function, arguments = cleanup.enter_context(shipping.unpacked(request))
        doing("")
        for event in function(*arguments):
            reply("event", event)
            if board.should_stop():
                raise Stopped

    shipping.prepare_worker()
    with _patient_while_compiling(board):
        while requests.peek(1):
            with ExitStack() as cleanup:  # after the last reply, so that the caller does not wait for it
                try:
                    perform(pickle.load(requests), cleanup)
                except Stopped:
                    reply("end")
                except Exception as error:
                    reply("error", _for_the_parent(error, errors.explain(error)))
                else:
                    reply("end")
    descendants.kill_worker(os.getpid())


def _for_the_parent(error: Exception, explanation: str) -> Exception:
    """It carries its explanation, because the traceback stays behind."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(explanation)
    vars(error)["explanation"] = explanation
    error.add_note(f"In the worker:\n{traceback.format_exc(limit=-4)}")
    return error
