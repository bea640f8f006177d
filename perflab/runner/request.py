"""What to measure, as typed on the command line or given to papermill, turned into a call of `run`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from perflab.cases import Workload, workload
from perflab.measure.isolation import worker
from perflab.model import whole_numbers
from perflab.results import Results
from perflab.results.pooling import pooled
from perflab.runner.running import run


def listed(value: Any) -> list[str]:
    """`"a,b"`, `"[a, b]"`, a list or a single value: papermill's `-p` passes lists as text."""
    if isinstance(value, str):
        value = value.strip().removeprefix("[").removesuffix("]").split(",")
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [text for item in items if (text := str(item).strip(" '\""))]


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
        pairs = (
            self.dims.items()
            if isinstance(self.dims, Mapping)
            else [dim.rpartition("=")[::2] for dim in listed(self.dims)]
        )
        for name, size in pairs:
            if not name or name in ("seed", "dtype"):
                raise ValueError(f"a dimension is set as NAME=SIZE, such as batch_size=1, not {size!r}")
        return workload(source, seed=self.seed or 0, dtype=self.dtype or None, **dict(pairs))

    def measure(self, cases: Workload, progress: bool = True) -> Results:
        runs = [self._run(cases, progress)]
        while len(runs) < (self.repeat or 1) and runs[-1].ok and not runs[-1].stopped:
            worker.shut_down()
            runs.append(self._run(cases, progress))
        return pooled(runs) if len(runs) > 1 else runs[0]

    def _run(self, cases: Workload, progress: bool) -> Results:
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
            progress=progress,
        )
