"""Run the parts of a kernel on Numba's thread pool, with no second compilation as `prange` would need."""

from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError

from perflab.simd.inlining import inline
from perflab.simd.vector import I8, I64, Type, Typed, primitive

BYTES = I8.as_pointer()
# Numba's pools call task(char **args, intp *sizes, intp *steps, void *data), as NumPy calls a ufunc's loop.
TASK = ir.FunctionType(ir.VoidType(), [BYTES.as_pointer(), I64.as_pointer(), I64.as_pointer(), BYTES])
POOL = ir.FunctionType(ir.VoidType(), [TASK.as_pointer(), *TASK.args, I64, I64, I64])


class Team(NamedTuple):
    size: int
    pool: int  # the address of the pool's entry; passed at run time, so that one thread never starts the pool


def team(threads: int) -> Team:
    """So many threads for `spread`, or as many as Numba has."""
    size = min(threads, numba.get_num_threads()) if threads > 1 else 1
    return Team(size, llvm.address_of_symbol("numba_parallel_for") if size > 1 else 0)


@inline
def share(total: int, unit: int, part: int, parts: int) -> tuple[int, int]:
    """The start and stop of one part of `range(total)`, cut at multiples of `unit`."""
    if parts == 1:
        return 0, total
    units = (total + unit - 1) // unit
    return min(total, units * part // parts * unit), min(total, units * (part + 1) // parts * unit)


@primitive
def spread(typing: Any, kernel: Type, crew: Type, arguments: Type) -> Typed:
    """Call the helper `kernel(*arguments, part, parts)` for every part at once, and wait for them."""
    if isinstance(kernel, types.Dispatcher):
        raise TypingError("`spread` takes a function marked `@simd.inline`, which cannot raise, not `@njit`")
    called = typing.resolve_function_type(kernel, (*arguments, types.intp, types.intp), {})
    frame_type = types.Tuple([arguments, types.intp])

    def run_part(context: Any, builder: ir.IRBuilder, values: Any, part: ir.Value, parts: ir.Value) -> None:
        given = zip(cgutils.unpack_tuple(builder, values), arguments, called.args, strict=False)
        context.get_function(kernel, called)(builder, [*(context.cast(builder, *each) for each in given), part, parts])

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        size, pool = cgutils.unpack_tuple(builder, args[1])
        with builder.if_else(builder.icmp_signed("<=", size, I64(1))) as (alone, together):
            with alone:
                run_part(context, builder, args[2], I64(0), I64(1))
            with together:
                frame = cgutils.alloca_once_value(builder, context.make_tuple(builder, frame_type, [args[2], size]))
                task = ir.Function(builder.module, TASK, builder.module.get_unique_name("task"))
                task.linkage = "internal"
                inner = ir.IRBuilder(task.append_basic_block())
                values, parts = cgutils.unpack_tuple(inner, inner.load(inner.bitcast(task.args[3], frame.type)))
                # The pool advances one byte pointer by one for each part; here it starts at the frame.
                first = inner.sub(inner.ptrtoint(inner.load(task.args[0]), I64), inner.ptrtoint(task.args[3], I64))
                with cgutils.for_range(inner, inner.load(task.args[1])) as loop:
                    run_part(context, inner, values, inner.add(first, loop.index), parts)
                inner.ret_void()
                start = builder.bitcast(frame, BYTES)
                cells = [cgutils.alloca_once_value(builder, value) for value in (start, size, I64(1))]
                builder.call(builder.inttoptr(pool, POOL.as_pointer()), [task, *cells, start, I64(0), I64(1), size])

    return types.none(kernel, crew, arguments), generate
