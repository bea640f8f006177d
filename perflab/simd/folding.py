"""Constant folding for arguments that must be known at compile time, such as `2 * LANES` for a number of lanes.

Numba forgets the value of a product of constants. Where one is passed for a parameter that is marked as constant, its
operator is replaced by one that remembers. All other code in the process is left as it is.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import ConstantInferenceError, TypingError
from numba.core.extending import _Intrinsic
from numba.core.ir_utils import get_definition, guard
from numba.core.rewrites import Rewrite, register_rewrite

from perflab.simd.vector import Constant, ConstantType, Type, Typed, lanes, primitive


def _folding(operation: Callable[[int, int], int]) -> Any:
    @primitive
    def fold(typing: Any, x: Type, y: Type) -> Typed:
        if isinstance(x, types.IntegerLiteral) and isinstance(y, types.IntegerLiteral):
            try:
                value = operation(x.literal_value, y.literal_value)
            except (ZeroDivisionError, ValueError) as error:
                raise TypingError(f"in a constant expression: {error}") from None
            return types.literal(value)(x, y), lambda context, *_: context.get_constant(types.intp, value)
        function = typing.resolve_value_type(operation)
        usual = function.get_call_type(typing, (types.unliteral(x), types.unliteral(y)), {})
        return usual, lambda context, builder, _, args: context.get_function(function, usual)(builder, args)

    return fold


_FOLDING = {
    getattr(operator, name): _folding(getattr(operator, name))
    for name in ("add", "sub", "mul", "floordiv", "mod", "lshift", "rshift")
}


def _constant_arguments(function: ir.FunctionIR, call: ir.Expr) -> list[ir.Var]:
    try:
        callee = function.infer_constant(call.func)
    except ConstantInferenceError:
        return []
    if callee is not lanes and not isinstance(callee, _Intrinsic):
        return []
    parameters = list(inspect.signature(callee).parameters.values())
    if callee is not lanes:
        del parameters[0]  # the typing context
    given = dict(zip((each.name for each in parameters), call.args, strict=False)) | dict(call.kws)
    marked = {each.name for each in parameters if each.annotation in (Constant, ConstantType)}
    return [argument for name, argument in given.items() if name in marked]


def _operation(function: ir.FunctionIR, variable: ir.Var) -> ir.Expr | None:
    value = guard(get_definition, function, variable)
    return value if isinstance(value, ir.Expr) and value.op == "binop" and value.fn in _FOLDING else None


def _arithmetic(function: ir.FunctionIR, variable: ir.Var) -> list[ir.Expr]:
    """The operations that make a variable, as far back as each value has one definition."""
    last = _operation(function, variable)
    return [] if last is None else [last, *_arithmetic(function, last.lhs), *_arithmetic(function, last.rhs)]


def _foldable(function: ir.FunctionIR, block: ir.Block) -> list[ir.Expr]:
    # Finding a callee is slow, and most calls have no arithmetic among their arguments.
    calls = (call for call in block.find_exprs("call") if any(_operation(function, each) for each in call.list_vars()))
    arguments = (each for call in calls for each in _constant_arguments(function, call))
    return [operation for argument in arguments for operation in _arithmetic(function, argument)]


def _fold(operations: list[ir.Expr]) -> None:
    for operation in operations:
        operation.fn = _FOLDING.get(operation.fn, operation.fn)  # two calls may share one


@register_rewrite("before-inference")
class _FoldInKernels(Rewrite):
    def match(self, function: ir.FunctionIR, block: ir.Block, *_: Any) -> bool:
        self.block = block
        self.operations = _foldable(function, block)
        return bool(self.operations)

    def apply(self) -> ir.Block:
        _fold(self.operations)
        return self.block


@register_pass(mutates_CFG=False, analysis_only=False)
class FoldInHelpers(FunctionPass):
    """Helpers skip Numba's rewrites, to compile faster."""

    _name = "perflab_fold_constants"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            _fold(_foldable(state.func_ir, block))
        return True
