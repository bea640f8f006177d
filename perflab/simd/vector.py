"""The vector type, and the few LLVM idioms that its primitives share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic, models, overload, register_model

from perflab.simd.target import REGISTER_BYTES

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
Type = Any  # a Numba type; which attributes it has depends on its kind
Constant = Annotated[int, "known at compile time, so it can be a number of lanes"]  # marks a helper's parameter
ConstantType = Annotated[Type, "of a value that is known at compile time"]  # marks a primitive's
# What a primitive returns when Numba asks about a call: its signature, and how to emit it.
Typed = tuple[Any, Callable[..., Any]]


def primitive(definition: Callable[..., Typed]) -> Any:
    """Kernels call the result with values; `definition` gets a typing context and those values' types."""
    return intrinsic(prefer_literal=True)(definition)


class Vector(types.Type):
    """`lanes` numbers of one dtype. LLVM spreads a long one over several registers."""

    def __init__(self, dtype: Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def lane_type(of: Type) -> Type:
    """The number type of a vector, array, pointer, scalar, or a name such as `np.float32`."""
    return types.unliteral(of.instance_type if isinstance(of, types.NumberClass) else getattr(of, "dtype", of))


def with_lanes(dtype: Type, like: Type) -> Type:
    return Vector(dtype, like.lanes) if isinstance(like, Vector) else dtype


def constant(value: Type, what: str) -> int:
    if not isinstance(value, types.IntegerLiteral):
        raise TypingError(f"{what} must be known at compile time: use numbers, globals and simd.lanes(x)")
    return value.literal_value


def vector_of(dtype: Type, lanes: Type) -> Vector:
    count = constant(lanes, "the number of lanes")
    if count < 1 or count & (count - 1):
        raise TypingError(f"the number of lanes must be a power of two, not {count}")
    return Vector(dtype, count)


def is_float(value: ir.Value) -> bool:
    return not isinstance(getattr(value.type, "element", value.type), ir.IntType)


def shaped(lane: ir.Type, like: ir.Value) -> ir.Type:
    return ir.VectorType(lane, like.type.count) if isinstance(like.type, ir.VectorType) else lane


def filled(kind: ir.Type, number: float) -> ir.Constant:
    return kind([kind.element(number)] * kind.count) if isinstance(kind, ir.VectorType) else kind(number)


def suffix(kind: ir.Type) -> str:
    """How LLVM spells a type in the name of an overloaded intrinsic."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def call(builder: ir.IRBuilder, name: str, returns: ir.Type, args: Sequence[ir.Value]) -> ir.Value:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def shuffle(builder: ir.IRBuilder, first: ir.Value, order: Iterable[int], second: ir.Value | None = None) -> ir.Value:
    picks = list(order)
    return builder.shuffle_vector(first, second or first, ir.VectorType(I32, len(picks))(picks))


def broadcast(builder: ir.IRBuilder, scalar: ir.Value, count: int) -> ir.Value:
    return shuffle(builder, builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0)), [0] * count)


def first_lanes(builder: ir.IRBuilder, count: ir.Value, total: int) -> ir.Value:
    """The mask of the first `count` lanes, for any `count`."""
    count = call(builder, "llvm.smax.i64", I64, [count, I64(0)])
    if total < 8 or total > 128:
        count = builder.trunc(call(builder, "llvm.smin.i64", I64, [count, I64(total)]), I32)
        return builder.icmp_signed("<", ir.VectorType(I32, total)(list(range(total))), broadcast(builder, count, total))
    # Built as a whole number, which leaves the vector units free.
    whole = ir.IntType(max(total, 64))
    some = builder.not_(builder.shl(whole(-1), builder.zext(count, whole)))
    bits = builder.select(builder.icmp_signed("<", count, I64(whole.width)), some, whole(-1))
    return builder.bitcast(builder.trunc(bits, ir.IntType(total)), ir.VectorType(I1, total))


def fill_type(vector: Vector, fill: Type) -> Type:
    """The type that a fill value is cast to, or none if it was left out."""
    if fill == types.none:
        return fill
    if not isinstance(fill, types.Integer | type(vector.dtype)):
        raise TypingError(f"cannot fill {vector} with {fill}")
    return vector.dtype


def filling(builder: ir.IRBuilder, kind: ir.VectorType, fill: Type, value: ir.Value) -> ir.Value:
    return kind(None) if fill == types.none else broadcast(builder, value, kind.count)


@primitive
def splat(typing: Any, value: Type, lanes: ConstantType) -> Typed:
    """A vector with `value` in every lane, of the type of `value`."""
    result = vector_of(types.unliteral(value), lanes)
    return result(result.dtype, lanes), lambda context, builder, _, args: broadcast(builder, args[0], result.lanes)


def lanes(of: Any, registers: Constant = 1) -> int:
    """How many numbers of a dtype (or an array's dtype) fill so many registers. In a kernel, a constant."""
    return registers * REGISTER_BYTES // np.dtype(of.dtype if isinstance(of, np.ndarray) else of).itemsize


@overload(lanes, prefer_literal=True)
def _lanes(of, registers=1):  # type: ignore[no-untyped-def]  # Numba compares annotations with the lambda's
    many = 1 if registers in (1, types.Omitted(1)) else constant(registers, "registers")
    count = many * REGISTER_BYTES * 8 // lane_type(of).bitwidth
    return lambda of, registers=1: count
