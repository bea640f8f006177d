"""What the tests and the benchmark of `simd`'s elementary functions share: bounds, true values, inputs and loops."""

from decimal import Decimal, localcontext

import numpy as np
import scipy.special
from numba import njit

from perflab import simd

MAX_ULPS = {"sqrt": 0.5, "floor": 0, "exp": 1.5, "log": 2, "tanh": 3, "erf": 3}
LIBRARY = {name: getattr(scipy.special if name == "erf" else np, name) for name in MAX_ULPS}
PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459")


def _tanh(x):
    if abs(x) < 1e-15:
        return x - x**3 / 3
    return (2 / (1 + (-2 * abs(x)).exp()) - 1).copy_sign(x)


def _erf(x):
    """Taylor's series."""
    if abs(x) > 7:
        return Decimal(1).copy_sign(x)
    total, term, n = 0, +x, 0
    while abs(term) > abs(x) / 10**30:
        total += term / (2 * n + 1)
        n += 1
        term *= -x * x / n
    return 2 * total / PI.sqrt()


EXACT = {
    "sqrt": Decimal.sqrt,
    "floor": lambda x: x.to_integral_value("ROUND_FLOOR"),
    "exp": Decimal.exp,
    "log": Decimal.ln,
    "tanh": _tanh,
    "erf": _erf,
}


@np.errstate(all="ignore")
def ulps(name, x, results):
    """How far each row of `results` is from the truth. It is infinite for a wrong sign, NaN or infinity."""
    truth = LIBRARY[name](x.astype(np.float64))
    rounded = truth.astype(x.dtype)
    errors = np.abs(results - truth)
    _, exponents = np.frexp(np.maximum(np.abs(truth), np.finfo(x.dtype).smallest_normal))
    last_place = np.ldexp(1.0, exponents - 1 - np.finfo(x.dtype).nmant)
    errors /= last_place
    if x.dtype == np.float64:  # the library is no more accurate than what it would judge
        with localcontext(prec=60):
            for i in np.flatnonzero(np.isfinite(truth) & np.isfinite(x)):
                exact = EXACT[name](Decimal(x[i]))
                errors[:, i] = [abs(Decimal(each) - exact) / Decimal(last_place[i]) for each in results[:, i]]
    errors = np.where(np.isfinite(rounded), errors, np.where(results == rounded, 0, np.inf))
    errors[np.isnan(errors) | (np.signbit(results) != np.signbit(rounded))] = np.inf
    return np.where(np.isnan(truth), np.where(np.isnan(results), 0, np.inf), errors)


@np.errstate(all="ignore")
def inputs(dtype, size, seed=0):
    """Special values, the edges of each function's ranges and pieces with their neighbours, and random numbers."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    extremes = np.array([limits.smallest_subnormal, limits.smallest_normal, limits.max], np.float64)
    whole = 2.0**limits.nmant
    edges = np.r_[np.nan, np.inf, extremes, np.log(extremes), np.arange(0, 6.5, 0.25), 10, 20, whole / 2, whole]
    edges = np.r_[edges, -edges].astype(dtype)
    edges = np.r_[edges, np.nextafter(edges, dtype(np.inf)), np.nextafter(edges, dtype(-np.inf))]
    count = (size - edges.size) // 5
    any_bits = np.frombuffer(rng.bytes(count * limits.bits // 8), dtype)
    spread = [rng.uniform(-reach, reach, count) for reach in (1.5, 6.5, -1.01 * np.log(extremes[0]))]
    rest = size - edges.size - 4 * count
    small = rng.choice([-1, 1], rest) * 2 ** rng.uniform(-30, 0, rest)
    return np.r_[edges, any_bits, np.concatenate([*spread, small]).astype(dtype)]


def vector_loop(name, registers=1):
    function = getattr(simd, name)

    @njit
    def loop(x, out):
        for i in range(0, x.size, registers * simd.lanes(x)):
            simd.store(out, i, function(simd.load(x, i, registers * simd.lanes(x))))

    return loop


def plain_loop(name, **options):
    function = getattr(simd, name)

    @njit(**options)
    def loop(x, out):
        for i in range(x.size):
            out[i] = function(x[i])

    return loop


def results_of(loops, x):
    results = np.empty((len(loops), x.size), x.dtype)
    for loop, out in zip(loops, results, strict=True):
        loop(x, out)
    return results
