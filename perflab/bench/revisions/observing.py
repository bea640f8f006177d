"""The worker's side of comparing two revisions' results. Processes that only time never import this."""

import io
import os
import pickle
from collections.abc import Awaitable, Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from perflab.bench.revisions.benchmarks import BadBenchmark, Habits, Session, seeded
from perflab.bench.revisions.importing import Tree
from perflab.checks.agreement import Agreement
from perflab.checks.observation import Arguments, Function, Reassembler
from perflab.checks.tolerance import DOUBTFUL, WRONG, Tolerance
from perflab.worker.errors import explain
from perflab.worker.task import doing


class Observed(NamedTuple):
    habits: Habits
    pickled: bytes  # the observation, which only a process that has the user's classes can read
    obstacle: str = ""  # why there is none
    has_effect: bool = True


class _Observable:
    """A function that can be observed: seeded, with an iterator read out, and holding what cannot be copied."""

    def __init__(self, function: Function, arguments: Sequence[Any]) -> None:
        self.function = function
        self.is_lazy = False
        self.error: Exception | None = None  # its own, as against the observer's
        self.held: dict[int, Any] = {}
        try:
            self.arguments = Arguments(arguments)
        except TypeError:  # a lock, an open file or a library's session
            self.held = {number: each for number, each in enumerate(arguments) if not _can_be_copied(each)}
            self.arguments = Arguments([None if number in self.held else each for number, each in enumerate(arguments)])

    def __call__(self, *arguments: Any) -> Any:
        doing("")  # the timeout is for one call, and judging may take many
        try:
            with seeded():
                result = self.function(*(self.held.get(number, each) for number, each in enumerate(arguments)))
                if isinstance(result, Awaitable):
                    getattr(result, "close", tuple)()  # or Python would warn that it was never awaited
                    raise BadBenchmark("an `async def` function cannot be timed; return one that calls `asyncio.run`")
                self.is_lazy = isinstance(result, Iterator)
                return list(result) if self.is_lazy else result
        except Exception as error:
            self.error = error
            raise


def _can_be_copied(value: Any) -> bool:
    try:
        Arguments([value])
    except TypeError:
        return False
    return True


def observe(session: Session, tolerance: Tolerance) -> Observed:
    """Call the function on copies of its arguments. What it does is the reference for `difference`."""
    observable = _Observable(*session.unbound())
    habits = Habits()
    try:
        session.agreement = Agreement(observable, observable.arguments, tolerance)
        observation = session.agreement.expected
        habits = Habits(frozenset(observation.written), observable.is_lazy)
        return Observed(habits, cloudpickle.dumps(observation), has_effect=observation.has_effect)
    except Exception as error:
        if observable.error:
            raise observable.error from None
        return Observed(Habits(habits.written, observable.is_lazy), b"", explain(error))


def export_arguments(session: Session) -> bytes:
    return cloudpickle.dumps(session.arguments)


def import_arguments(session: Session, pickled: bytes) -> None:
    session.arguments = _relocated(pickle.loads(pickled), session.tree)


def _relocated(value: Any, tree: Tree) -> Any:
    """A copy in which every path into the checkout leads into the tree."""
    working, root = str(tree.working), str(tree.root)
    moved: list[Any] = []

    def set_aside(part: Any) -> int | None:
        if isinstance(part, str | PurePath) and working in str(part):
            moved.append(type(part)(str(part).replace(working, root)))
        elif isinstance(part, bytes) and part.startswith(os.fsencode(working)):
            moved.append(part.replace(os.fsencode(working), os.fsencode(root)))
        elif isinstance(part, np.ndarray) and part.dtype.kind == "U" and part.size:
            moved.append(np.char.replace(part, working, root))
        else:
            return None
        return len(moved) - 1

    file = io.BytesIO()
    pickler = cloudpickle.Pickler(file)
    pickler.persistent_id = set_aside
    pickler.dump(value)
    return Reassembler(file.getvalue(), moved).load()


def difference(session: Session, pickled: bytes) -> str:
    """How another process's observation differs from this one's last, if at all."""
    actual = pickle.loads(pickled)
    if not session.agreement.expected.has_effect:
        return "it returns or writes something, and did neither before" if actual.has_effect else ""
    outcome = session.agreement.compare(actual)
    if outcome.status == WRONG:  # each side has its own folder, which is no difference
        outcome = session.agreement.compare(_relocated(actual, session.tree))
    if outcome.status == DOUBTFUL:
        raise ArithmeticError(f"this may be rounding or a fault, so give rtol or atol: {outcome.message}")
    return outcome.message if outcome.status == WRONG else ""
