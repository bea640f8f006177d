"""The worker's side: it runs one task after another, and keeps the parent told of what it is doing."""

import mmap
import os
import pickle
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


def serve() -> None:
    """Read tasks from standard input and write their events to standard output, until the input ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for descriptor in (0, 1):  # a kernel that prints must not write into the replies
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    board = current.board = Board(sys.stderr.fileno())
    current.should_stop = board.should_stop

    import cloudpickle

    from perflab.measure import errors
    from perflab.measure.isolation import travel

    def reply(kind: str, value: Any = None) -> None:
        pickle.dump((kind, cloudpickle.dumps(value)), replies)
        replies.flush()

    def perform(request: bytes) -> None:
        function, arguments = travel.loads(request)
        doing("")
        for event in function(*arguments):
            reply("event", event)
            if board.should_stop():
                raise Stopped

    with _patient_while_compiling(board):
        while requests.peek(1):
            try:
                perform(pickle.load(requests))
            except Stopped:
                reply("end")
            except Exception as error:
                explanation = errors.explain(error)  # here, because the traceback stays behind
                try:
                    pickle.loads(pickle.dumps(error))
                except Exception:
                    error = RuntimeError(explanation)
                vars(error)["explanation"] = explanation
                error.add_note(f"In the worker:\n{traceback.format_exc(limit=-4)}")
                reply("error", error)
            else:
                reply("end")
