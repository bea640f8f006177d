"""The check that precedes the timing of a race."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.array_utils import byte_bounds

from perflab.buffers import place
from perflab.checks.agreement import Agreement
from perflab.checks.observation import Arguments, Function, Observation
from perflab.checks.outcome import ONLY_HERE, Outcome
from perflab.checks.second_problems import MIN_REDUCTION, STALE, has_long_sums, settle
from perflab.checks.sensitivity import Floats, widened
from perflab.checks.tolerance import (
    DOUBTFUL,
    INEXACT,
    OK,
    WRONG,
    BrokenReference,
    Tolerance,
)
from perflab.checks.values import GRADED, RANDOM, USED_OUTPUT
from perflab.model import Arrays, Case, Kernel

MAX_KEPT_BYTES = 16 << 20  # of arguments whose second problems are all kept for the next function


class RaceChecker:
    """Checks the functions of a race at one size. Each kernel's first source is its function."""

    def __init__(self, reference: Function, tolerance: Tolerance, case: Case, inputs: Arrays, out: np.ndarray) -> None:
        self.reference, self.tolerance, self.arguments = reference, tolerance, Arguments(inputs)
        self._agreements: dict[str, Agreement] = {}

    def agreement(self, values: str) -> Agreement:
        if values not in self._agreements:
            if sum(each.nbytes for each in self.arguments.floats) > MAX_KEPT_BYTES:
                self._agreements = {kept: each for kept, each in self._agreements.items() if kept == RANDOM}
            self._agreements[values] = Agreement(self.reference, self.arguments, self.tolerance, values)
        return self._agreements[values]

    def verify(self, kernel: Kernel, call: object) -> Outcome:
        first = self.agreement(RANDOM)
        examination = _Examination(self, kernel.sources[0], [place(each) for each in first.floats])
        actual = examination.observe(first.floats)
        # An output may hold the answer already, as after a trial call, and then writing it changes nothing.
        is_unseen = not first.expected.written and not (actual.has_effect and first.expected.has_effect)
        if is_unseen and (graded := examination.attempt(GRADED)) and self.agreement(GRADED).expected.written:
            if graded.status != DOUBTFUL:
                return graded
            return replace(graded, status=INEXACT if examination.is_right_in_float64(GRADED) else WRONG)
        outcome = first.compare(actual)
        if outcome.max_error and not first.is_repeatable:
            raise BrokenReference(
                "the reference's result changes from call to call, so nothing can be checked; "
                "seed it, or pass rtol= and atol=, or check=False"
            )
        del actual
        outcome = settle(outcome, examination, is_thorough=True)
        used = (
            examination.attempt(USED_OUTPUT)
            if outcome.status != WRONG and outcome.message.startswith(ONLY_HERE)
            else None
        )
        if used and used.status == WRONG and first.compare(self.agreement(USED_OUTPUT).expected).status == OK:
            return replace(used, message=f"it needs zeros in an output that the reference overwrites: {used.message}")
        return outcome


class Unchecked:
    def __init__(self, case: Case, inputs: Arrays, out: np.ndarray) -> None:
        pass

    def verify(self, kernel: Kernel, call: Callable[[], object]) -> Outcome:
        call()  # it may have to compile, or may raise
        return Outcome(message="not checked")


def _overlaps_itself(array: np.ndarray) -> bool:
    """A broadcast array or a sliding window cannot hold just any values."""
    low, high = byte_bounds(array)
    return high - low < array.nbytes


@dataclass
class _Examination:
    checker: RaceChecker
    function: Function
    buffers: list[np.ndarray]

    def observe(self, floats: Floats) -> Observation:
        """Always on the same arrays, as the timed calls are."""
        for buffer, values in zip(self.buffers, floats, strict=True):
            is_writeable, buffer.flags.writeable = buffer.flags.writeable, True
            buffer[...] = values
            buffer.flags.writeable = is_writeable
        return self.checker.arguments.observe(self.function, self.buffers, in_place=True)

    @property
    def takes_any_values(self) -> bool:
        """Arrays such as `np.ones(n)` are stand-ins for data. Zeros may be a promise, as in an output to add to."""
        arrays = [each for each in self.checker.arguments.float_arrays if each.size]
        return all(each.flat[0] and (each == each.flat[0]).all() for each in arrays)

    def is_reduction(self) -> bool:
        outputs = sum(each.values.size for each in self.checker.agreement(RANDOM).expectations)
        has_many = any(each.size >= MIN_REDUCTION * outputs for each in self.checker.arguments.float_arrays)
        return has_many and self.function is not self.checker.reference

    def has_long_sums(self, is_suspect: bool) -> bool:
        expectations = self.checker.agreement(RANDOM).expectations
        return self.function is not self.checker.reference and any(
            has_long_sums(each, is_suspect) for each in expectations
        )

    def attempt(self, values: str) -> Outcome | None:
        arrays = self.checker.arguments.float_arrays
        if not arrays or any(map(_overlaps_itself, arrays)):
            return None
        with suppress(Exception):  # neither function agreed to take other values
            agreement = self.checker.agreement(values)
            if not agreement.tells:
                return None
            actual = self.observe(agreement.floats)
            outcome = agreement.compare(actual)
            first = self.checker.agreement(RANDOM)
            if values == GRADED and outcome.status == WRONG and first.expected.has_effect:
                return replace(outcome, fault=STALE) if first.compare(actual).status == OK else outcome
            return outcome
        return None

    def is_right_in_float64(self, values: str) -> bool:
        agreement = self.checker.agreement(values)
        with suppress(Exception):
            return agreement.accepts_widened(agreement.arguments.observe(self.function, widened(agreement.floats)))
        return False
