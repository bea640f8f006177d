"""Which globals and attributes a piece of code can reach, found from the names in its bytecode.

Their values go with it to the worker. Any name that the user's code mentions is looked for in every module and class
that it reaches, so too much may go, but a module that is passed as an argument is not missed.
"""

import dis
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache, partial
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from perflab.worker.digests import SCALARS
from perflab.worker.errors import is_users
from perflab.worker.files import Stamp, stamp
from perflab.worker.patches import Owner, can_be_patched, is_users_code, patches
from perflab.worker.user_code import (
    is_importable,
    is_kernel_file,
    is_user_module,
    is_user_name,
    module_of,
)

READS_ANY_GLOBAL = {"globals", "eval", "exec"}
ANY_NAME = "getattr with a computed name"
READS_ANY_ATTRIBUTE = {ANY_NAME, "vars", "__dict__", "attrgetter"}
IMPORTS_BY_STRING = {"import_module", "__import__", "modules"}


class Absent:
    """Stands for the value of a name that the caller does not have."""


class Import(NamedTuple):
    name: str  # with its leading dots
    members: tuple[str, ...]


@dataclass
class Mentions:
    globals: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)  # of attributes, and strings that could be
    assigned: set[str] = field(default_factory=set)  # attributes
    strings: set[str] = field(default_factory=set)
    imports: list[Import] = field(default_factory=list)


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _asks_for_a_constant(steps: list[dis.Instruction]) -> bool:
    """Whether these are the arguments of `getattr(a.b, "c")`, with or without a simple default."""
    kinds = " ".join(step.opname for step in steps[:12])
    return bool(re.match(r"LOAD_\w+ (LOAD_ATTR )*LOAD_CONST (LOAD_(?!ATTR|METHOD)\w+ )?(PRE)?CALL", kinds))


@lru_cache(maxsize=4096)
def mentions(outer: CodeType) -> Mentions:
    found = Mentions()
    for code in nested(outer):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname.endswith(("_GLOBAL", "_GLOBALS")) or step.opname == "LOAD_NAME":
                found.globals.add(step.argval)
                if step.argval == "getattr" and not _asks_for_a_constant(steps[place + 1 :]):
                    found.names.add(ANY_NAME)
            elif step.opname == "IMPORT_NAME":
                level, members = steps[place - 2].argval, steps[place - 1].argval
                found.imports.append(Import("." * level + step.argval, members or ()))
            elif step.opname == "STORE_ATTR":
                found.assigned.add(step.argval)
        found.names.update(code.co_names)
        found.strings.update(each for each in code.co_consts if isinstance(each, str) and len(each) < 100)
    if found.names & (READS_ANY_GLOBAL | READS_ANY_ATTRIBUTE | {"getattr", "hasattr", "setattr"}):
        found.names |= found.strings
    return found


@lru_cache(maxsize=256)
def compiled(file: str, _stamp: Stamp) -> CodeType:
    return compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)


@dataclass(eq=False)
class Scope:
    """The names of a module or a class; or, with no owner, the globals of functions whose module is gone."""

    names: Mapping[str, Any]
    owner: Owner | None
    is_users: bool
    is_imported: bool  # the worker makes its own from the source, rather than an empty one
    is_registered: bool = False  # an import in the worker should find it
    is_open: bool = False  # code holds the owner itself, and may ask it for any attribute


class Binding(NamedTuple):
    scope: Scope
    name: str
    value: Any


def lookup(value: Any) -> Any:
    """What stands under this value's name in its module."""
    with suppress(AttributeError, KeyError, TypeError):
        found = sys.modules[value.__module__]
        for part in getattr(value, "__qualname__", value.__name__).split("."):
            found = getattr(found, part)
        return found
    return Absent


def is_plain(value: Any) -> bool:
    return all(map(is_plain, value)) if type(value) is tuple else issubclass(type(value), SCALARS)


def _is_special(name: str) -> bool:
    return name.startswith("_") and name.endswith("_")


class Reach:
    """Grows as it is told of functions, classes and modules. `bindings` gives each name once."""

    def __init__(self, shares_modules: bool = True) -> None:
        self.shares_modules = shares_modules
        self.scopes: dict[int, Scope] = {}
        self.packages: set[str] = set()  # libraries that the user's code calls
        self.imports_lazily = False  # something that the caller has not imported
        self._names: set[str] = set()
        self._assigned: set[str] = set()
        self._seen: set[Any] = set()
        self._waiting: deque[Binding] = deque()

    def scope(self, owner: Owner | dict[str, Any]) -> Scope:
        if isinstance(owner, dict):
            owner = module_of(owner) or owner
        if id(owner) not in self.scopes:
            self.scopes[id(owner)] = self._new_scope(owner)
        return self.scopes[id(owner)]

    def _new_scope(self, owner: Owner | dict[str, Any]) -> Scope:
        if isinstance(owner, dict):
            return Scope(owner, None, is_users=True, is_imported=False)
        if isinstance(owner, type):
            if not is_user_name(owner.__module__):
                return Scope(vars(owner), owner, is_users=False, is_imported=True)
            is_imported = lookup(owner) is owner and self.scope(sys.modules[owner.__module__]).is_imported
            return Scope(vars(owner), owner, is_users=True, is_imported=is_imported)
        if not is_user_module(owner):
            return Scope(vars(owner), owner, is_users=False, is_imported=True)
        is_imported = self.shares_modules and (is_kernel_file(owner) or is_importable(owner))
        is_registered = self.shares_modules and sys.modules.get(owner.__name__) is owner
        return Scope(vars(owner), owner, is_users=True, is_imported=is_imported, is_registered=is_registered)

    def _is_new(self, *key: Any) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def note(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            if self._is_new(value):
                self._note_function(value)
        elif isinstance(value, ModuleType):
            self.scope(value).is_open = True
        elif isinstance(value, type):
            for cls in filter(can_be_patched, value.__mro__):
                self.scope(cls).is_open = True

    def _note_function(self, function: FunctionType) -> None:
        scope = self.scope(function.__globals__)
        package = str(scope.names.get("__name__")).partition(".")[0]
        if package == "perflab" and not scope.is_users:
            return
        found = mentions(function.__code__)
        if not scope.is_users:
            self._note_settings(scope, found.globals)
            self.packages.add(package)
            return
        names = set(found.globals)
        if found.globals & READS_ANY_GLOBAL:
            names |= (scope.names.keys() if scope.is_imported else found.strings & scope.names.keys()) - {
                "__builtins__"
            }
        for name in sorted(names):
            self._bind(scope, name)
        self.packages.add("builtins")
        self._note_code(found, scope.names.get("__package__"))

    def _note_settings(self, scope: Scope, names: set[str]) -> None:
        """What a library's function reads from its own module, where the user may have changed it."""
        for name in sorted(names & scope.names.keys()):
            value = scope.names[name]
            if type(value) is FunctionType and value.__globals__ is scope.names:
                self.note(value)
            elif is_plain(value) and not name.startswith("_"):
                self._bind(scope, name)

    def _note_code(self, found: Mentions, package: str | None) -> None:
        self._names |= found.names
        self._assigned |= found.assigned
        imports = list(found.imports)
        if found.names & IMPORTS_BY_STRING:
            self.imports_lazily = True
            imports += [Import(name, ()) for name in sorted(found.strings) if name in sys.modules]
        for name, members in imports:
            with suppress(ImportError):
                parts = resolve_name(name, package).split(".")
                for end in range(len(parts)):
                    self._note_import(".".join(parts[: end + 1]))
                for member in members:
                    self._note_member(".".join(parts), member)

    def _note_member(self, name: str, member: str) -> None:
        names = getattr(sys.modules.get(name), "__dict__", {})
        if member == "*":
            self._names |= {each for each in names if not each.startswith("_")}
        elif "__path__" in names and member not in names:
            self._note_import(f"{name}.{member}")

    def _note_import(self, name: str) -> None:
        if not self._is_new(name):
            return
        if isinstance(module := sys.modules.get(name), ModuleType):
            if self.shares_modules or not is_user_module(module):
                self.note(module)
                self._note_library(module)
                self._waiting.append(Binding(self.scope(module), "__name__", module.__name__))  # so that it is sent
            return
        self.imports_lazily = True
        parent = name.rpartition(".")[0]
        if not self.shares_modules or (parent and parent not in sys.modules):  # `find_spec` would import the parent
            return
        with suppress(ValueError, SyntaxError, OSError):  # the worker meets the same trouble, and reports it
            spec = find_spec(name)
            if spec and spec.origin and spec.origin.endswith(".py") and is_users(spec.origin):
                self._note_code(mentions(compiled(spec.origin, stamp(spec.origin))), spec.parent)

    def _note_library(self, value: Any) -> None:
        if isinstance(value, ModuleType):
            name = value.__name__
        else:
            name = (value if isinstance(value, type | FunctionType) else type(value)).__module__
        package = str(name).partition(".")[0]
        if (
            package not in ("perflab", "numba")
            and package in sys.modules
            and not is_user_name(name)
            and not is_user_name(package)
        ):
            self.packages.add(package)

    def _bind(self, scope: Scope, name: str) -> None:
        if not self._is_new(scope, name):
            return
        value = scope.names.get(name, Absent)
        if value is not Absent and scope.is_users:
            self._note_library(value)
        if value is not Absent or scope.is_imported:
            self._waiting.append(Binding(scope, name, value))

    def _attributes(self, scope: Scope) -> set[str]:
        if isinstance(scope.owner, type) and scope.is_users:
            return {name for name, value in scope.names.items() if scope.is_imported and _is_state(scope, name, value)}
        held = self._names & scope.names.keys()
        if scope.is_users and scope.is_imported and self._names & READS_ANY_ATTRIBUTE:
            held = set(scope.names)
        if scope.is_users:
            return {name for name in held | self._names if name not in _MODULE_PLUMBING}
        missing = self._assigned - held if isinstance(scope.owner, ModuleType) else set()
        return {name for name in held if not _is_special(name) and _can_be_compared(scope.names[name])} | missing

    def bindings(self, with_patches: bool) -> Iterator[list[Binding]]:
        """In rounds, since pickling the values of one round may reach more."""
        while True:
            for scope in list(self.scopes.values()):
                if scope.is_open and self._is_new(scope, len(self._names), len(self._assigned)):
                    for name in sorted(self._attributes(scope)):
                        self._bind(scope, name)
            for package in sorted(self.packages) if with_patches else ():
                for owner, name in patches(package) if self._is_new("patches", package) else ():
                    self._bind(self.scope(owner), name)
            if not self._waiting:
                return
            waiting, self._waiting = list(self._waiting), deque()
            yield waiting


_MODULE_PLUMBING = {"__builtins__", "__spec__", "__loader__", "__dict__", "__class__", "__cached__"}


def _is_state(scope: Scope, name: str, value: Any) -> bool:
    """Whether an attribute of a class is the user's, rather than something that Python or a metaclass keeps there."""
    if is_users_code(value):
        return not isinstance(value, Enum)
    is_slot = hasattr(type(value), "__get__") and not callable(value) and type(value) not in (classmethod, property)
    return not (_is_special(name) or is_slot or name == "_abc_impl" or isinstance(value, Enum))


def _can_be_compared(value: Any) -> bool:
    """Whether a library's attribute is the same in every process, unless somebody has changed it."""
    if is_plain(value) or is_users_code(value) or type(value) is partial:
        return True
    if type(value) is ModuleType:
        return sys.modules.get(value.__name__) is value
    return callable(value) and (lookup(value) is value or type(value).__name__ in ("ufunc", "vectorize"))
