"""Primitives that move or combine numbers across lanes."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import lower_builtin, type_callable

from perflab.simd.lanewise import larger, smaller
from perflab.simd.target import ARM, ARM_BYTE_DOT, FEATURES, REGISTER_BYTES, X86, X86_BYTE_DOT
from perflab.simd.vector import (
    I32,
    ConstantType,
    Type,
    Typed,
    Vector,
    call,
    constant,
    fill_type,
    filled,
    filling,
    first_lanes,
    is_float,
    primitive,
    shaped,
    shuffle,
    suffix,
)


def _reduction(vector: Type, combine: Callable[..., ir.Value]) -> Typed:
    """Combine the upper half of the lanes with the lower until one is left."""
    if not isinstance(vector, Vector):
        raise TypingError(f"expected a vector, not {vector}")

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        value = args[0]
        while half := value.type.count // 2:
            lower, upper = shuffle(builder, value, range(half)), shuffle(builder, value, range(half, 2 * half))
            value = combine(builder, vector.dtype, lower, upper)
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), generate


@primitive
def sum_lanes(typing: Any, vector: Vector) -> Typed:
    """The sum of the lanes, in their own type: the upper half is added to the lower until one is left."""
    return _reduction(vector, lambda builder, dtype, x, y: (builder.fadd if is_float(x) else builder.add)(x, y))


@primitive
def max_lanes(typing: Any, vector: Vector) -> Typed:
    """The largest lane; NaN if any is NaN. Of 0.0 and -0.0, either. Of a mask, whether any lane is true."""
    return _reduction(vector, larger)


@primitive
def min_lanes(typing: Any, vector: Vector) -> Typed:
    """The smallest lane; NaN if any is NaN. Of 0.0 and -0.0, either. Of a mask, whether every lane is true."""
    return _reduction(vector, smaller)


@type_callable(operator.getitem)
def _type_lane(typing: Any) -> Callable[[Type, Type], Type | None]:
    return lambda vector, lane: vector.dtype if isinstance(vector, Vector) and isinstance(lane, types.Integer) else None


@lower_builtin(operator.getitem, Vector, types.Integer)
def _lane(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
    """`vector[i]` is lane `i % lanes`, so -1 is the last."""
    vector, index = signature.args
    lane = context.cast(builder, args[1], index, types.intp)
    return builder.extract_element(args[0], builder.and_(lane, lane.type(vector.lanes - 1)))


@primitive
def keep_first(typing: Any, vector: Vector, count: Type, fill: Type = types.none) -> Typed:
    """The first `count` lanes, and `fill`, or zero, in the rest."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        rest = filling(builder, args[0].type, signature.args[2], args[2])
        return builder.select(first_lanes(builder, args[1], vector.lanes), args[0], rest)

    return vector(vector, types.intp, fill_type(vector, fill)), generate


# x86's one-register permutations, by the bits of a lane and of the register, with the feature that each needs.
_X86_PERMUTES = {
    (64, 512): ("avx512f", "llvm.x86.avx512.permvar.di.512"),
    (32, 512): ("avx512f", "llvm.x86.avx512.permvar.si.512"),
    (32, 256): ("avx2", "llvm.x86.avx2.permd"),
    (8, 512): ("avx512vbmi", "llvm.x86.avx512.permvar.qi.512"),
}
# These move bytes only within each 128 bits.
_X86_BYTE_SHUFFLES = {
    128: ("ssse3", "llvm.x86.ssse3.pshuf.b.128"),
    256: ("avx2", "llvm.x86.avx2.pshuf.b"),
    512: ("avx512bw", "llvm.x86.avx512.pshuf.b.512"),
}


def _permute_bytes(builder: ir.IRBuilder, shuffler: str, vector: ir.Value, picks: ir.Value) -> ir.Value:
    """Pick from each 16 bytes in turn, copied into every 128 bits. The shuffle ignores a pick's bits 4 to 6."""
    size, result = vector.type.count, vector
    for first in range(0, size, 16):
        copies = shuffle(builder, vector, [first + lane % 16 for lane in range(size)])
        moved = call(builder, shuffler, picks.type, [copies, picks])
        result = builder.select(builder.icmp_unsigned(">=", picks, filled(picks.type, first)), moved, result)
    return result


def permuted(builder: ir.IRBuilder, vector: ir.Value, order: ir.Value) -> ir.Value:
    count, bits = order.type.count, order.type.element.width
    lane = vector.type.element
    as_wide = lane in (order.type.element, {32: ir.FloatType(), 64: ir.DoubleType()}.get(bits))
    feature, name = _X86_PERMUTES.get((bits, bits * count), ("", ""))
    byte_feature, shuffler = _X86_BYTE_SHUFFLES.get(bits * count, ("", ""))
    picks = builder.and_(order, filled(order.type, count - 1))
    if as_wide and feature in FEATURES:
        return builder.bitcast(
            call(builder, name, picks.type, [builder.bitcast(vector, picks.type), picks]), vector.type
        )
    if as_wide and bits == 8 and byte_feature in FEATURES:
        return _permute_bytes(builder, shuffler, vector, picks)
    if as_wide and (bits, count) == (64, 4) and "avx2" in FEATURES:  # which moves each lane as two halves
        halves = ir.VectorType(I32, 8)
        twice = shuffle(builder, builder.bitcast(builder.add(picks, picks), halves), [0, 0, 2, 2, 4, 4, 6, 6])
        moved = permuted(builder, builder.bitcast(vector, halves), builder.or_(twice, halves([0, 1] * 4)))
        return builder.bitcast(moved, vector.type)
    result = vector
    for place in map(I32, range(count)):
        picked = builder.extract_element(vector, builder.extract_element(picks, place))
        result = builder.insert_element(result, picked, place)
    return result


@primitive
def permute(typing: Any, vector: Vector, order: Vector) -> Typed:
    """Lane i is `vector[order[i] % lanes]`. Fast for one register and an order as wide as the lanes."""
    if not isinstance(order.dtype, types.Integer) or order.lanes != vector.lanes:
        raise TypingError(f"the order for {vector} must be {vector.lanes} integers, not {order}")
    return vector(vector, order), lambda context, builder, _, args: permuted(builder, *args)


def _native_dot(builder: ir.IRBuilder, pair: tuple[Type, Type], sums: Any, a: Any, b: Any) -> ir.Value | None:
    """At most one register's dot products by this CPU's own instruction, if it has one for the pair of types."""
    bits = sums.type.count * 32
    if pair == (types.uint8, types.int8) and X86_BYTE_DOT:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{bits}", sums.type, [sums, a, b])
    if pair == (types.int8, types.int8) and ARM_BYTE_DOT:
        return call(builder, f"llvm.aarch64.neon.sdot.{suffix(sums.type)}.{suffix(a.type)}", sums.type, [sums, a, b])
    if pair == (types.int16, types.int16) and X86:
        name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        return builder.add(sums, call(builder, f"llvm.x86.{name}", sums.type, [a, b]))
    return None


@primitive
def dot(typing: Any, sums: Vector, a: Vector, b: Vector) -> Typed:
    """Add to each int32 lane the products of the four 8-bit, two 16-bit or one 32-bit pairs that lie in its 32 bits.

    Products are exact and the sum wraps. Fastest on one register of `DOT_TYPES`.
    """
    group = a.lanes // sums.lanes
    narrow = all(isinstance(each.dtype, types.Integer) and each.dtype.bitwidth * group == 32 for each in (a, b))
    if sums.dtype != types.int32 or a.lanes != b.lanes or not narrow:
        raise TypingError(f"`dot` needs int32 sums and two integer vectors of as many bytes, not {sums}, {a}, {b}")

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        if 16 <= sums.lanes * 4 <= REGISTER_BYTES and (native := _native_dot(builder, (a.dtype, b.dtype), *args)):
            return native
        total, wide = args[0], shaped(I32, args[1])
        x, y = ((builder.sext if t.dtype.signed else builder.zext)(v, wide) for t, v in ((a, args[1]), (b, args[2])))
        products = builder.mul(x, y)
        for member in range(group):
            total = builder.add(total, shuffle(builder, products, range(member, a.lanes, group)))
        return total

    return sums(sums, a, b), generate


@primitive
def sum_fours(typing: Any, values: Vector) -> Typed:
    """The exact int32 sum of each four neighbouring 8-bit lanes. Fastest on one register."""
    if values.dtype.bitwidth != 8 or values.lanes < 4:
        raise TypingError(f"`sum_fours` needs at least four 8-bit lanes, not {values}")
    result, signed = Vector(types.int32, values.lanes // 4), values.dtype.signed

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        x, zero = args[0], context.get_value_type(result)(None)
        pairs, ones = ir.VectorType(ir.IntType(16), values.lanes // 2), filled(args[0].type, 1)
        unsigned_first = [ones, x] if signed else [x, ones]
        if values.lanes == REGISTER_BYTES and X86_BYTE_DOT:
            return _native_dot(builder, (types.uint8, types.int8), zero, *unsigned_first)
        if values.lanes == REGISTER_BYTES > 16:
            name = "avx2.pmadd.ub.sw" if REGISTER_BYTES == 32 else "avx512.pmaddubs.w.512"
            x = call(builder, f"llvm.x86.{name}", pairs, unsigned_first)
            return _native_dot(builder, (types.int16, types.int16), zero, x, filled(pairs, 1))
        for wider in (pairs, zero.type):
            if values.lanes == REGISTER_BYTES and ARM:
                name = f"llvm.aarch64.neon.{'s' if signed else 'u'}addlp.{suffix(wider)}.{suffix(x.type)}"
                x = call(builder, name, wider, [x])
            else:
                x, half = builder.bitcast(x, wider), filled(wider, wider.element.width // 2)
                down = builder.ashr if signed else builder.lshr
                x = builder.add(down(builder.shl(x, half), half), down(x, half))
        return x

    return result(values), generate


def _how_many(vectors: Type, count: Type) -> int:
    if not isinstance(vectors, types.CPointer) or not isinstance(vectors.dtype, Vector):
        raise TypingError(f"expected a pointer to vectors, not {vectors}")
    lanes = vectors.dtype.lanes
    number = lanes if count == types.none else constant(count, "the count")
    if number < 1 or lanes % number:
        raise TypingError(f"the count must be a power of two up to the {lanes} lanes, not {number}")
    return number


def _zipped(builder: ir.IRBuilder, rows: list[ir.Value], span: int) -> list[ir.Value]:
    """Transpose within each `span` of lanes: interleave each row with the one half way down, log2(n) times."""
    size, half = rows[0].type.count, len(rows) // 2
    lower = [lane - lane % span + lane % span // 2 + lane % 2 * size for lane in range(size)]
    orders = (lower, [lane + span // 2 for lane in lower])
    for _ in range(half.bit_length()):
        rows = [shuffle(builder, rows[row], order, rows[row + half]) for row in range(half) for order in orders]
    return rows


def _dealt(builder: ir.IRBuilder, rows: list[ir.Value], span: int) -> list[ir.Value]:
    """Transpose a square of whole spans: part the even spans from the odd, log2(n) times."""
    even = [lane for lane in range(2 * rows[0].type.count) if not lane & span]
    orders, pairs = (even, [lane + span for lane in even]), range(0, len(rows), 2)
    for _ in range(len(rows).bit_length() - 1):
        rows = [shuffle(builder, rows[row], order, rows[row + 1]) for order in orders for row in pairs]
    return rows


def _turned_square(builder: ir.IRBuilder, rows: list[ir.Value], span: int) -> list[ir.Value]:
    """Shuffles that stay within 128 bits, or move all 128 together, are a quarter quicker than arbitrary ones."""
    bands = [_zipped(builder, rows[top : top + span], span) for top in range(0, len(rows), span)]
    columns = [_dealt(builder, list(alike), span) for alike in zip(*bands, strict=True)]
    return [row for band in zip(*columns, strict=True) for row in band]


@primitive
def transpose(typing: Any, vectors: Type, count: ConstantType = types.none) -> Typed:
    """Transpose in place `count` vectors from `local`: first comes lane 0 of each, then lane 1 of each, and so on.

    By default they are a square: as many as each has lanes.
    """
    number = _how_many(vectors, count)
    size, in_128_bits = vectors.dtype.lanes, 128 // vectors.dtype.dtype.bitwidth

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        places = [builder.gep(args[0], [I32(row)]) for row in range(number)]
        rows = [builder.load(place) for place in places]
        rows = (
            _turned_square(builder, rows, in_128_bits) if number == size > in_128_bits else _zipped(builder, rows, size)
        )
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place)

    return types.none(vectors, count), generate


def _lower_halves(size: int, half: int, block: int) -> list[int]:
    """Of two vectors, the lanes with that bit clear. The two take turns by `block`, as cheap shuffles do."""
    lanes = (lane for lane in range(2 * size) if not lane & half)
    return sorted(lanes, key=lambda lane: lane % size // block)


@primitive
def sum_each(typing: Any, vectors: Type, count: ConstantType = types.none) -> Typed:
    """Lane i is `sum_lanes(vectors[i])`, at a fraction of the cost. `count` is as for `transpose`."""
    number = _how_many(vectors, count)
    size, in_128_bits = vectors.dtype.lanes, 128 // vectors.dtype.dtype.bitwidth

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        rows = [builder.load(builder.gep(args[0], [I32(row)])) for row in range(number)]
        owners, half = [[row] * size for row in range(number)], size  # whose sum each lane is part of
        add = builder.fadd if is_float(rows[0]) else builder.add
        while half := half // 2:
            lower = _lower_halves(size, half, size if half >= in_128_bits else in_128_bits)
            upper = [lane + half for lane in lower]
            pairs = [(row, min(row + 1, len(rows) - 1)) for row in range(0, len(rows), 2)]
            rows = [add(*(shuffle(builder, rows[a], part, rows[b]) for part in (lower, upper))) for a, b in pairs]
            owners = [[(owners[a] + owners[b])[lane] for lane in lower] for a, b in pairs]
        return shuffle(builder, rows[0], map(owners[0].index, range(number)))

    return Vector(vectors.dtype.dtype, number)(vectors, count), generate
