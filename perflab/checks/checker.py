"""The check that precedes every timing: poison the output, call, and compare the result and the inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from time import perf_counter
from typing import Any

import numpy as np

from perflab.checks.judge import Judge, is_array, is_float
from perflab.checks.outcome import Outcome, first_index
from perflab.checks.problems import new_output, operands
from perflab.checks.second_problems import MIN_REDUCTION, STALE, has_long_sums, settle
from perflab.checks.sensitivity import widened
from perflab.checks.tolerance import (
    DOUBTFUL,
    INEXACT,
    OK,
    ROUNDING_ONLY,
    WRONG,
    BrokenReference,
    Tolerance,
)
from perflab.checks.values import GRADED, INTEGERS, RANDOM, SPARSE, fill, suits
from perflab.model import QUANTISED, Arrays, Call, Case, Kernel, Skip

POISON_BYTE = 0xA5
FIRST_CALL_ONLY = "right only on the first call"
SECOND_CALL_SECONDS = 0.01  # a slower kernel is called only once,
SECOND_CALL_WORK = 1 << 20  # unless the case is so small that it must have been compiling


def bits(array: np.ndarray) -> np.ndarray:
    """A view that compares bit for bit, NaN included."""
    return array.view(f"u{array.itemsize}") if array.dtype.kind in "fimM" and array.itemsize <= 8 else array


def same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    if a.nbytes <= 1 << 18 or a.dtype.kind == "V":
        return a.tobytes() == b.tobytes()
    chunks = np.nditer([bits(a), bits(b)], ["external_loop", "buffered", "zerosize_ok", "refs_ok"], buffersize=1 << 18)
    return all(np.array_equal(x, y, equal_nan=x.dtype.kind in "fc") for x, y in chunks)


class Checker:
    """Checks any number of kernels on one case's buffers, and leaves the inputs as it found them."""

    def __init__(
        self, case: Case, inputs: Arrays, out: np.ndarray, tolerance: Tolerance = ROUNDING_ONLY, values: str = RANDOM
    ) -> None:
        self.case, self.inputs, self.out, self.tolerance = case, inputs, out, tolerance
        self.originals = tuple(each.copy(order="K") if is_array(each) else each for each in inputs)
        self.old_out = out.copy() if case.operator.reads_output(case) else None
        self.judge = Judge(case, self.originals, out if self.old_out is None else self.old_out, tolerance, values)
        self.second_judges: dict[str, Judge] = {}

    def verify(self, kernel: Kernel, call: Callable[[], Any]) -> Outcome:
        """Judge a prepared call, and where this case could hide a fault, the kernel on other problems as well.

        What the kernel raises is passed on.
        """
        operator = self.case.operator
        # perflab's tests put its own kernels, and the peers, through every trial of `check`.
        is_built_in = operator.any_values and any(kernel.prepare is own.prepare for own in operator.kernels)
        outcome = self.verify_call(kernel, call, is_thorough=not (kernel.peer or is_built_in))
        if outcome.status == WRONG and outcome.wrong is not None and self._holds_poison(call, outcome.wrong):
            hint = "they hold what `out` was filled with beforehand, so they may be unwritten, or added to"
            return replace(outcome, message=f"{outcome.message}; {hint}")
        if outcome.status == WRONG or getattr(call, "stand_in", None) or not self._sharper:
            return outcome
        sharper = self._sharper
        with suppress(Skip):
            second = sharper.verify_call(kernel, kernel.prepare(sharper.case, self.inputs, self.out), twice=False)
            if second.status == WRONG:
                settings = ", ".join(f"{name}={value}" for name, value in sharper.case.params.items())
                return replace(second, message=f"with {settings}, {second.message}")
        return outcome

    def _holds_poison(self, call: Callable[[], Any], where: np.ndarray) -> bool:
        if self.old_out is not None or (isinstance(call, Call) and (call.returns or call.fetch)):
            return False
        values = self.result(call)[where]
        return bool((np.isnan(values) if is_float(values) else bits(values) == POISON_BYTE).all())

    @cached_property
    def _sharper(self) -> Checker | None:
        sharper = self.case.operator.sharper
        return Checker(sharper(self.case), self.inputs, self.out, self.tolerance) if sharper else None

    def verify_call(
        self, kernel: Kernel, call: Callable[[], Any], twice: bool = True, is_thorough: bool = False
    ) -> Outcome:
        started = perf_counter()
        try:
            result = self.result(call)
            work = max(self.case.cost.ops, self.case.cost.working_set_bytes, *self.case.shape)
            quick = perf_counter() - started < SECOND_CALL_SECONDS or work <= SECOND_CALL_WORK
            outcome = self._judge_call(kernel, call, result)
            if twice and quick and outcome.status != WRONG:
                again = self._judge_call(kernel, call, self.result(call))
                if again.status == WRONG:
                    return replace(again, message=f"on the second call, {again.message}", fault=FIRST_CALL_ONLY)
            if outcome.status == DOUBTFUL and self.judge.values == INTEGERS:  # equal terms all round the same way
                return replace(outcome, status=INEXACT)
            return settle(outcome, _Examination(self, kernel), is_thorough)
        except BaseException:
            self.restore_inputs()
            raise
        finally:
            if self.old_out is not None:
                self.out[...] = self.old_out

    def result(self, call: Callable[[], Any], fill: float | None = None, out: np.ndarray | None = None) -> Any:
        """Call once, on an output that holds poison, or `fill`."""
        out = self.out if out is None else out
        if self.old_out is not None:
            out[...] = self.old_out
        elif fill is not None or out.dtype.kind in "fc":
            out[...] = nan if fill is None else fill
        else:
            bits(out)[...] = POISON_BYTE
        with np.errstate(all="ignore"):
            returned = call()
        if isinstance(call, Call) and call.fetch:
            return call.fetch()
        return returned if isinstance(call, Call) and call.returns else out

    def _judge_call(self, kernel: Kernel, call: Callable[[], Any], result: Any) -> Outcome:
        if changed := self.restore_inputs():
            return Outcome(WRONG, changed, fault="changed input")
        if isinstance(call, Call) and (other := call.stand_in):
            judge = Judge(other.case, other.inputs, new_output(other.case, other.inputs), self.tolerance)
            return judge(result, peer=True)
        return self.judge(result, kernel.peer)

    def restore_inputs(self) -> str:
        """Undo any change to the inputs, and describe it."""
        message = ""
        for number, (now, before) in enumerate(zip(self.inputs, self.originals, strict=True)):
            if is_array(now) and not same_bits(now, before):
                message = message or f"changed input {number} at {first_index(bits(now) != bits(before))}"
                now[...] = before
        return message


@dataclass
class _Examination:
    """Second problems for an operator's kernel. They take no memory of their own, however large the case."""

    checker: Checker
    kernel: Kernel

    @property
    def takes_any_values(self) -> bool:
        case = self.checker.case
        return case.dtype in QUANTISED or bool(case.operator.any_values)

    def has_long_sums(self, is_suspect: bool) -> bool:
        checker = self.checker
        return bool(checker.out.size) and has_long_sums(checker.judge.expectation(0), is_suspect)

    def is_reduction(self) -> bool:
        checker = self.checker
        return any(each.size >= MIN_REDUCTION * checker.out.size for each in operands(checker.case, checker.inputs))

    @contextmanager
    def _posing(self, values: str) -> Iterator[Judge]:
        checker = self.checker
        if values == RANDOM:
            yield checker.judge
            return
        try:
            fill(operands(checker.case, checker.inputs), values)
            judge = Judge(checker.case, checker.inputs, checker.judge.out, checker.tolerance, values)
            yield checker.second_judges.setdefault(values, judge)
        finally:
            for now, before in zip(checker.inputs, checker.originals, strict=True):
                if is_array(now) and now.flags.writeable:
                    now[...] = before

    def attempt(self, values: str) -> Outcome | None:
        checker = self.checker
        arrays = operands(checker.case, checker.inputs)
        if checker.case.operator.any_values is False or not checker.out.size:
            return None
        if not arrays or not all(each.flags.writeable and suits(each, values) for each in arrays):
            return None
        # The reference, and a kernel that checks its inputs, may refuse values that the operator did not choose.
        with suppress(Skip, BrokenReference, ValueError, ArithmeticError), self._posing(values) as judge:
            expectation = judge.expectation(0)
            if values in (INTEGERS, SPARSE) and expectation.sure_fault is None:
                return None
            if not np.isfinite(expectation.values).all():
                return None
            result = checker.result(self.kernel.prepare(checker.case, checker.inputs, checker.out))
            outcome = judge(result)
            is_stale = values == GRADED and outcome.status == WRONG and checker.judge(result).status == OK
            return replace(outcome, fault=STALE) if is_stale else outcome
        return None

    def is_right_in_float64(self, values: str) -> bool:
        """Only a plain function can be asked: a `prepare` may have sized its memory by the case's dtype."""
        checker = self.checker
        if not self.kernel.is_plain_function or not is_float(checker.out):
            return False
        with suppress(Exception), self._posing(values) as judge:
            inputs = tuple(widened([each])[0] if is_float(each) else each for each in checker.inputs)
            (out,) = widened([checker.out])
            return judge.accepts_widened(checker.result(self.kernel.prepare(checker.case, inputs, out), out=out))
        return False
