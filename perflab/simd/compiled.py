"""Compile a kernel once for each dtype, whatever the shapes and strides, and keep the machine code on disk."""

import hashlib
import pickle
import re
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

PACKAGE = Path(__file__).parents[1]
KEPT_SECONDS = 90 * 24 * 3600


def _module_name(file: Path) -> str:
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


# Read at import: a file edited later is not the code that this process runs.
_SOURCES = {
    _module_name(file): file.read_text(encoding="utf-8")
    for folder in ("simd", "operators")
    for file in (PACKAGE / folder).rglob("*.py")
}


@cache
def _imports(source: str) -> set[str]:
    """The modules of `_SOURCES` that some source takes names from."""
    found = set()
    for module, names in re.findall(r"(?m)^from (perflab\S*) import (\([^)]*|.*)", source):
        found |= {
            f"{module}.{name}" if f"{module}.{name}" in _SOURCES else module for name in re.findall(r"\w+", names)
        }
    return found & _SOURCES.keys()


@cache
def _digest(module: str, file: str) -> str:
    """Of a module and all kernel code that it imports, so that an edit to one operator leaves the others compiled."""
    own = _SOURCES.get(module) or Path(file).read_text(encoding="utf-8")
    reached, waiting = set(), {__name__, *_imports(own)}
    while waiting:
        reached |= waiting
        waiting = {each for name in waiting for each in _imports(_SOURCES[name])} - reached
    return hashlib.sha256("".join([own, *(_SOURCES[name] for name in sorted(reached))]).encode()).hexdigest()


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
        sources = _digest(function.__module__, function.__code__.co_filename)
        tools = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        settings = (str(config.OPT), config.LOOP_VECTORIZE, config.SLP_VECTORIZE, config.BOUNDSCHECK)
        self.identity = (function.__module__, function.__qualname__, sources, tools, settings)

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
