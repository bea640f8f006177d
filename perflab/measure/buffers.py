"""Where arrays lie in memory. NumPy's own placement varies from call to call, and moves a time by up to 30%."""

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
    if type(array) is not np.ndarray or array.dtype.hasobject or not array.nbytes:
        return array
    low, high = byte_bounds(array)
    lowest = array[(*(slice(-1, None) if stride < 0 else slice(1) for stride in array.strides), ..., None)]
    span = aligned(high - low, misalign)
    span[:] = as_strided(lowest.view(np.uint8), (high - low,), (1,))
    copy = np.ndarray(array.shape, array.dtype, span.data, array.ctypes.data - low, array.strides)
    copy.flags.writeable = array.flags.writeable
    return copy
