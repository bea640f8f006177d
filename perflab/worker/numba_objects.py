"""Send the user's Numba functions with their options, and with the machine code that the caller has already compiled.

Numba freezes a function's globals when it compiles it, so that code is what the caller holds, whatever they are now.
"""

import copy
import itertools
import secrets
import warnings
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

from numba import types
from numba.core import caching, ir, sigutils
from numba.core.bytecode import FunctionIdentity
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing.asnumbatype import as_numba_type
from numba.core.typing.templates import builtin_registry
from numba.experimental import jitclass
from numba.experimental.jitclass.base import JitClassType
from numba.extending import intrinsic, overload
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from perflab.worker.arrival import holdings
from perflab.worker.errors import is_users
from perflab.worker.files import stamp
from perflab.worker.reach import is_plain
from perflab.worker.refusals import Diverged
from perflab.worker.user_code import is_user_module

COMPILED = (CPUDispatcher, DUFunc, GUFunc, CFunc, JitClassType)
MAX_KEPT = 128
# Types that mean the same in every process.
PORTABLE = (
    *(types.Number, types.Boolean, types.Array, types.NoneType, types.Omitted, types.UnicodeType, types.Literal),
    *(types.CPointer, types.RawPointer, types.Record, types.NPDatetime, types.NPTimedelta),
)
# By library: the environments of the functions linked into it, and the attributes that it may have frozen.
_linked: WeakKeyDictionary[Any, list[Environment]] = WeakKeyDictionary()
_attributes: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()


def prepare_worker() -> None:
    # A symbol's name holds this number, and code from the caller must not meet other code under its name.
    FunctionIdentity._unique_ids = itertools.count(secrets.randbits(48))

    def enable(cache: Any) -> None:  # Numba's cache misses edits to other files, and the values of globals
        cache._enabled = not is_users(cache._py_func.__code__.co_filename)

    caching.Cache.enable = enable


class Bitcode:
    """A library of the caller's, which is read only when it is really sent."""

    _read: ClassVar[WeakKeyDictionary[Any, bytes]] = WeakKeyDictionary()

    def __init__(self, library: Any, symbol: str) -> None:
        self.library, self.symbol = library, symbol

    def __reduce__(self) -> tuple[Any, ...]:
        if self.library not in self._read:
            with global_compiler_lock:
                module = self.library._final_module
                if not any(module.functions):  # it came from a disk cache
                    module = self.library._get_module_for_linking()
                self._read[self.library] = module.as_bitcode()
        return tuple, ([self.library.name, "bitcode", self._read[self.library]],)


class Overload(NamedTuple):
    signature: Any
    library: Any
    descriptor: Any
    environments: list[tuple[str, list[Any]]]  # the name and the constants of each, its own first
    initialisers: list[Callable[[], None]]


def _is_portable(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(map(_is_portable, kind))
    if isinstance(kind, types.List | types.ListType | types.DictType):
        return _is_portable(kind.iterator_type.yield_type)
    return _is_portable(kind.type) if isinstance(kind, types.Optional) else isinstance(kind, PORTABLE)


def _refuse_if_outdated(function: FunctionType, result: CompileResult) -> None:
    """For code that has to be compiled again, since it holds addresses or types of this process."""
    name, code = function.__name__, function.__code__
    # Numba keeps no record of a module's attributes, so they are known only from when perflab first saw this code.
    modules: list[Any] = [function.__globals__.get(each) for each in code.co_names]
    attributes = {
        f"{module.__name__}.{each}": repr(vars(module)[each])
        for module in filter(is_user_module, modules)
        for each in code.co_names
        if each in vars(module) and is_plain(vars(module)[each])
    }
    changed = [
        each
        for each, then in _attributes.setdefault(result.library, attributes).items()
        if attributes.get(each) != then
    ]
    for block in getattr(result.type_annotation, "blocks", {}).values():
        for frozen in (getattr(statement, "value", None) for statement in block.body):
            if isinstance(frozen, ir.Global) and frozen.name in code.co_names:
                now = function.__globals__.get(frozen.name, frozen.value)
                is_same = now is frozen.value or (is_plain(now) and repr(now) == repr(frozen.value))
                if not is_same and frozen.loc.filename == code.co_filename:
                    changed.append(frozen.name)
    if changed:
        raise Diverged(f"{name} was compiled when {changed[0]} had another value; define {name} again")


def _overloads(function: FunctionType, results: Any) -> list[Overload]:
    sent = []
    for result in [result for result in results if not result.objectmode]:  # object mode reads globals as it runs
        is_portable = all(map(_is_portable, (result.signature.return_type, *result.signature.args)))
        if result.lifted or result.library.has_dynamic_globals or not is_portable:
            _refuse_if_outdated(function, result)
            continue
        descriptor = copy.copy(result.fndesc)
        descriptor.typemap = descriptor.calltypes = descriptor.global_dict = None
        if result.library not in _linked:
            _linked[result.library] = result.referenced_envs or result._find_referenced_environments()
        environments = [(each.env_name, each.consts) for each in (result.environment, *_linked[result.library])]
        library = Bitcode(result.library, descriptor.mangled_name)
        sent.append(Overload(result.signature, library, descriptor, environments, list(result.reload_init or ())))
    return sent


_environments: dict[str, Environment] = {}  # machine code points at them, so they must outlive it


def _environment(name: str, constants: list[Any]) -> Environment:
    if name not in _environments:
        _environments[name] = Environment._memo[name] = Environment({"__name__": "__main__"})
        _environments[name].env_name = name
        _environments[name].consts[:] = constants
    return _environments[name]


class _Received(caching.NullCache):
    def __init__(self, overloads: list[Overload]) -> None:
        self.overloads = {each.signature.args: each for each in overloads}

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        sent = self.overloads.pop(tuple(sigutils.normalize_signature(signature)[0]), None)
        if sent is None:
            return None
        context.refresh()
        own, *linked = itertools.starmap(_environment, sent.environments)
        parts = (sent.library, sent.descriptor, own, sent.signature, False, (), "", sent.initialisers, linked)
        return CompileResult._rebuild(context, *parts)


def recipe(value: Any) -> tuple[Any, ...]:
    """A function that makes the like of `value` in the worker, and its arguments."""
    if isinstance(value, CPUDispatcher):
        sent = _overloads(value.py_func, value.overloads.values())
        wanted = [each.signature for each in (sent if value._can_compile else value.overloads.values())]
        options = (value.locals, value.targetoptions, value._compiler.pipeline_class)
        return _dispatcher, value.py_func, options, wanted, value._can_compile, sent
    if isinstance(value, CFunc):
        compiler = value._compiler
        options = (compiler.locals, compiler.targetoptions, compiler.pipeline_class)
        library = None if value._library.has_dynamic_globals else Bitcode(value._library, value._wrapper_name)
        return _cfunc, value._pyfunc, value._sig, options, library, value._wrapper_name
    if isinstance(value, JitClassType):
        return _jitclass, value.__base__, list(value.class_type.struct.items())
    inner = value._dispatcher
    sent = _overloads(inner.py_func, inner.overloads.values())
    if isinstance(value, DUFunc):
        options = (value.identity, False, {**inner.targetoptions, "locals": inner.locals})
        return _vectorized, inner.py_func, options, list(inner.overloads), value._frozen, sent
    builder = value.gufunc_builder
    settings = (builder.signature, value._identity, False, value._is_dynamic, builder.targetoptions)
    return _guvectorized, inner.py_func, (*settings, builder.writable_args), builder._sigs, value._frozen, sent


def _dispatcher(function: FunctionType, options: Any, signatures: Any, can_compile: bool, sent: Any) -> CPUDispatcher:
    def finish() -> None:
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile(not can_compile)

    dispatcher = CPUDispatcher(function, *options)
    dispatcher._cache = _Received(sent)
    holdings.compile_later.append(finish)
    return dispatcher


def _cfunc(function: FunctionType, signature: Any, options: Any, library: Any, symbol: str) -> CFunc:
    made = CFunc(function, (signature.args, signature.return_type), *options)
    if library is None:
        holdings.compile_later.append(made.compile)
        return made
    cpu_target.target_context.refresh()
    made._library, made._wrapper_name = cpu_target.target_context.codegen().unserialize_library(library), symbol
    made._wrapper_address = made._library.get_pointer_to_function(symbol)
    return made


def _jitclass(cls: type, fields: list[tuple[str, Any]]) -> JitClassType:
    return jitclass(cls, fields)


def _vectorized(function: FunctionType, options: Any, signatures: Any, is_frozen: bool, sent: Any) -> DUFunc:
    def finish() -> None:
        for signature in signatures:
            made.add(signature)
        if is_frozen:
            made.disable_compile()

    made = DUFunc(function, *options)
    made._dispatcher.cache = _Received(sent)
    holdings.compile_later.append(finish)
    return made


def _guvectorized(function: FunctionType, options: Any, signatures: Any, is_frozen: bool, sent: Any) -> GUFunc:
    def finish() -> None:
        for signature in signatures:
            made.add(signature)
        if signatures:
            made.build_ufunc()
        made._frozen = is_frozen

    made = GUFunc(function, *options)
    made._dispatcher.cache = _Received(sent)
    holdings.compile_later.append(finish)
    return made


_kept: dict[str, Any] = {}
_used: set[str] = set()
_frozen_values: dict[str, dict[int, list[Any]]] = {}


def kept(key: str, make: Callable[..., Any], *arguments: Any) -> Any:
    """`key` covers all that the function reaches, so a change to a helper or a constant compiles it afresh."""
    _kept[key] = _kept.pop(key) if key in _kept else make(*arguments)
    _used.add(key)
    return _kept[key]


def end_task(succeeded: bool) -> None:
    """Without success, some of the functions that it received may be half made."""
    for key in _used:
        results = getattr(getattr(_kept[key], "_dispatcher", _kept[key]), "overloads", None)
        if results is None or any(result.library.has_dynamic_globals for result in results.values()):
            # Numba refers to a large global array by its address, and does not keep it alive.
            _frozen_values.setdefault(key, {}).setdefault(len(results or ()), holdings.values)
    for key in list(_kept)[:-MAX_KEPT] if succeeded else _used:
        del _kept[key]
        _frozen_values.pop(key, None)
    _used.clear()


def warn_of_stale_cache(value: Any, sources: set[str]) -> None:
    if not isinstance(value, CPUDispatcher) or not value.stats.cache_hits or not hasattr(value._cache, "_cache_file"):
        return
    index = value._cache._cache_file._index_path
    for file in sorted(sources):
        if stamp(file).modified_ns > stamp(index).modified_ns > 0:
            warnings.warn(
                f"{value.__name__} came from Numba's cache, which is older than {Path(file).name}. That older code is "
                f"what Python runs, and what is judged. To judge the edit, delete {index} and restart Python.",
                stacklevel=1,
            )


def jitclass_of(instance_type: Any) -> JitClassType:
    return next(cls for cls, kind in as_numba_type.lookup.items() if kind == instance_type)


def instance_type(cls: JitClassType) -> Any:
    return cls.class_type.instance_type


def make_intrinsic(definition: FunctionType, prefer_literal: bool) -> Any:
    return intrinsic(prefer_literal=prefer_literal)(definition)


def extensions(function: FunctionType) -> list[tuple[Any, ...]]:
    """What `@overload` and `@register_jitable` have told Numba about a function."""
    known = [kind for value, kind in builtin_registry.globals if value is function]
    templates = [template for kind in known for template in kind.templates]
    if not all(hasattr(template, "_overload_func") for template in templates):
        raise TypeError(f"{function.__name__} extends Numba at a lower level than @overload")
    return [(each._overload_func, each._jit_options, each._strict, each.prefer_literal) for each in templates]


def extend(function: FunctionType, saved: list[tuple[Any, ...]]) -> None:
    for implementation, options, strict, prefer_literal in saved:
        overload(function, jit_options=options, strict=strict, prefer_literal=prefer_literal)(implementation)
