"""The worker's tasks for `assembly`. Each yields the hot loop, or the reason why there is none."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.extending import is_jitted

from perflab.buffers import place
from perflab.checks.problems import problem
from perflab.model import Case, Kernel, Skip
from perflab.simd.profile import HotLoop, hot_loop
from perflab.worker.errors import explain


class Strided:
    """Pickles as its array, strides and all. A plain array would arrive contiguous, and compile to other code."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_strides, (self.array, self.array.strides)


def _with_strides(values: np.ndarray, strides: tuple[int, ...]) -> np.ndarray:
    reaches = [stride * (length - 1) for stride, length in zip(strides, values.shape, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + values.itemsize, np.uint8)
    array = np.ndarray(values.shape, values.dtype, memory.data, -sum(min(0, each) for each in reaches), strides)
    array[...] = values
    return array


def profile_kernel(kernel: Kernel, case: Case) -> Iterator[HotLoop | str]:
    inputs, out = problem(case)
    try:
        call = kernel.prepare(case, tuple(place(each, case.misalign) for each in inputs), place(out, case.misalign))
    except Skip as reason:
        yield f"it skips this case: {reason}"
    else:
        yield from profile_call(getattr(call, "function", call), getattr(call, "args", ()))


def profile_call(function: Any, args: tuple[Any, ...]) -> Iterator[HotLoop | str]:
    if not is_jitted(function):
        yield "it is not a Numba function; if it calls one, pass that, with args=(...)"
        return
    try:
        yield (
            hot_loop(function, args)
            or "it runs no loop of its own there: it calls a library, or the loop was optimised away"
        )
    except Exception as error:
        yield explain(error)
