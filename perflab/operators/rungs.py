"""Turn a kernel's source into rungs of a ladder."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from perflab import simd
from perflab.model import Arrays, Call, Case, Kernel
from perflab.simd.threads import Team

Function = Callable[..., Any]
NEAR_BYTES = 1 << 20  # an input that may stay in L2, where the order of reading matters little
_this_thread = threading.local()


def scalar_and_auto(prepare: Callable[[Case, Arrays, np.ndarray, bool], Call], *sources: Function) -> list[Kernel]:
    """The same loops twice. `prepare` takes, last, whether the vectoriser is on."""
    return [
        Kernel("scalar", lambda case, inputs, out: prepare(case, inputs, out, False), sources=sources),
        Kernel("auto", lambda case, inputs, out: prepare(case, inputs, out, True), sources=sources),
    ]


def team_for(case: Case, work: float, least_each: float) -> Team:
    """As many of the case's threads as get `least_each` of the work; with less, waking one costs more than it saves."""
    return simd.team(min(case.threads, int(work // least_each)))


def aligned_bytes(size: int) -> np.ndarray:
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]


def scratch(size: int) -> np.ndarray:
    """`size` bytes, aligned to a cache line. All calls prepared by one Python thread share them."""
    kept = getattr(_this_thread, "scratch", None)
    if kept is None or kept.size < size:
        kept = _this_thread.scratch = aligned_bytes(1 << size.bit_length())  # doubling bounds what old calls keep alive
    return kept
