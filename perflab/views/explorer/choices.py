"""What the controls say, as the arguments of `sweep` and `run`, and as the code that repeats them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np

from perflab.cases import Workload, sweep, workload
from perflab.model import Operator, Shape, whole_numbers
from perflab.runner.request import assignments, listed
from perflab.views.explorer.notebook import variable_name

MAX_POINTS = 200


def sizes_between(first: str, last: str, points: int) -> list[int]:
    """Even steps on a log scale, rounded to sizes that people would choose: 3 binary digits or 2 decimal ones."""
    ends = [whole_numbers("the range's end", end) for end in (first, last)]
    if any(len(end) != 1 for end in ends) or not 1 <= ends[0][0] <= ends[1][0]:
        raise ValueError(f"a range runs from one number, at least 1, up to another, not from {first} to {last}")
    (low,), (high,) = ends
    if not 2 <= points <= MAX_POINTS:
        raise ValueError(f"a sweep has from 2 to {MAX_POINTS} points, not {points}")

    def rounded(size: float) -> int:
        if high % 10 == 0 or points > 4 * np.log2(high / low):
            return round(float(f"{size:.{2 if points <= 20 else 3}g}"))
        step = 2 ** max(0, int(size).bit_length() - 3)
        return round(size / step) * step

    between = [rounded(size) for size in np.geomspace(float(low), float(high), points)[1:-1]]
    return sorted({low, high, *(size for size in between if low < size < high)})


def shapes_along(operator: Operator, shape: str, axes: list[str], sizes: list[int]) -> list[Shape]:
    typed = whole_numbers("shape", shape)
    if not axes or len(typed) != len(operator.axes):  # `sweep` says what is wrong with such a shape
        return [typed]
    return [
        tuple(size if axis in axes else own for axis, own in zip(operator.axes, typed, strict=True)) for size in sizes
    ]


def dimensions(text: str) -> dict[str, str]:
    """Read `batch_size=1, sequence_length=128`."""
    return assignments(listed(text.replace(";", ",")), "dimensions as batch_size=1, sequence_length=128")


@dataclass(frozen=True)
class Choices:
    """Either an operator and the settings to sweep, or a workload and its dimensions; then how to run it."""

    source: Operator | str | Path
    settings: Mapping[str, Any]
    run: Mapping[str, Any] = field(default_factory=dict)

    def workload(self) -> Workload:
        if isinstance(self.source, Operator):
            return workload(sweep(self.source, **self.settings))
        return workload(self.source, **self.settings)

    def code(self, builtin: Mapping[str, Operator]) -> str:
        lines = ["import perflab", ""]
        cases = "cases"
        if isinstance(self.source, Operator):
            operator = self.source.name if builtin.get(self.source.name) is self.source else self.source
            lines.append(call("cases = perflab.sweep", literal(operator), self.settings))
        else:
            cases = literal(self.source.name if isinstance(self.source, Path) else self.source)
            if self.settings:
                lines.append(call("cases = perflab.workload", cases, self.settings))
                cases = "cases"
        return "\n".join([*lines, call("results = perflab.run", cases, self.run), "results"])


def literal(value: Any) -> str:
    """Python that gives `value` in the user's notebook, where their own kernels and operators have names."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {literal(each)}" for key, each in value.items()) + "}"
    return repr(value) if isinstance(value, str | int | float | tuple) else variable_name(value)


def call(function: str, first: str, keywords: Mapping[str, Any]) -> str:
    named = [
        f"{name}={literal(value)}" if name.isidentifier() else f"**{literal({name: value})}"
        for name, value in keywords.items()
    ]
    if len(line := f"{function}({', '.join([first, *named])})") <= 88:
        return line
    # Only lists of numbers are folded: a break inside a string would change it.
    folded = [
        text if "'" in text or '"' in text else fill(text, 84, subsequent_indent=" " * 8) for text in [first, *named]
    ]
    return f"{function}(\n" + "".join(f"    {text},\n" for text in folded) + ")"
