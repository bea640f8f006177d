"""Which of another program's benchmarks do the same job, so that a ratio between them means something."""

import re
from collections.abc import Hashable, Sequence
from operator import attrgetter

from perflab.bench.row import Row
from perflab.results.table import grouped

arguments_of = attrgetter("axes", "shape", "threads")


def blank_row(kernel: str, arguments: Sequence[tuple[str, int]], threads: int = 1) -> Row:
    """`arguments` are the benchmark's whole numbers, each with its name."""
    axes = tuple(axis for axis, _ in arguments)
    shape = tuple(size for _, size in arguments)
    return Row(0, "", "", "", "", shape, {}, kernel, axes=axes, threads=threads)


def family_of(kernel: str) -> str:
    """`sort<int>`, `sort/radix` and `sort[radix]` are variants of `sort`."""
    return re.sub(r"[/<\[].*", "", kernel)


def number_points(rows: Sequence[Row], groups: Sequence[str | None]) -> None:
    """Give rivals the same `point`. `groups` has, for each row, the group that its author put it in, if any.

    Rivals have the same arguments and declare the same work. They are also in one group, or variants of one
    function, or swept over the very same sizes. Having no arguments is no sign of being related.
    """
    sweeps = {
        kernel: frozenset(row.shape for row in own) for kernel, own in grouped(rows, attrgetter("kernel")).items()
    }
    variants = grouped(sweeps, family_of)

    def job(row: Row, group: str | None) -> Hashable:
        family = family_of(row.kernel)
        if group:
            return "group", group
        if len(variants[family]) > 1 or not row.shape:
            return "family", family
        return "sweep", sweeps[row.kernel]

    points: dict[Hashable, int] = {}
    for row, group in zip(rows, groups, strict=True):
        row.point = points.setdefault((job(row, group), arguments_of(row), row.bytes, row.items), len(points))
