"""Arithmetic on each lane by itself. A scalar operand stands for that value in every lane.

`+ - *` wrap around on integers and follow IEEE 754 on floats; `/` is for floats; `& | ^ << >>` are for integers,
with a shift below the lane's width. Comparisons give a mask for `where`, and with NaN only `!=` is true.
`-x` and `abs(x)` change only a float's sign bit, and wrap on integers, so the most negative one stays as it is.
`~` flips every bit of an integer, or every lane of a mask.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import lower_builtin, type_callable

from perflab.simd.target import X86
from perflab.simd.vector import (
    I1,
    Type,
    Typed,
    Vector,
    broadcast,
    call,
    is_float,
    lane_type,
    primitive,
    suffix,
    with_lanes,
)


def _common(*operands: Type) -> Type:
    """The one vector type among the operands, or the type of the first if all are scalars."""
    vectors = {each for each in operands if isinstance(each, Vector)}
    common = next(iter(vectors), types.unliteral(operands[0]))
    has_float = any(isinstance(each, types.Float) for each in operands)
    if len(vectors) > 1 or (has_float and not isinstance(lane_type(common), types.Float)):
        raise TypingError(f"cannot mix {' and '.join(map(str, operands))}; use simd.convert")
    return common


def _as(common: Type, context: Any, builder: ir.IRBuilder, kinds: Sequence[Type], values: Sequence[Any]) -> list[Any]:
    def lift(kind: Type, value: ir.Value) -> ir.Value:
        if isinstance(kind, Vector):
            return value
        scalar = context.cast(builder, value, kind, lane_type(common))
        return broadcast(builder, scalar, common.lanes) if isinstance(common, Vector) else scalar

    return [lift(kind, value) for kind, value in zip(kinds, values, strict=True)]


def _lanewise(emit: Callable[..., ir.Value], *operands: Type) -> Typed:
    common = _common(*operands)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return emit(builder, lane_type(common), *_as(common, context, builder, signature.args, args))

    return common(*map(types.unliteral, operands)), generate


def _compare(builder: ir.IRBuilder, dtype: Type, relation: str, x: ir.Value, y: ir.Value) -> ir.Value:
    if is_float(x):
        return (builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered)(relation, x, y)
    return (builder.icmp_signed if dtype in types.signed_domain else builder.icmp_unsigned)(relation, x, y)


def _extreme(relation: str, llvm_name: str) -> Callable[..., ir.Value]:
    def emit(builder: ir.IRBuilder, dtype: Type, x: ir.Value, y: ir.Value) -> ir.Value:
        if is_float(x) and not X86:
            return call(builder, f"llvm.{llvm_name}.{suffix(x.type)}", x.type, [x, y])
        # On x86 LLVM's own version also orders the two zeros, at twice the cost.
        best = builder.select(_compare(builder, dtype, relation, x, y), x, y)
        return builder.select(builder.fcmp_ordered("ord", x, x), best, x) if is_float(x) else best

    return emit


larger, smaller = _extreme(">", "maximum"), _extreme("<", "minimum")


@primitive
def maximum(typing: Any, x: Type, y: Type) -> Typed:
    """The larger; NaN if either is NaN. Of 0.0 and -0.0, either."""
    return _lanewise(larger, x, y)


@primitive
def minimum(typing: Any, x: Type, y: Type) -> Typed:
    """The smaller; NaN if either is NaN. Of 0.0 and -0.0, either."""
    return _lanewise(smaller, x, y)


@primitive
def fma(typing: Any, x: Type, y: Type, z: Type) -> Typed:
    """`x * y + z`. Floats are rounded once where the CPU can fuse the two steps, otherwise twice; integers wrap."""

    def emit(builder: ir.IRBuilder, dtype: Type, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
        if is_float(x):
            return call(builder, f"llvm.fmuladd.{suffix(x.type)}", x.type, [x, y, z])
        return builder.add(builder.mul(x, y), z)

    return _lanewise(emit, x, y, z)


@primitive
def where(typing: Any, mask: Type, x: Type, y: Type) -> Typed:
    """`x` in the lanes where the comparison `mask` is true, `y` in the others."""
    common = _common(x, y)
    if isinstance(mask, Vector) and not isinstance(common, Vector):
        common = Vector(common, mask.lanes)
    if mask != with_lanes(types.boolean, common):
        raise TypingError(f"`where` needs a comparison with as many lanes as {common}, not {mask}")

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.select(args[0], *_as(common, context, builder, signature.args[1:], args[1:]))

    return common(mask, types.unliteral(x), types.unliteral(y)), generate


def _define(function: Any, on_floats: str = "", on_integers: str = "", relation: str = "") -> None:
    """Give vectors a Python operator, by the names of LLVM's instructions or by a relation."""

    def instruction(dtype: Type) -> str:
        name = on_floats if isinstance(dtype, types.Float) else on_integers
        return "lshr" if name == "ashr" and not dtype.signed else name

    def result_type(x: Type, y: Type) -> Type | None:
        numbers = all(isinstance(each, Vector | types.Integer | types.Float) for each in (x, y))
        if not numbers or not isinstance(common := _common(x, y) if Vector in (type(x), type(y)) else x, Vector):
            return None
        return with_lanes(types.boolean, common) if relation else common if instruction(common.dtype) else None

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        common = _common(*signature.args)
        x, y = _as(common, context, builder, signature.args, args)
        if relation:
            return _compare(builder, common.dtype, relation, x, y)
        return getattr(builder, instruction(common.dtype))(x, y)

    type_callable(function)(lambda typing: result_type)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(generate)


for _name, _on_floats, _on_integers in (
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("and", "", "and_"),
    ("or", "", "or_"),
    ("xor", "", "xor"),
    ("lshift", "", "shl"),
    ("rshift", "", "ashr"),
):
    _define(getattr(operator, f"__{_name}__"), _on_floats, _on_integers)
    _define(getattr(operator, f"__i{_name}__"), _on_floats, _on_integers)
for _name, _relation in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
    _define(getattr(operator, _name), relation=_relation)


def _define_unary(function: Any, lane_kinds: tuple[type, ...], emit: Callable[..., ir.Value]) -> None:
    def result_type(x: Type) -> Type | None:
        return x if isinstance(x, Vector) and isinstance(x.dtype, lane_kinds) else None

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return emit(builder, signature.return_type.dtype, args[0])

    type_callable(function)(lambda typing: result_type)
    lower_builtin(function, Vector)(generate)


def _negative(builder: ir.IRBuilder, dtype: Type, x: ir.Value) -> ir.Value:
    return builder.fneg(x) if is_float(x) else builder.sub(x.type(None), x)


def _absolute(builder: ir.IRBuilder, dtype: Type, x: ir.Value) -> ir.Value:
    if is_float(x):
        return call(builder, f"llvm.fabs.{suffix(x.type)}", x.type, [x])
    poison_on_wrap = I1(0)
    return call(builder, f"llvm.abs.{suffix(x.type)}", x.type, [x, poison_on_wrap]) if dtype.signed else x


_define_unary(operator.neg, (types.Integer, types.Float), _negative)
_define_unary(abs, (types.Integer, types.Float), _absolute)
_define_unary(operator.invert, (types.Integer, types.Boolean), lambda builder, dtype, x: builder.not_(x))
