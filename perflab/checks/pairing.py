"""Set two observations side by side: their numbers in pairs, and everything else equal."""

from __future__ import annotations

from collections.abc import Iterator
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np

from perflab.checks.observation import Labelled, Observation, is_equal

NO_EFFECT = "returns nothing and changes no argument"


class Mismatch(Exception):
    """A difference that no rounding explains."""


class Pair(NamedTuple):
    path: str
    expected: np.ndarray
    actual: np.ndarray


def void(observation: Observation) -> str:
    """Why a call has no result to compare, if so."""
    if isinstance(observation.returned, Iterator):
        return "returns an iterator, whose work would not be timed; return a list"
    return "" if observation.has_effect else f"{NO_EFFECT}; is a `return` missing?"


def _effects(expected: Observation, actual: Observation) -> Iterator[tuple[str, Any, Any]]:
    """What to compare with what. A result may be returned by one function and written by the other."""
    sides = [side for side in (expected, actual) if side.returned is None]
    if len(sides) == 1 and not (expected.written and actual.written):
        results = [list(side.written.values()) or [side.returned] for side in (expected, actual)]
        wanted, got = (each[0] if len(each) == 1 else each for each in results)
        yield "result", wanted, got
        return
    yield "result", expected.returned, actual.returned
    for number in sorted({*expected.written, *actual.written}):
        if number not in expected.written:
            raise Mismatch(f"it changes argument {number}, which the reference leaves alone")
        if number not in actual.written:
            raise Mismatch(f"it leaves argument {number} alone, which the reference changes")
        yield f"argument {number}", expected.written[number], actual.written[number]


def _numbers(path: str, expected: Any, actual: Any) -> Iterator[Pair]:
    """The arrays of numbers that correspond. Everything else must be equal."""
    if isinstance(expected, Labelled) and isinstance(actual, Labelled):
        for name in (name for name in expected.labels if name in actual.labels):
            yield from _numbers(f"{path}.{name}", expected.labels[name], actual.labels[name])
    expected, actual = (_unlabelled(each, other) for each, other in ((expected, actual), (actual, expected)))
    if isinstance(expected, dict) and isinstance(actual, dict):
        if keys := expected.keys() ^ actual.keys():
            key = min(keys, key=repr)
            raise Mismatch(
                f"{path} {'lacks the expected' if key in expected else 'has the unexpected'} key {brief(key)}"
            )
        for key in expected:
            yield from _numbers(f"{path}[{brief(key)}]", expected[key], actual[key])
    elif isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        if expected.shape != actual.shape:
            raise Mismatch(f"{path} has shape {actual.shape}, expected {expected.shape}")
        if {expected.dtype.kind, actual.dtype.kind} <= set("biufc"):
            yield Pair(path, expected, actual)
        elif (different := (expected != actual) & ((expected == expected) | (actual == actual))).any():
            at = int(np.argmax(different))
            where = place_text(path, at, expected.shape)
            raise Mismatch(f"{where}: expected {brief(expected.item(at))}, got {brief(actual.item(at))}")
    elif _has_items(expected) and _has_items(actual):  # a list may stand for an array
        if len(expected) != len(actual):
            raise Mismatch(f"{path} has length {len(actual)}, expected {len(expected)}")
        for index, items in enumerate(zip(expected, actual, strict=True)):
            yield from _numbers(f"{path}[{index}]", *(_as_leaf(item) for item in items))
    elif isinstance(actual, Iterator):
        raise Mismatch(f"{path} is an iterator, whose work would not be timed; return a list")
    elif not is_equal(*(leaves := [_as_python(each) for each in (expected, actual)])):
        raise Mismatch(f"{path}: expected {brief(leaves[0])}, got {brief(leaves[1])}")


def _unlabelled(value: Any, other: Any) -> Any:
    """A table of several dtypes is held by column, and a plain one by row."""
    if not isinstance(value, Labelled):
        return value
    if "columns" in value.labels and isinstance(value.values, list):
        beside = other.values if isinstance(other, Labelled) else other
        if isinstance(beside, np.ndarray):
            return np.stack(value.values, axis=1)
    return value.values


def _has_items(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _as_leaf(item: Any) -> Any:
    return np.asarray(item) if isinstance(item, np.number | np.bool_) else item


def _as_python(leaf: Any) -> Any:
    return leaf.tolist() if isinstance(leaf, np.ndarray) and leaf.size < 100 else leaf


def place_text(path: str, index: int, shape: tuple[int, ...]) -> str:
    return f"{path}{[int(each) for each in np.unravel_index(index, shape)] if shape else ''}"


def paired(expected: Observation, actual: Observation) -> list[Pair]:
    return [pair for effect in _effects(expected, actual) for pair in _numbers(*effect)]
