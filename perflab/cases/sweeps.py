"""Cross products of settings. Every reader of workloads makes its cases here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from math import isfinite, prod
from typing import Any

import numpy as np

from perflab.cases.limits import MAX_CASES, refuse_above
from perflab.model import Case, Operator, choose, whole_number


def sweep(
    operator: str | Operator | list[Any], dtype: Any = None, layout: Any = None, shape: Any = None, **settings: Any
) -> list[Case]:
    """Every combination of the values given. A list or range sweeps; a tuple or a string such as "3x3" is one value.

    `settings` are the operator's parameters, the conditions (`threads`, `cache`, `misalign`), the `value_range` of
    float inputs and a `name`. A parameter that only some of the swept dtypes or operators take is set on those.
    """
    return expand({"operator": operator, "dtype": dtype, "layout": layout, **settings, "shape": shape})


def expand(settings: Mapping[str, Any]) -> list[Case]:
    axes = {name: values_of(name, value) for name, value in settings.items()}
    refuse_above(MAX_CASES, prod(map(len, axes.values())), "cases")
    if "operator" not in axes:
        raise ValueError("no `operator` is named")
    operators, dtypes = map(find_operator, axes.pop("operator")), axes.pop("dtype", [None])
    kinds = [(operator, dtype or operator.dtypes[0]) for operator, dtype in product(operators, dtypes)]
    taken = {name for operator, dtype in kinds for name in operator.parameters_for(dtype)}
    cases = []
    for operator, dtype in kinds:
        for_others = taken - set(operator.parameters_for(dtype))
        own = {name: values for name, values in axes.items() if name not in for_others}
        for values in product(*own.values()):
            chosen = dict(zip(own, values, strict=True))
            try:
                cases.append(make_case(operator, dtype=dtype, **chosen))
            except (ValueError, TypeError) as error:
                raise ValueError(f"{error}{list_hint(operator, own)}") from None
    return cases


def size_of(settings: Mapping[str, Any]) -> int:
    return prod(len(values_of(name, value)) for name, value in settings.items())


def values_of(name: str, value: Any) -> Sequence[Any]:
    if isinstance(value, range):  # whose `len` may overflow
        refuse_above(MAX_CASES, -((value.start - value.stop) // value.step), "cases")
    if isinstance(value, Iterator):
        value = list(islice(value, MAX_CASES + 1))
    if not isinstance(value, list | range | np.ndarray) or getattr(value, "ndim", 1) == 0:
        return [value]
    if len(value) == 0:
        raise ValueError(f"`{name}` is an empty list, which leaves no cases")
    if name != "shape" and len(value) == 2 and isinstance(value[0], int) and value[0] == value[1]:
        raise ValueError(f'{name}={value} would sweep one value twice; write a pair as "{value[0]}x{value[1]}"')
    return value  # type: ignore[return-value]


def list_hint(operator: Operator, axes: Mapping[str, Sequence[Any]]) -> str:
    """Explain the commonest slip: a list of numbers that was meant as one shape or pair."""
    sizes = {name: len(operator.axes) if name == "shape" else 2 for name in axes}
    for name, values in axes.items():
        if 1 < len(values) == sizes[name] and all(isinstance(value, int | float) for value in values):
            return f' (the list {name}={values} sweeps; as one value it is "{", ".join(map(str, values))}")'
    return ""


def find_operator(operator: Any) -> Operator:
    from perflab.operators import find  # Numba is slow to import, and listing the workloads does not need it

    return find(operator)


def make_case(operator: Operator, /, **settings: Any) -> Case:
    """One case from Python values or typed text: `Operator.case`, and the fields that belong to no operator."""
    given = {name: settings.pop(name, None) for name in CASE_FIELDS}
    fields = {name: CASE_FIELDS[name](value) for name, value in given.items() if value is not None}
    settings |= {name: tuple(value) for name, value in settings.items() if isinstance(value, list)}
    case = operator.case(**settings)
    return replace(case, **fields) if fields else case


def value_range(value: Any) -> tuple[float, float]:
    try:
        low, high = map(float, value.strip("()[] ").split(",") if isinstance(value, str) else value)
        if isfinite(high - low) and low < high:
            return low, high
    except (ValueError, TypeError):
        pass
    raise ValueError(f'value_range must be a low and a higher number, such as "-10, 10", not {value!r}')


CASE_FIELDS: dict[str, Any] = {
    "name": str,
    "count": lambda value: whole_number("count", value, 1),
    "value_range": value_range,
    "threads": lambda value: whole_number("threads", value, 1, 4096),
    "cache": lambda value: choose("cache", value, ("hot", "cold")),
    "misalign": lambda value: whole_number("misalign", value, 0, 63),
}
