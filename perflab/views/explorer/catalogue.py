"""What the menus offer: operators, their kernels, and the shapes of the built-in workloads."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from perflab.cases import builtin_workloads, workload
from perflab.model import Case, Kernel, Operator, choose
from perflab.operators import OPERATORS
from perflab.runner.selection import is_installed
from perflab.views.explorer.notebook import Latest, operators_in_notebook, own_name

TUNED = "tuned"  # the top of each ladder
MAX_PRESETS = 64  # from one workload


class Catalogue:
    """The built-in operators and kernels, and beside them the user's own."""

    def __init__(self, kernels: Any, operators: Iterable[Operator]) -> None:
        self._operators: dict[str, Latest] = {}
        for operator in (*operators_in_notebook(), *operators):
            self.add(operator)
        if isinstance(kernels, str) or not isinstance(kernels, Iterable):
            kernels = [kernels]
        labelled = kernels.items() if isinstance(kernels, Mapping) else [(None, kernel) for kernel in kernels]
        self.named: list[str] = []  # the operators' own kernels that were asked for
        self._kernels: dict[str, Latest] = {}
        for label, kernel in labelled:
            if label is None and isinstance(kernel, str) and ":" not in kernel:
                self.named.append(kernel)
                continue
            label = label or (kernel.rpartition(":")[2] if isinstance(kernel, str) else Kernel.of(kernel).name)
            if label in self._kernels:
                raise ValueError(
                    f"two kernels are called {label!r}; label them with a dict, as kernels={{'a': f, 'b': g}}"
                )
            self._kernels[label] = Latest(kernel)

    def add(self, operator: Operator) -> str:
        if not isinstance(operator, Operator):
            raise TypeError(f"an operator is a perflab.Operator, not {operator!r}")
        if OPERATORS.get(operator.name) is not operator:
            self._operators[operator.name] = Latest(operator)
        return operator.name

    @property
    def operators(self) -> dict[str, Operator]:
        return OPERATORS | {name: latest() for name, latest in self._operators.items()}

    @property
    def own_kernels(self) -> list[str]:
        return list(self._kernels)

    def home(self, asked: Any, given: list[Operator]) -> str | None:
        """The operator that the user's kernels are for: the one asked for or given, or else their namesake."""
        if asked is not None:
            return choose("operator", asked, self.operators) if isinstance(asked, str) else self.add(asked)
        namesakes = [name for name in self.operators if any(name in label for label in self._kernels)]
        return given[0].name if given else max(namesakes, key=len, default=None)

    def kernels(self, operators: Iterable[Operator], network: bool = False) -> dict[str, bool]:
        """The operators' kernels that can run here, and whether each starts switched on.

        A peer that is slow to import starts off, so that the first chart comes at once; so do the lower rungs
        for a network, whose pass takes them seconds.
        """
        every = [kernel for operator in operators for kernel in operator.kernels]
        return {
            kernel.name: kernel.default
            and kernel.requires in ("", "numpy")
            and (not network or kernel.peer or kernel.name == TUNED)
            for kernel in every
            if is_installed(kernel)
        }

    def kernel(self, label: str) -> Any:
        """A user's kernel as it is now; any other by its name."""
        return self._kernels[label]() if label in self._kernels else label

    def argument(self, labels: list[str]) -> list[Any] | dict[str, Any]:
        """As `run` takes them: a list, unless a label is not the kernel's own name."""
        kernels = {label: self.kernel(label) for label in labels}
        names = [
            kernel.rpartition(":")[2] if isinstance(kernel, str) else own_name(kernel) for kernel in kernels.values()
        ]
        return list(kernels.values()) if names == labels else kernels


@cache
def _builtin_cases() -> dict[str, list[Case]]:
    """A random draw has no shapes worth returning to."""
    files = builtin_workloads().items()
    return {name: workload(name).cases for name, path in files if "[[draws]]" not in path.read_text(encoding="utf-8")}


def presets(operator: Operator) -> dict[str, Case]:
    found: dict[Any, tuple[str, Case]] = {}
    for name, cases in _builtin_cases().items():
        for case in [case for case in cases if case.operator is operator][:MAX_PRESETS]:
            shape = "x".join(map(str, case.shape))
            found.setdefault(case.shape, (f"{shape} ({f'{name} {case.name}'.strip()})", case))
    return dict(found.values())
