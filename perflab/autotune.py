"""Autotuning: time some candidates under the conditions in which they will run, and remember the winner."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from math import log
from statistics import median
from time import perf_counter
from typing import Generic, TypeVar

from perflab.model import Call

Candidate = TypeVar("Candidate")
Spare = Callable[[], Call]  # prepares the same candidate on other buffers: calling that warms its code, not its data
Sampler = Callable[[], float]  # each call gives one sample: the seconds that one call of a candidate takes

MIN_ROUNDS, MAX_ROUNDS = 3, 11
CLEAR_LEAD = 1.2  # in every round; no more rounds are needed then
BUDGET_SECONDS = 0.05  # for one pair of candidates; it does not cut the fewest rounds short
MAX_SECONDS = 1.0  # this does
BURST_SECONDS = 100e-6
MAX_REMEMBERED = 4096


@dataclass(frozen=True)
class Conditions:
    """How candidates are timed. A winner is remembered only for conditions of the same name."""

    name: str
    sampler: Callable[[Call, Spare], Sampler]


def _wall_clock(call: Call, spare: Spare) -> Sampler:
    def sample() -> float:
        calls = 0
        started = perf_counter()
        while (seconds := perf_counter() - started) < BURST_SECONDS or not calls:
            call()
            calls += 1
        return seconds / calls

    return sample


_HOT = Conditions("hot, by the wall clock", _wall_clock)
_conditions = ContextVar("conditions", default=_HOT)


@contextmanager
def under(conditions: Conditions) -> Iterator[None]:
    """A benchmark lends its own timer, and its way with caches and threads, to whatever is tuned in here."""
    token = _conditions.set(conditions)
    try:
        yield
    finally:
        _conditions.reset(token)


class Autotuner(Generic[Candidate]):
    """The winners among one set of candidates, by problem."""

    def __init__(self) -> None:
        self.winners: dict[tuple[Hashable, str], Candidate] = {}

    def choose(
        self,
        problem: Hashable,
        candidates: Iterable[Candidate],
        prepare: Callable[[Candidate], Call | None],
        spare: Callable[[Candidate], Call],
    ) -> tuple[Candidate, Call] | None:
        """The fastest candidate and its call, or None if `prepare` gives None for all.

        `prepare` also makes the first call, which may compile and allocate. Each candidate challenges the best so far,
        so at most two are held at once, and a lone one is not timed.
        """
        conditions = _conditions.get()
        key = (problem, conditions.name)
        if key in self.winners and (call := prepare(self.winners[key])):
            return self.winners[key], call

        def sampler(candidate: Candidate, call: Call) -> Sampler:
            return conditions.sampler(call, partial(spare, candidate))

        best = None
        for candidate in candidates:
            call = prepare(candidate)
            if call and (best is None or _is_faster(sampler(candidate, call), sampler(*best))):
                best = (candidate, call)
            del call  # a loser's memory is freed before the next is prepared
        if best:
            if len(self.winners) >= MAX_REMEMBERED:
                del self.winners[next(iter(self.winners))]
            self.winners[key] = best[0]
        return best


def _is_faster(challenger: Sampler, best: Sampler) -> bool:
    """A paired comparison: both are timed in each round, in alternating order, and the median ratio decides."""
    started = perf_counter()
    leads = []
    for rounds in range(1, MAX_ROUNDS + 1):
        seconds = {sample: sample() for sample in ((challenger, best) if rounds % 2 else (best, challenger))}
        leads.append(log(seconds[best] / seconds[challenger]))
        is_clear = min(leads) > log(CLEAR_LEAD) or max(leads) < -log(CLEAR_LEAD)
        spent = perf_counter() - started
        # Only an odd number of rounds has a median that one spoilt round cannot move far.
        if rounds % 2 and (spent > MAX_SECONDS or (rounds >= MIN_ROUNDS and (is_clear or spent > BUDGET_SECONDS))):
            break
    return median(leads) > 0
