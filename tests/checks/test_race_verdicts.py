"""Right and wrong functions as people write them. A verdict is o (ok), i (inexact), W (wrong) or E (error)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numba import njit
from scipy import signal, sparse, special

import perflab
from perflab.views.display import marks_html


def race(functions, *arguments, **options):
    settings = {"isolate": False, "progress": False, "budget": 1e-4, "threads": 1, **options}
    return perflab.race(functions, lambda n: arguments, [1], **settings)


def verdicts(results):
    return "".join({"ok": "o", "inexact": "i", "wrong": "W", "error": "E"}[row.status] for row in results.rows)


def normal(shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape, dtype)


def uniform(n):
    return np.random.default_rng(0).random(n, np.float32)


@njit("float32(float32[::1])")
def in_order(x):
    total = np.float32(0)
    for value in x:
        total += value
    return total


def pi(n):
    return 4 / (1 + ((np.arange(n) + 0.5) / n) ** 2) / n


def halves(u):
    residual = np.abs(u).max()
    u *= 0.5
    return residual


def quarters(u):
    return halves(u) + 0 * halves(u)


def doubles(x):
    x *= 2


def clobbers(x):
    largest, x[0] = x.max(), 0
    return largest


def remembering(function):
    seen = {}
    return lambda x: seen.setdefault(id(x), (x, function(x)))[1]


def by_products(a):
    squares = (a * a).sum(1)
    return np.sqrt(np.maximum(squares[:, None] + squares - 2 * a @ a.T, 0))


def writes(ufunc):
    return lambda x, out: out.__setitem__(..., ufunc(x))


@dataclass
class Fit:
    residuals: np.ndarray
    scale: float


class Box:
    def __init__(self, contents):
        self.contents = contents

    def __reduce__(self):
        return Box, (self.contents,)


FRAME = pd.DataFrame({"key": np.array(["a", "b"])[np.arange(100) % 2], "value": normal(100, float)})
SHARED = np.empty(99, np.float32)
SYMMETRIC = normal((99, 99)) + normal((99, 99)).T
FLOATS = {
    "a signed sum": ("ooWW", [np.sum, in_order, lambda x: np.float32(0), lambda x: x[:-7].sum()], normal(1_000_007)),
    "one term of a million": ("oWW", [np.sum, lambda x: x[1:].sum(), lambda x: x.sum() - x[7_777]], uniform(10**6)),
    "a mean without its last term": ("oW", [np.mean, lambda x: x[:-1].mean()], uniform(10**6)),
    "a tail under exp": ("oW", [special.logsumexp, lambda x: special.logsumexp(x[:-1])], normal(10**5)),
    "roundings that pile up": ("oi", [np.sum, in_order], np.full(10**6, 0.1, np.float32)),
    "an inaccurate reference": ("oo", [lambda x: np.log(1 + x), np.log1p], uniform(10**5)),
    "cancellation near zero": ("oi", [np.log1p, lambda x: np.log(1 + x)], uniform(10**5)),
    "small beside large": ("oW", [np.exp, lambda x: np.exp(x) * (x > -15)], np.linspace(-20, 20, 999, dtype="f4")),
    "an offset beside a pole": ("oW", [lambda x: x**-2, lambda x: x**-2 + 1], normal(10**5)),
    "a constant of four digits": ("oW", [np.exp, lambda x: np.exp(x) * np.float32(1.0002)], normal(10**5)),
    "a narrower result": ("oW", [np.sqrt, lambda x: np.sqrt(x).astype("f4")], np.arange(1000.0)),
    "a length that is an int": ("oo", [lambda n: pi(n).sum(), lambda n: pi(n).cumsum()[-1]], 10**5),
    "a sum near zero": ("oo", [sum, lambda x: sum(x[::-1])], (normal(999, float) - normal(999, float).mean()).tolist()),
    "no digit left": ("oW", [np.var, lambda x: (x * x).mean() - x.mean() ** 2], normal(10**4) + 1e4),
    "an FFT": ("oi", [np.convolve, signal.fftconvolve], normal(9999, float), np.hanning(101)),
    "symmetry": ("oo", [np.sum, lambda a: 2 * np.triu(a, 1).sum() + np.trace(a)], SYMMETRIC),
    "a threshold on whole numbers": ("oW", [lambda x: x > 3, lambda x: x >= 3], np.arange(9.0)),
    "a threshold on rounded ones": ("oi", [lambda x: x * 10 // 1, lambda x: x / 0.1 // 1], np.arange(9) / 10),
    "a maximum without its tail": ("oWW", [np.max, lambda x: x[:-1].max(), lambda x: x[1:].max()], normal(999)),
    "a place without its tail": ("oW", [lambda a: a.argmin(1), lambda a: a[:, :-1].argmin(1)], normal((3, 999))),
    "far tails in float64": ("oi", [special.expit, lambda x: (1 + np.tanh(x / 2)) / 2], np.linspace(-50, 50, 999)),
    "small values flushed in float64": ("oW", [np.sqrt, lambda x: np.sqrt(x) * (x > 1e-35)], np.r_[1e-40, 1:9]),
    "distances by products": ("oi", [lambda a: np.linalg.norm(a[:, None] - a, axis=2), by_products], normal((50, 9))),
    "an offset on ill-conditioned values": ("oW", [np.diff, lambda t: np.diff(t) + 0.01], 1.7e9 + np.arange(99) * 1.1),
    "integers that lose digits": ("oW", [lambda x: x + 1, lambda x: x + 1.0], 2**60 + np.arange(9)),
    "small beside large, from no floats": ("oW", [lambda n: [5e11, 5e-10], lambda n: [5e11, 1e-9]], 1),
    "a broadcast array": ("oo", [np.sum, lambda a: a.sum(0).sum()], np.broadcast_to(normal(99), (99, 99))),
    "inputs of ones": ("oW", [np.square, np.copy], np.ones(99)),
    "a result remembered by id": ("oW", [np.sin, remembering(np.sin)], normal(99)),
    "each result's own precision": (
        "oW",
        [lambda x, y: y / 3, lambda x, y: (y / 3).astype("f4")],
        normal(9),
        normal(9, float),
    ),
    "a random reference": ("EE", [lambda x: x + np.random.rand(), lambda x: x + np.random.rand()], normal(99)),
}
EFFECTS = {
    "returns the same and writes another": ("oW", [halves, quarters], np.ones(99)),
    "spoils its argument": ("oW", [np.max, clobbers], normal(99)),
    "returns, writes, or both": ("ooo", [lambda x: 2 * x, lambda x: np.add(x, x, out=x), doubles], normal(99)),
    "column names": ("oW", [lambda f: f * 2, lambda f: (f * 2).set_axis(["key", "other"], axis=1)], FRAME),
    "an index": (
        "oWo",
        [lambda f: f.value * 2, lambda f: (f.value * 2).set_axis(f.index + 1), lambda f: f.value.values * 2],
        FRAME,
    ),
    "a column of text": (
        "oo",
        [lambda f: f.assign(value=f.value * 0.3), lambda f: f.assign(value=f.value * 3 / 10)],
        FRAME,
    ),
    "one shared buffer": ("oW", [lambda x: np.sin(x, out=SHARED), lambda x: np.cos(x, out=SHARED)], normal(99)),
    "an output that holds the answer": ("ooW", [writes(np.sin), np.sin, writes(np.cos)], normal(9), np.sin(normal(9))),
    "an output that is added to": (
        "oW",
        [writes(np.sin), lambda x, out: np.add(out, np.sin(x), out)],
        normal(9),
        np.zeros(9),
    ),
    "a mask": ("oW", [lambda x: np.ma.masked_less(x, 0), lambda x: np.ma.masked_less(x, -1)], normal(99)),
    "a sparse matrix": (
        "ooW",
        [lambda a: a @ a, lambda a: (a.T @ a.T).T, lambda a: a @ a.T],
        sparse.csr_array(np.triu(SYMMETRIC)),
    ),
    "a dataclass": (
        "ooW",
        [lambda x: Fit(3 * x, 1.0), lambda x: Fit(x + x + x, 1.0), lambda x: Fit(3 * x, 2.0)],
        normal(99),
    ),
    "an object that is rebuilt from its arguments": ("ooW", [Box, lambda x: Box(x * 1), lambda x: Box(-x)], normal(9)),
    "a generator first": ("WE", [lambda x: (2 * v for v in x), lambda x: [2 * v for v in x]], list(range(99))),
    "a generator": ("oW", [lambda x: [2 * v for v in x], lambda x: (2 * v for v in x)], list(range(99))),
}


@pytest.mark.parametrize("name", FLOATS | EFFECTS)
def test_verdicts(name):
    expected, functions, *arguments = (FLOATS | EFFECTS)[name]
    results = race(functions, *arguments)
    assert verdicts(results) == expected, [row.message for row in results.rows]
    assert all(bool(row.samples) == (row.status in ("ok", "inexact")) for row in results.rows)


@pytest.mark.parametrize("first", [np.sum, lambda x: None])
def test_a_function_that_does_nothing_is_told_so(first):
    row = race([first, lambda x: None], normal(9)).rows[1]
    assert (row.status, "returns nothing and changes no argument" in row.message) == ("wrong", True)


def test_a_function_is_not_blamed_for_its_reference():
    assert "sum could not be checked" in race([lambda x: None, np.sum], normal(9)).verdict


def test_an_inexact_function_has_its_error_in_its_row_and_in_the_verdict():
    x = np.float32([1, 2, 4])
    results = race({"exact": np.copy, "near": lambda x: x * np.float32(1 + 100 * 2**-23)}, x)
    assert results.table[["max_error", "max_ulps"]].values.tolist() == [[0, 0], [400 * 2**-23, 100]]
    assert "near is inexact, by up to 4.8e-05 (100 ULPs)" in results.verdict


def test_a_function_that_relies_on_its_inputs_structure_is_said_to():
    weights = uniform(99) / uniform(99).sum()
    results = race({"any": lambda x, w: x @ w / w.sum(), "normalised": np.dot}, uniform(99), weights)
    assert verdicts(results) == "oo" and "normalised is right on these inputs only" in results.verdict


def test_an_array_given_twice_stays_one_array():
    def reverses(x, out):
        for i in range(len(x)):
            out[i] = x[-1 - i]

    x = normal(9)
    assert verdicts(race([lambda x, out: out.__setitem__(..., x[::-1].copy()), reverses], x, x)) == "oW"


def test_an_approximation_is_wrong_until_it_is_meant():
    functions = [lambda x: x * special.ndtr(x), lambda x: x / (1 + np.exp(-1.702 * x))]
    assert verdicts(race(functions, normal(999))) == "oW"
    assert verdicts(race(functions, normal(999), atol=0.03)) == "oo"


def test_what_was_not_checked_gets_no_tick():
    assert "\u2713" in marks_html(race([np.sum], normal(9)))
    assert "\u2713" not in marks_html(race([np.sum], normal(9), check=False))
