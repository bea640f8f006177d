"""Loads and stores. None checks bounds or needs alignment, unless it says so.

A place is a contiguous array or a pointer, and an offset in elements; or any array and a tuple of indices, from
which the lanes then lie side by side in memory. Negative indices do not count from the end.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError

from perflab.simd.target import AVX512, REGISTER_BYTES, X86
from perflab.simd.vector import (
    I1,
    I8,
    I32,
    I64,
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
    primitive,
    shaped,
    suffix,
    vector_of,
)

VOID = ir.VoidType()


def _index_type(base: Type, index: Type) -> Type:
    if isinstance(base, types.Array) and isinstance(index, types.BaseTuple) and len(index) == base.ndim:
        return types.UniTuple(types.intp, base.ndim)
    if isinstance(index, types.Integer) and (isinstance(base, types.CPointer) or getattr(base, "layout", "") == "C"):
        return types.intp
    raise TypingError(f"cannot address {base} by {index}: give a contiguous array and an offset, or every index")


def _storing(base: Type, index: Type, vector: Type) -> tuple[Type, Type, Type]:
    if not isinstance(vector, Vector) or vector.dtype != base.dtype or not getattr(base, "mutable", True):
        raise TypingError(f"cannot store {vector} in {base}")
    return base, _index_type(base, index), vector


def _locate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any, kind: ir.Type) -> ir.Value:
    """A pointer to `kind` at the place that the first two arguments name."""
    base, index = signature.args[:2]
    array = context.make_array(base)(context, builder, args[0]) if isinstance(base, types.Array) else None
    start = args[0] if array is None else array.data
    if array is None or index == types.intp:
        return builder.bitcast(builder.gep(start, [args[1]]), kind.as_pointer())
    start = builder.bitcast(start, I8.as_pointer())
    for position, stride in zip(
        *(cgutils.unpack_tuple(builder, each) for each in (args[1], array.strides)), strict=True
    ):
        start = builder.gep(start, [builder.mul(position, stride)])
    return builder.bitcast(start, kind.as_pointer())


def _on_stack(builder: ir.IRBuilder, kind: ir.Type) -> ir.Value:
    with builder.goto_entry_block():
        slot = builder.alloca(kind)
    slot.align = REGISTER_BYTES
    return slot


def _copy_some(builder: ir.IRBuilder, target: Any, source: Any, count: ir.Value, vector: ir.VectorType) -> None:
    """Copy fewer lanes than a vector has, with one fixed-size move for each set bit of `count`."""
    count = call(builder, "llvm.smax.i64", I64, [count, I64(0)])
    size = vector.count
    while size := size // 2:
        piece = ir.VectorType(vector.element, size)
        with builder.if_then(builder.icmp_signed("!=", builder.and_(count, I64(size)), I64(0))):
            done = builder.and_(count, I64(-2 * size))
            to, of = (
                builder.gep(builder.bitcast(end, vector.element.as_pointer()), [done]) for end in (target, source)
            )
            moved = builder.load(builder.bitcast(of, piece.as_pointer()), align=1)
            builder.store(moved, builder.bitcast(to, piece.as_pointer()), align=1)


@primitive
def pointer(typing: Any, base: Type, index: Type) -> Typed:
    """A pointer to a place; `p[i]` reads or writes one number. It does not keep an array alive."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return _locate(context, builder, signature, args, context.get_data_type(base.dtype))

    return types.CPointer(base.dtype)(base, _index_type(base, index)), generate


@primitive
def advance(typing: Any, base: Type, index: Type) -> Typed:
    """Like `pointer`, but always one addition, made here.

    Of pointers that it can follow, LLVM keeps a copy for each use in each loop around it, and runs out of registers.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        place = _locate(context, builder, signature, args, context.get_data_type(base.dtype))
        hidden = builder.asm(ir.FunctionType(place.type, [place.type]), "", "=r,0", [place], side_effect=False)
        hidden.attributes.add("readnone")
        hidden.attributes.add("nounwind")
        return hidden

    return types.CPointer(base.dtype)(base, _index_type(base, index)), generate


@primitive
def address(typing: Any, base: Type, index: Type) -> Typed:
    """The address of a place, as a number."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.ptrtoint(_locate(context, builder, signature, args, I8), I64)

    return types.intp(base, _index_type(base, index)), generate


@primitive
def local(typing: Any, like: Type, count: ConstantType) -> Typed:
    """A pointer to `count` unset values of the type of `like`, which last until the function returns.

    They are on the stack, so keep them to a few KiB; if every index is a constant, they stay in registers.
    """
    item = like.instance_type if isinstance(like, types.NumberClass) else types.unliteral(like)
    size = constant(count, "the count")

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        kind = context.get_data_type(item)
        return builder.bitcast(_on_stack(builder, ir.ArrayType(kind, size)), kind.as_pointer())

    return types.CPointer(item)(like, count), generate


@primitive
def load(typing: Any, base: Type, index: Type, lanes: ConstantType) -> Typed:
    """The `lanes` numbers that start at a place."""
    result = vector_of(base.dtype, lanes)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.load(_locate(context, builder, signature, args, context.get_value_type(result)), align=1)

    return result(base, _index_type(base, index), lanes), generate


@primitive
def load_first(
    typing: Any, base: Type, index: Type, count: Type, lanes: ConstantType, fill: Type = types.none
) -> Typed:
    """Like `load`, but only the first `count` lanes are read; the rest are `fill`, or zero. Any `count` is allowed."""
    result = vector_of(base.dtype, lanes)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        kind = context.get_value_type(result)
        source = _locate(context, builder, signature, args, kind)
        rest = filling(builder, kind, signature.args[4], args[4])
        if AVX512:
            mask = first_lanes(builder, args[2], kind.count)
            return call(builder, f"llvm.masked.load.{suffix(kind)}.p0", kind, [source, I32(1), mask, rest])
        value, staged = _on_stack(builder, kind), _on_stack(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", args[2], I64(kind.count)), likely=True) as (whole, ragged):
            with whole:
                builder.store(builder.load(source, align=1), value, align=1)
            with ragged:
                builder.store(rest, staged, align=1)
                _copy_some(builder, staged, source, args[2], kind)
                builder.store(builder.load(staged, align=1), value, align=1)
        return builder.load(value, align=1)

    return result(base, _index_type(base, index), types.intp, lanes, fill_type(result, fill)), generate


class _Pointers(ir.Instruction):
    """`getelementptr` with a vector of offsets, which llvmlite cannot spell."""

    def __init__(self, builder: ir.IRBuilder, start: ir.Value, offsets: ir.Value) -> None:
        super().__init__(builder.block, shaped(start.type, offsets), "getelementptr", [start, offsets])
        builder._insert(self)

    def descr(self, text: list[str]) -> None:
        operands = ", ".join(f"{each.type} {each.get_reference()}" for each in self.operands)
        text.append(f"getelementptr {self.operands[0].type.pointee}, {operands}\n")


@primitive
def gather(typing: Any, base: Type, index: Type, offsets: Type) -> Typed:
    """Lane i is the number that lies `offsets[i]` elements after a place, or before it if that is negative."""
    if not isinstance(offsets, Vector) or not isinstance(offsets.dtype, types.Integer):
        raise TypingError(f"`gather` needs a vector of integer offsets, not {offsets}")
    result = Vector(base.dtype, offsets.lanes)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        kind = context.get_value_type(result)
        signed = args[2] if offsets.dtype.signed else builder.zext(args[2], shaped(I64, args[2]))
        places = _Pointers(builder, _locate(context, builder, signature, args, kind.element), signed)
        every_lane = filled(shaped(I1, signed), 1)
        name = f"llvm.masked.gather.{suffix(kind)}.v{kind.count}p0"
        return call(builder, name, kind, [places, I32(1), every_lane, kind(None)])

    return result(base, _index_type(base, index), offsets), generate


@primitive
def store(typing: Any, base: Type, index: Type, vector: Type) -> Typed:
    """Write every lane, starting at a place."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        builder.store(args[2], _locate(context, builder, signature, args, args[2].type), align=1)

    return types.none(*_storing(base, index, vector)), generate


@primitive
def store_first(typing: Any, base: Type, index: Type, count: Type, vector: Type) -> Typed:
    """Write the first `count` lanes and touch nothing else. Any `count` is allowed."""
    base, index, vector = _storing(base, index, vector)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        count, value = args[2:]
        target = _locate(context, builder, signature, args, value.type)
        if AVX512:
            mask = first_lanes(builder, count, vector.lanes)
            call(builder, f"llvm.masked.store.{suffix(value.type)}.p0", VOID, [value, target, I32(1), mask])
            return
        staged = _on_stack(builder, value.type)
        with builder.if_else(builder.icmp_signed(">=", count, I64(vector.lanes)), likely=True) as (whole, ragged):
            with whole:
                builder.store(value, target, align=1)
            with ragged:
                builder.store(value, staged, align=1)
                _copy_some(builder, target, staged, count, value.type)

    return types.none(base, index, types.intp, vector), generate


@primitive
def stream(typing: Any, base: Type, index: Type, vector: Type) -> Typed:
    """Like `store`, but past the caches where the place is aligned to a register. Call `fence` after the last."""
    signature = types.none(*_storing(base, index, vector))
    alignment = min(REGISTER_BYTES, vector.lanes * vector.dtype.bitwidth // 8)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        target = _locate(context, builder, signature, args, args[2].type)
        excess = builder.and_(builder.ptrtoint(target, I64), I64(alignment - 1))
        with builder.if_else(builder.icmp_signed("==", excess, I64(0)), likely=True) as (aligned, unaligned):
            with aligned:
                write = builder.store(args[2], target, align=alignment)
                write.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
                # Without something that LLVM cannot move, it merges the two branches into one ordinary store.
                call(builder, "llvm.sideeffect", VOID, [])
            with unaligned:
                builder.store(args[2], target, align=1)

    return signature, generate


@primitive
def fence(typing: Any) -> Typed:
    """Make what `stream` wrote visible to other threads before any later store."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        if X86:
            call(builder, "llvm.x86.sse.sfence", VOID, [])
        else:
            builder.fence("release")

    return types.none(), generate


@primitive
def prefetch(typing: Any, base: Type, index: Type) -> Typed:
    """Ask for a place to be brought into L1. It changes no value and never faults, whatever the address."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        to_read, into_l1, as_data = I32(0), I32(3), I32(1)
        call(
            builder,
            "llvm.prefetch.p0",
            VOID,
            [_locate(context, builder, signature, args, I8), to_read, into_l1, as_data],
        )

    return types.none(base, _index_type(base, index)), generate
