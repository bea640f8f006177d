"""Find monkeypatches: the user's code where a library's module or class had its own."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial, partialmethod
from itertools import chain
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from perflab.worker.digests import python_function
from perflab.worker.user_code import is_user_function, is_user_name

Owner = ModuleType | type
IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def can_be_patched(cls: type) -> bool:
    return not cls.__flags__ & IMMUTABLE_TYPE


def is_users_code(value: Any) -> bool:
    kind = type(value)  # `isinstance` would wake a lazy proxy
    if kind is FunctionType:
        return is_user_function(value) or is_user_name(value.__module__)
    if kind in (staticmethod, classmethod, MethodType):
        return is_users_code(value.__func__)
    if kind in (partial, partialmethod):
        return is_users_code(value.func)
    if kind is property:
        return is_users_code(value.fget)
    if not callable(value):
        return False
    if function := python_function(value):
        return is_users_code(function)
    home = (value if issubclass(kind, type) else kind).__module__
    return home == "unittest.mock" or is_user_name(home)


class _Scan(NamedTuple):
    modules: int
    views: list[Iterable[Any]]  # live views of the values of each module and class
    values: list[Any]
    patches: list[tuple[Owner, str]]


_scans: dict[str, _Scan] = {}


def _owners(package: str) -> Iterator[Owner]:
    for name, module in sys.modules.copy().items():
        if type(module) is ModuleType and name.partition(".")[0] == package:
            yield module
            for value in list(vars(module).values()):
                is_class = issubclass(type(value), type) and can_be_patched(value)
                if is_class and str(value.__module__).partition(".")[0] == package:
                    yield value


def patches(package: str) -> list[tuple[Owner, str]]:
    """Where in a library the user's code stands. A search is slow, but seeing that nothing has changed is quick."""
    if (scan := _scans.get(package)) and scan.modules == len(sys.modules):
        with suppress(Exception):  # a new value may refuse to be compared
            if scan.values == list(chain.from_iterable(scan.views)):
                return scan.patches
    owners = list({id(owner): owner for owner in _owners(package)}.values())
    views: list[Iterable[Any]] = [vars(owner).values() for owner in owners]
    values = list(chain.from_iterable(views))
    found = [
        (owner, name)
        for owner in owners
        for name, value in list(vars(owner).items())
        if name != "_" and is_users_code(value)  # `_` is the last result at a prompt
    ]
    _scans[package] = _Scan(len(sys.modules), views, values, found)
    return found
