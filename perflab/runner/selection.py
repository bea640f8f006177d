"""From what a user writes for `kernels=` to each operator's kernels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NoReturn

from perflab.model import Kernel, Operator, Skip, choose
from perflab.worker.user_code import from_file


def is_installed(kernel: Kernel) -> bool:
    return not kernel.requires or find_spec(kernel.requires.partition(".")[0]) is not None


def choose_kernels(operator: Operator, kernels: Any = None) -> list[Kernel]:
    """Read names, "file.py:function", functions and Kernels: one, several, or a dict by label. None is the default."""
    return choose_for_each([operator], kernels)[operator]


def choose_for_each(
    operators: Sequence[Operator], kernels: Any = None, preferred: Sequence[str] = ()
) -> dict[Operator, list[Kernel]]:
    """A name need only be known to one operator. Without `kernels`: those of `preferred` on offer, or the defaults."""
    if kernels is None:
        return {operator: _defaults(operator, preferred) for operator in operators}
    known = list(dict.fromkeys(kernel.name for operator in operators for kernel in operator.kernels))
    wanted = [(label, _read(entry, label, known)) for label, entry in labelled(kernels)]
    if not wanted:
        raise ValueError(f"`kernels` is empty; give functions, or names from {', '.join(known)}")
    return {
        operator: _told_apart(
            each if isinstance(each, Kernel) else _named(operator, each, label) for label, each in wanted
        )
        for operator in operators
    }


def _defaults(operator: Operator, preferred: Sequence[str]) -> list[Kernel]:
    offered = {kernel.name: kernel for kernel in _told_apart(operator.kernels) if is_installed(kernel)}
    chosen = [offered[name] for name in preferred if name in offered]
    chosen = chosen or [kernel for kernel in offered.values() if kernel.default]
    if not chosen:
        raise ValueError(f"{operator.name} has no kernels of its own; pass some as `kernels=`")
    return chosen


def labelled(kernels: Any) -> list[tuple[str, Any]]:
    """One, several, or a dict by label, as (label or "", kernel)."""
    if isinstance(kernels, Mapping):
        return [(str(label), entry) for label, entry in kernels.items()]
    if isinstance(kernels, str):
        kernels = [name.strip() for name in kernels.split(",") if name.strip()]
    return [("", entry) for entry in (kernels if isinstance(kernels, Iterable) else [kernels])]


def _read(entry: Any, label: str, known: Sequence[str]) -> Kernel | str:
    if not isinstance(entry, str):
        return Kernel.of(entry, label)
    path, _, function = entry.rpartition(":")
    if path.endswith(".py"):
        return Kernel.of(from_file(path, function), label or function)
    if entry.endswith(".py"):
        raise ValueError(f"name the function too, as in {entry}:my_kernel")
    return choose("kernel", entry, known)


def _named(operator: Operator, name: str, label: str) -> Kernel:
    kernel = next((kernel for kernel in operator.kernels if kernel.name == name), None)
    if kernel and is_installed(kernel):
        return Kernel.of(kernel, label)
    reason = f"{kernel.requires} is not installed" if kernel else f"{operator.name} has no kernel of this name"
    return Kernel(label or name, partial(_skip, reason), peer=kernel is not None and kernel.peer)


def _skip(reason: str, *_: Any) -> NoReturn:
    raise Skip(reason)


def _told_apart(kernels: Iterable[Kernel]) -> list[Kernel]:
    """Number any repeated labels, such as two `<lambda>`s."""
    by_label: dict[str, Kernel] = {}
    for kernel in kernels:
        label, number = kernel.name, 1
        while label in by_label:
            number += 1
            label = f"{kernel.name} ({number})"
        by_label[label] = kernel if number == 1 else replace(kernel, name=label)
    return list(by_label.values())
