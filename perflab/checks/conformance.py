"""Put one kernel through a list of trials, telling a listener about each step, since any step may crash."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import nan
from typing import Any

import numpy as np

from perflab.checks.checker import POISON_BYTE, Checker
from perflab.checks.diagnosis import UNEXPLAINED, UNWRITTEN, Diagnosis
from perflab.checks.guards import ALIGNED, AT_END, AT_START, MISALIGNED, Arena
from perflab.checks.judge import is_array
from perflab.checks.outcome import Outcome
from perflab.checks.problems import operands
from perflab.checks.tolerance import OK, WRONG, BrokenReference, Tolerance
from perflab.checks.trials import MAX_CUBE, Trial, size
from perflab.checks.values import GRADED, RANDOM, SPECIAL, UNUSUAL, suits
from perflab.model import Kernel, Skip
from perflab.worker.client import Died, doing
from perflab.worker.errors import explain

ENOUGH_FAILURES = 40  # to tell which fault they share
NAN_BYTE = 0xFF  # around inputs: as a float of any width, it spoils whatever it is added to


@dataclass(frozen=True)
class Failure:
    """One fault, on the smallest case that shows it."""

    kind: str
    case: str
    message: str
    evidence: str = ""
    values: str = RANDOM
    placement: str = ALIGNED
    wrong: np.ndarray | None = field(default=None, repr=False, compare=False)  # which outputs, in `pictured`
    pictured: str = ""  # `case`, unless a larger one shows the pattern better


@dataclass(frozen=True)
class Finished:
    status: str  # ok, inexact, wrong or skipped
    message: str = ""
    max_error: float = 0.0
    max_ulps: float = nan
    case: str = ""
    values: str = RANDOM


def examine(
    kernel: Kernel, trials: Sequence[Trial], seed: int, guard_pages: bool, tolerance: Tolerance
) -> Iterator[Finished | Failure]:
    placements = (ALIGNED, MISALIGNED, AT_END, AT_START) if guard_pages else (ALIGNED, MISALIGNED)
    bench = Bench(kernel, seed, placements, tolerance)
    failures = 0.0
    for number, trial in enumerate(trials):
        for event in bench.attempt(number, trial):
            yield event
            if isinstance(event, Failure):
                failures += weight(event)
                if failures >= ENOUGH_FAILURES or event.kind == "error":  # a typing error would recompile each time
                    return


def weight(failure: Failure) -> float:
    """Faults that leave the values right, or need unusual ones, must not cut the search for others short."""
    if failure.wrong is None or failure.values in UNUSUAL:
        return 0
    return 0.2 if failure.kind == UNWRITTEN and failure.wrong.all() else 1  # it may be all tail, until sizes grow


def death(trials: Sequence[Trial], died: Died) -> Failure:
    """The failure of the trial that the worker was running."""
    number, _, placement = died.label.partition(" ")
    trial = trials[int(number or 0)]
    failure = Failure(died.status, str(trial.case), str(died), "", trial.values, placement or ALIGNED)
    if died.status == "crashed" and placement in (AT_END, AT_START):
        # Writes would have shown in the margins before now.
        side = "past the end" if placement == AT_END else "before the start"
        evidence = "the values were right, but such a read crashes wherever the neighbouring page is not mapped"
        return replace(failure, kind="out-of-bounds read", message=f"read {side} of an array", evidence=evidence)
    return failure


def within_domain(trial: Trial, checker: Checker) -> bool:
    """Whether the reference has an answer for values that the operator did not choose, such as negative ones."""
    if not any(suits(each, trial.values) for each in operands(trial.case, checker.inputs)):
        return False
    try:
        values = checker.judge.expectation(0).values if checker.out.size else 0
    except BrokenReference:
        return False
    return trial.values == SPECIAL or bool(np.isfinite(values).all())


class Bench:
    """One kernel and the guarded memory that it runs in."""

    def __init__(self, kernel: Kernel, seed: int, placements: Sequence[str], tolerance: Tolerance) -> None:
        self.kernel, self.seed, self.placements, self.tolerance = kernel, seed, placements, tolerance
        self.input_arenas: list[Arena] = []
        self.output_arena = Arena(POISON_BYTE)
        self.geometries: set[Any] = set()

    def attempt(self, number: int, trial: Trial) -> Iterator[Finished | Failure]:
        doing(f"{number} {ALIGNED}")
        inputs, out = trial.arrays(self.seed)
        checker = Checker(trial.case, inputs, out, self.tolerance, trial.values)
        if trial.values != RANDOM and not within_domain(trial, checker):
            return
        count = sum(map(is_array, inputs))
        self.input_arenas += [Arena(NAN_BYTE) for _ in range(len(self.input_arenas), count)]
        arenas = self.input_arenas[:count]
        finished = Finished("ok")
        # Where a kernel reads and writes depends on shapes and strides, and hardly on values.
        geometry = tuple((each.shape, each.strides, each.dtype) for each in (*inputs, out) if is_array(each))
        is_new = geometry not in self.geometries
        self.geometries.add(geometry)
        is_small = size(trial.case) <= MAX_CUBE or len(trial.case.shape) == 1
        for placement in self.placements[:: 1 if is_small else 2] if is_new else [ALIGNED]:
            doing(f"{number} {placement}")
            unused = iter(arenas)
            checker.inputs = tuple(next(unused).place(each, placement) if is_array(each) else each for each in inputs)
            checker.out = self.output_arena.place(out, placement)
            try:
                outcome = self.verify(trial, checker, twice=is_new and is_small and placement == ALIGNED)
            except Skip as reason:
                finished = Finished("skipped", str(reason)) if placement == ALIGNED else finished
                break
            except BrokenReference:
                raise
            except Exception as error:
                yield Failure("error", str(trial.case), explain(error), "", trial.values, placement)
                return
            failure = Failure(outcome.fault, str(trial.case), outcome.message, "", trial.values, placement)
            if stray := self.stray_write(arenas):
                yield replace(failure, kind="out-of-bounds write", message=stray)
            elif outcome.status != WRONG:
                if (outcome.status != OK, outcome.max_error) >= (finished.status != OK, finished.max_error):
                    errors = outcome.max_error, outcome.max_ulps
                    finished = Finished(outcome.status, outcome.message, *errors, failure.case, trial.values)
                continue
            elif outcome.fault or self.kernel.peer:
                yield replace(failure, kind=outcome.fault or UNEXPLAINED, wrong=outcome.wrong, pictured=failure.case)
            else:
                kind, evidence = Diagnosis(self.kernel, trial, checker, arenas).finding()
                yield replace(failure, kind=kind, evidence=evidence, wrong=outcome.wrong, pictured=failure.case)
            finished = Finished("wrong")
            break
        yield finished

    def verify(self, trial: Trial, checker: Checker, twice: bool) -> Outcome:
        if trial.values == GRADED:  # first on other values in the same arrays, which a kernel must not remember
            for buffer, values in zip(checker.inputs, Trial(trial.case).arrays(self.seed)[0], strict=True):
                if is_array(buffer):
                    buffer[...] = values
            checker.result(self.kernel.prepare(trial.case, checker.inputs, checker.out))
            checker.restore_inputs()
        return checker.verify_call(self.kernel, self.kernel.prepare(trial.case, checker.inputs, checker.out), twice)

    def stray_write(self, arenas: Sequence[Arena]) -> str:
        named: dict[str, Arena] = {
            "`out`": self.output_arena,
            **{f"input {n}": arena for n, arena in enumerate(arenas)},
        }
        return next((f"wrote {where} of {name}" for name, arena in named.items() if (where := arena.stray_write())), "")
