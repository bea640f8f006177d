"""Compare a result with the reference, piece by piece, so that a large one is never all in float64."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any

import numpy as np

from perflab.measure.correctness.tolerance import Expectation, terms
from perflab.model import Arrays, Case

CACHED_ELEMENTS = 1 << 21  # of a reference that is quick to compute again
CACHED_SLOW_ELEMENTS = 1 << 23  # of one that sums at least so many terms:
SLOW_REFERENCE_TERMS = 64


@dataclass(frozen=True)
class Outcome:
    status: str = "ok"
    message: str = ""
    max_error: float = nan  # the largest distance from the reference, in the output's units
    wrong: np.ndarray | None = None  # which elements, where values are at fault
    fault: str = ""  # its kind, where that is plain without experiments


def first_index(mask: np.ndarray) -> str:
    return str([int(i) for i in np.unravel_index(np.argmax(mask), mask.shape)])


class Judge:
    """Knows the right answer for some inputs. `out` gives its shape and dtype, and its old contents if they count."""

    def __init__(self, case: Case, inputs: Arrays, out: np.ndarray, small_integers: bool = False) -> None:
        self.case, self.inputs, self.out, self.small_integers = case, inputs, out, small_integers
        is_slow = case.operator.terms and terms(case) >= SLOW_REFERENCE_TERMS
        self._keeps = out.size <= (CACHED_SLOW_ELEMENTS if is_slow else CACHED_ELEMENTS)
        self._expectations: dict[int, Expectation] = {}
        self._accepted: dict[tuple[int, int], float] = {}  # (piece, checksum) -> error: right kernels often agree

    def as_output(self, result: Any) -> np.ndarray:
        if isinstance(result, int | float | np.number) and self.out.size == 1:
            return np.full(self.out.shape, result, self.out.dtype)
        array = np.asarray(result)
        return array.view(np.float16) if (array.dtype, self.out.dtype) == (np.uint16, np.float16) else array

    def __call__(self, result: Any, peer: bool = False) -> Outcome:
        if result is None:
            return Outcome("wrong", "returned None, and has no argument named `out` to fill", fault="no result")
        actual = self.as_output(result)
        if actual.shape != self.out.shape:
            return Outcome("wrong", f"returned shape {actual.shape}, expected {self.out.shape}", fault="wrong shape")
        if actual.dtype != self.out.dtype:
            return Outcome("wrong", f"returned dtype {actual.dtype}, expected {self.out.dtype}", fault="wrong dtype")
        max_error, wrong, message, inexact = 0.0, None, "", peer
        for number, piece in enumerate(self._pieces(actual) if actual.size else ()):
            key = (number, zlib.crc32(np.ascontiguousarray(piece).data))
            if key in self._accepted:
                max_error = max(max_error, self._accepted[key])
                continue
            expectation = self.expectation(number)
            errors = expectation.errors(piece)
            error = float(errors.max(initial=0))
            max_error = max(max_error, error)
            if error == 0 or expectation.accepts(errors):
                self._accepted[key] = error
                continue
            inexact = inexact and bool((errors <= expectation.peer_tolerance).all())
            beyond = errors > expectation.tolerance
            if wrong is None:
                wrong = np.zeros(actual.shape, bool)
                marks = self._pieces(wrong)
            marks[number][...] = beyond
            if not message:
                at = np.unravel_index(np.argmax(beyond), beyond.shape)
                tolerance = np.broadcast_to(expectation.tolerance, beyond.shape)[at]
                message = (
                    f"at {first_index(wrong)}: expected {expectation.values[at].item():.9g}, "
                    f"got {piece[at].item():.9g}, tolerance {tolerance:.2g}"
                )
        if wrong is None:
            return Outcome(max_error=max_error)
        if inexact:
            return Outcome("inexact", f"rounding error up to {max_error:.2g}; {message}", max_error)
        return Outcome("wrong", f"{message} ({np.count_nonzero(wrong):,} of {wrong.size:,} wrong)", max_error, wrong)

    def _split(self, out: np.ndarray) -> Iterable[tuple[Arrays, np.ndarray]]:
        pieces = self.case.operator.pieces
        return pieces(self.case, self.inputs, out) if pieces else [(self.inputs, out)]

    def _pieces(self, out: np.ndarray) -> list[np.ndarray]:
        return [np.atleast_1d(piece) for _, piece in self._split(out)]

    def expectation(self, number: int) -> Expectation:
        if found := self._expectations.get(number):
            return found
        inputs, old_out = self._parts[number]
        made = Expectation(self.case, inputs, old_out, self.out.dtype, self.small_integers)
        if self._keeps:
            self._expectations[number] = made
        return made

    @cached_property
    def _parts(self) -> list[tuple[Arrays, np.ndarray]]:
        return list(self._split(self.out))
