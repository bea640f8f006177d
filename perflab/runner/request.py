"""What to measure, as typed on the command line or given to papermill, turned into a call of `run`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from perflab.cases import Workload, builtin_workloads, sweep, workload
from perflab.model import whole_numbers
from perflab.operators import OPERATORS
from perflab.results import Results
from perflab.runner.running import run


def listed(value: Any) -> list[str]:
    """`"a,b"`, `"[a, b]"`, a list or a single value: papermill's `-p` passes lists as text."""
    if isinstance(value, str):
        value = value.strip().removeprefix("[").removesuffix("]").split(",")
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [text for item in items if (text := str(item).strip(" '\""))]


def several(value: Any) -> list[Any]:
    """The values of a repeatable option, each of which may hold commas."""
    return list(value) if isinstance(value, list | tuple) else [] if value in (None, "") else [value]


def assignments(value: Any, form: str) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    found: dict[str, Any] = {}
    for written in several(value):
        name, text = (part.strip() for part in str(written).rpartition("=")[::2])
        if not name:
            raise ValueError(f"write {form}, with an equals sign, not {text!r}")
        if found.setdefault(name, text) != text:
            raise ValueError(f"`{name}` is set to both {found[name]} and {text}; give it one value")
    return found


@dataclass(frozen=True)
class Request:
    kernels: Any = None
    threads: Any = None
    cache: Any = None
    misalign: Any = None
    filter: Any = None
    seed: int | None = None
    dims: Any = None
    dtype: str | None = None
    shape: Any = None
    layout: Any = None
    params: Any = None
    repeat: int | None = None

    @property
    def given(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if value not in (None, "", (), [])
        }

    def read(self, source: str) -> Workload:
        """A workload, or a sweep of the operator of that name. `relu` is both: a workload until cases are chosen."""
        dims = assignments(self.dims if isinstance(self.dims, Mapping) else listed(self.dims), "NAME=SIZE")
        if clash := dims.keys() & {"seed", "dtype"}:
            raise ValueError(f"`{min(clash)}` is an option of its own, not a dimension")
        posed = self.given.keys() & {"shape", "layout", "params"}
        if source in OPERATORS and (posed or self.dtype or source not in builtin_workloads()):
            chosen = {"dtype": listed(self.dtype), "layout": listed(self.layout), "shape": several(self.shape)}
            settings = {name: values for name, values in chosen.items() if values}
            return workload(sweep(source, **settings | assignments(self.params, "NAME=VALUE")), **dims)
        if posed:
            raise ValueError(
                f"a shape, layout or parameter needs an operator, not {source!r}; choose from {', '.join(OPERATORS)}"
            )
        return workload(source, seed=self.seed or 0, dtype=self.dtype or None, **dims)

    def measure(self, cases: Workload, progress: bool = True) -> Results:
        numbers = {
            name: [n for item in listed(getattr(self, name)) for n in whole_numbers(name, item)]
            for name in ("threads", "misalign")
        }
        return run(
            cases,
            kernels=listed(self.kernels) or None,
            threads=numbers["threads"] or None,
            cache=listed(self.cache) or None,
            misalign=numbers["misalign"] or None,
            filter=str(self.filter) if "filter" in self.given else None,
            seed=self.seed or 0,
            repeat=self.repeat or 1,
            progress=progress,
        )
