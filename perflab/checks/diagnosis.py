"""Name the fault behind wrong values, by experiments on the kernel that gave them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from math import prod
from typing import Any

import numpy as np

from perflab.buffers import place
from perflab.checks.checker import Checker, bits
from perflab.checks.guards import Arena
from perflab.checks.judge import Judge, is_array
from perflab.checks.second_problems import STALE
from perflab.checks.tolerance import INEXACT, OK, Expectation, ulp
from perflab.checks.trials import Trial, terms
from perflab.checks.values import EXTREME, GRADED, INTEGERS, LARGE, SPECIAL, TINY, ZEROS
from perflab.model import Arrays, Case, Kernel

UNEXPLAINED, UNWRITTEN, TAIL = "wrong values", "unwritten output", "dropped tail"
TRUNCATED, MISSING_TERM = "truncation for rounding", "missing term"
IMPRECISE = "imprecise", "it is close on short sums, but loses more to rounding than f32 arithmetic would"
Finding = tuple[str, str] | None  # the kind of fault, and the evidence


class Diagnosis:
    """Each experiment returns a finding, or None if the fault is not the one that it looks for."""

    def __init__(self, kernel: Kernel, trial: Trial, checker: Checker, arenas: Sequence[Arena]) -> None:
        self.kernel, self.trial, self.case, self.checker, self.arenas = kernel, trial, trial.case, checker, arenas
        self.inputs = checker.originals
        self.expectation = self.expect(self.inputs)
        self.actual = self.run()
        self.expected = self.expectation.values.reshape(self.actual.shape)
        self.errors = self.expectation.errors(self.actual.ravel()).reshape(self.actual.shape)
        self.wrong = np.zeros(self.actual.shape, bool)
        self.wrong.flat[self.expectation.assess(self.actual.ravel()).beyond] = True
        self.is_float = self.actual.dtype.kind == "f"
        self.sums = terms(self.case) > 0 or self.case.cost.arithmetic == "int8"  # an exact sum counts no terms

    def finding(self) -> tuple[str, str]:
        experiments: list[Callable[[], Finding]] = [
            self.unwritten, self.accumulated, self.stray_read, self.stale, self.special_values, self.unusual_values,
            self.swapped_axes,
            self.truncated, self.missing_term, self.overflowed,
        ]  # fmt: skip
        if not self.wrong.any():
            return "varies from call to call", "the same call was right when repeated"
        for experiment in experiments:
            with suppress(Exception), np.errstate(all="ignore"):  # either side may refuse an experiment's inputs
                if found := experiment():
                    return found
        return UNEXPLAINED, ""

    def expect(self, inputs: Arrays, case: Case | None = None) -> Expectation:
        out = self.checker.judge.out
        return Judge(case or self.case, inputs, out, self.checker.tolerance, self.trial.values).expect(inputs, out)

    def run(self, inputs: Arrays | None = None, fill: float | None = None) -> np.ndarray:
        checker = self.checker
        for buffer, values in zip(checker.inputs, inputs or self.inputs, strict=True):
            if is_array(buffer):
                buffer[...] = values
        result = checker.result(self.kernel.prepare(self.case, checker.inputs, checker.out), fill)
        copy = np.array(checker.judge.as_output(result), ndmin=1)
        checker.restore_inputs()
        return copy

    def resembles(self, values: np.ndarray, expectation: Expectation | None = None) -> bool:
        expectation = expectation or self.expectation
        return values.shape == self.actual.shape and expectation.assess(values.ravel()).status in (OK, INEXACT)

    def unwritten(self) -> Finding:
        if self.checker.old_out is not None:
            kept = bits(self.actual) == bits(self.checker.old_out)
        else:
            kept = (self.run(fill=3) == 3) & (self.run(fill=100) == 100)
        if not kept[self.wrong].all():
            return None
        written = np.argwhere(~kept)
        if len(written) and len(written) == prod(reached := written.max(axis=0) + 1):  # a block that starts at 0
            axis = int(np.argmax(reached < kept.shape))
            tail, length = kept.shape[axis] - reached[axis], kept.shape[axis]
            return TAIL, f"the last {tail} of {length} along axis {axis} of `out` are never written"
        return UNWRITTEN, "these elements of `out` keep whatever they held before the call"

    def accumulated(self) -> Finding:
        if self.checker.old_out is None and self.resembles(self.run(fill=0)):
            return "accumulates into the output", "right only if `out` holds zeros before the call"
        return None

    def stray_read(self) -> Finding:
        for number, arena in enumerate(self.arenas):
            values = arena.array.copy()
            arena.surround(0x3C, values)
            changed = (bits(self.run()) != bits(self.actual)).any()
            arena.surround(arena.filler, values)
            if changed:
                return "out-of-bounds read", f"the result depends on memory outside input {number}"
        return None

    def stale(self) -> Finding:
        if self.trial.values != GRADED:
            return None
        inputs, out = tuple(map(place, self.inputs)), place(self.checker.out)
        result = self.checker.result(self.kernel.prepare(self.case, inputs, out), out=out)
        if self.resembles(np.atleast_1d(self.checker.judge.as_output(result))):
            return STALE, "it is right on new arrays, but not on new values in arrays that it has seen"
        return None

    def special_values(self) -> Finding:
        if self.trial.values != SPECIAL:
            return None
        expected = self.expected[self.wrong]
        if np.isnan(expected).any():
            return "lost NaN", "a NaN must reach every output that depends on it; comparisons and fastmath drop it"
        return "mishandled NaN or infinity", "each must reach exactly the outputs that depend on it"

    def swapped_axes(self) -> Finding:
        if self.wrong.size < 4:
            return None  # too few to tell from chance
        if any(self.resembles(other) for other in reorderings(self.actual)):
            return "swapped axes", "the values are right, but `out` holds them with its axes in another order"
        for number, array in enumerate(self.inputs):
            for other in reorderings(array) if is_array(array) else ():
                if self.resembles(self.actual, self.expect(substitute(self.inputs, number, other))):
                    return "swapped axes", f"it reads input {number} with its axes in another order"
        for name, value in self.case.params.items():
            if isinstance(value, tuple) and len(value) == 2 and all(isinstance(each, int) for each in value):
                case = replace(self.case, params={**self.case.params, name: value[::-1]})
                try:
                    case.operator.validate(case)
                except ValueError:
                    continue
                if self.resembles(self.actual, self.expect(self.inputs, case)):
                    return "swapped axes", f"it takes `{name}` as {value[::-1]}"
        return None

    def truncated(self) -> Finding:
        within_a_step = (self.errors <= 1.001 * ulp(self.expected, self.actual.dtype)).all()
        inward = (np.abs(self.actual[self.wrong].astype(float)) < np.abs(self.expected[self.wrong])).all()
        if within_a_step and (inward or not self.is_float) and (self.wrong.size < 8 or not self.wrong.all()):
            return TRUNCATED, "no error passes one step of the output type, but rounding allows half"
        return None

    def missing_term(self) -> Finding:
        if not self.sums:
            return None
        ignored = []  # of several, the one that affects the fewest outputs fits the wrong ones best
        for number, array in enumerate(self.inputs):
            for axis, end in ((axis, end) for axis in range(np.ndim(array)) for end in (-1, 0)):
                where: Any = (*[slice(None)] * axis, end)
                other = array.copy(order="K")
                other[where] = other[where] + 64 if other.dtype.kind == "f" else ~other[where]
                inputs = substitute(self.inputs, number, other)
                moved = np.abs(self.expect(inputs).values - self.expectation.values)
                affected = (moved > self.expectation.allowance()).reshape(self.wrong.shape)
                if affected[self.wrong].all() and (self.run(inputs) == self.actual)[self.wrong].all():
                    ignored.append((affected.sum(), f"input {number} at [{':, ' * axis}{end}]"))
        if ignored:
            return MISSING_TERM, f"the wrong elements ignore {min(ignored, key=lambda each: each[0])[1]}"
        if self.trial.values == INTEGERS and self.is_float and self.expectation.sensitivity.has_magnitude:
            # Products of these inputs are 1, 2 or 4, and 2.25 on average; the inputs themselves 1 or 2, and 1.5.
            one_term = self.expectation.sensitivity.movement.reshape(self.wrong.shape) / terms(self.case) ** 0.5
            share = self.errors[self.wrong] / one_term[self.wrong]
            if terms(self.case) > 32 and ((share > 0.35) & (share < 2.5)).all():
                return MISSING_TERM, "on small integers, which add exactly, each error is the size of one term"
        return None

    def overflowed(self) -> Finding:
        if not self.sums:
            return None
        if self.is_float:
            overflows = np.isinf(self.actual[self.wrong]).all()
        else:
            overflows = self.trial.values == EXTREME or (self.errors.max() > 8 and self._right_on_quiet_inputs())
        return ("overflowing accumulator", "it fails once the sum grows large") if overflows else None

    def _right_on_quiet_inputs(self) -> bool:
        """Inputs drawn in towards the middle of their range, or towards zero, make smaller sums."""
        for centre in (np.mean, np.zeros_like):
            quiet = tuple((centre(each) + (each - centre(each)) / 16).astype(each.dtype) for each in self.inputs)
            if self.resembles(self.run(quiet), self.expect(quiet)):
                return True
        return False

    def unusual_values(self) -> Finding:
        if self.trial.values == LARGE:
            return "fails on large values", "a step in between may overflow; if they cannot occur, give value_range="
        if self.trial.values == TINY:
            return "fails on tiny values", "it may cancel or add a constant; if they cannot occur, give value_range="
        if self.trial.values == ZEROS:
            return "fails on zeros", "it may divide by one, take its logarithm, or compare with it the wrong way"
        return None


def substitute(inputs: Arrays, number: int, array: Any) -> Arrays:
    return (*inputs[:number], array, *inputs[number + 1 :])


def reorderings(array: np.ndarray) -> list[np.ndarray]:
    """The same shape, filled as if the axes had been stored, or were read, in each other order."""
    found = []
    for order in list(permutations(range(array.ndim)))[1:] if array.ndim <= 4 else ():
        moved = array.transpose(order)
        found += [moved.reshape(array.shape), array.reshape(moved.shape).transpose(np.argsort(order))]
    return found
