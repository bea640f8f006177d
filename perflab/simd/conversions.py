"""From one number type to another, for vectors and scalars alike."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError

from perflab.simd.target import CONVERTS_HALF
from perflab.simd.vector import (
    I32,
    I64,
    Type,
    Typed,
    Vector,
    call,
    filled,
    lane_type,
    primitive,
    shaped,
    suffix,
    with_lanes,
)

F32, I16 = ir.FloatType(), ir.IntType(16)


@primitive
def convert(typing: Any, value: Type, dtype: Type) -> Typed:
    """Each lane as `dtype` (or as the dtype of an array).

    Integers wrap when narrowed; floats round to nearest. A float becomes an integer towards zero and saturates,
    and NaN becomes 0.
    """
    old, new = lane_type(value), lane_type(dtype)
    result = with_lanes(new, value)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        x, kind, wider = args[0], context.get_value_type(result), new.bitwidth > old.bitwidth
        if x.type == kind:
            return x
        if isinstance(old, types.Float) and isinstance(new, types.Float):
            return (builder.fpext if wider else builder.fptrunc)(x, kind)
        if isinstance(old, types.Float):
            return call(
                builder, f"llvm.fpto{'s' if new.signed else 'u'}i.sat.{suffix(kind)}.{suffix(x.type)}", kind, [x]
            )
        if isinstance(new, types.Float):
            return (builder.sitofp if old.signed else builder.uitofp)(x, kind)
        return ((builder.sext if old.signed else builder.zext) if wider else builder.trunc)(x, kind)

    return result(types.unliteral(value), dtype), generate


@primitive
def bitcast(typing: Any, value: Type, dtype: Type) -> Typed:
    """The same bits read as `dtype`. A vector's number of lanes changes to fit; a pointer keeps its address."""
    new = lane_type(dtype)
    if isinstance(value, types.CPointer):
        result: Type = types.CPointer(new)
    else:
        count, spare = divmod(getattr(value, "lanes", 1) * lane_type(value).bitwidth, new.bitwidth)
        if spare or (count > 1 and not isinstance(value, Vector)):
            raise TypingError(f"the bits of {value} do not make {new}")
        result = Vector(new, count) if isinstance(value, Vector) else new
    signature = result(types.unliteral(value), dtype)
    return signature, lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(result))


def _between(old: Type, new: Type, value: Type, emit: Callable[[ir.IRBuilder, ir.Value], ir.Value]) -> Typed:
    """Type a conversion from `old` to `new`. Scalars are cast to `old`, since Numba widens them as it computes."""
    if with_lanes(old, value) != value and not isinstance(types.unliteral(value), type(old)):
        raise TypingError(f"expected {old}, not {value}")
    return with_lanes(new, value)(with_lanes(old, value)), lambda context, builder, _, args: emit(builder, args[0])


@primitive
def round_to_int(typing: Any, value: Type) -> Typed:
    """To the nearest integer, halves to even: float32 to int32 for sizes up to 2**22, float64 to int64 up to 2**51.

    Clamp larger values and NaN first.
    """
    double = lane_type(value) == types.float64
    old, new, digits = (types.float64, types.int64, 52) if double else (types.float32, types.int32, 23)

    def emit(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        # Near 1.5 * 2**digits floats are one apart, so the addition rounds and the low bits are the answer.
        magic, whole = filled(x.type, 1.5 * 2**digits), shaped(ir.IntType(new.bitwidth), x)
        return builder.sub(builder.bitcast(builder.fadd(x, magic), whole), builder.bitcast(magic, whole))

    return _between(old, new, value, emit)


@primitive
def from_half(typing: Any, bits: Type) -> Typed:
    """The float32 that a float16, given as uint16, stands for. Exact; NaN stays NaN."""

    def emit(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        single, whole = shaped(F32, x), shaped(I32, x)
        if CONVERTS_HALF:
            return builder.fpext(builder.bitcast(x, shaped(ir.HalfType(), x)), single)
        number, wide = partial(filled, whole), builder.zext(x, whole)
        size = builder.and_(wide, number(0x7FFF))
        moved = builder.shl(size, number(13))
        normal = builder.add(moved, number((127 - 15) << 23))
        subnormal = builder.bitcast(builder.fmul(builder.sitofp(size, single), filled(single, 2.0**-24)), whole)
        result = builder.select(builder.icmp_signed("<", size, number(0x0400)), subnormal, normal)
        not_finite = builder.icmp_signed(">=", size, number(0x7C00))
        result = builder.select(not_finite, builder.or_(moved, number(0x7F800000)), result)
        return builder.bitcast(builder.or_(result, builder.shl(builder.xor(wide, size), number(16))), single)

    return _between(types.uint16, types.float32, bits, emit)


def _round_to_odd(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """float64 to float32 towards zero, with the last bit set if that is inexact. Rounding it again adds no error."""
    nearest, whole = builder.fptrunc(x, shaped(F32, x)), shaped(I32, x)
    back = builder.fpext(nearest, x.type)
    inexact = builder.fcmp_ordered("!=", back, x)
    grew = builder.icmp_unsigned(">", *(builder.bitcast(each, shaped(I64, x)) for each in (back, x)))
    truncated = builder.sub(builder.bitcast(nearest, whole), builder.zext(builder.and_(inexact, grew), whole))
    return builder.bitcast(builder.or_(truncated, builder.zext(inexact, whole)), nearest.type)


@primitive
def to_half(typing: Any, value: Type) -> Typed:
    """A float to the bits of the nearest float16, halves to even. Too large becomes infinity; NaN stays NaN."""
    double = lane_type(value) == types.float64

    def emit(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        if double:
            x = _round_to_odd(builder, x)
        whole = shaped(I32, x)
        if CONVERTS_HALF:
            return builder.bitcast(builder.fptrunc(x, shaped(ir.HalfType(), x)), shaped(I16, x))
        number, wide = partial(filled, whole), builder.bitcast(x, whole)
        size = builder.and_(wide, number(0x7FFFFFFF))
        odd = builder.and_(builder.lshr(size, number(13)), number(1))
        normal = builder.lshr(builder.add(builder.add(size, odd), number(0xFFF - ((127 - 15) << 23))), number(13))
        # Just above 0.5, floats are 2**-24 apart, as subnormal halves are.
        shifted = builder.fadd(builder.bitcast(size, x.type), filled(x.type, 0.5))
        subnormal = builder.sub(builder.bitcast(shifted, whole), number(126 << 23))
        result = builder.select(builder.icmp_signed("<", size, number((127 - 14) << 23)), subnormal, normal)
        result = builder.select(builder.icmp_signed(">=", size, number((127 + 16) << 23)), number(0x7C00), result)
        result = builder.select(builder.icmp_signed(">", size, number(0x7F800000)), number(0x7E00), result)
        return builder.trunc(builder.or_(result, builder.lshr(builder.xor(wide, size), number(16))), shaped(I16, x))

    return _between(types.float64 if double else types.float32, types.uint16, value, emit)
