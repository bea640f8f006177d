"""Pickling for the worker: a cell's functions go by value, and whatever the worker can import goes by name."""

import hashlib
import io
import linecache
import marshal
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import builtin_registry
from numba.extending import _Intrinsic, intrinsic, overload

from perflab.measure.errors import is_users
from perflab.measure.isolation.user_code import from_file, from_files, user_files
from perflab.model import Kernel, Operator

KEPT_COMPILED = 128  # functions from cells


class CannotTravel(ValueError):
    @staticmethod
    def because(error: BaseException, what: str = "a kernel or an operator") -> "CannotTravel":
        return CannotTravel(
            f"{what} cannot travel to the worker process ({type(error).__name__}: {error}). "
            "Pass isolate=False to run it in this process, with no protection from a crash or an endless loop."
        )


def dumps(value: Any, what: str = "a kernel or an operator") -> bytes:
    user_files()
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)
    except Exception as error:
        raise CannotTravel.because(error, what) from error
    return pickle.dumps((os.getcwd(), sys.path, pickler.sources, file.getvalue()))


def loads(data: bytes) -> Any:
    folder, sys.path[:], sources, payload = pickle.loads(data)
    os.chdir(folder)
    for filename, lines in sources.items():  # so that errors can quote a cell
        linecache.cache[filename] = (0, None, lines, filename)
    try:
        return pickle.loads(payload)
    except Exception as error:
        raise CannotTravel.because(error) from error


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, fingerprinting: bool = False) -> None:
        super().__init__(file)
        self.fingerprinting = fingerprinting
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in from_files:
            return from_file, from_files[id(value)][1:]
        if isinstance(value, Operator | Kernel):
            return _by_table(value)
        if isinstance(value, CPUDispatcher | _Intrinsic):
            return _by_name(value) or self._numba_by_value(value)
        if isinstance(value, CodeType) and is_users(value.co_filename):
            # cloudpickle would drop the file's name. Marshal's version 2 gives equal bytes for equal code.
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value, 2),)
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented and (overloads := _overloads(value)):
            make, arguments, state, _, _, set_state = reduced
            return make, arguments, (set_state, state, overloads), None, None, _restore_overloads
        return reduced

    def _numba_by_value(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, _Intrinsic):
            return _intrinsic, (value._defn, value._prefer_literal)
        fixed = [] if value._can_compile else value.nopython_signatures
        recipe = (value.py_func, value.locals, value.targetoptions, fixed)
        if self.fingerprinting:
            return _dispatcher, ("", *recipe)
        # The key covers all that the function uses, so a change to a helper or a constant compiles it afresh.
        file = io.BytesIO()
        _Pickler(file, fingerprinting=True).dump(recipe)
        return _dispatcher, (hashlib.sha256(file.getvalue()).hexdigest(), *recipe)


def _table() -> dict[str, Operator]:
    return getattr(sys.modules.get("perflab.operators"), "OPERATORS", {})


def _by_table(value: Operator | Kernel) -> Any:
    for name, operator in _table().items():
        if value is operator:
            return _operator, (name,)
        for index, kernel in enumerate(operator.kernels):
            if isinstance(value, Kernel) and value.prepare is kernel.prepare:
                return _kernel, (name, index, value.name, value.peer)
    return NotImplemented


def _operator(name: str) -> Operator:
    return import_module("perflab.operators").OPERATORS[name]


def _kernel(operator: str, index: int, label: str, peer: bool) -> Kernel:
    return replace(_operator(operator).kernels[index], name=label, peer=peer)


def _by_name(value: Any) -> tuple[Any, ...] | None:
    for home in (value.__module__, "perflab.simd"):
        if home in sys.modules and home != "__main__" and home not in cloudpickle.list_registry_pickle_by_value():
            for name, candidate in vars(sys.modules[home]).items():
                if candidate is value:
                    return _attribute, (home, name)
    return None


def _attribute(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


_compiled: dict[str, CPUDispatcher] = {}


def _dispatcher(key: str, function: FunctionType, local_types: Any, options: Any, signatures: Any) -> CPUDispatcher:
    dispatcher = _compiled.pop(key, None)
    if dispatcher is None:
        dispatcher = CPUDispatcher(function, local_types, options)
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile(bool(signatures))
    _compiled[key] = dispatcher
    if len(_compiled) > KEPT_COMPILED:
        del _compiled[next(iter(_compiled))]
    return dispatcher


def _intrinsic(definition: FunctionType, prefer_literal: bool) -> Any:
    return intrinsic(prefer_literal=prefer_literal)(definition)


def _overloads(function: FunctionType) -> list[tuple[Any, ...]]:
    """What `@overload` and `@register_jitable` have told Numba about a function."""
    return [
        (template._overload_func, template._jit_options, template._strict, template.prefer_literal)
        for value, numba_type in builtin_registry.globals
        if value is function
        for template in numba_type.templates
        if hasattr(template, "_overload_func")
    ]


def _restore_overloads(function: FunctionType, saved: tuple[Callable[..., None], Any, list[tuple[Any, ...]]]) -> None:
    set_state, state, overloads = saved
    set_state(function, state)
    for implementation, options, strict, prefer_literal in overloads:
        overload(function, jit_options=options, strict=strict, prefer_literal=prefer_literal)(implementation)
