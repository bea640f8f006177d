"""Forward error bounds: how far each element of a result may lie from the reference's, and still be only rounded.

An element's *unit* is one ULP of its own value, plus how far it moves when the inputs move by their last bit.

    0 ... ok ... | ... inexact ... | ... doubtful ... | ... wrong
             allowance           limit             ceiling

Rounding and a fault can both reach the doubtful band, so second problems decide there.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import inf, nan
from numbers import Real
from typing import NamedTuple

import numpy as np

from perflab.checks.sensitivity import F16, F32, F64, THINNING, Sensitivity, distance, real_dtype

OK, INEXACT, DOUBTFUL, WRONG = STATUSES = ("ok", "inexact", "doubtful", "wrong")
FINAL_ULPS = 0.8  # rounding to nearest errs by half a ULP of the output type, and truncating by up to a whole one
INEXACT_STEPS = 2.0  # of an integer output that was rounded twice
OK_UNITS, INEXACT_UNITS = 8, 256
# float64 has digits to spare. With these as well, its bands still end a hundred times below what float32 can hold.
F64_OK_ULPS, F64_INEXACT_ULPS = 2**10, 2**20
UNITS_PER_ROOT_TERM = 3  # the roundings of n terms add up like a random walk
MAX_LOST_SHARE = 1 / 8  # a result that is further off has not kept one digit
CHUNK = 1 << 18
MIN_WIDESPREAD = 1000  # elements

Index = np.ndarray | slice


class BrokenReference(RuntimeError):
    """The reference is at fault, not the kernel."""


@dataclass(frozen=True)
class Tolerance:
    """What the user allows, as in `np.isclose`: beside rounding or, if it `is_final`, in its place."""

    rtol: float = 0.0
    atol: float = 0.0
    is_final: bool = False

    @staticmethod
    def of(rtol: float | None, atol: float | None, is_final: bool = False) -> Tolerance:
        for name, value in {"rtol": rtol, "atol": atol}.items():
            if value is not None and not (isinstance(value, Real) and 0 <= value < inf):
                raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r}")
        return Tolerance(float(rtol or 0), float(atol or 0), is_final and (rtol, atol) != (None, None))

    def __bool__(self) -> bool:
        return bool(self.rtol or self.atol or self.is_final)


ROUNDING_ONLY = Tolerance()


class Assessment(NamedTuple):
    status: str
    max_error: float
    max_ulps: float
    beyond: np.ndarray = np.empty(0, np.intp)  # the flat indices of the elements that earned a status other than ok
    example: str = ""  # the first of those


def ulp(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The distance between neighbouring numbers of `dtype` at `values`; at 0, its least subnormal."""
    if dtype.kind != "f":
        return np.ones(values.shape)
    info = np.finfo(dtype)
    sizes = np.abs(values) if values.dtype.kind == "c" else values
    exponent_bits = np.asarray(sizes, np.float64).view(np.int64) & 0x7FF0_0000_0000_0000
    return exponent_bits.view(np.float64).clip(float(info.tiny), float(info.max)) * float(info.eps)


def _number_text(number: complex, precision: np.dtype) -> str:
    return repr(number) if isinstance(number, int) or precision == F64 else f"{number:.9g}"


class Expectation:
    """The reference's result for some inputs, and the bands around each element.

    dtype: the output's. `is_unrounded` says that the reference worked in float64, whatever that is.
    precision: the narrowest float type of the problem; never a contestant's own choice.
    """

    def __init__(
        self,
        sensitivity: Sensitivity,
        dtype: np.dtype,
        precision: np.dtype,
        tolerance: Tolerance = ROUNDING_ONLY,
        is_unrounded: bool = False,
    ) -> None:
        self.sensitivity, self.values = sensitivity, sensitivity.values
        self.is_float = dtype.kind in "fc"
        self.dtype = real_dtype(dtype) if self.is_float else dtype
        self.precision = min(precision, self.dtype) if self.is_float else precision
        self.working = max(self.precision, F32)
        self.tolerance, self.is_unrounded = tolerance, is_unrounded
        self.is_exact = sensitivity.declared_terms == 0
        self.is_quantised = not self.is_float and self.values.dtype.kind == "f"
        self.sure_fault: np.ndarray | None = None  # on a problem made to show faults, a larger error is one

    def errors(self, actual: np.ndarray, at: Index = slice(None)) -> np.ndarray:
        """Each element's distance from the reference: 0 for a matching NaN or infinity, infinite for any other."""
        got, wanted = actual[at], self.values[at]
        with np.errstate(all="ignore"):
            errors = np.abs(np.subtract(got, wanted, dtype=np.result_type(got, wanted, F64))).astype(F64, copy=False)
            if wanted.dtype.kind in "iu" and got.dtype.kind != "c":  # float64 cannot tell the largest apart
                errors[(errors == 0) & (got.astype(wanted.dtype) != wanted)] = 1
            if not np.isfinite(errors.max(initial=0)):
                special = ~np.isfinite(errors)
                got, wanted = got[special], wanted[special]
                same = (got == wanted) | ((got != got) & (wanted != wanted))
                if self.is_float and wanted.dtype.kind == "f":  # at the very edge of its type it may round either way
                    same |= got == (wanted * (1 + np.finfo(self.dtype).eps)).astype(self.dtype)
                errors[special] = np.where(same, 0, np.inf)
        return errors

    def assess(self, actual: np.ndarray, is_peer: bool = False) -> Assessment:
        """Judge a flat result. A peer follows its own definition, so it gets the benefit of any doubt."""
        status, example, max_error, max_ulps = OK, "", 0.0, 0.0 if self.is_float else nan
        beyond = [np.empty(0, np.intp)]
        for start in range(0, actual.size, CHUNK):
            some = slice(start, start + CHUNK)
            errors = self.errors(actual, some)
            if not errors.any():
                continue
            max_error = max(max_error, float(errors.max()))
            if self.is_float:
                with np.errstate(over="ignore"):
                    max_ulps = max(max_ulps, float((errors / ulp(self.values[some], self.precision)).max()))
            suspects = np.flatnonzero(errors > self.allowance(some))
            if not suspects.size:
                continue
            at = start + suspects
            found, bound = self._classify(at, errors[suspects], errors.size, is_peer)
            is_beyond = errors[suspects] > bound
            if STATUSES.index(found) > STATUSES.index(status):
                first = np.argmax(is_beyond)
                wanted, got = (_number_text(each[at[first]].item(), self.precision) for each in (self.values, actual))
                status, example, beyond = found, f"expected {wanted}, got {got}, tolerance {bound[first]:.2g}", []
            if found == status != OK:
                beyond.append(at[is_beyond])
        if status == INEXACT and not is_peer and self._is_biased(actual):
            status = WRONG
        return Assessment(status, max_error, max_ulps, np.concatenate(beyond), example)

    def _classify(self, at: np.ndarray, errors: np.ndarray, among: int, is_peer: bool) -> tuple[str, np.ndarray]:
        """The status of these elements `among` so many, and the bound that they pass to earn it."""
        allowance = self.allowance(at)
        if self.tolerance.is_final and self.is_float:
            return WRONG, allowance
        if self.sure_fault is not None and not is_peer and (errors > self.sure_fault[at]).any():
            return WRONG, self.sure_fault[at]
        while self.is_float and not self.is_exact and not self._is_hopeless(at, errors) and self.sensitivity.refine():
            allowance = self.allowance(at)
            if (errors <= allowance).all():
                return OK, allowance
        limit = allowance + self._slack(at, is_peer) + self._unprovable_cancellation(at, errors, allowance)
        # Thresholds lie near few of the inputs, so they cannot excuse most of a large result.
        is_local = np.count_nonzero(errors > 64 * limit) <= max(among / 2, MIN_WIDESPREAD)
        if not self.is_exact and not (errors <= limit).all() and np.isfinite(errors).all() and is_local:
            limit = limit + self.sensitivity.jumps[at] * (2 if self.is_float else 1)
        if (errors <= limit).all():
            return INEXACT, allowance
        if self.is_float and not self.is_exact and (errors <= limit + self._doubt(at, is_peer)).all():
            if is_peer:
                return INEXACT, allowance
            sizes = distance(self.values[at])
            has_no_digit = (errors > np.maximum(limit, sizes / 2)) & (sizes > 4 * allowance)
            return WRONG if 2 * np.count_nonzero(has_no_digit) > among else DOUBTFUL, limit
        return WRONG, limit

    def _is_hopeless(self, at: np.ndarray, errors: np.ndarray) -> bool:
        """More experiments would only delay the answer."""
        if self.sensitivity.experiments < 4:
            return False
        return bool((errors > 64 * (self.unit(at, self.precision) + self._doubt(at, is_peer=False))).mean() > 0.5)

    def unit(self, at: Index, dtype: np.dtype) -> np.ndarray:
        return ulp(self.values[at], dtype) + float(np.finfo(dtype).eps) * self.sensitivity.movement[at]

    def _likely_rounding(self, at: Index, dtype: np.dtype) -> np.ndarray:
        terms = self.sensitivity.terms[at]
        underflow = terms * float(np.finfo(dtype).smallest_subnormal)
        units = OK_UNITS + UNITS_PER_ROOT_TERM * np.sqrt(terms)
        if dtype == F16:  # the only type in which sums of a usual length can lose every digit
            units = np.minimum(units, MAX_LOST_SHARE / float(np.finfo(np.float16).eps))
        return units * self.unit(at, dtype) + underflow

    def allowance(self, at: Index = slice(None)) -> np.ndarray:
        values = self.values[at]
        given = np.zeros(values.shape)
        if self.tolerance:
            given += self.tolerance.atol + self.tolerance.rtol * (self.is_float or self.is_quantised) * distance(values)
        if self.is_exact or (self.tolerance.is_final and self.is_float):
            return given
        if not self.is_float:
            return given + FINAL_ULPS * self.is_quantised
        rounding = self._likely_rounding(at, self.working)
        if self.precision == F64:
            rounding += F64_OK_ULPS * ulp(values, F64)
        if self.dtype == F16:
            rounding += (FINAL_ULPS if self.is_unrounded else 1) * ulp(values, F16)
        if not self.is_unrounded:  # a contestant is not to blame for being nearer the truth
            rounding += 2 * self.sensitivity.own_error[at]
        return given + rounding if self.sure_fault is None else np.minimum(rounding, self.sure_fault[at])

    def _slack(self, at: np.ndarray, is_peer: bool) -> np.ndarray | float:
        """From the allowance to the limit: a longer formula, arithmetic in f16, subnormals flushed to zero."""
        if not self.is_float:
            return INEXACT_STEPS - FINAL_ULPS if self.is_quantised and (is_peer or not self.is_exact) else 0.0
        if self.is_exact:
            return 0.0
        terms = self.sensitivity.terms[at]
        units = np.where(terms > 1, INEXACT_UNITS / 4, INEXACT_UNITS)  # in a sum, a narrower type's errors average out
        slack = units * self.unit(at, self.working) + 2 * self.sensitivity.own_error[at]
        slack += terms * float(np.finfo(self.working).tiny)
        if self.precision == F16:
            slack += self._likely_rounding(at, F16)
        if self.precision == F64:
            slack += F64_INEXACT_ULPS * ulp(self.values[at], F64)
        return slack

    def _unprovable_cancellation(self, at: np.ndarray, errors: np.ndarray, allowance: np.ndarray) -> np.ndarray | float:
        """Slack near a function's zeros, where there is no wider problem to show that an error there is rounding."""
        if not self.is_float or self.is_exact or (self.sensitivity.inputs and self.precision != F64):
            return 0.0
        sizes, one_ulp = distance(self.values[at]), float(np.finfo(self.working).eps) * self._upper_quartile
        floor = self._noise_floor(at, F64) + (F64_INEXACT_ULPS if self.precision == F64 else INEXACT_UNITS) * one_ulp
        # Cancellation takes digits away by degrees as values shrink. Flushing small ones to zero takes all or none.
        is_gradual = ((errors > allowance) & (errors < sizes / 1024)).any()
        return np.where(is_gradual | (sizes == 0), floor, 0)

    def _doubt(self, at: np.ndarray, is_peer: bool) -> np.ndarray:
        """From the limit to the ceiling: roundings that all err the same way, or cancellation."""
        if self.sure_fault is not None and not is_peer:
            return self.sure_fault[at]
        terms, sizes, movement = self.sensitivity.terms[at], distance(self.values[at]), self.sensitivity.movement[at]
        if self.sensitivity.declared_terms is None:
            terms = np.where(terms > 1, terms * THINNING, 1)
        worst_case = terms * float(np.finfo(self.precision).eps) / 2 * np.maximum(sizes, movement * np.sqrt(terms))
        if is_peer:
            return worst_case
        return np.minimum(worst_case, MAX_LOST_SHARE * (sizes + movement)) + self._noise_floor(at, self.working)

    def _noise_floor(self, at: Index, dtype: np.dtype) -> np.ndarray:
        """What is left where typical values cancel; at an exact zero, also after a square root, as in a distance."""
        epsilon = float(np.finfo(dtype).eps)
        return np.where(self.values[at] == 0, 4 * epsilon**0.5, INEXACT_UNITS * epsilon) * self._upper_quartile

    @cached_property
    def _upper_quartile(self) -> float:
        return float(np.quantile(distance(self.values[:: max(1, self.values.size // 10_007)]), 0.75))

    def _is_biased(self, actual: np.ndarray) -> bool:
        """Rounding to nearest errs by a quarter of a step on average; truncating by half, and an offset by one."""
        if not self.is_unrounded or not (self.is_quantised or self.dtype == F16):
            return False
        steps = self.errors(actual) / ulp(self.values, self.dtype)
        steps = steps[steps > 0]
        return steps.mean() >= 0.4 + 0.6 / steps.size**0.5 and (self.is_quantised or steps.max() <= 1.001)

    @property
    def precise(self) -> np.ndarray | None:
        """The reference's result in float64, if it has one."""
        return self.values if self.is_unrounded or self.precision == F64 else self.sensitivity.precise

    def accepts_widened(self, actual: np.ndarray) -> bool:
        """Whether a result for the inputs in float64 is right, so that the error in their own type was rounding."""
        precise = self.precise
        if precise is None or self.precision == F64 or actual.shape != precise.shape:
            return False
        everything = slice(None)
        bound = OK_UNITS * self.unit(everything, F32) + self._noise_floor(everything, F64)
        bound += self.tolerance.atol + self.tolerance.rtol * distance(precise)
        return bool(((distance(actual, precise) <= bound) & (np.isfinite(actual) == np.isfinite(precise))).all())
