"""Numba's functions arrive with their options, and as the caller has compiled them."""

import os

import numba
import numpy as np
import pytest

from perflab.worker import shipping

X = np.ones(3)
HEAD = "import numba, numpy as np\nfrom numba.experimental import jitclass\nN = 1\n"
KINDS = {
    "njit": "@numba.njit\ndef g(x): return x + N",
    "signature": "@numba.njit('f8[:](f8[:])')\ndef g(x): return x + N",
    "parallel": "@numba.njit(parallel=True)\ndef g(x): return x + N",
    "cached": "@numba.njit(cache=True)\ndef g(x): return x + N",
    "vectorize": "@numba.vectorize\ndef g(x): return x + N",
    "typed vectorize": "@numba.vectorize(['f8(f8)'])\ndef g(x): return x + N",
    "guvectorize": "@numba.guvectorize(['f8[:], f8[:]'], '(n)->(n)')\ndef g(x, out): out[:] = x + N",
    "cfunc": "@numba.cfunc('f8(f8)')\ndef c(x): return x + N\ndef g(x): return [c.ctypes(x[0])]",
    "jitclass": (
        "@jitclass([('a', numba.f8)])\nclass K:\n    def __init__(self, a): self.a = a\n"
        "    def get(self): return self.a + N\n@numba.njit\ndef g(x): return np.full(1, K(x[0]).get())"
    ),
}
COUNTING = """
    def counted(f, x):
        from numba.core import event
        with event.install_recorder("numba:compile") as compiles:
            return f(x)[0], len(compiles.buffer) > 0
"""


@pytest.mark.parametrize("kind", KINDS)
def test_globals_are_frozen_when_the_caller_compiles(project, cell, there, kind):
    module = project.module("frozen_" + kind.replace(" ", "_"), HEAD + KINDS[kind])
    counted = cell(COUNTING)["counted"]
    module.N = 2
    found, _ = there(counted, module.g, X)
    assert there(counted, module.g, X) == (found, False)
    assert module.g(X)[0] == found
    module.N = 3
    assert there(counted, module.g, X)[0] == module.g(X)[0] == found


def test_a_new_function_links_with_the_callers_old_helper(cell, there):
    names = cell(HEAD + "@numba.njit\ndef helper(v): return v + N\nhelper(1.0)\nN = 5")
    cell("@numba.njit\ndef f(x): return helper(x[0]) + N")
    assert there(names["f"], X) == names["f"](X) == 7


def test_code_with_addresses_in_it_is_compiled_again_unless_it_is_outdated(project, there):
    module = project.module("big", HEAD + "TABLE = np.ones(200_000)\n@numba.njit\ndef g(i): return TABLE[i] + N")
    assert module.g(5) == there(module.g, 5) == there(module.g, 5) == 2
    module.N = 2
    with pytest.raises(shipping.CannotTravel, match="g was compiled when N had another value"):
        there(module.g, 5)


def test_a_modules_attribute_that_such_code_has_frozen(project, cell, there):
    project.module("settings", "N = 1")
    g = cell(HEAD + "import settings\nTABLE = np.ones(200_000)\ng = numba.njit(lambda i: TABLE[i] + settings.N)")["g"]
    assert g(5) == there(g, 5) == 2
    cell("settings.N = 2")
    with pytest.raises(shipping.CannotTravel, match=r"when settings\.N had another value"):
        there(g, 5)


def test_a_stencil(project, there):
    module = project.module(
        "stencilled", HEAD + "s = numba.stencil(lambda a: a[0] + N)\ng = numba.njit(lambda x: s(x))"
    )
    assert there(module.g, X)[0] == 2


def test_a_setting_of_the_compiler(cell, there, monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    with pytest.raises(IndexError):
        there(cell(HEAD + "g = numba.njit(lambda x: x[3])")["g"], X)


def test_an_array_changed_in_place_is_compiled_in_afresh(cell, there):
    names = cell(HEAD + "TABLE = np.ones((2, 2), order='F')\ng = numba.njit(lambda: TABLE[0, 1])")
    for value in (2, 3):
        names["TABLE"][0, 1] = value
        assert there(names["g"]) == value


def test_options(cell, there):
    names = cell("""
        import numba
        from perflab.simd.compiled import ScalarCompiler
        @numba.njit(pipeline_class=ScalarCompiler, locals={"y": numba.int8}, boundscheck=True)
        def f(x):
            y = 300
            return x[0] + y
        def seen(f, x): return f(x), f._compiler.pipeline_class.__name__, f.targetoptions["boundscheck"]
    """)
    assert there(names["seen"], names["f"], X) == (45, "ScalarCompiler", True)


def test_numbas_stale_cache_is_not_used_or_else_is_named(project, there, cell):
    source = "import numba\nfrom inner import helper\n@numba.njit(cache=True)\ndef g(x): return helper(x)"
    helper = "import numba\n@numba.njit\ndef helper(x): return x + {}"
    inner = project.module("inner", helper.format(1))
    outer = project.module("outer", source)
    assert outer.g(0) == 1
    project.write("inner.py", helper.format(20))
    later = os.stat(inner.__file__).st_mtime + 5
    os.utime(inner.__file__, (later, later))
    cell("import importlib, inner, outer\nimportlib.reload(inner), importlib.reload(outer)")
    assert there(outer.g, 0) == 20
    assert outer.g(0) == 1
    with pytest.warns(UserWarning, match=r"cache, which is older than inner\.py"):
        assert there(outer.g, 0) == 1


def test_a_module_may_extend_numba(project, there):
    source = """
        import numba
        from numba.extending import lower_builtin, overload_method, type_callable
        @overload_method(numba.types.Array, "second")
        def _(x): return lambda x: x[1]
        def seven(): ...
        @type_callable(seven)
        def _(context): return lambda: numba.int64
        @lower_builtin(seven)
        def _(context, builder, signature, arguments): return context.get_constant(numba.int64, 7)
        @numba.njit
        def g(x): return x.second() + seven()
    """
    assert there(project.module("extension", source).g, X) == 8
