"""Condition estimation by experiment: how far each element of a reference's result moves when its inputs do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from perflab.worker.task import restart_timeout

Floats = Sequence[np.ndarray]
Evaluate = Callable[[Floats], np.ndarray]  # the reference, as a function of its float inputs alone
F16, F32, F64 = map(np.dtype, (np.float16, np.float32, np.float64))
DRAWS = 8  # of random moves; one alone may happen to cancel in some element
THINNING = 16  # each probe for dependence moves this many times fewer inputs than the one before


def real_dtype(dtype: np.dtype) -> np.dtype:
    """The float type that sets the precision of a real or complex dtype."""
    return min(np.finfo(dtype).dtype.newbyteorder("="), F64)


def widened(arrays: Floats, dtype: np.dtype = F64) -> list[np.ndarray]:
    return [array.astype(np.promote_types(array.dtype, dtype)) for array in arrays]


def distance(a: np.ndarray, b: np.ndarray | int = 0) -> np.ndarray:
    """`abs(a - b)` in float64, and 0 where that is not finite."""
    with np.errstate(all="ignore"):
        apart = np.subtract(a, b, dtype=np.result_type(a, b, F64))
        apart = np.abs(apart, out=apart if apart.dtype == F64 else None).astype(F64, copy=False)
    apart[~np.isfinite(apart)] = 0
    return apart


def _larger(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.maximum(known, new, out=new)  # results may be gigabytes


class Sensitivity:
    """What is known so far about each element of `values`, which is flat. Every estimate only grows.

    An operator that declares its `terms` and `magnitude` spares the experiments that measure them.
    """

    def __init__(
        self,
        evaluate: Evaluate,
        inputs: Floats,
        values: np.ndarray,
        terms: int | None = None,
        magnitude: Callable[[], np.ndarray] | None = None,
    ) -> None:
        self._evaluate, self.inputs, self.values = evaluate, inputs, values
        self.declared_terms, self._magnitude = terms, magnitude
        self.has_magnitude = magnitude is not None
        self.precision = min((real_dtype(each.dtype) for each in inputs), default=F64)
        nothing = np.broadcast_to(0.0, values.shape)
        self.terms = np.broadcast_to(float(terms or 1), values.shape)  # the inputs that it depends on
        self.movement = nothing  # when each input moves by a random share of itself, for a share of 1
        self.own_error = nothing  # the reference's, between working and higher precision
        self.experiments = 0

    def refine(self, count: int = 1) -> bool:
        """Run the next experiments, and say whether there were any."""
        done, last = self.experiments, 1 if self._magnitude else 1 + DRAWS if self.inputs else 0
        while self.experiments < min(done + count, last):
            self.experiments += 1
            if self._magnitude:
                self.movement = distance(self._magnitude().reshape(-1)) / np.sqrt(self.terms)
            elif self.experiments == 2:
                self.terms = self.counted_terms
            else:
                with np.errstate(all="ignore"):
                    self._move(np.random.default_rng(self.experiments))
        return self.experiments > done

    def evaluate(self, inputs: Floats) -> np.ndarray | None:
        """None where the reference has no result of the same form, since it never agreed to take these inputs."""
        restart_timeout()
        try:
            with np.errstate(all="ignore"):
                values = self._evaluate(inputs).reshape(-1)
        except Exception:
            return None
        return values if values.shape == self.values.shape else None

    @cached_property
    def precise(self) -> np.ndarray | None:
        """The result in float64. A reference that computes something else there, as bit tricks do, has none."""
        if self.precision == F64 or (values := self.evaluate(widened(self.inputs))) is None:
            return None
        agreeing = distance(values, self.values) <= distance(self.values) / 8
        return values if 2 * np.count_nonzero(agreeing) >= agreeing.size else None

    @cached_property
    def _working(self) -> tuple[Floats, np.ndarray]:
        """The inputs in the type that is computed in, and the result for them."""
        inputs = widened(self.inputs, F32) if self.precision == F16 else self.inputs
        values = self.evaluate(inputs)
        return (self.inputs, self.values) if values is None else (inputs, values)

    def _move(self, rng: np.random.Generator) -> None:
        """A finite difference. The long step counts a jump, as of `floor`, for little; towards 0, no index overruns."""
        inputs, before = self._working
        step = float(np.finfo(min(real_dtype(each.dtype) for each in inputs)).eps) ** 0.5
        moved = [(each * (1 - step * rng.random(each.shape, np.float32).astype(each.real.dtype))) for each in inputs]
        moved = [np.asarray(new, old.dtype) for new, old in zip(moved, inputs, strict=True)]
        after = self.evaluate(moved if self.precise is None else widened(moved))
        if after is None:
            return
        if self.precise is not None:
            if self.experiments == 1:
                self.own_error = distance(before, self.precise)
            before = self.precise
            if self.experiments > 1 and (rounded := self.evaluate(moved)) is not None:
                self.own_error = _larger(self.own_error, distance(rounded, after))
        moved_by = distance(after, before)
        moved_by /= step
        self.movement = _larger(self.movement, moved_by)

    @cached_property
    def counted_terms(self) -> np.ndarray:
        """An element that still moves when only one input in k does depends on about k of them, or up to 16 k."""
        if self.declared_terms is not None or not self.inputs:
            return self.terms
        (inputs, before), rng = self._working, np.random.default_rng(DRAWS + 2)
        total = sum(each.size for each in inputs)
        terms, moving, one_in = np.ones(self.values.shape, np.float32), np.ones(self.values.shape, bool), THINNING
        while one_in <= total and moving.any():
            moved = [each.copy(order="K") for each in inputs]
            for each in moved:
                count = int(each.size / one_in + rng.random())
                each.flat[rng.integers(max(each.size, 1), size=count)] *= 15 / 16
            after = self.evaluate(moved)
            moving &= after is not None and (after != before) & (before == before)
            terms[moving] = one_in
            one_in *= THINNING
        return terms

    @cached_property
    def jumps(self) -> np.ndarray:
        """How far each element moves when inputs really move by their last few bits, across a threshold for instance.

        An input such as 3 or 0.25 stays, since it was not rounded: `>` for `>=` is a fault there.
        """
        jumps = np.broadcast_to(0.0, self.values.shape)
        if self.has_magnitude or not self.inputs:
            return jumps
        (inputs, before), rng = self._working, np.random.default_rng(DRAWS + 3)
        movable = [_was_rounded(each) for each in inputs]
        for low in (4, -16, -16, -16):  # all one way, and then at random
            ulps = [rng.integers(low, abs(low) + 1, each.shape, np.int8) * each for each in movable]
            for sign in (1, -1):
                moved = [_by_last_bits(each, sign * some) for each, some in zip(inputs, ulps, strict=True)]
                if (after := self.evaluate(moved)) is not None:
                    jumps = _larger(jumps, distance(after, before))
        return jumps


def _was_rounded(array: np.ndarray) -> np.ndarray:
    """Whether a number is no whole one, and uses the second half of its significand."""
    with np.errstate(all="ignore"):
        scaled = np.frexp(array.real)[0] * 2.0 ** (np.finfo(array.dtype).nmant // 2)
        return (scaled != np.rint(scaled)) & (array.real != np.rint(array.real))


def _by_last_bits(array: np.ndarray, ulps: np.ndarray) -> np.ndarray:
    """Never past the array's own extremes, which a function may take for the ends of a table."""
    with np.errstate(all="ignore"):
        moved = np.asarray(array * (1 + ulps * np.finfo(array.dtype).eps), array.dtype)
    if array.dtype.kind == "f" and array.size:
        moved.clip(np.fmin.reduce(array, None), np.fmax.reduce(array, None), out=moved)
    return moved
