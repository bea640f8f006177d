"""`race`: check and time any functions at all, by making an operator of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import partial
from math import prod
from numbers import Real
from reprlib import repr as brief
from typing import TYPE_CHECKING, Any

import numpy as np

from perflab import memory
from perflab.bench.traffic import arithmetic, largest_shape, traffic
from perflab.buffers import Portable, is_placeable, place
from perflab.cases.sweeps import expand, values_of
from perflab.checks.observation import observe
from perflab.checks.race_checker import RaceChecker, Unchecked
from perflab.checks.tolerance import Tolerance
from perflab.model import Arrays, Call, Case, Cost, Kernel, Operator, Skip, signature, whole_numbers
from perflab.runner.running import run
from perflab.runner.selection import labelled

if TYPE_CHECKING:
    from perflab.results import Results

Function = Callable[..., Any]
Count = Function | float | tuple[float, float] | None
MIN_GUARDED_BYTES = 64 << 20
MIN_COPIES = 12  # of the arguments, that checking and timing hold at once


def race(
    functions: Iterable[Function] | Mapping[str, Function],
    setup: Function | None = None,
    sizes: Any = None,
    *,
    args: Any = None,
    reference: Function | None = None,
    check: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    bytes: Count = None,
    ops: Count = None,
    name: str = "race",
    **options: Any,
) -> Results:
    """Time each function on `args`, or on what `setup(size)` returns for each size, once it agrees with the reference.

    The reference defaults to the first function. `bytes` counts the bytes that one call must read, or is a pair, read
    and written; by default the arrays that go in and come out are counted. `ops` counts its arithmetic. Each is a
    number or a function of the size. `options` are those of `run`.
    """
    if not (entries := labelled(functions)):
        raise ValueError("there are no functions to race")
    if args is not None:
        if setup is not None or sizes is not None:
            raise TypeError("give either `args`, or `setup` and `sizes`, not both")
        setup = Given(args, [function for _, function in entries])
        sizes = [setup.shape]
    elif setup is None or (sizes is None and callable(setup)):
        raise TypeError("give the arguments as `args=(x, y)`, or give both `setup` and `sizes`")
    elif not callable(setup):
        raise TypeError(f"setup must be callable, not {brief(setup)}; give arguments as `args=(x, y)`")
    for what, function in [*(("each function", each) for _, each in entries), ("reference", reference)]:
        if not callable(function) and (function is not None or what != "reference"):
            raise TypeError(f"{what} must be callable, not {function!r}")
    sizes = values_of("shape", list(sizes) if isinstance(sizes, tuple) else sizes)
    shapes = [whole_numbers("size", np.rint(size) if isinstance(size, float) else size) for size in sizes]
    rank = len(shapes[0])
    reference = reference or entries[0][1]
    operator = Operator(
        name,
        reference,
        partial(arguments, setup),
        partial(cost, bytes, ops, setup.bytes if isinstance(setup, Given) else 0),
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


class Given:
    """A `setup` that always returns the same arguments."""

    def __init__(self, args: Any, functions: list[Function]) -> None:
        # `args=(x)` is x itself. A list is the one argument too, unless the functions need more.
        is_spread = isinstance(args, tuple) or (isinstance(args, list) and not all(map(takes_one, functions)))
        self.args = tuple(args) if is_spread else (args,)
        self.bytes = traffic(self.args).read
        self.shape = largest_shape(self.args)

    def __call__(self, size: object) -> tuple[Any, ...]:
        return self.args

    def __getstate__(self) -> dict[str, Any]:
        has_gaps = [is_placeable(each) and not each.flags.forc for each in self.args]
        return {
            **vars(self),
            "args": tuple(Portable(a) if gaps else a for a, gaps in zip(self.args, has_gaps, strict=True)),
        }


def takes_one(function: Function) -> bool:
    try:
        signature(function).bind(None)
    except ValueError:  # some built-in functions have no signature
        return getattr(function, "nin", 1) == 1
    except TypeError:
        return False
    return True


def arguments(setup: Function, case: Case, _: np.random.Generator) -> Arrays:
    made = setup(size_of(case))
    made = made if isinstance(made, tuple) else (made,)
    # Only now is the size known, so the guard of `run` could not see it.
    if (needed := MIN_COPIES * traffic(made).read) > MIN_GUARDED_BYTES and needed > (free := memory.free_bytes()):
        sizes = memory.gigabytes(needed), memory.gigabytes(free)
        raise Skip("it needs at least {} of memory, with copies for checking, and {} is free".format(*sizes))
    return made


def cost(count_bytes: Count, count_ops: Count, known_bytes: int, case: Case) -> Cost:
    def numbers(what: str, count: Count, most: int) -> list[int]:
        value = count(size_of(case)) if callable(count) else 0 if count is None else count
        values = list(value) if isinstance(value, tuple | list) else [value]
        if not 0 < len(values) <= most or not all(
            isinstance(each, Real) and 0 <= float(each) < 2**63 for each in values
        ):
            raise ValueError(f"`{what}` must be a number, 0 or more, or a function that gives one; not {value!r}")
        return [*map(int, values), 0][:most]

    (read, written), (ops,) = numbers("bytes", count_bytes, 2), numbers("ops", count_ops, 1)
    return Cost(read, written, ops, prod(case.shape), read + written or known_bytes, arithmetic=None)


class Contestant:
    """Prepares one function. One that changes its arguments gets copies of them, restored between calls."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.known: dict[tuple[int, ...], tuple[list[int], Cost]] = {}  # by size

    def observed(self, inputs: Arrays) -> tuple[list[int], Cost]:
        """Which arguments it changes, and what a call costs."""
        seen = []

        def recorded(*args: Any) -> Any:
            seen.extend([args, self.function(*args)])
            return seen[1]

        changed = list(observe(recorded, inputs).written)
        return changed, Cost(*traffic(seen[0], changed, seen[1]), arithmetic=arithmetic(inputs))

    def __call__(self, case: Case, inputs: Arrays, out: np.ndarray) -> Call:
        if case.shape not in self.known:
            self.known[case.shape] = self.observed(inputs)
        changed, counted = self.known[case.shape]
        if not changed:
            return Call(self.function, inputs, returns=True, cost=counted)
        own = list(inputs)
        for number in changed:
            if not isinstance(inputs[number], np.ndarray | list | bytearray | dict | set):
                kind = type(inputs[number]).__name__
                raise Skip(f"it changes argument {number}, and a {kind} cannot be restored between calls")
            copy = place(inputs[number], case.misalign) if is_placeable(inputs[number]) else deepcopy(inputs[number])
            own = [copy if each is inputs[number] else old for each, old in zip(inputs, own, strict=True)]

        def reset() -> None:
            for number in changed:
                restore(own[number], inputs[number])

        return Call(self.function, tuple(own), reset=reset, cost=counted)


def restore(changed: Any, original: Any) -> None:
    if isinstance(changed, np.ndarray):
        changed[...] = deepcopy(original) if original.dtype.hasobject else original
    elif isinstance(changed, dict | set):
        changed.clear()
        changed.update(deepcopy(original))
    else:
        flat = set(map(type, original)) <= {int, float, str, bytes}  # which deepcopy would only be slow on
        changed[:] = original if flat else deepcopy(original)
