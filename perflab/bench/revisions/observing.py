"""The worker's side of comparing two revisions' results. Processes that only time never import this."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle

from perflab.bench.revisions.benchmarks import Habits, Session, seeded
from perflab.checks.agreement import Agreement
from perflab.checks.observation import Arguments, Function
from perflab.checks.tolerance import DOUBTFUL, WRONG, Tolerance
from perflab.worker.errors import explain
from perflab.worker.task import doing


class Observed(NamedTuple):
    habits: Habits
    pickled: bytes  # the observation, which only a process that has the user's classes can read
    obstacle: str = ""  # why there is none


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
    observable = _Observable(session.function, session.arguments)
    habits = Habits()
    try:
        session.agreement = Agreement(observable, observable.arguments, tolerance)
        observation = session.agreement.expected
        habits = Habits(frozenset(observation.written), observable.is_lazy)
        return Observed(habits, cloudpickle.dumps(observation))
    except Exception as error:
        if observable.error:
            raise observable.error from None
        return Observed(habits, b"", explain(error))


def export_arguments(session: Session) -> bytes:
    return cloudpickle.dumps(session.arguments)


def import_arguments(session: Session, pickled: bytes) -> None:
    session.arguments = pickle.loads(pickled)


def difference(session: Session, pickled: bytes) -> str:
    """How another process's observation differs from this one's last, if at all."""
    actual = pickle.loads(pickled)
    if not session.agreement.expected.has_effect:
        return "it returns or writes something, and did neither before" if actual.has_effect else ""
    outcome = session.agreement.compare(actual)
    if outcome.status == DOUBTFUL:
        raise ArithmeticError(f"this may be rounding or a fault, so give rtol or atol: {outcome.message}")
    return outcome.message if outcome.status == WRONG else ""
