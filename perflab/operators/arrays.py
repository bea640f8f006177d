"""Run a tuned kernel on a user's arrays: refuse what is wrong, copy what it cannot address, and remember the rest."""

import math
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from perflab import simd
from perflab.model import DTYPES, QUANTISED, Arrays, Case, Operator, Shape, whole_number

_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_ARRAY = np.ndarray
_SCALARS = (int, float, str, type(None), np.number)
_MOST_PLANS = 512
_MOST_COPY_BYTES = 2 << 20


class FreeAxis(NamedTuple):
    """An axis along which the work can be cut."""

    in_inputs: tuple[int | None, ...]  # its number in each, or None in one that every piece needs whole
    in_out: int
    least: int = 1  # shorter pieces would spend their time on copying


class Problem(NamedTuple):
    case: Case
    out_shape: Shape
    # Whether the tuned kernel can address each input, and `out`, where it lies.
    inputs_fit: Callable[[np.ndarray], bool]
    out_fits: Callable[[np.ndarray], bool]
    free_axes: Sequence[FreeAxis]
    in_place: bool = False  # `out` may be the input itself


class _Plans(threading.local):
    """Calls prepared before. Each Python thread has its own, since they hold its scratch memory."""

    def __init__(self) -> None:
        self.known: dict[Hashable, tuple[Callable[..., None], tuple[Any, ...], Problem]] = {}


_plans = _Plans()
# Some of Numba's pools abort if two threads enter at once, or a forked child does. They work alone instead.
_pool = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


def case_of(operator: Operator, inputs: Arrays, layout: str | None, shape: Shape, **params: Any) -> Case:
    """The case that a call poses. Unlike a sweep, it assumes no quantisation."""
    found = {_NAMES.get(x.dtype.newbyteorder("=")) for x in inputs}
    if len(found) > 1 or (dtype := found.pop()) not in operator.dtypes:
        valid = ", ".join(DTYPES[name].name for name in operator.dtypes)
        given = " and ".join(x.dtype.name for x in inputs)
        raise ValueError(f"{operator.name} takes arrays of one dtype out of {valid}, not {given}")
    for parameter in operator.parameters:
        if params.get(parameter.name) is None and dtype in parameter.required:
            form = "=(scale, zero_point)" if dtype in QUANTISED and parameter.dtypes else ""
            raise ValueError(f"{operator.name} on {inputs[0].dtype.name} needs {parameter.name}{form}")
        if params.get(parameter.name) is None or parameter.parse(params[parameter.name]) == parameter.default:
            params.pop(parameter.name, None)
    return operator.case(dtype, layout, shape, **params)


def whole_steps(x: np.ndarray) -> bool:
    return all(stride % x.itemsize == 0 for stride in x.strides)


def is_contiguous(x: np.ndarray) -> bool:
    return x.flags.c_contiguous


@cache
def _beyond_values(kind: type) -> str:
    """What arrays of this class mean that their bare values do not say, if anything."""
    for name, meaning in (("mask", "a mask"), ("unit", "a unit"), ("units", "a unit")):
        if hasattr(kind, name) and not callable(getattr(kind, name)):
            return meaning
    if issubclass(kind, np.ndarray) and kind.__array_ufunc__ is not np.ndarray.__array_ufunc__:
        return "arithmetic of its own"
    return ""


def _refuse_more_than_values(x: Any, role: str) -> None:
    kind: type = type(x)
    if isinstance(x, list | tuple):
        for each in x:
            _refuse_more_than_values(each, role)
    elif meaning := _beyond_values(kind):
        raise ValueError(f"{role} is a {kind.__name__}, which has {meaning} that would be lost; pass a plain array")


def as_array(x: Any) -> np.ndarray:
    """`np.asarray`, unless that would change what `x` means."""
    if type(x) is _ARRAY:
        return x
    _refuse_more_than_values(x, "an input")
    return np.asarray(x)


def validate_out(out: Any, shape: Shape, dtype: np.dtype) -> None:
    _refuse_more_than_values(out, "out")
    if not isinstance(out, np.ndarray) or out.shape != shape or out.dtype.newbyteorder("=") != dtype:
        given = f"{out.dtype} {out.shape}" if isinstance(out, np.ndarray) else type(out).__name__
        raise ValueError(f"out must be a {dtype} array of shape {shape}, not {given}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    reach = out.itemsize
    for stride, length in sorted(zip(map(abs, out.strides), out.shape, strict=True)):
        if length > 1 and out.size and stride < reach:
            raise ValueError(f"out's strides {out.strides} make its elements overlap")
        reach += stride * (length - 1)


def _refuse_overlap(inputs: Sequence[np.ndarray], out: np.ndarray, in_place: bool) -> None:
    owner = out if out.base is None else out.base
    for x in inputs:
        other = x if x.base is None else x.base
        if other is not owner and type(other) is type(owner) is np.ndarray and other.base is owner.base is None:
            continue  # views of two separate arrays: quicker to see than to ask NumPy
        if in_place and x is out:
            continue
        if np.shares_memory(x, out) and not (in_place and (x.ctypes.data, x.strides) == (out.ctypes.data, out.strides)):
            raise ValueError("out overlaps an input; give it memory of its own")


def _frozen(setting: Any) -> Any:
    """What a setting holds now, in plain values. A tensor is hashed by its identity, which outlasts its value."""
    if isinstance(setting, list | tuple):
        return tuple(map(_frozen, setting))
    if isinstance(setting, _SCALARS) or not hasattr(setting, "tolist"):
        return setting
    _refuse_more_than_values(setting, "a parameter")
    return setting.item() if math.prod(getattr(setting, "shape", (0,))) == 1 else _frozen(setting.tolist())


def _is_frozen(setting: Any) -> bool:
    return all(map(_is_frozen, setting)) if type(setting) is tuple else isinstance(setting, _SCALARS)


def apply(
    pose: Callable[..., Problem], inputs: Sequence[Any], out: Any, threads: int, settings: tuple[Any, ...]
) -> np.ndarray:
    """Run the problem `pose(*inputs, *settings)`. A call like an earlier one goes straight to the kernel.

    Each line here is a few percent of a small call, hence the lack of helpers.
    """
    key: Any = (pose, settings, threads)
    may_overlap = False
    for x in inputs:
        if type(x) is not _ARRAY:
            return apply(pose, tuple(map(as_array, inputs)), out, threads, settings)
        key += (x.dtype, x.shape, x.strides)
        if x is out or x.base is not None:
            may_overlap = True
    try:
        if out is not None:
            key += (out.dtype, out.shape, out.strides, out.flags.writeable, type(out))
        plan = _plans.known.get(key)
    except (TypeError, AttributeError):  # a list among the settings, or an `out` that is no array
        plan = None
    if plan is None:
        given = (threads, settings)
        if _is_frozen(given):
            return _first_time(pose, tuple(inputs), out, threads, settings, key)
        if _is_frozen(frozen := _frozen(given)):
            return apply(pose, inputs, out, *frozen)
        return _first_time(pose, tuple(inputs), out, threads, settings, key=None)
    entry, rest, problem = plan
    if out is None:
        out = np.empty(problem.out_shape, x.dtype)
    elif may_overlap or out.base is not None:
        _refuse_overlap(inputs, out, problem.in_place)
    entry(*inputs, out, *rest)
    return out


def _flattening(entry: Callable[..., None]) -> Callable[..., None]:
    """For a kernel that takes one axis, so that it is compiled once whatever the number of them."""
    return lambda x, out, *rest: entry(x.ravel(), np.asarray(out).ravel(), *rest)


def _guarding_the_pool(entry: Callable[..., None]) -> Callable[..., None]:
    def call(*args: Any) -> None:
        if not _pool.acquire(blocking=False):
            return entry(*args[:-1], simd.team(1))
        try:
            return entry(*args)
        finally:
            _pool.release()

    return call


def _halves(arrays: Arrays, problem: Problem, copied: list[bool]) -> list[Arrays]:
    """The inputs and `out` cut in two, if that shrinks a copy that would be large."""
    large = [place for place, x in enumerate(arrays) if copied[place] and x.nbytes > _MOST_COPY_BYTES]
    for free in problem.free_axes:
        axes = (*free.in_inputs, free.in_out)
        if arrays[-1].shape[free.in_out] >= 2 * free.least and any(axes[place] is not None for place in large):
            pieces = [
                (x, x) if axis is None else np.array_split(x, 2, axis) for x, axis in zip(arrays, axes, strict=True)
            ]
            return list(zip(*pieces, strict=True))
    return []


def _first_time(
    pose: Callable[..., Problem], inputs: Arrays, out: Any, threads: int, settings: tuple[Any, ...], key: Hashable
) -> np.ndarray:
    problem = pose(*inputs, *settings)
    case = replace(problem.case, threads=whole_number("threads", threads, 1, 4096))
    dtype = DTYPES[case.dtype]
    if out is None:
        out = np.empty(problem.out_shape, dtype)
    validate_out(out, problem.out_shape, dtype)
    _refuse_overlap(inputs, out, problem.in_place)
    if not out.size:
        return out

    given, fits = (*inputs, out), (*[problem.inputs_fit] * len(inputs), problem.out_fits)
    copied = [not (x.dtype == dtype and whole_steps(x) and fit(x)) for x, fit in zip(given, fits, strict=True)]
    if halves := _halves(given, problem, copied):
        for half in halves:
            apply(pose, half[:-1], half[-1], threads, settings)
        return out
    arrays = tuple(np.array(x, dtype, order="C") if copy else x for x, copy in zip(given, copied, strict=True))
    tuned = next(kernel for kernel in case.operator.kernels if kernel.name == "tuned")
    call: Any = tuned.prepare(case, arrays[:-1], arrays[-1])
    # The entry point skips Numba's dispatch on types, which the key has already settled.
    entry, rest = call.function.get_overload(call.function.signatures[0]), call.args[len(arrays) :]
    if call.args[0].ndim != inputs[0].ndim:
        entry = _flattening(entry)
    if rest[-1].size > 1:  # every tuned kernel takes its team last
        entry = _guarding_the_pool(entry)
    entry(*arrays, *rest)
    if arrays[-1] is not out:
        out[...] = arrays[-1]
    if key is not None and not any(copied):
        if len(_plans.known) >= _MOST_PLANS:
            _plans.known.clear()
        _plans.known[key] = entry, rest, problem
    return out
