"""From three loops to the tuned product, one idea a rung."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from perflab.model import QUANTISED, Arrays, Call, Case, Kernel, Skip
from perflab.operators.formats import widen
from perflab.operators.products import blocking, packing
from perflab.operators.products.blocking import Product, multiply_part
from perflab.operators.products.epilogue import finish
from perflab.operators.products.thin import multiply_if_thin
from perflab.operators.products.tile import A_LANE, B_LANE, COLUMNS, LANES, ROWS, multiply_tile
from perflab.operators.rungs import scalar_and_auto, scratch, team_for
from perflab.simd import fma, load, load_first, local, pointer, splat, spread, store
from perflab.simd.compiled import specialise
from perflab.simd.inlining import inline
from perflab.simd.threads import Team

THREAD_WORD_PRODUCTS = 1 << 20


class Factors(NamedTuple):
    """A product as the kernels see it."""

    a: np.ndarray  # m x k
    b: np.ndarray  # k x n
    a_zero: int
    b_zero: int
    result: Any  # a Blend, an Encoding or a FixedPoint


def loops(a: np.ndarray, b: np.ndarray, out: np.ndarray, zeros: Any, result: Any, sums: np.ndarray) -> None:
    """The definition. Each addition waits for the one before, and floats may not be reordered to hide that."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = sums.dtype.type(0)
            for p in range(a.shape[1]):
                total += (widen(a[i, p]) - zeros[0]) * (widen(b[p, j]) - zeros[1])
            sums[j] = total
        finish_row(sums, result, pointer(out, (i, 0)), out.shape[1])


def loop_order(a: np.ndarray, b: np.ndarray, out: np.ndarray, zeros: Any, result: Any, sums: np.ndarray) -> None:
    """With j innermost the additions are independent, and a row of B is read in order."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            sums[j] = 0
        for p in range(a.shape[1]):
            value = widen(a[i, p]) - zeros[0]
            for j in range(out.shape[1]):
                sums[j] += value * (widen(b[p, j]) - zeros[1])
        finish_row(sums, result, pointer(out, (i, 0)), out.shape[1])


@inline
def finish_row(sums: Any, result: Any, outputs: Any, count: int) -> None:
    for j in range(count):
        finish(load(sums, j, 1), result, pointer(outputs, j), 1, 1)


@inline
def column_of_tiles(a: Any, b: Any, b_step: int, readable: int, out: Any, left: int, result: Any) -> None:
    """Each load of B feeds ROWS multiplications, and the sums stay in registers until they are done."""
    (m, k), zero = a.shape, splat(np.float32(0), COLUMNS)
    sums = local(zero, ROWS)
    for top in range(0, m, ROWS):
        for row in range(ROWS):
            sums[row] = zero
        for p in range(k):
            from_b = widen(load_first(b, p * b_step, readable, COLUMNS))
            for row in range(ROWS):
                sums[row] = fma(widen(pointer(a, (min(top + row, m - 1), p))[0]), from_b, sums[row])
        for row in range(ROWS):
            if top + row < m:
                finish(sums[row], result, pointer(out, (top + row, left)), out.shape[1] - left, COLUMNS)


def register_tile(a: np.ndarray, b: np.ndarray, out: np.ndarray, result: Any, panel: np.ndarray) -> None:
    n = out.shape[1]
    for left in range(0, n - n % COLUMNS, COLUMNS):
        column_of_tiles(a, pointer(b, left), n, COLUMNS, out, left, result)
    if n % COLUMNS:
        column_of_tiles(a, pointer(b, n - n % COLUMNS), n, n % COLUMNS, out, n - n % COLUMNS, result)


def with_packing(a: np.ndarray, b: np.ndarray, out: np.ndarray, result: Any, panel: np.ndarray) -> None:
    """Copied side by side, a panel's rows no longer compete for the same few sets of the cache."""
    k, n = b.shape
    for left in range(0, n, COLUMNS):
        for p in range(k):
            store(panel, p * COLUMNS, widen(load_first(b, (p, left), n - left, COLUMNS)))
        column_of_tiles(a, panel, COLUMNS, COLUMNS, out, left, result)


@inline
def tuned_part(
    a: Any, b: Any, out: Any, product: Product, result: Any, packed: Any, memory: Any, part: int, parts: int
) -> None:
    if not multiply_if_thin(a, b, out, product, result, memory, part, parts):
        multiply_part(a, b, out, product, result, packed, memory, part, parts)


def tuned(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, product: Product, result: Any, packed: Any, memory: Any, team: Team
) -> None:
    spread(tuned_part, team, (pointer(a, (0, 0)), pointer(b, (0, 0)), out, product, result, packed, memory))


Describe = Callable[[Case, Arrays], Factors]


def _aligned(size: int, dtype: type) -> np.ndarray:
    raw = np.empty(size * np.dtype(dtype).itemsize + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: raw.size - 64].view(dtype)


def _prepare_loops(function: Any, case: Case, factors: Factors, out: np.ndarray, vectorise: bool = True) -> Call:
    kind = np.int64 if case.dtype in QUANTISED else np.float32
    arguments = (factors.a, factors.b, out, (kind(factors.a_zero), kind(factors.b_zero)), factors.result)
    layouts = case.layout.replace("n", "C").replace("t", "A") + "CC"
    return specialise(function, *arguments, np.empty(case.shape[1], kind), vectorise=vectorise, layouts=layouts)


def _prepare_tuned(case: Case, factors: Factors, out: np.ndarray) -> Call:
    m, n, k = case.shape
    group = packing.GROUP if case.dtype in QUANTISED else 1
    team = team_for(case, max(m, 2 * ROWS) * max(n, LANES) * k / group, THREAD_WORD_PRODUCTS)
    a, b = packing.operand(factors.a, factors.a_zero, A_LANE), packing.operand(factors.b.T, factors.b_zero, B_LANE)
    product = blocking.plan(m, n, k, a, b, group, team.size, is_packed=case.arguments["weights"] == "packed")
    packed = memory = scratch(team.size * blocking.PART_BYTES)
    if product.is_packed:
        packed = _aligned(4 * (-(-k // group) + k // product.depth + 1) * (n + LANES), np.uint8)
        specialise(blocking.pack_weights, factors.b, product, packed, layouts="AC")()
    return specialise(tuned, factors.a, factors.b, out, product, factors.result, packed, memory, team, layouts="AAACC")


def float_rungs(describe: Describe) -> list[Kernel]:
    def rung(name: str, function: Any) -> Kernel:
        def prepare(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
            if case.dtype in QUANTISED or case.layout[1] != "n":
                raise Skip("this rung is for floats, with B stored by rows")
            panel = _aligned(case.shape[2] * COLUMNS, np.float32)
            return specialise(function, *inputs, out, describe(case, inputs).result, panel, layouts="ACCC")

        return Kernel(name, prepare, default=False, sources=(function, column_of_tiles))

    return [rung("register-tile", register_tile), rung("packing", with_packing)]


def ladder(describe: Describe, between: Sequence[Kernel] = ()) -> list[Kernel]:
    return [
        *scalar_and_auto(
            lambda case, inputs, out, on: _prepare_loops(loops, case, describe(case, inputs), out, on), loops
        ),
        Kernel(
            "loop-order",
            lambda case, inputs, out: _prepare_loops(loop_order, case, describe(case, inputs), out),
            default=False,
            sources=(loop_order,),
        ),
        *between,
        Kernel(
            "tuned",
            lambda case, inputs, out: _prepare_tuned(case, describe(case, inputs), out),
            sources=(multiply_tile, packing.pack_panel, multiply_part),
        ),
    ]
