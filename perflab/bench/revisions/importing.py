"""Make a process import one revision of a repository, however the repository's packages are installed."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from perflab.bench.revisions.checkout import is_code
from perflab.bench.revisions.lending import Loan, copy_file
from perflab.worker.errors import is_users


@dataclass(frozen=True)
class Tree:
    """One revision's files."""

    name: str  # as messages call it
    root: Path
    working: Path  # the root of the user's checkout, which is `root` itself for the working tree
    file: Path  # of the benchmarks, relative to either root
    loan: Loan  # what it has from the working tree

    def own(self, path: str | Path) -> Path:
        """This revision's counterpart of a path in the checkout; any other path as it is."""
        real = Path(path).resolve()
        in_checkout = real.is_relative_to(self.working) and is_users(str(real / "_"))  # a venv may lie there too
        if in_checkout and not real.is_relative_to(self.root):
            return self.root / real.relative_to(self.working)
        return real

    def search_path(self, inherited: Sequence[str]) -> list[str]:
        """The folders from the benchmarks' own up to the root, each with its `src`, then the caller's path."""
        folders = [self.root / folder for folder in self.file.parents]
        found = [each for folder in folders for each in (folder, folder / "src") if each.is_dir()]
        # A package's folder comes last, or its `types.py` would hide Python's.
        first = [each for each in found if each == self.root or not is_package(each)]
        return list(dict.fromkeys(map(str, [*first, *map(self.own, inherited), *found])))


def is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


class _Redirect:
    """A finder that asks all the others, an editable install's among them, and moves their answer into the tree."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or not spec.has_location or spec.origin is None or not is_users(spec.origin):
            return spec
        own = self.tree.own(spec.origin)
        return spec if own == Path(spec.origin).resolve() else _moved(name, own)


def _moved(name: str, file: Path) -> ModuleSpec:
    if file.exists():
        spec = spec_from_file_location(name, file)
    else:  # a package may once have been a single file, or the reverse
        spec = PathFinder.find_spec(name, [str(file.parents[file.stem == "__init__"])])
    if spec is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return spec


def redirect(tree: Tree) -> None:
    """From now on, this process imports from the tree whatever it would import from the checkout."""
    sys.meta_path.insert(0, _Redirect(tree))


def import_file(tree: Tree) -> ModuleType:
    """The benchmarks, under their full name if they lie in a package, so that relative imports work."""
    file = tree.root / tree.file
    packages = [folder.name for folder in takewhile(lambda each: each != tree.root and is_package(each), file.parents)]
    name = ".".join([*reversed(packages), file.stem])
    if name in sys.modules or (not packages and name in sys.stdlib_module_names):
        name = f"{name}_benchmarks"
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None))
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))  # never from stale bytecode
    return module


class UsedFiles:
    """The files that this process uses from now on: its modules, and what it opens or loads by path."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._opened: set[str] = set()
        sys.addaudithook(self._note)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "ctypes.dlopen") or not isinstance(arguments[0], str | os.PathLike):
            return
        name = os.path.abspath(arguments[0])
        if name in self._opened:
            return
        self._opened.add(name)
        inside = self._among(name, self.tree.loan.deferred)
        if inside and not is_code(inside) and not os.path.lexists(name):
            copy_file(self.tree.working / inside, Path(name))

    def _among(self, name: str, entries: Sequence[Path]) -> Path | None:
        """A file's place in the tree, if it is one of these entries or lies in one."""
        if not entries or not name.startswith(f"{self.tree.root}{os.sep}"):
            return None
        inside = Path(name).relative_to(self.tree.root)
        return None if {inside, *inside.parents}.isdisjoint(entries) else inside

    def borrowed(self) -> set[Path]:
        entries = (*self.tree.loan.copied, *self.tree.loan.deferred)
        places = (self._among(name, entries) for name in [*self._opened])
        return {inside for inside in places if inside and (self.tree.working / inside).is_file()}

    def modules(self) -> dict[str, Path]:
        files = {name: vars(each).get("__file__") for name, each in [*sys.modules.items()] if type(each) is ModuleType}
        return {name: Path(file) for name, file in files.items() if isinstance(file, str) and os.path.isabs(file)}

    def users(self) -> set[Path]:
        files = filter(is_users, {*self._opened, *map(str, self.modules().values())})
        return {path.resolve() for path in map(Path, files) if is_code(path) and path.exists()}
