"""Helpers for kernels that cost nothing to call and little to compile.

Numba optimises each function and makes machine code of it, then does both again in every caller. These helpers
stay unoptimised until they have been inlined, so LLVM works once, and sees the caller's constants when it does.
They cannot raise, allocate or be called from Python.
"""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.untyped_passes import IRProcessing

from perflab.simd.counting import counting, is_unrolled
from perflab.simd.folding import FoldInHelpers
from perflab.simd.vector import Constant, Type, Typed, primitive

Function = Callable[..., Any]


def _say_how_to_unroll(function: ir.Function) -> None:
    """In full if it is `unrolled`, and otherwise only if its count is known: short loops would just gain prologues."""
    module, seen = function.module, set()
    for block in function.blocks:
        seen.add(id(block))
        if tops := [target for target in block.terminator.operands if id(target) in seen]:
            hint = "full" if is_unrolled(tops[0]) else "runtime.disable"
            loop = ir.MDValue(module, [], name=str(len(module.metadata)))
            loop.operands = (loop, module.add_metadata([f"llvm.loop.unroll.{hint}"]))
            block.terminator.set_metadata("llvm.loop", loop)


class Unoptimised(JITCodeLibrary):
    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            _say_how_to_unroll(function)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(FoldInHelpers, IRProcessing)
        passes.finalize()
        return [passes]


def _with_lean_ranges(function: Function) -> Function:
    code, alias = function.__code__, "lean range"  # Numba refuses anything else by the name of `range`
    code = code.replace(co_names=tuple(alias if name == "range" else name for name in code.co_names))
    return FunctionType(code, {**function.__globals__, alias: counting}, closure=function.__closure__)


@cache
@global_compiler_lock
def _translate(function: Function, arguments: tuple[Type, ...], attribute: str) -> Any:
    function = _with_lean_ranges(function)
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model, flags.forceinline = "numpy", attribute == "alwaysinline"
    context = cpu_target.target_context
    library = Unoptimised(context.codegen(), function.__qualname__)
    result = compiler.compile_extra(
        cpu_target.typing_context,
        context,
        function,
        arguments,
        None,
        flags,
        {},
        library=library,
        pipeline_class=_HelperCompiler,
    )
    library.finalize()
    library.get_function(result.fndesc.mangled_name).add_function_attribute(attribute)
    return result


def _helper(original: Function, implementation: Function, attribute: str) -> Any:
    parameters = list(inspect.signature(original).parameters.values())

    @wraps(original)
    def typed(typing: Any, *given: Type) -> Typed:
        pairs = zip(parameters, given, strict=True)
        arguments = tuple(kind if each.annotation is Constant else types.unliteral(kind) for each, kind in pairs)
        result = _translate(implementation(*arguments), arguments, attribute)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            context.add_linking_libs([result.library])
            return context.call_internal_no_propagate(builder, result.fndesc, signature, args)[1]

        return result.signature, generate

    context = inspect.Parameter("typing", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(typed)["__signature__"] = inspect.Signature([context, *parameters])
    helper = primitive(typed)
    helper.py_func = original
    return helper


def inline(function: Function) -> Any:
    """A helper that is copied into each caller."""
    return _helper(function, lambda *kinds: function, "alwaysinline")


def separate(function: Function) -> Any:
    """A helper that stays a function of its own, so that it has all the registers to itself."""
    return _helper(function, lambda *kinds: function, "noinline")


def by_type(choose: Function) -> Any:
    """An inline helper with several bodies: `choose` gets the arguments' Numba types and returns one."""
    return _helper(choose, cache(choose), "alwaysinline")
