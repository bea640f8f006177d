"""Right functions as plain loops, each with the same thing in NumPy, often by another formula.

`prange` marks a loop whose order is free. `x.dtype.type` keeps the arithmetic in the inputs' own type.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import prange


class Right(NamedTuple):
    loops: Callable
    family: str
    inputs: Callable  # (rng, elements) -> float64 arrays
    formulas: tuple[Callable, ...]


FUNCTIONS: list[Right] = []


def right(family, inputs, *formulas):
    return lambda loops: FUNCTIONS.append(Right(loops, family, inputs, formulas))


def normal(rng, n):
    return (rng.standard_normal(n),)


def positive(rng, n):
    return (rng.random(n) + 1e-3,)


def wide(rng, n):
    return (10 ** rng.uniform(-6, 6, n),)


def two(rng, n):
    return rng.standard_normal(n), rng.standard_normal(n)


def square(rng, n):
    return (rng.standard_normal((round(n**0.5),) * 2),)


def factors(rng, n):
    return tuple(rng.standard_normal((2, *[min(round(n**0.5), 331)] * 2)))


def matrix_and_vector(rng, n):
    return *square(rng, n), rng.standard_normal(round(n**0.5))


@right("elementwise", two, lambda x, y: 2.5 * x + y, lambda x, y: (x + y / 2.5) * 2.5)
def axpy(x, y):
    out = np.zeros_like(x)
    for i in prange(x.size):
        out[i] = x.dtype.type(2.5) * x[i] + y[i]
    return out


@right("elementwise", normal, lambda x: np.exp(x) / (1 + np.exp(x)), lambda x: 0.5 * (1 + np.tanh(x / 2)))
def sigmoid(x):
    out = np.zeros_like(x)
    for i in prange(x.size):
        out[i] = x.dtype.type(1.0) / (x.dtype.type(1.0) + np.exp(-x[i]))
    return out


@right("elementwise", normal, np.tanh, lambda x: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1))
def tanh(x):
    out = np.zeros_like(x)
    for i in prange(x.size):
        out[i] = np.expm1(x.dtype.type(2.0) * x[i]) / (np.exp(x[i] + x[i]) + x.dtype.type(1.0))
    return out


@right("elementwise", normal, lambda x: 3 * x**3 - 2 * x**2 + 0.5 * x - 1)
def horner(x):
    out = np.zeros_like(x)
    for i in prange(x.size):
        real = x.dtype.type
        out[i] = ((real(3.0) * x[i] - real(2.0)) * x[i] + real(0.5)) * x[i] - real(1.0)
    return out


@right("elementwise", two, np.hypot)
def hypotenuse(x, y):
    out = np.zeros_like(x)
    for i in prange(x.size):
        out[i] = np.sqrt(x[i] * x[i] + y[i] * y[i])
    return out


@right("elementwise", two, lambda x, y: x * x - y * y)
def difference_of_squares(x, y):
    out = np.zeros_like(x)
    for i in prange(x.size):
        out[i] = (x[i] - y[i]) * (x[i] + y[i])
    return out


@right("elementwise", wide, lambda x: x**-2 + 0.25, lambda x: (4 + x * x) / (4 * x * x))
def inverse_square(x):
    out = np.zeros_like(x)
    for i in prange(x.size):
        out[i] = x.dtype.type(1.0) / (x[i] * x[i]) + x.dtype.type(0.25)
    return out


@right("elementwise", normal, lambda x: np.logaddexp(0, x), lambda x: np.log(1 + np.exp(x)))
def softplus(x):
    out = np.zeros_like(x)
    for i in prange(x.size):
        out[i] = np.log1p(np.exp(-abs(x[i]))) + max(x[i], x.dtype.type(0))
    return out


@right("sums", normal, np.sum, lambda x: np.cumsum(np.sort(x))[-1])
def signed_sum(x):
    total = x.dtype.type(0)
    for i in prange(x.size):
        total += x[i]
    return total


@right("sums", positive, np.sum, lambda x: x @ np.ones_like(x))
def positive_sum(x):
    total = x.dtype.type(0)
    for i in prange(x.size):
        total += x[i]
    return total


@right("sums", positive, np.mean, lambda x: (x / x.size).sum())
def mean(x):
    total = x.dtype.type(0)
    for i in prange(x.size):
        total += x[i]
    return total / x.dtype.type(x.size)


@right("sums", normal, np.linalg.norm, lambda x: np.sqrt(np.einsum("i,i", x, x)))
def norm(x):
    total = x.dtype.type(0)
    for i in prange(x.size):
        total += x[i] * x[i]
    return np.sqrt(total)


@right("sums", positive, np.var, lambda x: (x * x).mean() - x.mean() ** 2)
def variance(x):
    total = x.dtype.type(0)
    for i in prange(x.size):
        total += x[i]
    centre = total / x.dtype.type(x.size)
    squares = x.dtype.type(0)
    for i in prange(x.size):
        squares += (x[i] - centre) * (x[i] - centre)
    return squares / x.dtype.type(x.size)


@right("sums", normal, lambda x: np.log(np.exp(x).sum()), lambda x: x.max() + np.log(np.exp(x - x.max()).sum()))
def log_sum_exp(x):
    total = x.dtype.type(0)
    for i in prange(x.size):
        total += np.exp(x[i])
    return np.log(total)


@right("sums", square, lambda a: a.sum(0), lambda a: np.ones(len(a), a.dtype) @ a)
def column_sums(a):
    out = np.zeros(len(a), a.dtype)
    for i in range(len(a)):
        for j in prange(len(a)):
            out[j] += a[i, j]
    return out


@right("sums", square, lambda a: np.exp(a) / np.exp(a).sum(1, keepdims=True))
def softmax(a):
    out = np.zeros_like(a)
    for i in prange(len(a)):
        largest, total = a[i].max(), a.dtype.type(0)
        for j in range(len(a)):
            out[i, j] = np.exp(a[i, j] - largest)
            total += out[i, j]
        for j in range(len(a)):
            out[i, j] = out[i, j] / total
    return out


@right("sums", square, lambda a: (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 0.01))
def layer_norm(a):
    out = np.zeros_like(a)
    for i in prange(len(a)):
        centre, squares = a[i].mean(), a.dtype.type(0)
        for j in range(len(a)):
            squares += (a[i, j] - centre) * (a[i, j] - centre)
        for j in range(len(a)):
            out[i, j] = (a[i, j] - centre) / np.sqrt(squares / a.dtype.type(len(a)) + a.dtype.type(0.01))
    return out


@right("scans", normal, np.cumsum, lambda x: np.cumsum(x, dtype=np.float64).astype(x.dtype))
def running_sum(x):
    out, total = np.zeros_like(x), x.dtype.type(0)
    for i in range(x.size):
        total += x[i]
        out[i] = total
    return out


@right(
    "scans",
    positive,
    lambda x: np.cumsum(x, dtype=np.float64).astype(x.dtype) / np.arange(1, x.size + 1, dtype=x.dtype),
)
def running_mean(x):
    out, total = np.zeros_like(x), x.dtype.type(0)
    for i in range(x.size):
        total += x[i]
        out[i] = total / x.dtype.type(i + 1)
    return out


@right("scans", normal, np.maximum.accumulate)
def running_maximum(x):
    out, largest = np.zeros_like(x), x[0]
    for i in range(x.size):
        largest = max(largest, x[i])
        out[i] = largest
    return out


@right("scans", normal, lambda x: np.convolve(x, (0.5 * 0.5 ** np.arange(64)).astype(x.dtype))[: x.size])
def exponential_average(x):
    out, level = np.zeros_like(x), x.dtype.type(0)
    for i in range(x.size):
        level += x.dtype.type(0.5) * (x[i] - level)
        out[i] = level
    return out


@right("stencils", normal, lambda x: np.pad(np.diff(x, 2), 1))
def second_difference(x):
    out = np.zeros_like(x)
    for i in prange(1, x.size - 1):
        out[i] = x[i - 1] - x.dtype.type(2.0) * x[i] + x[i + 1]
    return out


@right("stencils", normal, lambda x: np.convolve(x, np.full(9, 1 / 9, x.dtype), "valid"))
def moving_average(x):
    out = np.zeros(x.size - 8, x.dtype)
    for i in prange(out.size):
        total = x.dtype.type(0)
        for k in range(9):
            total += x[i + k]
        out[i] = total / x.dtype.type(9.0)
    return out


@right("stencils", square, lambda a: np.pad(np.diff(a, 2, 0)[:, 1:-1] + np.diff(a, 2, 1)[1:-1], 1))
def laplacian(a):
    out = np.zeros_like(a)
    for i in prange(1, len(a) - 1):
        for j in range(1, len(a) - 1):
            out[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1] - a.dtype.type(4.0) * a[i, j]
    return out


@right("stencils", positive, lambda x: np.pad(np.gradient(x, 0.1)[1:-1], 1))
def central_difference(x):
    out = np.zeros_like(x)
    for i in prange(1, x.size - 1):
        out[i] = (x[i + 1] - x[i - 1]) / x.dtype.type(0.2)
    return out


@right("products", two, np.dot, lambda x, y: (x * y).sum())
def dot(x, y):
    total = x.dtype.type(0)
    for i in prange(x.size):
        total += x[i] * y[i]
    return total


@right("products", matrix_and_vector, np.matmul, lambda a, x: (a * x).sum(1))
def matrix_times_vector(a, x):
    out = np.zeros_like(x)
    for i in prange(x.size):
        for j in range(x.size):
            out[i] += a[i, j] * x[j]
    return out


@right("products", factors, np.matmul, lambda a, b: np.einsum("ik,kj", a, b))
def matrix_product(a, b):
    out = np.zeros_like(a)
    for i in prange(len(a)):
        for k in range(len(a)):
            for j in range(len(a)):
                out[i, j] += a[i, k] * b[k, j]
    return out


@right("products", factors, lambda a, b: (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T)
def squared_distances(a, b):
    out = np.zeros_like(a)
    for i in prange(len(a)):
        for j in range(len(a)):
            for k in range(len(a)):
                out[i, j] += (a[i, k] - b[j, k]) * (a[i, k] - b[j, k])
    return out


@right("in place", normal, lambda x: np.multiply(x, 0.3, out=x), lambda x: x * 3 / 10)
def scale(x):
    for i in prange(x.size):
        x[i] = x[i] * x.dtype.type(0.3)


def euler_in_numpy(position, velocity):
    velocity -= position / 100
    position += velocity / 100


@right("in place", two, euler_in_numpy)
def euler_step(position, velocity):
    for i in prange(position.size):
        velocity[i] = velocity[i] - position.dtype.type(0.01) * position[i]
        position[i] = position[i] + position.dtype.type(0.01) * velocity[i]


def normalise_in_numpy(x):
    total = x.sum()
    x /= total
    return total


@right("in place", positive, normalise_in_numpy)
def normalise(x):
    total = x.dtype.type(0)
    for i in prange(x.size):
        total += x[i]
    for i in prange(x.size):
        x[i] = x[i] / total
    return total
