"""A thin product whose B is stored by rows: add them up, each times one value of each row of A."""

from typing import Any

from perflab.operators.products.packing import Operand, as_values_of_a, values_in_word, words_across, words_for
from perflab.operators.products.plan import AHEAD, PITCH
from perflab.operators.products.routes import THIN
from perflab.operators.products.tile import COLUMNS, LANES, Rows, multiply_add
from perflab.simd import advance, convert, lanes, load, local, pointer, prefetch, splat, store, unrolled
from perflab.simd.inlining import inline, separate

SWATH = COLUMNS  # of every stream at a time, which fills the registers as a tile does
STREAMS = 6  # of B, rounded up to whole words; CPUs prefetch only about ten
SWATHS = STREAMS * SWATH
MOST_FACTORS = (THIN + 1) * STREAMS


@inline
def _streams(b: Any) -> int:
    return words_for(b, STREAMS) * values_in_word(b)


@inline
def _add_scaled_swath(factors: Any, rows: int, b: Any, how: Operand, depth: int, count: int, sums: Any) -> None:
    """Each stream has a load of its own. CPUs prefetch by following the stride of each load."""
    from_b, words, group = local(sums[0], SWATHS), words_for(b, STREAMS), values_in_word(b)
    if rows > 1:  # with more to multiply, too few loads are under way at once
        ahead = pointer(b, AHEAD * lanes(b))
        for p in unrolled(_streams(b)):
            for place in unrolled(0, SWATH, lanes(b)):
                prefetch(ahead, place)
            ahead = advance(ahead, how.depth_step if p + 1 < depth else 0)
    for word in unrolled(words):
        store(from_b, word * SWATH, splat(convert(0, sums), SWATH))
        if word * group < depth:
            words_across(b, how, count, depth - word * group, pointer(from_b, word * SWATH))
        b = advance(b, group * how.depth_step)
    for _ in range(rows):
        for j in unrolled(0, SWATH, LANES):
            total = load(sums, j, LANES)
            for word in unrolled(words):
                total = multiply_add(total, splat(factors[word], LANES), load(from_b, word * SWATH + j, LANES))
            store(sums, j, total)
        factors, sums = advance(factors, words), advance(sums, PITCH)


@separate
def add_scaled_rows(a: Rows, rows: int, b: Any, how: Operand, k: int, width: int, sums: Any) -> None:
    """A turn adds rows that lie far apart, and the next takes the row after each. So B is a few long streams."""
    factors, streams, values = local(sums[0], MOST_FACTORS), _streams(b), as_values_of_a(a.start, b)
    turns = (k + streams - 1) // streams
    far_apart, (least, longer) = Operand(1, turns * how.depth_step, how.shift, how.zero), divmod(k, turns)
    for turn in range(turns):
        depth, start = least + (turn < longer), pointer(b, turn * how.depth_step)
        for i in range(rows):
            for p in range(streams):
                value = values[i * a.step * values_in_word(b) + turn + p * turns] if p < depth else convert(0, values)
                as_values_of_a(factors, b)[i * streams + p] = value
        whole = width - width % SWATH if depth == streams else 0
        for j in range(0, whole, SWATH):
            if rows == 1:  # without a loop or prefetching
                _add_scaled_swath(factors, 1, pointer(start, j), far_apart, streams, SWATH, pointer(sums, j))
            else:
                _add_scaled_swath(factors, rows, pointer(start, j), far_apart, streams, SWATH, pointer(sums, j))
        for j in range(whole, width, SWATH):
            _add_scaled_swath(
                factors, rows, pointer(start, j), far_apart, depth, min(SWATH, width - j), pointer(sums, j)
            )
