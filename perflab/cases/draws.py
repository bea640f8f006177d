"""Cases drawn at random from a workload file's [[draws]]."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import cycle, islice
from random import Random
from typing import Any

from perflab.cases.sweeps import find_operator, make_case, values_of
from perflab.model import Case, Operator, choose, whole_number

ATTEMPTS = 2000
BUDGETS = {"max_bytes": "working_set_bytes", "max_ops": "ops"}


def number_of(block: dict[str, Any]) -> int:
    return whole_number("`number`", block.get("number"), 1)


def draw(block: dict[str, Any], random: Random) -> list[Case]:
    """Operators, dtypes and layouts take turns, so that every cell is met. All else is picked at random."""
    settings = {name: value for name, value in block.items() if name != "number"}
    operators, dtypes, layouts = (values_of(name, settings.pop(name, None)) for name in ("operator", "dtype", "layout"))
    cells = [
        (operator, dtype, layout)
        for operator in dict.fromkeys(map(find_operator, operators))
        for dtype in dict.fromkeys(operator.dtypes if dtypes == [None] else dtypes)
        for layout in dict.fromkeys(operator.layouts if layouts == [None] else layouts)
    ]
    random.shuffle(cells)
    return [draw_case(*cell, settings, random) for cell in islice(cycle(cells), number_of(block))]


def draw_case(operator: Operator, dtype: str, layout: str, settings: dict[str, Any], random: Random) -> Case:
    # A misspelt setting is an error, but an impossible combination (a window larger than the image) is drawn again.
    unchecked = replace(operator, validate=lambda case: None)
    for _ in range(ATTEMPTS):
        picked = {name: pick(value, random) for name, value in settings.items()}
        sizes = {axis: picked.pop(axis, None) for axis in operator.axes}
        shape = tuple(sizes.get(size, size) if isinstance(size, str) else size for size in sizes.values())
        if None in shape:
            raise ValueError(f"a draw of {operator.name} needs sizes for {', '.join(operator.axes)}")
        budgets = {key: whole_number(key, picked.pop(key), 1, 2**62) for key in BUDGETS if key in picked}
        case = replace(make_case(unchecked, dtype=dtype, layout=layout, shape=shape, **picked), operator=operator)
        try:
            operator.validate(case)
        except ValueError as error:
            reason = str(error)
            continue
        if not (over := [key for key, most in budgets.items() if getattr(case.cost, BUDGETS[key]) > most]):
            return case
        reason = f"{case} is over `{over[0]}`"
    raise ValueError(f"no valid case in {ATTEMPTS} attempts; in the last, {reason}")


def pick(value: Any, random: Random) -> Any:
    """One of a list, or a whole number from a table such as {from = 1, to = 100}, uniform in its logarithm."""
    if isinstance(value, list):
        value = random.choice(values_of("shape", value))
    if not isinstance(value, dict):
        return value
    for key in value:
        choose("key of a range", key, ("from", "to", "only"))
    low = whole_number("`from`", value.get("from"), 1)
    high = whole_number("`to`", value.get("to"), low)
    logarithm = random.uniform(math.log2(low), math.log2(high + 1))
    only = choose("`only`", value["only"], ("primes", "powers of two")) if "only" in value else None
    if only == "powers of two":
        candidates: Any = (2**power for power in range(32) if low <= 2**power <= high)
        return random.choice(values_of("powers of two", candidates))
    number = min(max(int(2**logarithm), low), high)
    if only is None:
        return number
    for candidates in (range(number, high + 1), range(number, low - 1, -1)):
        if prime := next(filter(is_prime, candidates), None):
            return prime
    raise ValueError(f"there is no prime from {low} to {high}")


def is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, math.isqrt(number) + 1))
