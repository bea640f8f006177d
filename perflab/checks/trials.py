"""The problems that `check` poses: an operator's conformance grid, and edges worked out from its axes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, product
from math import prod
from typing import Any

import numpy as np

from perflab.checks.judge import declared_terms
from perflab.checks.problems import operands, problem
from perflab.checks.values import EXTREME, GRADED, INTEGERS, RANDOM, SCALES, SPECIAL, ZEROS, fill
from perflab.model import DTYPES, QUANTISED, Arrays, Case, Operator, Shape

AROUND_VECTORS = (*range(1, 10), *(width + step for width in (16, 32, 64, 128, 256) for step in (-1, 0, 1)))
BEYOND_BLOCKS = (1031, 4099)
LONG = 65_539  # past a 16-bit count, and where a 32-bit sum of the largest 8-bit products has turned negative
SMALL_SIDES = (3, 5, 7, 9, 11, 13)  # all different, so that swapped axes show
LARGE_SIDES = (521, 263, 131, 67)  # just past the usual sizes of a block; the first that is affordable is taken
MAX_CUBE = 40_000
MAX_BLOCKED_OPS, MAX_BLOCKED_BYTES = 15_000_000, 5 << 20
MAX_BLOCKED_SHAPES = 6  # with two large axes, and as many with three
MAX_TRIAL_BYTES = 1 << 27
VARIANTS = 4  # of special and of extreme values


@dataclass(frozen=True)
class Trial:
    case: Case
    values: str = RANDOM
    variant: int = 0

    def arrays(self, seed: int) -> tuple[Arrays, np.ndarray]:
        inputs, out = problem(self.case, seed)
        if self.values != RANDOM:
            fill(operands(self.case, inputs), self.values, self.variant, seed)
        return inputs, out


def trials(
    operator: Operator,
    dtype: str,
    layout: str,
    takes: Collection[str] | None = None,
    shapes: Sequence[Any] = (),
    fixed: Mapping[str, Any] | None = None,
    value_range: tuple[float, float] | None = None,
) -> list[Trial]:
    """Smallest first. They set only the parameters that the kernel `takes` (None for all), and the `fixed` ones."""
    fixed = fixed or {}

    def cases(entries: Iterable[tuple[Shape, Mapping[str, Any]]]) -> Iterator[Case]:
        for shape, params in entries:
            asked = {name: value for name, value in params.items() if takes is None or name in takes}
            try:
                yield operator.case(dtype, layout, shape, **{**asked, **fixed})
            except ValueError:
                continue  # such as a window larger than the image

    def shaped(sizes: Iterable[Shape]) -> list[Case]:
        return list(cases((shape, {}) for shape in sizes))

    if shapes:
        grid = varied = [operator.case(dtype, layout, shape, **fixed) for shape in shapes]
        edges, long, blocked = [], [], []
    else:
        typical = operator.case(dtype, layout, **fixed)
        rank = len(operator.axes)
        small = (*SMALL_SIDES, *[2] * rank)[:rank]
        base = next(iter(shaped(tuple(side * scale for side in small) for scale in (1, 2, 4))), typical).shape
        grid = list(cases(operator.grid(dtype, layout) if operator.grid else ()))
        cubes = [tuple(side + axis for axis in range(rank)) for side in (16, 31, 65, 130)]
        edges = shaped([*along_each_axis(base, AROUND_VECTORS if rank > 1 else (*range(1, 70), *AROUND_VECTORS))])
        edges += shaped([(1,) * rank, (2,) * rank, (4,) * rank, *(c for c in cubes if prod(c) <= MAX_CUBE)])
        narrow = base
        for axis in range(rank):
            if shaped([thinner := (*narrow[:axis], 2, *narrow[axis + 1 :])]):
                narrow = thinner
        long = shaped(along_each_axis(narrow, BEYOND_BLOCKS))
        written = shaped([narrow])[0].cost.bytes_written
        longest = shaped(along_each_axis(narrow, [LONG]))
        long += [case for case in longest if terms(case) >= LONG or case.cost.bytes_written == written or rank == 1]
        long = [case for case in long if case.cost.working_set_bytes <= MAX_TRIAL_BYTES]
        blocked = [typical] if is_affordable(typical) else []
        for count in (2, 3):
            for axes in islice(combinations(range(rank), count), MAX_BLOCKED_SHAPES):
                candidates = shaped(with_large_axes(narrow, axes, side) for side in LARGE_SIDES)
                blocked += islice(filter(is_affordable, candidates), 1)
        by_parameters = {tuple(case.params): case for case in sorted(grid, key=size)}  # the largest of each kind
        varied = [*shaped([(1,) * rank, *along_each_axis(base, (1, 16, 67))]), *by_parameters.values()]

    chosen = [Trial(case) for case in (*grid, *edges, *varied, *long, *blocked)]
    if sharper := operator.sharper:
        chosen += [Trial(case) for case in cases((case.shape, sharper(case).params) for case in (*edges, *long))]
    if operator.any_values is not False:
        chosen += [Trial(case, GRADED) for case in (*varied, *long)]
    # A user's operator may take bytes whatever its dtype is called; values that do not suit the inputs are left out.
    if operator.any_values is None or (operator.any_values and dtype in QUANTISED):
        chosen += [Trial(case, EXTREME, each) for case, each in product((*varied, *long), range(VARIANTS))]
    if operator.any_values is not False and dtype in QUANTISED:
        far_from_zero = cases((case.shape, params) for case in long for params in extreme_zero_points(case))
        chosen += [Trial(case, INTEGERS) for case in edges if sharper]  # for a kernel that takes no parameters
        chosen += [Trial(case, EXTREME, each) for case in far_from_zero if is_longest(case) for each in range(VARIANTS)]
    elif operator.any_values is not False and not value_range:
        chosen += [Trial(case, INTEGERS) for case in (*varied, *long) if terms(case) > 1]
        chosen += [Trial(case, ZEROS) for case in varied]
        chosen += [Trial(case, SPECIAL, each) for case, each in product(varied, range(VARIANTS))]
        scales = [(values, variant) for values, factors in SCALES.items() for variant in range(len(factors))]
        scales = [(values, variant) for values, variant in scales if dtype != "f16" or not variant]  # beyond its range
        chosen += [Trial(case, *scale) for case, scale in product(varied, scales)]
    if value_range:
        chosen = [replace(trial, case=replace(trial.case, value_range=value_range)) for trial in chosen]
    distinct = {(str(trial.case), trial.values, trial.variant): trial for trial in chosen}
    return sorted(distinct.values(), key=lambda trial: (size(trial.case), len(trial.case.params)))


def terms(case: Case) -> int:
    """The most numbers that may be added for one output."""
    declared = declared_terms(case)
    return max(case.shape, default=1) if declared is None else declared


def is_longest(case: Case) -> bool:
    return LONG in case.shape


def is_affordable(case: Case) -> bool:
    return case.cost.ops <= MAX_BLOCKED_OPS and max(case.cost.working_set_bytes, size(case) // 2) <= MAX_BLOCKED_BYTES


def with_large_axes(shape: Shape, axes: Collection[int], side: int) -> Shape:
    return tuple(side + 2 * axis if axis in axes else length for axis, length in enumerate(shape))


def extreme_zero_points(case: Case) -> Iterator[dict[str, Any]]:
    """Every input's zero point at its lowest, then at its highest: the terms of a sum are then largest."""
    limits = np.iinfo(DTYPES[case.dtype])
    for zero_point in (int(limits.min), int(limits.max)):
        params: dict[str, Any] = {}
        for name, value in case.arguments.items():
            if name.endswith("_quant") and isinstance(value, tuple) and not name.startswith("out"):
                params[name] = (value[0], zero_point)
            elif ("zero" in name or name.endswith("offset")) and isinstance(value, int):
                params[name] = zero_point
        yield params


def along_each_axis(shape: Shape, lengths: Iterable[int]) -> Iterator[Shape]:
    return ((*shape[:axis], length, *shape[axis + 1 :]) for length in lengths for axis in range(len(shape)))


def size(case: Case) -> int:
    return prod(case.shape)
