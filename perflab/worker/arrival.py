"""The worker's side of travel: give its modules the caller's values for one task, then put them back."""

import builtins
import os
import secrets
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from perflab.worker.digests import digest
from perflab.worker.errors import is_users
from perflab.worker.files import Stamp, shared_libraries, stamp
from perflab.worker.patches import Owner, patches
from perflab.worker.reach import Absent
from perflab.worker.refusals import Diverged
from perflab.worker.user_code import execute, file_of, is_user_module, user_modules

SYSTEM_FOLDERS = (sys.prefix, sys.base_prefix, "/usr/lib", "/lib", "/System", os.environ.get("SYSTEMROOT", "/lib"))


def _set(target: Owner | dict[str, Any], name: str, value: Any) -> None:
    if isinstance(target, ModuleType):
        target = vars(target)
    if isinstance(target, dict):
        if value is Absent:
            target.pop(name, None)
        else:
            target[name] = value
    elif value is not Absent:
        setattr(target, name, value)
    elif name in vars(target):
        delattr(target, name)


def _state(module: ModuleType) -> str:
    names = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    classes = [value for value in names.values() if isinstance(value, type) and value.__module__ == module.__name__]
    attributes = [{name: value for name, value in vars(cls).items() if not name.startswith("__")} for cls in classes]
    with suppress(Exception):
        return digest(([each for each in names.items() if not isinstance(each[1], ModuleType)], attributes))
    return secrets.token_hex()  # it cannot be read, so it never counts as unchanged


class Holdings:
    """What this worker has loaded and changed."""

    def __init__(self) -> None:
        self.tasks = 0
        self.is_running = False
        self._is_restored = True
        self.compile_later: list[Callable[[], None]] = []  # once the globals that Numba will freeze are in place
        self.values: list[Any] = []
        self.place: tuple[str, list[str]] = ("", [])
        self._undo: list[tuple[Owner | dict[str, Any], str, Any]] = []
        self._files: dict[str, Stamp] = {}
        self._holds_users_files = False
        self._began_ns = time.time_ns()
        self._modules_seen = 0
        self._environment = dict(os.environ)
        self._lazy: dict[str, str] = {}  # the modules that only kernels have imported, and their state just after
        self._lazy_context = ""
        self.packages: list[str] = []
        self.left_patches: set[tuple[Owner, str]] = set()

    def is_current(self, folder: str, path: list[str]) -> bool:
        old_folder, old_path = self.place
        if self._holds_users_files and (folder != old_folder or path[: len(old_path)] != old_path):
            return False  # a name may mean another file now
        return self._is_restored and all(stamp(file) == then for file, then in self._files.items())

    def begin(self, folder: str, path: list[str]) -> None:
        self.tasks += 1
        self._is_restored = False
        self._began_ns = time.time_ns()
        self.place = folder, path
        os.chdir(folder)
        sys.path[:] = path

    def bind(self, target: Owner | dict[str, Any], name: str, value: Any) -> None:
        old = (target if isinstance(target, dict) else vars(target)).get(name, Absent)
        if (
            value is Absent
            and isinstance(old, ModuleType)
            and old.__name__ == f"{getattr(target, '__name__', '')}.{name}"
        ):
            return  # a submodule, which only the worker has imported so far
        if not isinstance(target, Empty):  # compiled functions go on using those
            self._undo.append((target, name, old))
        self.values.append(value)
        if old is not value:
            _set(target, name, value)

    def note_import(self, module: ModuleType) -> None:
        if self.is_running:
            self._lazy[module.__name__] = _state(module)

    def adopt(self, name: str) -> None:
        """The caller has imported this module too by now, and holds no trace of what kernels did with it."""
        if name in self._lazy:
            self._forget_lazy_modules()

    def prepare_lazy_imports(self, context: str) -> None:
        """What such a module took from the caller's modules as it loaded may have changed."""
        if context != self._lazy_context:
            self._forget_lazy_modules()
        self._lazy_context = context

    def _forget_lazy_modules(self) -> None:
        for name in self._lazy:
            parent, _, child = name.rpartition(".")
            sys.modules.pop(name, None)
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
        self._lazy.clear()

    def end(self) -> None:
        self.is_running = False
        with suppress(Exception):  # then the next task gets a new worker
            self._restore()
            self._is_restored = True

    def _restore(self) -> None:
        if any(name not in sys.modules or _state(sys.modules[name]) != then for name, then in self._lazy.items()):
            self._forget_lazy_modules()
        while self._undo:
            target, name, old = self._undo.pop()
            if (target if isinstance(target, dict) else vars(target)).get(name, Absent) is not old:
                _set(target, name, old)
        self._watch_files()
        self.compile_later.clear()
        self.values = []
        self.left_patches.update(each for package in self.packages for each in patches(package))
        if (environment := dict(os.environ)) != self._environment:
            for name in environment.keys() - self._environment.keys():
                del os.environ[name]
            os.environ.update(self._environment)

    def _watch_files(self) -> None:
        own = [file_of(module) for module in user_modules().values()]
        own += [file for file in shared_libraries() if is_users(file) and not file.startswith(SYSTEM_FOLDERS)]
        self._holds_users_files |= bool(own)
        installed = []
        if self._modules_seen != len(sys.modules):
            self._modules_seen = len(sys.modules)
            tops = [name for name in sys.modules.copy() if "." not in name and name not in sys.stdlib_module_names]
            installed = [file_of(sys.modules.get(name)) for name in tops]
        for file in filter(None, {*own, *installed} - self._files.keys()):
            now = stamp(file)
            # One that changed during the task may have been read before or after.
            self._files[file] = now if now.changed_ns < self._began_ns else Stamp(changed_ns=-1)


holdings = Holdings()


class Empty(ModuleType):
    """Stands for a module that cannot be imported here, such as a notebook. It holds only what it is sent."""


def empty_module(name: str, plumbing: dict[str, Any], is_registered: bool) -> ModuleType:
    module = Empty(name)
    vars(module).update(plumbing, __builtins__=vars(builtins))
    if is_registered or name not in sys.modules:  # Numba imports a function's module
        holdings.bind(sys.modules, name, module)
    return module


def user_module(name: str, plumbing: dict[str, Any], is_kernel_file: bool) -> ModuleType:
    """Imported, for what that registers with Numba and for the values that cannot be sent."""
    holdings.adopt(name)
    with suppress(Exception, SystemExit):  # it may have been edited since the caller read it
        module = execute(Path(plumbing["__file__"])) if is_kernel_file else import_module(name)
        if file_of(module) == plumbing["__file__"] and is_user_module(module):
            return module
    return empty_module(name, plumbing, is_registered=True)


def attribute(module: ModuleType | str, qualified_name: str) -> Any:
    found: Any = import_module(module) if isinstance(module, str) else module
    for part in qualified_name.split("."):
        found = getattr(found, part)
    return found


def user_class(module: ModuleType, name: str, bases: list[str]) -> type:
    with suppress(AttributeError):
        cls = attribute(module, name)
        if [base.__qualname__ for base in cls.__mro__] == bases:
            return cls
    raise Diverged(f"the class {name} is not what {file_of(module)} now defines; reload that module")


def trim(cls: type, names: set[str]) -> None:
    """Hide the attributes that an edit or an earlier task has added to a class."""
    for name in vars(cls).keys() - names:
        if not name.startswith("__") or isinstance(vars(cls)[name], FunctionType):
            holdings.bind(cls, name, Absent)


def own_value(owner: Owner, name: str, expected: str) -> Any:
    """The worker's own copy of a value that cannot be pickled, if nothing tells it from the caller's."""
    value = vars(owner).get(name, Absent)
    if digest(value) != expected:
        raise Diverged(f"{owner.__name__}.{name} cannot be pickled, and has changed since its module was imported")
    return value


_originals: dict[tuple[str, str], Any] = {}


def original(module: str, name: str) -> Any:
    """A library's own function, which the caller has kept while putting another in its place."""
    return _originals.setdefault((module, name), attribute(module, name))
