"""Make the processes that a benchmark starts import its own revision, and notice those that may not."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from perflab.bench.revisions.checkout import is_code
from perflab.bench.revisions.importing import Tree, is_package
from perflab.worker.errors import is_users

ISOLATED = re.compile(r"python\S* (-\S+ )*?-[A-Za-z]*[EI]|PYTHONPATH=|\benv -i")
LOCATE = """
import sys, importlib.util
for spec in map(importlib.util.find_spec, set(sys.argv[1:]) - sys.modules.keys()):
    if spec and spec.has_location:
        print(spec.origin)
"""


def redirect(tree: Tree) -> None:
    """Hand on the part of `sys.path` that lies in the tree, ahead of any editable install."""
    folders = [each for each in map(Path, sys.path) if each.is_relative_to(tree.root) and is_users(str(each / "_"))]
    inherited = [tree.own(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    first = [each for each in folders if not is_package(each)]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [*first, *inherited]))
    os.environ["PWD"] = os.getcwd()


class Children:
    """The processes that this one starts from now on."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._path = os.environ["PYTHONPATH"]
        self._started: set[tuple[tuple[str, ...], str]] = set()  # each one's words and its PYTHONPATH
        sys.addaudithook(self._note)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.system":
            self._add(arguments[0], None)
        elif event in ("subprocess.Popen", "os.posix_spawn"):
            self._add(arguments[1], arguments[-1])

    def _add(self, command: str | bytes | Sequence[str], environment: Mapping[str, str] | None) -> None:
        parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
        words = tuple(word for part in parts for word in os.fsdecode(part).split())
        self._started.add((words, (os.environ if environment is None else environment).get("PYTHONPATH", "")))

    def stray(self) -> str:
        """Why one of them may have run the working tree's code, if it may."""
        uses_python = "multiprocessing.spawn" in sys.modules
        for words, path in sorted(self._started):
            command = " ".join(words)
            programs = [Path(found) for found in map(shutil.which, words) if found]
            is_python = "python" in command or any(
                each.parent == Path(sysconfig.get_path("scripts")) for each in programs
            )
            if is_python and (ISOLATED.search(command) or not path.startswith(self._path)):
                return f"`{command[-60:]}` does not take the gate's PYTHONPATH"
            if found := self._in_checkout([*programs, *filter(is_code, map(Path, words))]):
                return f"it runs {found}"
            uses_python |= is_python
        found = self._in_checkout(self._importable()) if uses_python else None
        return f"it would import {found}" if found else ""

    def _importable(self) -> list[Path]:
        """Where a new interpreter finds the repository's modules. An editable install's finder may outrank the path."""
        root = self.tree.root
        names = {file.parent.name if file.stem == "__init__" else file.stem for file in root.rglob("*.py")}
        names |= {name.partition(".")[0] for name, each in [*sys.modules.items()] if str(root) in repr(each)}
        command = [sys.executable, "-c", LOCATE, *filter(str.isidentifier, names)]
        return list(map(Path, os.fsdecode(subprocess.check_output(command)).splitlines()))

    def _in_checkout(self, paths: Sequence[Path]) -> Path | None:
        outside_venv = (path for path in paths if not path.absolute().is_relative_to(sys.prefix))
        return next((path for path in outside_venv if self.tree.own(path) != path.resolve()), None)
