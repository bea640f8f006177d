"""Where arrays lie in memory. NumPy's own placement varies from call to call, and moves a time by up to 30%."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

PAGE = 4096


def aligned(size: int, misalign: int = 0) -> np.ndarray:
    """`size` bytes from `misalign` past a page boundary, with slack on both sides for a kernel that strays."""
    block = np.empty(size + 3 * PAGE + misalign, np.uint8)
    start = PAGE + -block.ctypes.data % PAGE + misalign
    return block[start : start + size]


def place(array: Any, misalign: int = 0) -> Any:
    """An aligned copy with the same strides and the same bytes in its gaps. All but plain arrays pass through."""
    return _rebuilt(*_layout(array), misalign) if is_placeable(array) else array


def place_all(arrays: Sequence[Any], misalign: int = 0) -> tuple[Any, ...]:
    """An array that is given twice stays one array."""
    copies = {id(each): each for each in arrays}
    copies = {key: place(each, misalign) for key, each in copies.items()}
    return tuple(copies[id(each)] for each in arrays)


def touch(values: Iterable[Any]) -> None:
    """Bring the arrays of numbers among these into the caches."""
    for each in values:
        if is_placeable(each) and each.dtype.kind in "biuf":
            each.max()


def is_placeable(array: object) -> bool:
    return type(array) is np.ndarray and not array.dtype.hasobject and array.nbytes > 0


class Portable:
    """Pickles as an array with the same strides. By itself, an array with gaps arrives contiguous."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Callable[..., np.ndarray], tuple[object, ...]]:
        return _rebuilt, _layout(self.array)


def _layout(array: np.ndarray) -> tuple[np.ndarray, tuple[int, ...], np.dtype, int, tuple[int, ...], bool]:
    low, high = byte_bounds(array)
    lowest = array[(*(slice(-1, None) if stride < 0 else slice(1) for stride in array.strides), ..., None)]
    span = as_strided(lowest.view(np.uint8), (high - low,), (1,))
    return span, array.shape, array.dtype, array.ctypes.data - low, array.strides, array.flags.writeable


def _rebuilt(
    span: np.ndarray,
    shape: tuple[int, ...],
    dtype: np.dtype,
    offset: int,
    strides: tuple[int, ...],
    writeable: bool,
    misalign: int = 0,
) -> np.ndarray:
    block = aligned(span.size, misalign)
    block[:] = span
    copy = np.ndarray(shape, dtype, block.data, offset, strides)
    copy.flags.writeable = writeable
    return copy
