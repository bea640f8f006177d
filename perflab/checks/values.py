"""Kinds of input values, each chosen for the faults that it exposes. They are written over arrays in place."""

from __future__ import annotations

import numpy as np

RANDOM = "random values"
GRADED = "values that differ along each axis"
INTEGERS = "small integers"
RISING, FALLING = "the largest value last", "the largest value first"
USED_OUTPUT = "ones in each array that held only zeros"
ZEROS = "a few exact zeros"
SPARSE = "zeros but for a few values"
SPIKES = "a few large values"
UNIFORM = "values from -2 to 2"
LARGE, TINY = "large values", "tiny values"
SPECIAL = "NaN and infinity"
EXTREME = "extreme values"

UNUSUAL = (SPECIAL, LARGE, TINY, ZEROS)  # a kernel that fails only on these is right on ordinary values

# By variant. exp overflows float32 from 89; the others leave the squares of ordinary values in its range.
SCALES = {LARGE: (2.0**7, 2.0**24), TINY: (2.0**-10, 2.0**-24)}
SPECIALS = (np.nan, -np.nan, np.inf, -np.inf)
MAX_DENSE_LENGTH = 32  # of an axis that sparse values fill completely
BLOCK = 1 << 18


def suits(array: np.ndarray, values: str) -> bool:
    if array.dtype.kind in "fc":
        return values != EXTREME
    return values in (RANDOM, GRADED, INTEGERS, EXTREME)


def fill(arrays: list[np.ndarray], values: str, variant: int = 0, seed: int = 0) -> None:
    rng = np.random.default_rng([seed, variant])
    arrays = [array for array in arrays if array.size and suits(array, values)]
    for number, array in enumerate(arrays):
        if values == GRADED:
            _grade(array, number)
        elif values == INTEGERS:  # floats add these exactly, in any order; none is 0, so that every term counts
            choices = np.array([1, 1, 1, 2] if array.dtype.kind == "u" else [-2, -1, 1, 2], array.dtype)
            array[...] = choices[rng.integers(4, size=array.shape, dtype=np.uint8)]
        elif values in (SPARSE, SPIKES):
            if values == SPARSE:
                array[...] = 0
            chosen = np.ix_(*map(_ends_and_a_few, array.shape))
            array[chosen] = rng.random(np.shape(array[chosen])) + (1 if values == SPARSE else 10)
        elif values in (RISING, FALLING):
            _put_extremes_at_ends(array, 1 if values == RISING else -1)
        elif values == USED_OUTPUT:
            array += not array.any()
        elif values == ZEROS:
            array.flat[[0, -1, *rng.integers(array.size, size=array.size // 4)]] = 0
        elif values == UNIFORM:
            array[...] = rng.random(array.shape, np.float32) * 4 - 2
        elif values in SCALES:
            array *= SCALES[values][variant]
        elif values == EXTREME:
            limits = np.iinfo(array.dtype)
            array[...] = limits.min if variant >> number & 1 else limits.max
        elif values == SPECIAL and number == variant % len(arrays):
            # Few, so that it also shows when they reach outputs that do not depend on them.
            array.flat[[int(rng.integers(array.size)), -1 if variant < 2 else 0]] = SPECIALS[variant]


def _ends_and_a_few(length: int) -> np.ndarray:
    """The same for every axis of this length, so that the factors of a product meet."""
    if length <= MAX_DENSE_LENGTH:
        return np.arange(length)
    return np.unique([0, length - 1, *np.random.default_rng(length).integers(length, size=6)])


def _put_extremes_at_ends(array: np.ndarray, sign: int) -> None:
    """Of every axis, where a maximum or a minimum that skips an end will miss them. Values stay within their range."""
    low, high = array.real.min(), array.real.max()
    array /= 8
    array += (low + high) * 7 / 16
    for axis in (axis for axis, length in enumerate(array.shape) if length > 1):
        along, rise = np.moveaxis(array, axis, 0), sign * (high - low) * 3 / 8 / array.ndim
        along[:1] -= rise
        along[-1:] += rise


def _grade(array: np.ndarray, phase: int) -> None:
    """Shrink values, less and less along each axis and more at every other place. They stay within their range."""
    low, high = array.real.min(), array.real.max()
    if low == high == 0:  # probably an output, whose old values must not matter
        array += 1
    anchor = low if array.dtype.kind in "iu" else np.clip(0, low, high) if low < high else 0
    array -= anchor
    lifted = array.view(f"u{array.itemsize}") if array.dtype.kind == "i" else array  # the difference may have wrapped
    for axis, length in enumerate(array.shape):
        for start in range(0, length if length > 1 else 0, BLOCK):
            places = np.arange(start, min(start + BLOCK, length))
            factors = ((0.5 + 0.5 * places / (length - 1)) * (1 - 0.15 * ((places + phase) % 2))).astype(np.float32)
            block = np.moveaxis(lifted, axis, -1)[..., start : start + BLOCK]
            np.multiply(block, factors, out=block, casting="unsafe")
    array += anchor
