"""Where a result alone cannot tell rounding from a fault, pose the function another problem on which it can."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from perflab.checks.outcome import ONLY_HERE, Outcome
from perflab.checks.sensitivity import F32, F64, distance
from perflab.checks.tolerance import DOUBTFUL, INEXACT, INEXACT_UNITS, OK, WRONG, Expectation, ulp
from perflab.checks.values import FALLING, GRADED, INTEGERS, RANDOM, RISING, SPARSE, SPIKES, UNIFORM

STALE = "remembers an earlier result"
MIN_REDUCTION = 16  # inputs for each output
MIN_LONG_TERMS = 1024  # the rounding of a longer sum in float32 may be as large as one of its terms


class Examination(Protocol):
    """One function, and the buffers of the problem that it has just answered."""

    @property
    def takes_any_values(self) -> bool:
        """Whether the inputs are known to have no structure, such as symmetry, that a function may rely on."""

    def has_long_sums(self, is_suspect: bool) -> bool: ...

    def is_reduction(self) -> bool: ...

    def attempt(self, values: str) -> Outcome | None:
        """Judge it on such values in the same buffers; None if they make no problem that tells."""

    def is_right_in_float64(self, values: str) -> bool: ...


def has_long_sums(expectation: Expectation, is_suspect: bool = False) -> bool:
    """In float64 no term hides in the rounding, so only a result that is already suspect needs the answer."""
    if not expectation.is_float or expectation.tolerance or (expectation.precision == F64 and not is_suspect):
        return False
    sensitivity = expectation.sensitivity
    is_large = sum(each.size for each in sensitivity.inputs) > MIN_LONG_TERMS
    return is_large and bool(sensitivity.counted_terms.max(initial=0) > MIN_LONG_TERMS)


def sharpen(expectation: Expectation, values: str) -> bool:
    """Say from what size an error on such values is surely a fault, and whether the problem tells anything."""
    if values not in _SURE_FAULTS:
        return True
    if (fault := _SURE_FAULTS[values](expectation)) is None:
        return False
    expectation.sure_fault = fault + ulp(expectation.values, expectation.dtype)
    return True


def _on_integers(expectation: Expectation) -> np.ndarray | None:
    """They add exactly, or cancel if they are scaled, so that one term stands out of any length of sum."""
    sensitivity = expectation.sensitivity
    precise = expectation.precise
    if precise is None or not np.isfinite(precise).all():
        return None
    if sensitivity.has_magnitude:
        sensitivity.refine()
        magnitude = sensitivity.movement * np.sqrt(sensitivity.terms)
        if distance(precise).sum() < magnitude.sum() / 8:
            return magnitude / sensitivity.terms / 4
    if distance(precise).max() >= 2**24 or not np.array_equal(precise, precise.astype(np.complex64)):
        return None
    sensitivity.refine(4)
    return INEXACT_UNITS * expectation.unit(slice(None), F32)


def _on_zeros(expectation: Expectation) -> float | None:
    """Where zeros add nothing, the sum is short, and each term is a good part of it."""
    sensitivity, values = expectation.sensitivity, expectation.values
    at_zero = sensitivity.evaluate([np.zeros_like(each) for each in sensitivity.inputs])
    if at_zero is None or at_zero.any() or not values.any() or not np.isfinite(values).all():
        return None
    return distance(values).max() * (2.0**-30 if expectation.precision == F64 else 2.0**-5)


def _on_spikes(expectation: Expectation) -> np.ndarray:
    """Where zeros do add something, as under `exp`, a few terms can still outweigh the rounding of the rest."""
    expectation.sensitivity.refine(4)
    return 16 * expectation.allowance()


def _on_control(expectation: Expectation) -> float:
    return distance(expectation.values).max() / 8


_SURE_FAULTS: dict[str, Callable[[Expectation], np.ndarray | float | None]] = {
    INTEGERS: _on_integers,
    SPARSE: _on_zeros,
    SPIKES: _on_spikes,
    UNIFORM: _on_control,
}


def settle(outcome: Outcome, examination: Examination, is_thorough: bool) -> Outcome:
    """Decide a doubtful outcome; and if `is_thorough`, look for a fault behind a good one."""
    if outcome.status == WRONG or not (is_thorough or outcome.status == DOUBTFUL):
        return outcome
    first = outcome
    if is_thorough and (graded := examination.attempt(GRADED)) and graded.status == WRONG:
        if graded.fault == STALE:
            return replace(outcome, status=WRONG, message="it gives its old result for new values in the same arrays")
        if examination.takes_any_values:
            return _convicted(graded, GRADED)
        outcome = replace(outcome, message=f"{ONLY_HERE}: with {GRADED}, {graded.message}")
    for values in (RISING, FALLING) if is_thorough and examination.is_reduction() else ():
        if (second := examination.attempt(values)) and second.status == WRONG and _is_a_fault(examination, values):
            return _convicted(second, values)
    is_cleared = False
    if examination.has_long_sums(outcome.status != OK):
        for values in (INTEGERS, SPARSE, SPIKES):
            second = examination.attempt(values)
            if second and second.status == WRONG and _is_a_fault(examination, values):
                return _convicted(second, values)
            if second and values == SPARSE:  # only this can clear it: a narrow type holds integers too
                is_cleared = second.status == OK
                break
    if outcome.status == DOUBTFUL:
        is_rounding = is_cleared or examination.is_right_in_float64(RANDOM)
        return replace(outcome, status=INEXACT) if is_rounding else replace(first, status=WRONG)
    return outcome


def _is_a_fault(examination: Examination, values: str) -> bool:
    """A function that relies on its inputs' structure is far off on any others; one with a hidden fault is not."""
    if not examination.takes_any_values and (control := examination.attempt(UNIFORM)) and control.status == WRONG:
        return False
    return not examination.is_right_in_float64(values)


def _convicted(second: Outcome, values: str) -> Outcome:
    return replace(second, message=f"with {values} as inputs, {second.message}")
