"""Where a result alone cannot tell rounding from a fault, pose the function another problem on which it can."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

from perflab.measure.correctness.outcome import Outcome
from perflab.measure.correctness.sensitivity import F64
from perflab.measure.correctness.tolerance import DOUBTFUL, INEXACT, OK, WRONG, Expectation
from perflab.measure.correctness.values import GRADED, INTEGERS, RANDOM, SPARSE, UNIFORM

STALE = "remembers an earlier result"
MIN_LONG_TERMS = 1024  # the rounding of a longer sum in float32 may be as large as one of its terms


class Examination(Protocol):
    """One function, and the buffers of the problem that it has just answered."""

    @property
    def takes_any_values(self) -> bool:
        """Whether the inputs are known to have no structure, such as symmetry, that a function may rely on."""

    def has_long_sums(self) -> bool: ...

    def attempt(self, values: str) -> Outcome | None:
        """Judge it on such values in the same buffers; None if they make no problem that tells."""

    def is_right_in_float64(self, values: str) -> bool: ...


def has_long_sums(expectation: Expectation) -> bool:
    if not expectation.is_float or expectation.precision == F64 or expectation.tolerance:
        return False
    sensitivity = expectation.sensitivity
    is_large = sum(each.size for each in sensitivity.inputs) > MIN_LONG_TERMS
    return is_large and bool(sensitivity.counted_terms.max(initial=0) > MIN_LONG_TERMS)


def sharpen(expectation: Expectation, values: str) -> bool:
    """Tighten the bands as far as such values permit, and say whether the problem then tells anything."""
    if values == INTEGERS:
        return expectation.sharpen_for_integers()
    return expectation.sharpen_for_zeros() if values == SPARSE else True


def settle(outcome: Outcome, examination: Examination, is_thorough: bool) -> Outcome:
    """Decide a doubtful outcome; and if `is_thorough`, look for a fault behind a good one."""
    if outcome.status == WRONG or not (is_thorough or outcome.status == DOUBTFUL):
        return outcome
    if is_thorough and (graded := examination.attempt(GRADED)) and graded.status == WRONG:
        if graded.fault == STALE:
            return replace(outcome, status=WRONG, message="it gives its old result for new values in the same arrays")
        if examination.takes_any_values:
            return _convicted(graded, GRADED)
        if outcome.status == OK:
            outcome = replace(outcome, message=f"right on these inputs, but with {GRADED}, {graded.message}")
    is_cleared = False
    for values in (INTEGERS, SPARSE) if examination.has_long_sums() else ():
        if second := examination.attempt(values):
            if second.status == WRONG and _is_a_fault(examination, values):
                return _convicted(second, values)
            is_cleared = second.status in (OK, INEXACT)  # the later tells more: a narrow type also holds integers
    if outcome.status == DOUBTFUL:
        is_rounding = is_cleared or examination.is_right_in_float64(RANDOM)
        return replace(outcome, status=INEXACT if is_rounding else WRONG)
    return outcome


def _is_a_fault(examination: Examination, values: str) -> bool:
    """A function that relies on its inputs' structure is far off on any others; one with a hidden fault is not."""
    if not examination.takes_any_values and (control := examination.attempt(UNIFORM)) and control.status == WRONG:
        return False
    return not examination.is_right_in_float64(values)


def _convicted(second: Outcome, values: str) -> Outcome:
    return replace(second, message=f"with {values} as inputs, {second.message}")
