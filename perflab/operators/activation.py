"""relu: `max(x, 0)`, or `max(q, zero_point)` on 8 bits. One load and one store for each number, so memory rules."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from perflab import peers
from perflab.model import DTYPES, QUANTISED, Arrays, Call, Case, Cost, Kernel, Operator, Shape
from perflab.operators import arrays, parameters
from perflab.operators.formats import is_half
from perflab.operators.problems import blocks, random_array
from perflab.operators.rungs import NEAR_BYTES, scalar_and_auto, team_for
from perflab.simd import (
    REGISTER_BYTES,
    address,
    bitcast,
    fence,
    lanes,
    load,
    load_first,
    share,
    spread,
    store,
    store_first,
    stream,
    where,
)
from perflab.simd.compiled import specialise
from perflab.simd.inlining import Constant, by_type, inline
from perflab.simd.threads import Team

STREAM_BYTES = 16 << 20  # with its input, such an output overflows a last-level cache, so it may as well go past
THREAD_BYTES = 512 << 10
HALF_MINUS_INFINITY = -1024  # as int16; the other negative numbers lie below it, and negative NaNs above


def reference(x: np.ndarray, zero_point: int) -> np.ndarray:
    return np.maximum(x.astype(np.float32), zero_point)


@by_type
def rectify(value: Any, floor: Any) -> Any:
    if is_half(value):  # decided on the bits, with no conversion
        return lambda value, floor: where(bitcast(value, np.int16) > HALF_MINUS_INFINITY, value, floor)
    return lambda value, floor: where(value < floor, floor, value)


def loops(x: np.ndarray, out: np.ndarray, floor: Any) -> None:
    for i in range(x.size):
        out[i] = rectify(x[i], floor)


@inline
def one_step(x: Any, out: Any, floor: Any, i: int, width: Constant) -> None:
    store(out, i, rectify(load(x, i, width), floor))


@inline
def in_steps(x: Any, out: Any, floor: Any, start: int, stop: int, step: Constant) -> None:
    """Whole steps, then single vectors. The last steps back and repeats some work, so it needs no mask."""
    one = lanes(x)
    if stop - start < one:
        store_first(out, start, stop - start, rectify(load_first(x, start, stop - start, one), floor))
        return
    while start + step < stop:
        one_step(x, out, floor, start, step)
        start += step
    for i in range(start, stop - one, one):
        one_step(x, out, floor, i, one)
    one_step(x, out, floor, stop - one, one)


def one_vector(x: np.ndarray, out: np.ndarray, floor: Any) -> None:
    in_steps(x, out, floor, 0, x.size, lanes(x))


def two_vectors(x: np.ndarray, out: np.ndarray, floor: Any) -> None:
    in_steps(x, out, floor, 0, x.size, lanes(x, 2))


@inline
def tuned_part(x: Any, out: Any, floor: Any, part: int, parts: int) -> None:
    step = lanes(x, 4)
    start, stop = share(x.size, step, part, parts)
    # A store that straddles two cache lines costs two, so first reach the start of a line.
    aligned = min(stop, start + (-address(out, start) & 63) * lanes(x) // REGISTER_BYTES)
    if aligned > start:
        in_steps(x, out, floor, start, aligned, lanes(x))
    size = x.size * x.itemsize
    if size <= NEAR_BYTES:
        in_steps(x, out, floor, aligned, stop, step)
        return
    # From further away, unrolling only harms: LLVM reorders a step's vectors, which confuses the prefetcher.
    if size >= STREAM_BYTES and address(x, 0) != address(out, 0):
        # An ordinary store first reads the line that it overwrites: half as much traffic again.
        while aligned + lanes(x) <= stop:
            stream(out, aligned, rectify(load(x, aligned, lanes(x)), floor))
            aligned += lanes(x)
        fence()
    in_steps(x, out, floor, aligned, stop, lanes(x))


def tuned(x: np.ndarray, out: np.ndarray, floor: Any, team: Team) -> None:
    spread(tuned_part, team, (x, out, floor))


def _call(function: Any, case: Case, inputs: Arrays, out: np.ndarray, *rest: Any, vectorise: bool = True) -> Call:
    floor = np.uint16(0) if case.dtype == "f16" else out.dtype.type(case.arguments["zero_point"])
    x, out = (np.asarray(each).reshape(-1) for each in (*inputs, out))
    return specialise(function, x, out, floor, *rest, vectorise=vectorise)


def _unrolling(name: str, function: Any) -> Kernel:
    return Kernel(
        name, lambda *problem: _call(function, *problem), default=False, sources=(function, in_steps, rectify)
    )


def _cost(case: Case) -> Cost:
    size = case.shape[0] * DTYPES[case.dtype].itemsize
    return Cost(size, size, ops=case.shape[0], items=case.shape[0], arithmetic=None)


def _grid(dtype: str, layout: str) -> Iterator[tuple[Shape, dict[str, Any]]]:
    lowest = int(np.iinfo(DTYPES[dtype]).min) if dtype in QUANTISED else 0
    yield from (((size,), {}) for size in range(1, 70))
    if dtype in QUANTISED:
        yield from (((size,), {"zero_point": lowest + step}) for step in range(0, 256, 51) for size in (7, 333))


RELU = Operator(
    "relu",
    reference,
    inputs=lambda case, rng: (random_array(case, rng, case.shape, (-10, 10)),),
    cost=_cost,
    kernels=[
        *scalar_and_auto(lambda case, inputs, out, on: _call(loops, case, inputs, out, vectorise=on), loops, rectify),
        _unrolling("one-vector", one_vector),
        _unrolling("two-vectors", two_vectors),
        Kernel(
            "tuned",
            lambda case, inputs, out: _call(tuned, case, inputs, out, team_for(case, out.nbytes, THREAD_BYTES)),
            sources=(tuned_part, in_steps, rectify),
        ),
        *peers.RELU,
    ],
    dtypes=tuple(DTYPES),
    shape=(100_000,),
    size_axis=("n", 1_000, 10_000_000),
    parameters=(parameters.integer("zero_point", 0, -128, 255, dtypes=QUANTISED, help="the stored value of 0"),),
    validate=parameters.validate_quantisation,
    output=lambda case: np.empty(case.shape, DTYPES[case.dtype]),
    terms=lambda case: 0,
    pieces=lambda case, inputs, out: (((inputs[0][some],), out[some]) for some in blocks(out.size)),
    grid=_grid,
    any_values=True,
)


def _pose(x: np.ndarray, zero_point: int) -> arrays.Problem:
    case = arrays.case_of(RELU, (x,), None, (x.size,), zero_point=zero_point)
    axes = [arrays.FreeAxis((axis,), axis) for axis in range(x.ndim)]
    return arrays.Problem(case, x.shape, arrays.is_contiguous, arrays.is_contiguous, axes, in_place=True)


def relu(x: Any, zero_point: int = 0, *, out: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
    """`max(x, 0)` for float32 and float16, `max(x, zero_point)` for uint8 and int8. NaN stays; `out` may be `x`."""
    return arrays.apply(_pose, (x,), out, threads, (zero_point,))
