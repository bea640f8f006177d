"""Elementary functions of float32 and float64, for vectors and scalars. They neither branch nor call, so a plain loop
over scalars vectorises.

A bound is the distance from the true value in ULPs, for every input, subnormal inputs and results included, with or
without fused multiply-adds. NaN gives NaN.
"""

from collections.abc import Sequence
from math import inf, nan

import numpy as np
from llvmlite import ir

from perflab.simd.across import permuted
from perflab.simd.coefficients import ERF_PIECES, EXPM1, EXPM1_NARROW, LOG1P, LOG_ERFC
from perflab.simd.formulas import Lanes, float_function, polynomial
from perflab.simd.target import AVX512, FEATURES, REGISTER_BYTES, X86
from perflab.simd.vector import I32, call

LN2 = 0.6931471805599453
# ln 2 as a sum. The first part is short, so that its product with any exponent is exact even without FMA.
LN2_PARTS = {32: (0.693145751953125, 1.4286068203094173e-06), 64: (0.6931471803691238, 1.9082149292705877e-10)}
# Beyond these sizes the result rounds to its limit.
TANH_REACH = {32: 10.0, 64: 20.0}
ERF_REACH = {32: 3.99, 64: 6.0}


def _is_avx512(x: Lanes) -> bool:
    return AVX512 and "avx512dq" in FEATURES and x.fills_register


def _avx512(name: str, x: Lanes, *operands: ir.Value) -> Lanes:
    """An instruction on every lane of one register, in the current rounding mode."""
    kind = x.value.type
    every_lane, current_rounding = ir.IntType(kind.count)(-1), I32(4)
    name = f"llvm.x86.avx512.mask.{name}.{'ps' if x.limits.bits == 32 else 'pd'}.512"
    return x.holding(call(x.builder, name, kind, [x.value, *operands, x.value, every_lane, current_rounding]))


def _magic(x: Lanes) -> float:
    """Floats near this one are 1 apart. So adding it rounds, and leaves a whole number in the low bits."""
    return 1.5 * 2**x.limits.nmant


def _bias(x: Lanes) -> int:
    return x.limits.maxexp - 1


def _with_sign(size: Lanes, x: Lanes) -> Lanes:
    return size.intrinsic("copysign", x)


def _look_up(table: Sequence[float], shifted: Lanes) -> Lanes:
    """From a table that fills a register, by the low bits of each float."""
    return shifted.holding(permuted(shifted.builder, shifted.value.type(list(table)), shifted.as_bits().value))


def _reduce(x: Lanes, offset: int) -> tuple[Lanes, Lanes, Lanes]:
    """Cody and Waite's reduction to `x = n * ln 2 + r`: `r`, `n`, and an integer with `n + offset` in its low bits."""
    shifted = x.fma(1 / LN2, _magic(x) + offset)
    n = shifted - (_magic(x) + offset)
    high, low = LN2_PARTS[x.limits.bits]
    return n.fma(-low, n.fma(-high, x)), n, shifted.as_bits()


def _power_of_two(biased_exponent: Lanes) -> Lanes:
    return (biased_exponent << biased_exponent.limits.nmant).as_float()


def _exp_by_table(x: Lanes) -> Lanes:
    """Tang's method for float32 on AVX-512: `x = n * ln 2 + r` with `n` in sixteenths, whose powers fill a register."""
    magic = _magic(x) / 16
    shifted = x.fma(1 / LN2, magic)
    n = shifted - magic
    high = float(np.float32(LN2))
    r = n.fma(high - LN2, n.fma(-high, x))
    # For a huge `x`, `r` is noise or NaN. Any small number will do, since `n` alone then decides the result.
    least_in_size = 0b0010
    r = _avx512("range", r, r.lift(LN2 / 16), I32(least_in_size))
    power = _look_up([2 ** (sixteenths / 16) for sixteenths in range(16)], shifted)
    near_power = (power * r).fma(polynomial(r, (1.0, *EXPM1_NARROW[32])), power)
    return _avx512("scalef", near_power, n.value)  # it multiplies by 2**floor(n)


def _expm1(x: Lanes) -> Lanes:
    """`exp(x) - 1`, where `exp(x)` is a normal number."""
    r, _, exponent = _reduce(x, _bias(x))
    scale = _power_of_two(exponent)
    return (r * r).fma(polynomial(r, EXPM1[x.limits.bits]), r).fma(scale, scale - 1)


def _frexp(x: Lanes) -> tuple[Lanes, Lanes]:
    """`m` from 3/4 to 3/2 and `e`, with `x = m * 2**e`. For 0 and infinity `e` is infinite; below 0 either is NaN."""
    if _is_avx512(x):
        from_three_quarters, nan_if_negative = 0b0011, 0b1100
        m = _avx512("getmant", x, I32(from_three_quarters | nan_if_negative))
        return m, _avx512("getexp", x) - _avx512("getexp", m)
    digits, tiny = x.limits.nmant, float(x.limits.smallest_normal)
    normal = (x * x.where("<", tiny, 2.0**digits, 1.0)).as_bits()
    exponent = (normal + (1 << digits - 1)) >> digits  # it carries where the mantissa is 3/2 or more
    m = (normal - ((exponent - _bias(x)) << digits)).as_float()
    offset = _magic(x) + _bias(x)
    e = (exponent | x.constant(_magic(x)).as_bits()).as_float() - x.where("<", tiny, offset + digits, offset)
    return m, x.where(">", 0.0, x.where("<", inf, e, inf), x.where("==", 0.0, -inf, nan))


def _erf_by_pieces(size: Lanes, pieces: tuple[tuple[float, ...], ...]) -> Lanes:
    """A polynomial for each piece of the range. Each term is looked up in a register, with a lane for each piece."""
    width = 4 / len(pieces)
    magic = _magic(size) * width
    if _is_avx512(size):
        downwards, quarters = 0b1001, 2 << 4
        operands = [size.value, size.lift(magic), I32(downwards)]
        shifted = size.holding(call(size.builder, "llvm.x86.avx512.add.ps.512", size.value.type, operands))
        within = _avx512("reduce", size, I32(quarters | downwards))
    else:
        shifted = size - width / 2 + magic
        within = size - (shifted - magic)
    return polynomial(within, [_look_up(terms, shifted) for terms in zip(*pieces, strict=True)])


@float_function
def sqrt(x: Lanes) -> Lanes:
    """Correctly rounded. -0.0 stays, and anything below it gives NaN."""
    return x.intrinsic("sqrt")


@float_function
def floor(x: Lanes) -> Lanes:
    """The largest whole number that is not above `x`, as a float. Exact; -0.0 and the infinities stay."""
    if not X86 or "sse4.1" in FEATURES:
        return x.intrinsic("floor")
    # Here LLVM would call the C library for each lane.
    size, all_whole = x.intrinsic("fabs"), 2.0**x.limits.nmant
    nearest = _with_sign(size + all_whole - all_whole, x)
    return size.where("<", all_whole, nearest.where(">", x, nearest - 1, nearest), x)


@float_function
def exp(x: Lanes) -> Lanes:
    """Within 1.5 ULP. It overflows to infinity, and underflows through the subnormals to 0; `exp(0)` is 1."""
    if x.limits.bits == 32 and _is_avx512(x):
        return _exp_by_table(x)
    # At the lower end both powers below are exactly 0. A product that underflows to 0 would take far longer.
    reach = 2 * _bias(x) * LN2
    r, n, exponents = _reduce(x.at_least(-reach).at_most(reach), 2 * _bias(x))
    near_one = polynomial(r, (1.0, 1.0, *EXPM1[x.limits.bits]))
    if _is_avx512(x):
        return _avx512("scalef", near_one, n.value)
    # 2**n need not be a normal number, but its two halves are.
    half = exponents >> 1
    return near_one * _power_of_two(half) * _power_of_two(exponents - half)


@float_function
def log(x: Lanes) -> Lanes:
    """Within 2 ULP. Either zero gives -infinity, a negative number NaN, and infinity itself; `log(1)` is 0."""
    m, e = _frexp(x)
    f = m - 1
    return e.fma(LN2, (f * f).fma(polynomial(f, LOG1P[x.limits.bits]), f))


@float_function
def tanh(x: Lanes) -> Lanes:
    """Within 3 ULP, and never beyond ±1, which the infinities give. It has the sign of `x`, a zero's too."""
    size = x.intrinsic("fabs").at_most(TANH_REACH[x.limits.bits])
    grown = _expm1(size + size)
    return _with_sign(grown / (grown + 2), x)


@float_function
def erf(x: Lanes) -> Lanes:
    """Within 3 ULP, and never beyond ±1, which the infinities give. It has the sign of `x`, a zero's too."""
    size = x.intrinsic("fabs").at_most(ERF_REACH[x.limits.bits])
    if x.limits.bits == 32 and x.fills_register and REGISTER_BYTES > 16:
        return _with_sign(_erf_by_pieces(size, ERF_PIECES[REGISTER_BYTES // 4]), x)
    log_erfc = size.fma(polynomial(size, LOG_ERFC[x.limits.bits]), size * -1.0)
    return _with_sign(_expm1(log_erfc), x)
