"""Give a revision the files that git does not hold. Always as copies, since it could write through a link."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perflab.bench.revisions.checkout import git, is_code

MAX_BYTES = 512 << 20  # of all that is copied before anyone asks for it
MIN_FILE_BYTES = 64 << 10  # a small file takes about as long to copy as one of this size


class Loan(NamedTuple):
    """Files and folders of the working tree, relative to its root."""

    copied: tuple[Path, ...] = ()
    deferred: tuple[Path, ...] = ()  # too large, so each file is copied only as it is opened


def lend(root: Path, copy: Path) -> Loan:
    """Copy generated modules such as `_version.py`, and data. The smallest go first, and folders go whole."""
    ignored = git(root, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z").split("\0")
    modules = [Path(path) for path in ignored if path.endswith(".py") and (copy / path).parent.is_dir()]
    copied = [path for path in modules if not os.path.lexists(copy / path)]
    for path in copied:
        copy_file(root / path, copy / path)
    sizes = {entry: size for entry in _lacking(root, copy) if (size := _data_bytes(entry)) is not None}
    total, deferred = 0, []
    for entry in sorted(sizes, key=sizes.__getitem__):
        total += sizes[entry]
        if total > MAX_BYTES:
            deferred.append(entry.relative_to(root))
            continue
        copied.append(entry.relative_to(root))
        for path in _contents(entry):
            target = copy / path.relative_to(root)
            if path.is_dir():
                target.mkdir(exist_ok=True)
            else:
                copy_file(path, target)
    return Loan(tuple(copied), tuple(deferred))


def copy_file(source: Path, target: Path) -> None:
    with suppress(OSError):  # a set-up that needs an unreadable file will say so
        if source.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target)


def _lacking(folder: Path, copy: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        target = copy / entry.name
        if entry.name.startswith(".") or entry.name == "__pycache__" or target.is_symlink():
            continue
        if not target.exists():
            yield entry
        elif entry.is_dir() and target.is_dir():
            yield from _lacking(entry, target)


def _contents(entry: Path) -> Iterator[Path]:
    yield entry
    for folder, folders, files in os.walk(entry, followlinks=True):
        yield from (Path(folder, name) for name in (*folders, *files))


def _data_bytes(entry: Path) -> int | None:
    """None if it holds code, as a virtual environment does. The count ends once it is too large."""
    total = 0
    for path in _contents(entry):
        if is_code(path) or path.name == "pyvenv.cfg":
            return None
        with suppress(OSError):  # a broken link
            total += max(path.stat().st_size, MIN_FILE_BYTES)
        if total > MAX_BYTES:
            break
    return total
