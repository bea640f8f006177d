"""A digest of what a value holds, which two processes agree on and which needs no pickle of it."""

import hashlib
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
from numba.stencils.stencil import StencilFunc

from perflab.worker.user_code import is_user_function

SCALARS = (bool, int, float, complex, str, bytes, type(None), np.number, np.bool)
# Their objects change with use, in ways that say nothing of what they do.
HANDLES = ("cffi", "_cffi_backend", "concurrent", "multiprocessing", "threading", "weakref")


def code_parts(code: CodeType) -> tuple[Any, ...]:
    """All that decides what it does, wherever it stands in its file."""
    arguments = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    return code.co_code, code.co_exceptiontable, code.co_consts, names, arguments


def python_function(value: Any) -> FunctionType | None:
    """The function that Numba compiles for this object, if it is one of Numba's."""
    if not str(type(value).__module__).startswith("numba."):
        return None
    found = value.kernel_ir.func_id.func if isinstance(value, StencilFunc) else getattr(value, "__wrapped__", None)
    return found if isinstance(found, FunctionType) else None


def _parts(value: Any) -> Any:
    if isinstance(value, FunctionType) and (is_user_function(value) or value.__closure__):
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__
    if isinstance(value, type | FunctionType):
        return value.__qualname__
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, MappingProxyType):
        return dict(value)
    if isinstance(value, CodeType):
        return code_parts(value)
    if function := python_function(value):
        return function, getattr(value, "targetoptions", None)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return str(value.dtype), value.shape, hashlib.sha256(np.asarray(value).ravel().view(np.uint8).data).hexdigest()
    if str(type(value).__module__).partition(".")[0] in HANDLES:
        return None
    try:
        if isinstance(value, CellType):
            return (value.cell_contents,)
        reduced = value.__reduce_ex__(4)
    except Exception:
        return getattr(value, "__dict__", None)
    return reduced if isinstance(reduced, str) else [list(x) if isinstance(x, Iterator) else x for x in reduced[1:5]]


def digest(root: Any, note: Callable[[Any], None] = lambda value: None) -> str:
    """`note` is told of each function, class and module inside."""
    known: dict[int, tuple[Any, str]] = {}  # the value keeps its id in use

    def visit(value: Any) -> str:
        if isinstance(value, SCALARS):
            return repr(value)
        if id(value) not in known:
            known[id(value)] = value, "itself"
            if type(value) in (list, tuple):
                parts = list(map(visit, value))
            elif type(value) in (set, frozenset):
                parts = sorted(map(visit, value))
            elif type(value) is dict:
                parts = list(map(visit, value.items()))
            else:
                note(value if isinstance(value, type | FunctionType | ModuleType) else type(value))
                parts = [visit(_parts(value))]
            known[id(value)] = value, hashlib.sha256(repr((type(value).__qualname__, parts)).encode()).hexdigest()
        return known[id(value)][1]

    return visit(root)
