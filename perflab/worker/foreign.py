"""Send `ctypes` libraries, their functions and the types in their signatures, which pickle cannot."""

import ctypes
import operator
import os
import sys
import zlib
from typing import Any

import numpy as np
import psutil

from perflab.worker.errors import is_users
from perflab.worker.files import shared_libraries
from perflab.worker.refusals import Diverged

FUNCTION: Any = vars(ctypes)["_CFuncPtr"]
NDPOINTER: Any = np.ctypeslib.ndpointer().__base__
Address = tuple[type, str | None, int, int | None]  # the loader, the name, its flags, a checksum of the variables
POINTERS = range(1 << 40, 1 << 48)  # they differ from process to process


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


def _address(library: ctypes.CDLL) -> Address:
    name = None if library._name is None else os.fspath(library._name)
    is_relative = name and os.path.dirname(name) and not os.path.isabs(name)
    if is_relative and os.path.realpath(str(name)) not in map(os.path.realpath, shared_libraries()):
        raise Diverged(f"the library {name} was loaded from another working folder; load it by its full path")
    return type(library), name, library._FuncPtr._flags_, _variables(name)


def _variables(name: str | None) -> int | None:
    """A checksum of the global variables of a library that the user loaded by its path. Only Linux shows them."""
    if sys.platform != "linux" or not name or not os.path.dirname(name) or not is_users(file := os.path.realpath(name)):
        return None
    checksum = 0
    for mapping in psutil.Process().memory_maps(grouped=False):
        start, stop = (int(each, 16) for each in mapping.addr.split("-"))
        if mapping.perms.startswith("rw") and mapping.path == file:
            words = np.frombuffer(ctypes.string_at(start, stop - start), np.uint64)
            is_pointer = (words >= POINTERS.start) & (words < POINTERS.stop)
            checksum = zlib.crc32(np.where(is_pointer, 1, words).tobytes(), checksum)
    return checksum


def _library(kind: type, name: str | None, flags: int, variables: int | None) -> ctypes.CDLL:
    library = kind(name, use_errno=bool(flags & vars(ctypes)["_FUNCFLAG_USE_ERRNO"]))
    if _when_loaded.setdefault(name, _variables(name)) != variables:
        raise Diverged(f"calls have changed the variables of {name} in your process; load and set it up in the kernel")
    return library


_when_loaded: dict[str | None, int | None] = {}


def _function(address: Address, name: str, arguments: Any, result: Any, check: Any) -> Any:
    function = _library(*address)[name]
    function.argtypes, function.restype = arguments, result
    if check is not None:
        function.errcheck = check
    return function
