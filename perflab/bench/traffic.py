"""Count the bytes that go into a call and come out of it, for a function whose cost nobody has written down."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from perflab.model import Cost

MAX_DEPTH = 4
SLOT_BYTES = 8  # a Python container's pointer to one number


class Traffic(NamedTuple):
    """Each array counts once: one that is changed in place, as written."""

    read: int
    written: int


def traffic(arguments: Sequence[object], changed: Collection[int] = (), returned: object = None) -> Traffic:
    """`returned` is from a call on these very arguments, so that a view of one is known for what it is."""
    written = {id(each): each for place in changed for each in _holders(arguments[place])}
    read = {id(each): each for argument in arguments for each in _holders(argument) if id(each) not in written}
    given = [*read.values(), *written.values()]
    written |= {id(each): each for each in _holders(returned) if not any(_is_part(each, old) for old in given)}
    return Traffic(sum(map(_size, read.values())), sum(map(_size, written.values())))


def reconciled(given: Cost, counted: Cost, in_place: bool) -> Cost:
    """The user's count of bytes stands, unless there is none or it has an in-place array twice."""
    total = given.bytes_read + given.bytes_written
    moved = counted if not total or (in_place and total > counted.working_set_bytes) else given
    return replace(moved, ops=given.ops, items=given.items, arithmetic=counted.arithmetic)


def largest_shape(arguments: Sequence[object]) -> tuple[int, ...]:
    largest = max((each for argument in arguments for each in _holders(argument)), key=_size, default=None)
    if hasattr(largest, "shape"):
        return tuple(largest.shape) or (1,)
    return (len(largest),) if isinstance(largest, Collection) else (1,)


def arithmetic(arguments: Sequence[object]) -> str | None:
    """The peak that bounds arithmetic on these arguments: that of the dtype which holds most of their bytes."""
    kinds = {"float64": "f64", "complex128": "f64", "int8": "int8", "uint8": "int8"}
    kinds |= dict.fromkeys(("float32", "complex64", "float16", "bfloat16"), "f32")
    sizes: dict[str | None, int] = {}
    for each in (each for argument in arguments for each in _holders(argument)):
        kind = kinds.get(str(getattr(each, "dtype", "float64")).rpartition(".")[2])
        sizes[kind] = sizes.get(kind, 0) + _size(each)
    return max(sizes, key=sizes.__getitem__, default="f64")  # Python's own floats are doubles


def _holders(value: object, depth: int = MAX_DEPTH) -> Iterator[object]:
    """The arrays in a value, and the texts and flat containers that stand in for one."""
    if isinstance(value, np.generic) or not depth:
        return
    if hasattr(value, "nbytes") or hasattr(value, "memory_usage") or isinstance(value, str | bytes | bytearray):
        yield value
    elif isinstance(value, Collection) and not hasattr(value, "shape"):
        members = value.values() if isinstance(value, Mapping) else value
        if all(map(np.isscalar, members)):
            yield from [] if isinstance(value, tuple | range) else [value]
        else:
            yield from (each for member in members for each in _holders(member, depth - 1))
    elif not callable(value):  # such as a sparse matrix or a dataclass
        attributes = getattr(value, "__dict__", {}).values()
        yield from (each for member in attributes for each in _holders(member, depth - 1))


def _size(holder: object) -> int:
    if isinstance(holder, np.ndarray):
        low, high = byte_bounds(holder)
        return min(holder.nbytes, high - low)  # a broadcast array is smaller than it looks
    if hasattr(holder, "nbytes"):
        return int(holder.nbytes)
    if hasattr(holder, "memory_usage"):  # a DataFrame
        return int(holder.memory_usage(index=False).sum())
    assert isinstance(holder, Collection)
    return len(holder) * (1 if isinstance(holder, str | bytes | bytearray) else SLOT_BYTES)


def _is_part(new: object, old: object) -> bool:
    return new is old or (isinstance(new, np.ndarray) and isinstance(old, np.ndarray) and np.may_share_memory(new, old))
