"""Compile a kernel once for each dtype, whatever the shapes and strides, and keep the machine code on disk."""

import hashlib
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types
from numba.core import compiler, config, serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary

from perflab.model import Call, as_bits
from perflab.storage import cache_directory, read_checked, write_checked

KEPT_SECONDS = 90 * 24 * 3600


@cache
def _digest(source: Path) -> str:
    files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


# Taken at import: a file edited later is not the code that this process runs.
_SHARED_SOURCES = [_digest(Path(__file__).parents[1] / folder) for folder in ("simd", "operators")]


@cache
def _prune(folder: Path) -> None:
    """Each upgrade leaves a set of files behind. An old one that is still wanted is compiled again."""
    with suppress(OSError):
        for file in folder.iterdir():
            if time.time() - file.stat().st_mtime > KEPT_SECONDS:
                file.unlink()


class _DiskCache(NullCache):
    """One file for each function, signature, CPU and version of the sources.

    Numba's own cache misses edits to helpers in other files, and has an index that two processes can race on.
    """

    def __init__(self, function: Any) -> None:
        own_source = _digest(Path(function.__code__.co_filename))
        tools = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        settings = (str(config.OPT), config.LOOP_VECTORIZE, config.SLP_VECTORIZE, config.BOUNDSCHECK)
        self.identity = (function.__module__, function.__qualname__, own_source, _SHARED_SOURCES, tools, settings)

    def _file(self, signature: Any, context: Any) -> Path:
        key = repr((self.identity, signature, context.codegen().magic_tuple()))
        return cache_directory() / "kernels" / hashlib.sha256(key.encode()).hexdigest()[:32]

    def load_overload(self, signature: Any, context: Any) -> Any:
        stored = read_checked(self._file(signature, context))
        if stored is None:
            return None
        try:
            payload = pickle.loads(stored)
        except (ImportError, AttributeError):  # a class in it is gone
            return None
        context.refresh()
        return compiler.CompileResult._rebuild(context, *payload)

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses of this process
            return
        file = self._file(signature, result.target_context)
        write_checked(file, serialize.dumps(result._reduce()))
        _prune(file.parent)


class _ScalarLibrary(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("noimplicitfloat")  # both of LLVM's vectorisers leave such a function alone
        super().add_ir_module(module)


class ScalarCompiler(compiler.Compiler):
    """`@njit(pipeline_class=ScalarCompiler)` compiles a function with the vectoriser off."""

    def __init__(self, typing: Any, context: Any, library: Any, *rest: Any) -> None:
        library = _ScalarLibrary(context.codegen(), "scalar")
        library.enable_object_caching()
        super().__init__(typing, context, library, *rest)


_specialised: dict[Any, Any] = {}


def _kind(value: Any) -> Any:
    """What decides a value's Numba type, found far more quickly than the type."""
    if isinstance(value, tuple):
        return type(value), *map(_kind, value)
    return (value.dtype, value.ndim) if isinstance(value, np.ndarray) else type(value)


def _dispatcher(function: Any, signature: tuple[Any, ...], vectorise: bool) -> Any:
    if not vectorise:  # under its own name, or its symbol could be mistaken for the vectorised one's
        name = f"{function.__qualname__}_scalar"
        function = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        function.__qualname__ = name
    pipeline = compiler.Compiler if vectorise else ScalarCompiler
    dispatcher = numba.njit(function, pipeline_class=pipeline, nogil=True, error_model="numpy", _nrt=False)
    # The cache's key knows nothing of a closure's values, or of what a user's file imports.
    if function.__module__.startswith("perflab.") and not function.__closure__:
        dispatcher._cache = _DiskCache(function)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def specialise(function: Callable[..., Any], *args: Any, vectorise: bool = True, layouts: str = "") -> Call:
    """The call of a plain function, compiled for the types of `args`. It may not allocate.

    Arrays are contiguous, unless `layouts` has A (any strides) rather than C as the letter for one.
    """
    args = tuple(map(as_bits, args))
    key = (function, vectorise, layouts, *map(_kind, args))
    if key not in _specialised:
        letters = iter(layouts)
        signature = tuple(
            kind.copy(layout=next(letters, "C"), readonly=False) if isinstance(kind, types.Array) else kind
            for kind in map(numba.typeof, args)
        )
        _specialised[key] = _dispatcher(function, signature, vectorise)
    return Call(_specialised[key], args)
