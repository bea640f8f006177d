"""How far an honest result may lie from the unrounded reference, whatever its order of summation."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np

from perflab.model import Arrays, Case, call_with

STEPS = 0.8  # rounding to nearest errs by half a step of the output type, and truncating by up to a whole one
PEER_STEPS = 2.0
PEER_FACTOR = 16  # on the rounding of a peer's f32 sum
FUNCTION_ROUNDINGS = 32  # for whatever else an unknown operator does, such as exp
F32_ROUNDOFF = 2.0**-24
F16_ROUNDOFF = 2.0**-11


class BrokenReference(RuntimeError):
    """The operator is at fault, not the kernel."""


def terms(case: Case) -> int:
    """The most numbers that are added for one output."""
    return case.operator.terms(case) if case.operator.terms else max(case.shape, default=1)


def roundings(case: Case, repeated_values: bool) -> float:
    """How many rounding errors of the magnitude can pile up in one output."""
    count = terms(case)
    if case.operator.terms:
        return count + 4  # one for each addition, in any order, and a few for scaling
    return count + FUNCTION_ROUNDINGS if repeated_values else likely_roundings(count)  # equal terms err the same way


def likely_roundings(count: int) -> float:
    """Where the length of the sum is only a guess, the worst case would pass too much: errors mostly cancel."""
    return min(count, 4 * count**0.5) + FUNCTION_ROUNDINGS


def step(values: np.ndarray, dtype: np.dtype) -> Any:
    """The distance between neighbouring numbers of `dtype` at `values`."""
    if dtype.kind != "f":
        return 1.0
    info = np.finfo(dtype)
    exponent_bits = np.asarray(values, np.float64).view(np.int64) & 0x7FF0_0000_0000_0000
    return np.clip(exponent_bits.view(np.float64), float(info.tiny), float(info.max)) * float(info.eps)


def evaluate(function: Callable[..., Any], case: Case, inputs: Arrays, old_out: np.ndarray | None) -> np.ndarray:
    """Call an operator's reference or magnitude."""
    if not case.operator.pieces:  # a short reference need not widen its own inputs
        inputs = tuple(
            each.astype(np.float64) if is_float(each) else np.copy(each) if is_array(each) else each for each in inputs
        )
    try:
        with np.errstate(all="ignore"):
            return np.atleast_1d(call_with(function, inputs, {**case.arguments, "out": old_out}))
    except Exception as error:
        raise BrokenReference(f"the reference failed on {case}: {type(error).__name__}: {error}") from error


def is_array(value: Any) -> TypeGuard[np.ndarray]:
    return isinstance(value, np.ndarray)


def is_float(value: Any) -> bool:
    return is_array(value) and value.dtype.kind == "f"


class Expectation:
    """The reference's result for some inputs, and the tolerance around each element.

    `small_integers` says that the inputs are such, so that one missing term stands out of any length of sum.
    """

    def __init__(
        self, case: Case, inputs: Arrays, old_out: np.ndarray | None, dtype: np.dtype, small_integers: bool = False
    ) -> None:
        self.case, self.inputs, self.old_out, self.dtype = case, inputs, old_out, dtype
        self.small_integers = small_integers
        self.values = evaluate(case.operator.reference, case, inputs, old_out)
        self.exact = terms(case) == 0
        self.roundings = roundings(case, repeated_values=small_integers)

    @cached_property
    def magnitude(self) -> np.ndarray:
        operator = self.case.operator
        if operator.magnitude:
            return finite_sizes(evaluate(operator.magnitude, self.case, self.inputs, self.old_out))
        # Right for sums of products; the mean leaves room where a difference comes out near zero.
        positive = tuple(np.abs(each) if is_float(each) else each for each in self.inputs)
        sizes = finite_sizes(self.values)
        return np.maximum(
            finite_sizes(evaluate(operator.reference, self.case, positive, self.old_out)), sizes + sizes.mean()
        )

    @cached_property
    def tolerance(self) -> Any:
        if self.exact or self.dtype.kind != "f":
            return 0.0 if self.exact else STEPS
        summing = self.roundings * F32_ROUNDOFF * self.magnitude
        if self.small_integers:
            summing = np.minimum(summing, self._quarter_of_a_term())
        return STEPS * step(self.values, self.dtype) + summing

    def _quarter_of_a_term(self) -> Any:
        """Whole numbers add exactly. Scaled ones do not, but where signs cancel, sum and error both stay small."""
        if self.case.operator.magnitude and np.abs(self.values).sum() < self.magnitude.sum() / 8:
            return self.magnitude / terms(self.case) / 4
        whole = np.array_equal(self.values, np.rint(self.values)) and self.magnitude.max() < 1 / F32_ROUNDOFF
        return 0.25 if whole else np.inf

    @cached_property
    def _least_tolerance(self) -> Any:
        """No sum is larger than its magnitude, so a result within this saves computing that."""
        if self.exact or self.small_integers or self.dtype.kind != "f":
            return self.tolerance
        return STEPS * step(self.values, self.dtype) + self.roundings * F32_ROUNDOFF * finite_sizes(self.values)

    @property
    def peer_tolerance(self) -> Any:
        """What a library may do and still be only inexact: sum f16 in f16, or round twice."""
        if self.dtype.kind != "f":
            return PEER_STEPS
        if self.exact:
            return 0.0
        roundoff = F16_ROUNDOFF if self.dtype == np.float16 else PEER_FACTOR * F32_ROUNDOFF
        return PEER_STEPS * step(self.values, self.dtype) + self.roundings * roundoff * self.magnitude

    def errors(self, actual: np.ndarray) -> np.ndarray:
        """Each element's distance from the reference: 0 for a matching NaN or infinity, infinite for any other."""
        if actual.shape != self.values.shape:
            raise BrokenReference(f"the reference gave shape {self.values.shape} for an output of shape {actual.shape}")
        with np.errstate(all="ignore"):
            errors = np.subtract(actual, self.values, dtype=np.float64)
            np.abs(errors, out=errors)
            if not np.isfinite(errors.max(initial=0)):
                special = ~np.isfinite(errors)
                got, wanted = actual[special], self.values[special].astype(self.dtype)  # which may overflow, rightly
                errors[special] = np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, np.inf)
                if self.dtype == np.float16:  # a sum at the very edge may round either way
                    near = np.isinf(actual) & (np.abs(self.values - np.copysign(2.0**16, actual, dtype=float)) < 32)
                    errors[near] = 0
        return errors

    def accepts(self, errors: np.ndarray) -> bool:
        return bool((errors <= self._least_tolerance).all() or (errors <= self.tolerance).all())


def finite_sizes(values: np.ndarray) -> np.ndarray:
    sizes = np.abs(values).astype(np.float64, copy=False)
    sizes[~np.isfinite(sizes)] = 0
    return sizes
