"""Whether two arbitrary functions give the same result: arrays, numbers, tuples of them, or anything with `==`."""

from __future__ import annotations

import copyreg
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from copy import deepcopy
from functools import cache
from reprlib import repr as brief
from typing import Any

import cloudpickle
import numpy as np
from numba import typed

from perflab.measure.correctness.checks import same_bits
from perflab.measure.correctness.judge import first_index
from perflab.measure.correctness.tolerance import (
    F32_ROUNDOFF,
    BrokenReference,
    finite_sizes,
    is_array,
    is_float,
    likely_roundings,
)
from perflab.measure.errors import explain

CHUNK = 1 << 18

# Numba's containers can be neither copied deeply nor pickled by themselves.
copyreg.pickle(typed.List, lambda items: (typed.List, (list(items),)))
copyreg.pickle(typed.Dict, lambda items: (typed.Dict, (dict(items),)))


def observe(function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, list[int]]:
    """Call a function on copies of the arguments. Gives its result, and which arguments it changed."""
    try:
        copies = deepcopy(arguments)
        before = [None if is_plain(each) else cloudpickle.dumps(each) for each in copies]
    except TypeError as error:
        raise TypeError(f"the arguments cannot be copied, to see whether a function changes them: {error}") from None
    returned = function(*copies)
    changed = [
        number
        for number, (copy, original, pickled) in enumerate(zip(copies, arguments, before, strict=True))
        if (cloudpickle.dumps(copy) != pickled if pickled else not same_bits(copy, original))
    ]
    return result_of(returned, [copies[number] for number in changed] or copies[:1]), changed


def result_of(returned: Any, written: Sequence[Any]) -> Any:
    """A function that returns nothing leaves its result in its arguments."""
    if returned is not None:
        return returned
    return written[0] if len(written) == 1 else tuple(written)


def is_plain(value: Any) -> bool:
    return is_array(value) and not value.dtype.hasobject


def leaves(value: Any, path: str = "result") -> Iterator[tuple[str, Any]]:
    """The arrays, numbers and other things inside a result, each with its place."""
    if isinstance(value, Mapping):
        for key in sorted(value, key=repr):
            yield from leaves(value[key], f"{path}[{key!r}]")
    elif isinstance(value, tuple) or (isinstance(value, list) and not all(map(np.isscalar, value))):
        for index, each in enumerate(value):
            yield from leaves(each, f"{path}[{index}]")
    else:
        yield path, value


def as_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return np.asarray(value, object) if array.dtype.kind in "SU" else array  # as text, NumPy would take 1 for "1"


class Agreement:
    """Called with the inputs and a result, says how the result differs from the reference's, or returns ""."""

    def __init__(self, reference: Callable[..., Any], rtol: float | None, atol: float | None) -> None:
        self.reference, self.rtol, self.atol = reference, rtol, atol
        self.inputs: Sequence[Any] | None = None

    def __call__(self, inputs: Sequence[Any], result: Any) -> str:
        if inputs is not self.inputs:
            try:
                self.expected = observe(self.reference, inputs)[0]
            except Exception as error:
                raise BrokenReference(f"the reference failed: {explain(error)}") from None
            self.inputs = inputs

        @cache
        def magnitudes() -> dict[str, Any]:
            """A sum's rounding goes with the size of its terms, which may be far above its own."""
            with suppress(Exception), np.errstate(all="ignore"):  # positive inputs may lie outside its domain
                positive = [np.abs(each) if is_float(each) else each for each in inputs]
                return dict(leaves(observe(self.reference, positive)[0]))
            return {}

        result = result_of(result, inputs[:1])
        return self.compare(self.expected, result, inputs, magnitudes)

    def compare(self, expected: Any, result: Any, inputs: Sequence[Any], magnitudes: Callable[[], Any]) -> str:
        wanted, got = dict(leaves(expected)), dict(leaves(result))
        if wanted.keys() != got.keys():  # a tuple or a list of lists may stand for an array
            wanted, got = {"result": expected}, {"result": result}
        for path in wanted:
            try:
                a, b = as_array(wanted[path]), as_array(got[path])
            except ValueError:  # ragged
                return f"{path}: expected {brief(wanted[path])}, got {brief(got[path])}"
            if a.shape != b.shape:
                return f"{path} has shape {b.shape}, expected {a.shape}"
            kinds = {a.dtype.kind, b.dtype.kind}
            if kinds <= set("biufc") and kinds & set("fc"):
                wrong, tolerance = self.beyond_rounding(a, b, inputs, None)
                if wrong.any() and np.shape(magnitude := magnitudes().get(path, 0)) == a.shape:
                    wrong, tolerance = self.beyond_rounding(a, b, inputs, np.asarray(magnitude))
                allowed = f", tolerance {tolerance:.2g} (set it with rtol= and atol=)"
            else:
                wrong, allowed = np.asarray((a != b) & ((a == a) | (b == b))), ""
            if wrong.any():
                at, where = np.argmax(wrong), first_index(wrong) if wrong.ndim else ""
                return f"{path}{where}: expected {brief(a.item(at))}, got {brief(b.item(at))}{allowed}"
        return ""

    def beyond_rounding(
        self, expected: np.ndarray, actual: np.ndarray, inputs: Sequence[Any], magnitude: np.ndarray | None
    ) -> tuple[np.ndarray, float]:
        """Which elements differ by more than the narrowest float type in play explains, and the first's tolerance."""
        floats = [each for each in (expected, actual, *inputs) if is_array(each) and each.dtype.kind in "fc"]
        epsilon = max(float(np.finfo(each.dtype).eps) for each in floats)
        count = max(
            (each.size if is_array(each) else len(each) for each in inputs if isinstance(each, Sized)), default=1
        )
        summing = likely_roundings(count) * min(epsilon / 2, F32_ROUNDOFF)
        wrong, first = np.zeros(expected.size, bool), None
        flat = [each.reshape(-1) for each in (expected, actual, expected if magnitude is None else magnitude)]
        for start in range(0, expected.size, CHUNK):
            a, b, bound = (each[start : start + CHUNK] for each in flat)
            sizes = finite_sizes(a)
            if self.rtol is None and self.atol is None:
                tolerance = 2 * epsilon * sizes + summing * np.maximum(finite_sizes(bound), sizes + sizes.mean())
            else:
                tolerance = (self.atol or 0) + (self.rtol or 0) * sizes
            with np.errstate(all="ignore"):
                distance = np.abs(np.subtract(a, b, dtype=np.result_type(a, b, np.float64)))
            beyond = wrong[start : start + CHUNK] = ~((distance <= tolerance) | (a == b) | ((a != a) & (b != b)))
            if first is None and beyond.any():
                first = float(tolerance[np.argmax(beyond)])
        return wrong.reshape(expected.shape), first or 0.0
