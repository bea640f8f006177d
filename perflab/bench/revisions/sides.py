"""The caller's side of the gate: both revisions' files, and fresh processes that run them."""

import ast
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Listener
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from perflab.bench.revisions import checkout, lending
from perflab.bench.revisions.benchmarks import Session, serve
from perflab.bench.revisions.importing import Tree, is_package
from perflab.worker.client import Died, Worker

MAX_PACKAGE_DEPTH = 4  # as in packages/mine/src/mine


class Failure(Exception):
    """A benchmark raised, skipped, crashed or timed out in one revision."""

    def __init__(self, tree: Tree, status: str, message: str) -> None:
        super().__init__("; ".join(message.splitlines()))
        self.tree, self.status = tree, status


class Side:
    """One revision in a process of its own, which runs functions on its `Session`."""

    def __init__(self, tree: Tree, worker: Worker, timeout: float | None) -> None:
        self.tree = tree
        self.names: list[str] = []
        self.is_alive = True
        with Listener() as listener:
            self._answers = worker.stream(serve, listener.address, timeout=timeout)
            next(self._answers)
            self._requests = listener.accept()

    def request(self, method: Callable[..., Any], *arguments: Any) -> None:
        with suppress(OSError):  # the answer will say how it died
            self._requests.send((method, arguments))

    def answer(self) -> Any:
        try:
            status, answer = next(self._answers)
        except Died as error:
            self.is_alive = False
            raise Failure(self.tree, error.status, str(error)) from None
        if status == "bad":
            raise ValueError(answer)
        if status != "ok":
            raise Failure(self.tree, status, answer)
        return answer

    def ask(self, method: Callable[..., Any], *arguments: Any) -> Any:
        self.request(method, *arguments)
        return self.answer()

    def close(self) -> None:
        self._requests.close()
        self._answers.close()


def ask_all(sides: Sequence[Side], method: Callable[..., Any], *arguments: Any) -> list[Any]:
    """At the same time, for work that is not timed."""
    for side in sides:
        side.request(method, *arguments)
    return [side.answer() for side in sides]


@dataclass(frozen=True)
class Revisions:
    old: Tree
    new: Tree
    commit: str
    scratch: Path
    is_built: bool
    timeout: float | None

    @contextmanager
    def processes(self, *trees: Tree, hash_seed: int = 0, is_watched: bool = False) -> Iterator[list[Side]]:
        """A fresh process for each tree, with the benchmarks imported."""
        environment = os.environ | {
            "PYTHONDONTWRITEBYTECODE": "1",
            "NUMBA_CACHE_DIR": str(self.scratch / "numba"),
            "PYTHONHASHSEED": str(hash_seed),  # so that sets have the same order on both sides
        }
        with ExitStack() as stack:
            boot_path = list(map(os.path.abspath, sys.path))
            workers = []
            for tree in trees:
                folder = tree.own(Path.cwd())
                folder.mkdir(parents=True, exist_ok=True)
                workers.append(stack.enter_context(Worker(boot_path, folder, environment)))
            sides = []
            for tree, worker in zip(trees, workers, strict=True):
                side = stack.enter_context(closing(Side(tree, worker, self.timeout)))
                stack.callback(worker.kill)  # first, since there is nothing to wait for
                side.request(Session.load, tree, tree.search_path(sys.path), is_watched)
                sides.append(side)
            for side in reversed(sides):  # the working tree's trouble comes first
                try:
                    side.names = side.answer()
                except Failure as failure:
                    if is_watched and side.tree is self.old and sides[-1].tree is self.new:
                        self.refuse_unbuilt(sides[-1])
                    cause = f"{side.tree.file.name} cannot be imported in {side.tree.name}: {failure}"
                    raise ValueError(cause) from None
            yield sides

    def refuse_unbuilt(self, new: Side) -> None:
        """Without its compiled code the old revision would fail or, worse, fall back on something slow."""
        if self.is_built:
            return
        for file in sorted(new.ask(Session.code_files)[0]):
            if file.suffix in checkout.COMPILED and not self.old.own(file).exists():
                raise ValueError(
                    f"{file.relative_to(self.new.root)} is compiled code that {self.old.name} lacks; "
                    "give the command that builds it, with --build or build="
                )

    def refuse_shared(self, used: set[Path], modules: dict[str, Path]) -> None:
        """Given what the old revision's processes used, refuse to compare the same code with itself."""
        root, file = self.old.root, self.old.file
        own = {path for path in used if path.is_relative_to(root)}
        shared = {path for path in used - own if self.old.own(path) != path}
        packages = {name for name in _imported_by(root / file) if _has_package(root, name)}
        shared |= {
            path
            for name, path in modules.items()
            if name.partition(".")[0] in packages and not path.resolve().is_relative_to(root)
        }
        if shared:
            raise ValueError(f"both sides import the same files, such as {min(shared)}, so they cannot be compared")
        if not {path for path in own if path != root / file and path.stat().st_size}:
            raise ValueError(
                f"both sides import the same files: {file.name} uses no other code of the repository "
                f"{self.new.root.name}, so there is nothing to compare"
            )


def _imported_by(file: Path) -> set[str]:
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def _has_package(root: Path, name: str) -> bool:
    """Whether the repository has a top-level package of this name, in whatever layout."""
    folders = (path for depth in range(MAX_PACKAGE_DEPTH) for path in root.glob("*/" * depth + name))
    return any(is_package(folder) and not is_package(folder.parent) for folder in folders)


@contextmanager
def unpacked(file: Path, against: str, build: str | None, timeout: float | None) -> Iterator[Revisions]:
    """The working tree that holds `file`, and a scratch copy of a revision with the same `file` in it."""
    root = checkout.repository_of(file)
    commit = checkout.commit_of(root, against)
    inside = file.relative_to(root)
    with TemporaryDirectory(prefix="perflab-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        copy = scratch / "revision" / root.name
        checkout.unpack(root, commit, copy, scratch / "index")
        checkout.turn_links_inward(root, copy)
        checkout.replace_file(file, copy, inside)
        if build:
            checkout.run_build(build, copy)
        old = Tree(against, copy, root, inside, lending.lend(root, copy))
        new = Tree("the working tree", root, root, inside, lending.Loan())
        yield Revisions(old, new, commit, scratch, bool(build), timeout)
