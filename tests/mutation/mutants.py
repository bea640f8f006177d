"""Mutation testing of the checker: plant faults in right functions, rewrite them rightly, and race them all."""

import ast
import inspect
import textwrap
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from numba import njit, prange

import perflab
from perflab import simd

BEYOND_ROUNDING = 32  # times the largest error of the right versions


class Trial(NamedTuple):
    function: str
    family: str
    dtype: str
    elements: int
    kind: str
    source: str
    is_right: bool
    roundings: float  # its largest error, over that of the right versions at the same element
    status: str
    message: str
    allclose: bool

    @property
    def is_beyond_rounding(self):
        return self.roundings > BEYOND_ROUNDING


def parsed(text):
    return ast.parse(text, mode="eval").body


def faults(node):
    """Each way in which people err at this node: its kind, and what stands there instead."""
    text = ast.unparse(node)
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("range", "prange"):
        start, stop = ["0", *map(ast.unparse, node.args)][-2:]
        yield "bound off by one", f"range({start}, {stop} - 1)"
        yield "bound off by one", f"range({start} + 1, {stop})"
        yield "dropped tail", f"range({start}, ({stop}) // 8 * 8)"
    elif isinstance(node, ast.Constant) and isinstance(node.value, float):
        yield "wrong constant", f"{node.value * 1.001}"
        yield "wrong constant", f"{node.value + 1}"
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        array, index = ast.unparse(node.value), node.slice
        if isinstance(index, ast.Tuple):
            yield "swapped index", f"{array}[{', '.join(map(ast.unparse, index.elts[::-1]))}]"
        elif isinstance(index, ast.BinOp):
            yield "swapped index", f"{array}[{ast.unparse(index.left)}]"
        elif isinstance(index, ast.Name):
            yield "swapped index", f"{array}[max(np.int64({index.id}) - 1, 0)]"
        yield "narrower type", f"narrowed({text})"


NARROWED = {
    "float32": njit(lambda value: simd.from_half(simd.to_half(np.float32(value)))),
    "float64": njit(lambda value: np.float64(np.float32(value))),
}


def replaced(tree, number, text):
    tree = deepcopy(tree)
    target = list(ast.walk(tree))[number]

    class Replace(ast.NodeTransformer):
        def visit(self, node):
            return parsed(text) if node is target else self.generic_visit(node)

    return Replace().visit(tree)


def compiled(tree, dtype="float64", **options):
    names = {"np": np, "prange": prange, "narrowed": NARROWED[dtype]}
    exec(ast.unparse(tree), names)
    return njit(names[tree.body[0].name], error_model="numpy", **options)


def versions(right, rng, mutants_each):
    """The right versions by name, the loops first; and some mutants, as (kind, source, tree)."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(right.loops)))
    tree.body[0].decorator_list = []
    rewrites = {"loops": compiled(tree), "fastmath": compiled(tree, fastmath=True)}
    rewrites |= {f"another formula {number + 1}": each for number, each in enumerate(right.formulas)}
    nodes = list(enumerate(ast.walk(tree)))
    free = [
        (number, node) for number, node in nodes if isinstance(node, ast.Call) and "prange" in ast.unparse(node.func)
    ]
    if free:
        number, node = free[0]
        start, stop = ["0", *map(ast.unparse, node.args)][-2:]
        rewrites["another order"] = compiled(replaced(tree, number, f"range({stop} - 1, {start} - 1, -1)"))
        rewrites["threads"] = compiled(tree, parallel=True)
    by_kind = {}
    for number, node in nodes:
        for kind, text in faults(node):
            if not (kind in ("narrower type", "swapped index") and f"{ast.unparse(node)}." in ast.unparse(tree)):
                by_kind.setdefault(kind, []).append((number, text))
    mutants = [
        (kind, places[chosen][1], replaced(tree, *places[chosen]))
        for kind, places in by_kind.items()
        for chosen in rng.permutation(len(places))[:mutants_each]
    ]
    return rewrites, mutants


def outputs(function, inputs):
    """What it returns and what it leaves in its arguments, worked out with no help from perflab."""
    copies = [each.copy() for each in inputs]
    returned = function(*copies)
    written = [copy for copy, before in zip(copies, inputs, strict=True) if not np.array_equal(copy, before)]
    results = written if returned is None or any(returned is each for each in written) else [returned, *written]
    return np.concatenate([np.ravel(each) for each in results or copies]).astype(np.float64)


def trials(right, rewrites, mutants, dtype, elements, rng):
    inputs = tuple(each.astype(dtype) for each in right.inputs(rng, elements))
    reference = rewrites[str(rng.choice(["loops", "another formula 1"]))]
    functions = rewrites | {str(number): function for number, (*_, function) in enumerate(mutants)}
    options = {"isolate": False, "progress": False, "budget": 1e-4, "threads": 2}
    results = perflab.race(functions, lambda n: inputs, [elements], reference=reference, **options)
    rows = {row.kernel: row for row in results.rows}

    expected = outputs(reference, inputs)
    truth = outputs(rewrites["loops"], [each.astype(np.float64) for each in inputs])
    rounding = np.spacing(np.abs(truth).astype(dtype)).astype(np.float64)
    for function in rewrites.values():
        rounding = np.maximum(rounding, np.abs(outputs(function, inputs) - truth))
    rounding = np.maximum(rounding, np.median(rounding))  # an element may be exact by luck

    described = [(name.rstrip(" 12"), name, name) for name in rewrites]
    described += [(kind, source, str(number)) for number, (kind, source, _) in enumerate(mutants)]
    for kind, source, name in described:
        got = outputs(functions[name], inputs)
        is_alike = got.shape == truth.shape
        roundings = np.nan_to_num(np.abs(got - truth) / rounding, nan=np.inf).max() if is_alike else np.inf
        where = right.loops.__name__, right.family, np.dtype(dtype).name, elements
        is_close = is_alike and np.allclose(got, expected)
        if functions[name] is not reference:
            yield Trial(
                *where, kind, source, name in rewrites, roundings, rows[name].status, rows[name].message, is_close
            )


def examine(right, seed, exponents=((2, 4), (5, 7)), mutants_each=2, dtypes=("float32", "float64")):
    """Each dtype at a random size from each range of powers of ten."""
    rng = np.random.default_rng([seed, *right.loops.__name__.encode()])
    rewrites, mutants = versions(right, rng, mutants_each)
    for dtype in dtypes:
        functions = [(kind, source, compiled(tree, dtype)) for kind, source, tree in mutants]
        for low, high in exponents:
            elements = 10 ** int(rng.integers(low, high + 1)) + int(rng.integers(1, 8))
            yield from trials(right, rewrites, functions, dtype, elements, rng)
