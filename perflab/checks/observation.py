"""All that an arbitrary function does with arbitrary arguments, as plain data that any process can compare."""

from __future__ import annotations

import copyreg
import dataclasses
import io
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from numba import typed

from perflab.buffers import place
from perflab.checks.checker import same_bits
from perflab.checks.judge import is_float
from perflab.checks.sensitivity import F64, Floats

Function = Callable[..., Any]
MAX_SHORT_LIST = 16

# Numba's containers can be neither copied deeply nor pickled by themselves.
copyreg.pickle(typed.List, lambda items: (typed.List, (list(items),)))
copyreg.pickle(typed.Dict, lambda items: (typed.Dict, (dict(items),)))


class Labelled(NamedTuple):
    """Values that have names, as in a DataFrame or a named tuple. Others may leave the names out."""

    values: Any
    labels: dict[str, Any]


class Observation(NamedTuple):
    returned: Any  # None if it returned nothing, or only arguments that it wrote
    written: dict[int, Any]  # the arguments that it changed, by position

    @property
    def has_effect(self) -> bool:
        return self.returned is not None or bool(self.written)


class Arguments:
    """A call's arguments, taken apart so that they can be copied with other floats in them, however deep those lie."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self._parts: list[tuple[Any, Callable[[Any], Any]]] = []  # each with the way to rebuild it from a copy
        self._numbers: dict[int, int] = {}  # of those parts, by id
        self._kept: list[Any] = []  # so that no id is used twice
        self._scalars: list[float | np.floating] = []
        file = io.BytesIO()
        pickler = _Pickler(file, protocol=4)  # the next protocol would take arrays as bare bytes
        pickler.persistent_id = self._set_aside
        try:
            pickler.dump(tuple(arguments))
        except (TypeError, ValueError, pickle.PicklingError) as error:
            cause = f"the arguments cannot be copied, to see whether a function changes them: {error}"
            raise TypeError(cause) from None
        self._skeleton = file.getvalue()
        self.float_arrays = [part for part, _ in self._parts if is_float(part)]
        # A number beside arrays is a setting, whose type says nothing about their precision.
        kinds = set() if self.float_arrays else set(map(np.dtype, set(map(type, self._scalars))))
        scalars = [np.array(self._scalars, min(kinds, default=F64))] if self._scalars else []
        self.floats = [*self.float_arrays, *scalars]

    def _set_aside(self, value: Any) -> int | None:
        """Parts are numbered from 0 upwards, and lone floats from -1 downwards."""
        if type(value) is float or isinstance(value, np.floating):
            self._scalars.append(value)
            return -len(self._scalars)
        if id(value) not in self._numbers and (part := _as_part(value)):
            self._numbers[id(value)] = len(self._parts)
            self._parts.append(part)
            self._kept.append(value)
        return self._numbers.get(id(value))

    def with_floats(self, floats: Floats) -> tuple[Any, ...]:
        """New arguments that hold these very arrays, which stand for `self.floats`."""
        unused = iter(floats)
        parts = [rebuild(next(unused) if is_float(part) else place(part)) for part, rebuild in self._parts]
        is_widened = any(new.dtype != old.dtype for new, old in zip(floats, self.floats, strict=True))
        scalars = [
            (np.float64 if is_widened and isinstance(old, np.floating) else type(old))(new)
            for new, old in zip(next(unused, np.empty(0)).tolist(), self._scalars, strict=True)
        ]
        return Reassembler(self._skeleton, [*parts, *scalars[::-1]]).load()

    def observe(self, function: Function, floats: Floats | None = None, in_place: bool = False) -> Observation:
        """Call a function on a copy of the arguments, with other floats if given; `in_place`, on those very arrays."""
        floats = self.floats if floats is None else floats
        before = self.with_floats([place(each) for each in floats] if in_place else floats)
        after = self.with_floats(floats if in_place else [place(each) for each in floats])
        with np.errstate(all="ignore"):
            returned = function(*after)
        changed = [number for number, pair in enumerate(zip(before, after, strict=True)) if not _is_unchanged(*pair)]
        parts = returned if isinstance(returned, tuple) and returned else (returned,)
        if all(any(part is after[number] for number in changed) for part in parts):
            returned = None
        # A copy, since the next function may return the same preallocated array.
        return Observation(_copied(as_data(returned)), {number: as_data(after[number]) for number in changed})


def _as_part(value: Any) -> tuple[Any, Callable[[Any], Any]] | None:
    """What is not to be pickled: arrays, code, and long plain lists, which that would be slow on."""
    if type(value) is np.ndarray:
        return None if value.dtype.hasobject else (value, lambda array: array)
    if type(value) is list and len(value) > MAX_SHORT_LIST:
        kinds = set(map(type, value))
        if kinds == {float}:
            return np.array(value), np.ndarray.tolist
        return (value, list) if kinds <= {int, str, bytes, bool} else None
    is_code = isinstance(value, type | ModuleType | FunctionType) or hasattr(type(value), "py_func")
    return (value, lambda code: code) if is_code else None


class Reassembler(pickle.Unpickler):
    """Puts back the parts that a pickler set aside by number."""

    def __init__(self, pickled: bytes, parts: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self.parts = parts

    def persistent_load(self, number: int) -> Any:
        return self.parts[number]


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if _is_tensor(value) and not value.requires_grad and str(value.dtype) != "torch.bfloat16":
            return sys.modules["torch"].from_numpy, (value.numpy(),)
        if isinstance(value, np.ma.MaskedArray):
            return np.ma.MaskedArray, (value.data, value.mask.copy())
        return super().reducer_override(value)


def observe(function: Function, arguments: Sequence[Any]) -> Observation:
    return Arguments(arguments).observe(function)


def _copied(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _copied(each) for key, each in data.items()}
    if isinstance(data, list):
        return list(map(_copied, data))
    if isinstance(data, Labelled):
        return Labelled(_copied(data.values), data.labels)
    return data.copy() if isinstance(data, np.ndarray | set) else data


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, getattr(sys.modules["torch"], "Tensor", ()))


def _is_unchanged(before: Any, after: Any) -> bool:
    """Caches that an object fills as it is read, as a DataFrame does, are no change."""
    if type(before) is np.ndarray and not before.dtype.hasobject:
        return (before.shape, before.dtype) == (after.shape, after.dtype) and same_bits(before, after)
    if type(before) is list and set(map(type, before)) <= {int, float, str} and before == after:
        return True
    if isinstance(before, Iterator | np.random.Generator | np.random.RandomState):
        return cloudpickle.dumps(before) == cloudpickle.dumps(after)
    return before is after or _is_identical(as_data(before), as_data(after))


def _is_identical(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray):
        return _is_identical(a.tolist(), b.tolist()) if a.dtype.hasobject else _is_unchanged(a, b)
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_is_identical(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_is_identical, a, b))
    return is_equal(a, b)


def is_equal(a: Any, b: Any) -> bool:
    """`==`, but a missing value equals itself."""
    try:
        return a is b or bool(a == b) or bool(a != a and b != b)
    except (TypeError, ValueError):  # pandas' NA has no truth value
        return False


def as_data(value: Any, depth: int = 0) -> Any:
    """A tree of dicts, lists and `Labelled`s, whose leaves are arrays and things that only `==` can compare."""
    if value is None or isinstance(value, str | bytes | set | frozenset | Iterator) or depth > 24:
        return value
    if isinstance(value, type | ModuleType | FunctionType | BuiltinFunctionType):
        return value
    if isinstance(value, Number | np.generic):
        return value if (array := np.asarray(value)).dtype.hasobject else array
    if isinstance(value, OrderedDict):
        return Labelled(as_data(dict(value), depth), {"keys": as_data(list(value), depth + 1)})
    if isinstance(value, Mapping):
        return {key: as_data(each, depth + 1) for key, each in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return Labelled(as_data(list(value), depth + 1), {"_fields": list(value._fields)})
    if isinstance(value, Sequence):
        kinds = set(map(type, value))
        is_numbers = kinds <= {int, float} or (len(kinds) == 1 and issubclass(next(iter(kinds)), np.number))
        if is_numbers and not (isinstance(value, tuple) and len(kinds) > 1):
            return _array_as_data(np.array(list(value)), depth)
        return [as_data(each, depth + 1) for each in value]
    if hasattr(value, "tocoo"):  # SciPy's sparse matrices, whatever their format
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        return {"shape": np.array(entries.shape), "coords": np.array(entries.coords), "data": entries.data}
    if _is_tensor(value):
        return as_data((value.float() if str(value.dtype) == "torch.bfloat16" else value).detach().numpy())
    if hasattr(value, "__array__"):
        return _array_like_as_data(value, depth)
    if dataclasses.is_dataclass(value) or type(value).__eq__ is object.__eq__:
        if isinstance(recipe := value.__reduce_ex__(4), str):  # the name of a global
            return recipe
        _, arguments, *rest = recipe
        contents = [[each for each in arguments if each is not type(value)], *rest[:1]]
        contents += [list(items or ()) for items in rest[1:3]]
        return Labelled([as_data(each, depth + 1) for each in contents], {"class": type(value).__name__})
    return value


def _array_like_as_data(value: Any, depth: int) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        return {"mask": np.ma.getmaskarray(value), "data": as_data(value.filled(0), depth + 1)}
    labels = {
        name: as_data(np.asarray(label) if hasattr(label, "__array__") else label, depth + 1)
        for name in ("columns", "index", "dims", "coords", "name")
        if hasattr(type(value), name) and (label := getattr(value, name)) is not None and not callable(label)
    }
    if "columns" in labels and hasattr(value, "items") and len(set(value.dtypes)) > 1:  # each keeps its own dtype
        return Labelled([_array_as_data(np.asarray(column), depth) for _, column in value.items()], labels)
    values = _array_as_data(np.asarray(value), depth)
    return Labelled(values, labels) if labels else values


def _array_as_data(array: np.ndarray, depth: int) -> Any:
    if array.dtype.names:
        return {name: _array_as_data(array[name], depth) for name in array.dtype.names}
    if array.dtype.hasobject and not all(isinstance(each, str | int) for each in array.flat):
        return as_data(array.tolist(), depth + 1)
    return array
