"""Memory that shows when a kernel leaves its arrays. For checking only: a guard page slows masked loads near it.

    | guard page | margin | array, perhaps with gaps | margin | guard page |

Margins and gaps hold a known byte, so a stray write is seen. Next to a guard page, a stray read crashes.
"""

from __future__ import annotations

import ctypes
import mmap
import sys

import numpy as np
from numpy.lib.array_utils import byte_bounds

PAGE = mmap.PAGESIZE
ALIGNED, MISALIGNED = "aligned", "misaligned"
AT_END, AT_START = "ending at a guard page", "starting at a guard page"


def forbid(address: int) -> None:
    """Make any access to the page at `address` crash."""
    page = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":
        no_access, previous = 1, ctypes.c_ulong()
        if not ctypes.windll.kernel32.VirtualProtect(*page, no_access, ctypes.byref(previous)):
            raise ctypes.WinError()
    elif ctypes.CDLL(None, use_errno=True).mprotect(*page, 0):
        raise OSError(ctypes.get_errno(), "cannot make a guard page")


class Arena:
    """Holds one array at a time, between two guard pages."""

    def __init__(self, filler: int) -> None:
        self.filler = filler
        self.memory = np.empty(0, np.uint8)

    def _reserve(self, size: int) -> None:
        if size > self.memory.size:
            size = -(-2 * size // PAGE) * PAGE
            mapped = np.frombuffer(mmap.mmap(-1, size + 2 * PAGE), np.uint8)
            forbid(mapped.ctypes.data)
            forbid(mapped.ctypes.data + PAGE + size)
            self.memory = mapped[PAGE:-PAGE]

    def place(self, array: np.ndarray, placement: str) -> np.ndarray:
        """A copy of `array` with the same strides."""
        span, first = array.nbytes, 0
        if array.size and not array.flags.forc:
            low, high = byte_bounds(array)
            span, first = high - low, array.ctypes.data - low
        margin = PAGE * min(1 + span // PAGE, 256)  # wide enough for an index with its axes swapped
        self._reserve(span + 2 * margin)
        starts = {ALIGNED: margin, MISALIGNED: margin + array.itemsize, AT_START: 0, AT_END: self.memory.size - span}
        start = starts[placement]
        self.array = np.ndarray(array.shape, array.dtype, self.memory, start + first, array.strides)
        self.before = self.memory[max(0, start - margin) : start]
        self.inside = self.memory[start : start + span]
        self.after = self.memory[start + span : start + span + margin]
        self.surround(self.filler, array)
        return self.array

    def surround(self, filler: int, values: np.ndarray) -> None:
        self.before[:] = self.inside[:] = self.after[:] = filler
        self.array[...] = values

    def stray_write(self) -> str:
        """Where the bytes around the array have changed, if they have."""
        size = self.array.itemsize
        for margin, outwards, where in ((self.after, 1, "past the end"), (self.before, -1, "before the start")):
            if margin.tobytes() != bytes([self.filler]) * margin.size:
                reach = np.flatnonzero(margin[::outwards] != self.filler)[-1] // size + 1
                return f"{'1 element' if reach == 1 else f'up to {reach} elements'} {where}"
        if self.inside.size > self.array.nbytes:
            values = self.array.copy()
            self.array[...] = np.full(size, self.filler, np.uint8).view(self.array.dtype)[0]
            touched = (self.inside != self.filler).any()
            self.array[...] = values
            if touched:
                return "into the gaps between the elements"
        return ""
