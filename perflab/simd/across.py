"""Primitives that move or combine numbers across lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError

from perflab.simd.target import ARM, ARM_BYTE_DOT, FEATURES, REGISTER_BYTES, X86, X86_BYTE_DOT
from perflab.simd.vector import (
    I32,
    Type,
    Typed,
    Vector,
    call,
    filled,
    first_lanes,
    is_float,
    primitive,
    shaped,
    shuffle,
    suffix,
)


@primitive
def sum_lanes(typing: Any, vector: Vector) -> Typed:
    """The sum of the lanes, in their own type: the upper half is added to the lower until one is left."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        value = args[0]
        while half := value.type.count // 2:
            add = builder.fadd if is_float(value) else builder.add
            value = add(shuffle(builder, value, range(half)), shuffle(builder, value, range(half, 2 * half)))
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), generate


@primitive
def keep_first(typing: Any, vector: Vector, count: Type) -> Typed:
    """The first `count` lanes, and zero in the rest."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return builder.select(first_lanes(builder, args[1], vector.lanes), args[0], args[0].type(None))

    return vector(vector, types.intp), generate


# x86's one-register permutations, by the bits of a lane and of the register, with the feature that each needs.
_X86_PERMUTES = {
    (32, 512): ("avx512f", "llvm.x86.avx512.permvar.si.512"),
    (32, 256): ("avx2", "llvm.x86.avx2.permd"),
    (8, 512): ("avx512vbmi", "llvm.x86.avx512.permvar.qi.512"),
    (8, 128): ("ssse3", "llvm.x86.ssse3.pshuf.b.128"),
}


@primitive
def permute(typing: Any, vector: Vector, order: Vector) -> Typed:
    """Lane i is `vector[order[i] % lanes]`. Fast for one register and an order as wide as the lanes."""
    if not isinstance(order.dtype, types.Integer) or order.lanes != vector.lanes:
        raise TypingError(f"the order for {vector} must be {vector.lanes} integers, not {order}")
    bits = vector.dtype.bitwidth
    feature, name = _X86_PERMUTES.get((bits, bits * vector.lanes), ("", ""))

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        result, picks = args[0], builder.and_(args[1], filled(args[1].type, vector.lanes - 1))
        if feature in FEATURES and order.dtype.bitwidth == bits:
            moved = call(builder, name, picks.type, [builder.bitcast(result, picks.type), picks])
            return builder.bitcast(moved, result.type)
        for lane in map(I32, range(vector.lanes)):
            picked = builder.extract_element(args[0], builder.extract_element(picks, lane))
            result = builder.insert_element(result, picked, lane)
        return result

    return vector(vector, order), generate


def _native_dot(builder: ir.IRBuilder, pair: tuple[Type, Type], sums: Any, a: Any, b: Any) -> ir.Value | None:
    """One register's dot products by this CPU's own instruction, if it has one for the pair of types."""
    bits = REGISTER_BYTES * 8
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
        if sums.lanes * 4 == REGISTER_BYTES and (native := _native_dot(builder, (a.dtype, b.dtype), *args)):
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


def _side(square: Type) -> int:
    if not isinstance(square, types.CPointer) or not isinstance(square.dtype, Vector):
        raise TypingError(f"expected a pointer to as many vectors as each has lanes, not {square}")
    return square.dtype.lanes


def _zipped(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[list[ir.Value]]:
    """Interleave each row with the one half way down. log2(n) such steps swap the bits of row and column."""
    size, half = rows[0].type.count, len(rows) // 2
    orders = [[start + lane // 2 + lane % 2 * size for lane in range(size)] for start in (0, size // 2)]
    return [[shuffle(builder, rows[row], order, rows[row + half]) for order in orders] for row in range(half)]


@primitive
def transpose(typing: Any, square: Type) -> Typed:
    """Transpose in place the n vectors of n lanes that `square`, from `local`, points to."""
    size = _side(square)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        places = [builder.gep(args[0], [I32(row)]) for row in range(size)]
        rows = [builder.load(place) for place in places]
        for _ in range(size.bit_length() - 1):
            rows = [row for pair in _zipped(builder, rows) for row in pair]
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place)

    return types.none(square), generate


@primitive
def sum_each(typing: Any, square: Type) -> Typed:
    """Lane i is `sum_lanes(square[i])`, for n vectors of n lanes, at a fraction of the cost."""
    size = _side(square)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        rows = [builder.load(builder.gep(args[0], [I32(row)])) for row in range(size)]
        add = builder.fadd if is_float(rows[0]) else builder.add
        while len(rows) > 1:
            rows = [add(*pair) for pair in _zipped(builder, rows)]
        return rows[0]

    return square.dtype(square), generate
