"""Lane-by-lane functions written as Python formulas, which emit LLVM instructions as they run.

Numba widens scalars as it computes and applies a caller's `fastmath`. A formula keeps its width and its order, so one
text serves scalars and vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import TypingError

from perflab.simd.inlining import Unoptimised
from perflab.simd.target import REGISTER_BYTES
from perflab.simd.vector import (
    Type,
    Typed,
    Vector,
    call,
    filled,
    is_float,
    lane_type,
    primitive,
    shaped,
    shuffle,
    suffix,
)

MAX_HORNER_TERMS = 12  # a longer chain of multiply-adds is more than the CPU can overlap with the next


def _operator(on_floats: str, on_integers: str = "") -> Callable[[Lanes, Lanes | float], Lanes]:
    def emit(x: Lanes, y: Lanes | float) -> Lanes:
        instruction = getattr(x.builder, on_floats if is_float(x.value) else on_integers)
        return x.holding(instruction(x.value, x.lift(y)))

    return emit


@dataclass(frozen=True)
class Lanes:
    """A scalar or a vector in a formula. A Python number beside it takes its type, and `>>` shifts zeros in."""

    builder: ir.IRBuilder
    value: ir.Value
    limits: np.finfo  # of the formula's floats

    __add__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = _operator("fmul")
    __truediv__ = _operator("fdiv")
    __and__ = _operator("", "and_")
    __or__ = _operator("", "or_")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "lshr")

    def holding(self, value: ir.Value) -> Lanes:
        return Lanes(self.builder, value, self.limits)

    def lift(self, operand: Lanes | float) -> ir.Value:
        return operand.value if isinstance(operand, Lanes) else filled(self.value.type, operand)

    def constant(self, number: float) -> Lanes:
        return self.holding(self.lift(number))

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        kind = self.value.type
        return self.holding(call(self.builder, f"llvm.{name}.{suffix(kind)}", kind, [*map(self.lift, (self, *others))]))

    def fma(self, factor: Lanes | float, addend: Lanes | float) -> Lanes:
        return self.intrinsic("fmuladd", factor, addend)

    def where(self, relation: str, other: Lanes | float, then: Lanes | float, otherwise: Lanes | float) -> Lanes:
        """`then` where these floats stand in that relation to `other`, which NaN never does."""
        mask = self.builder.fcmp_ordered(relation, self.value, self.lift(other))
        return self.holding(self.builder.select(mask, self.lift(then), self.lift(otherwise)))

    def at_most(self, limit: float) -> Lanes:
        return self.where(">", limit, limit, self)

    def at_least(self, limit: float) -> Lanes:
        return self.where("<", limit, limit, self)

    def as_bits(self) -> Lanes:
        return self.holding(self.builder.bitcast(self.value, shaped(ir.IntType(self.limits.bits), self.value)))

    def as_float(self) -> Lanes:
        lane = ir.FloatType() if self.limits.bits == 32 else ir.DoubleType()
        return self.holding(self.builder.bitcast(self.value, shaped(lane, self.value)))

    @property
    def fills_register(self) -> bool:
        return getattr(self.value.type, "count", 1) * self.limits.bits == 8 * REGISTER_BYTES


Formula = Callable[[Lanes], Lanes]


def _estrin(x: Lanes, terms: Sequence[Lanes | float]) -> Lanes | float:
    if len(terms) == 1:
        return terms[0]
    return _estrin(x * x, [polynomial(x, terms[i : i + 2]) for i in range(0, len(terms), 2)])


def polynomial(x: Lanes, terms: Sequence[Lanes | float]) -> Lanes:
    """Horner's rule, constant term first. A long one takes Estrin's scheme for all but its two weightiest terms."""
    if len(terms) > MAX_HORNER_TERMS:
        terms = [*terms[:2], _estrin(x, terms[2:])]
    total = x.holding(x.lift(terms[-1]))
    for term in reversed(terms[:-1]):
        total = total.fma(x, term)
    return total


def _by_register(formula: Formula, x: Lanes) -> ir.Value:
    """A CPU's own instructions take one register, so a longer vector is halved until it is one."""
    count = getattr(x.value.type, "count", 1)
    if count * x.limits.bits <= 8 * REGISTER_BYTES:
        return formula(x).value
    halves = (shuffle(x.builder, x.value, range(start, start + count // 2)) for start in (0, count // 2))
    lower, upper = (_by_register(formula, x.holding(half)) for half in halves)
    return shuffle(x.builder, lower, range(count), upper)


@cache
def _library(formula: Formula, name: str, kind: ir.Type, bits: int, codegen: Any) -> Unoptimised:
    """The formula as a function in a module of its own, which `fastmath` does not rewrite."""
    library = Unoptimised(codegen, name)
    module = library.create_ir_module(name)
    function = ir.Function(module, ir.FunctionType(kind, [kind]), name)
    function.attributes.add("alwaysinline")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(_by_register(formula, Lanes(builder, function.args[0], np.finfo(f"float{bits}"))))
    library.add_ir_module(module)
    library.finalize()
    return library


def float_function(formula: Formula) -> Any:
    """The primitive that applies a formula to a float or a vector of floats. An integer scalar counts as float64."""

    def typed(typing: Any, x: Type) -> Typed:
        result = types.float64 if isinstance(x, types.Integer) else x
        if not isinstance(result, types.Float | Vector) or not isinstance(lane_type(result), types.Float):
            raise TypingError(f"`{formula.__name__}` needs a float or a vector of floats, not {x}")

        def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
            kind = args[0].type
            name = f"simd.{formula.__name__}.{suffix(kind)}"
            context.add_linking_libs([_library(formula, name, kind, lane_type(result).bitwidth, context.codegen())])
            return call(builder, name, kind, args)

        return result(result), generate

    typed.__name__, typed.__qualname__, typed.__doc__ = formula.__name__, formula.__name__, formula.__doc__
    return primitive(typed)
