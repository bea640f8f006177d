"""Read the parameters that several operators share, from Python values or typed text."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from perflab.model import DTYPES, QUANTISED, Case, Parameter, whole_number, whole_numbers

FLOATS = ("f32", "f16")
LEAST_NORMAL, LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def numbers(name: str, value: Any, count: int, form: str) -> tuple[float, ...]:
    parts = re.split(r"[\s,;]+", value.strip("()[] ")) if isinstance(value, str) else value
    try:
        found = tuple(map(float, parts if isinstance(parts, Iterable) else [parts]))
    except (TypeError, ValueError, OverflowError):
        found = ()
    if len(found) != count or any(map(math.isnan, found)):
        raise ValueError(f"{name} must be {form}, not {value!r}")
    return found


def integer(name: str, default: int | None, low: int, high: int, **options: Any) -> Parameter:
    return Parameter(name, default, lambda value: whole_number(name, value, low, high), **options)


def pair(name: str, default: int | None, least: int, **options: Any) -> Parameter:
    def parse(value: Any) -> tuple[int, int]:
        found = whole_numbers(name, value)
        if len(found) not in (1, 2) or not all(least <= each < 2**31 for each in found):
            raise ValueError(f"{name} must be one number or a pair, from {least} to 2**31 - 1, not {value!r}")
        return found[0], found[-1]

    return Parameter(name, None if default is None else (default, default), parse, **options)


def factor(name: str, default: float, help: str) -> Parameter:
    def parse(value: Any) -> float:
        (found,) = numbers(name, value, 1, "a number")
        if found and not LEAST_NORMAL <= abs(found) <= LARGEST:
            raise ValueError(f"{name} must be 0 or a normal float32 number, not {value!r}")
        return found

    return Parameter(name, default, parse, FLOATS, help=help)


def quantisation(name: str, qu8: tuple[float, int], qs8: tuple[float, int]) -> Parameter:
    def parse(value: Any) -> tuple[float, int]:
        scale, zero_point = numbers(name, value, 2, "(scale, zero_point)")
        if not LEAST_NORMAL <= scale <= LARGEST:
            raise ValueError(f"the scale of {name} must be a positive normal float32 number, not {scale}")
        return scale, whole_numbers(f"the zero point of {name}", zero_point)[0]

    return Parameter(name, None, parse, QUANTISED, {"qu8": qu8, "qs8": qs8}, help="scale, zero point")


def _bounds(value: Any) -> tuple[float, ...]:
    low, high = numbers("clamp", value, 2, "(low, high), neither NaN")
    if low > high:
        raise ValueError(f"clamp's low bound {low} is above its high bound {high}")
    return low, high


CLAMP = Parameter("clamp", None, _bounds, help="low, high; for 8 bits, as stored")


def validate_quantisation(case: Case) -> None:
    if case.dtype not in QUANTISED:
        return
    limits = np.iinfo(DTYPES[case.dtype])
    for name, value in case.params.items():
        zero_point = value[1] if name.endswith("_quant") else value if name == "zero_point" else 0
        if not limits.min <= zero_point <= limits.max:
            raise ValueError(f"{name}: a {case.dtype} zero point is {limits.min} to {limits.max}, not {zero_point}")
    if any(math.isfinite(bound) and bound % 1 for bound in case.params.get("clamp", ())):
        raise ValueError(f"clamp on {case.dtype} is in stored values, so whole numbers, not {case.params['clamp']}")
