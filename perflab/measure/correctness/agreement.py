"""Whether two arbitrary functions do the same: what they return, what they write, and the labels on both."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf, nan
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np

from perflab.measure.buffers import place
from perflab.measure.correctness.observation import Arguments, Function, Labelled, Observation, is_equal, observe
from perflab.measure.correctness.outcome import ONLY_HERE, Outcome
from perflab.measure.correctness.second_problems import MIN_REDUCTION, STALE, has_long_sums, settle, sharpen
from perflab.measure.correctness.sensitivity import F64, Floats, Sensitivity, distance, real_dtype, widened
from perflab.measure.correctness.tolerance import (
    DOUBTFUL,
    INEXACT,
    OK,
    ROUNDING_ONLY,
    STATUSES,
    WRONG,
    BrokenReference,
    Expectation,
    Tolerance,
)
from perflab.measure.correctness.values import GRADED, RANDOM, USED_OUTPUT, fill
from perflab.measure.errors import explain
from perflab.model import Arrays, Case, Kernel

__all__ = ["Agreement", "Observation", "RaceChecker", "Unchecked", "observe"]

MAX_KEPT_BYTES = 16 << 20  # of arguments whose second problems are all kept for the next function
NO_EFFECT = "returns nothing and changes no argument"


class Mismatch(Exception):
    """A difference that no rounding explains."""


class Pair(NamedTuple):
    path: str
    expected: np.ndarray
    actual: np.ndarray


def _effects(expected: Observation, actual: Observation) -> Iterator[tuple[str, Any, Any]]:
    """What to compare with what. A result may be returned by one function and written by the other."""
    if not actual.has_effect:
        raise Mismatch(f"it {NO_EFFECT}; is a `return` missing?")
    sides = [side for side in (expected, actual) if side.returned is None]
    if len(sides) == 1 and not (expected.written and actual.written):
        results = [list(side.written.values()) or [side.returned] for side in (expected, actual)]
        wanted, got = (each[0] if len(each) == 1 else each for each in results)
        yield "result", wanted, got
        return
    yield "result", expected.returned, actual.returned
    for number in sorted({*expected.written, *actual.written}):
        if number not in expected.written:
            raise Mismatch(f"it changes argument {number}, which the reference leaves alone")
        if number not in actual.written:
            raise Mismatch(f"it leaves argument {number} alone, which the reference changes")
        yield f"argument {number}", expected.written[number], actual.written[number]


def _numbers(path: str, expected: Any, actual: Any) -> Iterator[Pair]:
    """The arrays of numbers that correspond. Everything else must be equal."""
    if isinstance(expected, Labelled) and isinstance(actual, Labelled):
        for name in (name for name in expected.labels if name in actual.labels):
            yield from _numbers(f"{path}.{name}", expected.labels[name], actual.labels[name])
    expected, actual = (_unlabelled(each, other) for each, other in ((expected, actual), (actual, expected)))
    if isinstance(expected, dict) and isinstance(actual, dict):
        if keys := expected.keys() ^ actual.keys():
            key = min(keys, key=repr)
            raise Mismatch(
                f"{path} {'lacks the expected' if key in expected else 'has the unexpected'} key {brief(key)}"
            )
        for key in expected:
            yield from _numbers(f"{path}[{brief(key)}]", expected[key], actual[key])
    elif isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        if expected.shape != actual.shape:
            raise Mismatch(f"{path} has shape {actual.shape}, expected {expected.shape}")
        if {expected.dtype.kind, actual.dtype.kind} <= set("biufc"):
            yield Pair(path, expected, actual)
        elif (different := (expected != actual) & ((expected == expected) | (actual == actual))).any():
            at = int(np.argmax(different))
            where = _place(path, at, expected.shape)
            raise Mismatch(f"{where}: expected {brief(expected.item(at))}, got {brief(actual.item(at))}")
    elif _has_items(expected) and _has_items(actual):  # a list may stand for an array
        if len(expected) != len(actual):
            raise Mismatch(f"{path} has length {len(actual)}, expected {len(expected)}")
        for index, items in enumerate(zip(expected, actual, strict=True)):
            yield from _numbers(f"{path}[{index}]", *(_as_leaf(item) for item in items))
    elif isinstance(actual, Iterator):
        raise Mismatch(f"{path} is an iterator, whose work would not be timed; return a list")
    elif not is_equal(*(leaves := [_as_python(each) for each in (expected, actual)])):
        raise Mismatch(f"{path}: expected {brief(leaves[0])}, got {brief(leaves[1])}")


def _unlabelled(value: Any, other: Any) -> Any:
    """A table of several dtypes is held by column, and a plain one by row."""
    if not isinstance(value, Labelled):
        return value
    if "columns" in value.labels and isinstance(value.values, list):
        beside = other.values if isinstance(other, Labelled) else other
        if isinstance(beside, np.ndarray):
            return np.stack(value.values, axis=1)
    return value.values


def _has_items(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _as_leaf(item: Any) -> Any:
    return np.asarray(item) if isinstance(item, np.number | np.bool_) else item


def _as_python(leaf: Any) -> Any:
    return leaf.tolist() if isinstance(leaf, np.ndarray) and leaf.size < 100 else leaf


def _place(path: str, index: int, shape: tuple[int, ...]) -> str:
    return f"{path}{[int(each) for each in np.unravel_index(index, shape)] if shape else ''}"


def _pairs(expected: Observation, actual: Observation) -> list[Pair]:
    return [pair for effect in _effects(expected, actual) for pair in _numbers(*effect)]


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0].ravel() if len(arrays) == 1 else np.concatenate([each.ravel() for each in arrays])


def _evaluate(
    reference: Function, arguments: Arguments, like: Observation, dtype: np.dtype, floats: Floats
) -> np.ndarray:
    """The reference's numbers for other floats, at the places where `like` has that dtype."""
    pairs = _pairs(like, arguments.observe(reference, floats))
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
        if not self.expected.has_effect:
            raise Mismatch(f"the reference {NO_EFFECT}, so nothing can be checked; is a `return` missing?")
        by_dtype: dict[np.dtype, list[Pair]] = {}
        for pair in _pairs(self.expected, actual):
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
                    message = f"{_place(pair.path, index, pair.expected.shape)}: {found.example}"
                    worst = Outcome(found.status, message + f" ({count} beyond it)" * (expectation.values.size > 1))
        except Mismatch as mismatch:
            return Outcome(WRONG, str(mismatch), inf)
        return replace(worst, max_error=max_error, max_ulps=max_ulps)

    def judge(self, actual: Observation) -> Outcome:
        """For a function that cannot be called again, and so gets the benefit of any doubt."""
        outcome = self.compare(actual)
        return replace(outcome, status=INEXACT) if outcome.status == DOUBTFUL else outcome

    def accepts_widened(self, actual: Observation) -> bool:
        results = ((each, _joined([pair.actual for pair in pairs])) for each, pairs in self._groups(actual))
        return all(
            each.accepts_widened(got) if each.is_float else each.assess(got).status != WRONG for each, got in results
        )

    @cached_property
    def is_repeatable(self) -> bool:
        """By the bands of a value alone: experiments on a random reference would only measure its randomness."""
        again = Agreement(self.reference, self.arguments, self.tolerance, self.values)
        for expectation in again.expectations:
            expectation.sensitivity.inputs = []
        return again.compare(self.expected).status != WRONG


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
        outcome = first.compare(actual)
        # An output may hold the answer already, as after a trial call, and then writing it changes nothing.
        is_unseen = not first.expected.written and not (actual.has_effect and first.expected.has_effect)
        if is_unseen and (graded := examination.attempt(GRADED)) and self.agreement(GRADED).expected.written:
            is_rounding = graded.status == DOUBTFUL and examination.is_right_in_float64(GRADED)
            return replace(graded, status=INEXACT if is_rounding else graded.status.replace(DOUBTFUL, WRONG))
        if outcome.max_error and NO_EFFECT not in outcome.message and not first.is_repeatable:
            raise BrokenReference(
                "the reference's result changes from call to call, so nothing can be checked; "
                "seed it, or pass rtol= and atol=, or check=False"
            )
        del actual
        outcome = settle(outcome, examination, is_thorough=True)
        used = examination.attempt(USED_OUTPUT) if outcome.message.startswith(ONLY_HERE) else None
        if used and used.status == WRONG and first.compare(self.agreement(USED_OUTPUT).expected).status == OK:
            return replace(used, message=f"it needs zeros in an output that the reference overwrites: {used.message}")
        return outcome


class Unchecked:
    def __init__(self, case: Case, inputs: Arrays, out: np.ndarray) -> None:
        pass

    def verify(self, kernel: Kernel, call: Callable[[], object]) -> Outcome:
        call()  # it may have to compile, or may raise
        return Outcome(message="not checked")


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
        if not self.checker.arguments.float_arrays:
            return None
        with suppress(Exception):  # neither function agreed to take other values
            agreement = self.checker.agreement(values)
            if not agreement.tells:
                return None
            actual = self.observe(agreement.floats)
            outcome = agreement.compare(actual)
            if values == GRADED and outcome.status == WRONG:
                old = self.checker.agreement(RANDOM).compare(actual)
                return replace(outcome, fault=STALE) if old.status == OK else outcome
            return outcome
        return None

    def is_right_in_float64(self, values: str) -> bool:
        agreement = self.checker.agreement(values)
        with suppress(Exception):
            return agreement.accepts_widened(agreement.arguments.observe(self.function, widened(agreement.floats)))
        return False
