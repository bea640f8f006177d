"""Turn a workload and its conditions into the groups of cases that are timed together. Bad input stops here."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, product
from math import prod
from typing import Any

from perflab import memory
from perflab.bench.benchmark import working_set
from perflab.bench.hardware import processor
from perflab.bench.row import Row
from perflab.cases import Workload
from perflab.cases.limits import MAX_CASES, refuse_above
from perflab.cases.sweeps import CASE_FIELDS
from perflab.model import Case, Kernel
from perflab.runner.selection import choose_for_each

REFERENCE_BYTES = 256 << 20  # its pieces in float64, with their tolerances


@dataclass(frozen=True)
class Group:
    """One case, or the layers of a network's pass."""

    cases: list[Case]
    kernels: list[Kernel]
    points: list[int]
    useful_ops: list[int | None]
    network: str
    names_range: bool = False  # other cases differ from these in `value_range` alone

    @property
    def working_set(self) -> int:
        return working_set(self.cases)

    def __str__(self) -> str:
        first = self.cases[0]
        return f"{self.network} {first.operator.name} {first.dtype}" if self.network else str(first)

    def params_of(self, case: Case) -> dict[str, Any]:
        return {**case.params, **({"value_range": case.value_range} if self.names_range and case.value_range else {})}

    def blank_rows(self, kernel: Kernel) -> list[Row]:
        return [
            Row(
                point, case.name or str(case), case.operator.name, case.dtype, case.layout, case.shape,
                self.params_of(case), kernel.name, axes=case.operator.axes, count=case.count, threads=case.threads,
                cache=case.cache, misalign=case.misalign, value_range=case.value_range, network=self.network,
                peer=kernel.peer,
                working_set_bytes=case.cost.working_set_bytes, bytes=case.cost.bytes_read + case.cost.bytes_written,
                items=case.cost.items, ops=case.cost.ops, useful_ops=case.cost.ops if useful is None else useful,
            )
            for point, case, useful in zip(self.points, self.cases, self.useful_ops, strict=True)
        ]  # fmt: skip


def plan(workload: Workload, kernels: Any, conditions: Mapping[str, Any], pattern: str | None) -> list[Group]:
    wanted = _matching(workload, pattern)
    operators = list(dict.fromkeys(workload.cases[index].operator for index in sorted(wanted)))
    chosen = choose_for_each(operators, kernels, workload.kernels)
    swept = {name: _values(name, value) for name, value in conditions.items() if value is not None}
    refuse_above(MAX_CASES, len(wanted) * prod(map(len, swept.values())), "cases")
    groups, points, names_range = [], count(), _sweeps_value_range(workload.cases)
    for indices in _passes(workload, wanted, swept):
        for values in product(*swept.values()):
            changes = dict(zip(swept, values, strict=True))
            cases = [replace(workload.cases[i], **changes) if changes else workload.cases[i] for i in indices]
            useful_ops = [workload.useful_ops.get(index) for index in indices]
            network = workload.name if workload.network else ""
            numbers = [next(points) for _ in cases]
            groups.append(Group(cases, chosen[cases[0].operator], numbers, useful_ops, network, names_range))
    _refuse_if_too_large(max(groups, key=bytes_needed))
    return groups


def on_all_threads(groups: list[Group]) -> list[Group]:
    """The same cases on every core, as points that follow these."""
    points, cores = count(groups[-1].points[-1] + 1), processor.cores()
    return [
        replace(
            group,
            cases=[replace(case, threads=cores) for case in group.cases],
            points=[next(points) for _ in group.cases],
        )
        for group in groups
    ]


def _sweeps_value_range(cases: list[Case]) -> bool:
    if len({case.value_range for case in cases}) < 2:
        return False
    return len({str(replace(case, value_range=None)) for case in cases}) < len(set(map(str, cases)))


def _matching(workload: Workload, pattern: str | None) -> set[int]:
    if not workload.cases:
        raise ValueError("there are no cases to run")
    if not pattern:
        return set(range(len(workload.cases)))
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise ValueError(f"the filter {pattern!r} is not a regular expression: {error}") from None
    found = {index for index, case in enumerate(workload.cases) if search(case.name) or search(str(case))}
    if not found:
        raise ValueError(f"the filter {pattern!r} matches no case; they read like {str(workload.cases[0])!r}")
    return found


def _values(name: str, value: Any) -> list[Any]:
    values = list(value) if hasattr(value, "__iter__") and not isinstance(value, str) else [value]
    if not values:
        raise ValueError(f"`{name}` is an empty list, which leaves no cases")
    return list(dict.fromkeys(map(CASE_FIELDS[name], values)))


def _passes(workload: Workload, wanted: set[int], swept: Mapping[str, Any]) -> Iterator[list[int]]:
    """The workload's passes, less those that differ from an earlier one only in a condition that is overridden."""
    seen: dict[Any, Any] = {}
    for indices in workload.passes():
        if indices := [index for index in indices if index in wanted]:
            cases = [workload.cases[index] for index in indices]
            own = [getattr(cases[0], name) for name in swept]
            key = swept and tuple(replace(case, **dict.fromkeys(swept)) for case in cases)  # type: ignore[arg-type]
            if not swept or seen.setdefault(key, own) == own:
                yield indices


def bytes_needed(group: Group) -> int:
    """The buffers, what checking one case takes, and the kernels' own copies."""
    largest = max(case.cost.working_set_bytes for case in group.cases)
    checking = largest + min(16 * largest, REFERENCE_BYTES)
    filler = processor.beyond_caches(group.cases[0].threads) if group.cases[0].cache == "cold" else 0
    held = [kernel.scratch(case) for kernel in group.kernels if kernel.scratch for case in group.cases]
    second = max(held, default=0)  # a peer prepares another call while it times its variants, or is checked twice
    return group.working_set + checking + filler + sum(held) + second


def _refuse_if_too_large(group: Group) -> None:
    if (needed := bytes_needed(group)) > (free := memory.free_bytes()):
        raise ValueError(
            f"{group} needs about {memory.gigabytes(needed)} of memory, with copies for checking and for peers, "
            f"and {memory.gigabytes(free)} is free"
        )
