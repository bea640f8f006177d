"""Copy operands into the order, and the words, in which the micro-kernel reads them.

A *line* is a row of A or a column of B. A panel holds a few lines word by word, so that B is read in one sweep:

    B, k x n                 a panel of its first 4 columns, with 2 values to a word
    a0 b0 c0 d0 e0 ...
    a1 b1 c1 d1 e1           [a0 a1] [b0 b1] [c0 c1] [d0 d1]  [a2 a3] [b2 b3] [c2 c3] [d2 d3]  ...
    a2 b2 c2 d2 e2
    a3 b3 c3 d3 e3           Past the last k it holds zeros.

8-bit values are shifted into the range of the CPU's dot product. What remains of the zero points is put right
afterwards, from each line's sum:  sum((a - za) * (b - zb)) = sum(a * b) - zb * sum(a) - za * sum(b) + k * za * zb.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from perflab.operators.formats import is_quantised, widen
from perflab.operators.products.tile import A_LANE, B_LANE, COLUMNS, LANES
from perflab.simd import (
    advance,
    bitcast,
    convert,
    keep_first,
    lanes,
    load,
    load_first,
    local,
    pointer,
    splat,
    store,
    sum_each,
    sum_fours,
    transpose,
    unrolled,
)
from perflab.simd.inlining import by_type, inline, separate

GROUP = 4 // np.dtype(A_LANE).itemsize  # 8-bit values to a word
GROUP_LANES = GROUP * LANES
SUMS_AT_ONCE = 4  # the fewest lanes that any vector has


class Operand(NamedTuple):
    """How a matrix lies in memory, in elements. One of the two steps is 1."""

    line_step: int
    depth_step: int
    shift: np.int32  # subtracted from each value as it is packed
    zero: np.int32  # what is left of the zero point after that


def operand(lines: np.ndarray, zero_point: int, lane: type) -> Operand:
    """Describe a matrix given as lines x depth, whose 8-bit values are to become `lane`."""
    line_step, depth_step = (stride // lines.itemsize for stride in lines.strides)
    if lines.shape[1] <= 1 and line_step != 1:  # the stride of an axis of one is arbitrary
        depth_step = 1
    elif len(lines) == 1 and depth_step != 1:
        line_step = 1
    shift = zero_point if GROUP < 4 or lines.dtype.kind == "f" else np.iinfo(lines.dtype).min - np.iinfo(lane).min
    return Operand(line_step, depth_step, np.int32(shift), np.int32(zero_point - shift))


@by_type
def as_words(memory: Any, x: Any) -> Any:
    kind = np.int32 if is_quantised(x) else np.float32
    return lambda memory, x: bitcast(memory, kind)


@by_type
def as_values_of_a(memory: Any, x: Any) -> Any:
    kind = A_LANE if is_quantised(x) else np.float32
    return lambda memory, x: bitcast(memory, kind)


@by_type
def values_in_word(x: Any) -> Any:
    count = GROUP if is_quantised(x) else 1
    return lambda x: count


@inline
def words_for(x: Any, depth: int) -> int:
    return (depth + values_in_word(x) - 1) // values_in_word(x)


@inline
def _integers_along(x: Any, how: Operand, depth: int) -> Any:
    values = convert(load_first(x, 0, depth, GROUP_LANES), B_LANE) - how.shift
    return bitcast(keep_first(values, depth), np.int32)


@by_type
def words_along(x: Any, how: Any, depth: Any) -> Any:
    """A vector of one line's next words, of which `depth` values exist."""
    if is_quantised(x):
        return lambda x, how, depth: _integers_along(x, how, depth)
    return lambda x, how, depth: widen(load_first(x, 0, depth, LANES))


@inline
def _integers_across(x: Any, how: Operand, lines: int, depth: int, words: Any) -> None:
    rows = local(splat(B_LANE(0), GROUP_LANES), GROUP)
    for line in range(0, lines, GROUP_LANES):
        for member in range(GROUP):
            # Even a load of no lanes is slow if its page is not mapped.
            row = pointer(x, min(member, depth - 1) * how.depth_step + line)
            rows[member] = bitcast(_integers_along(row, how, lines - line if member < depth else 0), B_LANE)
        transpose(rows, GROUP)
        for each in range(GROUP):
            if line + each * LANES < lines:
                store(words, line + each * LANES, bitcast(rows[each], np.int32))


def _floats_across(x: Any, how: Any, lines: Any, depth: Any, words: Any) -> None:
    for line in range(0, lines, LANES):
        store(words, line, words_along(pointer(x, line), how, lines - line))


@by_type
def words_across(x: Any, how: Any, lines: Any, depth: Any, words: Any) -> Any:
    """Write the next word of each of `lines` lines, which have `depth` values left."""
    return _integers_across.py_func if is_quantised(x) else _floats_across


@inline
def _load_square(square: Any, x: Any, how: Operand, last: int, depth: int) -> None:
    for line in unrolled(LANES):
        square[line] = words_along(x, how, depth)
        x = advance(x, how.line_step if line < last else 0)


@separate
def pack_panel(x: Any, how: Operand, lines: int, depth: int, panel: Any, width: int) -> None:
    """Fill a panel of `width` words to a row from the `lines` x `depth` values at `x`."""
    group, words = values_in_word(x), words_for(x, depth)
    if how.depth_step != 1:
        whole, step = depth // group if lines == width == COLUMNS else 0, group * how.depth_step
        for word in range(whole):  # the usual panel, with every count a constant
            words_across(pointer(x, word * step), how, COLUMNS, group, pointer(panel, word * COLUMNS))
        for word in range(whole, words):
            words_across(pointer(x, word * step), how, lines, depth - word * group, pointer(panel, word * width))
        return
    # Lines that lie along k are turned, a square of words at a time.
    square = local(splat(convert(0, panel), LANES), LANES)
    for line in range(0, lines, LANES):
        for first in range(0, words, LANES):
            corner, last = pointer(x, line * how.line_step + first * group), lines - 1 - line
            if last >= LANES - 1 and (first + LANES) * group <= depth:
                _load_square(square, corner, how, LANES - 1, LANES * group)
            else:
                _load_square(square, corner, how, last, depth - first * group)
            transpose(square)
            row = pointer(panel, first * width + line)
            for each in unrolled(LANES):
                if each < words - first:
                    store(row, 0, square[each])
                    row = advance(row, width)


@by_type
def word_sums(words: Any, lane: Any) -> Any:
    """The sum of the four values in each word. Nothing needs it for other kinds of word."""
    if words.dtype == types.int32 and GROUP == 4:
        return lambda words, lane: sum_fours(bitcast(words, lane))
    return lambda words, lane: words


@inline
def sum_panel(panel: Any, words: int, width: int, lane: Any, factor: Any, constant: Any, terms: Any) -> None:
    """`terms[line] = factor * the sum of that line + constant`."""
    for line in range(0, width, LANES):
        sums = splat(convert(0, panel), LANES)
        for word in range(words if factor else 0):
            sums += word_sums(load(panel, word * width + line, LANES), lane)
        store(terms, line, sums * factor + constant)


@inline
def _convert_run(x: Any, how: Operand, count: int, words: Any) -> None:
    step = values_in_word(x) * LANES
    whole = count // step
    for each in range(whole):
        store(words, each * LANES, words_along(pointer(x, each * step), how, step))
    if count % step:
        store(words, whole * LANES, words_along(pointer(x, whole * step), how, count % step))


@inline
def pack_rows(x: Any, how: Operand, rows: int, depth: int, strip: Any, pitch: int) -> None:
    """Convert rows of A that already lie along k, and put them `pitch` values apart."""
    if how.line_step == depth == pitch:  # short rows without gaps fill their vectors better as one
        rows, depth = 1, rows * depth
    for row in range(rows):
        _convert_run(pointer(x, row * how.line_step), how, depth, as_words(pointer(strip, row * pitch), x))


@inline
def sum_rows(strip: Any, rows: int, depth: int, pitch: int, factor: Any, terms: Any) -> None:
    """`terms[row] = factor * the sum of that row`. Adding across lanes is slow, so it is done for several at once."""
    sums, step = local(splat(convert(0, terms), LANES), SUMS_AT_ONCE), lanes(strip)
    for first in range(0, rows, SUMS_AT_ONCE):
        for row in range(SUMS_AT_ONCE):
            sums[row] = splat(convert(0, terms), LANES)
        for done in range(0, depth, step):
            for row in range(SUMS_AT_ONCE):
                values = load_first(strip, min(first + row, rows - 1) * pitch + done, depth - done, lanes(strip))
                sums[row] += word_sums(bitcast(values, terms), A_LANE)
        store(terms, first, sum_each(sums, SUMS_AT_ONCE) * factor)


@inline
def needs_sums(x: Any) -> bool:
    """Wider lanes have room to take off the whole zero point; 8-bit lanes have not."""
    return values_in_word(x) == 4
