"""A pickler that sends the user's code by value, as the caller holds it, and a library's by name."""

import ctypes
import hashlib
import io
import linecache
import marshal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from importlib import import_module
from pickle import PickleBuffer
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from numba import types
from numba.extending import _Intrinsic
from numba.stencils.stencil import StencilFunc

from perflab.model import Kernel, Operator
from perflab.worker import arrival, foreign, numba_objects
from perflab.worker.digests import code_parts, digest
from perflab.worker.errors import is_users
from perflab.worker.patches import is_users_code
from perflab.worker.reach import Absent, Binding, Reach, Scope, lookup
from perflab.worker.user_code import file_of, is_kernel_file, is_user_module, is_user_name

MAX_BASE_BYTES = 64 << 20  # of an array that is sent whole for the sake of a view of it
FUNCTION_FIELDS = ("__defaults__", "__kwdefaults__", "__name__", "__qualname__", "__module__", "__doc__", "__dict__")
MEMOISED = type(cache(len))


class Unsent(NamedTuple):
    """A global that cannot be pickled, so the worker uses the one that importing its module makes."""

    binding: Binding

    def __reduce__(self) -> tuple[Any, ...]:
        return arrival.own_value, (self.binding.scope, self.binding.name, digest(self.binding.value))


@dataclass
class Shipment:
    """What the picklers of one request find out together."""

    unsent: dict[int, Unsent] = field(default_factory=dict)  # by the id of the value
    sources: dict[str, list[str]] = field(default_factory=dict)
    originals: list[tuple[str, str]] = field(default_factory=list)
    uses_ctypes: bool = False


class Pickler(cloudpickle.Pickler):
    """With `is_sent` false, its bytes are only good for telling whether anything has changed."""

    def __init__(self, reach: Reach, shipment: Shipment, is_sent: bool) -> None:
        self.file = io.BytesIO()
        self.buffers: list[PickleBuffer] = []  # the memory of arrays, which is not copied into the file
        super().__init__(self.file, protocol=5, buffer_callback=self.buffers.append)
        self.reach, self.shipment, self.is_sent = reach, shipment, is_sent
        self.visited: list[Any] = []
        self._keeps_views = False

    def dump_with_bindings(self, value: Any) -> None:
        """The value; then lists of (owner, name, value), the last of them empty."""
        self.dump(value)
        for bindings in self.reach.bindings(with_patches=self.is_sent):
            self.dump_bindings(bindings)
        self.dump([])

    def dump_bindings(self, bindings: list[Binding]) -> None:
        self._keeps_views = True
        self.dump([(scope, name, self._sendable(value)) for scope, name, value in bindings])

    def _sendable(self, value: Any) -> Any:
        if id(value) not in self.shipment.unsent:
            return value
        digest(value, self.reach.note)
        return self.shipment.unsent[id(value)]

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.shipment.unsent:
            return _same, (self._sendable(value),)
        if isinstance(value, Operator | Kernel):
            return _by_table(value)
        if isinstance(value, Scope):
            return _scope(value)
        if isinstance(value, np.ndarray):
            return _as_view(value) if self._keeps_views else NotImplemented
        self.visited.append(value)
        if (reduced := foreign.reduce(value)) is not NotImplemented:
            self.shipment.uses_ctypes |= isinstance(value, ctypes.CDLL | foreign.FUNCTION)
            return reduced
        if isinstance(value, (*numba_objects.COMPILED, _Intrinsic)):
            return self._by_name(value) or self._numba_by_value(value)
        if isinstance(value, ModuleType | type | FunctionType):
            self.reach.note(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            if not is_users_code(value) and lookup(value) is value:
                return NotImplemented
            return self._original(value) or self._function(value)
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, CellType):  # an object of its own, since two closures may share it
            with suppress(ValueError):
                return _cell, (), (value.cell_contents,), None, None, _fill_cell
            return _cell, ()
        if isinstance(value, MEMOISED) and (is_users_code(value.__wrapped__) or lookup(value) is not value):
            return _memoised, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, types.ClassInstanceType):
            return numba_objects.instance_type, (numba_objects.jitclass_of(value),)
        if isinstance(value, np.ufunc) and not _is_from_a_library(value):
            raise TypeError(f"the ufunc {value.__name__} holds machine code of this process")
        if isinstance(value, StencilFunc):
            raise TypeError("a stencil travels only as a global of a module")
        if type(value) is np.vectorize:  # its first call leaves a ufunc in it, which the next would make again
            return object.__new__, (np.vectorize,), {**vars(value), "_ufunc": {}}
        if isinstance(value, numba_objects.Bitcode) and not self.is_sent:
            return str, (value.symbol,)
        return (callable(value) and self._original(value)) or self._sentinel(value) or NotImplemented

    def _sentinel(self, value: Any) -> tuple[Any, ...] | None:
        """A library's object with no state is known by its identity, which a copy would lose."""
        kind = type(value)
        if kind is not object and (kind.__base__ is not object or getattr(value, "__dict__", None) != {}):
            return None
        reached = [scope.owner for scope in self.reach.scopes.values() if not scope.is_users]
        for home in (sys.modules.get(kind.__module__), *reached):
            for name, held in vars(home).items() if type(home) is ModuleType and not is_user_module(home) else ():
                if held is value and name != "_":
                    return arrival.attribute, (vars(home)["__name__"], name)
        return None

    def _module(self, module: ModuleType) -> Any:
        scope = self.reach.scope(module)
        if not scope.is_users and sys.modules.get(module.__name__) is not module:
            return NotImplemented
        if scope.is_users and not self.reach.shares_modules:
            scope.is_open = False
            return import_module, (module.__name__,)
        return _same, (scope,)

    def _class(self, cls: type) -> Any:
        if not is_user_name(cls.__module__):
            return self._original(cls) or super().reducer_override(cls)
        home = sys.modules[cls.__module__]
        if self.reach.scope(cls).is_imported:
            bases = [base.__qualname__ for base in cls.__mro__]
            return _user_class, (self.reach.scope(home), cls.__qualname__, bases, cls.__mro__[1:])
        if home.__name__ in cloudpickle.list_registry_pickle_by_value() or home.__name__ != cls.__module__:
            return super().reducer_override(cls)
        cloudpickle.register_pickle_by_value(home)
        try:
            return super().reducer_override(cls)
        finally:
            cloudpickle.unregister_pickle_by_value(home)

    def _original(self, value: Any) -> tuple[Any, ...] | None:
        standing = lookup(value)
        if standing is Absent or standing is value or is_users_code(value) or is_user_name(value.__module__):
            return None
        if not is_users_code(standing) and not isinstance(value, BuiltinFunctionType | np.ufunc):
            return None
        if isinstance(value, BuiltinFunctionType) and not isinstance(value.__self__, ModuleType | None):
            return None
        place = value.__module__, getattr(value, "__qualname__", value.__name__)
        self.shipment.originals.append(place)
        return arrival.original, place

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        """Its globals are its module's, whose values follow as bindings."""
        fields = {name: getattr(function, name) for name in (*FUNCTION_FIELDS, "__annotations__")}
        arguments = (function.__code__, self.reach.scope(function.__globals__), function.__closure__)
        return _function, arguments, (fields, numba_objects.extensions(function)), None, None, _fill_function

    def _code(self, code: CodeType) -> tuple[Any, ...]:
        if is_users(code.co_filename):  # so that errors can quote a cell
            self.shipment.sources[code.co_filename] = linecache.getlines(code.co_filename)
        if self.is_sent:
            return marshal.loads, (marshal.dumps(code),)
        # Marshal's bytes depend on reference counts.
        return tuple, ([code_parts(code), code.co_filename, code.co_firstlineno, code.co_linetable],)

    def _by_name(self, value: Any) -> tuple[Any, ...] | None:
        for home in (value.__module__, "perflab.simd"):
            if home in sys.modules and not is_user_name(home):
                for name, candidate in vars(sys.modules[home]).items():
                    if candidate is value and not is_users_code(value):
                        return arrival.attribute, (home, name)
        return None

    def _numba_by_value(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, _Intrinsic):
            return numba_objects.make_intrinsic, (value._defn, value._prefer_literal)
        recipe = numba_objects.recipe(value)
        if not self.is_sent:
            return numba_objects.kept, ("", *recipe)
        reach = Reach(self.reach.shares_modules)
        fingerprint = Pickler(reach, self.shipment, is_sent=False)
        fingerprint.dump_with_bindings(recipe)
        numba_objects.warn_of_stale_cache(
            value, {file_of(each.owner) for each in reach.scopes.values() if each.is_users}
        )
        key = hashlib.sha256(fingerprint.file.getbuffer())
        for buffer in fingerprint.buffers:
            key.update(buffer.raw())
        return numba_objects.kept, (key.hexdigest(), *recipe)


def _same(value: Any) -> Any:
    return value


@cache
def _is_from_a_library(ufunc: np.ufunc) -> bool:
    if hasattr(ufunc, "__module__"):
        return True
    modules = [module for module in sys.modules.copy().values() if type(module) is ModuleType]
    return any(vars(module).get(ufunc.__name__) is ufunc and not is_user_module(module) for module in modules)


def _scope(scope: Scope) -> tuple[Any, ...]:
    if isinstance(scope.owner, type):
        return _same, (scope.owner,)
    name = str(scope.names.get("__name__", "__main__"))
    if not scope.is_users:
        return import_module, (name,)
    plumbing = {key: scope.names[key] for key in ("__file__", "__package__") if key in scope.names}
    if "__path__" in scope.names:
        plumbing["__path__"] = list(scope.names["__path__"])
    if scope.owner and scope.is_imported:
        return arrival.user_module, (name, plumbing, is_kernel_file(scope.owner))
    return arrival.empty_module, (name, plumbing, scope.is_registered)


def _user_class(module: ModuleType, name: str, bases: list[str], _reached_too: tuple[type, ...]) -> type:
    return arrival.user_class(module, name, bases)


def _function(code: CodeType, module: ModuleType, cells: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(module), closure=cells)


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], list[tuple[Any, ...]]]) -> None:
    fields, extensions = state
    for name, value in fields.items():
        setattr(function, name, value)
    numba_objects.extend(function, extensions)


def _cell() -> CellType:
    return CellType()


def _fill_cell(cell: CellType, contents: tuple[Any]) -> None:
    (cell.cell_contents,) = contents


def _memoised(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**parameters)(function)


def _as_view(array: np.ndarray) -> Any:
    """A global that is a view keeps its strides, and goes on sharing memory with its base."""
    base = array.base
    if type(array) is not np.ndarray or type(base) is not np.ndarray or not base.flags.forc or base.dtype.hasobject:
        return NotImplemented
    if not array.size or (array.flags.forc and base.nbytes > max(MAX_BASE_BYTES, 2 * array.nbytes)):
        return NotImplemented
    offset = array.ctypes.data - base.ctypes.data
    return _view, (base, array.shape, array.dtype, offset, array.strides, array.flags.writeable)


def _view(base: np.ndarray, shape: Any, dtype: np.dtype, offset: int, strides: Any, is_writeable: bool) -> np.ndarray:
    view = np.ndarray(shape, dtype, base, offset, strides)
    view.flags.writeable &= is_writeable
    return view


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
