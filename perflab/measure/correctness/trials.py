"""The problems that `check` poses: an operator's conformance grid, and edges worked out from its axes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from perflab.measure.correctness.checks import fill_with_small_integers, problem
from perflab.measure.correctness.tolerance import is_array, terms
from perflab.model import DTYPES, QUANTISED, Arrays, Case, Operator, Shape

RANDOM, INTEGERS, SPECIAL, EXTREME = "random values", "small integers", "NaN and infinity", "extreme values"
AROUND_VECTORS = (*range(1, 10), *(width + step for width in (16, 32, 64, 128, 256) for step in (-1, 0, 1)))
BEYOND_BLOCKS = (1031, 4099)
LONG = 65_539  # past a 16-bit count, and where a 32-bit sum of the largest 8-bit products has turned negative
SMALL_SIDES = (3, 5, 7, 9, 11, 13)  # all different, so that swapped axes show
LARGEST_CUBE = 40_000
VARIANTS = 4  # of special and of extreme values


@dataclass(frozen=True)
class Trial:
    case: Case
    values: str = RANDOM
    variant: int = 0

    def arrays(self, seed: int) -> tuple[Arrays, np.ndarray]:
        inputs, out = problem(self.case, seed)
        if self.values == RANDOM:
            return inputs, out
        rng = np.random.default_rng([seed, self.variant])
        operands = [each for each in inputs if is_array(each) and each.dtype == DTYPES[self.case.dtype] and each.size]
        for number, array in enumerate(operands):
            if self.values == INTEGERS:
                fill_with_small_integers(array, rng)
            elif self.values == EXTREME:
                limits = np.iinfo(array.dtype)
                array[...] = limits.min if self.variant >> number & 1 else limits.max
            elif number == self.variant % len(operands):
                # Few, so that it also shows when they reach outputs that do not depend on them.
                special = (np.nan, -np.nan, np.inf, -np.inf)[self.variant]
                array.flat[[int(rng.integers(array.size)), -1 if self.variant < 2 else 0]] = special
        return inputs, out


def trials(
    operator: Operator,
    dtype: str,
    layout: str,
    takes: Collection[str] | None = None,
    shapes: Sequence[Any] = (),
    fixed: Mapping[str, Any] | None = None,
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
        edges, long = [], []
    else:
        typical = operator.case(dtype, layout, **fixed)
        rank = len(operator.axes)
        small = (*SMALL_SIDES, *[2] * rank)[:rank]
        base = next(iter(shaped(tuple(side * scale for side in small) for scale in (1, 2, 4))), typical).shape
        grid = list(cases(operator.grid(dtype, layout) if operator.grid else ()))
        cubes = [tuple(side + axis for axis in range(rank)) for side in (16, 31, 65, 130)]
        edges = shaped([*along_each_axis(base, AROUND_VECTORS if rank > 1 else (*range(1, 70), *AROUND_VECTORS))])
        edges += shaped([(1,) * rank, (2,) * rank, (4,) * rank, *(c for c in cubes if prod(c) <= LARGEST_CUBE)])
        edges += [typical] if prod(typical.shape) <= LARGEST_CUBE else []
        narrow = base
        for axis in range(rank):
            if shaped([thinner := (*narrow[:axis], 2, *narrow[axis + 1 :])]):
                narrow = thinner
        long = shaped(along_each_axis(narrow, BEYOND_BLOCKS))
        written = shaped([narrow])[0].cost.bytes_written
        longest = shaped(along_each_axis(narrow, [LONG]))
        long += [case for case in longest if terms(case) >= LONG or case.cost.bytes_written == written or rank == 1]
        by_parameters = {tuple(case.params): case for case in sorted(grid, key=size)}  # the largest of each kind
        varied = [*shaped([(1,) * rank, *along_each_axis(base, (1, 16, 67))]), *by_parameters.values()]

    chosen = [Trial(case) for case in (*grid, *edges, *varied, *long)]
    if sharper := operator.sharper:
        chosen += [Trial(case) for case in cases((case.shape, sharper(case).params) for case in (*edges, *long))]
        chosen += [Trial(case, INTEGERS) for case in edges]  # for a kernel that does not take those parameters
    if dtype in QUANTISED:
        chosen += [Trial(case, EXTREME, variant) for case, variant in product((*varied, *long), range(VARIANTS))]
    else:
        chosen += [Trial(case, INTEGERS) for case in (*varied, *long) if terms(case) > 1]
        chosen += [Trial(case, SPECIAL, variant) for case, variant in product(varied, range(VARIANTS))]
    distinct = {(str(trial.case), trial.values, trial.variant): trial for trial in chosen}
    return sorted(distinct.values(), key=lambda trial: (size(trial.case), len(trial.case.params)))


def along_each_axis(shape: Shape, lengths: Iterable[int]) -> Iterator[Shape]:
    return ((*shape[:axis], length, *shape[axis + 1 :]) for length in lengths for axis in range(len(shape)))


def size(case: Case) -> int:
    return prod(case.shape)
