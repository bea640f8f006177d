"""Repeat a compiled function in native code, between two readings of the clock.

The loop calls through an address that LLVM cannot see behind, so it can neither hoist the work nor delete it.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from time import perf_counter_ns
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from perflab.simd.compiled import _DiskCache
from perflab.simd.vector import primitive

Repeat = Callable[[int], int]  # calls -> nanoseconds


@primitive
def _timed_calls(typing: Any, clock: Any, address: Any, returns: Any, arguments: Any, calls: Any) -> Any:
    result_type = returns.instance_type

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        python, convention = context.get_python_api(builder), context.call_conv

        def now() -> ir.Value:  # Python's own clock, which is the best one on every platform
            reading = python.call_function_objargs(builder.inttoptr(args[0], python.pyobj), ())
            nanoseconds = python.long_as_longlong(reading)
            python.decref(reading)
            return nanoseconds

        function = builder.inttoptr(args[1], convention.get_function_type(result_type, arguments).as_pointer())
        values = cgutils.unpack_tuple(builder, args[3])
        start = now()
        thread = python.save_thread()
        with cgutils.for_range(builder, args[4]):
            status, result = convention.call_function(builder, function, result_type, arguments, values)
            with builder.if_then(status.is_error, likely=False):
                python.restore_thread(thread)
                convention.return_status_propagate(builder, status)
            context.nrt.decref(builder, result_type, result)
        python.restore_thread(thread)
        return builder.sub(now(), start)

    return types.int64(clock, address, returns, arguments, calls), generate


def _loop(clock: int, address: int, returns: Any, arguments: Any, calls: int) -> int:
    return _timed_calls(clock, address, returns, arguments, calls)


def _nothing() -> None:
    pass


@cache
def _compiled(function: Callable[..., Any], signature: tuple[Any, ...]) -> Any:
    dispatcher: Any = numba.njit(function)
    dispatcher._cache = _DiskCache(function)
    dispatcher.compile(signature)
    (result,) = dispatcher.overloads.values()  # from the disk, its named tuples may be other classes that look alike
    return result


def _repeat(target: Any, returns: Any, argument_types: tuple[Any, ...], arguments: tuple[Any, ...]) -> Repeat:
    signature = (types.intp, types.intp, types.TypeRef(returns), types.Tuple(argument_types), types.intp)
    loop = _compiled(_loop, signature).entry_point
    address = target.library.get_pointer_to_function(target.fndesc.llvm_func_name)
    return lambda calls: loop(id(perf_counter_ns), address, None, arguments, calls)


def compiled_for(function: Any, arguments: tuple[Any, ...]) -> Any:
    """The machine code that an earlier `function(*arguments)` ran, or None if it cannot be called natively."""
    if not isinstance(function, numba.core.registry.CPUDispatcher):
        return None
    return _overload(function, tuple(map(function.typeof_pyval, arguments)), len(function.overloads))


@lru_cache(maxsize=256)
def _overload(function: Any, given: tuple[Any, ...], _overload_count: int) -> Any:
    candidates = [each for each in function.nopython_signatures if len(each.args) == len(given)]
    signature = function.typingctx.resolve_overload(function.py_func, candidates, given, {})
    unusual = (types.Omitted, types.Literal, types.StarArgTuple, types.StarArgUniTuple, types.List, types.Set)
    if signature is None or any(isinstance(kind, unusual) for kind in signature.args):
        return None
    return function.overloads[tuple(signature.args)]


def native_loops(target: Any, arguments: tuple[Any, ...]) -> tuple[Repeat, Repeat]:
    """A loop of calls to what `compiled_for` found, and one that passes the same arguments to an empty function."""
    returns, argument_types = target.signature.return_type, tuple(target.signature.args)
    return (
        _repeat(target, returns, argument_types, arguments),
        _repeat(_compiled(_nothing, ()), types.none, argument_types, arguments),
    )
