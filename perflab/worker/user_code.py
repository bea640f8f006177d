"""Tell the user's modules, classes and functions from a library's, and read kernels named as `file.py:function`."""

import hashlib
import importlib
import linecache
import os
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from perflab.model import Kernel, choose
from perflab.worker.errors import explain, is_users
from perflab.worker.files import FreshImports, Stamp, stamp


def file_of(module: object) -> str:
    """Its file, or "". A lazy module is not woken."""
    file = object.__getattribute__(module, "__dict__").get("__file__") if issubclass(type(module), ModuleType) else ""
    return file if isinstance(file, str) else ""


def is_user_module(module: object) -> bool:
    """Whether it is the user's Python: from a file of theirs, a notebook, or made at run time."""
    if file := file_of(module):
        return (file.endswith(".py") and is_users(file)) or module is sys.modules["__main__"]
    if type(module) is not ModuleType:
        return False
    name = module.__name__
    top = name.partition(".")[0]
    is_made = module.__spec__ is None and name not in sys.builtin_module_names
    return name == "__main__" or (is_made and (top == name or is_user_name(top)))


def is_user_name(module: object) -> bool:
    """Whether this is the name of a module in which the user's code has run. Cython makes modules too, but empty."""
    found = sys.modules.get(module) if isinstance(module, str) else None
    return is_user_module(found) and "__builtins__" in vars(found)


def module_of(namespace: Mapping[str, Any]) -> ModuleType | None:
    module = sys.modules.get(namespace.get("__name__", ""))
    return module if getattr(module, "__dict__", None) is namespace else None


def is_user_function(function: FunctionType) -> bool:
    if module := module_of(function.__globals__):
        return is_user_module(module)
    file = function.__code__.co_filename  # libraries generate functions too, with names such as <string>
    return is_user_name(function.__globals__.get("__name__")) or (is_users(file) and not file.startswith("<"))


def user_modules() -> dict[str, ModuleType]:
    """Those that were read from a file."""
    modules = sys.modules.copy()
    names = _user_module_names(len(modules), id(next(reversed(modules.values()))))
    return {name: modules[name] for name in names if name in modules}


@lru_cache(maxsize=1)
def _user_module_names(_count: int, _newest: int) -> list[str]:
    modules = sys.modules.copy().items()
    return [name for name, module in modules if name != "__main__" and file_of(module) and is_user_module(module)]


def is_importable(module: ModuleType) -> bool:
    """Whether a new process would find its file under its name, and can run that file to its end."""
    name, file = module.__name__, file_of(module)
    if name == "__main__" or not file or sys.modules.get(name) is not module:
        return False
    is_still_loading = getattr(module.__spec__, "_initializing", False)  # so it is what has called perflab
    return not is_still_loading and _is_found(name, file, os.getcwd(), *sys.path)


@lru_cache(maxsize=1024)
def _is_found(name: str, file: str, *_place: str) -> bool:
    top, *below = name.split(".")
    spec = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    if spec is None:
        return False
    return spec.origin == file or any(
        Path(file).with_suffix("").is_relative_to(Path(folder, *below))
        for folder in spec.submodule_search_locations or ()
    )


class _Read(NamedTuple):
    module: ModuleType
    source: bytes
    imported: dict[str, Stamp]  # the user's modules that running it has loaded


_read: dict[Path, _Read] = {}


def is_kernel_file(module: ModuleType) -> bool:
    return any(each.module is module for each in _read.values())


def from_file(path: str, name: str) -> Any:
    """The function `name` of a Python file as it now stands, with the modules that it imports as they now stand."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise ValueError(f"there is no file {path!r} to take the kernel {name!r} from")
    names = vars(execute(file))
    offered = [key for key, value in names.items() if callable(value) or isinstance(value, Kernel)]
    return names[choose(f"{file.name} function", name, offered)]


def _stamps(names: Mapping[str, Any] | set[str]) -> dict[str, Stamp]:
    return {name: stamp(file_of(sys.modules.get(name))) for name in names}


def execute(file: Path) -> ModuleType:
    if any(each.imported != _stamps(each.imported) for each in _read.values()):  # two files may share a neighbour
        for name in {name for each in _read.values() for name in each.imported}:
            sys.modules.pop(name, None)
        _read.clear()
    source = file.read_bytes()
    if file in _read and _read[file].source == source:
        return _read[file].module
    module = ModuleType(f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:  # it may import its neighbours
        sys.path.append(str(file.parent))
    earlier = set(_read.pop(file).imported) if file in _read else set()
    before = user_modules().keys() - earlier
    linecache.checkcache()
    importlib.invalidate_caches()
    try:
        with FreshImports():
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        for name in (user_modules().keys() - before) | {module.__name__}:
            sys.modules.pop(name, None)
        raise ValueError(f"{file.name} could not be loaded: {_one_line(error)}") from error
    _read[file] = _Read(module, source, _stamps(user_modules().keys() - before))
    return module


def _one_line(error: BaseException) -> str:
    cause, _, place = explain(error).rpartition("\n")
    if not cause or ", line " not in place:
        cause, place = f"{cause} {place}", ""
    if isinstance(error, SystemExit):
        cause = f"it calls sys.exit({'' if error.code is None else repr(error.code)})"
    return " ".join(cause.split()) + (f" ({place})" if place else "")
