"""The worker's side of the gate: set a benchmark up and time it."""

import gc
import inspect
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Client
from pathlib import Path
from time import monotonic, process_time, thread_time
from types import MethodType
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import psutil
from numba.core import caching

from perflab.bench import libraries
from perflab.bench.revisions import children, first_call, importing
from perflab.bench.timing.preemption import Monitor, Reading
from perflab.bench.timing.timer import Timer
from perflab.buffers import place
from perflab.model import Call, Skip
from perflab.worker.errors import explain, is_users

if TYPE_CHECKING:
    from perflab.checks.agreement import Agreement

Function = Callable[..., Any]
PREFIX = "bench_"
CALIBRATION_SECONDS = 1e-3
# glibc maps large blocks afresh until it has freed one this large. Some processes would, and others not.
LARGE_BLOCK_BYTES = 31 << 20
MAX_PADDING_BYTES = 8192
MAX_PLACED_BYTES = 32 << 20  # a larger array has pages of its own, and so the same alignment on both sides
MIN_SHARE_OF_THREADS = 0.05  # of the CPU time, for a call to count as parallel
MAX_POOL_SECONDS = 0.2  # to wait for a pool's CPU time to show, which the system counts in ticks


class BadBenchmark(ValueError):
    """The file of benchmarks is at fault, whichever revision runs it."""


@dataclass(frozen=True)
class Habits:
    """What the timer must allow for."""

    written: frozenset[int] = frozenset()  # the arguments that a call changes, of which a method's object is the last
    is_lazy: bool = False  # it returns an iterator, and works only as that is read

    def __or__(self, other: "Habits") -> "Habits":
        return Habits(self.written | other.written, self.is_lazy or other.is_lazy)


@contextmanager
def seeded() -> Iterator[None]:
    """Give both revisions the same random numbers, even from a `default_rng()` without a seed."""
    random.seed(0)
    np.random.seed(0)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)
    module = vars(np.random.bit_generator)
    entropy = module["randbits"]
    module["randbits"] = random.Random(0).getrandbits
    try:
        yield
    finally:
        module["randbits"] = entropy


class Session:
    """One revision's benchmarks in this process. The methods act on the benchmark that was set up last."""

    agreement: "Agreement"  # what `observing` found

    def load(self, tree: importing.Tree, search_path: list[str], is_watched: bool) -> list[str]:
        """Import the file and name its benchmarks. Watching which files are used slows everything down."""
        np.empty(LARGE_BLOCK_BYTES, np.uint8)
        # A worker distrusts Numba's cache, but the gate's own is new and cannot be stale.
        caching.Cache.enable = lambda cache: setattr(cache, "_enabled", True)
        self.limits = ExitStack()
        self.tree = tree
        sys.path[:] = search_path
        importing.redirect(tree)
        children.redirect(tree)
        if is_watched:
            self.files, self.children = importing.UsedFiles(tree), children.Children(tree)
        with seeded():
            self.names = vars(importing.import_file(tree))
        return [name for name, value in self.names.items() if name.startswith(PREFIX) and callable(value)]

    def code_files(self) -> tuple[set[Path], dict[str, Path]]:
        """The user's files that were used, and every module's file."""
        return self.files.users(), self.files.modules()

    def traces(self) -> tuple[set[Path], str]:
        """The working tree's files that were used, and why a child process may have run its code."""
        return self.files.borrowed(), self.children.stray()

    def set_up(self, name: str) -> None:
        _refuse_other_styles(name, self.names[name])
        self.limits.close()
        self._pad()
        with seeded():
            made = self.names[name]()
        match (made, ()) if callable(made) else made:
            case (function, tuple() | list() as arguments) if callable(function):
                self.function, self.arguments = function, tuple(arguments)
            case _:
                kinds = f"({', '.join(type(each).__name__ for each in made)})" if isinstance(made, tuple) else ""
                raise BadBenchmark(
                    f"{name} must return a function and a tuple of its arguments, as in `return solve, (a, b)`, "
                    f"not {kinds or type(made).__name__}"
                )

    def unbound(self) -> tuple[Function, tuple[Any, ...]]:
        """The function and its arguments, with a method's object as the last of them."""
        method = self.function
        if not isinstance(method, MethodType | type):
            call = type(method).__call__
            if inspect.isfunction(call) and is_users(call.__code__.co_filename):
                method = MethodType(call, method)
        if not isinstance(method, MethodType) or isinstance(method.__self__, type):
            return method, self.arguments
        function = method.__func__
        return (lambda *given: function(given[-1], *given[:-1])), (*self.arguments, method.__self__)

    def _pad(self) -> None:
        """Move later allocations, so that their alignment is luck which averages out, and no bias of one side."""
        sizes = random.SystemRandom()
        self.padding = [np.empty(sizes.randrange(1024, MAX_PADDING_BYTES), np.uint8) for _ in range(8)]

    def prepare(self, habits: Habits, on_one_thread: bool) -> float:
        """Get ready to time, and give the seconds of the first call.

        Garbage collection stays on, as a cost of the code, but not for what is here already.
        """
        self.habits = habits
        self.monitor = Monitor()
        self.reallocate()
        gc.freeze()
        call = self.watch.call
        first_seconds = first_call.working_seconds(call)
        if call.reset:
            call.reset()
        if on_one_thread:  # only now, since the first call may load a library
            self.limits.enter_context(libraries.thread_count(1))
        gc.freeze()
        self.cpu_seconds = process_time(), thread_time()
        return first_seconds

    def is_parallel(self) -> bool:
        """Whether other threads have shared the work since `prepare`, and not only Python's, which cannot be held."""
        everyone = process_time() - self.cpu_seconds[0]
        own = thread_time() - self.cpu_seconds[1]
        if everyone - own <= MIN_SHARE_OF_THREADS * everyone:
            return False
        before, deadline = _pool_seconds(), monotonic() + MAX_POOL_SECONDS
        while monotonic() < deadline:
            self.watch(1)
            if _pool_seconds() > before:
                return True
        return False

    def reallocate(self) -> None:
        self._pad()
        function, arguments = self.function, self.arguments
        if len(arguments) in self.habits.written:
            function, arguments = self.unbound()
        written = self.habits.written & set(range(len(arguments)))  # it may be a method in one revision only
        timed = (lambda *arguments: list(function(*arguments))) if self.habits.is_lazy else function
        # Always from Python, since one revision's function may be compiled and the other's not.
        self.watch = Timer(_repeatable(timed, arguments, written), native=False)

    def calibrate(self) -> float:
        """The seconds that each call adds to a sample, with the restoring of its arguments."""
        calls = 1
        while True:
            started = thread_time()
            seconds = max(self.sample(calls).seconds * calls, thread_time() - started)
            if seconds > CALIBRATION_SECONDS:
                return seconds / calls
            calls *= 4

    def sample(self, calls: int) -> Reading:
        """The mean time of so many calls. None is retaken, for that would drop the slow calls above all."""
        bursts = [1] * calls if self.watch.call.reset else [calls]
        readings = [self.watch.read(count, self.monitor) for count in bursts]
        if self.monitor.waits:
            libraries.wait_for_idle_pools()
        seconds, preempted, estimated = zip(*readings, strict=True)
        return Reading(sum(seconds) / calls, any(preempted), any(estimated))


def _refuse_other_styles(name: str, set_up: Function) -> None:
    rule = "it must return a function and a tuple of its arguments, as in `return solve, (a, b)`"
    if inspect.iscoroutinefunction(set_up):
        raise BadBenchmark(f"{name} cannot be `async def`; {rule}")
    signature = inspect.signature(set_up)
    try:
        signature.bind()
    except TypeError:
        raise BadBenchmark(f"{name}{signature} cannot take arguments, such as pytest's fixtures; {rule}") from None


def _pool_seconds() -> float:
    """The CPU time of the threads that Python did not start."""
    pythons = {thread.native_id for thread in threading.enumerate()}
    return sum(each.user_time + each.system_time for each in psutil.Process().threads() if each.id not in pythons)


def _repeatable(function: Function, originals: Sequence[Any], written: frozenset[int]) -> Call:
    """A call on aligned copies of the arrays, with whatever it changes restored after each call."""
    copies = {
        id(each): place(each)
        for number, each in enumerate(originals)
        if number in written or (isinstance(each, np.ndarray) and each.nbytes <= MAX_PLACED_BYTES)
    }
    arguments = [copies.get(id(each), each) for each in originals]
    if not written:
        return Call(function, tuple(arguments))
    arrays = [number for number in written if arguments[number] is not originals[number]]
    others = sorted(written - set(arrays))
    if others:
        import_module("perflab.checks.observation")  # it lets Numba's containers be pickled
    pickled = cloudpickle.dumps([originals[number] for number in others])

    def reset() -> None:
        for number in arrays:
            np.copyto(arguments[number], originals[number])
        for number, fresh in zip(others, pickle.loads(pickled), strict=True):
            arguments[number] = fresh

    reset()
    return Call(lambda: function(*arguments), reset=reset)


def serve(address: str) -> Iterator[tuple[str, Any]]:
    """Run the methods of a session that the caller asks for, and give each one's status and answer.

    It is all one task, because between tasks a worker undoes what the user's code has changed.
    """
    session = Session()
    with Client(address) as requests:
        yield "ok", None
        while True:
            method, arguments = requests.recv()
            try:
                answer = "ok", method(session, *arguments)
            except BadBenchmark as error:
                answer = "bad", str(error)
            except Skip as reason:
                answer = "skipped", str(reason)
            except (Exception, SystemExit) as error:
                answer = "error", explain(error)
            yield answer
