"""The check that precedes every timing: poison the output, call, and compare the result and the inputs."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import nan
from time import perf_counter
from typing import Any

import numpy as np

from perflab.measure.correctness.judge import Judge, Outcome, first_index
from perflab.measure.correctness.tolerance import evaluate, is_array, is_float, terms
from perflab.model import DTYPES, Arrays, Call, Case, Kernel, Skip

POISON_BYTE = 0xA5
FIRST_CALL_ONLY = "right only on the first call"
SECOND_CALL_SECONDS = 0.01  # a slower kernel is called only once,
SECOND_CALL_WORK = 1 << 20  # unless the case is so small that it must have been compiling
LONG_SUM = 2048  # terms; the rounding of a longer one in f32 may be as large as one of them
SECOND_PROBLEM_BYTES = 1 << 26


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
    if a.nbytes <= 1 << 18:
        return a.tobytes() == b.tobytes()
    chunks = np.nditer([bits(a), bits(b)], ["external_loop", "buffered", "zerosize_ok", "refs_ok"], buffersize=1 << 18)
    return all(np.array_equal(x, y, equal_nan=x.dtype.kind == "c") for x, y in chunks)


def fill_with_small_integers(array: np.ndarray, rng: np.random.Generator) -> None:
    """Floats add these exactly, in any order. None is 0, so that every term counts."""
    choices = np.array([-2, -1, 1, 2] if array.dtype.kind in "fi" else [1, 1, 1, 2], array.dtype)
    array[...] = choices[rng.integers(4, size=array.shape, dtype=np.uint8)]


class Checker:
    """Checks any number of kernels on one case's buffers, and leaves the inputs as it found them."""

    def __init__(self, case: Case, inputs: Arrays, out: np.ndarray, small_integers: bool = False) -> None:
        self.case, self.inputs, self.out = case, inputs, out
        self.originals = tuple(each.copy(order="K") if is_array(each) else each for each in inputs)
        self.old_out = out.copy() if case.operator.reads_output(case) else None
        self.judge = Judge(case, self.originals, out if self.old_out is None else self.old_out, small_integers)

    def verify(self, kernel: Kernel, call: Callable[[], Any]) -> Outcome:
        """Judge a prepared call, and where this case could hide a fault, the kernel on a sharper one as well.

        What the kernel raises is passed on.
        """
        outcome = self.verify_call(kernel, call)
        if outcome.wrong is not None and self._holds_poison(call, outcome.wrong):
            hint = "they hold what `out` was filled with beforehand, so they may be unwritten, or added to"
            return replace(outcome, message=f"{outcome.message}; {hint}")
        if outcome.status != "ok" or getattr(call, "stand_in", None) or not self._sharper:
            return outcome
        sharper, difference = self._sharper
        try:
            sharper.restore_inputs()
            with suppress(Skip):
                second = sharper.verify_call(kernel, kernel.prepare(sharper.case, self.inputs, self.out), twice=False)
                if second.status == "wrong":
                    return replace(second, message=f"with {difference}, {second.message}")
        finally:
            self.restore_inputs()
        return outcome

    def _holds_poison(self, call: Callable[[], Any], where: np.ndarray) -> bool:
        if self.old_out is not None or (isinstance(call, Call) and (call.returns or call.fetch)):
            return False
        values = self.out[where]
        return bool((np.isnan(values) if is_float(values) else bits(values) == POISON_BYTE).all())

    @cached_property
    def _sharper(self) -> tuple[Checker, str] | None:
        case, operator = self.case, self.case.operator
        if operator.sharper:
            other = operator.sharper(case)
            return Checker(other, self.inputs, self.out), ", ".join(f"{n}={v}" for n, v in other.params.items())
        is_long = operator.terms and terms(case) > LONG_SUM and case.cost.working_set_bytes <= SECOND_PROBLEM_BYTES
        if not (is_long and operator.magnitude and all(map(is_float, self.inputs))):
            return None
        rng = np.random.default_rng(0)
        for array in self.inputs:
            fill_with_small_integers(array, rng)
        return Checker(case, self.inputs, self.out, small_integers=True), "small integers as inputs"

    def verify_call(self, kernel: Kernel, call: Callable[[], Any], twice: bool = True) -> Outcome:
        started = perf_counter()
        try:
            result = self.result(call)
            work = max(self.case.cost.ops, self.case.cost.working_set_bytes, *self.case.shape)
            quick = perf_counter() - started < SECOND_CALL_SECONDS or work <= SECOND_CALL_WORK
            outcome = self._judge_call(kernel, call, result)
            if twice and quick and outcome.status == "ok":
                again = self._judge_call(kernel, call, self.result(call))
                if again.status == "wrong":
                    return replace(again, message=f"on the second call, {again.message}", fault=FIRST_CALL_ONLY)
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
            return Outcome("wrong", changed, fault="changed input")
        if self.case.operator.disagreement:
            message = self.case.operator.disagreement(self.originals, result)
            return Outcome("wrong" if message else "ok", message)
        if isinstance(call, Call) and (other := call.stand_in):
            return Judge(other.case, other.inputs, new_output(other.case, other.inputs))(result, kernel.peer)
        return self.judge(result, kernel.peer)

    def restore_inputs(self) -> str:
        """Undo any change to the inputs, and describe it."""
        message = ""
        for number, (now, before) in enumerate(zip(self.inputs, self.originals, strict=True)):
            if is_array(now) and not same_bits(now, before):
                message = message or f"changed input {number} at {first_index(bits(now) != bits(before))}"
                now[...] = before
        return message
