"""Compare a result with an operator's reference, piece by piece, so that a large one is never all in float64."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np

from perflab.checks.outcome import Outcome, first_index
from perflab.checks.second_problems import has_long_sums, sharpen
from perflab.checks.sensitivity import F64, Floats, Sensitivity, real_dtype
from perflab.checks.tolerance import (
    OK,
    ROUNDING_ONLY,
    STATUSES,
    WRONG,
    Assessment,
    BrokenReference,
    Expectation,
    Tolerance,
)
from perflab.checks.values import INTEGERS, RANDOM, SPARSE
from perflab.model import Arrays, Case, call_with

CACHED_ELEMENTS = 1 << 21  # of a reference that is quick to compute again
CACHED_SLOW_ELEMENTS = 1 << 23  # of one that sums at least so many terms:
SLOW_REFERENCE_TERMS = 64


def is_array(value: Any) -> TypeGuard[np.ndarray]:
    return isinstance(value, np.ndarray)


def is_float(value: Any) -> bool:
    return is_array(value) and value.dtype.kind in "fc"


def declared_terms(case: Case) -> int | None:
    return case.operator.terms(case) if case.operator.terms else None


def evaluate(
    function: Callable[..., Any], case: Case, inputs: Arrays, old_out: np.ndarray | None, widen: bool = True
) -> np.ndarray:
    """Call an operator's reference or magnitude."""
    if not case.operator.pieces:  # a short reference need not widen its own inputs, and may write to them
        inputs = tuple(
            each.astype(np.promote_types(each.dtype, F64) if widen and is_float(each) else each.dtype)
            if is_array(each)
            else each
            for each in inputs
        )
    try:
        with np.errstate(all="ignore"):
            return np.atleast_1d(call_with(function, inputs, {**case.arguments, "out": old_out}))
    except Exception as error:
        raise BrokenReference(f"the reference failed on {case}: {type(error).__name__}: {error}") from error


class Judge:
    """Knows the right answer for some inputs. `out` gives its shape and dtype, and its old contents if they count."""

    def __init__(
        self, case: Case, inputs: Arrays, out: np.ndarray, tolerance: Tolerance = ROUNDING_ONLY, values: str = RANDOM
    ) -> None:
        self.case, self.inputs, self.out, self.tolerance, self.values = case, inputs, out, tolerance, values
        is_slow = (declared_terms(case) or 0) >= SLOW_REFERENCE_TERMS
        self._keeps = out.size <= (CACHED_SLOW_ELEMENTS if is_slow else CACHED_ELEMENTS)
        self._expectations: dict[int, Expectation] = {}
        self._accepted: dict[tuple[int, int], Assessment] = {}  # by piece and checksum: right kernels often agree

    def as_output(self, result: Any) -> np.ndarray:
        if isinstance(result, int | float | np.number) and self.out.size == 1:
            return np.full(self.out.shape, result, self.out.dtype)
        array = np.asarray(result)
        if array.size == 1 == self.out.size and not array.ndim:
            array = array.reshape(self.out.shape)
        return array.view(np.float16) if (array.dtype, self.out.dtype) == (np.uint16, np.float16) else array

    def __call__(self, result: Any, peer: bool = False) -> Outcome:
        if result is None:
            return Outcome(WRONG, "returned None, and has no argument named `out` to fill", fault="no result")
        actual = self.as_output(result)
        if actual.shape != self.out.shape:
            return Outcome(WRONG, f"returned shape {actual.shape}, expected {self.out.shape}", fault="wrong shape")
        if actual.dtype != self.out.dtype:
            return Outcome(WRONG, f"returned dtype {actual.dtype}, expected {self.out.dtype}", fault="wrong dtype")
        status, max_error, max_ulps, message, wrong = OK, 0.0, np.nan, "", None
        for number, piece in enumerate(self._pieces(actual) if actual.size else ()):
            flat = piece.ravel()
            key = (number, zlib.crc32(flat.data))
            found = self._accepted.get(key) or self.expectation(number).assess(flat, peer)
            max_error, max_ulps = max(max_error, found.max_error), float(np.fmax(max_ulps, found.max_ulps))
            if found.status == OK:
                self._accepted[key] = found
                continue
            is_worse = STATUSES.index(found.status) > STATUSES.index(status)
            if is_worse:
                status, wrong = found.status, np.zeros(actual.shape, bool)
                marks = self._pieces(wrong)
            if found.status == status:
                marks[number].flat[found.beyond] = True
            if is_worse and wrong is not None:
                message = f"at {first_index(wrong)}: {found.example}"
        if wrong is not None:
            message += f" ({np.count_nonzero(wrong):,} of {wrong.size:,} beyond it)"
        return Outcome(status, message, max_error, max_ulps, wrong)

    def accepts_widened(self, result: Any) -> bool:
        actual = np.asarray(result).reshape(self.out.shape)
        pieces = enumerate(self._pieces(actual))
        return all(self.expectation(number).accepts_widened(piece.ravel()) for number, piece in pieces)

    def _split(self, out: np.ndarray) -> Iterable[tuple[Arrays, np.ndarray]]:
        pieces = self.case.operator.pieces
        return pieces(self.case, self.inputs, out) if pieces else [(self.inputs, out)]

    def _pieces(self, out: np.ndarray) -> list[np.ndarray]:
        return [np.atleast_1d(piece) for _, piece in self._split(out)]

    def expectation(self, number: int) -> Expectation:
        if found := self._expectations.get(number):
            return found
        made = self.expect(*self._parts[number])
        if self._keeps:
            self._expectations[number] = made
        return made

    def expect(self, inputs: Arrays, old_out: np.ndarray) -> Expectation:
        case, operator = self.case, self.case.operator

        def reference(floats: Floats) -> np.ndarray:
            unused = iter(floats)
            arguments = tuple(next(unused) if is_float(each) else each for each in inputs)
            return evaluate(operator.reference, case, arguments, old_out, widen=False)

        def magnitude() -> np.ndarray:
            assert operator.magnitude
            return evaluate(operator.magnitude, case, inputs, old_out)

        values = evaluate(operator.reference, case, inputs, old_out)
        if values.shape != (shape := np.atleast_1d(old_out).shape):
            raise BrokenReference(f"the reference gave shape {values.shape} for an output of shape {shape}")
        terms = None if self.values == SPARSE else declared_terms(case)
        floats = list(filter(is_float, inputs))
        sensitivity = Sensitivity(
            reference, floats, values.ravel(), terms, magnitude if terms and operator.magnitude else None
        )
        precision = min((real_dtype(each.dtype) for each in floats), default=F64)
        expectation = Expectation(sensitivity, self.out.dtype, precision, self.tolerance, is_unrounded=True)
        if self.values != INTEGERS or has_long_sums(expectation):
            sharpen(expectation, self.values)
        return expectation

    @cached_property
    def _parts(self) -> list[tuple[Arrays, np.ndarray]]:
        return list(self._split(self.out))
