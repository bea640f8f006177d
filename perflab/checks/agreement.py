"""Whether two arbitrary functions do the same: what they return, what they write, and the labels on both."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import inf, nan
from typing import Any

import numpy as np

from perflab.checks.observation import Arguments, Function, Observation
from perflab.checks.outcome import Outcome
from perflab.checks.pairing import Mismatch, Pair, paired, place_text, void
from perflab.checks.second_problems import sharpen
from perflab.checks.sensitivity import F64, Floats, Sensitivity, distance, real_dtype
from perflab.checks.tolerance import (
    ROUNDING_ONLY,
    STATUSES,
    WRONG,
    BrokenReference,
    Expectation,
    Tolerance,
)
from perflab.checks.values import RANDOM, fill
from perflab.worker.errors import explain


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0].ravel() if len(arrays) == 1 else np.concatenate([each.ravel() for each in arrays])


def _evaluate(
    reference: Function, arguments: Arguments, like: Observation, dtype: np.dtype, floats: Floats
) -> np.ndarray:
    """The reference's numbers for other floats, at the places where `like` has that dtype."""
    pairs = paired(like, arguments.observe(reference, floats))
    return _joined([pair.actual for pair in pairs if pair.expected.dtype == dtype])


class Agreement:
    """What the reference does with some arguments, and how far another function may be from that."""

    def __init__(
        self,
        reference: Function,
        arguments: Sequence[Any] | Arguments,
        tolerance: Tolerance = ROUNDING_ONLY,
        values: str = RANDOM,
    ) -> None:
        self.reference, self.tolerance, self.values = reference, tolerance, values
        self.arguments = arguments if isinstance(arguments, Arguments) else Arguments(arguments)
        self.floats = self.arguments.floats
        if values != RANDOM:
            self.floats = [each.copy(order="K") for each in self.floats]
            fill(self.floats[: len(self.arguments.float_arrays)] or self.floats, values)
        try:
            self.expected = self.arguments.observe(reference, self.floats)
        except Exception as error:
            raise BrokenReference(f"the reference failed: {explain(error)}") from None
        self._expectations: dict[Any, Expectation] = {}

    def _groups(self, actual: Observation) -> Iterator[tuple[Expectation, list[Pair]]]:
        """All the numbers of one dtype are judged as one array, so that an experiment serves them all."""
        if fault := void(actual):
            raise Mismatch(f"it {fault}")
        if fault := void(self.expected):
            raise BrokenReference(f"the reference {fault}")
        by_dtype: dict[np.dtype, list[Pair]] = {}
        for pair in paired(self.expected, actual):
            by_dtype.setdefault(pair.expected.dtype, []).append(pair)
        for dtype, pairs in by_dtype.items():
            if dtype not in self._expectations:
                self._expectations[dtype] = self._expect(dtype, _joined([pair.expected for pair in pairs]))
            yield self._expectations[dtype], pairs

    def _expect(self, dtype: np.dtype, values: np.ndarray) -> Expectation:
        sensitivity = Sensitivity(
            partial(_evaluate, self.reference, self.arguments, self.expected, dtype), self.floats, values
        )
        return Expectation(sensitivity, dtype, self._precision(sensitivity), self.tolerance)

    def _precision(self, sensitivity: Sensitivity) -> np.dtype:
        """The narrowest type among the inputs that these values depend on."""
        *narrower, widest = sorted(
            {real_dtype(each.dtype) for each in self.arguments.float_arrays or self.floats} or [F64]
        )
        for dtype in narrower:
            halved = [np.asarray(each / 2) if real_dtype(each.dtype) == dtype else each for each in self.floats]
            if (moved := sensitivity.evaluate(halved)) is None or distance(moved, sensitivity.values).any():
                return dtype
        return widest

    @cached_property
    def expectations(self) -> list[Expectation]:
        return [expectation for expectation, _ in self._groups(self.expected)]

    @cached_property
    def tells(self) -> bool:
        """Whether the reference has an answer for these values, and one in which a fault would show."""
        floats = [each for each in self.expectations if each.is_float]
        is_finite = all(np.isfinite(each.values).all() for each in floats)
        return is_finite and any([sharpen(each, self.values) for each in floats or self.expectations])  # noqa: C419

    def compare(self, actual: Observation) -> Outcome:
        """The status may be doubtful."""
        worst, max_error, max_ulps = Outcome(), 0.0, nan
        try:
            for expectation, pairs in self._groups(actual):
                found = expectation.assess(_joined([pair.actual for pair in pairs]))
                max_error, max_ulps = max(max_error, found.max_error), float(np.fmax(max_ulps, found.max_ulps))
                if STATUSES.index(found.status) > STATUSES.index(worst.status):
                    index, count = int(found.beyond[0]), f"{found.beyond.size:,} of {expectation.values.size:,}"
                    for pair in pairs:
                        if index < pair.expected.size:
                            break
                        index -= pair.expected.size
                    message = f"{place_text(pair.path, index, pair.expected.shape)}: {found.example}"
                    worst = Outcome(found.status, message + f" ({count} beyond it)" * (expectation.values.size > 1))
        except Mismatch as mismatch:
            return Outcome(WRONG, str(mismatch), inf)
        return replace(worst, max_error=max_error, max_ulps=max_ulps)

    def accepts_widened(self, actual: Observation) -> bool:
        results = ((each, _joined([pair.actual for pair in pairs])) for each, pairs in self._groups(actual))
        return all(
            each.accepts_widened(got) if each.is_float else each.assess(got).status != WRONG for each, got in results
        )

    @cached_property
    def is_repeatable(self) -> bool:
        """By the bands of a value alone: experiments on a random reference would only measure its randomness."""
        again = Agreement(self.reference, self.arguments, self.tolerance, self.values)
        try:
            for expectation in again.expectations:
                expectation.sensitivity.inputs = []
        except Mismatch:  # it has no result to repeat, which `compare` has said
            return True
        return again.compare(self.expected).status != WRONG
