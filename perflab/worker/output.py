"""What the worker prints, passed on to the caller's own streams: the first lines of each task, and the last."""

import sys
import threading
from collections import deque
from contextlib import suppress
from typing import IO, NamedTuple

END_OF_TASK = b"\0end of task\0"  # the worker writes it to both pipes, as the end of a line
MAX_FIRST_LINES, MAX_LAST_LINES = 20, 10
MAX_FLOODS = 2  # tasks in a row with too many lines; those that follow show only a few
MAX_LINE_BYTES = 2000
DRAIN_SECONDS = 1.0


class Line(NamedTuple):
    stream: str  # "stdout" or "stderr"
    text: bytes


class Output:
    """Pipes that are always drained, so that a kernel never waits for a reader and nothing grows."""

    def __init__(self, stdout: IO[bytes], stderr: IO[bytes]) -> None:
        self._changed = threading.Condition()
        self._tasks = self._floods = self._lines = 0
        self._tasks_read = {"stdout": 0.0, "stderr": 0.0}
        self._first: list[Line] = []
        self._last: deque[Line] = deque(maxlen=MAX_LAST_LINES)
        self._max_first = MAX_FIRST_LINES
        self.last_error = ""
        for stream, pipe in (("stdout", stdout), ("stderr", stderr)):
            threading.Thread(target=self._read, args=(stream, pipe), daemon=True, name="perflab worker").start()

    def _read(self, stream: str, pipe: IO[bytes]) -> None:
        rest = b""
        with pipe:
            while chunk := pipe.read(1 << 16):
                *lines, rest = (rest + chunk).split(b"\n")
                if len(rest) > 2 * MAX_LINE_BYTES:
                    rest = rest[:MAX_LINE_BYTES] + rest[-MAX_LINE_BYTES:]
                self._add(stream, lines)
        self._add(stream, [rest + END_OF_TASK])
        with self._changed:
            self._tasks_read[stream] = float("inf")
            self._changed.notify()

    def _add(self, stream: str, lines: list[bytes]) -> None:
        with self._changed:
            for line in lines:
                self._tasks_read[stream] += line.endswith(END_OF_TASK)
                if line == END_OF_TASK:
                    continue
                text = line.removesuffix(END_OF_TASK).rstrip(b"\r")
                if len(text) > MAX_LINE_BYTES:
                    text = text[:MAX_LINE_BYTES] + b"..."
                if stream == "stderr" and text.strip():
                    self.last_error = text[-300:].decode(errors="replace").strip()
                self._lines += 1
                (self._first if self._lines <= self._max_first else self._last).append(Line(stream, text))
            self._changed.notify()

    def begin_task(self) -> None:
        self._tasks += 1
        self.last_error = ""

    def show_first_lines(self) -> None:
        """On the thread that runs the task, since that is how a notebook knows the cell."""
        with self._changed:
            lines, self._first = self._first, []
        _show(lines)

    def end_task(self, died: bool = False) -> None:
        with self._changed:
            self._changed.wait_for(lambda: min(self._tasks_read.values()) >= self._tasks, DRAIN_SECONDS)
            last = list(self._last)[-1:] if self._floods >= MAX_FLOODS and not died else list(self._last)
            left_out = self._lines - self._max_first - len(last)
            lines = self._first
            if left_out > 0:
                lines.append(Line(last[0].stream, f"[{left_out:,} more lines were printed]".encode()))
            self._floods = self._floods + 1 if left_out > 0 else 0
            self._max_first = 3 if self._floods >= MAX_FLOODS else MAX_FIRST_LINES
            self._first, self._lines = [], 0
            self._last.clear()
        _show(lines + last)


def _show(lines: list[Line]) -> None:
    for stream, text in lines:
        with suppress(UnicodeEncodeError):  # a console that cannot show it is no reason to lose the results
            print(text.decode(errors="replace"), file=getattr(sys, stream), flush=True)
