"""Send `ctypes` libraries, their functions and the types in their signatures, which pickle cannot."""

import ctypes
import operator
import os
from typing import Any

import numpy as np

from perflab.measure.isolation.files import shared_libraries
from perflab.measure.isolation.refusals import Diverged

FUNCTION: Any = vars(ctypes)["_CFuncPtr"]
NDPOINTER: Any = np.ctypeslib.ndpointer().__base__


def reduce(value: Any) -> Any:
    if isinstance(value, ctypes.CDLL):
        functions = {name: each for name, each in vars(value).items() if isinstance(each, FUNCTION)}
        return _library, _address(value), functions
    if isinstance(value, FUNCTION):
        library = (value._objects or {}).get("0")
        if isinstance(library, ctypes.CDLL) and hasattr(value, "__name__"):
            return _function, (_address(library), value.__name__, value.argtypes, value.restype, value.errcheck)
    if not isinstance(value, type) or value.__module__ == "builtins":
        return NotImplemented
    kind: Any = value
    if issubclass(value, NDPOINTER) and hasattr(value, "_dtype_"):
        return np.ctypeslib.ndpointer, (kind._dtype_, kind._ndim_, kind._shape_, kind._flags_)
    if value.__base__ is ctypes._Pointer:
        return ctypes.POINTER, (kind._type_,)
    if value.__base__ is ctypes.Array:
        return operator.mul, (kind._type_, kind._length_)
    if value.__base__ is FUNCTION and value.__name__ == "CFunctionType":
        return ctypes.CFUNCTYPE, (kind._restype_, *kind._argtypes_)
    return NotImplemented


def _address(library: ctypes.CDLL) -> tuple[type, str | None, int]:
    name = None if library._name is None else os.fspath(library._name)
    is_relative = name and os.path.dirname(name) and not os.path.isabs(name)
    if is_relative and os.path.realpath(str(name)) not in map(os.path.realpath, shared_libraries()):
        raise Diverged(f"the library {name} was loaded from another working folder; load it by its full path")
    return type(library), name, library._FuncPtr._flags_


def _library(kind: type, name: str | None, flags: int) -> ctypes.CDLL:
    return kind(name, use_errno=bool(flags & vars(ctypes)["_FUNCFLAG_USE_ERRNO"]))


def _function(address: tuple[type, str | None, int], name: str, arguments: Any, result: Any, check: Any) -> Any:
    function = _library(*address)[name]
    function.argtypes, function.restype = arguments, result
    if check is not None:
        function.errcheck = check
    return function
