"""Derive the polynomials of `simd.exp`, `log`, `tanh` and `erf`. It needs mpmath.

`python tests/benchmarks/coefficients.py > perflab/simd/coefficients.py`

Each is a minimax fit by Lawson's algorithm. Its coefficients are rounded one at a time, and the later ones are fitted
again to make up for that. The largest relative error of each fit goes to standard error.
"""

import sys
from textwrap import fill

import numpy as np
from mpmath import mp

mp.dps = 80
POINTS, ITERATIONS = 150, 25
FLOATS = {32: np.float32, 64: np.float64}


def fit(function, weight, low, high, degree, bits):
    """The polynomial with the least `weight * |polynomial - function|` from `low` to `high`, constant term first."""
    xs = [low + (high - low) * (1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * POINTS))) / 2 for i in range(POINTS)]
    weights, targets = [weight(x) for x in xs], [function(x) for x in xs]
    powers = [[x**power for x in xs] for power in range(2 * degree + 1)]

    def least_squares(emphasis, fixed):
        scales = [each * w**2 for each, w in zip(emphasis, weights, strict=True)]
        moments = [mp.fdot(scales, row) for row in powers]
        scaled = [scale * target for scale, target in zip(scales, targets, strict=True)]
        free = range(len(fixed), degree + 1)
        wanted = [mp.fdot(scaled, powers[i]) - mp.fdot(fixed, moments[i : i + len(fixed)]) for i in free]
        return list(mp.lu_solve([[moments[i + j] for j in free] for i in free], wanted))

    def errors(terms):
        return [abs(w * (mp.polyval(terms[::-1], x) - y)) for x, y, w in zip(xs, targets, weights, strict=True)]

    emphasis = [mp.one] * POINTS
    for _ in range(ITERATIONS):
        misses = errors(least_squares(emphasis, []))
        worst = max(misses)
        emphasis = [each * (miss / worst + 0.1) for each, miss in zip(emphasis, misses, strict=True)]
    rounded = []
    while len(rounded) <= degree:
        rounded.append(float(FLOATS[bits](least_squares(emphasis, rounded)[0])))
    name = f"{function.__name__}, float{bits}, degree {degree}"
    print(f"{name}: {float(max(errors(rounded)) * 2 ** (np.finfo(FLOATS[bits]).nmant + 1)):.2f} ULP", file=sys.stderr)
    return rounded


def for_expm1(degree, bits, steps=1):
    def expm1(r):
        return (mp.expm1(r) - r) / r**2

    reach = mp.ln2 / steps / 2 * 1.001  # the nearest step is found in rounded arithmetic
    return fit(expm1, lambda r: r**2 / mp.expm1(r), -reach, reach, degree, bits)


def for_log1p(degree, bits):
    def log1p(f):
        return (mp.log1p(f) - f) / f**2

    return fit(log1p, lambda f: f**2 / mp.log1p(f), -0.25, 0.5, degree, bits)


def for_log_erfc(degree, bits, limit):
    def log_erfc(x):
        return mp.log(mp.erfc(x)) / x + 1

    return fit(log_erfc, lambda x: x * mp.erfc(x) / mp.erf(x), 0, limit, degree, bits)


def for_erf_piece(start, width, degree):
    at_start = float(np.float32(mp.erf(start)))

    def erf(t):
        return (mp.erf(start + t) - at_start) / t

    return [at_start, *fit(erf, lambda t: t / mp.erf(start + t), 0, width, degree - 1, 32)]


def for_erf_pieces(pieces, degree):
    return [for_erf_piece(4 * piece / pieces, 4 / pieces, degree) for piece in range(pieces)]


def row(terms, bits, start, indent):
    text = f"{start}({', '.join(str(FLOATS[bits](term)) for term in terms)}),"
    return fill(text, 120, initial_indent=" " * indent, subsequent_indent=" " * (indent + len(start) + 1))


def table(comment, name, fits):
    rows = [row(terms, bits, f"{bits}: ", 4) for bits, terms in fits.items()]
    return "\n".join([f"# {comment}", f"{name} = {{", *rows, "}"])


def main():
    print('"""Minimax polynomials by the bits of a float, constant term first.\n')
    print('tests/benchmarks/coefficients.py writes this file.\n"""\n\n# fmt: off')
    expm1 = {32: for_expm1(4, 32), 64: for_expm1(9, 64)}
    print(table("exp(r) - 1 = r + r**2 * P(r), for |r| <= ln(2) / 2", "EXPM1", expm1))
    print(table("The same, for |r| <= ln(2) / 32", "EXPM1_NARROW", {32: for_expm1(1, 32, steps=16)}))
    log1p = {32: for_log1p(8, 32), 64: for_log1p(19, 64)}
    print(table("log(1 + f) = f + f**2 * P(f), for -1/4 <= f <= 1/2", "LOG1P", log1p))
    log_erfc = {32: for_log_erfc(7, 32, 4), 64: for_log_erfc(22, 64, 6)}
    print(table("log(1 - erf(x)) = x * P(x) - x, from 0 to where erf rounds to 1", "LOG_ERFC", log_erfc))
    print("# float32 only, by the number of equal pieces from 0 to 4: erf(x) = P(x - the start of its piece)")
    print("ERF_PIECES = {")
    for pieces, degree in ((8, 7), (16, 5)):
        print(f"    {pieces}: (", *(row(terms, 32, "", 8) for terms in for_erf_pieces(pieces, degree)), sep="\n")
        print("    ),")
    print("}")


if __name__ == "__main__":
    main()
