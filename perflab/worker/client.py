"""The shared worker: one long-lived process, replaced whenever it could not run the code that the caller holds."""

import atexit
import threading
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress
from typing import Any

from perflab.worker import shipping, task
from perflab.worker.process import POLL_SECONDS, Died, Worker, current_environment
from perflab.worker.task import Stopped, doing

__all__ = ["Died", "Stopped", "Worker", "doing", "shut_down", "start_if_idle", "stream"]

_worker: Worker | None = None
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
            request = shipping.dumps((function, arguments))
            with suppress(shipping.Stale):  # raised before the task begins, and never by a new worker
                yield from _ready().perform(request, timeout, stopped)
                return
            shut_down()
            yield from _ready().perform(request, timeout, stopped)
        else:
            task.current.should_stop = stopped
            for event in function(*arguments):
                yield event
                if stopped():
                    raise Stopped
    finally:
        task.current.should_stop = lambda: False
        _turn.release()


def _lasting(environment: Mapping[str, str]) -> dict[str, str]:
    """Libraries read variables as they load, so a change needs a new process. Pytest's name of the test does not."""
    return {name: value for name, value in environment.items() if name != "PYTEST_CURRENT_TEST"}


def _ready() -> Worker:
    global _worker
    if _worker is None or not _worker.is_idle() or _lasting(_worker.environment) != _lasting(current_environment()):
        shut_down()
        _worker = Worker()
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
