"""The user's own Python files: kernels named as `file.py:function`, and the modules that they have imported."""

import hashlib
import inspect
import linecache
import os
import sys
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from perflab.measure.errors import is_users
from perflab.model import Kernel, choose

from_files: dict[int, tuple[Any, str, str]] = {}  # by id: the function (which keeps the id in use), its file, its name


def from_file(path: str, name: str) -> Any:
    """The function `name` of a Python file as it now stands. The worker reads the same file for itself."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise ValueError(f"there is no file {path!r} to take the kernel {name!r} from")
    names = vars(_execute(file, file.read_bytes()))
    offered = [key for key, value in names.items() if callable(value) or isinstance(value, Kernel)]
    function = names[choose(f"{file.name} function", name, offered)]
    from_files[id(function)] = (function, str(file), name)
    return function


@cache
def _execute(file: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:  # it may import its neighbours
        sys.path.append(str(file.parent))
    linecache.checkcache(str(file))
    exec(compile(source, file, "exec"), vars(module))
    return module


def user_files() -> dict[str, int]:
    """When each of the user's imported modules was last edited."""
    return {file: os.stat(file).st_mtime_ns for file in _user_modules(len(sys.modules)) if os.path.exists(file)}


@lru_cache(maxsize=1)
def _user_modules(_module_count: int) -> list[str]:
    files = []
    for name, module in list(sys.modules.items()):
        file = inspect.getattr_static(module, "__file__", None) if type(module) is ModuleType else None
        if isinstance(file, str) and is_users(file) and module.__name__ == name != "__main__":
            files.append(file)
            if not _importable(name, file):
                cloudpickle.register_pickle_by_value(module)
    return files


@cache
def _importable(name: str, file: str) -> bool:
    """Whether a new process would find this file under this name."""
    top, *below = name.split(".")
    spec = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    if spec is None:
        return False
    return spec.origin == file or any(
        Path(file).with_suffix("").is_relative_to(Path(folder, *below))
        for folder in spec.submodule_search_locations or ()
    )
