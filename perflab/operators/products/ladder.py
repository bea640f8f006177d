"""From three loops to the tuned product, one idea a rung."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from perflab import simd
from perflab.model import QUANTISED, Arrays, Call, Case, Kernel, Skip
from perflab.operators.formats import widen
from perflab.operators.products.blocking import multiply_block, multiply_in_blocks, pack_weights
from perflab.operators.products.epilogue import finish
from perflab.operators.products.packing import GROUP, pack_panel
from perflab.operators.products.plan import PART_BYTES, Factors, Product, plan, useful_parts
from perflab.operators.products.thin import multiply_thin
from perflab.operators.products.tile import COLUMNS, LANES, multiply_tile
from perflab.operators.rungs import aligned_bytes, scalar_and_auto, scratch, team_for
from perflab.simd import fma, load, load_first, local, pointer, splat, spread, store
from perflab.simd.compiled import specialise
from perflab.simd.inlining import inline
from perflab.simd.threads import Team

THREAD_WORD_PRODUCTS = 1 << 17  # a thread's least share: about 2 microseconds, twice what starting it costs


def loops(a: np.ndarray, b: np.ndarray, out: np.ndarray, zeros: Any, result: Any, sums: np.ndarray) -> None:
    """The definition. Each addition waits for the one before, and floats may not be reordered to hide that."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = sums.dtype.type(0)
            for p in range(a.shape[1]):
                total += (widen(a[i, p]) - zeros[0]) * (widen(b[p, j]) - zeros[1])
            sums[j] = total
        finish_each(sums, result, pointer(out, (i, 0)), out.shape[1])


def loop_order(a: np.ndarray, b: np.ndarray, out: np.ndarray, zeros: Any, result: Any, sums: np.ndarray) -> None:
    """With j innermost the additions are independent, and a row of B is read in order."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            sums[j] = 0
        for p in range(a.shape[1]):
            value = widen(a[i, p]) - zeros[0]
            for j in range(out.shape[1]):
                sums[j] += value * (widen(b[p, j]) - zeros[1])
        finish_each(sums, result, pointer(out, (i, 0)), out.shape[1])


@inline
def finish_each(sums: Any, result: Any, outputs: Any, count: int) -> None:
    for j in range(count):
        finish(load(sums, j, 1), result, pointer(outputs, j), 1, 1)


@inline
def column_of_tiles(a: Any, b: Any, b_step: int, readable: int, out: Any, left: int, result: Any) -> None:
    """Each load of B feeds four rows, and their sums stay in registers until they are done."""
    m, k = a.shape
    for top in range(0, m, 4):
        i0, i1, i2, i3 = top, min(top + 1, m - 1), min(top + 2, m - 1), min(top + 3, m - 1)  # the last row may repeat
        s0 = s1 = s2 = s3 = splat(np.float32(0), COLUMNS)
        for p in range(k):
            from_b = widen(load_first(b, p * b_step, readable, COLUMNS))
            s0 = fma(widen(pointer(a, (i0, p))[0]), from_b, s0)
            s1 = fma(widen(pointer(a, (i1, p))[0]), from_b, s1)
            s2 = fma(widen(pointer(a, (i2, p))[0]), from_b, s2)
            s3 = fma(widen(pointer(a, (i3, p))[0]), from_b, s3)
        done = local(s0, 4)
        done[0], done[1], done[2], done[3] = s0, s1, s2, s3
        for row in range(min(4, m - top)):
            finish(done[row], result, pointer(out, (top + row, left)), out.shape[1] - left, COLUMNS)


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
    own_memory = pointer(memory, part * PART_BYTES)
    if product.m == 0:
        return
    if product.is_thin:
        multiply_thin(a, b, out, product, result, own_memory, part, parts)
    else:
        multiply_in_blocks(a, b, out, product, result, packed, own_memory, part, parts)


def tuned(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, product: Product, result: Any, packed: Any, memory: Any, team: Team
) -> None:
    left, right = pointer(a, (0, 0)), pointer(b, (0, 0))
    if product.is_swapped:
        left, right = right, left
    spread(tuned_part, team, (left, right, pointer(out, (0, 0)), product, result, pointer(packed, 0), memory))


Describe = Callable[[Case, Arrays], Factors]


def _prepare_loops(function: Any, case: Case, factors: Factors, out: np.ndarray, vectorise: bool = True) -> Call:
    kind = np.int64 if case.dtype in QUANTISED else np.float32
    arguments = (factors.a, factors.b, out, (kind(factors.a_zero), kind(factors.b_zero)), factors.result)
    layouts = case.layout.replace("n", "C").replace("t", "A")
    return specialise(function, *arguments, np.empty(case.shape[1], kind), vectorise=vectorise, layouts=layouts)


def _prepare_tuned(case: Case, factors: Factors, out: np.ndarray) -> Call:
    m, n, k = case.shape
    words = -(-k // (GROUP if case.dtype in QUANTISED else 1))
    team = team_for(case, (m + 2) * (n + 2) * words, THREAD_WORD_PRODUCTS)
    product = plan(factors, out, team.size, packs_weights=case.arguments["weights"] == "packed")
    team = simd.team(useful_parts(product, out.itemsize, team.size))
    packed = memory = scratch(team.size * PART_BYTES)
    if product.is_packed:
        packed = aligned_bytes(4 * (words + k // product.depth + 1) * (n + LANES))
        specialise(pack_weights, factors.b, product, packed, layouts="A")()
    return specialise(tuned, factors.a, factors.b, out, product, factors.result, packed, memory, team, layouts="AAA")


def float_rungs(describe: Describe) -> list[Kernel]:
    def rung(name: str, function: Any) -> Kernel:
        def prepare(case: Case, inputs: Arrays, out: np.ndarray) -> Call:
            if case.dtype in QUANTISED or case.layout[1] != "n":
                raise Skip("this rung is for floats, with B stored by rows")
            panel = aligned_bytes(4 * case.shape[2] * COLUMNS).view(np.float32)
            return specialise(function, *inputs, out, describe(case, inputs).result, panel, layouts="A")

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
            sources=(multiply_tile, pack_panel, multiply_block),
        ),
    ]
