"""`race`: check and time any functions at all, by making an operator of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from perflab.cases.sweeps import expand, values_of
from perflab.measure.buffers import place
from perflab.measure.correctness.agreement import RaceChecker, Unchecked, observe
from perflab.measure.correctness.tolerance import Tolerance
from perflab.model import Arrays, Call, Case, Cost, Kernel, Operator, Skip, whole_numbers
from perflab.runner.running import run
from perflab.runner.selection import labelled

if TYPE_CHECKING:
    from perflab.results import Results

Function = Callable[..., Any]


def race(
    functions: Iterable[Function] | Mapping[str, Function],
    setup: Function,
    sizes: Any,
    *,
    reference: Function | None = None,
    check: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    bytes: Function | None = None,
    ops: Function | None = None,
    name: str = "race",
    **options: Any,
) -> Results:
    """Time each function on the arguments that `setup(size)` returns, once it agrees with the reference.

    The reference defaults to the first function. `bytes(size)` counts the bytes that one call must read, or is a pair,
    read and written; `ops(size)` counts its arithmetic. `options` are those of `run`.
    """
    if not (entries := labelled(functions)):
        raise ValueError("there are no functions to race")
    given = {"setup": setup, "reference": reference, "bytes": bytes, "ops": ops}
    for what, function in [*(("each function", each) for _, each in entries), *given.items()]:
        if not callable(function) and (function is not None or what in ("setup", "each function")):
            raise TypeError(f"{what} must be callable, not {function!r}")
    sizes = values_of("shape", list(sizes) if isinstance(sizes, tuple) else sizes)
    shapes = [whole_numbers("size", np.rint(size) if isinstance(size, float) else size) for size in sizes]
    rank = len(shapes[0])
    reference = reference or entries[0][1]
    operator = Operator(
        name,
        reference,
        partial(arguments, setup),
        partial(cost, bytes, ops),
        dtypes=("",),
        axes=("n",) if rank == 1 else tuple(f"n{axis + 1}" for axis in range(rank)),
        output=lambda case: np.empty(0),
        checker=partial(RaceChecker, reference, Tolerance.of(rtol, atol, is_final=True)) if check else Unchecked,
    )
    kernels = [
        Kernel(Kernel.of(function, label).name, Contestant(function), sources=(function,))
        for label, function in entries
    ]
    results = run(expand({"operator": operator, "shape": shapes}), kernels, rtol=rtol, atol=atol, **options)
    results.context["checked"] = bool(check)
    return results


def size_of(case: Case) -> Any:
    return case.shape[0] if len(case.shape) == 1 else case.shape


def arguments(setup: Function, case: Case, _: np.random.Generator) -> Arrays:
    made = setup(size_of(case))
    return made if isinstance(made, tuple) else (made,)


def cost(count_bytes: Function | None, count_ops: Function | None, case: Case) -> Cost:
    moved = count_bytes(size_of(case)) if count_bytes else 0
    read, written = moved if isinstance(moved, tuple | list) else (moved, 0)
    ops = int(count_ops(size_of(case))) if count_ops else 0
    return Cost(int(read), int(written), ops, items=prod(case.shape), arithmetic="f32" if ops else None)


class Contestant:
    """Prepares one function. One that changes its arguments gets copies of them, restored between calls."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.changes: dict[tuple[int, ...], list[int]] = {}  # by size: which arguments

    def __call__(self, case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        if case.shape not in self.changes:
            self.changes[case.shape] = list(observe(self.function, inputs).written)
        if not (changed := self.changes[case.shape]):
            return Call(self.function, inputs, returns=True)
        own = list(inputs)
        for number in changed:
            if not isinstance(inputs[number], np.ndarray | list | bytearray | dict | set):
                kind = type(inputs[number]).__name__
                raise Skip(f"it changes argument {number}, and a {kind} cannot be restored between calls")
            own[number] = place(deepcopy(inputs[number]), case.misalign)

        def reset() -> None:
            for number in changed:
                restore(own[number], inputs[number])

        return Call(self.function, tuple(own), reset=reset)


def restore(changed: Any, original: Any) -> None:
    if isinstance(changed, np.ndarray):
        changed[...] = deepcopy(original) if original.dtype.hasobject else original
    elif isinstance(changed, dict | set):
        changed.clear()
        changed.update(deepcopy(original))
    else:
        flat = set(map(type, original)) <= {int, float, str, bytes}  # which deepcopy would only be slow on
        changed[:] = original if flat else deepcopy(original)
