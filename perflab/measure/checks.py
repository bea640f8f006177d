"""The check that precedes every timing: poison the output, call, and compare with the reference piece by piece."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import nan
from time import perf_counter
from typing import Any

import numpy as np

from perflab.measure.tolerance import Expectation, evaluate, is_array, terms
from perflab.model import DTYPES, Arrays, Call, Case, Kernel

POISON_BYTE = 0xA5
CACHED_ELEMENTS = 1 << 21  # of a reference that is quick to compute again
SLOW_REFERENCE_TERMS = 64
SECOND_CALL_SECONDS = 0.01  # a slower kernel is checked only once


@dataclass(frozen=True)
class Outcome:
    status: str = "ok"
    message: str = ""
    max_error: float = nan  # the largest distance from the reference, in the output's units
    wrong: np.ndarray | None = None  # which elements, where values are at fault


def problem(case: Case, seed: int = 0) -> tuple[Arrays, np.ndarray]:
    """A case's seeded inputs, and an output for them."""
    rng = np.random.default_rng(seed)
    made: Any = case.operator.inputs(case, rng)
    inputs = (made,) if is_array(made) else tuple(made)
    out = new_output(case, inputs)
    if case.operator.reads_output(case):
        out[...] = rng.random(out.shape, np.float32) * 2 - 1
    return inputs, out


def new_output(case: Case, inputs: Arrays) -> np.ndarray:
    if case.operator.output:
        return case.operator.output(case)
    result = evaluate(case.operator.reference, case, inputs, None)
    return np.empty(result.shape, DTYPES[case.dtype] if result.dtype.kind == "f" else result.dtype)


def bits(array: np.ndarray) -> np.ndarray:
    """A view that compares bit for bit, NaN included."""
    return array.view(f"u{array.itemsize}") if array.dtype.kind in "fi" and array.itemsize <= 8 else array


def same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    chunks = np.nditer([bits(a), bits(b)], ["external_loop", "buffered", "zerosize_ok", "refs_ok"], buffersize=1 << 18)
    return all(np.array_equal(x, y, equal_nan=x.dtype.kind == "c") for x, y in chunks)


def first_index(mask: np.ndarray) -> str:
    return str([int(i) for i in np.unravel_index(np.argmax(mask), mask.shape)])


class Checker:
    """Checks any number of kernels on one case's buffers, and leaves the inputs as it found them."""

    def __init__(self, case: Case, inputs: Arrays, out: np.ndarray, small_integers: bool = False) -> None:
        self.case, self.inputs, self.out, self.small_integers = case, inputs, out, small_integers
        self.originals = tuple(each.copy(order="K") if is_array(each) else each for each in inputs)
        self.old_out = out.copy() if case.operator.reads_output(case) else None
        self._keeps = out.size <= CACHED_ELEMENTS or (bool(case.operator.terms) and terms(case) >= SLOW_REFERENCE_TERMS)
        self._expectations: dict[int, Expectation] = {}
        self._accepted: dict[tuple[int, int], float] = {}  # (piece, checksum) -> error: right kernels often agree

    def verify(self, kernel: Kernel, call: Callable[[], Any]) -> Outcome:
        """Judge a prepared call. What the kernel raises is passed on."""
        started = perf_counter()
        try:
            result = self.result(call)
            quick = perf_counter() - started < SECOND_CALL_SECONDS
            outcome = self._judge_call(kernel, call, result)
            if quick and outcome.status == "ok":
                again = self._judge_call(kernel, call, self.result(call))
                if again.status == "wrong":
                    return Outcome("wrong", f"right only on the first call: {again.message}", again.max_error)
            return outcome
        except BaseException:
            self.restore_inputs()
            raise
        finally:
            if self.old_out is not None:
                self.out[...] = self.old_out

    def result(self, call: Callable[[], Any], fill: float | None = None) -> Any:
        """Call once, on an output that holds poison, or `fill`."""
        if self.old_out is not None:
            self.out[...] = self.old_out
        elif fill is not None or self.out.dtype.kind == "f":
            self.out[...] = nan if fill is None else fill
        else:
            bits(self.out)[...] = POISON_BYTE
        with np.errstate(all="ignore"):
            returned = call()
        if isinstance(call, Call) and call.fetch:
            return call.fetch()
        return returned if isinstance(call, Call) and call.returns else self.out

    def _judge_call(self, kernel: Kernel, call: Callable[[], Any], result: Any) -> Outcome:
        if changed := self.restore_inputs():
            return Outcome("wrong", changed)
        if self.case.operator.disagreement:
            message = self.case.operator.disagreement(self.originals, result)
            return Outcome("wrong" if message else "ok", message)
        if isinstance(call, Call) and (other := call.stand_in):
            return Checker(other.case, other.inputs, new_output(other.case, other.inputs)).judge(result, kernel.peer)
        return self.judge(result, kernel.peer)

    def restore_inputs(self) -> str:
        """Undo any change to the inputs, and describe it."""
        message = ""
        for number, (now, before) in enumerate(zip(self.inputs, self.originals, strict=True)):
            if is_array(now) and not same_bits(now, before):
                message = message or f"changed input {number} at {first_index(bits(now) != bits(before))}"
                now[...] = before
        return message

    def as_output(self, result: Any) -> np.ndarray:
        if isinstance(result, int | float | np.number) and self.out.size == 1:
            return np.full(self.out.shape, result, self.out.dtype)
        array = np.asarray(result)
        return array.view(np.float16) if (array.dtype, self.out.dtype) == (np.uint16, np.float16) else array

    def judge(self, result: Any, peer: bool = False) -> Outcome:
        if result is None:
            return Outcome("wrong", "returned None; return the result, or fill an argument named `out`")
        actual = self.as_output(result)
        if actual.shape != self.out.shape:
            return Outcome("wrong", f"returned shape {actual.shape}, expected {self.out.shape}")
        if actual.dtype != self.out.dtype:
            return Outcome("wrong", f"returned dtype {actual.dtype}, expected {self.out.dtype}")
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
            if expectation.accepts(errors):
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
        return pieces(self.case, self.originals, out) if pieces else [(self.originals, out)]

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
        return list(self._split(self.out if self.old_out is None else self.old_out))
