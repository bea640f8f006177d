"""A `range` for the loops of helpers. Numba's own divides to find its length and branches on each turn, and LLVM
cannot always clear that away: it doubled the instructions around the short loops of pooling.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

from perflab.simd.vector import I64, Type, Typed


class _Counter(types.SimpleIteratorType):
    pass


COUNTER, UNROLLED = _Counter("counter", types.intp), _Counter("unrolled counter", types.intp)


@register_model(_Counter)
class _CounterModel(models.StructModel):
    def __init__(self, manager: Any, counter: _Counter) -> None:
        fields = [("next", types.EphemeralPointer(types.intp)), ("stop", types.intp), ("step", types.intp)]
        super().__init__(manager, counter, fields)


def _typed(counter: _Counter, bounds: tuple[Type, ...]) -> Typed | None:
    if not 1 <= len(bounds) <= 3 or not all(isinstance(each, types.Integer) for each in bounds):
        return None

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        given = zip(cgutils.unpack_tuple(builder, args[0]), bounds, strict=True)
        numbers = [context.cast(builder, value, kind, types.intp) for value, kind in given]
        start, stop, step = (I64(0), *numbers, I64(1)) if len(numbers) == 1 else (*numbers, I64(1))[:3]
        return cgutils.pack_struct(builder, [cgutils.alloca_once_value(builder, start), stop, step])

    return counter(types.StarArgTuple.from_types(bounds)), generate


@intrinsic
def counting(typing: Any, *bounds: Type) -> Typed | None:
    return _typed(COUNTER, bounds)


@intrinsic
def unrolled(typing: Any, *bounds: Type) -> Typed | None:
    """A `range` whose loop LLVM writes out in full, however long its body. Once inlined, its bounds are constants."""
    return _typed(UNROLLED, bounds)


def is_unrolled(top_of_loop: ir.Block) -> bool:
    return getattr(top_of_loop, "counter", None) == UNROLLED


@lower_builtin("getiter", _Counter)
def _itself(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
    return args[0]


@lower_builtin("iternext", _Counter)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, builder: ir.IRBuilder, signature: Any, args: Any, result: Any) -> None:
    builder.block.counter = signature.args[0]
    slot, stop, step = (builder.extract_value(args[0], field) for field in range(3))
    value = builder.load(slot)
    upwards = builder.icmp_signed(">=", step, I64(0))
    result.set_valid(builder.select(upwards, *(builder.icmp_signed(way, value, stop) for way in "<>")))
    result.yield_(value)
    builder.store(builder.add(value, step, flags=["nsw"]), slot)
