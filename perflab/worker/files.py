"""The files that a process has loaded code from, and whether they have changed since."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import cache_from_source
from types import CodeType, ModuleType
from typing import NamedTuple

import threadpoolctl

from perflab.worker.errors import is_users


class Stamp(NamedTuple):
    changed_ns: int = 0  # unlike the time of modification, `cp -p` and `mv` cannot keep this; Windows has only that
    modified_ns: int = 0
    size: int = -1


def stamp(file: str) -> Stamp:
    try:
        status = os.stat(file)
    except OSError:
        return Stamp()
    return Stamp(max(status.st_ctime_ns, status.st_mtime_ns), status.st_mtime_ns, status.st_size)


class _Libraries(threadpoolctl.ThreadpoolController):
    def __init__(self) -> None:
        self.files: list[str] = []
        super().__init__()

    def _make_controller_from_path(self, filepath: str) -> None:
        self.files.append(filepath)


def shared_libraries() -> dict[str, bool]:
    """Each one that this process has loaded, and whether its file is known to have been replaced or deleted since."""
    if sys.platform != "linux":
        return dict.fromkeys(_Libraries().files, False)
    with open("/proc/self/maps", "rb") as maps:
        files = {os.fsdecode(file) for file in re.findall(rb" r-xp [^/\n]*(/.*)", maps.read())}
    return {file.removesuffix(" (deleted)"): file.endswith(" (deleted)") for file in sorted(files)}


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, loaded: Callable[[ModuleType], None]) -> None:
        super().__init__(name, file)
        self.loaded = loaded

    def get_code(self, name: str) -> CodeType | None:
        # Python compares whole seconds and sizes, so it can take an edit's bytecode from just before the edit.
        if stamp(self.path).changed_ns >= stamp(cache_from_source(self.path)).modified_ns > 0:
            return self.source_to_code(self.get_data(self.path), self.path)
        return super().get_code(name)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self.loaded(module)


class FreshImports:
    """Inside `with`, a module of the user's is what its file now says. `loaded` is told of each one."""

    def __init__(self, loaded: Callable[[ModuleType], None] = lambda module: None) -> None:
        self.loaded = loaded

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and is_users(spec.origin):
            spec.loader = _Loader(name, spec.origin, self.loaded)
        return spec

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
